//! Steps that are smoothed over a thin *layer*, as in `tanh(v / 1e-4)`.
//!
//! The slope of such a step is a spike, which the equation of a derivative may pass over with no
//! sign of an error. So a layer is a switch. Held on one side, it goes on rising beyond its middle
//! where the model levels off. The error control cannot miss that slope, and so resolves the layer.
//!
//! The direction of a vector turns over within a layer too, which is as wide as the distance at
//! which the vector passes zero. Each component is a layer of the length that it is divided by.

use arbelos_ir::{Element, Id, Node, Op, Val};

use super::Held;
use super::formula::{Formula, MAX_DEPTH};
use super::gain::Gain;
use super::lengths::Length;
use super::piece::Level;

/// A step is a layer if its argument magnifies the time or the state by this much.
const MIN_GAIN: f64 = 50.0;
/// The mode changes this many widths beyond the middle, so a state that rests there flips nothing.
const HYSTERESIS: f64 = 0.5;

/// A divisor's term up to this only guards against zero, and leaves the quotient a jump.
const MAX_GUARD: f64 = 1e-20;
/// Once a vector has turned too far, its direction rises like this over its length. A step right
/// across zero then has a large error, however short it is.
const TURN_PENALTY: f64 = 1e3;

/// How the rise beyond a layer enters its value.
#[derive(Clone, Copy)]
enum Rise {
    Added,
    /// It is taken off, in units of this node.
    Subtracted(Id),
    Multiplied,
    /// The value is a length, which shrinks.
    Shortened,
}

pub(super) struct Layer {
    level: Id,
    rise: Rise,
    /// The width is this, plus the root of the sum of these fixed terms. See [`Length::rest`].
    floor: f64,
    rest: Vec<(Id, bool)>,
    /// The other components of a vector.
    others: Vec<Id>,
    /// The level's, if only the run can tell whether the layer is thin.
    gain: Option<Gain>,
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

impl Layer {
    /// Unless it is seen to be wide.
    fn new(
        formula: Formula,
        level: Id,
        rise: Rise,
        floor: f64,
        rest: &[(Id, bool)],
    ) -> Option<Layer> {
        let square = |&(id, is_root): &(Id, bool)| {
            formula.number(id).map(|x| if is_root { x * x } else { x })
        };
        let width = rest.iter().map(square).sum::<Option<f64>>().map(|sum| floor + sum.sqrt());
        let gain = Gain::of(formula, level, MAX_DEPTH);
        let is_thin = width.is_some_and(|width| gain.constant >= MIN_GAIN * width);
        let may_be = is_thin || width.is_none() || gain.is_traced();
        let (rest, gain) = (rest.to_vec(), (!is_thin).then_some(gain));
        (may_be && formula.moves(level)).then(|| Layer {
            level,
            rise,
            floor,
            rest,
            others: Vec::new(),
            gain,
        })
    }

    /// That of node `id`, if it is one.
    pub fn of(formula: Formula, id: Id) -> Option<Layer> {
        let Node::Op(op, [a, b, _]) = formula.f.node(id) else { return None };
        let (level, rise) = match op {
            Op::Tanh | Op::Atan | Op::Erf | Op::Erfc => (a, Rise::Added),
            Op::Div => match logistic(formula, b) {
                Some([u, power]) => match folded(formula, u) {
                    Some(u) => (u, Rise::Added),
                    None if a == power => (u, Rise::Added),
                    None => (u, Rise::Subtracted(a)),
                },
                None => return Layer::rounded(formula, b),
            },
            _ => return None,
        };
        Layer::new(formula, level, rise, 1.0, &[])
    }

    /// That of a quotient by `sqrt(v² + c²)`.
    fn rounded(formula: Formula, divisor: Id) -> Option<Layer> {
        let (root, None) = Length::within(formula, divisor, MAX_DEPTH)? else { return None };
        let Length { components, rest } = Length::of(formula, root)?;
        let is_one = components.len() == 1 && formula.length_of(divisor).is_none();
        is_one.then(|| Layer::new(formula, components[0], Rise::Multiplied, 0.0, &rest))?
    }

    /// The length by which node `id` divides, and the layers of its components. A bare length of
    /// one number needs none.
    pub fn of_direction(formula: Formula, id: Id) -> Option<(Id, Vec<Layer>)> {
        let Node::Op(Op::Div, [_, divisor, _]) = formula.f.node(id) else { return None };
        let (root, floor) = Length::within(formula, divisor, MAX_DEPTH)?;
        let Length { components, rest } = Length::of(formula, root)?;
        if floor.is_none() && (components.len() == 1 || formula.length_of(divisor).is_some()) {
            return None;
        }
        // One that is traced may be computed after the root, and is taken to be thin.
        let floor = floor.map_or(0.0, |id| formula.number(id).map_or(2.0 * MAX_GUARD, f64::abs));
        let layer = |k: usize| {
            let others = [&components[..k], &components[k + 1..]].concat();
            Some(Layer {
                others,
                ..Layer::new(formula, components[k], Rise::Shortened, floor, &rest)?
            })
        };
        Some((root, (0..components.len()).filter_map(layer).collect()))
    }

    /// Its actual mode, its margin and its level, and then `free` as it is held in `mode`. That
    /// was `first` before the layers of other components.
    pub fn hold<'b>(
        &self,
        at: impl Fn(Id) -> Val<'b>,
        [first, free]: [Val<'b>; 2],
        mode: Val<'b>,
    ) -> ([Id; 3], Val<'b>) {
        let (b, own) = (free.builder, at(self.level).cast(Element::F64));
        let fixed = |id: Id| at(id).detach().cast(Element::F64);
        let add = |sum: Val<'b>, &(id, is_root): &(Id, bool)| {
            sum + if is_root { fixed(id) * fixed(id) } else { fixed(id) }
        };
        let width = self.rest.iter().fold(own.like(0.0), add).sqrt() + self.floor;
        let is_thin = match &self.gain {
            Some(gain) => gain.value(&at, own).ge(MIN_GAIN * width),
            None => b.val(b.constant(Element::Bool, 1)),
        };
        // With no width at all the layer is a jump, and its length is held as `abs` is.
        let is_sharp =
            self.others.iter().fold(width.le(MAX_GUARD), |is, &id| is & fixed(id).eq(0.0));
        let unit = match self.rise {
            // The largest component of a vector is then at least two widths long.
            Rise::Shortened => {
                let count = (1 + self.others.len()) as f64;
                first.detach().cast(Element::F64) * (0.5 / count.sqrt())
            }
            _ => width,
        };
        let level = own / unit.gt(0.0).select(unit, 1.0);

        let (has_side, beyond) = (mode.abs().eq(1.0), -(mode * level));
        let holds = has_side & is_thin;
        // A gain that is fixed between switches may still change at one.
        let fits = holds | (!is_thin & mode.eq(Held::WIDE));
        let has_left = (holds & beyond.gt(HYSTERESIS)) | (mode.abs().lt(f64::INFINITY) & !fits);
        let side = is_thin.select(level.lt(0.0).select(level.like(-1.0), 1.0), Held::WIDE);
        let actual = (holds & !has_left).select(mode, side);
        let margin = has_left.select(level.like(-1.0), holds.select(HYSTERESIS - beyond, 0.0));
        // A vector turns no faster than the steps resolve, so the search need not follow it.
        let shown = if matches!(self.rise, Rise::Shortened) { level.like(1.0) } else { level };
        let found = [actual, margin, (is_thin & mode.ne(f64::INFINITY)).select(shown, 0.0)];
        let jump = Level::Sign(self.level, None).observe(&at, mode, false);
        let found = std::array::from_fn(|k| is_sharp.select(b.val(jump[k]), found[k]).id);

        // It sets in one width beyond the middle, with two continuous derivatives.
        let share = 1.0 - 1.0 / beyond;
        let excess = (beyond * share * share * share).cast(free.element());
        let signed = -mode.cast(free.element()) * excess;
        let risen = match self.rise {
            Rise::Added => free + signed,
            Rise::Subtracted(unit) => free - at(unit) * signed,
            Rise::Multiplied => free + free * excess,
            // The penalties add up. Their product could overflow, and that would release them.
            Rise::Shortened => {
                free * (first / (first + TURN_PENALTY * excess * (free / first))).detach()
            }
        };
        let held = (holds & !is_sharp & beyond.gt(1.0)).select(risen, free);
        (found, (has_side & is_sharp & beyond.gt(0.0)).select(-free, held))
    }
}

/// The `abs(v)` and the `c` of a quotient by `abs(v) + c`, unless `c` is seen to be wide. With `abs`
/// held, that has a pole just beyond its switch, and levels off again behind it.
pub(super) fn softened(formula: Formula, id: Id) -> Option<[Id; 2]> {
    let Node::Op(Op::Div, [_, divisor, _]) = formula.f.node(id) else { return None };
    let (Op::Add, terms) = formula.operation(divisor)? else { return None };
    let [size, c] = formula.parts(terms)?;
    let (Op::Abs, [v, ..]) = formula.operation(size)? else { return None };
    let gain = Gain::of(formula, v, MAX_DEPTH);
    let is_thin = |c: f64| gain.is_traced() || gain.constant >= MIN_GAIN * c;
    formula.number(c).is_none_or(is_thin).then_some([size, c])
}

/// `above / (size + c)` for a [`softened`] quotient. While `mode` holds, it has no pole.
pub(super) fn rising<'b>([above, size, c]: [Val<'b>; 3], mode: Val<'b>) -> Val<'b> {
    let holds = mode.abs().lt(f64::INFINITY) & c.gt(MAX_GUARD);
    above / (holds.select(size.max(0.0), size) + c)
}
