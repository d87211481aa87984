//! Optimal control over flat vectors. Trees and messages are left to Python.

use arbelos_array::tensor::{Tensor, unwrap, wrap};
use arbelos_solve::control::{
    Bounds, ControlBuilder, ControlProblem, ControlState, Hessian, Start, TOLERANCE,
};
use pyo3::prelude::*;

use crate::operand::Operand;
use crate::traced::Tracer;
use crate::transforms::{members, one};
use crate::{Object, methods};

/// A problem whose functions have been traced, with its bounds and its options.
#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Control(ControlProblem);

fn call(function: &Object, args: &[&Tensor]) -> Tensor {
    let args = Vec::from_iter(args.iter().copied().cloned());
    unwrap(&args).and_then(|args| one(function, args)).into()
}

fn tensor(operand: Operand) -> Tensor {
    operand.0.into()
}

fn group<T: arbelos_array::tensor::Tensors>(all: Vec<Operand>) -> T {
    wrap(Ok(all.into_iter().map(tensor)))
}

/// From the lower and the upper bounds, and the two prices.
fn bounds(all: [Operand; 4]) -> Bounds {
    let [lower, upper, l1, l2] = all.map(tensor);
    Bounds::new(lower, upper).soft(l1, l2)
}

/// From the state alone, or from its two bounds.
fn start(given: Vec<Operand>) -> Start {
    match given.len() {
        1 => Start::Fixed(group(given)),
        _ => {
            let [lower, upper] = group(given);
            Start::Free(Bounds::new(lower, upper))
        }
    }
}

fn with_function<'f>(own: ControlBuilder<'f>, kind: usize, f: &'f Object) -> ControlBuilder<'f> {
    let stage = |k: &Tensor, x: &Tensor, u: &Tensor, p: &Tensor| call(f, &[k, x, u, p]);
    let terminal = |x: &Tensor, p: &Tensor| call(f, &[x, p]);
    match kind {
        0 => own.cost(stage),
        1 => own.residuals(stage),
        2 => own.constraints(stage),
        3 => own.terminal_cost(terminal),
        4 => own.terminal_residuals(terminal),
        _ => own.terminal_constraints(terminal),
    }
}

methods! { Control {
    /// `sizes` are the horizon and the numbers of states, controls and free parameters. `functions`
    /// are the cost, the residuals and the constraints, and then the terminal ones.
    #[new]
    new(sizes: [usize; 4], dynamics: &Object, functions: [Option<Object>; 6]) -> Control = {
        let dynamics = |k: &Tensor, x: &Tensor, u: &Tensor, p: &Tensor| call(dynamics, &[k, x, u, p]);
        let mut own = ControlProblem::builder(sizes[0], [sizes[1], sizes[2]], dynamics);
        for (kind, f) in functions.iter().enumerate() {
            if let Some(f) = f {
                own = with_function(own, kind, f);
            }
        }
        Control(own.free_parameters(sizes[3]).build()?)
    };
    state_shapes(&self) -> [[usize; 2]; 2] = self.0.sizes().state_shapes();
    /// `elastic` are the bounds of the states, the constraints and the terminal constraints, and
    /// `strict` those of the controls and the free parameters.
    bounded(&self, elastic: [[Operand; 4]; 3], strict: [[Operand; 2]; 2]) -> Control = {
        let [states, path, terminal] = elastic.map(bounds);
        let [[u_lower, u_upper], [p_lower, p_upper]] = strict.map(|pair| pair.map(tensor));
        let own = self.0.clone().state_bounds(states).constraint_bounds(path).terminal_bounds(terminal);
        Control(own.control_bounds(u_lower, u_upper).parameter_bounds(p_lower, p_upper))
    };
    /// A negative tolerance stands for the default, so that another one compiles nothing.
    limited(&self, tolerance: Operand, max_iterations: Operand) -> Control = {
        let tolerance = tensor(tolerance);
        let own = self.0.clone().tolerance(tolerance.less(0.0).select(TOLERANCE, &tolerance));
        Control(own.max_iterations(tensor(max_iterations)))
    };
    with_hessian(&self, is_exact: bool) -> Control =
        Control(self.0.clone().hessian(if is_exact { Hessian::Exact } else { Hessian::GaussNewton }));
    solve(&self, first: Vec<Operand>, state: Vec<Operand>) -> Vec<Tracer> =
        members(&self.0.solve(&start(first), &group(state))?)?;
    shift(&self, state: Vec<Operand>) -> Vec<Tracer> =
        members(&self.0.shift(&group::<ControlState>(state))?)?;
    prepare(&self, state: Vec<Operand>) -> Vec<Tracer> = members(&self.0.prepare(&group(state))?)?;
    feedback(&self, first: Vec<Operand>, prepared: Vec<Operand>) -> Vec<Tracer> =
        members(&self.0.feedback(&group(prepared), &start(first))?)?;
}}
