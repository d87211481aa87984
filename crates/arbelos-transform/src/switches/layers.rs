//! Steps that are smoothed over a thin *layer*, as in `tanh(v / 1e-4)`.
//!
//! The slope of such a step is a spike, which the equation of a derivative may pass over with no
//! sign of an error. So a layer is a switch. Held on one side, it goes on rising beyond its middle
//! where the model levels off. The error control cannot miss that slope, and so resolves the layer.

use arbelos_ir::{Element, Id, Node, Op, Val};

use super::formula::{Formula, MAX_DEPTH};

/// A step is a layer if its argument magnifies the time or the state by this much.
const MIN_GAIN: f64 = 50.0;
/// The mode changes this many widths beyond the middle, so a state that rests there flips nothing.
const HYSTERESIS: f64 = 0.5;

/// A divisor's term up to this only guards against zero, and leaves the quotient a jump.
const MAX_GUARD: f64 = 1e-20;

/// How the rise beyond a layer enters its value.
#[derive(Clone, Copy)]
enum Rise {
    Added,
    /// It is taken off, in units of this node.
    Subtracted(Id),
    Multiplied,
}

#[derive(Clone, Copy)]
pub(super) struct Layer {
    level: Id,
    width: f64,
    rise: Rise,
}

/// The argument of the exponential in `c + exp(u)`, and that exponential.
pub(super) fn logistic(formula: Formula, divisor: Id) -> Option<[Id; 2]> {
    let (Op::Add, terms) = formula.operation(divisor)? else { return None };
    let [power, _] = formula.parts(terms)?;
    let (Op::Exp, [u, ..]) = formula.operation(power)? else { return None };
    Some([u, power])
}

/// The `u` of `-abs(u)`, however that is written.
fn folded(formula: Formula, id: Id) -> Option<Id> {
    match formula.operation(id)? {
        (Op::Neg, [inner, ..]) => folded(formula, inner),
        (Op::Abs, [u, ..]) | (Op::Select, [_, u, _]) => Some(u),
        _ => None,
    }
}

/// The `v` and the `c` of `sqrt(v² + c²)`.
fn rounded(formula: Formula, divisor: Id) -> Option<(Id, f64)> {
    let (op, x) = formula.operation(divisor)?;
    if op == Op::Hypot {
        let [v, c] = formula.parts(x)?;
        return Some((v, formula.number(c)?.abs()));
    }
    let (Op::Sqrt, (Op::Add, terms)) = (op, formula.operation(x[0])?) else { return None };
    let [square, c] = formula.parts(terms)?;
    let (Op::Mul, [v, same, _]) = formula.operation(square)? else { return None };
    (v == same).then_some((v, formula.number(c)?.sqrt()))
}

impl Layer {
    /// That of node `id`, if it is one.
    pub fn of(formula: Formula, id: Id) -> Option<Layer> {
        let Node::Op(op, [a, b, _]) = formula.f.node(id) else { return None };
        let (level, width, rise) = match op {
            Op::Tanh | Op::Atan | Op::Erf | Op::Erfc => (a, 1.0, Rise::Added),
            Op::Div => match logistic(formula, b) {
                Some([u, power]) => match folded(formula, u) {
                    Some(u) => (u, 1.0, Rise::Added),
                    None if a == power => (u, 1.0, Rise::Added),
                    None => (u, 1.0, Rise::Subtracted(a)),
                },
                None => rounded(formula, b).map(|(v, width)| (v, width, Rise::Multiplied))?,
            },
            _ => return None,
        };
        let is_thin = width > 0.0 && formula.gain(level, MAX_DEPTH) >= MIN_GAIN * width;
        (is_thin && formula.moves(level)).then_some(Layer { level, width, rise })
    }

    /// Its actual mode, its margin and its level, and then `free` as it is held in `mode`.
    pub fn hold<'b>(
        self,
        at: impl Fn(Id) -> Val<'b>,
        free: Val<'b>,
        mode: Val<'b>,
    ) -> ([Id; 3], Val<'b>) {
        let level = at(self.level).cast(Element::F64) / self.width;
        let (holds, beyond) = (mode.abs().eq(1.0), -(mode * level));
        let has_left = holds & beyond.gt(HYSTERESIS);
        let side = level.lt(0.0).select(level.like(-1.0), 1.0);
        let actual = (holds & !has_left).select(mode, side);
        let margin = has_left.select(level.like(-1.0), holds.select(HYSTERESIS - beyond, 0.0));
        let found = [actual, margin, mode.ne(f64::INFINITY).select(level, 0.0)];

        // It sets in one width beyond the middle, with two continuous derivatives.
        let share = 1.0 - 1.0 / beyond;
        let excess = (beyond * share * share * share).cast(free.element());
        let signed = -mode.cast(free.element()) * excess;
        let risen = match self.rise {
            Rise::Added => free + signed,
            Rise::Subtracted(unit) => free - at(unit) * signed,
            Rise::Multiplied => free + free * excess,
        };
        (found.map(|x| x.id), (holds & beyond.gt(1.0)).select(risen, free))
    }
}

/// The `abs(v)` and the `c` of a quotient by `abs(v) + c`, unless `c` is seen to be wide. With `abs`
/// held, that has a pole just beyond its switch, and levels off again behind it.
pub(super) fn softened(formula: Formula, id: Id) -> Option<[Id; 2]> {
    let Node::Op(Op::Div, [_, divisor, _]) = formula.f.node(id) else { return None };
    let (Op::Add, terms) = formula.operation(divisor)? else { return None };
    let [size, c] = formula.parts(terms)?;
    let (Op::Abs, [v, ..]) = formula.operation(size)? else { return None };
    let is_thin = |c: f64| formula.gain(v, MAX_DEPTH) >= MIN_GAIN * c;
    formula.number(c).is_none_or(is_thin).then_some([size, c])
}

/// `above / (size + c)` for a [`softened`] quotient. While `mode` holds, it has no pole.
pub(super) fn rising<'b>([above, size, c]: [Val<'b>; 3], mode: Val<'b>) -> Val<'b> {
    let holds = mode.abs().lt(f64::INFINITY) & c.gt(MAX_GUARD);
    above / (holds.select(size.max(0.0), size) + c)
}
