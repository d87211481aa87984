//! A solve as a step of a program, and the derivative that the optimality conditions give it.

use std::sync::Arc;

use arbelos_array::{Array, Dtype, Spec, Traced, solver, sparse_hessian, with_tangents};
use arbelos_ir::{Buffer, Element, Fault, Result, Val, fail};

use super::{Problem, Request, Solver};
use crate::algebra::{
    along, call, dot, flat, formula, gradient, joined, part, real, require, test,
};
use crate::linear::{Kind, solve};
use crate::program::{buffer, numbers};

/// A [`Request`] whose arrays are traced.
pub struct TracedRequest {
    /// The first guess.
    pub start: Array,
    /// The arrays after `x`.
    pub params: Vec<Array>,
    /// The lower and the upper bounds of `x`.
    pub bounds: [Array; 2],
    /// Those of `g`.
    pub constraint_bounds: [Array; 2],
    /// For a warm start, the multipliers of `g` and of `x`.
    pub multipliers: Option<[Array; 2]>,
}

/// A [`Solution`](super::Solution) whose arrays are traced.
#[expect(missing_docs, reason = "the fields are those of a solution")]
pub struct TracedSolution {
    pub x: Array,
    pub objective: Array,
    pub constraints: Array,
    pub lam_g: Array,
    pub lam_x: Array,
    pub success: Array,
    pub status: Array,
    pub iterations: Array,
}

/// The closed functions of `x` and the parameters whose optimum a solver finds.
#[derive(Clone)]
pub(crate) struct Optimality {
    pub objective: Traced,
    pub constraints: Traced,
}

/// Whether a value lies on its lower bound, and on its upper. An interior-point method leaves one
/// of the distance and the multiplier near zero, and the other not.
fn sides([value, lower, upper, lam]: [Val; 4]) -> [Val; 2] {
    let is_fixed = lower.eq(upper);
    let low = (is_fixed | (value - lower).lt(-lam)) & lam.le(0.0);
    [low, (is_fixed | (upper - value).lt(lam)) & !low]
}

impl Optimality {
    /// The tangents of `x`, `lam_g` and `lam_x`. `data` are the four bounds and then the parameters.
    ///
    /// With the active bounds held, the solution is a stationary point of a Lagrangian. Each
    /// variable on a bound and each idle multiplier stays in it, as a square of its own, so that
    /// one pattern serves for every active set.
    pub fn tangents(
        &self,
        [x, lam_g, lam_x]: [&Array; 3],
        data: &[Array],
        tangents: &[Option<Array>],
    ) -> Result<Vec<Array>> {
        let (n, m) = (x.size(), lam_g.size());
        let masks = |inputs: [&Array; 4]| -> Result<[Array; 2]> {
            Ok([test(inputs, |x| sides(x)[0])?, test(inputs, |x| sides(x)[0] | sides(x)[1])?])
        };
        let [x_is_low, is_held] = masks([x, &data[0], &data[1], lam_x])?;
        let values = call(&self.constraints, &[x], &data[4..])?;
        let [g_is_low, is_active] = masks([&values, &data[2], &data[3], lam_g])?;
        let zero = Array::float(0.0)?;
        let lagrangian = |x: &Array, lam: &Array, params: &[Array]| {
            let weighted = dot(lam, &call(&self.constraints, &[x], params)?)?;
            formula([&call(&self.objective, &[x], params)?, &weighted], |[f, g]| f + g)
        };
        let merit = |unknowns: &Array, data: &[Array]| {
            let (x, lam) = (part(unknowns, 0..n)?, part(unknowns, n..n + m)?);
            let bound = is_held.select(&x_is_low.select(&data[0], &data[1])?, &zero)?;
            let level = is_active.select(&g_is_low.select(&data[2], &data[3])?, &zero)?;
            let (active, idle) = (is_active.select(&lam, &zero)?, is_active.select(&zero, &lam)?);
            let gap = formula([&is_held, &x, &bound], |[is_held, x, bound]| {
                is_held.select(x - bound, 0.0)
            })?;
            let main = lagrangian(&is_held.select(&bound, &x)?, &active, &data[4..])?;
            let terms = [&main, &dot(&active, &level)?, &dot(&gap, &gap)?, &dot(&idle, &idle)?];
            formula(terms, |[main, level, gap, idle]| main - level + 0.5 * (gap - idle))
        };
        let unknowns = joined(&[x.clone(), lam_g.clone()])?;
        let matrix = sparse_hessian(&unknowns, |unknowns| merit(&unknowns, data))?.mirrored()?;
        let push =
            along(data, tangents, |data| gradient(&unknowns, |unknowns| merit(unknowns, data)))?;
        let moved = solve(&matrix, Kind::Optimality, &formula([&push], |[push]| -push)?)?;
        let (dx, dlam) = (part(&moved, 0..n)?, part(&moved, n..n + m)?);

        let args = [&[x.clone(), lam_g.clone()], &data[4..]].concat();
        let directions = [&[Some(dx.clone()), Some(dlam.clone())], &tangents[4..]].concat();
        let slope = along(&args, &directions, |args| {
            gradient(&args[0], |x| lagrangian(x, &is_active.select(&args[1], &zero)?, &args[2..]))
        })?;
        Ok(vec![
            dx,
            dlam,
            formula([&is_held, &slope], |[is_held, slope]| is_held.select(-slope, 0.0))?,
        ])
    }

    /// `lam_x`, or a failure if the solve had none. Every tangent depends on it.
    pub fn require_success(lam_x: &Array, success: &Array, status: &Array) -> Result<Array> {
        require(lam_x, success, Fault::Unsolved, &status.astype(Dtype::F64)?)
    }
}

impl Problem {
    /// Records a solve. If it `must_succeed`, any other end is an error of the run.
    pub fn record(
        self: &Arc<Self>,
        method: Arc<dyn Solver>,
        request: TracedRequest,
        must_succeed: bool,
    ) -> Result<TracedSolution> {
        let TracedRequest { start, params, bounds, constraint_bounds, multipliers } = request;
        let ([m, n], count) = (self.jacobian.shape(), params.len());
        let vector = |(array, len): (&Array, usize)| match array.size() {
            size if size == len => flat(array),
            1 => flat(array)?.broadcast_to(&[len]),
            size => fail!(
                Signature,
                "a start, a bound or a multiplier has {size} elements instead of {len}"
            ),
        };
        let vectors = bounds.iter().zip([n, n]).chain(constraint_bounds.iter().zip([m, m]));
        let starts = [(&start, n)].into_iter().chain(multipliers.iter().flatten().zip([m, n]));
        let args =
            vectors.map(vector).chain(params.iter().cloned().map(Ok)).chain(starts.map(vector));
        let args: Vec<Array> = args.collect::<Result<_>>()?;

        let (problem, optimality) = (self.clone(), self.optimality.clone());
        let [truth, whole] = [Dtype::Bool, Dtype::I64].map(|dtype| Spec::new(&[], dtype));
        let outputs = [real(&[n]), real(&[m]), real(&[n]), truth, whole.clone(), whole];
        let body = |args: &[Array]| {
            solver(method.describe(), args, &outputs, move |args, poll| {
                let vectors: Vec<_> =
                    args[..4].iter().chain(&args[4 + count..]).map(numbers).collect();
                let request = Request {
                    start: &vectors[4],
                    params: &args[4..4 + count],
                    bounds: [&vectors[0], &vectors[1]],
                    constraint_bounds: [&vectors[2], &vectors[3]],
                    multipliers: vectors.get(6).map(|lam_x| [&vectors[5][..], lam_x]),
                };
                let end = problem.solve(&*method, &request, None, poll)?;
                if must_succeed && !end.status.is_success() {
                    fail!(
                        Solver,
                        "the solve failed after {} iterations: {}",
                        end.iterations,
                        end.message
                    );
                }
                let scalar = |element, bits: u64| Buffer::collect(element, [bits].into_iter());
                Ok(vec![
                    buffer(end.x),
                    buffer(end.lam_g),
                    buffer(end.lam_x),
                    scalar(Element::Bool, end.status.is_success().into()),
                    scalar(Element::I64, i64::from(end.status.0) as u64),
                    scalar(Element::I64, end.iterations as u64),
                ])
            })
        };
        let rule = move |args: &[Array], end: &[Array], tangents: &[Option<Array>]| {
            let lam_x = Optimality::require_success(&end[2], &end[3], &end[4])?;
            optimality.tangents(
                [&end[0], &end[1], &lam_x],
                &args[..4 + count],
                &tangents[..4 + count],
            )
        };
        let end = with_tangents("minimize", &args, body, rule)?;
        let [x, lam_g, lam_x, success, status, iterations] =
            std::array::from_fn(|k| end[k].clone());
        let objective = call(&self.optimality.objective, &[&x], &params)?;
        let constraints = call(&self.optimality.constraints, &[&x], &params)?;
        Ok(TracedSolution { x, objective, constraints, lam_g, lam_x, success, status, iterations })
    }
}
