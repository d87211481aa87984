//! Formulas whose sums and products have no order, regrouped to take few operations.
//!
//! Common factors are pulled out of sums (`factors`), and pairs that several sums or products have in
//! common are computed once (`pairs`). Then the shared parts are put in order (`schedule`). Numbers
//! are atoms like any other, so nothing is rounded here. A sum inside another stays whole.
//!
//! ```
//! use arbelos_source::regroup::Graph;
//!
//! let mut graph = Graph::default();
//! let [a, b, c] = [0, 1, 2].map(|label| graph.apply(label, &[]));
//! let terms = [graph.product(&[a, b]), -graph.product(&[c, a])];
//! let sum = graph.sum(&terms);
//! assert_eq!(graph.regrouped(&[sum]).0.op_count(), 2);
//! ```

mod factors;
mod pairs;
mod schedule;

use rustc_hash::FxHashMap;
pub use schedule::Statement;

/// A node, or its negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Signed(pub u32);

impl Signed {
    fn new(node: usize) -> Signed {
        Signed(2 * node as u32)
    }

    /// The node's position.
    pub fn node(self) -> usize {
        self.0 as usize / 2
    }

    /// Whether this is the node's negative.
    pub fn is_negative(self) -> bool {
        self.0 & 1 == 1
    }

    fn times_sign_of(self, other: Signed) -> Signed {
        Signed(self.0 ^ (other.0 & 1))
    }

    fn magnitude(self) -> Signed {
        Signed(self.0 & !1)
    }
}

impl std::ops::Neg for Signed {
    type Output = Signed;

    fn neg(self) -> Signed {
        Signed(self.0 ^ 1)
    }
}

/// What a node does with its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TermKind {
    /// Adds them.
    Sum,
    /// Multiplies them. None is negative.
    Product,
    /// Whatever the caller means by this label. Without operands it is an atom.
    Apply(u32),
}

/// An operation on other nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GraphTerm {
    /// The operation.
    pub kind: TermKind,
    /// Its operands.
    pub operands: Vec<Signed>,
}

/// Nodes that are shared as they are made. Operands come before their users.
#[derive(Clone, Default)]
pub struct Graph {
    nodes: Vec<GraphTerm>,
    known: FxHashMap<GraphTerm, Signed>,
}

/// How often each node is read by the results and by what they need.
fn readers(nodes: &[GraphTerm], results: &[Signed]) -> Vec<u32> {
    let (mut counts, mut pending) = (vec![0; nodes.len()], results.to_vec());
    while let Some(next) = pending.pop() {
        counts[next.node()] += 1;
        if counts[next.node()] == 1 {
            pending.extend(&nodes[next.node()].operands);
        }
    }
    counts
}

impl Graph {
    /// The nodes, in order.
    pub fn nodes(&self) -> &[GraphTerm] {
        &self.nodes
    }

    fn add(&mut self, kind: TermKind, operands: Vec<Signed>) -> Signed {
        *self.known.entry(GraphTerm { kind, operands }).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            Signed::new(self.nodes.len() - 1)
        })
    }

    /// An operation that the graph knows only by its label.
    pub fn apply(&mut self, label: u32, operands: &[Signed]) -> Signed {
        self.add(TermKind::Apply(label), operands.to_vec())
    }

    /// The sum of one or more terms.
    pub fn sum(&mut self, terms: &[Signed]) -> Signed {
        let first = *terms.iter().min().expect("a sum has terms");
        let mut terms: Vec<Signed> = terms.iter().map(|term| term.times_sign_of(first)).collect();
        terms.sort_unstable();
        if terms.len() == 1 { first } else { self.add(TermKind::Sum, terms).times_sign_of(first) }
    }

    /// The product of one or more factors.
    pub fn product(&mut self, factors: &[Signed]) -> Signed {
        let mut sizes: Vec<Signed> = factors.iter().map(|factor| factor.magnitude()).collect();
        sizes.sort_unstable();
        let size = if sizes.len() == 1 { sizes[0] } else { self.add(TermKind::Product, sizes) };
        factors.iter().fold(size, |product, &factor| product.times_sign_of(factor))
    }

    /// The additions, multiplications and other operations.
    pub fn op_count(&self) -> usize {
        let count = |node: &GraphTerm| match node.kind {
            TermKind::Apply(_) => node.operands.len().min(1),
            _ => node.operands.len() - 1,
        };
        self.nodes.iter().map(count).sum()
    }

    /// The graph of what `results` need of nodes in any order. A product that only another reads
    /// becomes part of that. A sum never does, since its terms may cancel.
    fn rebuilt(nodes: &[GraphTerm], results: &[Signed]) -> (Graph, Vec<Signed>) {
        let (counts, mut graph) = (readers(nodes, results), Graph::default());
        let mut moved: Vec<Option<Signed>> = vec![None; nodes.len()];
        let mut pending: Vec<(usize, Option<Vec<Signed>>)> =
            results.iter().rev().map(|result| (result.node(), None)).collect();
        while let Some((id, gathered)) = pending.pop() {
            let kind = nodes[id].kind;
            if let Some(operands) = gathered {
                let at = |x: &Signed| {
                    moved[x.node()].expect("operands are done first").times_sign_of(*x)
                };
                let operands: Vec<Signed> = operands.iter().map(at).collect();
                moved[id] = Some(match kind {
                    TermKind::Sum => graph.sum(&operands),
                    TermKind::Product => graph.product(&operands),
                    TermKind::Apply(label) => graph.apply(label, &operands),
                });
            } else if moved[id].is_none() {
                let (mut operands, mut open) =
                    (Vec::new(), nodes[id].operands.iter().rev().copied().collect::<Vec<_>>());
                while let Some(next) = open.pop() {
                    let inner = &nodes[next.node()];
                    let are_products = [kind, inner.kind] == [TermKind::Product; 2];
                    match are_products && counts[next.node()] == 1 && !next.is_negative() {
                        true => open.extend(&inner.operands),
                        false => operands.push(next),
                    }
                }
                pending.push((id, Some(operands.clone())));
                pending.extend(operands.iter().rev().map(|operand| (operand.node(), None)));
            }
        }
        let results =
            results.iter().map(|x| moved[x.node()].expect("each result is done").times_sign_of(*x));
        (graph, results.collect())
    }

    /// The same formulas in fewer operations. No one order of the passes is best, so several are tried.
    pub fn regrouped(&self, results: &[Signed]) -> (Graph, Vec<Signed>) {
        type Pass = fn(&mut Vec<GraphTerm>, &[Signed]);
        const MAX_ROUNDS: usize = 4;
        let [own, shared, all]: [Pass; 3] = [
            |nodes, results| factors::pull_out(nodes, results, 1),
            |nodes, results| factors::pull_out(nodes, results, 2),
            |nodes, results| factors::pull_out(nodes, results, u32::MAX),
        ];
        let [sums, products]: [Pass; 2] = [
            |nodes, _| pairs::share(nodes, TermKind::Sum),
            |nodes, _| pairs::share(nodes, TermKind::Product),
        ];
        let plans: [&[Pass]; 5] = [
            &[own, sums, products],
            &[sums, own, sums, products],
            &[sums, products, own],
            &[shared, sums, products],
            &[all, sums, products],
        ];
        let mut best = Graph::rebuilt(&self.nodes, results);
        for _ in 0..MAX_ROUNDS {
            let run = |plan: &[Pass]| {
                plan.iter().fold(best.clone(), |(Graph { mut nodes, .. }, results), pass| {
                    pass(&mut nodes, &results);
                    Graph::rebuilt(&nodes, &results)
                })
            };
            match plans.into_iter().map(run).min_by_key(|found| found.0.op_count()) {
                Some(found) if found.0.op_count() < best.0.op_count() => best = found,
                _ => break,
            }
        }
        best
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The results in arithmetic modulo 2⁶⁴, where regrouping is exact.
    fn evaluate(graph: &Graph, results: &[Signed]) -> Vec<u64> {
        let at = |values: &[u64], x: &Signed| {
            if x.is_negative() { values[x.node()].wrapping_neg() } else { values[x.node()] }
        };
        let mut values = Vec::new();
        for node in graph.nodes() {
            let operands = node.operands.iter().map(|x| at(&values, x));
            values.push(match node.kind {
                TermKind::Sum => operands.fold(0, u64::wrapping_add),
                TermKind::Product => operands.fold(1, u64::wrapping_mul),
                TermKind::Apply(label) => operands
                    .chain([label.into()])
                    .fold(0, |hash, x| fastrand::Rng::with_seed(hash ^ x).u64(..) | 1),
            });
        }
        results.iter().map(|x| at(&values, x)).collect()
    }

    #[test]
    fn random_formulas_keep_their_values_and_take_no_more_operations() {
        for seed in 0..300 {
            let (mut rng, mut graph) = (fastrand::Rng::with_seed(seed), Graph::default());
            let mut pool: Vec<Signed> = (0..4).map(|label| graph.apply(label, &[])).collect();
            for _ in 0..rng.usize(5..80) {
                let mut pick = || {
                    let reach = if rng.bool() { 4 } else { pool.len() };
                    Signed(pool[rng.usize(..reach)].0 ^ rng.u32(..2))
                };
                let operands = [pick(), pick(), pick(), pick(), pick()];
                let operands = &operands[..rng.usize(1..6)];
                pool.push(match rng.u8(..7) {
                    0 => graph.apply(9, operands),
                    1..4 => graph.sum(operands),
                    _ => graph.product(operands),
                });
            }
            let results = &pool[pool.len() - 5..];
            let (found, moved) = graph.regrouped(results);
            assert_eq!(evaluate(&found, &moved), evaluate(&graph, results), "seed {seed}");
            assert!(found.op_count() <= graph.op_count());
        }
    }
}
