//! Bounds as users give them, and as the solver's one flat list of sides.
//!
//! A *side* is a finite lower or upper bound of one row at one stage. Its *gap* is the distance to
//! it, which is positive where it holds. Equal bounds are one side, whose gap must be zero.

use std::ops::Range;

use arbelos_array::tensor::tables::{scatter, table, tabulate};
use arbelos_array::tensor::{Array, Tensor};
use arbelos_array::{Dtype, carry, display_shape};
use arbelos_ir::{Fault, Result, fail};

use super::layout::{Rows, Sizes, joined};

const INFINITY: f64 = f64::INFINITY;
/// An inequality's bound beyond this is no bound, as in Ipopt.
const FAR: f64 = 1e19;

/// Bounds on a vector. Each tensor is a number, a vector, or a row for each stage.
#[derive(Clone, Debug)]
pub struct Bounds {
    limits: [Tensor; 2],
    prices: [Tensor; 2],
}

impl Bounds {
    /// Bounds that must hold. One beyond ±1e19 is no bound.
    pub fn new(lower: impl Into<Tensor>, upper: impl Into<Tensor>) -> Bounds {
        Bounds { limits: [lower.into(), upper.into()], prices: [INFINITY.into(), 0.0.into()] }
    }

    /// No bounds.
    pub fn none() -> Bounds {
        Bounds::new(-INFINITY, INFINITY)
    }

    /// An equality.
    pub fn exactly(value: impl Into<Tensor>) -> Bounds {
        let value = value.into();
        Bounds::new(&value, &value)
    }

    /// These bounds may be exceeded. An excess `s` costs `l1 s + l2 s²/2`, and is forbidden where
    /// `l1` is infinite.
    pub fn soft(self, l1: impl Into<Tensor>, l2: impl Into<Tensor>) -> Bounds {
        Bounds { prices: [l1.into(), l2.into()], ..self }
    }

    /// With each tensor as `f64`, in one row or in `count`, of `len` columns.
    pub(super) fn fitted(&self, what: &str, count: usize, len: usize) -> Result<Bounds> {
        let fit = |given: &Tensor| match given.shape()? {
            [] | [1] | [1, 1] => Ok(given.cast(Dtype::F64).broadcast_to(&[1, len])),
            &[n] | &[1, n] if n == len => Ok(given.cast(Dtype::F64).with_shape(&[1, len])),
            &[rows, n] if rows == count && (n == len || n == 1) => {
                Ok(given.cast(Dtype::F64).broadcast_to(&[count, len]))
            }
            shape => {
                let shape = display_shape(shape);
                fail!(Signature, "the bounds of {what} must fit ({count}, {len}), but are {shape}")
            }
        };
        let both = |[a, b]: &[Tensor; 2]| Ok::<_, arbelos_ir::Error>([fit(a)?, fit(b)?]);
        Ok(Bounds { limits: both(&self.limits)?, prices: both(&self.prices)? })
    }

    /// The limits of fitted bounds at one of `count` stages.
    pub(super) fn at(&self, k: &Tensor) -> [Tensor; 2] {
        self.limits.each_ref().map(|rows| row(rows, k))
    }

    /// Fitted bounds of one row, and then the columns of others.
    pub(super) fn beside(&self, other: &Bounds) -> Bounds {
        let limit = |side: usize| {
            Tensor::concatenate(&[self.limits[side].clone(), other.limits[side].clone()], 1)
        };
        Bounds::new(limit(0), limit(1))
    }

    /// For each column of fitted bounds, half the narrowest width that is not zero.
    pub(super) fn half_widths(&self) -> Tensor {
        let width = &self.limits[1] - &self.limits[0];
        (width.greater(0.0) & width.less(FAR))
            .select(0.5 * &width, INFINITY)
            .min_along(0)
            .stop_gradient()
    }

    /// The column of each side that fitted bounds may have, and whether it is an upper one. Of limits
    /// that are constants, infinite ones are left out, and so is the upper one of an equality.
    fn candidates(&self, len: usize) -> Result<Vec<(usize, bool)>> {
        let known = |given: &Tensor| {
            let numbers = |data: arbelos_ir::Buffer| data.iter().map(f64::from_bits).collect();
            Ok::<Option<Vec<f64>>, arbelos_ir::Error>(given.array()?.known()?.map(numbers))
        };
        let (lower, upper, l1) =
            (known(&self.limits[0])?, known(&self.limits[1])?, known(&self.prices[0])?);
        let column = |all: &Option<Vec<f64>>, j: usize| {
            all.as_ref().map(|all| Vec::from_iter(all[j..].iter().step_by(len).copied()))
        };
        let is_all =
            |all, j, value: f64| column(all, j).is_some_and(|own| own.iter().all(|&x| x == value));
        let mut found = Vec::new();
        for j in 0..len {
            let is_equality = is_all(&l1, j, INFINITY)
                && column(&lower, j).is_some_and(|own| Some(own) == column(&upper, j))
                && !is_all(&lower, j, -INFINITY);
            found.extend((!is_all(&lower, j, -INFINITY)).then_some((j, false)));
            found.extend((!is_all(&upper, j, INFINITY) && !is_equality).then_some((j, true)));
        }
        Ok(found)
    }
}

fn row(rows: &Tensor, k: &Tensor) -> Tensor {
    if matches!(rows.shape(), Ok([1, _])) { rows.at(0) } else { rows.at(k) }
}

/// How the solver treats the sides of a group.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// Iterates may cross them, at a price that rises until they do not.
    Elastic,
    /// Iterates stay within them.
    Strict,
    /// The same, for the first stage. Where its bounds are equal it is fixed, and has no side.
    Start,
}

/// The bounds of some columns of [`Rows`], at `count` stages that are `stride` rows apart.
pub(super) struct Group<'g> {
    pub bounds: &'g Bounds,
    pub kind: Kind,
    pub rows: Range<usize>,
    pub stride: usize,
    pub count: usize,
}

carry! {
    /// One entry for each side, in tables that are padded with sides that are off.
    pub(super) struct Sides {
        /// The position in the variables and then the constraints.
        row,
        /// 1 for a lower bound and −1 for an upper one.
        sign,
        /// The bound times the sign.
        level,
        l1,
        l2,
        /// The furthest that a strict side may push its variable.
        room,
        is_on,
        is_equality,
        /// Whether it has an excess as an unknown, as all but strict sides have.
        is_elastic,
        is_soft,
    }
}

impl Group<'_> {
    fn sides(&self) -> Result<Option<Sides>> {
        let bounds = self.bounds.fitted("a problem", self.count, self.rows.len())?;
        let candidates = bounds.candidates(self.rows.len())?;
        if candidates.is_empty() {
            return Ok(None);
        }
        let columns = Tensor::from(Vec::from_iter(candidates.iter().map(|each| each.0 as i64)));
        let is_upper =
            Tensor::from(Array::from(Vec::from_iter(candidates.iter().map(|each| each.1))));
        Ok(Some(tabulate(self.count, |k| {
            let [lower, upper] = bounds.at(&k).map(|all| all.at(&columns));
            let [l1, l2] = bounds.prices.each_ref().map(|rows| row(rows, &k).at(&columns));
            let is_ordered = match self.kind {
                // A start that is no number is a failed solve, and no error.
                Kind::Start => !lower.greater(&upper),
                _ => lower.less_equal(&upper) & lower.less(INFINITY) & upper.greater(-INFINITY),
            };
            let are_prices = l1.greater_equal(0.0) & l2.greater_equal(0.0) & l2.is_finite();
            let (is_soft, is_closed) = (l1.less(INFINITY), !lower.less(&upper));
            let is_equality = &is_closed & !&is_soft;
            let is_absent = match self.kind {
                Kind::Start => is_closed,
                _ => &is_equality & &is_upper | l1.equal(0.0) & l2.equal(0.0),
            };
            let level =
                is_equality.select(0.5 * (&lower + &upper), is_upper.select(-&upper, &lower));
            let is_on = ((level.greater(-FAR) | &is_equality) & level.is_finite() & !is_absent)
                .require(&is_ordered, Fault::CrossedBounds)
                .require(&are_prices, Fault::Price);
            Sides {
                row: &columns + (&k * self.stride as i64 + self.rows.start as i64),
                sign: is_upper.select(-1.0, 1.0),
                level: is_on.select(level, 0.0),
                l1: is_soft.select(l1, 0.0),
                l2: is_soft.select(l2, 0.0),
                room: (0.25 * (upper - lower)).stop_gradient(),
                is_elastic: &is_on & (&is_equality | (self.kind == Kind::Elastic)),
                is_equality: &is_on & is_equality,
                is_soft: &is_on & is_soft,
                is_on,
            }
        })))
    }
}

impl Sides {
    pub fn new(groups: &[Group]) -> Result<Sides> {
        use arbelos_array::tensor::{Tensors, wrap};
        let (no, zero) = (Tensor::from([false]), Tensor::zeros(&[1]));
        // One side that is off keeps the tables from being empty.
        let off = Sides {
            row: Tensor::from([0i64]),
            sign: zero.clone(),
            level: zero.clone(),
            l1: zero.clone(),
            l2: zero.clone(),
            room: zero,
            is_on: no.clone(),
            is_equality: no.clone(),
            is_elastic: no.clone(),
            is_soft: no,
        };
        let mut parts = Vec::new();
        for group in groups {
            parts.extend(group.sides()?.map(|sides| sides.members()));
        }
        if parts.is_empty() {
            parts.push(off.members());
        }
        let field = |j: usize| table(&Vec::from_iter(parts.iter().map(|own| own[j].clone())), 0.0);
        Ok(wrap(Ok((0..Sides::LEN).map(field))))
    }

    /// The number that each side's row has.
    pub fn pick(&self, rows: &Rows) -> Tensor {
        joined(&[rows.variables.clone(), rows.constraints.clone()]).at(&self.row)
    }

    /// For each row, the sum over its sides.
    pub fn spread(&self, sizes: Sizes, values: &Tensor) -> Rows {
        let [variables, constraints] = sizes.row_lens();
        let sums = scatter(variables + constraints, &self.row, values);
        Rows { variables: sums.at(..variables), constraints: sums.at(variables..) }
    }

    /// The gaps at these values. That of a side that is off is 1.
    pub fn gaps(&self, values: &Rows) -> Tensor {
        self.is_on.select(&self.sign * self.pick(values) - &self.level, 1.0)
    }

    /// The multipliers of the rows, from those of the sides.
    pub fn multipliers(&self, sizes: Sizes, y: &Tensor) -> Rows {
        self.spread(sizes, &-(&self.sign * y))
    }

    /// How far each side that is not soft is from holding.
    pub fn violations(&self, gaps: &Tensor) -> Tensor {
        let miss = self.is_equality.select(gaps.abs(), (-gaps).at_least(0.0));
        self.is_soft.select(0.0, miss)
    }

    /// What the excesses over the soft sides cost.
    pub fn penalty(&self, gaps: &Tensor) -> Tensor {
        let excess = (&self.is_soft & gaps.less(0.0)).select(-gaps, 0.0);
        ((&self.l1 + 0.5 * &self.l2 * &excess) * excess).sum()
    }
}
