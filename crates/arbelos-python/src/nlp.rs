//! Nonlinear programs over flat vectors. Trees and results are left to Python.

use std::path::PathBuf;
use std::sync::Arc;

use arbelos_array::{Spec, TracedArray};
use arbelos_ir::archive::{Cache, Entry};
use arbelos_ir::{Buffer, Poll, Result, fail};
use arbelos_native::{Ipopt, KINDS, OptionValue};
use arbelos_solve::nlp::{
    self, Attempt, Blocks, Evaluator, Iterate, Monitor, Quantity, Request, Settings, Solution,
    Sparsity, Status, Tolerances, TracedRequest,
};
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString};

use crate::Object;
use crate::errors::{Outcome, Returned, carry, raise};
use crate::ndarray::{Vector, from_buffer, from_pattern, vector};
use crate::operand::{Leaf, Operand, arrays, concrete};
use crate::signals::{detached, watching};
use crate::traced::Tracer;
use crate::transforms::{members, one, values};

/// The calls and the seconds of the whole solve, and then of each quantity.
type Timings = [(u64, f64); 6];

/// `x`, `lam_g`, `lam_x` and the constraints; the objective; the status, its message and whether it
/// is a success; the iterations; the timings.
type End<V> = ([V; 4], f64, (i32, String, bool), usize, Timings);

/// The numbers of variables, constraints and entries; the seconds of tracing, deriving, compiling
/// and the cache; whether the problem came from there.
type Build = (usize, usize, usize, Option<usize>, f64, f64, f64, f64, bool);

/// Whether a pattern is dense, or its rows and its columns.
#[derive(FromPyObject)]
enum GivenPattern {
    IsDense(bool),
    Entries(Vec<usize>, Vec<usize>),
}

impl From<GivenPattern> for Sparsity {
    fn from(given: GivenPattern) -> Sparsity {
        match given {
            GivenPattern::IsDense(false) => Sparsity::Detected,
            GivenPattern::IsDense(true) => Sparsity::Dense,
            GivenPattern::Entries(rows, columns) => {
                Sparsity::Entries(rows.into_iter().zip(columns).collect())
            }
        }
    }
}

/// Whether to maximise, the patterns of the Jacobian and the Hessian, and the cache's folder.
type GivenSettings = (bool, GivenPattern, GivenPattern, Option<PathBuf>);

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Solver(Arc<dyn nlp::NlpSolver>);

/// `x`, `lam_g` and `lam_x`; the status and its message; the iterations; the timings of the quantities.
type ForeignEnd = ([Vector; 3], i32, String, usize, [(u64, f64); 5]);

/// A Python function that makes one attempt. It takes the problem, its parameters, the start and the
/// four bounds, the units of those unless they are the user's, and the iterations so far.
struct Foreign(String, Py<PyAny>, Tolerances);

impl Entry for Foreign {
    fn save(&self) -> Result<u32> {
        fail!(
            File,
            "SciPy's method {} cannot be saved, since it is a Python callback.\nUse the method \"ipopt\".",
            self.0
        )
    }
}

impl nlp::NlpSolver for Foreign {
    fn describe(&self) -> String {
        format!("scipy {}", self.0)
    }

    fn solve(
        &self,
        problem: &Arc<nlp::Problem>,
        request: &Request,
        _: Option<Monitor>,
        poll: Poll,
    ) -> Result<Solution> {
        let mut run = |evaluator: &mut Evaluator, attempt: &Attempt| {
            let call = |py: Python| -> Outcome<ForeignEnd> {
                let param = |(spec, param): (&Spec, &Buffer)| from_buffer(py, spec, param.clone());
                let params = problem.params().iter().zip(request.params).map(param);
                let params: Vec<Object> = params.collect::<Outcome<_>>()?;
                let array = |numbers: &Vec<f64>| PyArray1::from_slice(py, numbers);
                let vectors: Vec<_> =
                    [&attempt.start].into_iter().chain(&attempt.bounds).map(array).collect();
                let units = (evaluator.units())
                    .map(|all| (all.objective, array(&all.variables), array(&all.constraints)));
                let problem = Problem { inner: problem.clone(), captured: Vec::new() };
                let args = (problem, params, vectors, units, attempt.iterations);
                Ok(self.1.bind(py).call1(args)?.extract()?)
            };
            let (vectors, status, message, iterations, runs) =
                Python::attach(|py| carry(|| call(py)))?;
            evaluator.count(runs);
            let vectors = vectors.map(|vector| vector.0);
            let mut end = Solution::new(vectors, Status::from_code(status), iterations);
            end.message = message;
            Ok(end)
        };
        let mut evaluator = Evaluator::new(problem, request, false, None, poll)?;
        let end = nlp::solve_checked(&mut evaluator, |_| self.2, &mut run)?;
        evaluator.finish(end)
    }
}

#[pymethods]
impl Solver {
    #[staticmethod]
    fn ipopt(is_library: bool, options: Vec<(String, Object)>) -> Outcome<Solver> {
        let mut solver = if is_library { Ipopt::library()? } else { Ipopt::embedded() };
        for (name, value) in options {
            let value: OptionValue = if let Ok(truth) = value.cast::<PyBool>() {
                truth.is_true().into()
            } else if let (false, Ok(number)) =
                (value.is_instance_of::<PyString>(), value.extract::<f64>())
            {
                number.into()
            } else {
                OptionValue::Text(value.str()?.extract()?)
            };
            solver = solver.option(&name, value)?;
        }
        Ok(Solver(Arc::new(solver)))
    }

    #[staticmethod]
    fn foreign(name: String, solve: Py<PyAny>, optimality: f64, violation: f64) -> Solver {
        let tolerances = Tolerances { optimality, violation, keeps_barrier: false };
        Solver(Arc::new(Foreign(name, solve, tolerances)))
    }

    /// A status in plain words.
    #[staticmethod]
    fn message(status: i32) -> &'static str {
        Status::from_code(status).message()
    }
}

/// The numbers in captured arrays, for a solve that runs now.
pub(crate) fn evaluated(captured: &[TracedArray]) -> Outcome<Vec<Buffer<'static>>> {
    let evaluate = |array: &TracedArray| match crate::region::evaluate(array)? {
        Some(numbers) => Ok(numbers),
        None => raise!(
            Trace,
            "a solve outside a compiled function reads a traced value.\nPass numbers instead."
        ),
    };
    captured.iter().map(evaluate).collect()
}

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Problem {
    pub inner: Arc<nlp::Problem>,
    pub captured: Vec<TracedArray>,
}

#[pymethods]
impl Problem {
    /// Both functions take a list of the variables and then of tracers for `args`.
    #[new]
    #[pyo3(signature = (variables, args, objective, constraints, settings=None))]
    fn new(
        variables: usize,
        args: Vec<Object>,
        objective: &Object,
        constraints: &Object,
        settings: Option<GivenSettings>,
    ) -> Outcome<Problem> {
        let args: Vec<Spec> =
            args.iter().map(|arg| Ok(Leaf::of(arg)?.spec())).collect::<Outcome<_>>()?;
        let settings = settings.map(|(maximize, jacobian, hessian, root)| Settings {
            maximize,
            jacobian: jacobian.into(),
            hessian: hessian.into(),
            cache: root.map(|root| (Cache::new(&root, "problems"), KINDS)),
        });
        let (inner, captured) = nlp::Problem::new(
            &settings.unwrap_or_default(),
            variables,
            &args,
            |args| one(objective, args),
            |args| one(constraints, args),
        )?;
        Ok(Problem { inner, captured })
    }

    /// The folder of the disk cache, unless the user names another.
    #[staticmethod]
    fn default_cache() -> Option<PathBuf> {
        Cache::default_root()
    }

    fn statistics(&self) -> Build {
        let all = self.inner.statistics();
        (
            all.variables,
            all.constraints,
            all.jacobian_entries,
            all.hessian_entries,
            all.trace_seconds,
            all.derive_seconds,
            all.compile_seconds,
            all.cache_seconds,
            all.is_cached,
        )
    }

    /// Whether `evaluate` gives the negative of the user's objective.
    fn is_maximized(&self) -> bool {
        self.inner.is_maximized()
    }

    /// Keeps the constraints' own shapes and bounds with the problem.
    fn set_blocks(&self, shapes: Vec<Vec<usize>>, lower: Vector, upper: Vector) -> Outcome<()> {
        Ok(self.inner.set_blocks(Blocks { shapes, bounds: [lower.0, upper.0] })?)
    }

    /// The bounds that `set_blocks` was given.
    fn constraint_bounds<'py>(&self, py: Python<'py>) -> Option<[Object<'py>; 2]> {
        Some(self.inner.blocks()?.bounds.clone().map(|bound| vector(py, bound)))
    }

    /// This problem without what it captured, and those arrays, which follow its parameters.
    fn released(&self) -> (Problem, Vec<Tracer>) {
        (Problem { inner: self.inner.clone(), captured: Vec::new() }, values(self.captured.clone()))
    }

    /// Where each row starts and the entries' columns, of the Jacobian or the Hessian's lower triangle.
    fn pattern<'py>(&self, py: Python<'py>, is_hessian: bool) -> Outcome<[Object<'py>; 2]> {
        let pattern =
            if is_hessian { self.inner.hessian_pattern()? } else { self.inner.jacobian_pattern() };
        Ok(from_pattern(py, pattern))
    }

    /// The objective, its gradient, the constraints, their Jacobian or the Hessian, by its number.
    fn evaluate<'py>(
        &self,
        py: Python<'py>,
        quantity: usize,
        variables: Vec<Vector>,
        params: Vec<Object>,
    ) -> Returned<'py> {
        use Quantity::*;
        let quantity = [Objective, Gradient, Constraints, Jacobian, Hessian][quantity.min(4)];
        let (params, variables) =
            (concrete(&params)?, variables.iter().map(|x| &x.0[..]).collect::<Vec<_>>());
        let params: Vec<Buffer> = params.iter().map(|param| param.buffer()).collect();
        Ok(vector(py, watching(|poll| self.inner.evaluate(quantity, &variables, &params, poll))?))
    }

    /// `vectors` are the start, the four bounds, and any multipliers. `monitor` takes the iteration,
    /// `x`, the objective, both infeasibilities and the barrier, and returns whether to go on.
    fn solve<'py>(
        &self,
        py: Python<'py>,
        solver: &Solver,
        params: Vec<Object>,
        vectors: Vec<Vector>,
        monitor: Option<Py<PyAny>>,
    ) -> Outcome<End<Object<'py>>> {
        let given = concrete(&params)?;
        let params: Vec<Buffer> =
            given.iter().map(|param| param.buffer()).chain(evaluated(&self.captured)?).collect();
        let at = |k: usize| vectors.get(k).map_or(&[][..], |vector| &vector.0);
        let request = Request {
            start: at(0),
            params: &params,
            bounds: [at(1), at(2)],
            constraint_bounds: [at(3), at(4)],
            multipliers: (vectors.len() > 5).then(|| [at(5), at(6)]),
        };
        let mut monitor = monitor.map(|monitor| {
            move |now: &Iterate| {
                let (primal, dual) = (now.primal_infeasibility, now.dual_infeasibility);
                let measures = (now.objective, primal, dual, now.barrier);
                Python::attach(|py| {
                    let args = (now.iteration, PyArray1::from_slice(py, now.x), measures);
                    carry(|| Ok(monitor.bind(py).call1(args)?.is_truthy()?))
                })
            }
        });
        let end = detached(py, |poll| {
            let monitor = monitor.as_mut().map(|monitor| monitor as Monitor);
            self.inner.solve(&*solver.0, &request, monitor, poll)
        })?;
        let all = end.statistics;
        let timings =
            [all.total, all.objective, all.gradient, all.constraints, all.jacobian, all.hessian];
        Ok((
            [end.x, end.lam_g, end.lam_x, end.constraints].map(|numbers| vector(py, numbers)),
            end.objective,
            (end.status.code(), end.message, end.status.is_success()),
            end.iterations,
            timings.map(|timing| (timing.calls, timing.seconds)),
        ))
    }

    /// As `solve`, in the open trace. Returns `x`, the objective, the constraints, `lam_g`, `lam_x`,
    /// the success, the status and the iterations.
    fn record(
        &self,
        solver: &Solver,
        params: Vec<Operand>,
        vectors: Vec<Operand>,
        must_succeed: bool,
    ) -> Outcome<Vec<Tracer>> {
        let mut vectors = arrays(vectors);
        let multipliers = vectors.split_off(vectors.len().min(5)).try_into().ok();
        let Ok([start, a, b, c, d]) = <[TracedArray; 5]>::try_from(vectors) else {
            raise!(Type, "expected a start and four bounds");
        };
        let params = [arrays(params), self.captured.clone()].concat();
        let request =
            TracedRequest { start, params, bounds: [a, b], constraint_bounds: [c, d], multipliers };
        members(&self.inner.record(solver.0.clone(), request, must_succeed)?)
    }
}
