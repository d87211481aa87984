//! What the formula of a value shows of it, before any number is known.

use arbelos_ir::{Function, Id, Node, Op};

use super::summary::Motion;

/// A formula is followed back through this many operations.
pub(super) const MAX_DEPTH: u8 = 6;

/// A function, with what each of its nodes varies with.
#[derive(Clone, Copy)]
pub(super) struct Formula<'f> {
    pub f: &'f Function,
    pub motions: &'f [Motion],
}

impl Formula<'_> {
    pub fn moves(self, id: Id) -> bool {
        self.motions[id] != Motion::Fixed
    }

    pub fn number(self, id: Id) -> Option<f64> {
        self.f.node(id).number()
    }

    /// A value within any checks of it.
    pub fn unchecked(self, mut id: Id) -> Id {
        while let Node::Check(_, [value, _]) = self.f.node(id) {
            id = value;
        }
        id
    }

    /// The operation that gives a value that moves, within any checks of it.
    pub fn operation(self, id: Id) -> Option<(Op, [Id; 3])> {
        let id = self.unchecked(id);
        match self.f.node(id) {
            Node::Op(op, x) if self.moves(id) => Some((op, x)),
            _ => None,
        }
    }

    /// The operand that moves and the one that is fixed, of a sum or the like.
    pub fn parts(self, [a, b, _]: [Id; 3]) -> Option<[Id; 2]> {
        [[a, b], [b, a]].into_iter().find(|&[own, other]| self.moves(own) && !self.moves(other))
    }

    /// Whether a value is seen to stay on one side of zero. A fixed term is taken not to spoil that.
    pub fn keeps_sign(self, id: Id, depth: u8) -> bool {
        use Op::*;
        let keeps = |id: Id| depth > 0 && self.keeps_sign(id, depth - 1);
        let is_term = |id: Id| keeps(id) && !self.number(id).is_some_and(|number| number < 0.0);
        match self.operation(id) {
            None => !self.moves(id),
            Some((Sqrt | Hypot | Abs | Exp | Exp2 | Cosh, _)) => true,
            Some((Mul | Div, [a, b, _])) => a == b || keeps(a) && keeps(b),
            Some((Add, [a, b, _])) => is_term(a) && is_term(b),
            Some((Fma, [a, b, c])) => a == b && is_term(c),
            Some((Select | Larger, [_, a, b])) => is_term(a) && is_term(b),
            _ => false,
        }
    }

    /// The exponent to which products have raised `base` in a value.
    fn power_of(self, id: Id, base: Id, depth: u8) -> Option<u32> {
        if id == base {
            return Some(1);
        }
        let (Op::Mul, [a, b, _]) = self.operation(id)? else { return None };
        let of = |id: Id| self.power_of(id, base, depth.checked_sub(1)?);
        Some(of(a)? + of(b)?)
    }

    /// A value with the same sign, within any powers and roots. Those are flat or steep at zero,
    /// where higher derivatives of the moment of crossing would be lost to rounding. If it
    /// `is_above` zero alone that matters, a NaN is as good as a negative number.
    pub fn unraised(self, mut id: Id, is_above: bool) -> Id {
        let is_ramp = |id: Id| match self.operation(id) {
            Some((Op::Larger, x)) => x[1..].iter().any(|&id| self.number(id) == Some(0.0)),
            own => matches!(own, Some((Op::Abs, _))),
        };
        let is_positive = |id: Id| self.number(id).is_some_and(|x| x > 0.0 && x.is_finite());
        let is_even = |id, base| self.power_of(id, base, MAX_DEPTH).is_some_and(|k| k % 2 == 0);
        let mut found = id;
        while let Some((op, [a, b, _])) = self.operation(id) {
            let part = self.number(b).filter(|_| is_positive(b)).map(|power| power % 2.0);
            let keeps_sign = |part: f64| part == 1.0 || is_ramp(a) || is_above && part > 0.0;
            (id, found) = match op {
                // A factor alone is no reason to change the level.
                Op::Mul | Op::Div if is_positive(b) => (a, found),
                Op::Mul if is_positive(a) => (b, found),
                Op::Cbrt => (a, a),
                Op::Sqrt if keeps_sign(0.5) => (a, a),
                Op::Pow if part.is_some_and(keeps_sign) => (a, a),
                Op::Mul if is_even(a, b) || a == b && is_ramp(a) => (b, b),
                Op::Mul if is_even(b, a) => (a, a),
                _ => break,
            };
        }
        found
    }

    /// The value of which this is a fixed multiple.
    pub fn base(self, mut id: Id) -> Id {
        loop {
            id = match self.operation(id).map(|(op, x)| (op, x[0], x)) {
                Some((Op::Neg, inner, _)) => inner,
                Some((Op::Div, inner, x)) if !self.moves(x[1]) => inner,
                Some((Op::Mul, _, x)) => match self.parts(x) {
                    Some([inner, _]) => inner,
                    None => return id,
                },
                _ => return id,
            };
        }
    }

    /// The `v` of a sum of squares of multiples of `v`.
    fn squared(self, id: Id, depth: u8) -> Option<Id> {
        let inner = |id: Id| self.squared(id, depth.checked_sub(1)?);
        let with = |own: Id, term: Id| {
            (self.number(term) == Some(0.0) || inner(term) == Some(own)).then_some(own)
        };
        match self.operation(self.base(id))? {
            (op @ (Op::Mul | Op::Fma), [a, b, c]) if self.base(a) == self.base(b) => {
                if op == Op::Mul { Some(self.base(a)) } else { with(self.base(a), c) }
            }
            (Op::Add, [a, b, _]) if self.moves(a) => with(inner(a)?, b),
            (Op::Add, [a, b, _]) => with(inner(b)?, a),
            _ => None,
        }
    }

    /// The `v` of a multiple of `abs(v)` that is written as the length of a vector.
    pub fn length_of(self, id: Id) -> Option<Id> {
        match self.operation(self.base(id))? {
            (Op::Sqrt, [sum, ..]) => self.squared(sum, MAX_DEPTH),
            (Op::Hypot, [a, b, _]) => {
                let mut sides = [a, b].into_iter().filter(|&id| self.number(id) != Some(0.0));
                let first = self.base(sides.next()?);
                sides.all(|other| self.base(other) == first).then_some(first)
            }
            // A norm is traced with a guard at zero.
            (Op::Select, x) => self.length_of(self.parts([x[1], x[2], x[0]])?[0]),
            _ => None,
        }
    }
}
