//! The system that carries a system's sensitivities along, also across events and switches.

use std::sync::{Arc, OnceLock};

use arbelos_array::tensor::{Tensor, trace};
use arbelos_array::{Pattern, Spec, Traced};
use arbelos_ir::Result;

use super::Settings;
use super::switches::{Switches, beyond, clear_of_threshold, telling, with_modes};
use super::system::{System, Trigger};
use crate::algebra::{along, call, joined, number, real, split};

/// A condition has jumped across zero if its speed would not have brought it there in this share of
/// the time.
const MAX_LAG: f64 = 1e-3;
/// A level is flat at its threshold if it is this many times faster a little beyond.
const MIN_FLATNESS: f64 = 100.0;

/// A function of the time, the state and the parameters, and of their tangents in each direction.
type Lifted<'f> = &'f dyn Fn(&[Tensor], &[Vec<Option<Tensor>>]) -> Vec<Tensor>;

/// What a trigger does to the state. One that comes later leaves the old equation more time, and
/// the new one less.
pub(super) struct Passage {
    pub after: Tensor,
    /// The change of the state beyond, for each unit of time that the trigger is delayed.
    pub gain: Tensor,
    /// The rate of change of its condition.
    pub speed: Tensor,
    /// The arguments at which that was taken.
    pub at: Vec<Tensor>,
}

fn moved(f: &Traced, args: &[Tensor], tangents: &[Option<Tensor>]) -> Tensor {
    along(args, tangents, |args| f.apply(args))
}

impl System {
    /// The tangents of `args` as the time goes on.
    fn in_time(&self, args: &[Tensor]) -> Vec<Option<Tensor>> {
        let ([t, x], params) = split(args);
        let mut tangents = vec![Some(number(1.0)), Some(self.slope(t, x, params))];
        tangents.resize(args.len(), None);
        tangents
    }

    /// `args` are the time, the state and the parameters.
    pub(super) fn passage(&self, own: &Trigger, args: &[Tensor], is_switch: bool) -> Passage {
        let (after, ([t, _], params)) = (own.reset.apply(args), split(args));
        let (later, onward) = match &self.switches {
            Some(_) if is_switch => beyond(args),
            Some(all) => (t.clone(), with_modes(params, Tensor::full(&[all.count()], f64::NAN))),
            None => (t.clone(), params.to_vec()),
        };
        let onward = match own.stops {
            true => Tensor::zeros(&[self.len]),
            false => self.slope(&later, &after, &onward),
        };
        let in_time = self.in_time(args);
        let gain = moved(&own.reset, args, &in_time) - onward;
        // The slope of a sensitivity may be infinite on the very threshold, as under a root.
        let gain = if is_switch { gain.is_finite().select(gain, 0.0) } else { gain };
        let at = if is_switch { telling(&own.condition, args) } else { args.to_vec() };
        Passage { after, gain, speed: moved(&own.condition, &at, &in_time), at }
    }

    /// The state after a trigger, and then each of its tangents.
    fn reset(
        &self,
        own: &Trigger,
        is_switch: bool,
        args: &[Tensor],
        tangents: &[Vec<Option<Tensor>>],
    ) -> Vec<Tensor> {
        let (Passage { after, gain, speed, at }, ([t, _, start], _)) =
            (self.passage(own, args, is_switch), split(args));
        // A condition that jumps across zero does not tell how the moment moves.
        let reach = MAX_LAG * speed.abs() * (t.abs() + start.abs());
        let is_smooth = call(&own.condition, &[], args).abs().less(reach);
        let clear = is_switch.then(|| {
            let at = clear_of_threshold(&at);
            (moved(&own.condition, &at, &self.in_time(args)), at)
        });
        let tangent = |tangents: &Vec<Option<Tensor>>| {
            let excess = moved(&own.condition, &at, tangents);
            let delay = match &clear {
                Some((onward, at)) => {
                    // The delay keeps its value, and takes its own derivatives from further on.
                    let (near, far) =
                        (-excess / &speed, -moved(&own.condition, at, tangents) / onward);
                    let is_flat =
                        onward.abs().greater(MIN_FLATNESS * speed.abs()) & far.is_finite();
                    let delay =
                        is_flat.select(near.stop_gradient() - (far.stop_gradient() - &far), &near);
                    // A level that starts at rest on its threshold has no moment of crossing.
                    speed.abs().greater(0.0).select(delay, 0.0)
                }
                None => -excess / is_smooth.select(&speed, f64::NAN),
            };
            moved(&own.reset, args, tangents) + &gain * delay
        };
        [after].into_iter().chain(tangents.iter().map(tangent)).collect()
    }

    /// The system whose state is this one's and then its tangent along each of `count` directions.
    /// It has `further` parameters, from which `direction` makes the tangents of this one's.
    pub fn with_tangents(
        &self,
        further: &[Spec],
        count: usize,
        direction: impl Fn(usize, &[Tensor]) -> Vec<Option<Tensor>>,
    ) -> Result<Arc<System>> {
        let (n, len, params) = (self.len, self.len * (1 + count), [&self.params, further].concat());
        let lifted = |body: Lifted| {
            trace(&[&[real(&[]), real(&[len])], &params[..]].concat(), |args| {
                let ([t, all], params) = split(args);
                let (params, further) = params.split_at(self.params.len());
                let tangents = |k: usize| {
                    let own = vec![None, Some(all.at(n * (k + 1)..n * (k + 2)))];
                    [own, direction(k, further)].concat()
                };
                let args = [&[t.clone(), all.at(..n)], params].concat();
                Ok(joined(&body(&args, &Vec::from_iter((0..count).map(tangents)))))
            })
        };
        let start = trace(&params, |params| {
            let (params, further) = params.split_at(self.params.len());
            let x = call(&self.start, &[], params);
            let tangent = |k: usize| {
                let tangents = direction(k, further);
                let tangent = moved(&self.start, params, &tangents);
                let Some(delay) = &tangents[0] else { return tangent };
                tangent + self.slope(&params[0], &x, params) * -delay
            };
            Ok(joined([&x].into_iter().chain(&Vec::from_iter((0..count).map(tangent)))))
        })?;
        let rate = lifted(&|args, tangents| {
            let moved = tangents.iter().map(|tangents| moved(&self.rate, args, tangents));
            [self.rate.apply(args)].into_iter().chain(moved).collect()
        })?;
        let trigger = |own: &Trigger, is_switch: bool| {
            Ok(Trigger {
                condition: lifted(&|args, _| vec![own.condition.apply(args)])?,
                reset: lifted(&|args, tangents| self.reset(own, is_switch, args, tangents))?,
                ..*own
            })
        };
        let switches = |own: &Switches| -> Result<Switches> {
            Ok(Switches {
                observe: own.observe.clone(),
                origins: own.origins.clone(),
                crossing: trigger(&own.crossing, true)?,
                lower_len: n,
            })
        };
        let blocks = |(pattern, values): &(Arc<Pattern>, Traced)| -> Result<_> {
            let block =
                |at: u32| pattern.entries().map(move |(row, column)| (row + at, column + at));
            let entries = (0..len as u32).step_by(n).flat_map(block);
            let values = trace(&params, |params| {
                Ok(joined(&vec![call(values, &[], &params[..self.params.len()]); 1 + count]))
            })?;
            Ok((Arc::new(Pattern::new([len, len], entries)), values))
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
