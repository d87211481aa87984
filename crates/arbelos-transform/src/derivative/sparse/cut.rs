//! The fewest linear combinations of its variables through which a function reads them.

use std::collections::VecDeque;

use arbelos_ir::{Function, Id, Node, Op};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// It has no derivative in the variables.
    Constant,
    Linear,
    Curved,
}

fn classify(f: &Function, variables: usize) -> Vec<Kind> {
    let mut kinds = vec![Kind::Linear; variables];
    for id in f.ids().skip(variables) {
        let operands: Vec<Kind> = f.operands(id).iter().map(|id| kinds[id]).collect();
        let is_constant = |k: usize| operands[k] == Kind::Constant;
        let is_linear = match f.node(id) {
            Node::Op(Op::Add | Op::Sub | Op::Neg | Op::Select, _) => true,
            Node::Op(Op::Mul | Op::Fma, _) => is_constant(0) || is_constant(1),
            Node::Op(Op::Div, _) => is_constant(1),
            _ => false,
        };
        let is_flat = match f.node(id) {
            Node::Op(Op::Detach, _) => true,
            Node::Step(_) => false,
            _ => !f.ty(id).element.is_float(),
        };
        kinds.push(match () {
            () if is_flat || (0..operands.len()).all(is_constant) => Kind::Constant,
            () if is_linear && !operands.contains(&Kind::Curved) => Kind::Linear,
            () => Kind::Curved,
        });
    }
    kinds
}

/// A flow network. Edge `k ^ 1` is the reverse of edge `k`.
struct Network {
    heads: Vec<usize>,
    room: Vec<u32>,
    edges: Vec<Vec<usize>>,
}

impl Network {
    fn connect(&mut self, from: usize, to: usize, room: u32) {
        self.edges[from].push(self.heads.len());
        self.edges[to].push(self.heads.len() + 1);
        self.heads.extend([to, from]);
        self.room.extend([room, 0]);
    }

    /// For each vertex that has room on a path from `start`, the last edge of a shortest such path.
    fn search(&self, start: usize) -> Vec<Option<usize>> {
        let (mut found, mut queue) = (vec![None; self.edges.len()], VecDeque::from([start]));
        while let Some(vertex) = queue.pop_front() {
            for &edge in &self.edges[vertex] {
                if self.room[edge] > 0 && found[self.heads[edge]].is_none() {
                    found[self.heads[edge]] = Some(edge);
                    queue.push_back(self.heads[edge]);
                }
            }
        }
        found
    }
}

/// Nodes that are linear in the first parameters, and lie on every path from those to the results.
///
/// It is the minimum vertex cut that is nearest the results, such as the deformation gradient of a
/// tetrahedron. If that is no smaller than the variables, it is the variables.
pub(super) fn inner_space(f: &Function, variables: usize) -> Vec<Id> {
    let kinds = classify(f, variables);
    let is_linear = |id: &Id| kinds[id] == Kind::Linear;
    // The flow runs against the data. A node is an edge with room for one, from `user` to `maker`.
    let (user, maker) = (|id: Id| 2 * id.index(), |id: Id| 2 * id.index() + 1);
    let (start, end) = (2 * f.node_count(), 2 * f.node_count() + 1);
    let mut network = Network { heads: vec![], room: vec![], edges: vec![vec![]; end + 1] };
    for id in f.ids().filter(|id| kinds[id] != Kind::Constant) {
        let from = if is_linear(&id) { maker(id) } else { start };
        for &operand in f.operands(id).iter().filter(|id| is_linear(id)) {
            network.connect(from, user(operand), u32::MAX);
        }
        if is_linear(&id) {
            network.connect(user(id), maker(id), 1);
        }
        if id.index() < variables {
            network.connect(maker(id), end, u32::MAX);
        }
    }
    for &result in f.results().iter().filter(|id| is_linear(id)) {
        network.connect(start, user(result), u32::MAX);
    }
    let mut found = network.search(start);
    while found[end].is_some() {
        let mut vertex = end;
        while let Some(edge) = found[vertex].filter(|_| vertex != start) {
            network.room[edge] -= 1;
            network.room[edge ^ 1] += 1;
            vertex = network.heads[edge ^ 1];
        }
        found = network.search(start);
    }
    let is_cut = |&id: &Id| found[user(id)].is_some() && found[maker(id)].is_none();
    let cut: Vec<Id> = f.ids().filter(is_cut).collect();
    let needed = f.needed(&cut, |id| !is_linear(&id));
    let read: Vec<Id> = f.ids().take(variables).filter(|id| needed[id]).collect();
    if cut.len() < read.len() { cut } else { read }
}
