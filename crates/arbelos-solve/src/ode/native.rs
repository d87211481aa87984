//! A system's flow as a native step: from event to event, with the outputs on the way.

use arbelos_array::Array;
use arbelos_ir::{Buffer, Element, Error, ErrorKind, Poll, Result};

use super::adjoint::Trajectory;
use super::driver::Leg;
use super::dynamics::Dynamics;
use super::events::{Events, Finding};
use super::system::System;
use crate::algebra::{call, real, zeros};
use crate::program::{Program, numbers};

/// The steps between polls, times the states.
pub(super) const POLL_WORK: usize = 256;

/// The programs of a run forwards.
pub(super) struct Forward {
    dynamics: Dynamics,
    /// The initial state, and the mass matrix's entries.
    start: Program,
    slope: Program,
    events: Option<Events>,
}

impl Forward {
    fn new(system: &System) -> Result<Forward> {
        let rate =
            |own: &[Array], params: &[Array]| call(&system.rate, &[&own[0], &own[1]], params);
        let mass = system.mass.as_ref().map(|mass| mass.0.clone());
        Ok(Forward {
            dynamics: Dynamics::new(
                &system.settings,
                [0, 0],
                &system.params,
                [&rate, &rate],
                mass,
            )?,
            start: Program::trace(&[], &system.params, |_, params| {
                let mass =
                    system.mass(params)?.map_or_else(|| zeros(&[0]), |mass| Ok(mass.values))?;
                Ok(vec![call(&system.start, &[], params)?, mass])
            })?,
            slope: Program::trace(
                &[real(&[]), real(&[system.len])],
                &system.params,
                |own, params| Ok(vec![system.slope(&own[0], &own[1], params)?]),
            )?,
            events: (!system.triggers.is_empty()).then(|| Events::new(system)).transpose()?,
        })
    }
}

/// The states at `times`, row by row, and how many of them came before an event stopped the run.
pub(super) fn run(
    system: &System,
    times: &[f64],
    params: &[Buffer],
    mut record: Option<&mut Trajectory>,
    poll: Poll,
) -> Result<(Vec<f64>, usize)> {
    if system.forward.get().is_none() {
        let _ = system.forward.set(Forward::new(system)?);
    }
    let (forward, n) = (system.forward.get().expect("it was just made"), system.len);
    let (mut t, end) = (numbers(&params[0])[0], times[times.len() - 1]);
    let (mut start, mut slope) = (forward.start.bind(params)?, forward.slope.bind(params)?);
    let mut x = start.call(&[], poll).map(<[f64]>::to_vec).map_err(|error| match error.kind() {
        ErrorKind::Solver if system.mass.is_some() => {
            let message = format!("no state at t = {t:?} meets the algebraic equations, or their index is above 1: {error}");
            Error::new(ErrorKind::Solver, message)
        }
        _ => error,
    })?;
    let run = forward.dynamics.bind(params, start.result(1).to_vec(), None, poll)?;
    let mut watch =
        forward.events.as_ref().map(|events| events.watch(system, params, poll)).transpose()?;
    let (sign, mut states, mut first_step) = (1f64.copysign(end - t), Vec::new(), f64::INFINITY);
    states
        .try_reserve_exact(times.len() * n)
        .map_err(|_| Buffer::out_of_memory(Element::F64, times.len() * n))?;
    let mut is_stopped = false;
    loop {
        run.clock.set([t, sign]);
        let (span, next) = (sign * (end - t), |states: &Vec<f64>| {
            times.get(states.len() / n).map(|time| sign * (time - t))
        });
        while !is_stopped && next(&states).is_some_and(|elapsed| elapsed <= 0.0) {
            states.extend_from_slice(&x);
        }
        if is_stopped || next(&states).is_none() {
            let running = states.len() / n;
            (running..times.len()).for_each(|_| states.extend_from_slice(&x));
            return Ok((states, running));
        }
        let leg = Leg { state: &x, slope: slope.call(&[&[t], &x], poll)?, span, first_step };
        watch.iter_mut().try_for_each(|watch| watch.begin(&run, &x))?;
        let (mut finding, written) = (Finding::Nothing, states.len());
        (system.integrate)(&run, &leg, &mut |stepper| {
            let (mut before, mut work) = (0.0, 0);
            while before < span && matches!(finding, Finding::Nothing) {
                let mut now = stepper.step()?;
                if let Some(watch) = &mut watch {
                    finding = watch.look(&run, stepper, [before, now])?;
                }
                if let Finding::Crossing(elapsed, _) = finding {
                    now = elapsed;
                }
                while let Some(elapsed) = next(&states).filter(|&elapsed| elapsed <= now) {
                    states.extend_from_slice(stepper.state(elapsed));
                }
                record.iter_mut().try_for_each(|all| all.add(stepper, [before, now]))?;
                (before, work) =
                    (now, if work < POLL_WORK { work + n } else { poll().map(|()| 0)? });
            }
            Ok(())
        })?;
        first_step = f64::INFINITY;
        match (finding, &mut watch) {
            (Finding::Crossing(elapsed, state), Some(watch)) => {
                x = state;
                is_stopped = watch.fire(&run, elapsed, &mut x)?;
                t = run.time(elapsed);
            }
            (Finding::Unresolved(step), _) => {
                states.truncate(written);
                first_step = step;
            }
            _ => {}
        }
        poll()?;
    }
}
