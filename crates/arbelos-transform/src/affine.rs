//! Indices that are a constant plus multiples of loop counters.

use arbelos_ir::{Builder, Function, Id, Node, Op, Type, Val};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// `constant + Σ coefficient × variable`. Arithmetic that would overflow gives `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Affine {
    pub constant: i64,
    /// Sorted by variable, with no zero coefficient.
    pub terms: SmallVec<[(usize, i64); 3]>,
}

impl Affine {
    pub fn constant(constant: i64) -> Affine {
        Affine { constant, ..Affine::default() }
    }

    /// A counter below `extent`. One that takes a single value is that constant.
    pub fn counter(variable: usize, extent: i64) -> Affine {
        Affine { constant: 0, terms: (extent != 1).then_some((variable, 1)).into_iter().collect() }
    }

    /// The position of an instance in the row-major order of a map.
    pub fn row_major(extents: &[i64]) -> Option<Affine> {
        let next =
            |flat: Affine, (axis, &extent)| Affine::counter(axis, extent).plus(&flat, extent);
        extents.iter().enumerate().try_fold(Affine::default(), next)
    }

    pub fn coefficient(&self, variable: usize) -> i64 {
        self.terms.iter().find(|term| term.0 == variable).map_or(0, |term| term.1)
    }

    /// `self + other × factor`.
    pub fn plus(mut self, other: &Affine, factor: i64) -> Option<Affine> {
        self.constant = self.constant.checked_add(other.constant.checked_mul(factor)?)?;
        for &(variable, coefficient) in &other.terms {
            let added = coefficient.checked_mul(factor)?;
            match self.terms.binary_search_by_key(&variable, |term| term.0) {
                Ok(at) => self.terms[at].1 = self.terms[at].1.checked_add(added)?,
                Err(at) => self.terms.insert(at, (variable, added)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        Some(self)
    }

    /// This index with each variable replaced.
    pub fn substitute(&self, variables: &[Affine]) -> Option<Affine> {
        let start = Affine::constant(self.constant);
        self.terms
            .iter()
            .try_fold(start, |sum, &(variable, factor)| sum.plus(&variables[variable], factor))
    }

    /// Splits a row-major position into one index per axis of `shape`, if each stays in range
    /// while the variables run below their `extents`.
    pub fn split(&self, shape: &[i64], extents: &[i64]) -> Option<Vec<Affine>> {
        let digits = |mut flat: i64| {
            let mut digits = vec![0; shape.len()];
            for (digit, &extent) in digits.iter_mut().zip(shape).rev() {
                (*digit, flat) = (flat.rem_euclid(extent), flat.div_euclid(extent));
            }
            (flat == 0).then_some(digits)
        };
        let origin = digits(self.constant)?;
        let mut indices: Vec<Affine> =
            origin.iter().map(|&digit| Affine::constant(digit)).collect();
        for &(variable, coefficient) in &self.terms {
            for (axis, digit) in
                digits(self.constant.checked_add(coefficient)?)?.into_iter().enumerate()
            {
                indices[axis]
                    .terms
                    .extend((digit != origin[axis]).then_some((variable, digit - origin[axis])));
            }
        }
        let fits = |(index, &extent): (&Affine, &i64)| {
            let reaches = index
                .terms
                .iter()
                .map(|&(variable, step)| step as i128 * (extents[variable] - 1) as i128);
            let low =
                index.constant as i128 + reaches.clone().filter(|&reach| reach < 0).sum::<i128>();
            low >= 0
                && index.constant as i128 + reaches.filter(|&reach| reach > 0).sum::<i128>()
                    < extent as i128
        };
        indices.iter().zip(shape).all(fits).then_some(indices)
    }

    pub fn build(&self, b: &Builder, variables: &[Id]) -> Id {
        let add = |sum: Val<'_>, &(variable, factor): &(usize, i64)| {
            (b.val(variables[variable]) * factor + b.val(sum.id)).id
        };
        let sum = self.terms.iter().fold(b.int(0), |sum, term| add(b.val(sum), term));
        (b.val(sum) + self.constant).id
    }
}

/// Extends `forms`, which holds those of the parameters, to every node that has one.
pub(crate) fn forms(f: &Function, mut forms: FxHashMap<Id, Affine>) -> FxHashMap<Id, Affine> {
    for id in f.ids().filter(|&id| f.ty(id) == Type::INDEX) {
        let form = || match f.node(id) {
            Node::Const(_, bits) => Some(Affine::constant(bits as i64)),
            Node::Op(Op::Add, [a, b, _]) => forms.get(&a)?.clone().plus(forms.get(&b)?, 1),
            Node::Op(Op::Sub, [a, b, _]) => forms.get(&a)?.clone().plus(forms.get(&b)?, -1),
            Node::Op(Op::Neg, [a, ..]) => Affine::default().plus(forms.get(&a)?, -1),
            Node::Op(Op::Mul, [a, b, _]) => {
                let (factor, other) =
                    f.count(a).map(|a| (a, b)).or_else(|| Some((f.count(b)?, a)))?;
                Affine::default().plus(forms.get(&other)?, factor)
            }
            _ => None,
        };
        if let Some(form) = form() {
            forms.insert(id, form);
        }
    }
    forms
}

/// The indices of a map.
pub(crate) fn counters(extents: &[i64]) -> Vec<Affine> {
    extents.iter().enumerate().map(|(axis, &extent)| Affine::counter(axis, extent)).collect()
}

/// The form of each node of a map's body that has one.
pub(crate) fn index_forms(body: &Function, extents: &[i64]) -> FxHashMap<Id, Affine> {
    forms(body, body.ids().zip(counters(extents)).collect())
}
