//! The rates at which several closed gaps open, relative to each other.
//!
//! In `norm(d) * norm(2 * d)` one gap opens twice as fast as the other, and the limits depend on
//! that. A *probe* is a move of the inputs in no pattern that a model is likely to share. The sweep
//! follows two. If the function is smooth they give the same limits, and if not the kink is real.

use arbelos_ir::{Builder, Element, Factor, Id, Node, Op, Partial, Type, Val, Write};

use crate::derivative::forward::{Forward, Tangents, find, merge};
use crate::derivative::term::{self, Term, accumulate};
use crate::rewrite::Copier;

pub(super) const PROBES: u32 = 2;
/// For each probe, the direction of the first derivative along it...
pub(super) const SLOPE: u32 = 8;
/// ...and of the second, which passes through linear code as a tangent does.
pub(super) const BEND: u32 = SLOPE + PROBES;

/// The moves of an array of up to this many elements are constants.
const MAX_LISTED: usize = 256;

/// The move of element `index` of parameter `k` in one probe.
fn scattered(index: Val<'_>, k: usize, probe: u32) -> Val<'_> {
    let irrational = |base: f64| (base + 4.0 * k as f64).sqrt();
    let turns = (index + irrational(7.0)) * irrational(2.0 + f64::from(probe));
    let part = turns - turns.rint();
    part * (part * (part + 0.7) + 1.3)
}

/// The tangents of parameter `k`, which is `value`, in the first `count` probes.
pub(super) fn seeds(b: &Builder, value: Id, k: usize, count: u32) -> Tangents {
    let ty = b.ty(value);
    let seed = |probe: u32| {
        let at = |index: usize| {
            scattered(b.index(index).cast(Element::F64), k, probe).cast(ty.element).id
        };
        let moves = match ty.fixed_len() {
            _ if !ty.is_array() => at(0),
            Some(len @ 1..=MAX_LISTED) => b.pack(ty.element, &(0..len).map(at).collect::<Vec<_>>()),
            _ => b.map(&[b.length(value)], b.fill_like(value, 0.0), |_, index, moves| {
                let step = scattered(index[0].cast(Element::F64), k, probe);
                moves.write(Write::Put, index[0], step.cast(ty.element))
            }),
        };
        (SLOPE + probe, Term::new(moves))
    };
    (0..count).filter(|_| ty.element.is_float()).map(seed).collect()
}

/// How fast a gap opens along a probe, given the operand and the tangents of its `opening` marker.
pub(super) fn rate<'b>(opening: Op, level: Val<'b>, of: &[(u32, Term)], probe: u32) -> Val<'b> {
    let size = |direction| level.with(term::plain(level.builder, find(of, direction), level.id));
    let [slope, bend] = [SLOPE, BEND].map(|first| size(first + probe).detach().abs());
    match opening {
        Op::Opening => slope,
        // At the edge of a domain a square moves at once, and at the tip of a cone it only bends.
        _ => slope.gt(bend * tolerance(slope)).select(slope, 0.5 * bend).sqrt(),
    }
}

fn tolerance(like: Val) -> Val {
    if like.element() == Element::F32 { like.like(1e-3) } else { like.threshold(1e-9, 1e-3) }
}

/// Whether what two probes found differs by more than rounding.
pub(super) fn differ<'b>([first, second]: [Val<'b>; 2]) -> Val<'b> {
    (first - second).abs().gt(tolerance(first) * (first.abs() + second.abs()))
}

/// Adds to the second derivatives in `total` the curvature of operation `id` itself.
pub(super) fn bend<'t>(
    &Copier { b, f, ref values }: &Copier,
    id: Id,
    of: impl Fn(Id) -> &'t [(u32, Term)],
    total: &mut Tangents,
) {
    let Node::Op(op, operands) = f.node(id) else { return };
    let is_linear = matches!(op, Op::Add | Op::Sub | Op::Neg | Op::Select | Op::ToF32 | Op::ToF64);
    if is_linear || (op.is_marker() && op != Op::Norm) {
        return;
    }
    let (x, element) = (operands.map(|id| b.val(values[id])), f.ty(id).element);
    for probe in
        (0..PROBES).filter(|probe| find(total, SLOPE + probe).is_some()).collect::<Vec<_>>()
    {
        let slopes: Vec<_> =
            f.operands(id).iter().map(|&operand| find(of(operand), SLOPE + probe)).collect();
        let mut found = None;
        if matches!(op, Op::Mul | Op::Fma) {
            // A square bends by its slope alone where it is zero, even if the rest is not known.
            total.retain(|entry| entry.0 != BEND + probe);
            for (k, &operand) in f.operands(id).iter().enumerate() {
                let passed = |term: Term| {
                    let Some(other) = 1usize.checked_sub(k).map(|other| x[other]) else {
                        return Some(term);
                    };
                    let (factor, when) = (Factor::Times(other.id), Some(other.ne(0.0).id));
                    term.scale(b, Partial { factor, when }, element)
                };
                accumulate(b, &mut found, find(of(operand), BEND + probe).and_then(passed));
            }
            let across = slopes[0].zip(slopes[1]).and_then(|(own, other)| own.times(b, other));
            accumulate(b, &mut found, across.map(|term| term.plus(b, term)));
        } else {
            found = curvature(b, op, &x[..op.arity()], &slopes);
        }
        merge(b, total, found.map(|term| (BEND + probe, term)).into_iter(), &mut vec![]);
    }
}

/// The second derivative of `op(x)` along `slopes`.
fn curvature(b: &Builder, op: Op, x: &[Val], slopes: &[Option<Term>]) -> Option<Term> {
    let (inner, ty) = (Builder::new(), Type::scalar(x[0].element()));
    let params = inner.params(&vec![ty; 2 * x.len()]);
    let (at, along) = params.split_at(x.len());
    let (y, mut slope) = (inner.val(inner.op(op, at)), None);
    let at: Vec<Val> = at.iter().map(|&id| inner.val(id)).collect();
    for k in (0..x.len()).filter(|&k| slopes[k].is_some()) {
        let scale = |partial| Term::new(along[k]).scale(&inner, partial, ty.element);
        accumulate(&inner, &mut slope, op.partial(&at, y, k).and_then(scale));
    }
    let slope = inner.finish(&[term::plain(&inner, slope, y.id)]);
    let moves = x.iter().zip(slopes).map(|(x, &term)| term::plain(b, term, x.id));
    let args: Vec<Id> = x.iter().map(|x| x.id).chain(moves).collect();
    let mut seeds: Vec<Tangents> =
        slopes.iter().map(|term| term.iter().map(|&term| (0, term)).collect()).collect();
    seeds.resize(args.len(), vec![]);
    let (_, tangents) = Forward::default().sweep(b, &slope, &args, &seeds).ok()?;
    let found = find(&tangents[0], 0)?;
    // Where nothing moves, a curvature that is infinite does not count.
    let masks = slopes.iter().flatten().map(|term| term.mask());
    let when = masks.reduce(|own, other| Some(b.op(Op::Or, &[own?, other?])))?;
    found.scale(b, Partial { factor: Factor::One, when }, ty.element)
}
