//! Computing once the pair of operands that most sums, or most products, have, again and again.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::{GraphTerm, Signed, TermKind};

/// In a longer list, an operand is paired with this many neighbours, which keeps the work linear.
const WINDOW: usize = 48;

/// Two operands in order, the first not negative. It also stands for its negative.
type Pair = [Signed; 2];

fn pair(a: Signed, b: Signed) -> Pair {
    let [a, b] = [a.min(b), a.max(b)];
    [a.magnitude(), b.times_sign_of(a)]
}

/// Takes a pair or its negative out of a sorted list, and returns the sign.
fn take(operands: &mut Vec<Signed>, [a, b]: Pair) -> Option<Signed> {
    let (sign, first, second) = find(operands, [a, b])?;
    operands.remove(first.max(second));
    operands.remove(first.min(second));
    Some(sign)
}

fn find(operands: &[Signed], [a, b]: Pair) -> Option<(Signed, usize, usize)> {
    [Signed(0), Signed(1)].into_iter().find_map(|sign| {
        let [a, b] = [a, b].map(|x| x.times_sign_of(sign));
        let first = operands.partition_point(|&other| other < a);
        let second = if a == b { first + 1 } else { operands.partition_point(|&other| other < b) };
        (operands.get(first) == Some(&a) && operands.get(second) == Some(&b))
            .then_some((sign, first, second))
    })
}

pub(super) fn share(nodes: &mut Vec<GraphTerm>, kind: TermKind) {
    let mut uses = vec![0u32; nodes.len()];
    let lists = || nodes.iter().enumerate().filter(|(_, node)| node.kind == kind);
    lists().flat_map(|(_, node)| &node.operands).for_each(|operand| uses[operand.node()] += 1);
    // Where each pair has been seen. It may have gone from there since.
    let mut holders: FxHashMap<Pair, Vec<usize>> = FxHashMap::default();
    for (id, node) in lists() {
        let common: Vec<Signed> =
            node.operands.iter().copied().filter(|x| uses[x.node()] > 1).collect();
        for (k, &a) in common.iter().enumerate() {
            for &b in common[k + 1..].iter().take(WINDOW) {
                holders.entry(pair(a, b)).or_default().push(id);
            }
        }
    }
    holders.retain(|_, all| all.len() > 1);
    let mut queue: BinaryHeap<_> =
        holders.iter().map(|(&pair, all)| (all.len(), Reverse(pair))).collect();
    while let Some((count @ 2.., Reverse(best))) = queue.pop() {
        let seen = holders.get_mut(&best).expect("each was counted");
        seen.dedup();
        seen.retain(|&id| find(&nodes[id].operands, best).is_some());
        let repeats = |&id: &usize| {
            let mut operands = nodes[id].operands.clone();
            std::iter::from_fn(|| take(&mut operands, best)).count()
        };
        let left = if best[0] == best[1] || seen.len() == 1 {
            seen.iter().map(repeats).sum()
        } else {
            seen.len()
        };
        if left < count {
            queue.push((left, Reverse(best)));
            continue;
        }
        let (shared, mut fresh) =
            (Signed::new(nodes.len()), FxHashMap::<Pair, Vec<usize>>::default());
        for id in std::mem::take(seen) {
            let operands = &mut nodes[id].operands;
            while let Some(sign) = take(operands, best) {
                let new = shared.times_sign_of(sign);
                for &other in operands.iter().rev().take(WINDOW) {
                    fresh.entry(pair(other, new)).or_default().push(id);
                }
                operands.insert(operands.partition_point(|&other| other < new), new);
            }
        }
        nodes.push(GraphTerm { kind, operands: best.into() });
        fresh.retain(|_, all| all.len() > 1);
        queue.extend(fresh.iter().map(|(&pair, all)| (all.len(), Reverse(pair))));
        holders.extend(fresh);
    }
}
