//! Refusing thresholds that single precision cannot keep apart.
//!
//! The *knots* of a value are the constants that it is compared with, and the entries of the sorted
//! tables that it is looked up in, and the ends of a blend. Rounding moves them, and so changes the pieces between them.

use std::sync::Arc;

use arbelos_ir::{Buffer, Element, Function, Id, Node, Op, Result, fail};
use rustc_hash::{FxHashMap, FxHashSet};

/// The most that rounding may change the distance between two neighbours, as a share of it.
const MAX_CHANGE: f64 = 0.01;

/// The tables among a function's parameters.
type Given<'f> = Vec<Option<&'f Buffer<'static>>>;

/// Fails if `f` has two knots of one value whose distance `float` does not keep.
pub(super) fn check(f: &Function) -> Result<()> {
    let (mut pending, mut seen) = (vec![(f, Given::new())], FxHashSet::default());
    while let Some((f, given)) = pending.pop() {
        let table = |id: Id| match f.node(id) {
            Node::Table(index) => Some(f.table(index)),
            Node::Param(k) => given.get(k as usize).copied().flatten(),
            _ => None,
        };
        knots(f, table).into_values().try_for_each(check_distances)?;
        for (step, operands) in f.steps() {
            let tables: Given = operands.iter().map(|&id| table(id)).collect();
            let addresses: Vec<_> = tables.iter().map(|x| x.map(std::ptr::from_ref)).collect();
            let is_new =
                |body: &&Arc<Function>| seen.insert((Arc::as_ptr(body), addresses.clone()));
            pending.extend(step.bodies.iter().filter(is_new).map(|body| (&**body, tables.clone())));
        }
    }
    Ok(())
}

/// The knots of each value that has some.
fn knots<'f>(
    f: &Function,
    table: impl Fn(Id) -> Option<&'f Buffer<'static>>,
) -> FxHashMap<Id, Vec<f64>> {
    let (mut found, mut searched) = (FxHashMap::<Id, Vec<f64>>::default(), FxHashSet::default());
    for id in f.ids() {
        let Node::Op(op @ (Op::Lt | Op::Le | Op::Sub), [a, b, _]) = f.node(id) else { continue };
        if let Some((value, ends)) = blend(f, id) {
            found.entry(value).or_default().extend(ends);
        }
        for (value, knot) in
            [(a, b), (b, a)].into_iter().filter(|_| f.ty(a).element == Element::F64)
        {
            match f.node(knot) {
                // A value that has been looked up is then measured from the start of its piece.
                Node::Const(..) if op == Op::Sub => {}
                _ if op == Op::Sub && !found.contains_key(&value) => {}
                Node::Const(_, bits) => found.entry(value).or_default().push(f64::from_bits(bits)),
                Node::Load([array, _]) if searched.insert((value, array)) => {
                    let entries = table(array).into_iter().flat_map(Buffer::iter);
                    let entries: Vec<f64> = entries.map(f64::from_bits).collect();
                    if entries.is_sorted() || entries.iter().rev().is_sorted() {
                        found.entry(value).or_default().extend(entries);
                    }
                }
                _ => {}
            }
        }
    }
    found
}

/// If `id` is `1 - (x - low) / width`, as in a table of two points: `x`, and the ends of that width.
fn blend(f: &Function, id: Id) -> Option<(Id, [f64; 2])> {
    let constant = |id: Id| match f.node(id) {
        Node::Const(Element::F64, bits) => Some(f64::from_bits(bits)),
        _ => None,
    };
    let Node::Op(Op::Sub, [one, share, _]) = f.node(id) else { return None };
    let (offset, width) = match f.node(share) {
        Node::Op(Op::Div, [offset, width, _]) => (offset, constant(width)?),
        Node::Op(Op::Mul, [a, b, _]) if constant(b).is_some() => (a, 1.0 / constant(b)?),
        Node::Op(Op::Mul, [a, b, _]) => (b, 1.0 / constant(a)?),
        _ => return None,
    };
    let Node::Op(Op::Sub, [x, low, _]) = f.node(offset) else { return None };
    let low = constant(low).filter(|_| constant(one) == Some(1.0))?;
    Some((x, [low, low + width]))
}

fn check_distances(mut knots: Vec<f64>) -> Result<()> {
    // What is out of range is refused as it is printed.
    knots.retain(|&knot| (knot as f32).is_normal());
    knots.sort_unstable_by(f64::total_cmp);
    for pair in knots.windows(2) {
        let (low, high) = (pair[0], pair[1]);
        let (distance, rounded) = (high - low, f64::from(high as f32) - f64::from(low as f32));
        // Two roundings of one number, such as 0.3 and 0.1 * 3, are one knot.
        let is_one = distance <= 4.0 * f64::EPSILON * high.abs();
        if !is_one && (rounded - distance).abs() > MAX_CHANGE * distance {
            fail!(
                Codegen,
                "single precision cannot keep the knots {low:?} and {high:?} apart: their distance would be {rounded:?}.\n\
                 Measure from an origin near them, or export with float_type=np.float64."
            );
        }
    }
    Ok(())
}
