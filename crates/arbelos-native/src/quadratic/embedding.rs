//! Clarabel, for the programs that our own methods leave unsolved. Its homogeneous embedding also
//! converges where there is no solution, to a certificate of that.

use std::ffi::{c_int, c_void};

use arbelos_array::Pattern;
use arbelos_ir::{Error, Result, fail, interrupt};
use arbelos_solve::nlp::Status;
use clarabel::algebra::CscMatrix;
use clarabel::solver::default::ffi::DefaultInfoFFI;
use clarabel::solver::{DefaultSettings, DefaultSolver, IPSolver, SolverStatus, SupportedConeT};

use super::active_set::Active;
use super::scaled::Point;
use super::system::Run;

const MAX_ITERATIONS: usize = 100;
/// Clarabel factorises the matrix of up to this many variables and rows in a moment.
const MAX_QUICK_ORDER: usize = 1000;

/// The matrix whose columns are the rows of a pattern.
fn by_columns(pattern: &Pattern, values: Vec<f64>) -> CscMatrix {
    let ([height, width], rows) = (pattern.shape(), pattern.columns().iter().map(|&k| k as usize));
    CscMatrix::new(width, height, pattern.starts().to_vec(), rows.collect(), values)
}

extern "C" fn should_stop(_: *const DefaultInfoFFI<f64>, user: *mut c_void) -> c_int {
    // SAFETY: `user` is the place for an interruption, which nothing else touches while Clarabel runs.
    let interruption = unsafe { &mut *user.cast::<Option<Error>>() };
    *interruption = interruption.take().or_else(|| interrupt::check().err());
    interruption.is_some().into()
}

impl Run<'_> {
    /// Clarabel's verdict, its point or certificate, and the bounds that seem to hold there. Bounds
    /// beyond `reach` times the program's length are left out, since they cost the others digits.
    pub fn embed(&mut self, reach: f64) -> Result<(Status, Point, Active)> {
        let (program, n) = (self.program, self.program.slope.len());
        let (length, stiffness, [lower, upper]) =
            (program.length, program.stiffness, &program.bounds);
        let (equal, unequal): (Vec<usize>, Vec<usize>) =
            (0..lower.len()).partition(|&k| program.is_equality(k));
        let both = |&k: &usize| [(k, -1.0, -lower[k] / length), (k, 1.0, upper[k] / length)];
        let mut sides: Vec<(usize, f64, f64)> = equal.iter().map(|k| both(k)[1]).collect();
        sides.extend(unequal.iter().flat_map(both).filter(|side| side.2 < reach));
        let cones = [
            SupportedConeT::ZeroConeT(equal.len()),
            SupportedConeT::NonnegativeConeT(sides.len() - equal.len()),
        ];

        let lines: Vec<_> = program.matrices.lines().collect();
        let below = |k: usize, end: usize| {
            let entries = lines[k].0.iter().copied().zip(lines[k].1.iter().copied());
            entries.take_while(move |entry| (entry.0 as usize) < end)
        };
        let mut entries: Vec<(u32, u32, f64)> = Vec::new();
        for (&(item, sign, _), row) in sides.iter().zip(0..) {
            match item < n {
                true => entries.push((row, item as u32, sign)),
                false => entries.extend(below(item, n).map(|(k, value)| (row, k, sign * value))),
            }
        }
        let (pattern, order) =
            Pattern::new([sides.len(), n], entries.iter().map(|e| (e.0, e.1))).transposed();
        let matrix = by_columns(&pattern, order.iter().map(|&k| entries[k as usize].2).collect());
        let triangle =
            || (0..n).flat_map(|row| below(row, row + 1).map(move |entry| (row as u32, entry)));
        let hessian = by_columns(
            &Pattern::new([n, n], triangle().map(|(row, entry)| (row, entry.0))),
            triangle().map(|(_, entry)| entry.1 / stiffness).collect(),
        );
        let slope: Vec<f64> = program.slope.iter().map(|q| q / stiffness / length).collect();
        let limits: Vec<f64> = sides.iter().map(|side| side.2).collect();
        let settings = DefaultSettings {
            verbose: self.is_verbose,
            max_iter: (self.max_iterations - self.iterations).min(MAX_ITERATIONS) as u32,
            tol_feas: 1e-12,
            tol_gap_abs: 1e-12,
            tol_gap_rel: 1e-12,
            tol_infeas_rel: 1e-13,
            ..DefaultSettings::default()
        };
        let found = interrupt::abandonable(n + sides.len() > MAX_QUICK_ORDER, move || {
            let mut solver =
                DefaultSolver::new(&hessian, &slope, &matrix, &limits, &cones, settings)
                    .or_else(|error| fail!(Value, "the quadratic program was refused: {error}"))?;
            let mut interruption: Option<Error> = None;
            solver.set_termination_callback_c(should_stop, (&raw mut interruption).cast());
            solver.solve();
            interruption.map_or(Ok(solver.solution), Err)
        })?;
        (self.poll)()?;
        self.iterations += found.iterations as usize;
        let status = match found.status {
            SolverStatus::PrimalInfeasible | SolverStatus::AlmostPrimalInfeasible => {
                Status::INFEASIBLE
            }
            SolverStatus::DualInfeasible | SolverStatus::AlmostDualInfeasible => Status::UNBOUNDED,
            _ => Status::NO_STEP,
        };
        let (mut point, mut active) = (program.origin(), vec![None; lower.len()]);
        (0..n).for_each(|k| point.unknowns[k] = (found.x[k] * length).clamp(lower[k], upper[k]));
        for ((&(item, sign, _), dual), slack) in sides.iter().zip(&found.z).zip(&found.s) {
            let all = if item < n { &mut point.prices } else { &mut point.unknowns };
            all[item] += sign * dual * stiffness * length;
            if dual > slack {
                active[item] = Some(u8::from(sign > 0.0));
            }
        }
        program.price_fixed(&mut point);
        Ok((status, point, active))
    }
}
