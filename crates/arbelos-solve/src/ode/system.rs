//! An initial value problem as closed functions of its parameters.

use std::sync::{Arc, OnceLock};

use arbelos_array::{
    Dtype, Pattern, Sparse, Spec, Traced, TracedArray, close, optimise, specs, trace,
};
use arbelos_ir::archive::{self, Entry};
use arbelos_ir::{Result, fail};
use serde::{Deserialize, Serialize};

use super::driver::{Integrate, Integrator};
use super::native::Forward;
use super::switches::{Switches, chosen_one, idle_params};
use super::{Equation, Field, Method, Settings};
use crate::algebra::{along, call, flat, formula, joined, number, part, real, shaped, test};
use crate::linear::{Kind, solve_linearised};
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

/// For each row of `mass`, whether it holds only zeros.
pub(super) fn algebraic(mass: &Sparse) -> Result<TracedArray> {
    let sizes = Sparse { values: formula([&mass.values], |[m]| m.abs().detach())?, ..mass.clone() };
    let sums = sizes.multiply(&TracedArray::full(&[mass.pattern.shape()[1]], Dtype::F64, 1.0)?)?;
    test([&sums], |[sum]| sum.eq(0.0))
}

/// `mass v` in the differential rows and `rate` in the algebraic ones. The system has index 1 where
/// the Jacobian of this is regular.
pub(super) fn constraints(
    mass: &Sparse,
    v: &TracedArray,
    rate: &TracedArray,
) -> Result<TracedArray> {
    algebraic(mass)?.select(rate, &mass.multiply(v)?)
}

impl System {
    /// Returns the parameters after the initial time too. `stops` says which events end the run.
    pub(super) fn new(
        equation: Equation,
        stops: &[bool],
        settings: &Settings,
        start: &TracedArray,
        integrate: Integrate,
    ) -> Result<(Arc<System>, Vec<TracedArray>)> {
        let (Equation { rate, mass, events }, len) = (equation, start.size());
        if mass.is_some() && settings.method == Method::Tsit45 {
            fail!(Value, "tsit45 takes no mass matrix; use bdf, esdirk34 or tr_bdf2");
        }
        // An error cannot be measured against zero, nor held below rounding.
        let atol = settings.for_each_state(len)?.into_iter().map(|atol| atol.max(1e-100)).collect();
        let settings = Settings { atol, rtol: settings.rtol.max(1e-14), ..*settings };

        let field = |what: &str, field: Field, size: usize| {
            trace(&[real(&[]), real(&[len])], |args| {
                match field(args[0].clone(), shaped(&args[1], start.shape())?)? {
                    result if result.size() == size => Ok(vec![flat(&result)?]),
                    result => fail!(
                        Signature,
                        "{what} must return {size} number(s), not {}",
                        result.size()
                    ),
                }
            })
        };
        let reduced = mass.map(|mass| mass.reduced(len)).transpose()?;
        let given = field("the right-hand side", rate, len)?.with_switches_lifted()?;
        let held = given.with_switches_held()?;
        let idle = held.as_ref().map_or(Ok(vec![]), |held| idle_params(held.1.len(), len))?;
        let rate = |t: &TracedArray, x: &TracedArray, modes: Option<&TracedArray>| {
            let rate = match held.as_ref().zip(modes) {
                Some((held, modes)) => call(&held.0, &[t, x, modes], &[])?,
                None => call(&given, &[t, x], &[])?,
            };
            match &reduced {
                Some((_, _, Some(mixing))) => mixing.multiply(&rate),
                _ => Ok(rate),
            }
        };
        let settled = |t: &TracedArray, x: TracedArray, modes: Option<&TracedArray>| match &reduced
        {
            Some((mass, true, _)) => root(&x, Newton::default(), |y| {
                constraints(mass, &formula([&y, &x], |[y, x]| y - x)?, &rate(t, &y, modes)?)
            }),
            _ => Ok(x),
        };
        // The one function that reads the initial time.
        const START: usize = 1;
        let switched = [given.inputs(), &specs(&idle)].concat();
        let mut open = vec![
            trace(&switched, |args| Ok(vec![rate(&args[0], &args[1], args.get(2))?]))?,
            trace(&[real(&[])], |t| Ok(vec![settled(&t[0], flat(start)?, None)?]))?,
            trace(&[], |_| Ok(reduced.iter().map(|mass| mass.0.values.clone()).collect()))?,
        ];
        let directions: Vec<i8> = events.iter().map(|event| event.direction).collect();
        for event in events {
            open.push(field("an event's condition", event.condition, 1)?);
            let reset =
                event.reset.map(|reset| field("an event's reset", reset, len)).transpose()?;
            open.push(trace(given.inputs(), |args| match reset {
                Some(reset) => {
                    Ok(vec![settled(&args[0], call(&reset, &[&args[0], &args[1]], &[])?, None)?])
                }
                None => Ok(vec![args[1].clone()]),
            })?);
        }
        if let Some((held, _)) = &held {
            let observe = |args: &[TracedArray]| Ok(held.call(&args[..3])?.split_off(1));
            open.push(trace(&switched, |args| {
                Ok(vec![chosen_one(&args[4], &observe(&args)?[2])?])
            })?);
            open.push(trace(&switched, |args| {
                let moved = formula([&joined(&args[..2])?, &args[5]], |[at, nudge]| at + nudge)?;
                let t = part(&moved, 0..1)?.reshape(&[])?;
                Ok(vec![settled(&t, part(&moved, 1..1 + len)?, Some(&args[3]))?])
            })?);
            open.push(trace(&switched, |args| observe(&args))?);
        }
        let (closed, captured) = close(&open.iter().collect::<Vec<_>>())?;
        let further = [&idle[..], &captured].concat();
        let params = [vec![real(&[])], specs(&further)].concat();
        // Function `k`, taking its first `own` arguments and then all the parameters.
        let with_params = |k: usize, own: usize| {
            let inputs = open[k].inputs();
            trace(&[&inputs[..own], &params].concat(), |mut args| {
                let captured = args.split_off(args.len() - captured.len());
                if k != START {
                    args.remove(own);
                }
                closed[k].call(&[&args[..inputs.len()], &captured].concat())
            })
        };
        let trigger = |k: usize, direction: i8, stops: bool| {
            let (condition, reset) = (with_params(3 + 2 * k, 2)?, with_params(4 + 2 * k, 2)?);
            Ok::<_, arbelos_ir::Error>(Trigger { condition, direction, reset, stops })
        };
        let switches = |(_, origins)| {
            let (crossing, observe) =
                (trigger(stops.len(), 0, false)?, with_params(open.len() - 1, 2)?);
            Ok::<_, arbelos_ir::Error>(Switches { observe, origins, crossing, lower_len: len })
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

    pub fn mass(&self, params: &[TracedArray]) -> Result<Option<Sparse>> {
        let matrix = |(pattern, values): &(Arc<Pattern>, Traced)| {
            Ok(Sparse { pattern: pattern.clone(), values: call(values, &[], params)? })
        };
        self.mass.as_ref().map(matrix).transpose()
    }

    /// For each parameter, whether one of this system's functions reads it.
    pub fn reads(&self, f: &Traced) -> Vec<bool> {
        let f = optimise(f.function());
        let needed = f.needed(f.results(), |_| false);
        let mut rest = &needed[..f.params().len()];
        let is_read = |spec: &Spec| {
            let count = if spec.is_unrolled() { spec.size() } else { 1 };
            rest.split_off(rest.len() - count..).is_some_and(|own| own.contains(&true))
        };
        let mut reads: Vec<bool> = self.params.iter().rev().map(is_read).collect();
        reads.reverse();
        reads
    }

    /// The state's rate of change. That of an algebraic variable keeps its equation true.
    pub fn slope(
        &self,
        t: &TracedArray,
        x: &TracedArray,
        params: &[TracedArray],
    ) -> Result<TracedArray> {
        let rate = |t: &TracedArray, x: &TracedArray| call(&self.rate, &[t, x], params);
        let Some(mass) = self.mass(params)? else { return rate(t, x) };
        let drift = along(std::slice::from_ref(t), &[Some(number(-1.0)?)], |t| rate(&t[0], x))?;
        let rhs = algebraic(&mass)?.select(&drift, &rate(t, x)?)?;
        solve_linearised(x, |x| constraints(&mass, &x, &rate(t, &x)?), Kind::Trial, &rhs)
    }

    /// `x` after one step of Newton's method towards the algebraic equations.
    pub(super) fn corrected(
        &self,
        mass: &Sparse,
        t: &TracedArray,
        x: &TracedArray,
        params: &[TracedArray],
    ) -> Result<TracedArray> {
        let rate = |x: &TracedArray| call(&self.rate, &[t, x], params);
        let excess = algebraic(mass)?.select(&rate(x)?, &number(0.0)?)?;
        let step =
            solve_linearised(x, |x| constraints(mass, &x, &rate(&x)?), Kind::Trial, &excess)?;
        formula([x, &step], |[x, step]| x - step)
    }

    /// The slope that a method starts with. That of a sensitivity may be infinite at this one point,
    /// as where a tank is empty, and then the error control copes with a zero in its place.
    pub(super) fn starting(&self, slope: &TracedArray) -> Result<TracedArray> {
        let own = self.len - self.sensitivities;
        let rest = formula([&part(slope, own..self.len)?], |[slope]| {
            slope.abs().lt(f64::INFINITY).select(slope, 0.0)
        })?;
        if own == self.len { Ok(slope.clone()) } else { joined(&[part(slope, 0..own)?, rest]) }
    }
}
