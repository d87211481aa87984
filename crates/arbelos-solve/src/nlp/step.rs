//! A solve as a step of a program.

use std::sync::Arc;

use arbelos_array::tensor::{Tensor, tensors, wrap};
use arbelos_array::{Dtype, SolverRule, Spec, TracedArray, carry, solver, with_tangents};
use arbelos_ir::archive::shared;
use arbelos_ir::{Buffer, Element, Poll, Result, entry, fail};
use serde::{Deserialize, Serialize};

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

carry! {
    /// The results of the step.
    struct End { x, lam_g, lam_x, success, status, iterations }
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
        let [lbx, ubx, lbg, ubg] = std::array::from_fn(|k| numbers(&args[k]));
        let (params, start) = (&args[4..4 + count], numbers(&args[4 + count]));
        let multipliers: Vec<_> = args[5 + count..].iter().map(numbers).collect();
        let request = Request {
            start: &start,
            params,
            bounds: [&lbx, &ubx],
            constraint_bounds: [&lbg, &ubg],
            multipliers: multipliers.first_chunk().map(|[lam_g, lam_x]| [&lam_g[..], lam_x]),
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
        args: &[Tensor],
        results: &[Tensor],
        tangents: &[Option<Tensor>],
    ) -> Result<Vec<Tensor>> {
        let (count, End { x, lam_g, lam_x, success, status, .. }) =
            (self.problem.params().len(), wrap(Ok(results)));
        let lam_x = Optimality::require_success(&lam_x, &success, &status);
        // The rule is that of a minimum, whose multipliers have the opposite signs to a maximum's.
        let (own, is_reversed) = (&self.problem.optimality, self.method.reverses_objective());
        let minimised = if is_reversed { own.reversed()? } else { own.clone() };
        let signed = |lam: Tensor| if is_reversed != self.problem.maximize { -lam } else { lam };
        let [dx, dlam_g, dlam_x] = minimised.tangents(
            [&x, &signed(lam_g), &signed(lam_x)],
            &args[..4 + count],
            &tangents[..4 + count],
        )?;
        Ok(vec![dx, signed(dlam_g), signed(dlam_x)])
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
            size if size == len => Ok(flat(&array.into())),
            1 => Ok(flat(&array.into()).broadcast_to(&[len])),
            size => fail!(
                Signature,
                "a start, a bound or a multiplier has {size} elements instead of {len}"
            ),
        };
        let vectors = bounds.iter().zip([n, n]).chain(constraint_bounds.iter().zip([m, m]));
        let starts = [(&start, n)].into_iter().chain(multipliers.iter().flatten().zip([m, n]));
        let params = tensors(&params);
        let args =
            vectors.map(vector).chain(params.iter().cloned().map(Ok)).chain(starts.map(vector));
        let args: Vec<Tensor> = args.collect::<Result<_>>()?;

        let [truth, whole] = [Dtype::Bool, Dtype::I64].map(|dtype| Spec::new(&[], dtype));
        let outputs = [real(&[n]), real(&[m]), real(&[n]), truth, whole.clone(), whole];
        let rule = Arc::new(Minimisation { problem: self.clone(), method, must_succeed });
        let body = |args: &[Tensor]| solver(rule.method.describe(), args, &outputs, rule.clone());
        let end: End = wrap(with_tangents("minimize", &args, body, rule.clone()));
        let objective = call(&self.optimality.objective, &[&end.x], &params);
        Ok(TracedSolution {
            objective: if self.maximize { -objective } else { objective }.into_array()?,
            constraints: call(&self.optimality.constraints, &[&end.x], &params).into_array()?,
            x: end.x.into_array()?,
            lam_g: end.lam_g.into_array()?,
            lam_x: end.lam_x.into_array()?,
            success: end.success.into_array()?,
            status: end.status.into_array()?,
            iterations: end.iterations.into_array()?,
        })
    }
}
