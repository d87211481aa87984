//! Watching the inner parts of a level that is flat on both sides of a bump.
//!
//! Samples of `exp(-(t - c)²)` show nothing unless one lands near `c`, but those of its exponent do.
//! A *gauge* reports such an operand as a level that has no threshold, on a logarithmic scale. The
//! search follows it as closely as any level, which takes it to wherever the operand is small.

use arbelos_ir::{Element, Id, Node, Op, Val};

use super::formula::{Formula, MAX_DEPTH};
use super::summary::Motion;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Gauge {
    /// The operand of a function that levels off beyond one.
    Argument(Id),
    /// A value of which a power is taken, so that every order of magnitude counts.
    Magnitude(Id),
}

impl Gauge {
    /// Those of a node that a level is computed from.
    pub fn of(formula: Formula, id: Id) -> [Option<Gauge>; 2] {
        use Op::*;
        let Node::Op(op, [a, b, _]) = formula.f.node(id) else { return [None; 2] };
        let argument = |id: Id| formula.moves(id).then_some(Gauge::Argument(id));
        let magnitude = |id: Id| formula.moves(id).then_some(Gauge::Magnitude(id));
        match op {
            Exp | Exp2 | Expm1 | Sinh | Cosh | Tanh | Sech2 | Atan | Asinh | Erf | Erfc => {
                [argument(a), None]
            }
            Sqrt | Cbrt | Log | Log2 | Log10 => [magnitude(a), None],
            Log1p => [argument(a), None],
            Hypot => [magnitude(id), None],
            Pow => [magnitude(a), argument(b)],
            // The ratios in a limiter have poles by the thousand, which are no bumps.
            Div if formula.motions[a].min(formula.motions[b]) < Motion::State
                || formula.keeps_sign(b, MAX_DEPTH) =>
            {
                [magnitude(b), None]
            }
            _ => [None; 2],
        }
    }

    /// Its mode, its margin and its level. The margin lets the level bend by a share of one.
    pub fn observe<'b>(self, at: impl Fn(Id) -> Val<'b>) -> [Id; 3] {
        let at = |id: Id| at(id).detach().cast(Element::F64);
        let level = match self {
            Gauge::Argument(id) => at(id).apply(Op::Asinh),
            Gauge::Magnitude(id) => at(id).abs().apply(Op::Log),
        };
        [level.like(0.0), level.like(1.0), level].map(|x| x.id)
    }
}
