//! Convex quadratic programs, on Clarabel.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use arbelos_array::Pattern;
use arbelos_ir::{Poll, Result, fail};
use clarabel::algebra::CscMatrix;
use clarabel::solver::default::ffi::DefaultInfoFFI;
use clarabel::solver::{DefaultSettings, DefaultSolver, IPSolver, SolverStatus, SupportedConeT};

use super::evaluator::Evaluator;
use super::{Monitor, Problem, Quantity, Request, Solution, Solver, Status};
use crate::factors::{Symmetric, largest};

/// Solves the quadratic model of a problem about its start, which must be convex.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Quadratic {
    /// The most iterations.
    pub max_iterations: u32,
    /// The tolerance on feasibility and on the duality gap.
    pub tolerance: f64,
    /// Whether to print each iteration.
    pub is_verbose: bool,
}

impl Default for Quadratic {
    fn default() -> Self {
        Quadratic { max_iterations: 200, tolerance: 1e-10, is_verbose: false }
    }
}

/// One side of a bound on a constraint, or beyond those on a variable.
struct Side {
    row: usize,
    sign: f64,
    room: f64,
}

/// The matrix whose columns are the rows of a pattern.
fn by_columns(pattern: &Pattern, values: Vec<f64>) -> CscMatrix {
    let ([height, width], rows) = (pattern.shape(), pattern.columns().iter().map(|&k| k as usize));
    CscMatrix::new(width, height, pattern.starts().to_vec(), rows.collect(), values)
}

extern "C" fn should_stop(_: *const DefaultInfoFFI<f64>, user: *mut c_void) -> c_int {
    // SAFETY: `user` is the evaluator, which nothing else touches while Clarabel runs.
    (!unsafe { &mut *user.cast::<Evaluator>() }.poll()).into()
}

impl Solver for Quadratic {
    fn describe(&self) -> String {
        format!("clarabel {} {:e}", self.max_iterations, self.tolerance)
    }

    fn solve(
        &self,
        problem: &Arc<Problem>,
        request: &Request,
        _: Option<Monitor>,
        poll: Poll,
    ) -> Result<Solution> {
        let mut evaluator = Evaluator::new(problem, request, true, None, poll)?;
        let (jacobian, hessian, start) =
            (problem.jacobian_pattern(), problem.hessian_pattern()?, request.start);
        let [m, n] = jacobian.shape();
        let [mut slope, mut values, mut rows, mut curvature, mut lam] =
            [n, m, jacobian.columns().len(), hessian.columns().len(), m + n]
                .map(|len| vec![0.0; len]);
        if !(evaluator.evaluate(Quantity::Gradient, &[start], &mut slope)
            && evaluator.evaluate(Quantity::Constraints, &[start], &mut values)
            && evaluator.evaluate(Quantity::Jacobian, &[start], &mut rows)
            && evaluator.evaluate(Quantity::Hessian, &[start, &[1.0], &lam[..m]], &mut curvature))
        {
            let found = [start.to_vec(), vec![0.0; m], vec![0.0; n]];
            return evaluator.finish(Solution::new(found, Status::NOT_FINITE, 0));
        }
        let shift = 1e-9 * largest(&curvature);
        if shift > 0.0 && Symmetric::of(hessian).factor(&curvature, |_| shift) != Some(0) {
            fail!(
                Solver,
                "the objective is not convex: its Hessian has a negative eigenvalue. Use minimize."
            );
        }

        // The unknown is the step from the start.
        let (mut sides, mut inequalities) = (Vec::new(), Vec::new());
        let bounds = |k: usize| request.constraint_bounds[k].iter().chain(request.bounds[k]);
        for (row, ((&lower, &upper), value)) in
            bounds(0).zip(bounds(1)).zip(values.iter().chain(start)).enumerate()
        {
            let side = |sign: f64, bound: f64| {
                (bound.abs() < 1e19).then_some(Side { row, sign, room: sign * (bound - value) })
            };
            match lower == upper {
                true => sides.extend(side(1.0, upper)),
                false => {
                    inequalities.extend([side(-1.0, lower), side(1.0, upper)].into_iter().flatten())
                }
            }
        }
        let cones = [
            SupportedConeT::ZeroConeT(sides.len()),
            SupportedConeT::NonnegativeConeT(inequalities.len()),
        ];
        sides.extend(inequalities);
        let (mut positions, mut entries) = (Vec::new(), Vec::new());
        for (&Side { row, sign, .. }, k) in sides.iter().zip(0..) {
            let unit = [row.wrapping_sub(m) as u32];
            let (columns, values) = if row < m {
                (jacobian.row(row), &rows[jacobian.starts()[row]..])
            } else {
                (&unit[..], &[1.0][..])
            };
            positions.extend(columns.iter().map(|&column| (k, column)));
            entries.extend(values[..columns.len()].iter().map(|value| sign * value));
        }
        let (pattern, order) = Pattern::new([sides.len(), n], positions.into_iter()).transposed();
        let matrix = by_columns(&pattern, order.iter().map(|&k| entries[k as usize]).collect());
        let room: Vec<f64> = sides.iter().map(|side| side.room).collect();
        let loose = self.tolerance.max(1e-7);
        let settings = DefaultSettings {
            verbose: self.is_verbose,
            max_iter: self.max_iterations,
            tol_feas: self.tolerance,
            tol_gap_abs: self.tolerance,
            tol_gap_rel: self.tolerance,
            reduced_tol_feas: loose,
            reduced_tol_gap_abs: loose,
            reduced_tol_gap_rel: loose,
            ..DefaultSettings::default()
        };
        let mut solver = DefaultSolver::new(
            &by_columns(hessian, curvature),
            &slope,
            &matrix,
            &room,
            &cones,
            settings,
        )
        .or_else(|error| fail!(Value, "the quadratic program was refused: {error}"))?;
        solver.set_termination_callback_c(should_stop, (&raw mut evaluator).cast());
        solver.solve();

        let found = &solver.solution;
        let status = match found.status {
            SolverStatus::Solved => Status::SOLVED,
            SolverStatus::AlmostSolved => Status::ACCEPTABLE,
            SolverStatus::PrimalInfeasible | SolverStatus::AlmostPrimalInfeasible => {
                Status::INFEASIBLE
            }
            SolverStatus::DualInfeasible | SolverStatus::AlmostDualInfeasible => Status::UNBOUNDED,
            SolverStatus::MaxIterations => Status::ITERATION_LIMIT,
            _ => Status::NO_STEP,
        };
        sides.iter().zip(&found.z).for_each(|(side, z)| lam[side.row] += side.sign * z);
        // Without a solution, Clarabel's vector is a certificate and no point.
        let moved = |(x, step): (&f64, &f64)| if status.is_success() { x + step } else { f64::NAN };
        let (x, lam_x) = (start.iter().zip(&found.x).map(moved).collect(), lam.split_off(m));
        evaluator.finish(Solution::new([x, lam, lam_x], status, found.iterations as usize))
    }
}
