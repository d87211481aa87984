//! An initial value problem as closed functions of its parameters.

use std::sync::{Arc, OnceLock};

use arbelos_array::tensor::{Tensor, jvp, tensors, trace, unwrap};
use arbelos_array::{Pattern, Sparse, Spec, Traced, close, optimise, specs};
use arbelos_ir::archive::{self, Entry};
use arbelos_ir::{Result, fail};
use serde::{Deserialize, Serialize};

use super::driver::{Integrate, Integrator};
use super::native::Forward;
use super::switches::{MODES, Observed, Switches, chosen_one, idle_params, with_modes};
use super::{Equation, Field, Method, Settings};
use crate::algebra::{call, flat, joined, number, real, split};
use crate::linear::{Kind, Linearised};
use crate::{Newton, root};

#[derive(Serialize, Deserialize)]
pub(super) struct Trigger {
    pub condition: Traced,
    pub direction: i8,
    pub reset: Traced,
    pub stops: bool,
}

/// Each function takes the time and the state, if it has a use for them, and then the parameters.
/// The first parameter is the initial time, and those of any switches follow it.
#[derive(Serialize, Deserialize)]
pub(crate) struct System {
    pub len: usize,
    pub params: Vec<Spec>,
    /// With a tolerance for each state.
    pub settings: Settings,
    /// The initial state, which meets the algebraic equations, as those after a reset do.
    pub start: Traced,
    pub rate: Traced,
    pub mass: Option<(Arc<Pattern>, Traced)>,
    pub(super) triggers: Vec<Trigger>,
    #[serde(default)]
    pub(super) switches: Option<Switches>,
    /// How many of the states, at the end, are sensitivities of the model's own.
    #[serde(default)]
    pub sensitivities: usize,
    #[serde(skip)]
    pub(super) forward: OnceLock<Forward>,
    #[serde(skip, default = "unlinked")]
    pub(super) integrate: Integrate,
}

/// What a system has between being read and being given its integrator by [`System::kind`].
fn unlinked() -> Integrate {
    |_, _, _| Err(archive::invalid("a system has no integrator"))
}

impl Entry for System {
    fn save(&self) -> Result<u32> {
        archive::put(System::NAME, self, || Ok(self))
    }
}

impl System {
    const NAME: &str = "system";

    /// How a system is loaded. A file names a method, and the build chooses the library.
    pub const fn kind<I: Integrator>() -> archive::Kind {
        archive::Kind {
            name: System::NAME,
            load: |bytes| {
                let system = System { integrate: I::integrate, ..archive::record(bytes)? };
                archive::ensure(system.is_consistent(), "the parts of a system do not fit")?;
                Ok(Box::new(Arc::new(system)))
            },
        }
    }

    fn is_consistent(&self) -> bool {
        let is_state = |f: &Traced| matches!(f.outputs(), [state] if state.shape[..] == [self.len]);
        self.settings.check().is_ok()
            && self.settings.atol.len() == self.len
            && self.len > 0
            && !self.params.is_empty()
            && [&self.start, &self.rate]
                .into_iter()
                .chain(self.triggers.iter().map(|each| &each.reset))
                .chain(self.switches.iter().map(|own| &own.crossing.reset))
                .all(is_state)
            && self.sensitivities < self.len
            && self.switches.as_ref().is_none_or(|own| own.is_consistent(self.len, &self.params))
            && self.mass.as_ref().is_none_or(|mass| mass.0.shape() == [self.len; 2])
    }
}

/// For each row of a mass matrix, whether it holds only zeros.
pub(super) fn algebraic(mass: &Sparse) -> Tensor {
    let ones = Tensor::full(&[mass.pattern.shape()[1]], 1.0);
    mass.map(|m| m.abs().stop_gradient()).times(&ones).equal(0.0)
}

/// `mass v` in the differential rows and `rate` in the algebraic ones. The system has index 1 where
/// the Jacobian of this is regular.
pub(super) fn constraints(mass: &Sparse, v: &Tensor, rate: &Tensor) -> Tensor {
    algebraic(mass).select(rate, mass.times(v))
}

impl System {
    /// Returns the parameters after the initial time too. `stops` says which events end the run.
    pub(super) fn new(
        equation: Equation,
        stops: &[bool],
        settings: &Settings,
        start: &Tensor,
        integrate: Integrate,
    ) -> Result<(Arc<System>, Vec<Tensor>)> {
        let (Equation { rate, mass, events }, len) = (equation, start.size()?);
        if mass.is_some() && settings.method == Method::Tsit45 {
            fail!(Value, "tsit45 takes no mass matrix; use bdf, esdirk34 or tr_bdf2");
        }
        // An error cannot be measured against zero, nor held below rounding.
        let atol = settings.for_each_state(len)?.into_iter().map(|atol| atol.max(1e-100)).collect();
        let settings = Settings { atol, rtol: settings.rtol.max(1e-14), ..*settings };

        let (inputs, shape) = ([real(&[]), real(&[len])], start.shape()?);
        let field = |what: &str, field: Field, size: usize| {
            trace(&inputs, |args| {
                let result = field(&args[0], &args[1].with_shape(shape));
                match result.size()? {
                    found if found == size => Ok(flat(&result)),
                    found => fail!(Signature, "{what} must return {size} number(s), not {found}"),
                }
            })
        };
        let reduced = mass.map(|mass| mass.reduced(len)).transpose()?;
        let given = field("the right-hand side", rate, len)?.with_switches_lifted()?;
        let held = given.with_switches_held()?;
        let idle = held.as_ref().map_or(vec![], |held| idle_params(held.1.len(), len));
        let rate = |t: &Tensor, x: &Tensor, modes: Option<&Tensor>| {
            let rate = match held.as_ref().zip(modes) {
                Some((held, modes)) => call(&held.0, &[t, x, modes], &[]),
                None => call(&given, &[t, x], &[]),
            };
            match &reduced {
                Some((_, _, Some(mixing))) => mixing.times(&rate),
                _ => rate,
            }
        };
        let settled = |t: &Tensor, x: Tensor, modes: Option<&Tensor>| match &reduced {
            Some((mass, true, _)) => {
                root(Newton::default(), &x, |y| constraints(mass, &(y - &x), &rate(t, y, modes)))
            }
            _ => Ok(x),
        };
        // The one function that reads the initial time.
        const START: usize = 1;
        let switched = [&inputs[..], &specs(&unwrap(&idle)?)].concat();
        let entries = reduced.as_ref().map_or(Tensor::zeros(&[0]), |mass| mass.0.values.clone());
        let mut open = vec![
            trace(&switched, |args| Ok(rate(&args[0], &args[1], args.get(2))))?,
            trace(&[real(&[])], |t| settled(&t[0], flat(start), None))?,
            trace(&[], |_| Ok(entries))?,
        ];
        let directions: Vec<i8> = events.iter().map(|event| event.direction).collect();
        for event in events {
            open.push(field("an event's condition", event.condition, 1)?);
            let reset =
                event.reset.map(|reset| field("an event's reset", reset, len)).transpose()?;
            open.push(trace(&inputs, |args| match reset {
                Some(reset) => settled(&args[0], reset.apply(args), None),
                None => Ok(args[1].clone()),
            })?);
        }
        if let Some((held, _)) = &held {
            let observe = |args: &[Tensor]| {
                let [_, modes, margins, levels] = held.apply(&args[..3]);
                Observed { modes, margins, levels }
            };
            open.push(trace(&switched, |args| {
                let ([_, _, _, _, chosen], _) = split(args);
                Ok(chosen_one(chosen, &observe(args).levels))
            })?);
            open.push(trace(&switched, |args| {
                let ([t, x, _, next, _, nudge], _) = split(args);
                settled(&(t + nudge.at(0)), x + nudge.at(1..), Some(next))
            })?);
            open.push(trace(&switched, |args| Ok(observe(args)))?);
        }
        let (closed, captured) = close(&open.iter().collect::<Vec<_>>())?;
        let further = [idle, tensors(&captured)].concat();
        let params = [vec![real(&[])], specs(&unwrap(&further)?)].concat();
        // Function `k`, taking its first `own` arguments and then all the parameters.
        let with_params = |k: usize, own: usize| {
            let inputs = open[k].inputs();
            arbelos_array::trace(&[&inputs[..own], &params].concat(), |mut args| {
                let captured = args.split_off(args.len() - captured.len());
                if k != START {
                    args.remove(own);
                }
                closed[k].call(&[&args[..inputs.len()], &captured].concat())
            })
        };
        let trigger = |k: usize, direction: i8, stops: bool| -> Result<Trigger> {
            let (condition, reset) = (with_params(3 + 2 * k, 2)?, with_params(4 + 2 * k, 2)?);
            Ok(Trigger { condition, direction, reset, stops })
        };
        let switches = |(_, origins)| -> Result<Switches> {
            let (crossing, observe) =
                (trigger(stops.len(), 0, false)?, with_params(open.len() - 1, 2)?);
            Ok(Switches { observe, origins, crossing, lower_len: len })
        };
        let triggers = (0..stops.len()).map(|k| trigger(k, directions[k], stops[k]));
        let system = System {
            len,
            settings,
            start: with_params(START, 0)?,
            rate: with_params(0, 2)?,
            mass: reduced.map(|mass| mass.0.pattern).zip(Some(with_params(2, 0)?)),
            triggers: triggers.collect::<Result<_>>()?,
            switches: held.map(switches).transpose()?,
            sensitivities: 0,
            forward: OnceLock::new(),
            integrate,
            params,
        };
        Ok((Arc::new(system), further))
    }

    pub fn describe(&self, kind: &str) -> String {
        format!("{kind} {:?} {} rtol={:e}", self.settings.method, self.len, self.settings.rtol)
    }

    /// The switches, unless a run of this system has no use for any.
    pub(super) fn watched(&self) -> Option<&Switches> {
        let is_needed = |own: &&Switches| self.sensitivities > 0 || own.are_unseen().any(|is| !is);
        self.switches.as_ref().filter(is_needed)
    }

    /// The rate in a run forwards.
    pub(super) fn running_rate(&self, t: &Tensor, x: &Tensor, params: &[Tensor]) -> Tensor {
        let needed = |own: &Switches| with_modes(params, own.needed(x, &params[MODES]));
        call(&self.rate, &[t, x], &self.switches.as_ref().map_or(params.to_vec(), needed))
    }

    pub fn mass(&self, params: &[Tensor]) -> Option<Sparse> {
        let (pattern, values) = self.mass.as_ref()?;
        Some(Sparse { pattern: pattern.clone(), values: values.apply(params) })
    }

    /// For each parameter, whether one of this system's functions reads it.
    pub fn reads(&self, f: &Traced) -> Vec<bool> {
        let f = optimise(f.function());
        let needed = f.needed(f.results(), |_| false);
        let mut rest = &needed[..f.params().len()];
        let is_read = |spec: &Spec| {
            rest.split_off(rest.len() - spec.value_count()..).is_some_and(|own| own.contains(&true))
        };
        let mut reads: Vec<bool> = self.params.iter().rev().map(is_read).collect();
        reads.reverse();
        reads
    }

    /// The state's rate of change. That of an algebraic variable keeps its equation true.
    pub fn slope(&self, t: &Tensor, x: &Tensor, params: &[Tensor]) -> Tensor {
        let rate = |t: &Tensor, x: &Tensor| call(&self.rate, &[t, x], params);
        let Some(mass) = self.mass(params) else { return rate(t, x) };
        let drift = jvp(|t| rate(t, x))(t, &number(-1.0));
        let rhs = algebraic(&mass).select(drift, rate(t, x));
        Linearised::new(x, |x| constraints(&mass, x, &rate(t, x))).solve(Kind::Trial, &rhs)
    }

    /// `x` after one step of Newton's method towards the algebraic equations, if there may be any.
    pub(super) fn corrected(&self, t: &Tensor, x: &Tensor, params: &[Tensor]) -> Tensor {
        let rate = |x: &Tensor| call(&self.rate, &[t, x], params);
        let Some(mass) = self.mass(params) else { return x.clone() };
        let excess = algebraic(&mass).select(rate(x), 0.0);
        x - Linearised::new(x, |x| constraints(&mass, x, &rate(x))).solve(Kind::Trial, &excess)
    }

    /// The slope that a method starts with. That of a sensitivity may be infinite at this one point,
    /// as where a tank is empty, and then the error control copes with a zero in its place.
    pub(super) fn starting(&self, slope: &Tensor) -> Tensor {
        let own = self.len - self.sensitivities;
        let rest = slope.at(own..);
        match self.sensitivities {
            0 => slope.clone(),
            _ => joined([&slope.at(..own), &rest.is_finite().select(&rest, 0.0)]),
        }
    }
}
