//! The slope of one operation, with its limit where the operation is a kink.

use arbelos_ir::{Element, Factor, Function, Id, Node, Op, Partial, Val};
use rustc_hash::FxHashMap;

use crate::derivative::term::Term;

/// The operations of a function that are marked as kinks, each with the marker for its limits.
#[derive(Default)]
pub(in crate::derivative) struct Kinks(FxHashMap<Id, Op>);

impl Kinks {
    pub fn of(f: &Function) -> Kinks {
        let marked = |id: Id| {
            let Node::Op(gap @ (Op::Gap | Op::Cusp), [inner, ..]) = f.node(id) else { return None };
            let kink =
                if let Node::Op(Op::Limit, [kink, ..]) = f.node(inner) { kink } else { inner };
            Some((kink, if gap == Op::Cusp { Op::CuspLimit } else { Op::Limit }))
        };
        Kinks(f.ids().filter_map(marked).collect())
    }

    #[inline]
    pub fn marker(&self, id: Id) -> Option<Op> {
        self.0.get(&id).copied()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    /// It has two sides, and the limit gives the mean of their second derivatives.
    Corner,
    /// Its slope at the tip is zero by convention.
    Cone,
    /// Its slope at the tip is infinite.
    Cusp,
}

/// An operation whose slope is divided by a gap.
#[derive(Clone, Copy)]
pub(super) struct Kink<'b> {
    pub shape: Shape,
    pub is_closed: Val<'b>,
    /// How fast the result moves as the closed gap opens.
    pub rate: Val<'b>,
    gap: (Op, Val<'b>),
}

impl<'b> Kink<'b> {
    /// The kink of the operation `y = op(x)`, if it has one.
    pub fn new(op: Op, x: [Val<'b>; 3], y: Val<'b>) -> Option<Kink<'b>> {
        let (shape, is_closed, rate) = match op {
            Op::Abs => (Shape::Corner, x[0].eq(0.0), y.like(1.0)),
            Op::Larger => (Shape::Corner, x[1].eq(x[2]), y.like(0.5)),
            Op::Smaller => (Shape::Corner, x[1].eq(x[2]), y.like(-0.5)),
            Op::Norm => (Shape::Cone, x[1].eq(0.0), y.like(1.0)),
            Op::Hypot => (Shape::Cone, y.eq(0.0), y.like(1.0)),
            Op::Sqrt => (Shape::Cusp, x[0].eq(0.0), y.like(1.0)),
            Op::Acos => (Shape::Cusp, x[0].abs().eq(1.0), x[0].detach()),
            Op::Asin => (Shape::Cusp, x[0].abs().eq(1.0), -x[0].detach()),
            Op::Acosh => (Shape::Cusp, x[0].eq(1.0), y.like(1.0)),
            _ => return None,
        };
        Some(Kink { shape, is_closed, rate, gap: Kink::gap(op, x) })
    }

    /// The marker that tells how fast the gap of `op(x)` opens, and its level.
    fn gap(op: Op, x: [Val<'b>; 3]) -> (Op, Val<'b>) {
        match op {
            Op::Abs => (Op::Opening, x[0]),
            Op::Larger | Op::Smaller => (Op::Opening, x[1] - x[2]),
            Op::Norm => (Op::RootOpening, x[1]),
            Op::Hypot => (Op::RootOpening, x[0] * x[0] + x[1] * x[1]),
            Op::Sqrt => (Op::RootOpening, x[0]),
            _ => (Op::RootOpening, x[0] * x[0] - 1.0),
        }
    }

    /// `value` within that marker.
    pub fn opening(self, value: Val<'b>) -> Val<'b> {
        value.apply2(self.gap.0, self.gap.1)
    }

    /// What is divided by the gap in the slope along `x[k]`, near the tip.
    fn weight(self, op: Op, x: [Val<'b>; 3], k: usize) -> Val<'b> {
        match op {
            Op::Larger | Op::Smaller => self.rate * (x[k] - x[3 - k]),
            Op::Abs | Op::Hypot => x[k],
            Op::Norm | Op::Sqrt => x[k].like(0.5),
            Op::Acos => x[k].like(-1.0),
            _ => x[k].like(1.0),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::derivative) enum Mode {
    Forward,
    Reverse,
}

/// The derivative of an operation in one operand.
pub(in crate::derivative) struct Slope<'b> {
    pub partial: Partial,
    operand: Val<'b>,
    form: Form<'b>,
}

enum Form<'b> {
    Plain,
    /// That of a marked kink, with its weight and the marker for its limits.
    Kink(Kink<'b>, Val<'b>, Op),
    /// It is only known where the term is zero.
    Stationary,
    /// This value over a huge operand. As one factor it would underflow.
    Quotient(Val<'b>),
    /// That of a saturated value, with whether it is huge.
    Saturated(Val<'b>),
}

impl<'b> Slope<'b> {
    /// The derivative of `y = op(x)` in `x[k]`, unless it is zero.
    #[inline]
    pub fn new(op: Op, x: [Val<'b>; 3], y: Val<'b>, k: usize, marker: Option<Op>) -> Option<Self> {
        let mut partial = op.partial(&x, y, k)?;
        let is_huge = || matches!(y.builder.node(x[k].id), Node::Op(Op::Saturated, _));
        let is_falling = || y.builder.node(x[1].id).number().is_some_and(|power| power < 0.0);
        let form = match (op, k, marker) {
            (Op::Stationary, 1, _) => Form::Stationary,
            (Op::Div, 1, _) if is_huge() => Form::Quotient(-y),
            (Op::Pow, 0, _) if is_huge() && is_falling() => Form::Quotient(x[1] * y),
            (Op::Saturated, ..) => {
                partial.when = None;
                Form::Saturated(x[1].ge(x[2]))
            }
            (.., None) => Form::Plain,
            (.., Some(marker)) => Kink::new(op, x, y).map_or(Form::Plain, |kink| {
                // A mask at the tip would hide the limit too, so the usual product is selected.
                partial.when.take_if(|_| kink.shape == Shape::Cone);
                Form::Kink(kink, kink.weight(op, x, k), marker)
            }),
        };
        Some(Slope { partial, operand: x[k], form })
    }

    /// A tangent of the operand, or in reverse a cotangent of the result, times this slope.
    #[inline]
    pub fn scale(&self, term: Term, element: Element, mode: Mode) -> Option<Term> {
        let b = self.operand.builder;
        let scaled = term.scale(b, self.partial, element)?;
        let (given, usual) = (b.val(term.value), b.val(scaled.value));
        let value = match (&self.form, mode) {
            (Form::Plain, _) => return Some(scaled),
            (Form::Stationary, _) => {
                given.abs().le(rounding(given)).select(given.like(0.0), f64::NAN)
            }
            (&Form::Quotient(y), Mode::Forward) => given * (1.0 / self.operand) * y,
            (&Form::Quotient(y), Mode::Reverse) => given * y / self.operand,
            (&Form::Saturated(is_huge), _) => return self.saturated(scaled, is_huge, mode),
            (&Form::Kink(kink, weight, marker), _) => {
                let [usual, limit] = self.at_kink(kink, weight, [given, usual], mode);
                usual.apply2(marker, limit)
            }
        };
        Some(scaled.with_value(value.id))
    }

    /// A term of a value that may be huge. A logarithm further on would bring back what it adds, so
    /// it is dropped only where it has overflowed, or is seen to add nothing.
    fn saturated(&self, term: Term, is_huge: Val<'b>, mode: Mode) -> Option<Term> {
        let (b, size) = (self.operand.builder, self.operand.abs());
        let (given, by_type) = (b.val(term.value), |double, single| match size.element() {
            Element::F32 => size.like(single),
            _ => size.threshold(double, single),
        });
        if mode == Mode::Forward {
            let is_lost = is_huge & !(given.abs().max(size).lt(f64::INFINITY) & given.eq(given));
            // The next derivative of this tangent may overflow too.
            let operands = [given, is_huge.cast(given.element()), given.like(1.0)];
            let kept = b.val(b.op(Op::Saturated, &operands.map(|operand| operand.id)));
            return Some(term.with_value(is_lost.select(given.like(0.0), kept).id));
        }
        let effect = given.abs() * size.min(by_type(f64::MAX, f32::MAX.into()));
        let when = Some((!(is_huge & effect.le(by_type(1e-100, 1e-15)))).id);
        term.scale(b, Partial { factor: Factor::One, when }, given.element())
    }

    /// A term times the slope of a kink: by convention, and with its limit.
    fn at_kink(
        &self,
        kink: Kink<'b>,
        weight: Val<'b>,
        [given, usual]: [Val<'b>; 2],
        mode: Mode,
    ) -> [Val<'b>; 2] {
        let b = given.builder;
        let (is_closed, zero) = (kink.is_closed, usual.like(0.0));
        let usual = if kink.shape == Shape::Cone { is_closed.select(zero, usual) } else { usual };
        let limit = match mode {
            Mode::Reverse => self.limit(kink, weight, given, usual),
            // What vanishes is a factor that comes later, so the quotient is handed on.
            Mode::Forward => {
                let (is_closed, usual) = match kink.shape {
                    Shape::Cusp => {
                        let is_open =
                            !is_closed | given.abs().gt(rounding(given)) | given.ne(given);
                        (!is_open, is_open.select(usual, zero))
                    }
                    _ => (is_closed, usual),
                };
                let switch = is_closed.select(kink.opening(zero.like(1.0)), 0.0);
                let operands = [usual, weight * given, switch];
                b.val(b.op(Op::Residue, &operands.map(|operand| operand.id)))
            }
        };
        [usual, limit]
    }

    /// `cotangent × weight / gap`, by l'Hôpital's rule where the gap is closed.
    fn limit(
        &self,
        kink: Kink<'b>,
        weight: Val<'b>,
        cotangent: Val<'b>,
        usual: Val<'b>,
    ) -> Val<'b> {
        let if_real = usual.like(if kink.shape == Shape::Cusp { f64::NAN } else { 0.0 });
        let rate = kink.opening(if_real).apply2(Op::GapRate, cotangent);
        let limit = match kink.shape {
            Shape::Corner => return usual + kink.is_closed.select(weight * rate, -0.0),
            Shape::Cone => weight * rate,
            Shape::Cusp => (weight * rate).apply2(Op::Stationary, self.operand),
        };
        // Where the cotangent does not vanish with the gap, the kink is real.
        let vanishes = cotangent.abs().le(rate.abs() * rounding(rate));
        (kink.is_closed & vanishes).select(limit, usual)
    }
}

/// What the rounding of a few terms near one may leave of their zero sum.
pub(super) fn rounding(like: Val) -> Val {
    if like.element() == Element::F32 { like.like(1e-6) } else { like.threshold(1e-14, 1e-6) }
}
