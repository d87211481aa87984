//! Minimisation, fitting and roots. The unknowns of a minimisation or a fit are one vector.
//!
//! ```
//! use arbelos::optimize::{Ipopt, Problem};
//!
//! // The point of a circle that is nearest to `p`.
//! let problem = Problem::new(
//!     &[1.0, 1.0],
//!     [[3.0, 4.0].into()],
//!     |x, [p]| (x - p).square().sum(),
//!     |x, _| x.square().sum() - 1.0,
//! )?;
//! let end = problem.request().args([[0.0, 2.0].into()]).solve(&Ipopt::embedded())?;
//! assert!(end.status.is_success() && (end.x[1] - 1.0).abs() < 1e-8);
//! # Ok::<(), arbelos::Error>(())
//! ```

mod builder;

use std::path::Path;
use std::sync::Arc;

use arbelos_array::tensor::{located, wrap};
use arbelos_array::{Saved, TracedArray};
use arbelos_ir::archive::{Archive, read_file, write_file};
use arbelos_ir::{Result, fail};
pub use arbelos_native::{Ipopt, OptionValue, Quadratic};
pub use arbelos_solve::Newton;
use arbelos_solve::least_squares::LeastSquares;
pub use arbelos_solve::least_squares::{Fit, Progress, Stop, Tolerances};
use arbelos_solve::nlp::{self, Monitor, SavedProblem, Settings, TracedRequest};
pub use arbelos_solve::nlp::{
    BuildStatistics, Iterate, Solution, Sparsity, Statistics, Status, Timing,
};
pub use builder::ProblemBuilder;

use crate::{Array, Tensor};

mod sealed {
    pub trait Solver: arbelos_solve::nlp::NlpSolver + Clone + 'static {}
    impl Solver for super::Ipopt {}
    impl Solver for super::Quadratic {}
}

/// [`Ipopt`] or [`Quadratic`].
pub trait Solver: sealed::Solver {}

impl<T: sealed::Solver> Solver for T {}

const FREE: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

/// A bound for each of `len` elements, from one for all or from those.
fn spread(bound: &[f64], len: usize) -> Vec<f64> {
    if let [all] = bound { vec![*all; len] } else { bound.to_vec() }
}

fn check_closed(captured: &[TracedArray]) -> Result<()> {
    if !captured.is_empty() {
        fail!(
            Trace,
            "a problem that is solved now reads a tensor of a function. Pass it as an argument."
        );
    }
    Ok(())
}

/// An objective and constraints with `N` further arguments, compiled once. Threads may share it.
pub struct Problem<const N: usize> {
    inner: Arc<nlp::Problem>,
    start: Vec<f64>,
    args: [Array; N],
}

impl<const N: usize> Problem<N> {
    /// Traces both functions. `start` and `args` give the shapes, and are the defaults of a request.
    /// For no constraints, return `Tensor::zeros(&[0])`.
    pub fn new(
        start: &[f64],
        args: [Array; N],
        objective: impl FnOnce(&Tensor, [Tensor; N]) -> Tensor,
        constraints: impl FnOnce(&Tensor, [Tensor; N]) -> Tensor,
    ) -> Result<Problem<N>> {
        let (inner, captured) = nlp::Problem::new(
            &Settings::default(),
            start.len(),
            &args.each_ref().map(|arg| arg.spec.clone()),
            |all| objective(&wrap(Ok(&all)), wrap(Ok(&all[1..]))).into_array(),
            |all| constraints(&wrap(Ok(&all)), wrap(Ok(&all[1..]))).into_array(),
        )?;
        check_closed(&captured)?;
        Ok(Problem { inner, start: start.to_vec(), args })
    }

    /// For a problem that maximises, has no objective, has several constraints or has settings.
    pub fn builder<'f>(start: &[f64], args: [Array; N]) -> ProblemBuilder<'f, N> {
        ProblemBuilder::new(start, args)
    }

    /// The size of the problem, and the time that building it has taken.
    pub fn statistics(&self) -> BuildStatistics {
        self.inner.statistics()
    }

    /// A solution's `constraints` or `lam_g` as one array for each constraint, in its shape.
    pub fn by_constraint(&self, mut values: &[f64]) -> Result<Vec<Array>> {
        let whole = [vec![self.inner.jacobian_pattern().shape()[0]]];
        if values.len() != whole[0][0] {
            fail!(Signature, "the constraints have {} elements, not {}", whole[0][0], values.len());
        }
        let next = |shape: &Vec<usize>| {
            let len = shape.iter().product::<usize>();
            Array::new(shape, values.split_off(..len).unwrap_or_default())
        };
        self.inner.blocks().map_or(&whole[..], |blocks| &blocks.shapes).iter().map(next).collect()
    }

    /// Writes the problem to a file, with its derivatives, their sparsity and its defaults.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let arrays = [Array::from(&self.start[..])].into_iter().chain(self.args.clone());
        let arrays = arrays.map(|array| (array.spec, array.data)).collect();
        let saved =
            Saved { subject: SavedProblem(self.inner.clone()), interface: String::new(), arrays };
        write_file(path.as_ref(), &saved.encode()?)
    }

    /// A problem that was saved from Rust or from Python, where the leaves of `args` are its arguments.
    pub fn load(path: impl AsRef<Path>) -> Result<Problem<N>> {
        let Saved { subject: SavedProblem(inner), arrays, .. } =
            Saved::load(&Archive::open(&read_file(path.as_ref())?)?, arbelos_native::KINDS)?;
        let count = inner.params().len();
        let mut arrays = arrays.into_iter().map(|(spec, data)| Array { spec, data });
        match (arrays.next(), <[Array; N]>::try_from(Vec::from_iter(arrays.take(count)))) {
            (Some(start), Ok(args)) => Ok(Problem { inner, start: start.to_vec()?, args }),
            _ => fail!(Signature, "the saved problem has {count} arguments, not {N}"),
        }
    }

    /// A request with free variables, and constraints that have their own bounds or must be zero.
    pub fn request(&self) -> Request<'_, N> {
        Request {
            problem: &self.inner,
            start: &self.start,
            args: self.args.clone(),
            bounds: [&FREE[..1], &FREE[1..]],
            constraint_bounds: match self.inner.blocks() {
                Some(blocks) => blocks.bounds.each_ref().map(Vec::as_slice),
                None => [&[0.0]; 2],
            },
            multipliers: None,
            monitor: None,
        }
    }
}

type Watcher<'w> = dyn FnMut(&Iterate) -> Result<bool> + 'w;

/// One solve of a [`Problem`]. A bound of one number holds for all elements.
#[must_use]
pub struct Request<'r, const N: usize> {
    problem: &'r Arc<nlp::Problem>,
    start: &'r [f64],
    args: [Array; N],
    bounds: [&'r [f64]; 2],
    constraint_bounds: [&'r [f64]; 2],
    multipliers: Option<[&'r [f64]; 2]>,
    monitor: Option<Box<Watcher<'r>>>,
}

impl<'r, const N: usize> Request<'r, N> {
    /// From another first guess.
    pub fn start(self, start: &'r [f64]) -> Self {
        Request { start, ..self }
    }

    /// With other arguments, of the same shapes and types.
    pub fn args(self, args: [Array; N]) -> Self {
        Request { args, ..self }
    }

    /// With bounds on the variables.
    pub fn bounds(self, lower: &'r [f64], upper: &'r [f64]) -> Self {
        Request { bounds: [lower, upper], ..self }
    }

    /// With other bounds on the constraints.
    pub fn constraint_bounds(self, lower: &'r [f64], upper: &'r [f64]) -> Self {
        Request { constraint_bounds: [lower, upper], ..self }
    }

    /// From an earlier solution, with its multipliers.
    pub fn warm_start(self, earlier: &'r Solution) -> Self {
        Request { start: &earlier.x, multipliers: Some([&earlier.lam_g, &earlier.lam_x]), ..self }
    }

    /// With a function that sees each of Ipopt's iterates, and returns whether to go on.
    pub fn monitor(self, monitor: impl FnMut(&Iterate) -> Result<bool> + 'r) -> Self {
        Request { monitor: Some(Box::new(monitor)), ..self }
    }

    /// Runs the solve. Look at the solution's status.
    pub fn solve(mut self, solver: &impl Solver) -> Result<Solution> {
        let expected = self.problem.params().iter().map(|spec| (&spec.shape, spec.dtype));
        if !self.args.iter().map(|arg| (&arg.spec.shape, arg.spec.dtype)).eq(expected) {
            fail!(Signature, "the arguments are not like those that the problem was made for");
        }
        let [m, n] = self.problem.jacobian_pattern().shape();
        let (bounds, limits) =
            (self.bounds.map(|x| spread(x, n)), self.constraint_bounds.map(|x| spread(x, m)));
        let request = nlp::Request {
            start: self.start,
            params: &self.args.map(|arg| arg.data),
            bounds: [&bounds[0], &bounds[1]],
            constraint_bounds: [&limits[0], &limits[1]],
            multipliers: self.multipliers,
        };
        let monitor = self.monitor.as_mut().map(|monitor| monitor as Monitor);
        self.problem.solve(solver, &request, monitor, &|| Ok(()))
    }
}

fn both(bounds: [Tensor; 2]) -> Result<[TracedArray; 2]> {
    let [lower, upper] = bounds;
    Ok([lower.into_array()?, upper.into_array()?])
}

/// No bounds.
pub fn free() -> [Tensor; 2] {
    FREE.map(Tensor::from)
}

/// The least point of `objective` within `bounds`, with `constraints` within theirs, as a step of a
/// compiled function. It has derivatives in all but `start`. A failed solve is an error of the call.
#[track_caller]
pub fn minimize(
    solver: &impl Solver,
    start: &Tensor,
    (objective, bounds): (impl FnOnce(&Tensor) -> Tensor, [Tensor; 2]),
    (constraints, constraint_bounds): (impl FnOnce(&Tensor) -> Tensor, [Tensor; 2]),
) -> Tensor {
    let record = || {
        let start = start.array()?.clone();
        let (problem, params) = nlp::Problem::new(
            &Settings::default(),
            start.size(),
            &[],
            |x| objective(&wrap(Ok(x))).into_array(),
            |x| constraints(&wrap(Ok(x))).into_array(),
        )?;
        let (bounds, constraint_bounds) = (both(bounds)?, both(constraint_bounds)?);
        let request = TracedRequest { start, params, bounds, constraint_bounds, multipliers: None };
        problem.record(Arc::new(solver.clone()), request, true)?.x.into_array()
    };
    located(record()).into()
}

/// Minimises half the sum of squares of `residuals` now. Look at why it stopped.
pub fn fit(
    tolerances: Tolerances,
    start: &[f64],
    bounds: Option<[&[f64]; 2]>,
    residuals: impl FnOnce(&Tensor) -> Tensor,
) -> Result<Fit> {
    let (problem, captured) =
        LeastSquares::new(start.len(), |x| residuals(&x.into()).into_array())?;
    check_closed(&captured)?;
    let [lower, upper] =
        bounds.unwrap_or([&FREE[..1], &FREE[1..]]).map(|bound| spread(bound, start.len()));
    problem.fit(tolerances, [start, &lower, &upper], &[], &|| Ok(()))
}

/// As [`fit`], as a step of a compiled function. A failed fit is an error of the call.
#[track_caller]
pub fn least_squares(
    tolerances: Tolerances,
    start: &Tensor,
    bounds: [Tensor; 2],
    residuals: impl FnOnce(&Tensor) -> Tensor,
) -> Tensor {
    let record = || {
        let (start, [lower, upper]) = (start.array()?, both(bounds)?);
        let (problem, params) =
            LeastSquares::new(start.size(), |x| residuals(&x.into()).into_array())?;
        problem.record(tolerances, [start, &lower, &upper], &params, true)?.x.into_array()
    };
    located(record()).into()
}

/// The `x` near `start`, and of its shape, at which `f` is zero. Finding none is an error of the call.
#[track_caller]
pub fn root(newton: Newton, start: &Tensor, f: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
    start.then(|_| arbelos_solve::root(newton, start, f)?.into_array())
}
