//! The derivative that the optimality conditions give a solution.

use arbelos_array::tensor::{Tensor, grad, trace};
use arbelos_array::{Dtype, Sparse, Traced, sparse_hessian};
use arbelos_ir::{Fault, Result};
use serde::{Deserialize, Serialize};

use crate::algebra::{along, call, joined, split};
use crate::linear::{Kind, solve};

/// The bounds among the data.
const BOUNDS: usize = 4;
/// A bound that is further away than this is none.
const MAX_ROOM: f64 = 1e18;

/// The closed functions of `x` and the parameters whose optimum a solver finds.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Optimality {
    pub objective: Traced,
    pub constraints: Traced,
}

/// For each variable or constraint, the bound that its multiplier points to.
struct Side {
    is_low: Tensor,
    /// The bound less the value.
    gap: Tensor,
    /// Whether the value counts as lying on that bound.
    holds: Tensor,
    /// Whether that is only a guess. An interior-point method leaves neither the gap nor the
    /// multiplier at zero, and they have different units.
    is_open: Tensor,
}

impl Side {
    fn new([value, lower, upper, lam]: [&Tensor; 4]) -> Side {
        let (is_low, is_fixed) = (lam.less_equal(0.0), lower.equal(upper));
        let gap = is_low.select(lower, upper) - value;
        let room = is_low.select(-&gap, &gap);
        let holds = &is_fixed | room.less(lam.abs());
        let is_open = !is_fixed & room.greater(0.0) & room.less(MAX_ROOM) & lam.not_equal(0.0);
        Side { is_low, gap, holds, is_open }
    }

    /// `values` where the side is open, and zero elsewhere.
    fn if_open(&self, values: &Tensor) -> Tensor {
        self.is_open.select(values, 0.0).stop_gradient()
    }

    /// Settles the guesses, given the fraction of each gap that a step closes.
    fn settle(&mut self, closed: &Tensor) {
        let Side { holds: guess, is_open, .. } = &*self;
        self.holds =
            (is_open & closed.greater(0.5)) | (guess & !(is_open & closed.less_equal(0.5)));
    }
}

/// The sparse Hessian of `f`, with both its triangles.
fn hessian(x: &Tensor, f: impl FnOnce(&Tensor) -> Tensor) -> Result<Sparse> {
    Ok(sparse_hessian(x.array()?, None, |x| f(&x.into()).into_array())?.mirrored())
}

/// In each method, `data` are the bounds of `x`, those of the constraints, and then the parameters.
impl Optimality {
    pub(super) fn lagrangian(&self, x: &Tensor, lam: &Tensor, params: &[Tensor]) -> Tensor {
        let weighted = (lam * call(&self.constraints, &[x], params)).sum();
        call(&self.objective, &[x], params) + weighted
    }

    /// The same with the objective negated.
    pub(super) fn reversed(&self) -> Result<Optimality> {
        let objective =
            trace(self.objective.inputs(), |args| Ok(-call(&self.objective, &[], args)))?;
        Ok(Optimality { objective, constraints: self.constraints.clone() })
    }

    fn variables(&self) -> usize {
        self.objective.inputs()[0].size()
    }

    /// A function of `x` and `lam_g` that is stationary at the solution, given the variables that
    /// are held and the constraints that are active. Each held variable and each idle multiplier
    /// stays in it, as a square of its own, so that one pattern serves for every active set.
    fn merit(
        &self,
        unknowns: &Tensor,
        data: &[Tensor],
        [of_x, of_g]: [&Side; 2],
        [is_held, is_active]: [&Tensor; 2],
    ) -> Tensor {
        let ([lower, upper, least, most], params) = split(data);
        let (x, lam) = (unknowns.at(..self.variables()), unknowns.at(self.variables()..));
        let bound = is_held.select(of_x.is_low.select(lower, upper), 0.0);
        let level = is_active.select(of_g.is_low.select(least, most), 0.0);
        let (active, idle) = (is_active.select(&lam, 0.0), is_active.select(0.0, &lam));
        let gap = is_held.select(&x - &bound, 0.0);
        self.lagrangian(&is_held.select(bound, x), &active, params) - (active * level).sum()
            + 0.5 * (gap.square().sum() - idle.square().sum())
    }

    /// Which bounds are active, in any units. Newton's step for `gap × multiplier = 0` takes away
    /// most of one factor: of the gap if the bound is active, and of the multiplier if not.
    fn sides(&self, [x, lam_g, lam_x]: [&Tensor; 3], data: &[Tensor]) -> Result<[Side; 2]> {
        let ([lower, upper, least, most], params) = split(data);
        let mut of_x = Side::new([x, lower, upper, lam_x]);
        let mut of_g = Side::new([&call(&self.constraints, &[x], params), least, most, lam_g]);
        let (is_held, is_active) = (&of_x.holds & !&of_x.is_open, &of_g.holds | &of_g.is_open);
        let barrier =
            joined([&of_x.if_open(&(lam_x / &of_x.gap)), &of_g.if_open(&(-&of_g.gap / lam_g))]);
        let matrix = hessian(&joined([x, lam_g]), |y| {
            self.merit(y, data, [&of_x, &of_g], [&is_held, &is_active])
                + 0.5 * (barrier * y.square()).sum()
        })?;
        let push = joined([&of_x.if_open(lam_x), &of_g.if_open(&of_g.gap)]);
        let step = solve(&matrix, Kind::TrialOptimality, &push);
        let (dx, dlam) = (step.at(..self.variables()), step.at(self.variables()..));
        of_x.settle(&(dx / &of_x.gap));
        of_g.settle(&(1.0 + dlam / lam_g));
        Ok([of_x, of_g])
    }

    /// The tangents of `x`, `lam_g` and `lam_x`, given those of the `data`.
    pub fn tangents(
        &self,
        [x, lam_g, lam_x]: [&Tensor; 3],
        data: &[Tensor],
        tangents: &[Option<Tensor>],
    ) -> Result<[Tensor; 3]> {
        let [of_x, of_g] = self.sides([x, lam_g, lam_x], data)?;
        let merit = |y: &Tensor, data: &[Tensor]| {
            self.merit(y, data, [&of_x, &of_g], [&of_x.holds, &of_g.holds])
        };
        // The merit's gradient stays zero.
        let unknowns = joined([x, lam_g]);
        let matrix = hessian(&unknowns, |y| merit(y, data))?;
        let push = along(data, tangents, |data| grad(|y| merit(y, data))(&unknowns));
        let moved = solve(&matrix, Kind::Optimality, &-push);
        let (dx, dlam) = (moved.at(..self.variables()), moved.at(self.variables()..));

        // The multiplier of a held variable balances the Lagrangian's slope in it.
        let args = [&[x.clone(), lam_g.clone()], &data[BOUNDS..]].concat();
        let directions = [&[Some(dx.clone()), Some(dlam.clone())], &tangents[BOUNDS..]].concat();
        let slope = along(&args, &directions, |args| {
            let ([x, lam], params) = split(args);
            grad(|x| self.lagrangian(x, &of_g.holds.select(lam, 0.0), params))(x)
        });
        Ok([dx, dlam, of_x.holds.select(-slope, 0.0)])
    }

    /// `lam_x`, or a failure if the solve had none. Every tangent depends on it.
    pub fn require_success(lam_x: &Tensor, success: &Tensor, status: &Tensor) -> Tensor {
        lam_x.require_quoting(success, Fault::Unsolved, &status.cast(Dtype::F64))
    }
}
