//! A system's flow as a native step: from one event or switch to the next, with the outputs on the way.

use std::borrow::Cow;

use arbelos_array::tensor::Tensor;
use arbelos_ir::sync::get_or_make;
use arbelos_ir::{Buffer, Element, Error, ErrorKind, Poll, Result};

use super::driver::Segment;
use super::dynamics::Dynamics;
use super::events::{Events, Finding};
use super::modes::Switching;
use super::switches::with_modes;
use super::system::System;
use super::trajectory::Trajectory;
use crate::algebra::real;
use crate::program::{ModelFunction, buffer, numbers};

/// The steps between polls, times the states.
pub(super) const POLL_WORK: usize = 256;

/// The programs of a run forwards.
pub(super) struct Forward {
    dynamics: Dynamics,
    /// The initial state, and the mass matrix's entries.
    start: ModelFunction,
    slope: ModelFunction,
    events: Option<Events>,
    switching: Option<Switching>,
}

impl Forward {
    fn new(system: &System) -> Result<Forward> {
        let rate = |[t, x, _]: [&Tensor; 3], params: &[Tensor]| system.running_rate(t, x, params);
        let mass = system.mass.as_ref().map(|mass| mass.0.clone());
        let (own, switches) = ([real(&[]), real(&[system.len])], system.watched());
        Ok(Forward {
            dynamics: Dynamics::new(system, [0, 0], [&rate, &rate], mass)?,
            start: ModelFunction::trace(&[], &system.params, |_, params| {
                let mass = system.mass(params).map_or(Tensor::zeros(&[0]), |mass| mass.values);
                Ok([system.start.apply(params), mass])
            })?,
            slope: ModelFunction::trace(&own, &system.params, |[t, x], params| {
                Ok(system.starting(&system.slope(&t, &x, params)))
            })?,
            events: (!system.triggers.is_empty()).then(|| Events::new(system)).transpose()?,
            switching: switches.map(|own| Switching::new(system, own)).transpose()?,
        })
    }
}

/// The parameters, with these modes among them.
pub(super) fn held<'h, 'p>(
    params: &'h [Buffer<'p>],
    modes: Option<Vec<f64>>,
) -> Cow<'h, [Buffer<'p>]> {
    modes.map_or(params.into(), |modes| with_modes(params, buffer(modes)).into())
}

/// Whether a run has switches to watch, other than layers that these parameters make wide.
pub(super) fn has_switches(system: &System, params: &[Buffer], poll: Poll) -> Result<bool> {
    let forward = get_or_make(&system.forward, || Forward::new(system))?;
    let Some(switching) = &forward.switching else { return Ok(false) };
    let (t, mut start) = (numbers(&params[0])[0], forward.start.bind(params)?);
    let mut modes = switching.bind(params, [t, t], poll)?;
    modes.decide(t, start.call(&[], poll)?)?;
    Ok(!modes.are_idle())
}

/// The states at `times`, row by row, and how many of them came before an event stopped the run.
/// At the very time of an event or a switch, the state is the one after it.
pub(super) fn run(
    system: &System,
    times: &[f64],
    params: &[Buffer],
    mut record: Option<&mut Vec<Trajectory>>,
    poll: Poll,
) -> Result<(Vec<f64>, usize)> {
    let (forward, n) = (get_or_make(&system.forward, || Forward::new(system))?, system.len);
    let (mut t, end) = (numbers(&params[0])[0], times[times.len() - 1]);
    let mut start = forward.start.bind(params)?;
    let mut x = start.call(&[], poll).map(<[f64]>::to_vec).map_err(|error| match error.kind() {
        ErrorKind::Solver if system.mass.is_some() => {
            let message = format!("no state at t = {t:?} meets the algebraic equations, or their index is above 1: {error}");
            Error::new(ErrorKind::Solver, message)
        }
        _ => error,
    })?;
    let mut watch =
        forward.events.as_ref().map(|own| own.watch(system, params, end, poll)).transpose()?;
    let mut modes =
        forward.switching.as_ref().map(|own| own.bind(params, [t, end], poll)).transpose()?;
    modes.iter_mut().try_for_each(|modes| modes.decide(t, &x))?;
    modes.take_if(|modes| modes.are_idle());
    let (sign, mut states, mut first_step) = (1f64.copysign(end - t), Vec::new(), f64::INFINITY);
    states
        .try_reserve_exact(times.len() * n)
        .map_err(|_| Buffer::out_of_memory(Element::F64, times.len() * n))?;
    let outputs = (watch.is_none() && modes.is_none() && record.is_none()).then_some(times);
    let is_dense = outputs.is_none() || times.iter().any(|&time| time != t && time != end);
    let next = |states: &Vec<f64>| times.get(states.len() / n).copied();
    let (mut is_stopped, mut has_switched, mut steps_taken) = (false, false, 0);
    loop {
        let present = || modes.as_ref().map(|modes| modes.present());
        let mut trajectory = record.as_mut().and_then(|all| {
            all.push(Trajectory::new(t, n, present(), states.len() / n));
            all.last_mut()
        });
        while !is_stopped && next(&states).is_some_and(|time| sign * (time - t) <= 0.0) {
            states.extend_from_slice(&x);
        }
        if is_stopped || next(&states).is_none() {
            let running = states.len() / n;
            (running..times.len()).for_each(|_| states.extend_from_slice(&x));
            return Ok((states, running));
        }
        let (own, free) = (held(params, present()), modes.as_ref().map(|_| params));
        let run = forward.dynamics.bind(&own, free, start.result(1).to_vec(), None, poll)?;
        run.clock.set([t, sign]);
        let (span, mut slope) = (sign * (end - t), forward.slope.bind(&own)?);
        let slope = slope.call(&[&[t], &x], poll)?;
        let segment =
            Segment { first_step, steps_taken, is_dense, outputs, ..Segment::new(&x, slope, span) };
        if let Some(watch) = &mut watch {
            free.map_or(Ok(()), |_| watch.hold(&own))?;
            watch.begin(&run, &x, has_switched)?;
        }
        let (mut finding, mut switch, written) = (Finding::Nothing, None, states.len());
        (system.integrate)(&run, &segment, &mut |stepper| {
            let (mut before, mut work) = (0.0, 0);
            while before < span && matches!(finding, Finding::Nothing) && switch.is_none() {
                let mut now = stepper.step()?;
                if let Some(modes) = &mut modes {
                    switch = modes.look([t, sign], stepper, [before, now])?;
                    now = switch.map_or(now, |[elapsed, _]| elapsed);
                }
                let mut restart = switch.map(|[_, time]| time);
                if let Some(watch) = &mut watch {
                    finding = watch.look(&run, stepper, [before, now])?;
                    if let Finding::Crossing(elapsed, _) = finding {
                        (now, restart) = (elapsed, Some(watch.time(&run, elapsed)));
                    }
                }
                let is_reached = |time: &f64| match restart {
                    Some(restart) => sign * (time - restart) < 0.0,
                    None => sign * (time - t) <= now,
                };
                while let Some(time) = next(&states).filter(is_reached) {
                    states.extend_from_slice(stepper.state((sign * (time - t)).min(now)));
                }
                trajectory.iter_mut().try_for_each(|own| own.add(stepper, [before, now]))?;
                steps_taken += 1;
                (before, work) =
                    (now, if work < POLL_WORK { work + n } else { poll().map(|()| 0)? });
            }
            Ok(())
        })?;
        (first_step, has_switched) = (f64::INFINITY, false);
        match (finding, &mut watch, switch.zip(modes.as_mut())) {
            (Finding::Crossing(elapsed, state), Some(watch), _) => {
                (x, steps_taken) = (state, 0);
                is_stopped = watch.fire(&run, elapsed, &mut x)?;
                t = watch.time(&run, elapsed);
                modes.iter_mut().try_for_each(|modes| modes.decide(t, &x))?;
            }
            (Finding::Unresolved(step), ..) => {
                states.truncate(written);
                first_step = step;
            }
            (_, _, Some(([_, time], modes))) => {
                x = modes.cross(trajectory.map(|own| &mut own.crossings))?;
                (t, has_switched) = (time, true);
            }
            _ => return Ok((states, times.len())),
        }
        poll()?;
    }
}
