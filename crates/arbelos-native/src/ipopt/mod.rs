//! Ipopt's algorithm and its options, on the embedded solver or on the real library.

mod embedded;
mod library;
mod linear;
mod link;

use std::sync::Arc;

use arbelos_ir::archive::{self, Entry, Kind};
use arbelos_ir::{Poll, Result, fail};
use arbelos_solve::nlp::{
    Attempt, Evaluator, Monitor, NlpSolver, Problem, Request, Solution, Status, Tolerances,
    solve_checked,
};
use library::Library;
use pounce_rs::pounce_common::reg_options::{OptionType, RegisteredOption, RegisteredOptions};
use serde::{Deserialize, Serialize};

/// The value of one of Ipopt's options.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OptionValue {
    /// A real number.
    Number(f64),
    /// A whole number.
    Integer(i32),
    /// One of an option's choices, or the name of a file.
    Text(String),
}

impl OptionValue {
    fn number(&self) -> Option<f64> {
        match *self {
            OptionValue::Number(number) => Some(number),
            OptionValue::Integer(number) => Some(number.into()),
            OptionValue::Text(_) => None,
        }
    }
}

impl From<f64> for OptionValue {
    fn from(number: f64) -> Self {
        OptionValue::Number(number)
    }
}

impl From<i32> for OptionValue {
    fn from(number: i32) -> Self {
        OptionValue::Integer(number)
    }
}

impl From<&str> for OptionValue {
    fn from(text: &str) -> Self {
        OptionValue::Text(text.into())
    }
}

impl From<bool> for OptionValue {
    fn from(holds: bool) -> Self {
        if holds { "yes" } else { "no" }.into()
    }
}

/// An attempt in new units starts near to a solution, so it takes few iterations or never ends.
const MIN_RESCALED_ITERATIONS: usize = 200;

type Options = Vec<(String, OptionValue)>;

/// Ipopt's algorithm, with options that have been checked.
#[derive(Clone)]
pub struct Ipopt {
    library: Option<&'static Library>,
    options: Options,
}

fn edit_distance(first: &str, second: &str) -> usize {
    let mut row: Vec<usize> = (0..=second.len()).collect();
    for a in first.bytes() {
        let mut corner = row[0];
        row[0] += 1;
        for (k, b) in second.bytes().enumerate() {
            let least = (corner + usize::from(a != b)).min(row[k].min(row[k + 1]) + 1);
            corner = std::mem::replace(&mut row[k + 1], least);
        }
    }
    row[second.len()]
}

fn unknown<T>(name: &str, registry: &RegisteredOptions) -> Result<T> {
    let mut names: Vec<String> =
        registry.registered_options_in_order().iter().map(|known| known.name.clone()).collect();
    let short: String = name.chars().take(60).collect();
    names.sort_by_cached_key(|known| edit_distance(&short, known));
    fail!(
        Value,
        "Ipopt has no option {name:?}. The nearest names are {}; others in common use are tol, \
         max_iter, print_level, mu_strategy and hessian_approximation.",
        names[..3].join(", ")
    )
}

/// The value in the type that the option has.
fn checked(option: &RegisteredOption, value: OptionValue) -> Result<OptionValue> {
    let number = value.number().unwrap_or(f64::NAN);
    let expected = match (option.option_type, &value) {
        (OptionType::OT_String, OptionValue::Text(text))
            if option.is_valid_string(text) && !text.contains('\0') =>
        {
            let canonical = option.canonical_string(text).filter(|&own| own != "*");
            return Ok(canonical.unwrap_or(text).into());
        }
        (OptionType::OT_String, _) => {
            let choices: Vec<&str> =
                option.valid_strings.iter().map(|entry| &*entry.value).collect();
            format!("one of {}", choices.join(", "))
        }
        (OptionType::OT_Integer, _)
            if f64::from(number as i32) == number && option.is_valid_integer(number as i32) =>
        {
            return Ok((number as i32).into());
        }
        (OptionType::OT_Number, _) if !number.is_nan() && option.is_valid_number(number) => {
            return Ok(number.into());
        }
        (kind, _) => {
            let limit = |has: bool, words: [&str; 2], is_strict: bool, at: f64| {
                let words = words[usize::from(is_strict)];
                if has { format!(", {words} {at}") } else { String::new() }
            };
            let lower =
                limit(option.has_lower, ["at least", "above"], option.lower_strict, option.lower);
            let upper =
                limit(option.has_upper, ["at most", "below"], option.upper_strict, option.upper);
            let whole = if kind == OptionType::OT_Integer { "whole " } else { "" };
            format!("a {whole}number{lower}{upper}")
        }
    };
    let shown =
        if let OptionValue::Text(text) = value { format!("{text:?}") } else { number.to_string() };
    fail!(Value, "the option {} must be {expected}, not {shown}", option.name)
}

impl Ipopt {
    /// The embedded solver, which is POUNCE.
    pub fn embedded() -> Ipopt {
        Ipopt { library: None, options: Vec::new() }
    }

    /// The library at `ARBELOS_IPOPT`, or else the system's.
    pub fn library() -> Result<Ipopt> {
        Ok(Ipopt { library: Some(Library::find()?), options: Vec::new() })
    }

    /// This solver with one more option, by Ipopt's name for it.
    pub fn option(mut self, name: &str, value: impl Into<OptionValue>) -> Result<Ipopt> {
        let registry = embedded::registry();
        let Some(option) = registry.get_option(name).filter(|option| option.name == name) else {
            return unknown(name, &registry);
        };
        let value = checked(&option, value.into())?;
        if let Some(reason) = self.refusal(name, &value) {
            fail!(Value, "the option {name} cannot be honoured: {reason}");
        }
        self.options.retain(|(other, _)| other != name);
        self.options.push((name.into(), value));
        Ok(self)
    }

    /// Why a valid option would have no effect, or none that makes sense.
    fn refusal(&self, name: &str, value: &OptionValue) -> Option<String> {
        match name {
            "nlp_scaling_method" if *value == "user-scaling".into() => {
                Some("a problem has no scaling of its user's. Scale it in the model.".into())
            }
            "obj_scaling_factor" if *value == 0.0.into() => Some("it must not be zero".into()),
            _ => embedded::refusal(name, value).filter(|_| self.library.is_none()),
        }
    }

    /// The value that the user gave to a numeric option.
    fn number(&self, name: &str) -> Option<f64> {
        self.options.iter().find(|(given, _)| given == name)?.1.number()
    }

    /// What a solve that ends with this status must have met.
    fn tolerances(&self, status: Status) -> Tolerances {
        let mut optimality = self.number("tol").unwrap_or(1e-8);
        let mut violation = self.number("constr_viol_tol").unwrap_or(1e-4);
        if status == Status::ACCEPTABLE {
            optimality = optimality.max(self.number("acceptable_tol").unwrap_or(1e-6));
            violation = violation.max(self.number("acceptable_constr_viol_tol").unwrap_or(0.0));
        }
        let keeps_barrier = self.number("mu_target").is_some_and(|target| target > 0.0);
        Tolerances { optimality, violation, keeps_barrier }
    }

    /// The options that an attempt has whatever the user's are. The limits hold for all attempts.
    fn overrides(&self, attempt: &Attempt) -> Vec<(&'static str, OptionValue)> {
        let mut found = Vec::new();
        let limit = self.number("max_iter").unwrap_or(3000.0) as usize;
        let mut left = limit.saturating_sub(attempt.iterations);
        if let Some(unit) = attempt.constraint_unit {
            left = left.min(attempt.iterations.max(MIN_RESCALED_ITERATIONS));
            let violation = self.tolerances(Status::SOLVED).violation / unit;
            found.extend([
                ("nlp_scaling_method", "none".into()),
                ("obj_scaling_factor", 1.0.into()),
                ("constr_viol_tol", violation.max(1e-15).into()),
                ("warm_start_init_point", attempt.multipliers.is_some().into()),
            ]);
            if let Some(target) = self.number("mu_target") {
                found.push(("mu_target", (target / attempt.objective_unit).into()));
            }
        } else if let Some(factor) = self.number("obj_scaling_factor") {
            // The evaluator has the sign.
            found.push(("obj_scaling_factor", factor.abs().into()));
        }
        found.push(("max_iter", (left as i32).into()));
        for name in ["max_cpu_time", "max_wall_time"] {
            let left = self.number(name).map(|limit| (limit - attempt.seconds).max(1e-9));
            found.extend(left.map(|left| (name, left.into())));
        }
        found
    }

    /// The user's options, after our own defaults for the others.
    fn options(&self, attempt: &Attempt) -> Options {
        let mut defaults: Vec<(&str, OptionValue)> = vec![
            ("print_level", 0.into()),
            ("sb", true.into()),
            ("honor_original_bounds", true.into()),
            // A bound that is relaxed by a little may let a constraint move by a lot.
            ("bound_relax_factor", 0.0.into()),
        ];
        if attempt.multipliers.is_some() {
            // Ipopt's own defaults would push a solution far from the bounds that it lies on.
            let pushes = [
                "warm_start_bound_push",
                "warm_start_bound_frac",
                "warm_start_slack_bound_push",
                "warm_start_slack_bound_frac",
                "warm_start_mult_bound_push",
                "mu_init",
            ];
            defaults.extend(pushes.map(|name| (name, 1e-6.into())));
            defaults.push(("warm_start_init_point", true.into()));
        }
        match self.library {
            Some(_) => defaults.push(("option_file_name", "".into())),
            None => defaults.extend(embedded::RETRIES.map(|name| (name, false.into()))),
        }
        let given = self.options.iter().map(|(name, value)| (&name[..], value.clone()));
        let mut options = Options::new();
        for (name, value) in defaults.into_iter().chain(given).chain(self.overrides(attempt)) {
            options.retain(|(other, _)| other != name);
            options.push((name.into(), value));
        }
        options
    }
}

/// The multipliers to start from: of the constraints, of the lower bounds and of the upper ones.
fn multipliers(attempt: &Attempt) -> [Vec<f64>; 3] {
    let Some([lam_g, lam_x]) = &attempt.multipliers else {
        let lens = [attempt.bounds[2].len(), attempt.start.len(), attempt.start.len()];
        return lens.map(|len| vec![0.0; len]);
    };
    let side = |sign: f64| lam_x.iter().map(|lam| (sign * lam).max(0.0)).collect();
    [lam_g.to_vec(), side(-1.0), side(1.0)]
}

/// Free text names a file to write or a library to load, which a saved program must not choose.
fn check_saved(options: &Options) -> Result<()> {
    let is_free =
        |option: &RegisteredOption| option.valid_strings.iter().any(|choice| choice.value == "*");
    let registry = embedded::registry();
    for (name, _) in options {
        if registry.get_option(name).is_some_and(|option| is_free(&option)) {
            fail!(File, "a saved solver cannot have the option {name}, which names a file");
        }
    }
    Ok(())
}

impl Entry for Ipopt {
    fn save(&self) -> Result<u32> {
        check_saved(&self.options)?;
        archive::put(Ipopt::KIND.name, self, || Ok((self.library.is_some(), &self.options)))
    }
}

impl Ipopt {
    pub(crate) const KIND: Kind = Kind {
        name: "ipopt",
        load: |bytes| {
            let (is_library, options): (bool, Options) = archive::record(bytes)?;
            check_saved(&options)?;
            let mut solver = if is_library { Ipopt::library()? } else { Ipopt::embedded() };
            for (name, value) in options {
                // A file may have an option that was ignored when it was saved.
                if solver.refusal(&name, &value).is_none() {
                    solver = solver.option(&name, value)?;
                }
            }
            let solver: Arc<dyn NlpSolver> = Arc::new(solver);
            Ok(Box::new(solver))
        },
    };
}

impl NlpSolver for Ipopt {
    fn describe(&self) -> String {
        format!("{} {:?}", if self.library.is_some() { "libipopt" } else { "ipopt" }, self.options)
    }

    fn reverses_objective(&self) -> bool {
        self.number("obj_scaling_factor").is_some_and(|factor| factor < 0.0)
    }

    fn solve(
        &self,
        problem: &Arc<Problem>,
        request: &Request,
        monitor: Option<Monitor>,
        poll: Poll,
    ) -> Result<Solution> {
        let is_exact = |(name, value): &(String, OptionValue)| {
            name != "hessian_approximation" || *value == "exact".into()
        };
        let mut evaluator =
            Evaluator::new(problem, request, self.options.iter().all(is_exact), monitor, poll)?;
        if self.reverses_objective() {
            evaluator.reverse_objective();
        }
        let mut run = |evaluator: &mut Evaluator, attempt: &Attempt| match self.library {
            Some(library) => library.solve(evaluator, attempt, self.options(attempt)),
            None => embedded::solve(evaluator, attempt, self.options(attempt)),
        };
        let solution = solve_checked(&mut evaluator, |status| self.tolerances(status), &mut run)?;
        if solution.status == Status::INVALID_OPTION {
            fail!(Value, "the solver cannot honour the options {:?}", self.options);
        }
        evaluator.finish(solution)
    }
}
