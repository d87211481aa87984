//! Quadratic programs over flat vectors. Trees are left to Python.

use arbelos_native::Quadratic;
use pyo3::prelude::*;

use crate::Object;
use crate::errors::{Outcome, carry};
use crate::operand::Operand;
use crate::traced::Tracer;
use crate::transforms::{members, one};

/// `options` are the most iterations, the tolerance, and whether to print. `bounds` is called once
/// the constraints have been traced, and returns their two bounds and any multipliers. The results
/// are `x` and the multipliers.
#[pyfunction]
pub(crate) fn qpsol(
    start: Operand,
    options: (Option<u32>, Option<f64>, bool),
    objective: &Object,
    constraints: &Object,
    bounds: &Object,
) -> Outcome<Vec<Tracer>> {
    let mut solver = Quadratic::default();
    solver.max_iterations = options.0.unwrap_or(solver.max_iterations);
    (solver.tolerance, solver.is_verbose) = (options.1.unwrap_or(solver.tolerance), options.2);
    let bounds = || {
        let (lower, upper, lam): (Operand, Operand, Option<Operand>) =
            carry(|| Ok(bounds.call0()?.extract()?))?;
        Ok(([lower.0, upper.0], lam.map(|lam| lam.0)))
    };
    let (objective, constraints) = (|x| one(objective, vec![x]), |x| one(constraints, vec![x]));
    let end = solver.record(&start.0, objective, constraints, bounds)?;
    members(&[end.x, end.lam_g])
}
