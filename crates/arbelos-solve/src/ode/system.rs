//! An initial value problem as closed functions of its parameters, and that of its sensitivities.

use std::sync::{Arc, OnceLock};

use arbelos_array::{Array, Dtype, Pattern, Sparse, Spec, Traced, close, optimise, specs, trace};
use arbelos_ir::archive::{self, Entry};
use arbelos_ir::{Result, fail};
use serde::{Deserialize, Serialize};

use super::driver::{Integrate, Integrator};
use super::native::Forward;
use super::{Equation, Field, Method, Settings};
use crate::algebra::{along, call, flat, formula, joined, number, part, real, shaped, test, zeros};
use crate::linear::{Kind, solve_linearised};
use crate::{Newton, root};

/// A function of the time, the state and the parameters, and of their tangents in each direction.
type Lifted<'f> = &'f dyn Fn(&[Array], &[Vec<Option<Array>>]) -> Result<Vec<Array>>;

#[derive(Serialize, Deserialize)]
pub(super) struct Trigger {
    pub condition: Traced,
    pub direction: i8,
    pub reset: Traced,
    pub stops: bool,
}

/// Each function takes the time and the state, if it has a use for them, and then the parameters.
/// The first parameter is the initial time.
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
                .all(is_state)
            && self.mass.as_ref().is_none_or(|mass| mass.0.shape() == [self.len; 2])
    }
}

/// For each row of `mass`, whether it holds only zeros.
pub(super) fn algebraic(mass: &Sparse) -> Result<Array> {
    let sizes = Sparse { values: formula([&mass.values], |[m]| m.abs().detach())?, ..mass.clone() };
    let sums = sizes.multiply(&Array::full(&[mass.pattern.shape()[1]], Dtype::F64, 1.0)?)?;
    test([&sums], |[sum]| sum.eq(0.0))
}

/// `mass v` in the differential rows and `rate` in the algebraic ones. The system has index 1 where
/// the Jacobian of this is regular.
pub(super) fn constraints(mass: &Sparse, v: &Array, rate: &Array) -> Result<Array> {
    algebraic(mass)?.select(rate, &mass.multiply(v)?)
}

impl System {
    /// Returns the parameters after the initial time too.
    pub(super) fn new(
        equation: Equation,
        settings: &Settings,
        start: &Array,
        integrate: Integrate,
    ) -> Result<(Arc<System>, Vec<Array>)> {
        let (Equation { rate, mass, events }, len) = (equation, start.size());
        if mass.is_some() && settings.method == Method::Tsit45 {
            fail!(Value, "tsit45 takes no mass matrix; use bdf, esdirk34 or tr_bdf2");
        }
        let atol: Vec<f64> = match settings.atol[..] {
            [all] => vec![all; len],
            _ if settings.atol.len() == len => settings.atol.clone(),
            _ => fail!(Signature, "atol must be one number, or one for each of {len} states"),
        };
        // An error cannot be measured against zero, nor held below rounding.
        let atol = atol.into_iter().map(|atol| atol.max(1e-100)).collect();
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
        let given = field("the right-hand side", rate, len)?;
        let rate = |t: &Array, x: &Array| match &reduced {
            Some((_, _, Some(mixing))) => mixing.multiply(&call(&given, &[t, x], &[])?),
            _ => call(&given, &[t, x], &[]),
        };
        let settled = |t: &Array, x: Array| match &reduced {
            Some((mass, true, _)) => root(&x, Newton::default(), |y| {
                constraints(mass, &formula([&y, &x], |[y, x]| y - x)?, &rate(t, &y)?)
            }),
            _ => Ok(x),
        };
        let mut open = vec![
            trace(given.inputs(), |args| Ok(vec![rate(&args[0], &args[1])?]))?,
            trace(&[real(&[])], |t| Ok(vec![settled(&t[0], flat(start)?)?]))?,
            trace(&[], |_| Ok(reduced.iter().map(|mass| mass.0.values.clone()).collect()))?,
        ];
        let kinds: Vec<_> =
            events.iter().map(|event| (event.direction, event.reset.is_none())).collect();
        for event in events {
            open.push(field("an event's condition", event.condition, 1)?);
            let reset =
                event.reset.map(|reset| field("an event's reset", reset, len)).transpose()?;
            open.push(trace(given.inputs(), |args| match reset {
                Some(reset) => {
                    Ok(vec![settled(&args[0], call(&reset, &[&args[0], &args[1]], &[])?)?])
                }
                None => Ok(vec![args[1].clone()]),
            })?);
        }
        let (closed, captured) = close(&open.iter().collect::<Vec<_>>())?;
        let params = [vec![real(&[])], specs(&captured)].concat();
        let with_start_time = |k: usize| {
            let own = open[k].inputs();
            trace(&[own, &params].concat(), |mut args| {
                args.remove(own.len());
                closed[k].call(&args)
            })
        };
        let trigger = |(k, (direction, stops)): (usize, _)| {
            Ok(Trigger {
                condition: with_start_time(3 + 2 * k)?,
                direction,
                reset: with_start_time(4 + 2 * k)?,
                stops,
            })
        };
        let system = System {
            len,
            settings,
            start: closed[1].clone(),
            rate: with_start_time(0)?,
            mass: reduced.map(|mass| mass.0.pattern).zip(Some(with_start_time(2)?)),
            triggers: kinds.into_iter().enumerate().map(trigger).collect::<Result<_>>()?,
            forward: OnceLock::new(),
            integrate,
            params,
        };
        Ok((Arc::new(system), captured))
    }

    pub fn describe(&self, kind: &str) -> String {
        format!("{kind} {:?} {} rtol={:e}", self.settings.method, self.len, self.settings.rtol)
    }

    pub fn mass(&self, params: &[Array]) -> Result<Option<Sparse>> {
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
    pub fn slope(&self, t: &Array, x: &Array, params: &[Array]) -> Result<Array> {
        let rate = |t: &Array, x: &Array| call(&self.rate, &[t, x], params);
        let Some(mass) = self.mass(params)? else { return rate(t, x) };
        let drift = along(std::slice::from_ref(t), &[Some(number(-1.0)?)], |t| rate(&t[0], x))?;
        let rhs = algebraic(&mass)?.select(&drift, &rate(t, x)?)?;
        solve_linearised(x, |x| constraints(&mass, &x, &rate(t, &x)?), Kind::Trial, &rhs)
    }

    /// The system whose state is this one's and then its tangent along each of `count` directions.
    /// It has `further` parameters, from which `direction` makes the tangents of this one's.
    pub fn with_tangents(
        &self,
        further: &[Spec],
        count: usize,
        direction: impl Fn(usize, &[Array]) -> Result<Vec<Option<Array>>>,
    ) -> Result<Arc<System>> {
        let (n, len, params) = (self.len, self.len * (1 + count), [&self.params, further].concat());
        let lifted = |body: Lifted| {
            trace(&[&[real(&[]), real(&[len])], &params[..]].concat(), |mut args| {
                let (further, all) = (args.split_off(2 + self.params.len()), args[1].clone());
                args[1] = part(&all, 0..n)?;
                let tangents = |k: usize| {
                    Ok([
                        vec![None, Some(part(&all, n * (k + 1)..n * (k + 2))?)],
                        direction(k, &further)?,
                    ]
                    .concat())
                };
                Ok(vec![joined(&body(
                    &args,
                    &(0..count).map(tangents).collect::<Result<Vec<_>>>()?,
                )?)?])
            })
        };
        let moved = |f: &Traced, args: &[Array], tangents: &[Option<Array>]| {
            along(args, tangents, |args| call(f, &[], args))
        };
        let shifted = |x: &Array, slope: &Array, time: &Array| {
            formula([x, slope, time], |[x, slope, time]| x + slope * time)
        };

        let start = trace(&params, |params| {
            let (params, further) = params.split_at(self.params.len());
            let x = call(&self.start, &[], params)?;
            let tangent = |k: usize| {
                let tangents = direction(k, further)?;
                let tangent = moved(&self.start, params, &tangents)?;
                let Some(delay) = &tangents[0] else { return Ok(tangent) };
                shifted(
                    &tangent,
                    &self.slope(&params[0], &x, params)?,
                    &formula([delay], |[t]| -t)?,
                )
            };
            let tangents = (0..count).map(tangent).collect::<Result<Vec<_>>>()?;
            Ok(vec![joined(&[vec![x], tangents].concat())?])
        })?;
        let rate = lifted(&|args, tangents| {
            let moved = tangents.iter().map(|tangents| moved(&self.rate, args, tangents));
            [call(&self.rate, &[], args)].into_iter().chain(moved).collect()
        })?;
        // An event that comes later leaves the old equation more time, and the new one less.
        let reset = |own: &Trigger, args: &[Array], tangents: &[Vec<Option<Array>>]| {
            let (after, before) =
                (call(&own.reset, &[], args)?, self.slope(&args[0], &args[1], &args[2..])?);
            let onward =
                if own.stops { zeros(&[n])? } else { self.slope(&args[0], &after, &args[2..])? };
            let mut in_time = vec![None; args.len()];
            (in_time[0], in_time[1]) = (Some(number(1.0)?), Some(before));
            let speed = moved(&own.condition, args, &in_time)?;
            // A condition that jumps across zero does not tell how the moment moves.
            let is_smooth = test(
                [&call(&own.condition, &[], args)?, &speed, &args[0], &args[2]],
                |[value, speed, t, start]| {
                    value.abs().lt(1e-3 * speed.abs() * (t.abs() + start.abs()))
                },
            )?;
            let gain =
                formula([&moved(&own.reset, args, &in_time)?, &onward], |[carried, onward]| {
                    carried - onward
                })?;
            let tangent = |tangents: &Vec<Option<Array>>| {
                let delay = formula(
                    [&moved(&own.condition, args, tangents)?, &speed, &is_smooth],
                    |[excess, speed, is_smooth]| -excess / is_smooth.select(speed, f64::NAN),
                )?;
                shifted(&moved(&own.reset, args, tangents)?, &gain, &delay)
            };
            [Ok(after)].into_iter().chain(tangents.iter().map(tangent)).collect()
        };
        let trigger = |own: &Trigger| {
            let condition = lifted(&|args, _| own.condition.call(args))?;
            Ok(Trigger {
                condition,
                reset: lifted(&|args, tangents| reset(own, args, tangents))?,
                ..*own
            })
        };
        let blocks = |(pattern, values): &(Arc<Pattern>, Traced)| {
            let block = |k: usize| {
                pattern
                    .entries()
                    .map(move |(row, column)| (row + (k * n) as u32, column + (k * n) as u32))
            };
            let values = trace(&params, |params| {
                Ok(vec![joined(&vec![
                    call(values, &[], &params[..self.params.len()])?;
                    1 + count
                ])?])
            })?;
            Ok::<_, arbelos_ir::Error>((
                Arc::new(Pattern::new([len, len], (0..=count).flat_map(block))),
                values,
            ))
        };
        Ok(Arc::new(System {
            len,
            settings: Settings { atol: self.settings.atol.repeat(1 + count), ..self.settings },
            start,
            rate,
            mass: self.mass.as_ref().map(blocks).transpose()?,
            triggers: self.triggers.iter().map(trigger).collect::<Result<_>>()?,
            forward: OnceLock::new(),
            integrate: self.integrate,
            params: params.clone(),
        }))
    }
}
