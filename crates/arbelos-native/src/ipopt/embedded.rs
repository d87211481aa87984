//! Driving POUNCE, the embedded implementation of Ipopt's algorithm.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use arbelos_ir::{Error, ErrorKind, Result, fail};
use arbelos_solve::nlp::{Attempt, Evaluator, Quantity, Solution, Status};
use arbelos_sparse::Analysis;
use pounce_rs::pounce_algorithm::alg_builder::{AlgorithmBuilder, LinearBackendFactory};
use pounce_rs::pounce_algorithm::application::{
    default_backend_factory, feral_config_from_options, ma57_config_from_options,
};
use pounce_rs::pounce_common::reg_options::RegisteredOptions;
use pounce_rs::pounce_restoration::resto_alg_builder::RestoAlgorithmBuilder;
use pounce_rs::pounce_restoration::resto_inner_solver::make_default_restoration_factory_provider;
use pounce_rs::{
    AlgorithmMode, BoundsInfo, IndexStyle, IpoptApplication, IpoptCq, IpoptData, IterStats,
    NlpInfo, SparsityRequest, StartingPoint, TNLP,
};

use super::linear::{Host, LinearSolver};
use super::link::{self, Link};
use super::{OptionValue, Options, multipliers};

/// Each of these has a failed solve start again unasked, beyond the user's limits.
pub(super) const RETRIES: [&str; 9] = [
    "mu_strategy_fallback",
    "dual_divergence_retry",
    "solve_quality_audit",
    "square_system_recovery",
    "feral_infeasibility_scaling_retry",
    "feral_increase_quality_retry",
    "infeasibility_mu_strategy_retry",
    "infeasibility_perturbed_start_retry",
    "infeasibility_saddle_escape_retry",
];

/// An application with its options. Registering and reading them takes as long as a small solve.
struct Prepared {
    application: IpoptApplication,
    /// The options that it has, and the algorithm that they give.
    configured: Option<(Options, AlgorithmBuilder)>,
}

thread_local! {
    static LAST: Cell<Option<Box<Prepared>>> = const { Cell::new(None) };
}

fn prepared() -> Box<Prepared> {
    LAST.take().unwrap_or_else(|| {
        Box::new(Prepared { application: IpoptApplication::new(), configured: None })
    })
}

/// The names, types and ranges of the options.
pub(super) fn registry() -> Rc<RegisteredOptions> {
    let prepared = prepared();
    let registry = prepared.application.registered_options().clone();
    LAST.set(Some(prepared));
    registry
}

/// A solve may leave options of its own behind, so they are set afresh for each.
fn set_options(application: &mut IpoptApplication, options: &Options) -> Result<()> {
    application.options_mut().clear();
    for (name, value) in options {
        let list = application.options_mut();
        let outcome = match value {
            // MUMPS is Ipopt's default, which many programs spell out. Ours takes its place.
            OptionValue::Text(text) if name == "linear_solver" && text == "mumps" => continue,
            OptionValue::Text(text) => list.set_string_value(name, text, true, false),
            OptionValue::Number(number) => list.set_numeric_value(name, *number, true, false),
            OptionValue::Integer(number) => list.set_integer_value(name, *number, true, false),
        };
        if let Err(error) = outcome {
            fail!(Value, "the option {name} was refused: {error}");
        }
    }
    Ok(())
}

/// Why an option that POUNCE would take in silence has no effect.
pub(super) fn refusal(name: &str, value: &OptionValue) -> Option<String> {
    const ABSENT: [&str; 10] =
        ["ma27", "ma57", "ma77", "ma86", "ma97", "hsllib", "mumps", "pardiso", "spral", "wsmp"];
    let solver = match value {
        OptionValue::Text(text) if name == "linear_solver" => {
            Some(&text[..]).filter(|text| !["mumps", "feral"].contains(text))
        }
        _ => ABSENT.into_iter().find(|solver| name.starts_with(solver)),
    }?;
    Some(format!("the embedded solver has no linear solver {solver}. Use libipopt with one."))
}

fn check_implemented(application: &IpoptApplication, options: &Options) -> Result<()> {
    let has_file = options.iter().any(|option| option.0 == "output_file");
    let solver = application.unimplemented_linear_solver();
    let refusal = solver
        .map(|name| format!("it has no linear solver {name}"))
        .or_else(|| application.unimplemented_option_refusal())
        .or_else(|| application.unimplemented_option_value_refusal())
        .or_else(|| application.unhonored_option_file_name())
        .or_else(|| has_file.then(|| "it writes no output_file".into()));
    if let Some(refusal) = refusal {
        fail!(Value, "the embedded solver refuses its options, which libipopt may take: {refusal}");
    }
    Ok(())
}

/// Whether an option chooses POUNCE's own linear solver.
fn asks_for_feral((name, value): &(String, OptionValue)) -> bool {
    (name.starts_with("feral_") && !RETRIES.contains(&&name[..])) || *value == "feral".into()
}

fn configure(
    Prepared { application, configured }: &mut Prepared,
    options: Options,
    host: Rc<dyn Host>,
) -> Result<()> {
    set_options(application, &options)?;
    let algorithm = match configured.take().filter(|(last, _)| *last == options) {
        Some((_, algorithm)) => algorithm,
        None => check_implemented(application, &options)
            .map(|()| application.algorithm_builder_from_options())?,
    };
    let feral = options.iter().any(asks_for_feral).then(|| {
        let mut feral = feral_config_from_options(application.options());
        // Left to itself, each linear solver would start a pool of threads.
        feral.parallel = Some(false);
        (feral, ma57_config_from_options(application.options(), ""))
    });
    *configured = Some((options, algorithm.clone()));
    let factory = move || -> LinearBackendFactory {
        let host = host.clone();
        match feral.clone() {
            Some((feral, ma57)) => default_backend_factory(feral, ma57),
            None => Box::new(move |_| Box::new(LinearSolver::new(host.clone()))),
        }
    };
    application.set_linear_backend_factory(factory());
    application.set_restoration_factory_provider(make_default_restoration_factory_provider(
        RestoAlgorithmBuilder::new(),
        algorithm,
        move || Box::new(factory.clone()),
    ));
    Ok(())
}

pub(super) fn solve(
    evaluator: &mut Evaluator,
    attempt: &Attempt,
    options: Options,
) -> Result<Solution> {
    let cannot_poll = options.iter().any(asks_for_feral);
    link::run(evaluator, attempt, cannot_poll, |link, attempt| run(link, attempt, options))
}

fn run(link: Link, attempt: &Attempt, options: Options) -> Result<Solution> {
    let [lam_g, lam_x, _] = multipliers(attempt);
    let found = [attempt.start.clone(), lam_g, lam_x];
    let model = Rc::new(RefCell::new(Model { link, attempt: attempt.clone(), found }));
    let mut prepared = prepared();
    configure(&mut prepared, options, model.clone())?;
    let status = Status::from_code(prepared.application.optimize_tnlp(model.clone()).as_int());
    let iterations = prepared.application.statistics().iteration_count.max(0) as usize;
    LAST.set(Some(prepared));
    let mut model = model.borrow_mut();
    model.link.close();
    Ok(Solution::new(std::mem::take(&mut model.found), status, iterations))
}

struct Model {
    link: Link,
    attempt: Attempt,
    found: [Vec<f64>; 3],
}

impl Model {
    /// The structure or the entries of a matrix. Only the entries need the `variables`.
    fn matrix(
        &mut self,
        own: Quantity,
        variables: Option<&[&[f64]]>,
        ask: SparsityRequest,
    ) -> bool {
        match ask {
            SparsityRequest::Structure { irow, jcol } => self.link.structure(own, irow, jcol),
            SparsityRequest::Values { values } => {
                variables.is_some_and(|all| self.link.evaluate(own, all, values))
            }
        }
    }
}

impl Host for RefCell<Model> {
    fn analysis(&self, n: usize, entries: Vec<[u32; 2]>) -> Result<Arc<Analysis>> {
        let found = self.borrow_mut().link.with(|evaluator| evaluator.analysis(n, entries));
        found.unwrap_or_else(|| Err(interrupted()))
    }

    fn poll(&self) -> Result<()> {
        let goes_on = self.borrow_mut().link.holds(|evaluator| evaluator.poll());
        if goes_on { Ok(()) } else { Err(interrupted()) }
    }

    fn abort(&self, error: Error) {
        self.borrow_mut().link.with(|evaluator| evaluator.abort(error));
    }
}

fn interrupted() -> Error {
    Error::new(ErrorKind::Interrupted, "the solve was interrupted")
}

impl TNLP for Model {
    fn get_nlp_info(&mut self) -> Option<NlpInfo> {
        let [m, n, entries, curvatures] = self.link.sizes()?.map(i32::try_from);
        Some(NlpInfo {
            n: n.ok()?,
            m: m.ok()?,
            nnz_jac_g: entries.ok()?,
            nnz_h_lag: curvatures.ok()?,
            index_style: IndexStyle::C,
        })
    }

    fn get_bounds_info(&mut self, bounds: BoundsInfo) -> bool {
        let wanted = [bounds.x_l, bounds.x_u, bounds.g_l, bounds.g_u];
        for (to, from) in wanted.into_iter().zip(&self.attempt.bounds) {
            to.copy_from_slice(from);
        }
        true
    }

    fn get_starting_point(&mut self, start: StartingPoint) -> bool {
        if start.init_x {
            start.x.copy_from_slice(&self.attempt.start);
        }
        if start.init_z || start.init_lambda {
            for (to, from) in
                [start.lambda, start.z_l, start.z_u].into_iter().zip(multipliers(&self.attempt))
            {
                to.iter_mut().zip(from).for_each(|(to, from)| *to = from);
            }
        }
        true
    }

    fn eval_f(&mut self, x: &[f64], _: bool) -> Option<f64> {
        let mut value = [0.0];
        self.link.evaluate(Quantity::Objective, &[x], &mut value).then_some(value[0])
    }

    fn eval_grad_f(&mut self, x: &[f64], _: bool, gradient: &mut [f64]) -> bool {
        self.link.evaluate(Quantity::Gradient, &[x], gradient)
    }

    fn eval_g(&mut self, x: &[f64], _: bool, values: &mut [f64]) -> bool {
        self.link.evaluate(Quantity::Constraints, &[x], values)
    }

    fn eval_jac_g(&mut self, x: Option<&[f64]>, _: bool, request: SparsityRequest) -> bool {
        self.matrix(Quantity::Jacobian, x.as_ref().map(std::slice::from_ref), request)
    }

    fn eval_h(
        &mut self,
        x: Option<&[f64]>,
        _: bool,
        factor: f64,
        lambda: Option<&[f64]>,
        _: bool,
        request: SparsityRequest,
    ) -> bool {
        let variables = [x.unwrap_or_default(), &[factor], lambda.unwrap_or_default()];
        self.matrix(Quantity::Hessian, x.and(Some(&variables[..])), request)
    }

    fn intermediate_callback(&mut self, stats: IterStats, _: &IpoptData, _: &IpoptCq) -> bool {
        let is_restoring = !matches!(stats.mode, AlgorithmMode::RegularMode);
        let measures = [stats.inf_du, stats.mu, stats.regularization_size];
        let iteration = stats.iter as usize;
        self.link.holds(|evaluator| evaluator.iterate(iteration, is_restoring, measures))
    }

    fn finalize_solution(&mut self, end: pounce_rs::Solution, _: &IpoptData, _: &IpoptCq) {
        let [x, lam_g, lam_x] = &mut self.found;
        x.iter_mut().zip(end.x).for_each(|(to, from)| *to = *from);
        lam_g.iter_mut().zip(end.lambda).for_each(|(to, from)| *to = *from);
        let prices = end.z_u.iter().zip(end.z_l).map(|(up, down)| up - down);
        lam_x.iter_mut().zip(prices).for_each(|(to, from)| *to = from);
    }
}
