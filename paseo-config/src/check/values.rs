//! A workflow's `values`, and what each of them reads in the end.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use paseo_expr::{Expr, Root};
use serde_json::Value;

use super::{Facts, Field, Reader, Site, cycles, parse_expression};
use crate::diagnostic::Code;
use crate::limits;
use crate::yaml::Node;

#[derive(Default)]
pub(crate) struct Values<'a> {
    list: Vec<Named<'a>>,
    by_name: HashMap<&'a str, usize>,
    /// Set if `values` as a whole was rejected.
    pub(super) has_gaps: bool,
}

pub(super) struct Named<'a> {
    node: Node<'a>,
    /// `None` if it is unsound, or reads a value that is.
    pub(super) expr: Option<Expr>,
    /// What it reads, at any depth, that only some steps may.
    pub(super) positional: BTreeSet<Root>,
    /// The steps that it reads with no guard against their being skipped.
    pub(super) unguarded: BTreeSet<usize>,
    pub(super) choices: OnceCell<Option<Vec<Value>>>,
}

impl<'a> Values<'a> {
    pub(super) fn parse(values: Option<Node<'a>>) -> Self {
        let Some(values) = values else { return Self::default() };
        if values.entries().len() > limits::NAMED_VALUES {
            values.report(Code::LimitExceeded, format!("this workflow has more than {} values", limits::NAMED_VALUES));
            values.reject();
        }
        let named = |node| Named {
            node,
            expr: parse_expression(node),
            positional: BTreeSet::new(),
            unguarded: BTreeSet::new(),
            choices: OnceCell::new(),
        };
        Self {
            list: values.entries().map(named).collect(),
            by_name: values.entries().enumerate().map(|(index, node)| (node.key(), index)).collect(),
            has_gaps: values.is_rejected(),
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&Named<'a>> {
        self.by_name.get(name).map(|&index| &self.list[index])
    }

    pub(super) fn expr(&self, name: &str) -> Option<&Expr> {
        self.get(name)?.expr.as_ref()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'a str> {
        self.list.iter().map(|value| value.node.key())
    }

    pub(crate) fn expressions(&self) -> BTreeMap<String, Expr> {
        self.list.iter().filter_map(|value| Some((value.node.key().to_owned(), value.expr.clone()?))).collect()
    }

    fn read_by(&self, value: &Named<'_>) -> Vec<usize> {
        let paths = value.expr.iter().flat_map(Expr::paths);
        paths
            .filter_map(|path| {
                if let Root::Value(name) = &path.root { self.by_name.get(name.as_str()).copied() } else { None }
            })
            .collect()
    }
}

impl Facts<'_> {
    pub(super) fn check_values(&mut self) {
        let edges: Vec<_> = self.values.list.iter().map(|value| self.values.read_by(value)).collect();
        let sorted = cycles::sort(&edges);
        for cycle in &sorted.cycles {
            let circle = cycles::describe(cycle, |value| self.values.list[value].node.key());
            self.values.list[cycle[0]].node.report(Code::Cycle, format!("values read each other: {circle}"));
        }
        // A value is put back once it is found sound, so those in a circle never are.
        let mut parsed: Vec<_> = self.values.list.iter_mut().map(|value| value.expr.take()).collect();
        let reader = Reader { step: None, field: Field::Value };
        for index in sorted.order {
            let site = Site::Field(self.values.list[index].node);
            let Some(expr) = parsed[index].take().filter(|expr| self.check_expression(site, expr, reader)) else {
                continue;
            };
            let own = expr.paths().map(|path| &path.root);
            let positional = own
                .filter(|root| matches!(root, Root::Step { .. } | Root::Loop(_) | Root::Item | Root::Index))
                .chain(
                    edges[index]
                        .iter()
                        .collect::<BTreeSet<_>>()
                        .into_iter()
                        .flat_map(|&read| &self.values.list[read].positional),
                )
                .cloned()
                .collect();
            let unguarded = self.unguarded_reads(&expr, None).into_iter().map(|(step, _)| step).collect();
            let value = &mut self.values.list[index];
            (value.expr, value.positional, value.unguarded) = (Some(expr), positional, unguarded);
        }
    }
}
