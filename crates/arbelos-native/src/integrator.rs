//! `diffsol`'s methods as an [`Integrator`], on dense or on sparse matrices.

use std::cell::RefCell;

use arbelos_array::Pattern;
use arbelos_ir::{Result, fail};
use arbelos_solve::ode::Method;
use arbelos_solve::ode::driver::{Drive, Integrator, Part, Run, Segment, Stepper};
use arbelos_sparse::{SparseSolver, largest};
use diffsol::{
    Bdf, BdfState, ConstantOp, DefaultDenseMatrix, DiffsolError, ExplicitRk, FaerSparseMat,
    FaerVec, LaError, LaLinearOp, LinearOp, Matrix, NalgebraLU, NalgebraMat, NalgebraVec,
    NonLinearOp, NonLinearOpJacobian, OdeBuilder, OdeEquations, OdeEquationsRef, OdeSolverMethod,
    OdeSolverProblem, OdeSolverState, OdeSolverStopReason, Op, RkState, Sdirk, Tableau, Vector,
    VectorCommon,
};
use diffsol_la::LinearSolver;
use faer::sparse::SymbolicSparseColMat;

use crate::dense_lu::DenseLu;
use crate::interpolation::History;

/// After this many steps in a row that barely change the time, the step size has collapsed.
const MAX_CREEPING_STEPS: usize = 100;
/// The Jacobian is renewed once the steps have grown by this factor. One from a far faster part of
/// the run makes every correction tiny, so that Newton's method seems to converge anywhere.
const MAX_GROWTH: f64 = 5.0;
/// `diffsol`'s explicit method accepts a step whose error is NaN, so it gets this instead.
const UNACCEPTABLE: f64 = 1e100;

/// Up to this order, `diffsol`'s own dense factorisation is the faster.
const MAX_UNBLOCKED: usize = 64;

/// The error within a step is measured at these fractions of it, since it may vanish at any one.
/// It may be this many tolerances, since the estimate has an error of its own.
const PROBES: [f64; 2] = [0.3, 0.7];
const MAX_ERROR_WITHIN: f64 = 2.0;

const COLLAPSE: &str = "the step size collapsed. The solution may blow up there.";
const TOO_MANY: &str = "it took max_num_steps steps. Raise that, unless the model chatters there.";
const NOT_FINITE: &str = "the state or its rate of change is not finite";

trait Storage: Matrix<T = f64, V: DefaultDenseMatrix> + 'static {
    fn numbers(vector: &Self::V) -> &[f64];
    fn numbers_mut(vector: &mut Self::V) -> &mut [f64];
    fn entries(&mut self) -> &mut [f64];
    fn structure(columns: &Pattern) -> Option<Self::Sparsity>;
}

type Dense = NalgebraMat<f64>;
type Sparse = FaerSparseMat<f64>;

impl Storage for Dense {
    fn numbers(vector: &NalgebraVec<f64>) -> &[f64] {
        vector.inner().as_slice()
    }

    fn numbers_mut(vector: &mut NalgebraVec<f64>) -> &mut [f64] {
        vector.inner_mut().as_mut_slice()
    }

    fn entries(&mut self) -> &mut [f64] {
        self.inner_mut().as_mut_slice()
    }

    fn structure(_: &Pattern) -> Option<Self::Sparsity> {
        None
    }
}

impl Storage for Sparse {
    fn numbers(vector: &FaerVec<f64>) -> &[f64] {
        vector.inner().col_as_slice(0)
    }

    fn numbers_mut(vector: &mut FaerVec<f64>) -> &mut [f64] {
        vector.inner_mut().col_as_slice_mut(0)
    }

    fn entries(&mut self) -> &mut [f64] {
        self.inner_mut()[0].val_mut()
    }

    fn structure(columns: &Pattern) -> Option<Self::Sparsity> {
        let (n, rows) = (columns.shape()[0], columns.columns().iter().map(|&row| row as usize));
        let starts = columns.starts().to_vec();
        Some(SymbolicSparseColMat::new_checked(n, n, starts, None, rows.collect()))
    }
}

/// The equations, and by its `part` any one of their functions.
struct Equations<'e, 'r, M: Storage> {
    run: &'e Run<'r>,
    start: &'e [f64],
    part: Part,
    context: M::C,
}

impl<M: Storage> Equations<'_, '_, M> {
    fn part(&self, part: Part) -> Self {
        Equations { part, context: self.context.clone(), ..*self }
    }

    fn structure(&self) -> Option<M::Sparsity> {
        M::structure(self.run.dynamics.matrices.as_ref()?.columns.as_ref()?)
    }

    fn slots(&self, matrix: usize) -> &[usize] {
        self.run.dynamics.matrices.as_ref().map_or(&[], |all| &all.slots[matrix])
    }
}

impl<M: Storage> Op for Equations<'_, '_, M> {
    type T = f64;
    type V = M::V;
    type M = M;
    type C = M::C;

    fn context(&self) -> &M::C {
        &self.context
    }

    fn nstates(&self) -> usize {
        self.start.len()
    }

    fn nout(&self) -> usize {
        match (self.part, self.run.dynamics.integrals()) {
            (Part::Integrand, count @ 1..) => count,
            _ => self.start.len(),
        }
    }

    fn nparams(&self) -> usize {
        0
    }
}

impl<M: Storage> NonLinearOp for Equations<'_, '_, M> {
    fn call_inplace(&self, x: &M::V, t: f64, y: &mut M::V) {
        let is_checked = self.run.dynamics.matrices.is_some() && matches!(self.part, Part::Rate);
        let (y, failed) = (M::numbers_mut(y), if is_checked { f64::NAN } else { UNACCEPTABLE });
        self.run.evaluate(self.part, t, M::numbers(x), failed, |k, value| y[k] = value);
    }
}

impl<M: Storage> NonLinearOpJacobian for Equations<'_, '_, M> {
    fn jac_mul_inplace(&self, x: &M::V, t: f64, v: &M::V, y: &mut M::V) {
        self.jacobian(x, t).gemv(1.0, v, 0.0, y);
    }

    fn jacobian_sparsity(&self) -> Option<M::Sparsity> {
        self.structure()
    }

    /// An infinite slope, as of a square root at zero, is left out: the matrix only guides Newton.
    fn jacobian_inplace(&self, x: &M::V, t: f64, matrix: &mut M) {
        let (entries, slots, calls) =
            (matrix.entries(), self.slots(0), self.run.finite_calls.get());
        self.run
            .evaluate(Part::Jacobian, t, M::numbers(x), 0.0, |k, value| entries[slots[k]] = value);
        self.run.finite_calls.set(calls);
    }
}

impl<M: Storage> LinearOp for Equations<'_, '_, M> {
    fn gemv_inplace(&self, x: &M::V, _: f64, beta: f64, y: &mut M::V) {
        let (x, matrices) = (M::numbers(x), self.run.dynamics.matrices.as_ref());
        let pattern = matrices.and_then(|all| all.mass.as_ref()).expect("there is a mass matrix");
        for (row, y) in M::numbers_mut(y).iter_mut().enumerate() {
            let terms = pattern.row(row).iter().zip(&self.run.mass[pattern.starts()[row]..]);
            let kept = if beta == 0.0 { 0.0 } else { beta * *y };
            *y = terms.fold(kept, |sum, (&column, mass)| sum + mass * x[column as usize]);
        }
    }

    fn matrix_inplace(&self, _: f64, matrix: &mut M) {
        let entries = matrix.entries();
        self.slots(1).iter().zip(&self.run.mass).for_each(|(&slot, &mass)| entries[slot] = mass);
    }

    fn sparsity(&self) -> Option<M::Sparsity> {
        self.structure()
    }
}

impl<M: Storage> ConstantOp for Equations<'_, '_, M> {
    fn call_inplace(&self, _: f64, y: &mut M::V) {
        M::numbers_mut(y).copy_from_slice(self.start);
    }
}

impl<M: Storage> OdeEquationsRef<'_> for Equations<'_, '_, M> {
    type Mass = Self;
    type Rhs = Self;
    type Root = Self;
    type Init = Self;
    type Out = Self;
    type Reset = Self;
}

impl<M: Storage> OdeEquations for Equations<'_, '_, M> {
    fn rhs(&self) -> Self {
        self.part(Part::Rate)
    }

    fn mass(&self) -> Option<Self> {
        self.run.dynamics.matrices.as_ref()?.mass.as_ref().map(|_| self.rhs())
    }

    fn out(&self) -> Option<Self> {
        (self.run.dynamics.integrals() > 0).then(|| self.part(Part::Integrand))
    }

    fn init(&self) -> Self {
        self.rhs()
    }

    fn set_params(&mut self, _: &M::V) {}

    fn get_params(&self, _: &mut M::V) {}
}

/// Our own factors of Newton's matrix. A sparse one's analysis outlives the solve, and a singular
/// one is no panic.
struct Factors<'e, 'r, M> {
    run: Option<&'e Run<'r>>,
    matrix: Option<M>,
    dense: RefCell<DenseLu>,
}

impl<M> Default for Factors<'_, '_, M> {
    fn default() -> Self {
        Factors { run: None, matrix: None, dense: RefCell::default() }
    }
}

impl<M: Storage> LinearSolver<M> for Factors<'_, '_, M> {
    fn set_sparsity<C: LaLinearOp<T = f64, V = M::V, M = M, C = M::C>>(&mut self, op: &C) {
        let context = op.context().clone();
        self.matrix = Some(M::new_from_sparsity(op.nrows(), op.ncols(), op.sparsity(), context));
    }

    fn set_linearisation<C: LaLinearOp<T = f64, V = M::V, M = M, C = M::C>>(&mut self, op: &C) {
        let (Some(run), Some(matrix)) = (self.run, &mut self.matrix) else { return };
        run.attempt(|| {
            op.matrix_inplace(matrix);
            match &mut *run.factors.borrow_mut() {
                Some(sparse) => sparse.factor(matrix.entries()).map(drop),
                None => self.dense.get_mut().factor(op.nrows(), matrix.entries()),
            }
        });
    }

    fn solve_in_place(&self, x: &mut M::V) -> Result<(), LaError> {
        let (run, x) = (self.run.expect("a method is never cloned"), M::numbers_mut(x));
        match &mut *run.factors.borrow_mut() {
            Some(sparse) => sparse.solve(x).map_err(|error| LaError::Other(error.to_string())),
            None if self.dense.borrow_mut().solve(x) => Ok(()),
            None => Err(LaError::Other("the matrix is singular".into())),
        }
    }

    fn solve_transpose_in_place(&self, _: &mut M::V) -> Result<(), LaError> {
        unreachable!("diffsol takes no derivatives for us")
    }
}

fn is_implicit_runge_kutta(method: Method) -> bool {
    matches!(method, Method::Esdirk34 | Method::TrBdf2)
}

struct Running<'p, 'e, 'r, M: Storage, S> {
    method: S,
    run: &'e Run<'r>,
    span: f64,
    creeping: usize,
    steps: u64,
    /// The shortest step since the Jacobian was renewed here.
    shortest: f64,
    /// What holds the states within a step to the tolerances, if the method does not, and the
    /// longest next step that it expects to pass.
    history: Option<(History, f64)>,
    /// As in [`Segment`], but only those that are still ahead.
    outputs: Option<&'p [f64]>,
    between: M::V,
}

impl<'p, 'e: 'p, 'r: 'e, M: Storage, S: OdeSolverMethod<'p, Equations<'e, 'r, M>>>
    Running<'p, 'e, 'r, M, S>
{
    /// Takes a step, again and shorter until the states within it meet the tolerances.
    fn dense_step(&mut self, history: &mut History, longest: &mut f64) -> Result<f64> {
        let before = self.method.state().t;
        history.push(before, M::numbers(self.method.state().y));
        // A step that is no longer than the last test allowed needs none, unless it has an output.
        let (wish, [origin, sign]) = (self.method.state().h, self.run.clock.get());
        if let Some(times) = &mut self.outputs {
            let elapsed = |time: &f64| sign * (time - origin);
            while times.first().is_some_and(|time| elapsed(time) <= before) {
                *times = &times[1..];
            }
            let is_read = times.first().is_some_and(|time| elapsed(time) < before + 1.01 * wish);
            if !is_read && wish < *longest {
                return self.plain_step(*longest);
            }
        }
        loop {
            let saved = self.method.state_clone();
            let (now, mut error) = (self.plain_step(*longest)?, 0f64);
            for time in PROBES.map(|fraction| before + fraction * (now - before)) {
                if now - before > 1e-10 * now
                    && self.method.interpolate_inplace(time, &mut self.between).is_ok()
                {
                    let (within, end) =
                        (M::numbers(&self.between), M::numbers(self.method.state().y));
                    let found =
                        history.error((time, within), (now, end), &self.run.dynamics.settings);
                    error = error.max(found / MAX_ERROR_WITHIN);
                }
            }
            *longest = (now - before) * (0.8 / error.cbrt()).max(0.2);
            if error <= 1.0 {
                return Ok(now);
            }
            self.method.set_state(saved);
            self.method.set_stop_time(self.span).map_err(|_| self.run.failure(before, COLLAPSE))?;
        }
    }

    fn plain_step(&mut self, longest: f64) -> Result<f64> {
        let (before, run) = (self.method.state().t, self.run);
        let stages = if run.dynamics.matrices.is_some() { 1 } else { 6 };
        let (settings, wish) = (&run.dynamics.settings, self.method.state().h);
        (self.steps, self.shortest) = (self.steps + 1, self.shortest.min(wish));
        if self.steps > settings.max_num_steps {
            return Err(run.failure(before, TOO_MANY));
        }
        if wish > MAX_GROWTH * self.shortest && stages == 1 {
            self.method.checkpoint();
            self.shortest = wish;
        }
        let is_far = self.span - before > 1.001 * settings.max_step_size;
        let stop = if is_far { before + settings.max_step_size } else { self.span };
        if settings.max_step_size < self.span {
            self.method.set_stop_time(stop).map_err(|_| run.failure(before, COLLAPSE))?;
        }
        // `diffsol` keeps the factors for the step that it had planned. With those of a longer step,
        // Newton's corrections and the error estimate both seem tiny.
        let step = self.method.state().h.min(longest);
        let is_cut = step == longest || (before > 0.0 && before + 1.001 * step >= stop);
        if is_cut && is_implicit_runge_kutta(settings.method) {
            let mut state = self.method.state_clone();
            *state.as_mut().h = step;
            self.method.set_state(state);
        }
        let outcome = self.method.step();
        let (state, is_finite) = (self.method.state(), run.finite_calls.get() >= stages);
        let is_finite = is_finite && arbelos_sparse::is_finite(M::numbers(state.y));
        self.creeping =
            if state.t - before > 8.0 * f64::EPSILON * before { 0 } else { self.creeping + 1 };
        match outcome {
            _ if !is_finite => Err(run.failure(before, NOT_FINITE)),
            Ok(OdeSolverStopReason::TstopReached) => Ok(stop),
            Ok(_) if self.creeping < MAX_CREEPING_STEPS => Ok(state.t),
            _ => Err(run.failure(before, COLLAPSE)),
        }
    }
}

impl<'p, 'e: 'p, 'r: 'e, M: Storage, S: OdeSolverMethod<'p, Equations<'e, 'r, M>>> Stepper
    for Running<'p, 'e, 'r, M, S>
{
    fn step(&mut self) -> Result<f64> {
        let Some((mut history, mut longest)) = self.history.take() else {
            return self.plain_step(f64::INFINITY);
        };
        let now = self.dense_step(&mut history, &mut longest);
        self.history = Some((history, longest));
        now
    }

    fn state(&mut self, time: f64) -> &[f64] {
        let is_between = time < self.method.state().t
            && self.method.interpolate_inplace(time, &mut self.between).is_ok();
        M::numbers(if is_between { &self.between } else { self.method.state().y })
    }

    fn integrals(&self) -> &[f64] {
        M::numbers(self.method.state().g)
    }
}

type Made<T> = Result<T, DiffsolError>;

fn problem<'e, 'r, M: Storage>(
    run: &'e Run<'r>,
    segment: &Segment<'e>,
) -> Made<OdeSolverProblem<Equations<'e, 'r, M>>> {
    let (settings, integrals) = (&run.dynamics.settings, run.dynamics.integrals());
    let mut builder =
        OdeBuilder::<M>::new().rtol(settings.rtol).atol(settings.atol.iter().copied());
    if integrals > 0 {
        let atol = settings.atol.iter().copied().fold(f64::INFINITY, f64::min);
        builder =
            builder.integrate_out(true).out_rtol(settings.rtol).out_atol(vec![atol; integrals]);
    }
    let equations =
        Equations { run, start: segment.state, part: Part::Integrand, context: M::C::default() };
    let mut problem = builder.build_from_eqn(equations)?;
    // A step is shortened for as long as that changes anything, and a run takes as many as it needs.
    let options = &mut problem.ode_options;
    (options.max_number_timesteps, options.min_timestep) = (usize::MAX, 1e-290);
    (options.max_error_test_failures, options.max_nonlinear_solver_failures) = (1000, 600);
    Ok(problem)
}

fn start<M: Storage, S: OdeSolverState<M::V>>(
    problem: &OdeSolverProblem<Equations<M>>,
    segment: &Segment,
    order: usize,
) -> Made<S> {
    let (mut state, sign) = (S::new_without_initialise(problem)?, problem.eqn.run.clock.get()[1]);
    let mut parts = state.as_mut();
    for (to, slope) in M::numbers_mut(parts.dy).iter_mut().zip(segment.slope) {
        *to = sign * slope;
    }
    parts.set_step_size(1.0, &problem.atol, problem.rtol, &problem.eqn, order);
    let guess = if *parts.h > 0.0 { *parts.h } else { 1e-6 * segment.span };
    *parts.h = guess.min(segment.first_step).min(segment.span);
    Ok(state)
}

fn go<'p, 'e: 'p, 'r: 'e, M: Storage>(
    mut method: impl OdeSolverMethod<'p, Equations<'e, 'r, M>>,
    segment: &Segment<'p>,
    drive: Drive,
) -> Made<Result<()>> {
    method.set_stop_time(segment.span)?;
    let (run, between) = (method.problem().eqn.run, method.state().y.clone());
    let is_checked = segment.is_dense && is_implicit_runge_kutta(run.dynamics.settings.method);
    Ok(drive(&mut Running {
        method,
        run,
        span: segment.span,
        creeping: 0,
        steps: segment.steps_taken,
        history: is_checked.then(|| (History::default(), f64::INFINITY)),
        shortest: f64::INFINITY,
        between,
        outputs: segment.outputs,
    }))
}

/// The integrator whose methods are those of `diffsol`.
pub struct Diffsol;

impl Integrator for Diffsol {
    fn integrate(run: &Run, segment: &Segment, drive: Drive) -> Result<()> {
        if !(largest(segment.state) + largest(segment.slope)).is_finite() {
            let doubt = if run.mass.is_empty() { "" } else { ", or the index is above 1" };
            return Err(run.failure(0.0, &format!("{NOT_FINITE}{doubt}")));
        }
        macro_rules! implicit {
            ($storage:ty, $solver:expr, $tableau:expr) => {{
                let problem = problem::<$storage>(run, segment)?;
                match $tableau {
                    None => {
                        let state: BdfState<_> = start(&problem, segment, 1)?;
                        go(Bdf::<_, _>::new(&problem, state, $solver)?, segment, drive)
                    }
                    Some(tableau) => {
                        let state: RkState<_> = start(&problem, segment, tableau.order())?;
                        go(Sdirk::<_, _>::new(&problem, state, tableau, $solver)?, segment, drive)
                    }
                }
            }};
        }
        let tableau = match run.dynamics.settings.method {
            Method::Bdf => None,
            Method::Tsit45 => Some(Tableau::<f64>::tsit45()),
            Method::Esdirk34 => Some(Tableau::esdirk34()),
            Method::TrBdf2 => Some(Tableau::tr_bdf2()),
            other => fail!(Value, "diffsol has no method {other:?}"),
        };
        let mut started = || match (&run.dynamics.matrices, tableau) {
            (None, Some(tableau)) => {
                let problem = problem::<Dense>(run, segment)?;
                let state: RkState<_> = start(&problem, segment, tableau.order())?;
                go(ExplicitRk::<_>::new(&problem, state, tableau)?, segment, drive)
            }
            (Some(all), tableau) if all.columns.is_some() => {
                implicit!(Sparse, Factors { run: Some(run), ..Factors::default() }, tableau)
            }
            (_, tableau) if segment.state.len() > MAX_UNBLOCKED => {
                implicit!(Dense, Factors { run: Some(run), ..Factors::default() }, tableau)
            }
            (_, tableau) => implicit!(Dense, NalgebraLU::default(), tableau),
        };
        started().unwrap_or_else(|error| Err(run.failure(0.0, &error.to_string())))
    }
}
