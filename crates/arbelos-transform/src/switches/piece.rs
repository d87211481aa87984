//! The formulas of single switches: where a level is, and what an operation gives on one piece.

use std::f64::consts::TAU;

use arbelos_ir::{Element, Id, Op, Val};

/// The quantity that decides a switch, in terms of the nodes of its function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Level {
    /// A value, or a difference of two. The mode is its sign, which may be zero.
    Sign(Id, Option<Id>),
    /// A value. The mode is what this rounding makes of it.
    Whole(Op, Id),
    /// A quotient. The mode is its whole part.
    Quotient(Id, Id),
    /// What changes sign where this operation has a pole or leaves its domain, from its operand.
    Domain(Op, Id),
}

/// How far `level` is inside the interval that `rounding` takes to `mode`.
fn inside<'b>(rounding: Op, level: Val<'b>, mode: Val<'b>) -> Val<'b> {
    let (below, above) = match rounding {
        Op::Floor => (mode, mode + 1.0),
        Op::Ceil => (mode - 1.0, mode),
        Op::Rint => (mode - 0.5, mode + 0.5),
        _ => (mode.gt(0.0).select(mode, mode - 1.0), mode.lt(0.0).select(mode, mode + 1.0)),
    };
    (level - below).min(above - level)
}

impl Level {
    pub fn operands(self) -> impl Iterator<Item = Id> {
        let (first, second) = match self {
            Level::Sign(a, b) => (a, b),
            Level::Whole(_, a) | Level::Domain(_, a) => (a, None),
            Level::Quotient(a, b) => (a, Some(b)),
        };
        [first].into_iter().chain(second)
    }

    /// The mode that the level is in, its margin in `mode`, and the level.
    pub fn observe<'b>(self, at: impl Fn(Id) -> Val<'b>, mode: Val<'b>, is_timed: bool) -> [Id; 3] {
        let at = |id: Id| at(id).cast(Element::F64);
        let signed =
            |level: Val<'b>| (level, level.sign(), mode.eq(0.0).select(-level.abs(), mode * level));
        let (level, actual, distance) = match self {
            Level::Sign(a, b) => signed(b.map_or(at(a), |b| at(a) - at(b))),
            Level::Domain(Op::Tan, a) => signed(at(a).apply(Op::Cos)),
            Level::Domain(Op::Log1p, a) => signed(at(a) + 1.0),
            Level::Domain(_, a) => signed((1.0 - at(a)) * (1.0 + at(a))),
            Level::Whole(op, a) => (at(a), at(a).apply(op), inside(op, at(a), mode)),
            Level::Quotient(a, b) => {
                let (a, b) = (at(a), at(b));
                (a / b, ((a - a.apply2(Op::Fmod, b)) / b).rint(), inside(Op::Trunc, a / b, mode))
            }
        };
        let is_same = actual.eq(mode) | (actual.ne(actual) & mode.ne(mode));
        // A state must pass its threshold, or it might be caught on it. Time always moves on.
        let left = match is_timed {
            true => mode.like(-1.0),
            false => distance.ge(0.0).select(mode.like(0.0), -1.0),
        };
        let (margin, is_watched) =
            (is_same.select(distance.max(0.0), left), mode.ne(f64::INFINITY));
        [actual, is_watched.select(margin, 0.0), is_watched.select(level, 0.0)].map(|x| x.id)
    }
}

/// What `op` makes of `x` on the piece that `modes` name. It is `free` where they hold nothing.
pub(super) fn held<'b>(
    op: Op,
    x: &[Val<'b>],
    free: Val<'b>,
    modes: [Option<Val<'b>>; 2],
) -> Val<'b> {
    let holds = |mode: Val<'b>| mode.abs().lt(f64::INFINITY);
    // On the threshold itself an operation keeps its own convention, and so does its derivative.
    let by_sign = |mode: Option<Val<'b>>, x: Val<'b>, free: Val<'b>| {
        mode.map_or(free, |mode| mode.eq(1.0).select(x, mode.eq(-1.0).select(-x, free)))
    };
    let (a, mode) = match (op, modes) {
        (Op::Abs, [mode, _]) => return by_sign(mode, x[0], free),
        (Op::CopySign, [first, second]) => {
            let size = by_sign(first, x[0], x[0].abs());
            return by_sign(second, size, x[0].like(1.0).copysign(x[1]) * size);
        }
        (_, [mode, _]) => (x[0], mode.expect("a switch has a level")),
    };
    let piece = match op {
        Op::Lt => mode.lt(0.0),
        Op::Le => mode.le(0.0),
        Op::Fmod => (-mode.cast(a.element())).fma(x[1], a),
        Op::Atan2 => {
            let is_past_cut = x[1].lt(0.0) & (mode * free.cast(Element::F64)).lt(0.0);
            is_past_cut.select(free + TAU * mode.cast(a.element()), free)
        }
        _ => mode.cast(free.element()).detach(),
    };
    holds(mode).select(piece, free)
}
