//! A solve as a step of a program.

use std::sync::Arc;

use arbelos_array::tensor::{Tensor, tensors, wrap};
use arbelos_array::{
    Dtype, SolverRule, Spec, TracedArray, Variation, carry, solver, with_tangents,
};
use arbelos_ir::archive::shared;
use arbelos_ir::{Buffer, Element, Poll, Result, entry, fail};
use serde::{Deserialize, Serialize};

use super::{NlpSolver, Optimality, Problem, Request};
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

carry! {
    /// A [`Solution`](super::Solution) whose arrays are traced.
    #[expect(missing_docs, reason = "the fields are those of a solution")]
    pub struct TracedSolution { x, objective, constraints, lam_g, lam_x, success, status, iterations }

    /// The results of the step.
    struct End { x, lam_g, lam_x, success, status, iterations }
}

/// What a step that minimises returns: vectors of these lengths, its success, status and iterations.
pub(crate) fn end_specs<const N: usize>(lens: [usize; N]) -> Vec<Spec> {
    let scalars = [Dtype::Bool, Dtype::I64, Dtype::I64].map(|dtype| Spec::new(&[], dtype));
    lens.into_iter().map(|len| real(&[len])).chain(scalars).collect()
}

/// The values of [`end_specs`].
pub(crate) fn end_buffers<const N: usize>(
    vectors: [Vec<f64>; N],
    success: bool,
    status: i32,
    iterations: usize,
) -> Vec<Buffer<'static>> {
    let bits = [success.into(), i64::from(status) as u64, iterations as u64];
    let scalars = [Element::Bool, Element::I64, Element::I64].into_iter().zip(bits);
    let scalars = scalars.map(|(element, bits)| Buffer::collect(element, [bits].into_iter()));
    vectors.into_iter().map(buffer).chain(scalars).collect()
}

/// Its arguments are the four bounds, the parameters, the start, and any multipliers.
#[derive(Serialize, Deserialize)]
pub(crate) struct Minimisation {
    #[serde(with = "shared")]
    problem: Arc<Problem>,
    #[serde(with = "shared")]
    method: Arc<dyn NlpSolver>,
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
        let (vectors, status) = ([end.x, end.lam_g, end.lam_x], end.status);
        Ok(end_buffers(vectors, status.is_success(), status.code(), end.iterations))
    }

    fn tangents(self: Arc<Self>, at: Variation) -> Result<Vec<Tensor>> {
        let Variation { args, results, tangents } = at;
        let (count, End { x, lam_g, lam_x, success, status, .. }) =
            (self.problem.params().len(), wrap(Ok(results)));
        let lam_x = Optimality::require_success(&lam_x, &success, &status);
        // The rule is that of a minimum, whose multipliers have the opposite signs to a maximum's.
        let (own, is_reversed) = (&self.problem.optimality, self.method.reverses_objective());
        let minimised = if is_reversed { own.reversed()? } else { own.clone() };
        let signed = |lam: Tensor| if is_reversed != self.problem.maximize { -lam } else { lam };
        let (solution, data) = ([&x, &signed(lam_g), &signed(lam_x)], ..4 + count);
        let [dx, dlam_g, dlam_x] = minimised.tangents(solution, &args[data], &tangents[data])?;
        Ok(vec![dx, signed(dlam_g), signed(dlam_x)])
    }
}

impl Problem {
    /// Records a solve. If it `must_succeed`, any other end is an error of the run.
    pub fn record(
        self: &Arc<Self>,
        method: Arc<dyn NlpSolver>,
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

        let outputs = end_specs([n, m, n]);
        let rule = Arc::new(Minimisation { problem: self.clone(), method, must_succeed });
        let body = |args: &[Tensor]| solver(rule.method.describe(), args, &outputs, rule.clone());
        let found = with_tangents("minimize", &args, body, rule.clone())?;
        let End { x, lam_g, lam_x, success, status, iterations } = wrap(Ok(found));
        let objective = call(&self.optimality.objective, &[&x], &params);
        let objective = if self.maximize { -objective } else { objective };
        let constraints = call(&self.optimality.constraints, &[&x], &params);
        Ok(TracedSolution { x, objective, constraints, lam_g, lam_x, success, status, iterations })
    }
}
