//! Nonlinear programs: the least `f(x)` with `x` and `g(x)` within bounds.
//!
//! A [`Problem`] is five programs. A [`Solver`] calls them through an [`Evaluator`], and `step` makes
//! a solve part of a program, with the derivative that the optimality conditions give it.

mod evaluator;
mod optimality;
mod outcome;
mod step;

use std::sync::{Arc, OnceLock};

use arbelos_array::{
    Array, Pattern, Spec, Subject, Traced, close, sparse_hessian, sparse_jacobian, specs, trace,
};
use arbelos_ir::archive::{Entry, shared};
use arbelos_ir::sync::get_or_make;
use arbelos_ir::{Buffer, Poll, Result, entry, fail};
pub use evaluator::Evaluator;
pub(crate) use optimality::Optimality;
pub use outcome::{Iterate, Solution, Statistics, Status, Timing};
use serde::{Deserialize, Serialize};
pub(crate) use step::Minimisation;
pub use step::{TracedRequest, TracedSolution};

use crate::algebra::{call, dot, flat, formula, gradient, real};
use crate::program::Program;

/// One of a problem's programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    /// `f`.
    Objective,
    /// The gradient of `f`.
    Gradient,
    /// `g`.
    Constraints,
    /// The entries of the Jacobian of `g`.
    Jacobian,
    /// The lower triangle of the Hessian of `σ f + λ · g`, which also takes `σ` and `λ`.
    Hessian,
}

/// What may change from one solve to the next.
#[derive(Clone, Copy)]
pub struct Request<'r> {
    /// The first guess.
    pub start: &'r [f64],
    /// The arrays after `x`.
    pub params: &'r [Buffer<'r>],
    /// The lower and the upper bounds of `x`.
    pub bounds: [&'r [f64]; 2],
    /// Those of `g`.
    pub constraint_bounds: [&'r [f64]; 2],
    /// For a warm start, the multipliers of `g` and of `x`.
    pub multipliers: Option<[&'r [f64]; 2]>,
}

/// Sees each iterate, and returns whether to go on.
pub type Monitor<'m> = &'m mut dyn FnMut(&Iterate) -> Result<bool>;

/// An algorithm with its options.
pub trait Solver: Entry + Send + Sync {
    /// One word for the algorithm, then its options.
    fn describe(&self) -> String;

    /// Solves a request that has been checked. Ending without a solution is no error.
    fn solve(
        &self,
        problem: &Arc<Problem>,
        request: &Request,
        monitor: Option<Monitor>,
        poll: Poll,
    ) -> Result<Solution>;
}

/// An objective and constraints, with their derivatives. Threads may solve it side by side.
#[derive(Serialize, Deserialize)]
pub struct Problem {
    optimality: Optimality,
    /// One for each [`Quantity`] but the Hessian, which some solvers never ask for.
    programs: [Program; 4],
    jacobian: Arc<Pattern>,
    #[serde(with = "once")]
    hessian: OnceLock<(Program, Arc<Pattern>)>,
}

entry!("problem", Problem as Problem, |own| {
    let ([m, n], entries) = (own.jacobian.shape(), own.jacobian.columns().len());
    let fits = |(program, pattern): &(Program, Arc<Pattern>)| {
        pattern.shape() == [n, n]
            && pattern.entries().all(|(row, column)| column <= row)
            && program.has_lengths(&[n, 1, m], pattern.columns().len())
    };
    own.programs.iter().zip([1, n, m, entries]).all(|(program, len)| program.has_lengths(&[n], len))
        && own.hessian.get().is_none_or(fits)
        && own.optimality.objective.inputs().first() == Some(&real(&[n]))
});

/// A value that is saved if it has been made.
mod once {
    use super::*;

    pub fn serialize<T: Serialize, S: serde::Serializer>(
        cell: &OnceLock<T>,
        out: S,
    ) -> std::result::Result<S::Ok, S::Error> {
        cell.get().serialize(out)
    }

    pub fn deserialize<'d, T: Deserialize<'d>, D: serde::Deserializer<'d>>(
        input: D,
    ) -> std::result::Result<OnceLock<T>, D::Error> {
        Ok(Option::<T>::deserialize(input)?.map_or_else(OnceLock::new, OnceLock::from))
    }
}

/// A problem as the subject of a file.
#[derive(Serialize, Deserialize)]
pub struct Posed(
    #[serde(serialize_with = "complete", deserialize_with = "shared::deserialize")] pub Arc<Problem>,
);

impl Subject for Posed {
    const NAME: &str = "Problem";
}

/// With its Hessian, so that no solve has to derive that.
fn complete<S: serde::Serializer>(
    problem: &Arc<Problem>,
    out: S,
) -> std::result::Result<S::Ok, S::Error> {
    // One that has none can still be solved by the methods that need none.
    let _ = problem.hessian();
    shared::serialize(problem, out)
}

/// Refuses bounds that nothing is within.
pub(crate) fn check_bounds(what: &str, [lower, upper]: [&[f64]; 2]) -> Result<()> {
    let is_open =
        |low: f64, high: f64| low <= high && low < f64::INFINITY && high > f64::NEG_INFINITY;
    match (0..lower.len()).find(|&k| !is_open(lower[k], upper[k])) {
        None => Ok(()),
        Some(k) => fail!(
            Value,
            "the bounds of {what} {k} are crossed or undefined: the lower is {} and the upper {}",
            lower[k],
            upper[k]
        ),
    }
}

impl Problem {
    /// Traces two functions of a vector of `variables` and of `args`. What they capture comes back,
    /// and follows `args` among the parameters.
    pub fn new(
        variables: usize,
        args: &[Spec],
        objective: impl FnOnce(Vec<Array>) -> Result<Array>,
        constraints: impl FnOnce(Vec<Array>) -> Result<Array>,
    ) -> Result<(Arc<Problem>, Vec<Array>)> {
        if variables == 0 {
            fail!(Value, "the problem has no variables");
        }
        let inputs = [&[real(&[variables])], args].concat();
        let objective = trace(&inputs, |args| match objective(args)? {
            value if value.size() == 1 => Ok(vec![flat(&value)?.reshape(&[])?]),
            value => fail!(Signature, "the objective must return one number, not {}", value.spec()),
        })?;
        let constraints = trace(&inputs, |args| Ok(vec![flat(&constraints(args)?)?]))?;
        let (closed, captured) = close(&[&objective, &constraints])?;
        let [f, g]: [&Traced; 2] = [&closed[0], &closed[1]];
        let params = [args, &specs(&captured)].concat();
        let program = |body: &mut dyn FnMut(&Array, &[Array]) -> Result<Array>| {
            Program::trace(&inputs[..1], &params, |x, params| Ok(vec![body(&x[0], params)?]))
        };
        let mut jacobian = None;
        let programs = [
            program(&mut |x, params| call(f, &[x], params))?,
            program(&mut |x, params| gradient(x, |x| call(f, &[x], params)))?,
            program(&mut |x, params| call(g, &[x], params))?,
            program(&mut |x, params| {
                let matrix = sparse_jacobian(x, |x| call(g, &[&x], params))?;
                jacobian = Some(matrix.pattern);
                Ok(matrix.values)
            })?,
        ];
        let optimality = Optimality { objective: f.clone(), constraints: g.clone() };
        let (jacobian, hessian) = (jacobian.expect("it was traced"), OnceLock::new());
        Ok((Arc::new(Problem { optimality, programs, jacobian, hessian }), captured))
    }

    /// The pattern of the constraints' Jacobian, whose shape counts constraints and variables.
    pub fn jacobian_pattern(&self) -> &Pattern {
        &self.jacobian
    }

    /// The pattern of the Hessian's lower triangle.
    pub fn hessian_pattern(&self) -> Result<&Pattern> {
        Ok(&self.hessian()?.1)
    }

    /// The shapes and types of the parameters.
    pub fn params(&self) -> &[Spec] {
        &self.optimality.objective.inputs()[1..]
    }

    fn hessian(&self) -> Result<&(Program, Arc<Pattern>)> {
        get_or_make(&self.hessian, || self.derive_hessian())
    }

    fn derive_hessian(&self) -> Result<(Program, Arc<Pattern>)> {
        let ([m, n], mut pattern) = (self.jacobian.shape(), None);
        let Optimality { objective, constraints } = &self.optimality;
        let variables = [real(&[n]), real(&[]), real(&[m])];
        let program = Program::trace(&variables, self.params(), |own, params| {
            let matrix = sparse_hessian(&own[0], |x| {
                let weighted = dot(&own[2], &call(constraints, &[&x], params)?)?;
                formula([&own[1], &call(objective, &[&x], params)?, &weighted], |[a, f, g]| {
                    a * f + g
                })
            })?;
            pattern = Some(matrix.pattern);
            Ok(vec![matrix.values])
        })?;
        Ok((program, pattern.expect("it was traced")))
    }

    fn program(&self, quantity: Quantity) -> Result<&Program> {
        self.programs.get(quantity as usize).map_or_else(|| Ok(&self.hessian()?.0), Ok)
    }

    fn check(&self, params: &[Buffer], vectors: &[(&str, &[f64], usize)]) -> Result<()> {
        let kinds = self.params().iter().map(|spec| (spec.dtype.element(), spec.size()));
        if !kinds.eq(params.iter().map(|param| (param.element(), param.len()))) {
            fail!(Signature, "the arguments are not like those that the problem was made for");
        }
        match vectors.iter().find(|(_, vector, len)| vector.len() != *len) {
            Some((what, vector, len)) => {
                fail!(Signature, "{what} must have {len} elements, not {}", vector.len())
            }
            None => Ok(()),
        }
    }

    /// Runs one program once, for a solver that calls from elsewhere.
    pub fn evaluate(
        &self,
        quantity: Quantity,
        variables: &[&[f64]],
        params: &[Buffer],
        poll: Poll,
    ) -> Result<Vec<f64>> {
        let [m, n] = self.jacobian.shape();
        let expected = [("x", n), ("the objective's factor", 1), ("the multipliers", m)];
        let expected = &expected[..if quantity == Quantity::Hessian { 3 } else { 1 }];
        let given = |(k, &(what, len)): (usize, _)| {
            (what, variables.get(k).copied().unwrap_or_default(), len)
        };
        self.check(params, &expected.iter().enumerate().map(given).collect::<Vec<_>>())?;
        Ok(self.program(quantity)?.bind(params)?.call(&variables[..expected.len()], poll)?.to_vec())
    }

    /// Solves the problem. A request that makes no sense is an error, and so is an error in the
    /// model from which the solver does not recover. Any other end is told by the solution's status.
    pub fn solve(
        self: &Arc<Self>,
        solver: &dyn Solver,
        request: &Request,
        monitor: Option<Monitor>,
        poll: Poll,
    ) -> Result<Solution> {
        let [m, n] = self.jacobian.shape();
        let mut vectors = vec![("the start", request.start, n)];
        vectors.extend(request.bounds.map(|bound| ("each bound of the variables", bound, n)));
        vectors.extend(
            request.constraint_bounds.map(|bound| ("each bound of the constraints", bound, m)),
        );
        if let Some([lam_g, lam_x]) = request.multipliers {
            vectors.extend([("lam_g", lam_g, m), ("lam_x", lam_x, n)]);
        }
        self.check(request.params, &vectors)?;
        check_bounds("variable", request.bounds)?;
        check_bounds("constraint", request.constraint_bounds)?;
        for &(what, vector, _) in vectors[..1].iter().chain(&vectors[5..]) {
            if let Some(k) = vector.iter().position(|x| !x.is_finite()) {
                fail!(Value, "element {k} of {what} is {}", vector[k]);
            }
        }
        crate::panics::contained(|| solver.solve(self, request, monitor, poll))
    }
}
