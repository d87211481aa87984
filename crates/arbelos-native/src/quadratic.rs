//! Convex quadratic programs, on Clarabel.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use arbelos_array::Pattern;
use arbelos_ir::{Poll, Result, entry, fail};
use arbelos_solve::factors::{Symmetric, largest, multiply};
use arbelos_solve::nlp::{
    Evaluator, Monitor, Problem, Quantity, Request, Solution, Solver, Status,
};
use clarabel::algebra::CscMatrix;
use clarabel::solver::default::ffi::DefaultInfoFFI;
use clarabel::solver::{DefaultSettings, DefaultSolver, IPSolver, SolverStatus, SupportedConeT};
use serde::{Deserialize, Serialize};

/// Solves the quadratic model of a problem about its start, which must be convex.
#[derive(Clone, Debug, Serialize, Deserialize)]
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

/// A bound this far away is left out unless it is needed, since it costs the others their digits.
const FAR: f64 = 1e8;
const MAX_ROUNDS: usize = 6;

/// The program about one point.
#[derive(Clone)]
struct Model<'m> {
    jacobian: &'m Pattern,
    hessian: &'m Pattern,
    rows: Vec<f64>,
    curvature: Vec<f64>,
    slope: Vec<f64>,
    /// The constraints, and then the variables.
    values: Vec<f64>,
}

impl Model<'_> {
    /// The largest coefficient of the objective.
    fn size(&self) -> f64 {
        let size = largest(&self.curvature).max(largest(&self.slope));
        if size > 1e-200 { size } else { 1.0 }
    }

    fn moved(&self, step: &[f64]) -> Self {
        let (mut moved, mut change) = (self.clone(), vec![0.0; self.jacobian.shape()[0]]);
        multiply(self.jacobian, &self.rows, step, &mut change);
        moved.values.iter_mut().zip(change.iter().chain(step)).for_each(|(x, by)| *x += by);
        for ((i, j), value) in self.hessian.entries().zip(&self.curvature) {
            moved.slope[i as usize] += value * step[j as usize];
            moved.slope[j as usize] += if i == j { 0.0 } else { value * step[i as usize] };
        }
        moved
    }
}

/// One run of Clarabel. Without a solution, its `step` is a certificate and no step.
struct Round {
    step: Vec<f64>,
    lam: Vec<f64>,
    status: Status,
    iterations: usize,
    /// How much the objective changes.
    gain: f64,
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

entry!("clarabel", Quadratic as dyn Solver);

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
        // Each variable's own curvature sets what counts as rounding in it.
        let mut shifts = vec![1e-15 * largest(&curvature); n];
        for ((row, _), value) in hessian.entries().zip(&curvature).filter(|((i, j), _)| i == j) {
            shifts[row as usize] += 1e-9 * value.abs();
        }
        if largest(&curvature) > 0.0
            && Symmetric::of(hessian).factor(&curvature, |k| shifts[k])? != Some(0)
        {
            fail!(
                Solver,
                "the objective is not convex: its Hessian has a negative eigenvalue. Use minimize."
            );
        }

        values.extend(start);
        let mut model = Model { jacobian, hessian, rows, curvature, slope, values };
        let (mut reach, mut iterations, mut status) = (FAR, 0, Status::NO_STEP);
        let mut is_close = false;
        for _ in 0..MAX_ROUNDS {
            // Clarabel is surest of an objective of size one. Its tolerances are relative to that and to
            // the way from the start, so a long way is followed by a short one, in the user's units.
            let size = model.size();
            let scale = 1.0 / if is_close || size < 100.0 { size.min(1.0) } else { size };
            let round = self.round(&model, request, [reach, scale], &mut evaluator)?;
            iterations += round.iterations;
            let next = model.moved(&round.step);
            let is_inside = round.status.is_success()
                && next.values.iter().zip(&model.values).all(|(a, b)| (a - b).abs() < reach);
            let is_final =
                is_close || [Status::INFEASIBLE, Status::ITERATION_LIMIT].contains(&round.status);
            if !is_inside && reach == FAR && !is_final {
                reach = f64::INFINITY;
                continue;
            }
            if is_inside || !status.is_success() {
                status = round.status;
                lam = round.lam.iter().map(|lam| lam / scale).collect();
            }
            if !is_inside {
                break;
            }
            model = next;
            is_close = largest(&round.step) < 1e3;
            if is_close && round.gain < 100.0 && scale * model.size().min(1.0) > 0.01 {
                break;
            }
        }
        let x = if status.is_success() { model.values.split_off(m) } else { vec![f64::NAN; n] };
        let lam_x = lam.split_off(m);
        evaluator.finish(Solution::new([x, lam, lam_x], status, iterations))
    }
}

impl Quadratic {
    /// Finds the step from the model's point, without the bounds that lie beyond `reach`, and
    /// with the objective times `scale`.
    fn round(
        &self,
        model: &Model,
        request: &Request,
        [reach, scale]: [f64; 2],
        evaluator: &mut Evaluator,
    ) -> Result<Round> {
        let (jacobian, hessian, [m, n]) = (model.jacobian, model.hessian, model.jacobian.shape());
        let (mut sides, mut inequalities) = (Vec::new(), Vec::new());
        let bounds = |k: usize| request.constraint_bounds[k].iter().chain(request.bounds[k]);
        for (row, ((&lower, &upper), value)) in
            bounds(0).zip(bounds(1)).zip(model.values.iter()).enumerate()
        {
            let side = |sign: f64, bound: f64| {
                let room = sign * (bound - value);
                (bound.abs() < 1e19 && (room <= reach || lower == upper)).then_some(Side {
                    row,
                    sign,
                    room,
                })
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
                (jacobian.row(row), &model.rows[jacobian.starts()[row]..])
            } else {
                (&unit[..], &[1.0][..])
            };
            positions.extend(columns.iter().map(|&column| (k, column)));
            entries.extend(values[..columns.len()].iter().map(|value| sign * value));
        }
        let (pattern, order) = Pattern::new([sides.len(), n], positions.into_iter()).transposed();
        let matrix = by_columns(&pattern, order.iter().map(|&k| entries[k as usize]).collect());
        let room: Vec<f64> = sides.iter().map(|side| side.room).collect();
        let scaled = |values: &[f64]| values.iter().map(|value| scale * value).collect::<Vec<_>>();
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
            &by_columns(hessian, scaled(&model.curvature)),
            &scaled(&model.slope),
            &matrix,
            &room,
            &cones,
            settings,
        )
        .or_else(|error| fail!(Value, "the quadratic program was refused: {error}"))?;
        solver.set_termination_callback_c(should_stop, std::ptr::from_mut(evaluator).cast());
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
        let mut lam = vec![0.0; m + n];
        sides.iter().zip(&found.z).for_each(|(side, z)| lam[side.row] += side.sign * z);
        let (step, iterations) = (found.x.clone(), found.iterations as usize);
        Ok(Round { step, lam, status, iterations, gain: found.obj_val.abs() })
    }
}
