//! Pulling out of each sum the factor that most of its terms have, again and again.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::{GraphTerm, Signed, TermKind, readers};

/// A term as it was, which gives its sign, and its factors.
type Term = (Signed, Vec<Signed>);

/// A product of more factors is left whole, which bounds the depth of the recursion.
const MAX_FACTORS: usize = 64;

fn add(nodes: &mut Vec<GraphTerm>, kind: TermKind, operands: Vec<Signed>) -> Signed {
    if let [only] = operands[..] {
        return only;
    }
    nodes.push(GraphTerm { kind, operands });
    Signed::new(nodes.len() - 1)
}

/// The terms of the same sum, with factors pulled out. A term keeps at least one factor.
fn pulled(nodes: &mut Vec<GraphTerm>, terms: Vec<Term>) -> Vec<Signed> {
    let mut holders: FxHashMap<Signed, Vec<usize>> = FxHashMap::default();
    for (k, (_, factors)) in terms.iter().enumerate().filter(|(_, term)| term.1.len() > 1) {
        factors.chunk_by(Signed::eq).for_each(|same| holders.entry(same[0]).or_default().push(k));
    }
    let mut queue: BinaryHeap<_> =
        holders.iter().map(|(&factor, all)| (all.len(), Reverse(factor))).collect();
    let (mut terms, mut found): (Vec<Option<Term>>, _) =
        (terms.into_iter().map(Some).collect(), Vec::new());
    while let Some((count @ 2.., Reverse(factor))) = queue.pop() {
        let left = holders.get_mut(&factor).expect("each was counted");
        left.retain(|&k| terms[k].is_some());
        if left.len() < count {
            queue.push((left.len(), Reverse(factor)));
            continue;
        }
        let mut group: Vec<Term> = left.iter().filter_map(|&k| terms[k].take()).collect();
        for (_, factors) in &mut group {
            factors.remove(factors.partition_point(|&other| other < factor));
        }
        let rest = pulled(nodes, group);
        let rest = add(nodes, TermKind::Sum, rest);
        let product = add(nodes, TermKind::Product, vec![factor, rest.magnitude()]);
        found.push(product.times_sign_of(rest));
    }
    for (sign, factors) in terms.into_iter().flatten() {
        found.push(add(nodes, TermKind::Product, factors).times_sign_of(sign));
    }
    found
}

/// Only products with up to `max_readers` are taken apart, since the others are computed anyway.
pub(super) fn pull_out(nodes: &mut Vec<GraphTerm>, results: &[Signed], max_readers: u32) {
    let counts = readers(nodes, results);
    for id in 0..counts.len() {
        if nodes[id].kind != TermKind::Sum {
            continue;
        }
        let term = |&term: &Signed| match &nodes[term.node()] {
            GraphTerm { kind: TermKind::Product, operands }
                if counts[term.node()] <= max_readers && operands.len() <= MAX_FACTORS =>
            {
                (term, operands.clone())
            }
            _ => (term, vec![term.magnitude()]),
        };
        let terms = nodes[id].operands.iter().map(term).collect();
        nodes[id].operands = pulled(nodes, terms);
    }
}
