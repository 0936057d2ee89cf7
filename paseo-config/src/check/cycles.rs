//! Circles among steps, values or calls.

use std::collections::{HashMap, HashSet, VecDeque};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

/// The nodes of a graph, with those that form circles set apart.
pub(crate) struct Sorted {
    /// Every node that is in no circle, each after those that it points to.
    pub(crate) order: Vec<usize>,
    /// The shortest circle through the first node of each tangle. Its last node points back to that one.
    pub(crate) cycles: Vec<Vec<usize>>,
}

/// Sorts the graph in which node `n` points to each of `edges[n]`.
pub(crate) fn sort(edges: &[Vec<usize>]) -> Sorted {
    // Files are nearly always written in order already.
    if edges.iter().enumerate().all(|(from, targets)| targets.iter().all(|&to| to < from)) {
        return Sorted { order: (0..edges.len()).collect(), cycles: Vec::new() };
    }
    let mut graph = DiGraph::<(), ()>::with_capacity(edges.len(), edges.len());
    let nodes: Vec<_> = edges.iter().map(|_| graph.add_node(())).collect();
    for (from, targets) in edges.iter().enumerate() {
        graph.extend_with_edges(targets.iter().map(|&to| (nodes[from], nodes[to])));
    }
    let mut sorted = Sorted { order: Vec::new(), cycles: Vec::new() };
    // Tarjan's algorithm recurses, and a chain of steps can be long.
    for component in kosaraju_scc(&graph) {
        let members: HashSet<_> = component.into_iter().map(NodeIndex::index).collect();
        let Some(&first) = members.iter().min() else { continue };
        match shortest_cycle(edges, first, &members) {
            Some(cycle) => sorted.cycles.push(cycle),
            None => sorted.order.push(first),
        }
    }
    sorted
}

fn shortest_cycle(edges: &[Vec<usize>], first: usize, members: &HashSet<usize>) -> Option<Vec<usize>> {
    let mut came_from = HashMap::new();
    let mut pending = VecDeque::from([first]);
    while let Some(from) = pending.pop_front() {
        for &to in edges[from].iter().filter(|to| members.contains(to)) {
            if to == first {
                let mut cycle: Vec<_> =
                    std::iter::successors(Some(from), |node| came_from.get(node).copied()).collect();
                cycle.reverse();
                return Some(cycle);
            }
            came_from.entry(to).or_insert_with(|| {
                pending.push_back(to);
                from
            });
        }
    }
    None
}

/// A whole circle, as `a -> b -> a`.
pub(crate) fn describe<'n>(cycle: &[usize], name: impl Fn(usize) -> &'n str) -> String {
    cycle.iter().chain(cycle.first()).map(|&node| name(node)).collect::<Vec<_>>().join(" -> ")
}
