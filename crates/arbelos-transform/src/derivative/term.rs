//! Tangents and cotangents that know where they are absent.
//!
//! A branch that is not taken must contribute nothing, even where its partial derivative is
//! infinite. So a term carries a mask, and is selected, never multiplied by zero.
//!
//! In an array, or on the way into or out of a step, the mask travels as the sign of zero: an
//! absent term is `-0.0`, and a present one has `+0.0` added, so that it never is. `-0.0` is the
//! identity of addition and no sum of other numbers equals it, so accumulation joins masks for free.

use arbelos_ir::{Builder, Element, Factor, Function, Id, Node, Op, Partial, Write};

pub(super) const ABSENT: f64 = -0.0;

/// A derivative. An array has no mask, because its elements carry theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Term {
    pub value: Id,
    /// Where this is false, the term is absent.
    mask: Option<Id>,
    /// The value is already zero wherever the term is absent.
    clean: bool,
}

/// What is known of a term when compiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Presence {
    Never,
    Sometimes,
    Always,
}

impl Presence {
    pub fn of(b: &Builder, term: Option<Term>) -> Presence {
        match term {
            None => Presence::Never,
            Some(Term { value, mask: None, .. }) if !b.ty(value).is_array() => Presence::Always,
            Some(_) => Presence::Sometimes,
        }
    }

    /// What is known of a term that is one of two.
    pub fn either(self, other: Presence) -> Presence {
        if self == other { self } else { Presence::Sometimes }
    }
}

impl Term {
    /// A scalar that is always present, or an array whose elements carry their masks.
    pub fn new(value: Id) -> Term {
        Term { value, mask: None, clean: true }
    }

    pub fn masked(b: &Builder, value: Id, mask: Id) -> Option<Term> {
        match b.node(mask) {
            Node::Const(_, holds) => (holds != 0).then_some(Term::new(value)),
            _ => Some(Term { value, mask: Some(mask), clean: false }),
        }
    }

    /// A term from ordinary numbers, all present.
    pub fn given(b: &Builder, value: Id) -> Term {
        Term::new(if b.ty(value).is_array() { without_negative_zeros(b, value) } else { value })
    }

    /// The term that [`encode`] made.
    pub fn decode(b: &Builder, value: Id, presence: Presence) -> Option<Term> {
        if presence == Presence::Always || b.ty(value).is_array() {
            return Some(Term::new(value));
        }
        let present = b.val(value).cast(Element::F64).bits().ne(ABSENT.to_bits() as i64);
        Term::masked(b, value, present.id).map(|term| Term { clean: true, ..term })
    }

    pub fn mask(self) -> Option<Id> {
        self.mask
    }

    /// Another value, which is absent where this term is.
    pub fn with_value(self, value: Id) -> Term {
        Term { value, mask: self.mask, clean: self.mask.is_none() }
    }

    /// The value of a scalar that is constant and always present.
    pub fn constant(self, b: &Builder) -> Option<f64> {
        b.node(self.value).number().filter(|_| self.mask.is_none())
    }

    /// The scalar as an `f64`.
    pub fn widened(self, b: &Builder) -> Term {
        Term { value: b.val(self.value).cast(Element::F64).id, ..self }
    }

    /// The product of two scalars of one type, which is absent where either is.
    pub fn times(self, b: &Builder, other: Term) -> Option<Term> {
        let partial = Partial { factor: Factor::Times(other.value), when: other.mask };
        self.scale(b, partial, b.ty(self.value).element)
    }

    /// This term times a partial derivative, as a scalar of type `element`.
    #[inline]
    pub fn scale(self, b: &Builder, partial: Partial, element: Element) -> Option<Term> {
        let (value, clean) = match partial.factor {
            Factor::One => (b.val(self.value).cast(element).id, self.clean),
            Factor::Times(factor) => {
                let constant = b.node(factor).number().unwrap_or(f64::NAN);
                if constant == 0.0 {
                    return None;
                }
                (b.op(Op::Mul, &[self.value, factor]), self.clean && constant.is_finite())
            }
        };
        match (self.mask, partial.when) {
            (mask, None) => Some(Term { value, mask, clean }),
            (None, Some(when)) => Term::masked(b, value, when),
            (Some(mask), Some(when)) => Term::masked(b, value, b.op(Op::And, &[mask, when])),
        }
    }

    /// The sum of two terms. Arrays are added into `self`.
    #[inline]
    pub fn plus(self, b: &Builder, other: Term) -> Term {
        if b.ty(self.value).is_array() {
            let ([to, from], len) =
                ([self, other].map(|x| [x.value, b.int(0)]), b.length(self.value));
            return Term::new(b.transfer(Write::Add, to, from, len));
        }
        let sum = |x: Id, y: Id| b.op(Op::Add, &[x, y]);
        if self.mask == other.mask {
            let clean = self.clean && other.clean;
            return Term { value: sum(self.value, other.value), clean, ..self };
        }
        let (Some(first), Some(second)) = (self.mask, other.mask) else {
            return Term::new(sum(self.zeroed(b), other.zeroed(b)));
        };
        for (wide, condition) in narrowings(b, first) {
            if wide == Some(second) {
                return Term { value: sum(self.zeroed(b), other.value), ..other };
            }
            for (other_wide, other_condition) in narrowings(b, second) {
                if other_wide == Some(first) {
                    return Term { value: sum(self.value, other.zeroed(b)), ..self };
                }
                let negates = |x, y| matches!(b.node(x), Node::Op(Op::Not, [z, ..]) if z == y);
                if wide == other_wide
                    && (negates(condition, other_condition) || negates(other_condition, condition))
                {
                    let value = b.op(Op::Select, &[condition, self.value, other.value]);
                    return Term { value, mask: wide, clean: false };
                }
            }
        }
        let value = sum(self.zeroed(b), other.zeroed(b));
        Term { value, mask: Some(b.op(Op::Or, &[first, second])), clean: true }
    }

    /// The scalar, with zero where it is absent.
    fn zeroed(self, b: &Builder) -> Id {
        match self.mask {
            Some(mask) if !self.clean => b.val(mask).select(b.val(self.value), 0.0).id,
            _ => self.value,
        }
    }
}

/// The ways to read a mask as a wider mask and a condition.
fn narrowings(b: &Builder, mask: Id) -> impl Iterator<Item = (Option<Id>, Id)> {
    let parts = match b.node(mask) {
        Node::Op(Op::And, [x, y, _]) => Some([(Some(x), y), (Some(y), x)]),
        _ => None,
    };
    parts.into_iter().flatten().chain([(None, mask)])
}

/// Whether `value` is known to have no derivative where `mask` is false: it is a constant
/// combination of encoded terms, which are all absent there. A select then need not mask its
/// tangent, so the second derivative of what only moves cotangents stays constant.
///
/// The nodes are those of the function that is differentiated. In its copy a constant may vary.
pub(super) fn is_still_outside(f: &Function, mask: Id, value: Id) -> bool {
    const MAX_DEPTH: u32 = 6;
    fn covers(f: &Function, mask: Id, value: Id, depth: u32) -> bool {
        let is_absent = |id: Id| f.count(id) == Some(ABSENT.to_bits() as i64);
        let is_bits = |id: Id| matches!(f.node(id), Node::Op(Op::ToBits, [x, ..]) if x == value);
        match f.node(mask) {
            Node::Op(Op::Ne, [x, y, _]) => is_absent(x) && is_bits(y) || is_absent(y) && is_bits(x),
            Node::Op(Op::Or, [x, y, _]) if depth > 0 => {
                covers(f, x, value, depth - 1) || covers(f, y, value, depth - 1)
            }
            _ => false,
        }
    }
    fn is_still(f: &Function, mask: Id, value: Id, depth: u32) -> bool {
        let inner = |id: Id| depth > 0 && is_still(f, mask, id, depth - 1);
        let is_finite = |id: Id| f.node(id).number().is_some_and(f64::is_finite);
        covers(f, mask, value, MAX_DEPTH)
            || match f.node(value) {
                Node::Const(..) => true,
                Node::Op(Op::Neg, [x, ..]) => inner(x),
                Node::Op(Op::Add | Op::Sub, [x, y, _]) => inner(x) && inner(y),
                Node::Op(Op::Mul, [x, y, _]) => {
                    is_finite(x) && inner(y) || is_finite(y) && inner(x)
                }
                _ => false,
            }
    }
    is_still(f, mask, value, MAX_DEPTH)
}

/// Adds `term` to what `total` holds.
#[inline]
pub(super) fn accumulate(b: &Builder, total: &mut Option<Term>, term: Option<Term>) {
    if let Some(term) = term {
        *total = Some(total.map_or(term, |total| total.plus(b, term)));
    }
}

/// One value that holds a term of `primal` together with its mask.
pub(super) fn encode(b: &Builder, term: Option<Term>, primal: Id, presence: Presence) -> Id {
    let ty = b.ty(primal);
    match term {
        None if ty.is_array() => b.fill_like(primal, ABSENT),
        None => b.number(ty.element, ABSENT),
        Some(term) if ty.is_array() || presence == Presence::Always => term.value,
        Some(Term { value, mask: None, .. }) => (b.val(value) + 0.0).id,
        Some(Term { value, mask: Some(mask), .. }) => {
            b.val(mask).select(b.val(value) + 0.0, ABSENT).id
        }
    }
}

/// A term of `primal` as ordinary numbers.
pub(super) fn plain(b: &Builder, term: Option<Term>, primal: Id) -> Id {
    let ty = b.ty(primal);
    match term {
        None if ty.is_array() => b.fill_like(primal, 0.0),
        None => b.number(ty.element, 0.0),
        Some(term) if ty.is_array() => without_negative_zeros(b, term.value),
        Some(Term { value, mask: Some(_), clean: true }) => (b.val(value) + 0.0).id,
        Some(term) => term.zeroed(b),
    }
}

fn without_negative_zeros(b: &Builder, array: Id) -> Id {
    b.map(&[b.length(array)], array, |_, index, array| {
        array.write(Write::Add, index[0], array.like(0.0))
    })
}
