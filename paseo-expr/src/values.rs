//! The order in which to work out `values` that read each other.
//!
//! Working out each once, after those that it reads, takes linear time and a stack of constant depth, however long the
//! chain is.

use std::collections::HashMap;

use crate::{Expr, Root};

/// The value `start` and all that it reads, each after its own dependencies.
///
/// Leaves out names that are `known` already or that `lookup` does not have. A cycle is returned as its names, from
/// the least one and back to it, so that it reads the same wherever it was entered.
pub(crate) fn in_order<'a>(
    start: &'a str,
    lookup: impl Fn(&str) -> Option<&'a Expr>,
    known: impl Fn(&str) -> bool,
) -> Result<Vec<(&'a str, &'a Expr)>, Vec<String>> {
    let mut order = Vec::new();
    let mut finished = HashMap::new();
    let mut trail: Vec<(&str, &Expr, _)> = Vec::new();
    let mut next = Some(start);
    loop {
        match next {
            Some(name) if finished.get(name) == Some(&false) => {
                let mut cycle: Vec<_> = trail.iter().map(|step| step.0.to_owned()).skip_while(|n| n != name).collect();
                let least = (0..cycle.len()).min_by_key(|&position| &cycle[position]).unwrap_or(0);
                cycle.rotate_left(least);
                cycle.extend(cycle.first().cloned());
                return Err(cycle);
            }
            Some(name) if finished.contains_key(name) || known(name) => {}
            Some(name) => {
                if let Some(expr) = lookup(name) {
                    finished.insert(name, false);
                    trail.push((name, expr, names_in(expr)));
                }
            }
            None => {
                if let Some((name, expr, _)) = trail.pop() {
                    finished.insert(name, true);
                    order.push((name, expr));
                }
            }
        }
        match trail.last_mut() {
            Some((_, _, unread)) => next = unread.next(),
            None => return Ok(order),
        }
    }
}

fn names_in(expr: &Expr) -> impl Iterator<Item = &str> {
    expr.paths().filter_map(|path| match &path.root {
        Root::Value(name) => Some(name.as_str()),
        _ => None,
    })
}
