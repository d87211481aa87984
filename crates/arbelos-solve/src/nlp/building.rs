//! From an objective and constraints to the programs that a solver calls, or from the disk cache.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use arbelos_array::tensor::{Tensor, grad, jvp};
use arbelos_array::{
    Pattern, Saved, Spec, Traced, TracedArray, close, sparse_hessian, specs, trace,
};
use arbelos_ir::archive::{Archive, Cache, Kind, encode};
use arbelos_ir::sync::{get_or_make, lock};
use arbelos_ir::{Result, fail};

use super::{Optimality, Problem, SavedProblem, Sparsity};
use crate::algebra::{call, flat, real, sparse_jac};
use crate::program::ModelFunction;

/// The choices that are made when a problem is built.
#[derive(Clone, Default)]
pub struct Settings {
    /// Whether the objective is to be maximised.
    pub maximize: bool,
    /// The pattern of the constraints' Jacobian.
    pub jacobian: Sparsity,
    /// The pattern of the Lagrangian's Hessian.
    pub hessian: Sparsity,
    /// Where built problems are kept, with the kinds of solver that a model may hold.
    pub cache: Option<(Cache, &'static [&'static [Kind]])>,
}

/// The size of a problem, and where the time of building it has gone so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct BuildStatistics {
    /// The number of variables.
    pub variables: usize,
    /// The number of constraints.
    pub constraints: usize,
    /// The entries in the Jacobian's pattern.
    pub jacobian_entries: usize,
    /// Those in the Hessian's lower triangle, once a solve has needed it.
    pub hessian_entries: Option<usize>,
    /// Running the user's functions.
    pub trace_seconds: f64,
    /// Deriving the gradient, the Jacobian and the Hessian, with their patterns.
    pub derive_seconds: f64,
    /// Optimising the programs and making their machine code, which the first solve does.
    pub compile_seconds: f64,
    /// Looking in the disk cache, and reading or writing the entry.
    pub cache_seconds: f64,
    /// Whether the derivatives came from the disk cache.
    pub is_cached: bool,
}

impl Optimality {
    fn params(&self) -> &[Spec] {
        &self.objective.inputs()[1..]
    }

    /// The exact products with a vector of the derivatives whose entries the user listed.
    fn products(&self, [m, n]: [usize; 2], settings: &Settings) -> Result<Option<ModelFunction>> {
        let [of_jacobian, of_hessian] =
            [&settings.jacobian, &settings.hessian].map(|own| matches!(own, Sparsity::Entries(_)));
        if !of_jacobian && !of_hessian {
            return Ok(None);
        }
        let variables = [real(&[n]), real(&[m]), real(&[n])];
        let program = ModelFunction::trace(&variables, self.params(), |[x, lam, v], params| {
            let product = |is_wanted: bool, f: &dyn Fn(&Tensor) -> Tensor| {
                if is_wanted { jvp(f)(&x, &v) } else { Tensor::zeros(&[0]) }
            };
            Ok([
                product(of_jacobian, &|x| call(&self.constraints, &[x], params)),
                product(of_hessian, &grad(|x| self.lagrangian(x, &lam, params))),
            ])
        });
        program.map(Some)
    }
}

impl Problem {
    /// Traces two functions of a vector of `variables` and of `args`. What they capture comes back,
    /// and follows `args` among the parameters.
    pub fn new(
        settings: &Settings,
        variables: usize,
        args: &[Spec],
        objective: impl FnOnce(Vec<TracedArray>) -> Result<TracedArray>,
        constraints: impl FnOnce(Vec<TracedArray>) -> Result<TracedArray>,
    ) -> Result<(Arc<Problem>, Vec<TracedArray>)> {
        if variables == 0 {
            fail!(Value, "the problem has no variables");
        }
        let (inputs, started) = ([&[real(&[variables])], args].concat(), Instant::now());
        let objective = trace(&inputs, |args| match objective(args)? {
            value if value.size() == 1 => {
                let value = flat(&value.into()).reshape(&[]);
                Ok(vec![if settings.maximize { -value } else { value }.into_array()?])
            }
            value => fail!(Signature, "the objective must return one number, not {}", value.spec()),
        })?;
        let constraints =
            trace(&inputs, |args| Ok(vec![flat(&constraints(args).into()).into_array()?]))?;
        let (objective, constraints) =
            (objective.with_switches_lifted()?, constraints.with_switches_lifted()?);
        let (closed, captured) = close(&[&objective, &constraints])?;
        let [objective, constraints]: [Traced; 2] = [closed[0].clone(), closed[1].clone()];
        let (model, trace_seconds) =
            (Optimality { objective, constraints }, started.elapsed().as_secs_f64());
        let params = [args, &specs(&captured)].concat();
        let derive = || Problem::derive(&model, &params, settings);
        let problem = match &settings.cache {
            Some(cache) => Problem::cached(cache, &model, settings, derive)?,
            None => derive()?,
        };
        lock(&problem.statistics).trace_seconds = trace_seconds;
        Ok((problem, captured))
    }

    /// The key is the traced model with its constants, the settings, and this build of the compiler.
    /// Those are all that an entry is made from, so none can be stale.
    fn cached(
        (cache, kinds): &(Cache, &[&[Kind]]),
        model: &Optimality,
        settings: &Settings,
        derive: impl Fn() -> Result<Arc<Problem>>,
    ) -> Result<Arc<Problem>> {
        let (started, build) =
            (Instant::now(), [env!("CARGO_PKG_VERSION"), env!("ARBELOS_SOURCE_HASH")]);
        let key = (build, model, settings.maximize, &settings.jacobian, &settings.hessian);
        // A model that calls back into its user's language has no bytes to know it by.
        let Ok(key) = encode("key", &key) else { return derive() };
        let mut made = None;
        let entry = cache.get_or_make(&key, || {
            let subject = SavedProblem(made.insert(derive()).clone()?);
            Saved { subject, interface: String::new(), arrays: Vec::new() }.encode()
        });
        let load = || Saved::<SavedProblem>::load(&Archive::open(&entry?)?, kinds);
        let (problem, is_cached) = match made {
            Some(problem) => (problem?, false),
            None => match load() {
                Ok(saved) => (saved.subject.0, true),
                Err(_) => (derive()?, false),
            },
        };
        let mut statistics = lock(&problem.statistics);
        statistics.cache_seconds = started.elapsed().as_secs_f64() - statistics.derive_seconds;
        statistics.is_cached = is_cached;
        drop(statistics);
        Ok(problem)
    }

    fn derive(model: &Optimality, params: &[Spec], settings: &Settings) -> Result<Arc<Problem>> {
        let (Optimality { objective: f, constraints: g }, started) = (model, Instant::now());
        let shape @ [_, n] = [g.outputs()[0].size(), f.inputs()[0].size()];
        let (x, given) = ([real(&[n])], settings.jacobian.pattern(shape, false)?);
        let objective = ModelFunction::trace(&x, params, |[x], p| Ok(call(f, &[&x], p)))?;
        let gradient =
            ModelFunction::trace(&x, params, |[x], p| Ok(grad(|x| call(f, &[x], p))(&x)))?;
        let constraints = ModelFunction::trace(&x, params, |[x], p| Ok(call(g, &[&x], p)))?;
        let (slopes, jacobian) = ModelFunction::of_matrix(&x, params, |[x], p| {
            sparse_jac(&x, given.as_ref(), |x| call(g, &[x], p))
        })?;
        let products = model.products(shape, settings)?;
        let derive_seconds = started.elapsed().as_secs_f64();
        Ok(Arc::new(Problem {
            optimality: model.clone(),
            programs: [objective, gradient, constraints, slopes],
            jacobian,
            hessian: OnceLock::new(),
            given_hessian: settings.hessian.pattern([n, n], true)?,
            products,
            maximize: settings.maximize,
            blocks: OnceLock::new(),
            statistics: Mutex::new(BuildStatistics { derive_seconds, ..Default::default() }),
            analyses: Mutex::default(),
            has_room: Default::default(),
        }))
    }

    pub(super) fn hessian(&self) -> Result<&(ModelFunction, Arc<Pattern>)> {
        get_or_make(&self.hessian, || self.derive_hessian())
    }

    fn derive_hessian(&self) -> Result<(ModelFunction, Arc<Pattern>)> {
        let ([m, n], started) = (self.jacobian.shape(), Instant::now());
        let Optimality { objective, constraints } = &self.optimality;
        let variables = [real(&[n]), real(&[]), real(&[m])];
        let found = ModelFunction::of_matrix(&variables, self.params(), |[x, factor, lam], p| {
            sparse_hessian(x.array()?, self.given_hessian.as_ref(), |x| {
                let x = Tensor::from(x);
                let weighted = (lam * call(constraints, &[&x], p)).sum();
                (factor * call(objective, &[&x], p) + weighted).into_array()
            })
        })?;
        lock(&self.statistics).derive_seconds += started.elapsed().as_secs_f64();
        Ok(found)
    }

    /// The size of the problem, and the time that building it has taken.
    pub fn statistics(&self) -> BuildStatistics {
        let [constraints, variables] = self.jacobian.shape();
        BuildStatistics {
            variables,
            constraints,
            jacobian_entries: self.jacobian.columns().len(),
            hessian_entries: self.hessian.get().map(|hessian| hessian.1.columns().len()),
            ..*lock(&self.statistics)
        }
    }
}
