//! Nonlinear programs: minimise `f(x)` with `x` and `g(x)` within bounds.
//!
//! A [`Problem`] is five programs (`building`). An [`NlpSolver`] calls them through an
//! [`Evaluator`], and runs until its point passes a test of our own (`attempts`, `check`, `saddle`).
//! `step` makes a solve part of a program, with the derivative that the optimality conditions give it.

mod attempts;
mod building;
mod check;
mod evaluator;
mod optimality;
mod outcome;
mod saddle;
mod sparsity;
mod step;

use std::sync::{Arc, Mutex, OnceLock};

use arbelos_array::{Pattern, Spec, Subject};
use arbelos_ir::archive::{Entry, shared};
use arbelos_ir::{Buffer, Poll, Result, entry, fail};
use arbelos_sparse::Analysis;
pub use attempts::{Attempt, Units, solve_checked};
pub use building::{BuildStatistics, Settings};
pub use check::Tolerances;
pub use evaluator::Evaluator;
pub(crate) use optimality::Optimality;
pub use outcome::{Iterate, Solution, Statistics, Status, Timing};
use serde::{Deserialize, Serialize};
pub use sparsity::Sparsity;
pub(crate) use step::{Minimisation, end_buffers, end_specs};
pub use step::{TracedRequest, TracedSolution};

use crate::algebra::real;
use crate::program::ModelFunction;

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
pub trait NlpSolver: Entry + Send + Sync {
    /// One word for the algorithm, then its options.
    fn describe(&self) -> String;

    /// Whether its options have it maximise what it is given.
    fn reverses_objective(&self) -> bool {
        false
    }

    /// Solves a request that has been checked. Ending without a solution is no error.
    fn solve(
        &self,
        problem: &Arc<Problem>,
        request: &Request,
        monitor: Option<Monitor>,
        poll: Poll,
    ) -> Result<Solution>;
}

/// The constraints as the user stated them: several arrays, each with its own bounds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Blocks {
    /// The shape of each array.
    pub shapes: Vec<Vec<usize>>,
    /// The lower and the upper bounds of all their elements.
    pub bounds: [Vec<f64>; 2],
}

impl Blocks {
    fn has_len(&self, len: usize) -> bool {
        let size = |shape: &Vec<usize>| shape.iter().try_fold(1usize, |a, &b| a.checked_mul(b));
        self.shapes.iter().try_fold(0usize, |sum, shape| sum.checked_add(size(shape)?)) == Some(len)
            && self.bounds.iter().all(|bound| bound.len() == len)
    }
}

/// An objective and constraints, with their derivatives. Threads may solve it side by side.
#[derive(Serialize, Deserialize)]
pub struct Problem {
    optimality: Optimality,
    /// One for each [`Quantity`] but the Hessian, which some solvers never ask for.
    programs: [ModelFunction; 4],
    jacobian: Arc<Pattern>,
    #[serde(with = "once")]
    hessian: OnceLock<(ModelFunction, Arc<Pattern>)>,
    /// Both triangles of the Hessian's pattern, if it is not to be detected.
    #[serde(default)]
    given_hessian: Option<Pattern>,
    /// What the patterns that the user gave are tested against.
    #[serde(default)]
    products: Option<ModelFunction>,
    /// Whether the objective here is the negative of the user's. Solvers always minimise.
    #[serde(default)]
    maximize: bool,
    #[serde(default, with = "once")]
    blocks: OnceLock<Blocks>,
    #[serde(skip)]
    statistics: Mutex<BuildStatistics>,
    /// Those of the matrices that the latest solves factorised.
    #[serde(skip)]
    analyses: Mutex<Vec<Arc<Analysis>>>,
    /// Set once the factors have been found to fit in memory: without the Hessian, and with it.
    #[serde(skip)]
    has_room: [OnceLock<()>; 2],
}

entry!("problem", Problem as Problem, |own| {
    let ([m, n], entries) = (own.jacobian.shape(), own.jacobian.columns().len());
    let fits = |(program, pattern): &(ModelFunction, Arc<Pattern>)| {
        pattern.shape() == [n, n]
            && pattern.entries().all(|(row, column)| column <= row)
            && program.has_lengths(&[n, 1, m], pattern.columns().len())
    };
    own.programs.iter().zip([1, n, m, entries]).all(|(program, len)| program.has_lengths(&[n], len))
        && own.hessian.get().is_none_or(fits)
        && own.given_hessian.as_ref().is_none_or(|pattern| pattern.shape() == [n, n])
        && own.products.as_ref().is_none_or(|program| program.takes(&[n, m, n], 2))
        && own.blocks.get().is_none_or(|blocks| blocks.has_len(m))
        && own.optimality.objective.inputs().first() == Some(&real(&[n]))
});

/// A value that is saved if it has been made.
mod once {
    use super::*;

    pub fn serialize<T: Serialize, S: serde::Serializer>(
        cell: &OnceLock<T>,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        cell.get().serialize(out)
    }

    pub fn deserialize<'d, T: Deserialize<'d>, D: serde::Deserializer<'d>>(
        input: D,
    ) -> Result<OnceLock<T>, D::Error> {
        Ok(Option::<T>::deserialize(input)?.map_or_else(OnceLock::new, OnceLock::from))
    }
}

/// A problem as the subject of a file.
#[derive(Serialize, Deserialize)]
pub struct SavedProblem(
    #[serde(serialize_with = "complete", deserialize_with = "shared::deserialize")] pub Arc<Problem>,
);

impl Subject for SavedProblem {
    const NAME: &str = "Problem";
}

/// With its Hessian, so that no solve has to derive that.
fn complete<S: serde::Serializer>(problem: &Arc<Problem>, out: S) -> Result<S::Ok, S::Error> {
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
    /// Keeps the constraints' shapes and bounds with the problem, and so in its file. The first stay.
    pub fn set_blocks(&self, blocks: Blocks) -> Result<()> {
        if !blocks.has_len(self.jacobian.shape()[0]) {
            fail!(Signature, "the shapes and the bounds do not fit the constraints");
        }
        check_bounds("constraint", [&blocks.bounds[0], &blocks.bounds[1]])?;
        self.blocks.get_or_init(|| blocks);
        Ok(())
    }

    /// Whether [`Quantity::Objective`] is the negative of the user's, which is to be maximised.
    pub fn is_maximized(&self) -> bool {
        self.maximize
    }

    /// What [`Problem::set_blocks`] was given.
    pub fn blocks(&self) -> Option<&Blocks> {
        self.blocks.get()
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

    fn program(&self, quantity: Quantity) -> Result<&ModelFunction> {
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
        solver: &dyn NlpSolver,
        request: &Request,
        monitor: Option<Monitor>,
        poll: Poll,
    ) -> Result<Solution> {
        let [m, n] = self.jacobian.shape();
        let mut vectors = vec![("the start", request.start, n)];
        vectors.extend(request.bounds.map(|bound| ("each bound of the variables", bound, n)));
        let limits = request.constraint_bounds;
        vectors.extend(limits.map(|bound| ("each bound of the constraints", bound, m)));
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
        self.check_patterns(request.start, request, poll)?;
        let end = crate::panics::contained(|| match self.maximize {
            true => self.solve_negated(solver, request, monitor, poll),
            false => solver.solve(self, request, monitor, poll),
        })?;
        self.check_patterns(&end.x, request, poll)?;
        Ok(end)
    }

    /// Gives the objective and the multipliers the signs that they have for the user.
    fn solve_negated(
        self: &Arc<Self>,
        solver: &dyn NlpSolver,
        request: &Request,
        monitor: Option<Monitor>,
        poll: Poll,
    ) -> Result<Solution> {
        let negated = |values: &[f64]| -> Vec<f64> { values.iter().map(|x| -x).collect() };
        let multipliers = request.multipliers.map(|both| both.map(negated));
        let multipliers = multipliers.as_ref().map(|[lam_g, lam_x]| [&lam_g[..], lam_x]);
        let mut monitor = monitor
            .map(|monitor| |now: &Iterate| monitor(&Iterate { objective: -now.objective, ..*now }));
        let monitor = monitor.as_mut().map(|monitor| monitor as Monitor);
        let end = solver.solve(self, &Request { multipliers, ..*request }, monitor, poll)?;
        let (lam_g, lam_x) = (negated(&end.lam_g), negated(&end.lam_x));
        Ok(Solution { objective: -end.objective, lam_g, lam_x, ..end })
    }
}
