//! Optimal control by multiple shooting, with a primal-dual interior-point method on a Riccati
//! recursion. The whole solver is traced with the model, so it batches, saves and exports as C.
//!
//! `interior` is the iteration. It takes derivatives from `model`, a direction from `newton` and
//! `riccati`, and its length from `search`. `optimum` differentiates the solution.

mod bounds;
mod builder;
mod centre;
mod diagnosis;
mod errors;
mod interior;
mod layout;
mod model;
mod newton;
mod optimum;
mod program;
mod repair;
mod riccati;
mod scales;
mod search;
mod solution;
mod state;

use arbelos_array::Dtype;
use arbelos_array::tensor::tables::table;
use arbelos_array::tensor::{Tensor, Tensors, Threshold, wrap};
use arbelos_ir::Result;
pub use bounds::Bounds;
pub use builder::ControlBuilder;
pub use diagnosis::Culprit;
pub use layout::Sizes;
pub use model::Hessian;
use model::{Functions, Model, Multipliers, Quadratic};
pub(crate) use optimum::Optimum;
pub use solution::ControlSolution;
pub use state::ControlState;

/// The default tolerance, and that of C in single precision.
pub const TOLERANCE: Threshold = Threshold(1e-8, 1e-4);
/// The default limit on iterations.
pub const MAX_ITERATIONS: i64 = 500;

/// The initial state.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "there is one for each solve that is traced")]
pub enum Start {
    /// It is given.
    Fixed(Tensor),
    /// It is an unknown within these bounds, which begins where the [`ControlState`] has it.
    Free(Bounds),
}

arbelos_array::carry! {
    /// What [`ControlProblem::prepare`] makes.
    pub struct Prepared {
        /// The plan.
        state: ControlState,
        /// The tables of the quadratic program about it.
        tables: [Tensor; Quadratic::LEN],
    }
}

#[derive(Clone)]
struct AllBounds {
    states: Bounds,
    controls: Bounds,
    parameters: Bounds,
    constraints: Bounds,
    terminal: Bounds,
}

/// A problem of optimal control, for use in the function that is being traced.
///
/// It holds nothing that changes. A failed solve is a [`ControlSolution`] with a status.
#[derive(Clone)]
#[must_use]
pub struct ControlProblem {
    sizes: Sizes,
    functions: Functions,
    /// What the functions have captured.
    params: Vec<Tensor>,
    is_quadratic: bool,
    bounds: AllBounds,
    tolerance: Tensor,
    max_iterations: Tensor,
    hessian: Option<Hessian>,
}

macro_rules! bounds {
    ($($(#[$doc:meta])* $method:ident $field:ident;)*) => {$(
        $(#[$doc])*
        pub fn $method(mut self, bounds: Bounds) -> Self {
            self.bounds.$field = bounds;
            self
        }
    )*};
}

impl ControlProblem {
    fn new(sizes: Sizes, functions: Functions, params: Vec<Tensor>, is_quadratic: bool) -> Self {
        let bounds = AllBounds {
            states: Bounds::none(),
            controls: Bounds::none(),
            parameters: Bounds::none(),
            constraints: Bounds::exactly(0.0),
            terminal: Bounds::exactly(0.0),
        };
        let (tolerance, max_iterations) = (TOLERANCE.into(), MAX_ITERATIONS.into());
        ControlProblem {
            sizes,
            functions,
            params,
            is_quadratic,
            bounds,
            tolerance,
            max_iterations,
            hessian: None,
        }
    }

    bounds! {
        /// Bounds on the states, from stage 1.
        state_bounds states;
        /// Bounds on the constraints.
        constraint_bounds constraints;
        /// Bounds on the terminal constraints.
        terminal_bounds terminal;
    }

    /// Bounds on the controls, which cannot be soft.
    pub fn control_bounds(mut self, lower: impl Into<Tensor>, upper: impl Into<Tensor>) -> Self {
        self.bounds.controls = Bounds::new(lower, upper);
        self
    }

    /// Bounds on the free parameters.
    pub fn parameter_bounds(mut self, lower: impl Into<Tensor>, upper: impl Into<Tensor>) -> Self {
        self.bounds.parameters = Bounds::new(lower, upper);
        self
    }

    /// The tolerance of the optimality conditions, in place of [`TOLERANCE`].
    pub fn tolerance(self, tolerance: impl Into<Tensor>) -> Self {
        ControlProblem { tolerance: tolerance.into(), ..self }
    }

    /// The limit on iterations, which bounds the time of a solve.
    pub fn max_iterations(self, count: impl Into<Tensor>) -> Self {
        ControlProblem { max_iterations: count.into(), ..self }
    }

    /// By default `solve` uses the exact Hessian, and `prepare` that of Gauss and Newton.
    pub fn hessian(self, hessian: Hessian) -> Self {
        ControlProblem { hessian: Some(hessian), ..self }
    }

    /// Its dimensions.
    pub fn sizes(&self) -> Sizes {
        self.sizes
    }

    fn model(&self) -> Model<'_> {
        Model::Functions(&self.functions, &self.params)
    }

    /// The state of a cold start. `x` and `u` are one row, or a row for each stage.
    pub fn guess(
        &self,
        x: impl Into<Tensor>,
        u: impl Into<Tensor>,
        p: impl Into<Tensor>,
    ) -> ControlState {
        let Sizes { horizon, states, parameters, controls, .. } = self.sizes;
        let rows = |given: Tensor, count: usize, len: usize| {
            given.cast(Dtype::F64).broadcast_to(&[count, len])
        };
        let u = layout::joined(&[rows(u.into(), horizon, controls), Tensor::zeros(&[1, controls])]);
        let columns =
            [rows(x.into(), horizon + 1, states), rows(p.into(), horizon + 1, parameters), u];
        ControlState {
            variables: Tensor::concatenate(&columns, 1),
            multipliers: Tensor::zeros(&self.sizes.state_shapes()[1]),
            is_guess: Tensor::full(&[], 1.0),
        }
    }

    /// Solves the problem, from a [`guess`](Self::guess) or from the state of an earlier solution.
    /// The solution has derivatives in the start, the bounds and all that the functions capture.
    pub fn solve(&self, start: &Start, state: &ControlState) -> Result<ControlSolution> {
        self.run(self.model(), self.hessian.unwrap_or(Hessian::Exact), start, state)
    }

    /// The state one stage later. The last stage is repeated.
    pub fn shift(&self, state: &ControlState) -> Result<ControlState> {
        Ok(state.checked(self.sizes)?.shifted(self.sizes))
    }

    /// The first half of a real-time iteration: linearises the problem about a state.
    pub fn prepare(&self, state: &ControlState) -> Result<Prepared> {
        let state = state.checked(self.sizes)?;
        let (plan, (costates, rows)) =
            (table(std::slice::from_ref(&state.variables), 0.0), state.multipliers(self.sizes));
        let about = self.repaired(&plan, &plan.at(..self.sizes.carried()), &true.into());
        let state = ControlState { variables: self.sizes.variables(&about), ..state };
        let (of, hessian) = (
            Multipliers { costates: &costates, rows: &rows },
            self.hessian.unwrap_or(Hessian::GaussNewton),
        );
        Ok(Prepared {
            tables: wrap(Ok(self.model().linearise(self.sizes, &about, &of, hessian).members())),
            state,
        })
    }

    /// The second half: solves the prepared program for a measured state, and takes the whole step.
    /// If that fails, it returns the prepared plan.
    pub fn feedback(&self, prepared: &Prepared, start: &Start) -> Result<ControlSolution> {
        let program = Model::Quadratic(Box::new(wrap(Ok(&prepared.tables))));
        self.run(program, Hessian::Exact, start, &prepared.state)
    }

    /// Both halves at once.
    pub fn step(&self, state: &ControlState, start: &Start) -> Result<ControlSolution> {
        self.feedback(&self.prepare(state)?, start)
    }
}
