//! The order in which the methods are tried. Nearly every program ends with the first or the second.

use arbelos_ir::{Poll, Result};
use arbelos_solve::nlp::{Request, Status};

use super::active_set::EXACT;
use super::check::FLOOR;
use super::interior::{End, FINISHING_ROUNDS};
use super::model::Model;
use super::scaled::{Point, Scaled};
use super::system::{FINE_SHIFT, Factors, Run, SHIFT};
use super::valley::Descent;
use super::{Prepared, Quadratic};

/// The rounds of the active-set method from the user's guess.
const FIRST_ROUNDS: usize = 16;
/// A point with this error is returned as acceptable if no method finds a better one.
const ACCEPTABLE: f64 = 1e-7;

/// One run of the interior-point method, and then of Clarabel.
struct Attempt {
    /// Whether it is in the [`averaged`](Scaled::averaged) units.
    is_averaged: bool,
    /// The relative shift of the diagonal.
    shift: f64,
    /// The factors of the first slacks and multipliers. The method crawls if it starts far below
    /// the solution, and takes a few more iterations if it starts above.
    boosts: [f64; 2],
    /// The farthest bounds that Clarabel is given, if it runs.
    reach: Option<f64>,
}

const ATTEMPTS: [Attempt; 5] = [
    Attempt { is_averaged: false, shift: SHIFT, boosts: [1.0, 1.0], reach: Some(1e8) },
    // This one is for programs in which every variable has curvature.
    Attempt { is_averaged: false, shift: FINE_SHIFT, boosts: [1.0, 1e8], reach: None },
    Attempt { is_averaged: true, shift: SHIFT, boosts: [1.0, 1.0], reach: Some(1e8) },
    Attempt { is_averaged: true, shift: SHIFT, boosts: [1e3, 1e3], reach: None },
    Attempt {
        is_averaged: false,
        shift: FINE_SHIFT,
        boosts: [1e16, 1e16],
        reach: Some(f64::INFINITY),
    },
];

/// The user's variables, and the multipliers of the constraints and of the bounds.
type Found = [Vec<f64>; 3];

impl Run<'_> {
    /// The active-set method from the request's start, if that is worth trying.
    fn settle_from(&mut self, request: &Request) -> Result<Option<Point>> {
        let program = self.program;
        let start = program.point_of(request.start, request.multipliers);
        let is_priced =
            request.multipliers.iter().flatten().any(|lam| lam.iter().any(|&x| x != 0.0));
        let guess = program.guess(&start, is_priced);
        let is_warm = is_priced || guess.iter().any(Option::is_some);
        // From no guess it takes several factorisations, and gets nowhere without curvature.
        let has_curvature = program.matrices.curvature.iter().any(|&entry| entry > 0.0);
        if !is_warm && (!has_curvature || self.factors.ldl.is_costly()) {
            return Ok(None);
        }
        let from = if is_warm { start } else { program.origin() };
        self.settle(guess, &from.unknowns, FIRST_ROUNDS.min(self.max_iterations.div_ceil(4)))
    }
}

impl Quadratic {
    /// How the search ended, the solution if it was a success, and the iterations that it took.
    pub(super) fn search(
        &self,
        Prepared { matrices, factors, .. }: &mut Prepared,
        model: &Model,
        request: &Request,
        poll: Poll,
    ) -> Result<(Status, Option<Found>, usize)> {
        let Some(levelled) = Scaled::new(matrices, model, request) else {
            return Ok((Status::INFEASIBLE, None, 0));
        };
        let (status, found, iterations) =
            self.attempts(&levelled, factors, model, request, poll)?;
        let (Some([x, lam_g, lam_x]), false) = (&found, matrices.is_dominant) else {
            return Ok((status, found, iterations));
        };
        let mut run = Run {
            program: &levelled,
            factors,
            shift: SHIFT,
            diagonal: Vec::new(),
            iterations,
            max_iterations: self.max_iterations as usize,
            is_verbose: self.is_verbose,
            poll,
        };
        Ok(match run.descend(levelled.point_of(x, Some([lam_g, lam_x])), self.tolerance)? {
            Descent::None => (status, found, iterations),
            Descent::Solution(end) => {
                (Status::SOLVED, Some(levelled.unscaled(&end)), run.iterations)
            }
            Descent::Failure(status) => (status, None, run.iterations),
        })
    }

    /// As [`search`](Self::search), up to the first point that passes the check.
    fn attempts(
        &self,
        levelled: &Scaled,
        factors: &mut Factors,
        model: &Model,
        request: &Request,
        poll: Poll,
    ) -> Result<(Status, Option<Found>, usize)> {
        let (max_iterations, mut iterations) = (self.max_iterations as usize, 0);
        let (mut best, mut least, mut verdict) = (None, f64::INFINITY, Status::NO_STEP);
        for (position, Attempt { is_averaged, shift, boosts, reach }) in
            ATTEMPTS.into_iter().enumerate()
        {
            if shift == FINE_SHIFT && reach.is_none() && !levelled.matrices.is_curved() {
                continue;
            }
            let averaged = is_averaged.then(|| levelled.averaged());
            let other =
                averaged.as_ref().and_then(|matrices| Scaled::new(matrices, model, request));
            let (program, is_verbose) = (other.as_ref().unwrap_or(levelled), self.is_verbose);
            let diagonal = Vec::new();
            let mut run = Run {
                program,
                factors,
                shift,
                diagonal,
                iterations,
                max_iterations,
                is_verbose,
                poll,
            };
            if is_averaged {
                run.factors.added.clear();
            }
            let mut keep = |point: &Point| {
                // Rounding error in the data themselves can make the tiniest equations contradict.
                // The averaged units tell that from equations that are tiny only in the user's.
                let is_blurred =
                    is_averaged && program.error_above(point, |_| FLOOR) <= 100.0 * EXACT;
                let most = if is_blurred { self.tolerance } else { f64::INFINITY };
                let error = program.error(point).min(most);
                if error < least {
                    (best, least) = (Some(program.unscaled(point)), error);
                }
                least <= self.tolerance
            };
            let mut exact = if position == 0 { run.settle_from(request)? } else { None };
            let mut is_done = false;
            if exact.is_none() {
                match run.interior(self.tolerance, boosts)? {
                    End::Exact(point) => exact = Some(point),
                    End::Approximate(point) => is_done = keep(&point),
                }
            }
            if let Some(reach) = reach
                && exact.is_none()
                && !is_done
                && run.iterations < max_iterations
            {
                let (status, point, active) = run.embed(reach)?;
                if program.is_refuted_by(&point) {
                    (verdict, is_done) = (Status::INFEASIBLE, true);
                } else if status == Status::NO_STEP {
                    exact = run.settle(active, &point.unknowns, FINISHING_ROUNDS)?;
                    is_done = exact.is_none() && keep(&point);
                }
                if status == Status::UNBOUNDED {
                    verdict = status;
                }
            }
            iterations = run.iterations;
            if is_averaged {
                factors.added.clear();
            }
            if let Some(point) = exact {
                return Ok((Status::SOLVED, Some(program.unscaled(&point)), iterations));
            }
            if is_done || iterations >= max_iterations {
                break;
            }
        }
        let status = match verdict {
            _ if least <= self.tolerance => Status::SOLVED,
            Status::INFEASIBLE | Status::UNBOUNDED => verdict,
            _ if iterations >= max_iterations => Status::ITERATION_LIMIT,
            _ if least <= ACCEPTABLE.min(1e3 * self.tolerance) => Status::ACCEPTABLE,
            _ => verdict,
        };
        Ok((status, best.filter(|_| status.is_success()), iterations))
    }
}
