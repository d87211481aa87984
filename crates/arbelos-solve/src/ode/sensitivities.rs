//! The system that carries a system's sensitivities along, also across events and switches.

use std::sync::{Arc, OnceLock};

use arbelos_array::{Dtype, Pattern, Spec, Traced, TracedArray, trace};
use arbelos_ir::Result;

use super::Settings;
use super::switches::{Switches, beyond, with_modes};
use super::system::{System, Trigger};
use crate::algebra::{along, call, formula, joined, number, part, real, test, zeros};

/// A function of the time, the state and the parameters, and of their tangents in each direction.
type Lifted<'f> =
    &'f dyn Fn(&[TracedArray], &[Vec<Option<TracedArray>>]) -> Result<Vec<TracedArray>>;

/// What a trigger does to the state. One that comes later leaves the old equation more time, and
/// the new one less.
pub(super) struct Passage {
    pub after: TracedArray,
    /// The change of the state beyond, for each unit of time that the trigger is delayed.
    pub gain: TracedArray,
    /// The rate of change of its condition.
    pub speed: TracedArray,
}

fn moved(
    f: &Traced,
    args: &[TracedArray],
    tangents: &[Option<TracedArray>],
) -> Result<TracedArray> {
    along(args, tangents, |args| call(f, &[], args))
}

impl System {
    /// `args` are the time, the state and the parameters.
    pub(super) fn passage(
        &self,
        own: &Trigger,
        args: &[TracedArray],
        is_switch: bool,
    ) -> Result<Passage> {
        let (after, params) = (call(&own.reset, &[], args)?, &args[2..]);
        let (later, onward) = match &self.switches {
            Some(_) if is_switch => beyond(args)?,
            Some(all) => {
                let free = TracedArray::full(&[all.count()], Dtype::F64, f64::NAN)?;
                (args[0].clone(), with_modes(params, free))
            }
            None => (args[0].clone(), params.to_vec()),
        };
        let onward =
            if own.stops { zeros(&[self.len])? } else { self.slope(&later, &after, &onward)? };
        let mut in_time = vec![None; args.len()];
        (in_time[0], in_time[1]) =
            (Some(number(1.0)?), Some(self.slope(&args[0], &args[1], params)?));
        let gain = formula([&moved(&own.reset, args, &in_time)?, &onward], |[carried, onward]| {
            let gain = carried - onward;
            // The slope of a sensitivity may be infinite on the very threshold, as under a root.
            if is_switch { gain.abs().lt(f64::INFINITY).select(gain, 0.0) } else { gain }
        })?;
        Ok(Passage { after, gain, speed: moved(&own.condition, args, &in_time)? })
    }

    /// The system whose state is this one's and then its tangent along each of `count` directions.
    /// It has `further` parameters, from which `direction` makes the tangents of this one's.
    pub fn with_tangents(
        &self,
        further: &[Spec],
        count: usize,
        direction: impl Fn(usize, &[TracedArray]) -> Result<Vec<Option<TracedArray>>>,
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
        let shifted = |x: &TracedArray, slope: &TracedArray, time: &TracedArray| {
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
        let reset = |own: &Trigger,
                     is_switch,
                     args: &[TracedArray],
                     tangents: &[Vec<Option<TracedArray>>]| {
            let Passage { after, gain, speed } = self.passage(own, args, is_switch)?;
            // A condition that jumps across zero does not tell how the moment moves.
            let is_smooth = test(
                [&call(&own.condition, &[], args)?, &speed, &args[0], &args[2]],
                |[value, speed, t, start]| {
                    value.abs().lt(1e-3 * speed.abs() * (t.abs() + start.abs()))
                },
            )?;
            let tangent = |tangents: &Vec<Option<TracedArray>>| {
                let delay = formula(
                    [&moved(&own.condition, args, tangents)?, &speed, &is_smooth],
                    |[excess, speed, is_smooth]| match is_switch {
                        // A level that starts at rest on its threshold has no moment of crossing.
                        true => speed.abs().gt(0.0).select(-excess / speed, 0.0),
                        false => -excess / is_smooth.select(speed, f64::NAN),
                    },
                )?;
                shifted(&moved(&own.reset, args, tangents)?, &gain, &delay)
            };
            [Ok(after)].into_iter().chain(tangents.iter().map(tangent)).collect()
        };
        let trigger = |own: &Trigger, is_switch: bool| {
            let condition = lifted(&|args, _| own.condition.call(args))?;
            Ok(Trigger {
                condition,
                reset: lifted(&|args, tangents| reset(own, is_switch, args, tangents))?,
                ..*own
            })
        };
        let switches = |own: &Switches| {
            Ok::<_, arbelos_ir::Error>(Switches {
                observe: own.observe.clone(),
                origins: own.origins.clone(),
                crossing: trigger(&own.crossing, true)?,
                lower_len: n,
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
            triggers: self.triggers.iter().map(|own| trigger(own, false)).collect::<Result<_>>()?,
            switches: self.switches.as_ref().map(switches).transpose()?,
            sensitivities: self.sensitivities + n * count,
            forward: OnceLock::new(),
            integrate: self.integrate,
            params: params.clone(),
        }))
    }
}
