//! Whether one step is done before another starts, without keeping a set of ancestors for each.

use std::collections::HashSet;

use super::cycles;
use crate::plan::Order;

/// A graph of two moments for each step: its start (`2n`) and its end (`2n + 1`).
///
/// Each moment hangs in a tree under its latest predecessor. Two numbers then answer for a pair on one branch, which
/// is nearly every pair that a real workflow asks about. Other pairs are searched for from both sides.
pub(crate) struct Ancestry {
    before: Vec<Vec<usize>>,
    after: Vec<Vec<usize>>,
    /// The length of the longest path that leads to it.
    depth: Vec<usize>,
    /// A moment's subtree is numbered from `first`, and has `size` moments.
    first: Vec<usize>,
    size: Vec<usize>,
}

impl Ancestry {
    /// The steps must form no cycle.
    pub(crate) fn new(order: &Order) -> Self {
        let mut before = Vec::with_capacity(2 * order.parent.len());
        for (step, parent) in order.parent.iter().enumerate() {
            before.push(order.after[step].iter().map(|earlier| 2 * earlier + 1).chain(parent.map(|p| 2 * p)).collect());
            before.push(order.children[step].iter().map(|child| 2 * child + 1).chain([2 * step]).collect::<Vec<_>>());
        }
        let sorted = cycles::sort(&before).order;
        let count = before.len();
        let (mut after, mut depth, mut above) = (vec![Vec::new(); count], vec![0; count], vec![None; count]);
        for &moment in &sorted {
            before[moment].iter().for_each(|&earlier| after[earlier].push(moment));
            above[moment] = before[moment].iter().copied().max_by_key(|&earlier| depth[earlier]);
            depth[moment] = above[moment].map_or(0, |earlier| depth[earlier] + 1);
        }
        let mut size = vec![1; count];
        for &moment in sorted.iter().rev() {
            if let Some(above) = above[moment] {
                size[above] += size[moment];
            }
        }
        let (mut first, mut unused, mut unused_by_roots) = (vec![0; count], vec![0; count], 0);
        for &moment in &sorted {
            let next = above[moment].map_or(&mut unused_by_roots, |above| &mut unused[above]);
            first[moment] = *next;
            *next += size[moment];
            unused[moment] = first[moment] + 1;
        }
        Self { before, after, depth, first, size }
    }

    pub(crate) fn is_ancestor(&self, earlier: usize, later: usize) -> bool {
        let (from, to) = (2 * earlier + 1, 2 * later);
        if self.on_one_branch(from, to) {
            return true;
        }
        let forwards = search(&self.after, from, |moment| self.depth[moment] < self.depth[to]);
        let backwards = search(&self.before, to, |moment| self.depth[moment] > self.depth[from]);
        // Either search alone is complete, so the pair costs what the cheaper one does.
        forwards.zip(backwards).any(|(ahead, behind)| self.on_one_branch(ahead, to) || self.on_one_branch(from, behind))
    }

    /// Whether a rewind to `to` resets `step`. `order` is what this was made from.
    pub(crate) fn resets(&self, order: &Order, to: usize, step: usize) -> bool {
        let beside = order.outwards(step).find(|&outer| order.parent[outer] == order.parent[to]);
        beside.is_some_and(|outer| outer == to || self.is_ancestor(to, outer))
    }

    fn on_one_branch(&self, upper: usize, lower: usize) -> bool {
        (self.first[upper]..self.first[upper] + self.size[upper]).contains(&self.first[lower])
    }
}

/// The far end of each edge that can be reached from `start` through moments that are `worth` entering.
fn search(edges: &[Vec<usize>], start: usize, worth: impl Fn(usize) -> bool) -> impl Iterator<Item = usize> {
    let mut seen = HashSet::new();
    let mut pending = vec![edges[start].iter()];
    std::iter::from_fn(move || {
        loop {
            let Some(&moment) = pending.last_mut()?.next() else {
                pending.pop();
                continue;
            };
            if worth(moment) && seen.insert(moment) {
                pending.push(edges[moment].iter());
            }
            return Some(moment);
        }
    })
}
