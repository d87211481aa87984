//! Convex quadratic programs.
//!
//! A solve reads the coefficients off the functions (`model`) and levels them (`scaled`). `search`
//! tries an active-set method, an interior-point method, and then Clarabel (`embedding`). Whichever
//! finds a point, that is a solution only if it passes `check` and no `valley` leads on from it.

mod active_set;
mod check;
mod embedding;
mod interior;
mod model;
mod scaled;
mod search;
mod step;
mod system;
mod valley;

use std::sync::{Arc, Mutex, Weak};

use arbelos_ir::sync::lock;
use arbelos_ir::{Poll, Result, entry, fail};
use arbelos_solve::nlp::{Evaluator, Monitor, NlpSolver, Problem, Request, Solution, Status};
use arbelos_sparse::{QuasiDefinite, SparseSolver};
use model::Model;
use scaled::Matrices;
use serde::{Deserialize, Serialize};
use system::Factors;

/// Solves a problem whose objective is convex and quadratic, and whose constraints are linear. Any
/// other problem is an error.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quadratic {
    /// The most iterations, of all methods together.
    pub max_iterations: u32,
    /// The relative error that is good enough where a solution cannot be had to rounding error.
    pub tolerance: f64,
    /// Whether to print each iteration.
    pub is_verbose: bool,
    /// Whether the functions' operations show their degrees, so that no solve has to test those.
    #[serde(default)]
    is_proven: bool,
    #[serde(skip)]
    idle: Idle,
}

impl Default for Quadratic {
    fn default() -> Self {
        let (is_verbose, is_proven, idle) = Default::default();
        Quadratic { max_iterations: 1000, tolerance: 1e-10, is_verbose, is_proven, idle }
    }
}

/// The work that the next solve can reuse if its matrices are the same. It changes no result.
struct Prepared {
    problem: Weak<Problem>,
    rows: Vec<f64>,
    curvature: Vec<f64>,
    matrices: Matrices,
    factors: Factors,
}

#[derive(Default)]
struct Idle(Mutex<Vec<Prepared>>);

impl Clone for Idle {
    fn clone(&self) -> Idle {
        Idle::default()
    }
}

impl std::fmt::Debug for Idle {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("..")
    }
}

impl Prepared {
    fn new(problem: &Arc<Problem>, model: &Model, old: Option<Prepared>) -> Result<Prepared> {
        let problem = Arc::downgrade(problem);
        let old = match old.filter(|old| old.problem.ptr_eq(&problem)) {
            Some(old) if old.rows == model.rows && old.curvature == model.curvature => {
                return Ok(old);
            }
            old => old,
        };
        if old.as_ref().is_none_or(|old| old.curvature != model.curvature) {
            model.check_convex()?;
        }
        let matrices = Matrices::new(model);
        let ldl = match old {
            Some(old) if old.matrices.pattern == matrices.pattern => old.factors.ldl,
            _ => QuasiDefinite::analyse(&matrices.pattern)?,
        };
        let (rows, curvature) = (model.rows.clone(), model.curvature.clone());
        let factors = Factors { ldl, added: Vec::new() };
        Ok(Prepared { problem, rows, curvature, matrices, factors })
    }
}

entry!("clarabel", Quadratic as dyn NlpSolver);

impl NlpSolver for Quadratic {
    fn describe(&self) -> String {
        format!("quadratic {} {:e}", self.max_iterations, self.tolerance)
    }

    fn solve(
        &self,
        problem: &Arc<Problem>,
        request: &Request,
        _: Option<Monitor>,
        poll: Poll,
    ) -> Result<Solution> {
        if !(self.tolerance > 0.0 && self.tolerance < 1.0) {
            fail!(Value, "the tolerance must be between 0 and 1, not {}", self.tolerance);
        }
        let mut evaluator = Evaluator::new(problem, request, true, None, poll)?;
        let [m, n] = evaluator.jacobian.shape();
        let failure = |status, iterations| {
            Solution::new([request.start.to_vec(), vec![0.0; m], vec![0.0; n]], status, iterations)
        };
        let Some(model) = Model::new(&mut evaluator) else {
            let mut end = failure(Status::NOT_FINITE, 0);
            end.message += " at zero, so it is not quadratic or its data are not finite";
            return evaluator.finish(end);
        };
        if !self.is_proven {
            model.check_around(request.start, &mut evaluator)?;
        }
        let old = lock(&self.idle.0).pop();
        let mut prepared = Prepared::new(problem, &model, old)?;
        let end = match self.search(&mut prepared, &model, request, poll)? {
            (status, Some(found), iterations) => Solution::new(found, status, iterations),
            (Status::NO_STEP, None, iterations) => {
                let mut end = failure(Status::NO_STEP, iterations);
                end.message = "no point was found that meets the optimality conditions: the problem may be infeasible, or too ill-conditioned".into();
                end
            }
            (status, None, iterations) => failure(status, iterations),
        };
        lock(&self.idle.0).push(prepared);
        if end.status.is_success() && !self.is_proven {
            model.check_at(&end.x, &mut evaluator)?;
        }
        evaluator.finish(end)
    }
}
