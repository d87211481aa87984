//! Marking the kinks of a function, and the places where an overflow saturates.

use std::rc::Rc;
use std::sync::Arc;

use arbelos_ir::{Element, Function, Id, Node, Op, Step, StepKind, Val, Write};
use rustc_hash::FxHashMap;

use super::signs::as_corners;
use super::slope::{Kink, Shape};
use super::touch::with_side;
use super::uses::{divisors, magnified, squared_roots};
use crate::rewrite::{self, has_op, has_same_bodies};

/// An exponential counts as one for this many operations, as in `1 + a * exp(x)`.
const EXPONENTIAL_REACH: u8 = 5;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Sign {
    Positive,
    /// Like a sum of squares, it is not negative and is stationary where it is zero.
    Squares,
    #[default]
    Any,
}

/// What is known of a scalar, or of every element of an array.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Facts {
    varies: bool,
    sign: Sign,
    /// If not zero, the value may have overflowed in an exponential.
    reach: u8,
    /// A bit for each saturating operation that the value is a multiple or a power of.
    sources: u64,
}

impl Facts {
    fn join(self, other: Facts) -> Facts {
        Facts {
            varies: self.varies || other.varies,
            sign: self.sign.max(other.sign),
            reach: self.reach.max(other.reach),
            sources: match [self, other].iter().any(|facts| facts.varies && facts.sources == 0) {
                true => 0,
                false => self.sources | other.sources,
            },
        }
    }
}

/// A marked function, with the facts of its results.
type Marked = Rc<(Arc<Function>, Vec<Facts>)>;

#[derive(Default)]
struct Marker {
    is_first: bool,
    /// Whether the function is within a loop, where a gap's rate costs a tangent of every carry.
    is_repeated: bool,
    done: FxHashMap<(*const Function, Vec<Facts>, bool), Marked>,
    /// The bit of each saturating operation, for as many as there are bits.
    bits: FxHashMap<(*const Function, Id), u64>,
    /// The bits of those of which a logarithm or a reciprocal is taken, in whatever function.
    magnified: u64,
}

/// `f` with markers for derivatives in the `chosen` parameters. Only where it `is_first`
/// differentiated may the result need its limits by itself.
pub(in crate::derivative) fn mark(
    f: &Arc<Function>,
    chosen: impl Fn(usize) -> bool,
    is_first: bool,
) -> Arc<Function> {
    // The slope of a marked corner has a sign too, which its limit already makes up for.
    let f = &if is_first { as_corners(f) } else { f.clone() };
    if !has_op(f, |op| has_gap(op) || is_exponential(op)) {
        return f.clone();
    }
    let facts = |k| Facts { varies: chosen(k), ..Facts::default() };
    let params: Vec<Facts> = (0..f.params().len()).map(facts).collect();
    let mut marker = Marker { is_first, ..Marker::default() };
    let marked = marker.function(f, params.clone());
    if marker.magnified == 0 {
        return marked.0.clone();
    }
    // An operation may have been marked before its logarithm was met.
    marker.done.clear();
    marker.function(f, params).0.clone()
}

fn has_gap(op: Op) -> bool {
    has_cusp(op) || matches!(op, Op::Abs | Op::Larger | Op::Smaller | Op::Norm | Op::Hypot)
}

pub(super) fn has_cusp(op: Op) -> bool {
    matches!(op, Op::Sqrt | Op::Acos | Op::Asin | Op::Acosh)
}

fn is_exponential(op: Op) -> bool {
    matches!(op, Op::Exp | Op::Exp2 | Op::Expm1 | Op::Sinh | Op::Cosh | Op::Pow)
}

impl Marker {
    fn function(&mut self, f: &Arc<Function>, params: Vec<Facts>) -> Marked {
        let key = (Arc::as_ptr(f), params.clone(), self.is_repeated);
        if let Some(done) = self.done.get(&key) {
            return done.clone();
        }
        let (mut facts, mut outputs, mut steps) = (params, Vec::new(), FxHashMap::default());
        for id in f.ids().skip(f.params().len()) {
            let of = |id: &Id| facts[id];
            let mut found = match f.node(id) {
                Node::Const(element, bits) => {
                    let sign = match element.decode(bits) {
                        0.0 => Sign::Squares,
                        number if number > 0.0 => Sign::Positive,
                        _ => Sign::Any,
                    };
                    Facts { sign, ..Facts::default() }
                }
                Node::Op(op, x) => of_operation(f, op, x, &facts),
                Node::Check(_, [from, _]) | Node::Load([from, _]) | Node::Fill([_, from]) => {
                    of(&from)
                }
                Node::Write(Write::Add, [array, _, value]) => {
                    Facts { sources: 0, ..of(&array).join(of(&value)) }
                }
                Node::Write(_, [array, _, value]) => of(&array).join(of(&value)),
                Node::Pack(_) => {
                    f.operands(id).iter().map(of).reduce(Facts::join).unwrap_or_default()
                }
                Node::Step(index) => {
                    let step;
                    (step, outputs) =
                        self.step(f.step(index), f.operands(id).iter().map(of).collect());
                    steps.extend((!has_same_bodies(&step, f.step(index))).then_some((id, step)));
                    Facts::default()
                }
                Node::Output(_, k) => outputs[k as usize],
                Node::Param(_) | Node::Table(_) | Node::Length(_) => Facts::default(),
            };
            found.varies &= f.ty(id).element.is_float();
            facts.push(found);
            if let (Node::Op(op, x), true) = (f.node(id), found.varies) {
                facts[id].sources = self.sources(f, id, op, x, &facts);
            }
        }
        let results = f.results().iter().map(|id| facts[id]).collect();
        let marked = Rc::new((self.rebuild(f, &facts, &steps), results));
        self.done.entry(key).or_insert(marked).clone()
    }

    /// The sources of operation `id`, which varies. Those that it magnifies are noted.
    fn sources(&mut self, f: &Function, id: Id, op: Op, x: [Id; 3], facts: &[Facts]) -> u64 {
        let of = |k: usize| facts[x[k]].sources;
        match op {
            Op::Log | Op::Log2 | Op::Log10 => self.magnified |= of(0),
            Op::Div => self.magnified |= of(1),
            _ => {}
        }
        let passed = match op {
            Op::Mul => of(0) | of(1),
            Op::Div | Op::Pow | Op::Neg | Op::Abs | Op::Sqrt | Op::ToF32 | Op::ToF64 => of(0),
            _ => 0,
        };
        if !matches!(Edit::of(f, id, facts), Some(Edit::Saturate(_))) {
            return passed;
        }
        let next = 1u64.checked_shl(self.bits.len() as u32).unwrap_or(0);
        passed | *self.bits.entry((std::ptr::from_ref(f), id)).or_insert(next)
    }

    fn step(&mut self, step: &Step, mut operands: Vec<Facts>) -> (Step, Vec<Facts>) {
        let plain = |varies| Facts { varies, ..Facts::default() };
        match step.kind {
            StepKind::External(_) => {
                let varies = operands.iter().any(|facts| facts.varies);
                return (step.clone(), vec![plain(varies); step.result_types().len()]);
            }
            // A callee that is shared stays so.
            StepKind::Call => operands.iter_mut().for_each(|facts| *facts = plain(facts.varies)),
            _ => {}
        }
        let outer = self.is_repeated;
        self.is_repeated |= matches!(step.kind, StepKind::For | StepKind::While);
        loop {
            let marked: Vec<Marked> =
                step.bodies.iter().map(|body| self.function(body, operands.clone())).collect();
            let others = match step.is_loop() {
                true => &operands[step.carries()],
                false => &marked[marked.len() - 1].1,
            };
            let results: Vec<Facts> =
                marked[0].1.iter().zip(others).map(|(own, other)| own.join(*other)).collect();
            if step.is_loop() && results != others {
                operands[step.carries()].copy_from_slice(&results);
                continue;
            }
            self.is_repeated = outer;
            let bodies = marked.iter().map(|marked| marked.0.clone()).collect();
            return (Step { kind: step.kind.clone(), bodies }, results);
        }
    }

    fn rebuild(
        &self,
        f: &Arc<Function>,
        facts: &[Facts],
        steps: &FxHashMap<Id, Step>,
    ) -> Arc<Function> {
        let edit = |id: Id| facts[id].varies.then(|| Edit::of(f, id, facts)).flatten();
        if steps.is_empty() && !f.ids().any(|id| edit(id).is_some()) {
            return f.clone();
        }
        let (squared, magnified) = (squared_roots(f), magnified(f));
        let is_divisor = divisors(f);
        rewrite::nodes(f, |copier, id| {
            if let Some(step) = steps.get(&id) {
                return copier.copy_as(id, step);
            }
            copier.copy(id);
            let (Some(edit), Node::Op(op, operands)) = (edit(id), f.node(id)) else { return };
            let (b, at) = (copier.b, |id: Id| copier.at(id));
            let mut x = operands.map(at);
            let apply = |x: [Val; 3]| b.val(b.op(op, &x.map(|x| x.id)[..op.arity()]));
            let marked = match edit {
                Edit::Norm(squares) => {
                    let x = [at(id).detach(), at(squares), at(squares)];
                    let norm = x[0].apply2(Op::Norm, x[1]);
                    if is_divisor[id] { norm } else { with_gap(Op::Norm, x, norm, Op::Gap) }
                }
                Edit::Kink(unclamped) => {
                    if unclamped != operands[0] {
                        x[0] = with_slope_of(x[0], at(unclamped));
                    }
                    match squared.contains(&id) {
                        // Without a gap an infinite slope stays so, and passes for no number.
                        false if self.is_repeated && has_cusp(op) => apply(x),
                        _ if is_divisor[id] && matches!(op, Op::Sqrt | Op::Hypot) => apply(x),
                        true if self.is_first => with_gap(op, x, apply(x), Op::Cusp),
                        _ => {
                            let marked = with_gap(op, x, apply(x), Op::Gap);
                            let varies = |id: Id| facts[id].varies;
                            with_side(marked, copier, id, &varies).unwrap_or(marked)
                        }
                    }
                }
                Edit::Idle(free) => with_slope_of(at(id), at(free)),
                Edit::Saturate(k) => {
                    let bit = self.bits.get(&(Arc::as_ptr(f), id)).unwrap_or(&0);
                    x[k] = saturated(op, x, k, magnified[id] || self.magnified & bit != 0);
                    apply(x)
                }
            };
            copier.values[id] = marked.id;
        })
    }
}

fn of_operation(f: &Function, op: Op, x: [Id; 3], facts: &[Facts]) -> Facts {
    use Op::*;
    let [a, b, c] = x.map(|id| facts[id].sign);
    let sum = |a: Sign, b: Sign| if a.max(b) == Sign::Any { Sign::Any } else { a.min(b) };
    let product = if x[0] == x[1] { a.min(Sign::Squares) } else { a.max(b) };
    let is_one = |k: usize| f.node(x[k]).number() == Some(1.0);
    let is_of = |k: usize, inner: Op| matches!(f.node(x[k]), Node::Op(op, _) if op == inner);
    let sign = match op {
        Add => sum(a, b),
        Sub if is_one(0) && is_of(1, Cos) || is_of(0, Cosh) && is_one(1) => Sign::Squares,
        Mul => product,
        Fma => sum(product, c),
        Div if b == Sign::Positive => a,
        Sqrt | Pow if a == Sign::Positive => a,
        Exp | Exp2 | Cosh => Sign::Positive,
        Larger if b.min(c) == Sign::Positive => Sign::Positive,
        Select | Larger | Smaller => b.max(c),
        ToF32 | ToF64 | Abs => a,
        _ => Sign::Any,
    };
    let passed = match op {
        Add | Sub | Mul | Fma | Select | Hypot => &x[..op.arity()],
        Saturated | Neg | Abs | Div | Sqrt | ToF32 | ToF64 | Log | Log1p => &x[..1],
        _ => &[],
    };
    let reach = match op {
        // A small power overflows no sooner than a product does.
        Pow if f.node(x[1]).number().is_some_and(|power| power < 8.0) => facts[x[0]].reach,
        _ if is_exponential(op) => EXPONENTIAL_REACH + 1,
        _ => passed.iter().map(|id| facts[id].reach).max().unwrap_or(0),
    };
    let is_flat = matches!(op, Detach | Sealed);
    let varies = !is_flat && x[..op.arity()].iter().any(|id| facts[id].varies);
    Facts { varies, sign, reach: if varies { reach.saturating_sub(1) } else { 0 }, sources: 0 }
}

/// What becomes of an operation that varies.
enum Edit {
    /// It is the square root of this node, with derivative zero at zero.
    Norm(Id),
    /// It has a gap. This node is its first operand, before any clamp to its domain.
    Kink(Id),
    /// It keeps this node from being negative, which it never is.
    Idle(Id),
    /// It levels off where this operand overflows.
    Saturate(usize),
}

impl Edit {
    fn of(f: &Function, id: Id, facts: &[Facts]) -> Option<Edit> {
        use Op::*;
        let Node::Op(op, x) = f.node(id) else { return None };
        let sign = facts[x[0]].sign;
        let overflows =
            |k: usize| facts[x[k]].reach > 0 && !matches!(f.node(x[k]), Node::Op(Saturated, _));
        let exponent = || f.node(x[1]).number();
        let is_floor =
            |k: usize| f.node(x[k]).number() == Some(0.0) && facts[x[3 - k]].sign == Sign::Squares;
        Some(match op {
            Select => Edit::Norm(guarded_root(f, x)?),
            Sqrt | Abs if sign == Sign::Positive => return None,
            Abs if sign == Sign::Squares => Edit::Idle(x[0]),
            Larger if is_floor(1) => Edit::Idle(x[2]),
            Larger if is_floor(2) => Edit::Idle(x[1]),
            Sqrt if sign == Sign::Squares => Edit::Norm(unclamped(f, op, x[0])),
            Pow if sign == Sign::Squares && exponent() == Some(0.5) => Edit::Norm(x[0]),
            Hypot if sign.min(facts[x[1]].sign) == Sign::Positive => return None,
            _ if has_gap(op) => Edit::Kink(unclamped(f, op, x[0])),
            Div if overflows(1) => Edit::Saturate(1),
            Pow if overflows(0) && exponent().is_none_or(|power| power < 0.0) => Edit::Saturate(0),
            Exp | Exp2 | Expm1 | Tanh | Atan | Erf | Erfc if overflows(0) => Edit::Saturate(0),
            _ => return None,
        })
    }
}

/// The `s` of a select that gives `sqrt(s)`, but zero at zero. That is how a norm is traced.
fn guarded_root(f: &Function, [condition, yes, no]: [Id; 3]) -> Option<Id> {
    let is_zero = |id: Id| f.node(id).number() == Some(0.0);
    let Node::Op(relation, [a, b, _]) = f.node(condition) else { return None };
    let (zero, root) = match relation {
        Op::Eq => (yes, no),
        Op::Ne => (no, yes),
        _ => return None,
    };
    let Node::Op(Op::Sqrt, [sum, ..]) = f.node(root) else { return None };
    (is_zero(zero) && (a == sum && is_zero(b) || b == sum && is_zero(a))).then_some(sum)
}

/// The operand `id` of `op`, before it was clamped to the domain of `op`.
fn unclamped(f: &Function, op: Op, mut id: Id) -> Id {
    let [low, high] = match op {
        Op::Sqrt => [0.0, f64::INFINITY],
        Op::Acos | Op::Asin => [-1.0, 1.0],
        Op::Acosh => [1.0, f64::INFINITY],
        _ => return id,
    };
    while let Node::Op(clamp @ (Op::Larger | Op::Smaller), [_, a, b]) = f.node(id) {
        let is_edge =
            |id: Id| f.node(id).number() == Some(if clamp == Op::Larger { low } else { high });
        match [a, b].map(is_edge) {
            [false, true] => id = a,
            [true, false] => id = b,
            _ => break,
        }
    }
    id
}

/// `clamped`, with the whole slope of `free` wherever the clamp only took off a rounding error.
fn with_slope_of<'b>(clamped: Val<'b>, free: Val<'b>) -> Val<'b> {
    let epsilon = match free.element() {
        Element::F32 => free.like(f32::EPSILON.into()),
        _ => free.epsilon(),
    };
    let fixed = clamped.detach();
    let is_near = (free - fixed).abs().le(fixed.abs() * (epsilon * 8.0));
    is_near.select(fixed - (free.detach() - free), fixed)
}

/// `y = op(x)` within the marker of its gap.
fn with_gap<'b>(op: Op, x: [Val<'b>; 3], y: Val<'b>, marker: Op) -> Val<'b> {
    let Some(kink @ Kink { shape, is_closed, rate, .. }) = Kink::new(op, x, y) else { return y };
    // Once the limits stand in for an infinite slope, the next derivative must not meet it again.
    let flat = || is_closed.select(y.detach().apply2(Op::Stationary, x[0]), y);
    let y = if shape == Shape::Cusp { y.apply2(Op::Limit, flat()) } else { y };
    y.apply2(marker, is_closed.select(kink.opening(rate), 0.0))
}

/// `x[k]`, with no derivative where it is so large that the slope of `op` in it has become zero.
/// Its own slope may be infinite there, and their product would be a NaN. A result that
/// `is_magnified` keeps that NaN, since its slope still matters.
fn saturated<'b>(op: Op, x: [Val<'b>; 3], k: usize, is_magnified: bool) -> Val<'b> {
    let (value, is_single) = (x[k], x[k].element() == Element::F32);
    // A tangent may be some times larger than its value, and so overflows a little sooner.
    let huge = if is_single { value.like(1e35) } else { value.threshold(1e300, 1e35) };
    let (size, bound) = match op {
        Op::Div | Op::Pow | Op::Exp | Op::Exp2 | Op::Erfc if is_magnified => {
            (value, value.like(f64::NAN))
        }
        Op::Div => (value.abs(), huge * x[0].abs().max(1.0)),
        Op::Pow => (x[1].lt(0.0).select(value.abs(), 0.0), value.like(f64::INFINITY)),
        Op::Exp | Op::Exp2 | Op::Expm1 => (-value, huge),
        _ => (value.abs(), huge),
    };
    value.with(value.builder.op(Op::Saturated, &[value.id, size.id, bound.id]))
}
