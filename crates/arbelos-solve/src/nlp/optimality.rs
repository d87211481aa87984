//! The derivative that the optimality conditions give a solution.

use arbelos_array::{Dtype, Traced, TracedArray, sparse_hessian, trace};
use arbelos_ir::{Fault, Result, Val};
use serde::{Deserialize, Serialize};

use crate::algebra::{along, call, dot, formula, gradient, joined, part, require, test};
use crate::linear::{Kind, solve};

/// The closed functions of `x` and the parameters whose optimum a solver finds.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Optimality {
    pub objective: Traced,
    pub constraints: Traced,
}

/// For each variable or constraint, the bound that its multiplier points to.
struct Side {
    is_low: TracedArray,
    /// The bound less the value.
    gap: TracedArray,
    /// Whether the value counts as lying on that bound.
    holds: TracedArray,
    /// Whether that is only a guess. An interior-point method leaves neither the gap nor the
    /// multiplier at zero, and they have different units.
    is_open: TracedArray,
}

impl Side {
    fn new([value, lower, upper, lam]: [&TracedArray; 4]) -> Result<Side> {
        let is_low = test([lam], |[lam]| lam.le(0.0))?;
        let gap = formula([&is_low.select(lower, upper)?, value], |[bound, x]| bound - x)?;
        let room = formula([&is_low, &gap], |[is_low, gap]| is_low.select(-gap, gap))?;
        let is_fixed = test([lower, upper], |[lower, upper]| lower.eq(upper))?;
        let all = [&is_fixed, &room, lam];
        let holds = test(all, |[is_fixed, room, lam]| is_fixed | room.lt(lam.abs()))?;
        let is_open = test(all, |[is_fixed, room, lam]| {
            !is_fixed & room.gt(0.0) & room.lt(1e18) & lam.ne(0.0)
        })?;
        Ok(Side { is_low, gap, holds, is_open })
    }

    /// `formula` of the gap and the multiplier where the side is open, and zero elsewhere.
    fn if_open(
        &self,
        lam: &TracedArray,
        f: impl for<'b> Fn(Val<'b>, Val<'b>) -> Val<'b>,
    ) -> Result<TracedArray> {
        let inputs = [&self.is_open, &self.gap, lam];
        formula(inputs, |[is_open, gap, lam]| is_open.select(f(gap, lam), 0.0).detach())
    }

    /// Settles the guesses, given the fraction of each gap that a step closes.
    fn settle(&mut self, closed: &TracedArray) -> Result<()> {
        self.holds = test([&self.is_open, closed, &self.holds], |[is_open, closed, guess]| {
            (is_open & closed.gt(0.5)) | (guess & !(is_open & closed.le(0.5)))
        })?;
        Ok(())
    }
}

pub(super) fn negated(x: &TracedArray) -> Result<TracedArray> {
    formula([x], |[x]| -x)
}

impl Optimality {
    pub(super) fn lagrangian(
        &self,
        x: &TracedArray,
        lam: &TracedArray,
        params: &[TracedArray],
    ) -> Result<TracedArray> {
        let weighted = dot(lam, &call(&self.constraints, &[x], params)?)?;
        formula([&call(&self.objective, &[x], params)?, &weighted], |[f, g]| f + g)
    }

    /// The same with the objective negated.
    pub(super) fn reversed(&self) -> Result<Optimality> {
        let objective = trace(self.objective.inputs(), |args| {
            Ok(vec![negated(&call(&self.objective, &[], &args)?)?])
        })?;
        Ok(Optimality { objective, constraints: self.constraints.clone() })
    }

    /// A function of `x` and `lam_g` that is stationary at the solution, given the variables that
    /// are held and the constraints that are active. Each held variable and each idle multiplier
    /// stays in it, as a square of its own, so that one pattern serves for every active set.
    fn merit(
        &self,
        unknowns: &TracedArray,
        data: &[TracedArray],
        [of_x, of_g]: [&Side; 2],
        [is_held, is_active]: [&TracedArray; 2],
    ) -> Result<TracedArray> {
        let (n, zero) = (is_held.size(), TracedArray::float(0.0)?);
        let (x, lam) = (part(unknowns, 0..n)?, part(unknowns, n..unknowns.size())?);
        let bound = is_held.select(&of_x.is_low.select(&data[0], &data[1])?, &zero)?;
        let level = is_active.select(&of_g.is_low.select(&data[2], &data[3])?, &zero)?;
        let (active, idle) = (is_active.select(&lam, &zero)?, is_active.select(&zero, &lam)?);
        let gap =
            formula([is_held, &x, &bound], |[is_held, x, bound]| is_held.select(x - bound, 0.0))?;
        let main = self.lagrangian(&is_held.select(&bound, &x)?, &active, &data[4..])?;
        let terms = [&main, &dot(&active, &level)?, &dot(&gap, &gap)?, &dot(&idle, &idle)?];
        formula(terms, |[main, level, gap, idle]| main - level + 0.5 * (gap - idle))
    }

    /// Which bounds are active, in any units. Newton's step for `gap × multiplier = 0` takes away
    /// most of one factor: of the gap if the bound is active, and of the multiplier if not.
    fn sides(
        &self,
        [x, lam_g, lam_x]: [&TracedArray; 3],
        data: &[TracedArray],
    ) -> Result<[Side; 2]> {
        let values = call(&self.constraints, &[x], &data[4..])?;
        let mut of_x = Side::new([x, &data[0], &data[1], lam_x])?;
        let mut of_g = Side::new([&values, &data[2], &data[3], lam_g])?;
        let is_held = test([&of_x.holds, &of_x.is_open], |[holds, is_open]| holds & !is_open)?;
        let is_active = test([&of_g.holds, &of_g.is_open], |[holds, is_open]| holds | is_open)?;
        let barrier = joined(&[
            of_x.if_open(lam_x, |gap, lam| lam / gap)?,
            of_g.if_open(lam_g, |gap, lam| -gap / lam)?,
        ])?;
        let unknowns = joined(&[x.clone(), lam_g.clone()])?;
        let matrix = sparse_hessian(&unknowns, |y| {
            let merit = self.merit(&y, data, [&of_x, &of_g], [&is_held, &is_active])?;
            let squares = dot(&barrier, &formula([&y], |[y]| y * y)?)?;
            formula([&merit, &squares], |[merit, squares]| merit + 0.5 * squares)
        })?;
        let push = [of_x.if_open(lam_x, |_, lam| lam)?, of_g.if_open(lam_g, |gap, _| gap)?];
        let step = solve(&matrix.mirrored()?, Kind::TrialOptimality, &joined(&push)?)?;
        let (dx, dlam) = (part(&step, 0..x.size())?, part(&step, x.size()..step.size())?);
        of_x.settle(&formula([&dx, &of_x.gap], |[dx, gap]| dx / gap)?)?;
        of_g.settle(&formula([&dlam, lam_g], |[dlam, lam]| 1.0 + dlam / lam)?)?;
        Ok([of_x, of_g])
    }

    /// The tangents of `x`, `lam_g` and `lam_x`. `data` are the four bounds and then the parameters.
    pub fn tangents(
        &self,
        [x, lam_g, lam_x]: [&TracedArray; 3],
        data: &[TracedArray],
        tangents: &[Option<TracedArray>],
    ) -> Result<Vec<TracedArray>> {
        let (n, m, zero) = (x.size(), lam_g.size(), TracedArray::float(0.0)?);
        let [of_x, of_g] = self.sides([x, lam_g, lam_x], data)?;
        let merit = |unknowns: &TracedArray, data: &[TracedArray]| {
            self.merit(unknowns, data, [&of_x, &of_g], [&of_x.holds, &of_g.holds])
        };
        let unknowns = joined(&[x.clone(), lam_g.clone()])?;
        let matrix = sparse_hessian(&unknowns, |unknowns| merit(&unknowns, data))?.mirrored()?;
        let push =
            along(data, tangents, |data| gradient(&unknowns, |unknowns| merit(unknowns, data)))?;
        let moved = solve(&matrix, Kind::Optimality, &negated(&push)?)?;
        let (dx, dlam) = (part(&moved, 0..n)?, part(&moved, n..n + m)?);

        let args = [&[x.clone(), lam_g.clone()], &data[4..]].concat();
        let directions = [&[Some(dx.clone()), Some(dlam.clone())], &tangents[4..]].concat();
        let slope = along(&args, &directions, |args| {
            gradient(&args[0], |x| {
                self.lagrangian(x, &of_g.holds.select(&args[1], &zero)?, &args[2..])
            })
        })?;
        Ok(vec![
            dx,
            dlam,
            formula([&of_x.holds, &slope], |[is_held, slope]| is_held.select(-slope, 0.0))?,
        ])
    }

    /// `lam_x`, or a failure if the solve had none. Every tangent depends on it.
    pub fn require_success(
        lam_x: &TracedArray,
        success: &TracedArray,
        status: &TracedArray,
    ) -> Result<TracedArray> {
        require(lam_x, success, Fault::Unsolved, &status.astype(Dtype::F64)?)
    }
}
