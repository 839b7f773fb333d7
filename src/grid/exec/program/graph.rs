//! The steps of an expression, each once. Whether a value is NULL is worked out by steps too, on flags.

use std::collections::HashMap;

use crate::grid::exec::kernels::{Kernel, Lane, Operation};

/// A node's number, which is greater than those of its operands.
pub(super) type NodeId = usize;

/// The flags that are set in all cells, and in none.
pub(super) const ALL: NodeId = 0;
pub(super) const NONE: NodeId = 1;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    /// The values of an input, or the flags of those that are not NULL.
    Values(usize, Lane),
    Validity(usize),
    /// A word that is repeated.
    Constant(u64, Lane),
    Step(Kernel, Vec<NodeId>),
}

/// The values of an expression, and the flags of those that are not NULL.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub values: NodeId,
    pub validity: NodeId,
}

pub(super) struct Graph {
    pub nodes: Vec<Node>,
    known: HashMap<Node, NodeId>,
}

impl Graph {
    pub fn new() -> Self {
        let mut graph = Self { nodes: Vec::new(), known: HashMap::new() };
        graph.add(Node::Constant(u64::MAX, Lane::Flag));
        graph.add(Node::Constant(0, Lane::Flag));
        graph
    }

    pub fn add(&mut self, node: Node) -> NodeId {
        *self.known.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            self.nodes.len() - 1
        })
    }

    pub fn lane(&self, node: NodeId) -> Lane {
        match self.nodes[node] {
            Node::Values(_, lane) | Node::Constant(_, lane) => lane,
            Node::Validity(_) => Lane::Flag,
            Node::Step(kernel, _) => kernel.result(),
        }
    }

    pub fn step(&mut self, operation: Operation, operands: &[NodeId]) -> NodeId {
        self.add(Node::Step(Kernel(operation, self.lane(operands[0])), operands.to_vec()))
    }

    pub fn and(&mut self, a: NodeId, b: NodeId) -> NodeId {
        match (a.min(b), a.max(b)) {
            (ALL, other) => other,
            (NONE, _) => NONE,
            _ if a == b => a,
            (first, second) => self.step(Operation::And, &[first, second]),
        }
    }

    pub fn or(&mut self, a: NodeId, b: NodeId) -> NodeId {
        match (a.min(b), a.max(b)) {
            (ALL, _) => ALL,
            (NONE, other) => other,
            _ if a == b => a,
            (first, second) => self.step(Operation::Or, &[first, second]),
        }
    }

    pub fn not(&mut self, flags: NodeId) -> NodeId {
        match flags {
            ALL => NONE,
            NONE => ALL,
            _ => self.step(Operation::Not, &[flags]),
        }
    }

    /// `chosen` where `flags` are set, and else `other`.
    pub fn select(&mut self, flags: NodeId, chosen: NodeId, other: NodeId) -> NodeId {
        match flags {
            ALL => chosen,
            NONE => other,
            _ if chosen == other => chosen,
            _ if self.lane(chosen) == Lane::Flag => {
                let unset = self.not(flags);
                let (chosen, other) = (self.and(flags, chosen), self.and(unset, other));
                self.or(chosen, other)
            }
            _ => self.step(Operation::Select, &[chosen, other, flags]),
        }
    }
}
