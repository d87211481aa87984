//! A solve as a step of a program.

use std::sync::Arc;

use arbelos_array::{Dtype, SolverRule, Spec, TracedArray, solver, with_tangents};
use arbelos_ir::archive::shared;
use arbelos_ir::{Buffer, Element, Poll, Result, entry, fail};
use serde::{Deserialize, Serialize};

use super::optimality::negated;
use super::{Optimality, Problem, Request, Solver};
use crate::algebra::{call, flat, real};
use crate::program::{buffer, numbers};

/// A [`Request`] whose arrays are traced.
pub struct TracedRequest {
    /// The first guess.
    pub start: TracedArray,
    /// The arrays after `x`.
    pub params: Vec<TracedArray>,
    /// The lower and the upper bounds of `x`.
    pub bounds: [TracedArray; 2],
    /// Those of `g`.
    pub constraint_bounds: [TracedArray; 2],
    /// For a warm start, the multipliers of `g` and of `x`.
    pub multipliers: Option<[TracedArray; 2]>,
}

/// A [`Solution`](super::Solution) whose arrays are traced.
#[expect(missing_docs, reason = "the fields are those of a solution")]
pub struct TracedSolution {
    pub x: TracedArray,
    pub objective: TracedArray,
    pub constraints: TracedArray,
    pub lam_g: TracedArray,
    pub lam_x: TracedArray,
    pub success: TracedArray,
    pub status: TracedArray,
    pub iterations: TracedArray,
}

/// Its arguments are the four bounds, the parameters, the start, and any multipliers.
#[derive(Serialize, Deserialize)]
pub(crate) struct Minimisation {
    #[serde(with = "shared")]
    problem: Arc<Problem>,
    #[serde(with = "shared")]
    method: Arc<dyn Solver>,
    must_succeed: bool,
}

entry!("minimize", Minimisation as dyn SolverRule);

impl SolverRule for Minimisation {
    fn run(&self, args: Vec<Buffer>, poll: Poll) -> Result<Vec<Buffer<'static>>> {
        let count = self.problem.params().len();
        let vectors: Vec<_> = args[..4].iter().chain(&args[4 + count..]).map(numbers).collect();
        let request = Request {
            start: &vectors[4],
            params: &args[4..4 + count],
            bounds: [&vectors[0], &vectors[1]],
            constraint_bounds: [&vectors[2], &vectors[3]],
            multipliers: vectors.get(6).map(|lam_x| [&vectors[5][..], lam_x]),
        };
        let end = self.problem.solve(&*self.method, &request, None, poll)?;
        if self.must_succeed && !end.status.is_success() {
            fail!(Solver, "the solve failed after {} iterations: {}", end.iterations, end.message);
        }
        let scalar = |element, bits: u64| Buffer::collect(element, [bits].into_iter());
        Ok(vec![
            buffer(end.x),
            buffer(end.lam_g),
            buffer(end.lam_x),
            scalar(Element::Bool, end.status.is_success().into()),
            scalar(Element::I64, i64::from(end.status.code()) as u64),
            scalar(Element::I64, end.iterations as u64),
        ])
    }

    fn tangents(
        self: Arc<Self>,
        args: &[TracedArray],
        end: &[TracedArray],
        tangents: &[Option<TracedArray>],
    ) -> Result<Vec<TracedArray>> {
        let count = self.problem.params().len();
        let lam_x = Optimality::require_success(&end[2], &end[3], &end[4])?;
        // The rule is that of a minimum, whose multipliers have the opposite signs to a maximum's.
        let (own, is_reversed) = (&self.problem.optimality, self.method.reverses_objective());
        let minimised = if is_reversed { own.reversed()? } else { own.clone() };
        let signed = |lam: &TracedArray| match is_reversed != self.problem.maximize {
            true => negated(lam),
            false => Ok(lam.clone()),
        };
        let found = minimised.tangents(
            [&end[0], &signed(&end[1])?, &signed(&lam_x)?],
            &args[..4 + count],
            &tangents[..4 + count],
        )?;
        Ok(vec![found[0].clone(), signed(&found[1])?, signed(&found[2])?])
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
        let [m, n] = self.jacobian.shape();
        let vector = |(array, len): (&TracedArray, usize)| match array.size() {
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
        let args: Vec<TracedArray> = args.collect::<Result<_>>()?;

        let [truth, whole] = [Dtype::Bool, Dtype::I64].map(|dtype| Spec::new(&[], dtype));
        let outputs = [real(&[n]), real(&[m]), real(&[n]), truth, whole.clone(), whole];
        let solver_rule = Arc::new(Minimisation { problem: self.clone(), method, must_succeed });
        let body = |args: &[TracedArray]| {
            solver(solver_rule.method.describe(), args, &outputs, solver_rule.clone())
        };
        let end = with_tangents("minimize", &args, body, solver_rule.clone())?;
        let [x, lam_g, lam_x, success, status, iterations] =
            std::array::from_fn(|k| end[k].clone());
        let objective = call(&self.optimality.objective, &[&x], &params)?;
        let objective = if self.maximize { negated(&objective)? } else { objective };
        let constraints = call(&self.optimality.constraints, &[&x], &params)?;
        Ok(TracedSolution { x, objective, constraints, lam_g, lam_x, success, status, iterations })
    }
}
