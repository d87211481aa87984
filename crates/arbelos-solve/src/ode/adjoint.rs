//! The gradient of weighted states in many parameters, by one run forwards and one backwards.
//!
//! The adjoint `λ` obeys `Mᵀ λ' = -Jᵀ λ` along the stored trajectory, and jumps at each output. The
//! gradient is the integral of `λ · ∂f/∂p`, plus what `Mᵀ λ` makes of the initial state's.
//! At a switch, `Mᵀ λ` goes back through the transpose of what happens to a tangent there.

use std::sync::{Arc, OnceLock};

use arbelos_array::{Dtype, SolverRule, TracedArray, solver, specs};
use arbelos_ir::archive::shared;
use arbelos_ir::{Buffer, Poll, Result, entry};
use serde::{Deserialize, Serialize};

use super::driver::Segment;
use super::dynamics::Dynamics;
use super::native::{self, POLL_WORK, held};
use super::switches::{Crossing, MODES, NUDGE};
use super::system::{System, Trigger, algebraic, constraints};
use crate::algebra::{back, call, dot, formula, joined, parted, picked, placed, real, zeros};
use crate::factors::largest;
use crate::linear::{Kind, solve_linearised};
use crate::panics::contained;
use crate::program::{ModelFunction, buffer, numbers};

/// The programs of a run backwards.
struct Backward {
    dynamics: Dynamics,
    /// From the time, `λ`, the state and its weights: the new `λ`, its slope, what the integrals gain
    /// at once, and the entries of `Mᵀ`.
    jump: ModelFunction,
    /// From a crossing and the weights of the state beyond it: those before it, and what the
    /// integrals gain.
    crossing: Option<ModelFunction>,
}

fn crossing(system: &System, own: &Trigger, chosen: &[bool]) -> Result<ModelFunction> {
    let (time, state) = (real(&[]), real(&[system.len]));
    let variables = [&[time, state.clone()], &system.params[MODES..=NUDGE], &[state]].concat();
    ModelFunction::trace(&variables, &system.params, |given, params| {
        let args = Crossing::of(std::array::from_fn(|k| given[k].clone())).args(params);
        let (weights, passage) = (&given[6], system.passage(own, &args, true)?);
        let share = formula([&dot(weights, &passage.gain)?, &passage.speed], |[gain, speed]| {
            (speed.abs().gt(0.0) & gain.ne(0.0)).select(-gain / speed, -0.0)
        })?;
        let weights = joined(&[weights.clone(), share])?;
        let mut parts = back(&args, &[&[false, true], chosen].concat(), &weights, |args| {
            joined(&[call(&own.reset, &[], args)?, call(&own.condition, &[], args)?])
        })?;
        Ok(vec![parts.remove(0), joined(&parts)?])
    })
}

impl Backward {
    fn new(system: &System, chosen: &[bool]) -> Result<Backward> {
        let (n, count) =
            (system.len, picked(&system.params, chosen).iter().map(|spec| spec.size()).sum());
        let negated = |x: &TracedArray| formula([x], |[x]| -x);
        let in_state = |x: &TracedArray,
                        lam: &TracedArray,
                        f: &dyn Fn(&TracedArray) -> Result<TracedArray>| {
            Ok(back(std::slice::from_ref(x), &[true], lam, |x| f(&x[0]))?.swap_remove(0))
        };
        let rate = |own: &[TracedArray], params: &[TracedArray]| {
            negated(&in_state(&own[2], &own[1], &|x| call(&system.rate, &[&own[0], x], params))?)
        };
        let integrand = |own: &[TracedArray], params: &[TracedArray]| {
            negated(&joined(&back(params, chosen, &own[1], |params| {
                call(&system.rate, &[&own[0], &own[2]], params)
            })?)?)
        };
        let jump = ModelFunction::trace(
            &[real(&[]), real(&[n]), real(&[n]), real(&[n])],
            &system.params,
            |own, params| {
                let [t, lam, x, weights] = [&own[0], &own[1], &own[2], &own[3]];
                let (at, sum) = (
                    |lam: &TracedArray| [t.clone(), lam.clone(), x.clone()],
                    |a: &TracedArray, b: &TracedArray| formula([a, b], |[a, b]| a + b),
                );
                let Some(mass) = system.mass(params)? else {
                    let lam = sum(lam, weights)?;
                    return Ok(vec![
                        lam.clone(),
                        rate(&at(&lam), params)?,
                        zeros(&[count])?,
                        zeros(&[0])?,
                    ]);
                };
                // A tangent of the state is fixed by `M dx` and the algebraic equations. This is the
                // transpose of that, and it also gives the algebraic part of `λ` and the rest's slope.
                let fixing =
                    |x: &TracedArray| constraints(&mass, x, &call(&system.rate, &[t, x], params)?);
                let solve = |rhs: &TracedArray| {
                    solve_linearised(lam, |v| in_state(x, &v, &fixing), Kind::Trial, rhs)
                };
                let (is_algebraic, zero, share) =
                    (algebraic(&mass)?, TracedArray::float(0.0)?, solve(weights)?);
                let lam = is_algebraic.select(&zero, &sum(lam, &share)?)?;
                let rest = solve(&rate(&at(&lam), params)?)?;
                let gain = integrand(&at(&is_algebraic.select(&share, &zero)?), params)?;
                Ok(vec![
                    is_algebraic.select(&rest, &lam)?,
                    is_algebraic.select(&zero, &rest)?,
                    gain,
                    mass.transposed()?.values,
                ])
            },
        )?;
        let mass = system.mass.as_ref().map(|mass| Arc::new(mass.0.transposed().0));
        Ok(Backward {
            dynamics: Dynamics::new(
                &system.settings,
                [n, count],
                &system.params,
                [&rate, &integrand],
                mass,
            )?,
            jump,
            crossing: (system.switches.as_ref())
                .map(|switches| crossing(system, &switches.crossing, chosen))
                .transpose()?,
        })
    }

    /// `λ` at the initial time, and the integrals.
    fn run(
        &self,
        system: &System,
        [times, weights]: [&[f64]; 2],
        params: &[Buffer],
        poll: Poll,
    ) -> Result<[Vec<f64>; 2]> {
        let (n, size) = (system.len, largest(weights));
        let (mut lam, mut integrals) = (vec![0.0; n], vec![0.0; self.dynamics.integrals()]);
        if size == 0.0 || !size.is_finite() {
            return Ok([lam, integrals].map(|all| vec![size * 0.0; all.len()]));
        }
        let mut stretches = Vec::new();
        let (states, _) = native::run(system, times, params, Some(&mut stretches), poll)?;
        let mut crossing = self.crossing.as_ref().map(|own| own.bind(params)).transpose()?;
        let add = |sums: &mut [f64], parts: &[f64]| {
            sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
        };
        let (mut later, mut mass) = (times.len(), Vec::new());
        for stretch in stretches.iter().rev() {
            // Each time at which the state has weights, with that state and those, from the last.
            let mut kicks: Vec<(f64, &[f64], Vec<f64>)> = Vec::new();
            if let Some((program, first)) = crossing.as_mut().zip(stretch.crossings.first())
                && largest(&lam) != 0.0
            {
                let mut carried = std::mem::replace(&mut lam, vec![0.0; n]);
                if let Some(pattern) =
                    self.dynamics.matrices.as_ref().and_then(|all| all.mass.as_ref())
                {
                    let lam = std::mem::replace(&mut carried, vec![0.0; n]);
                    for ((row, column), entry) in pattern.entries().zip(&mass) {
                        carried[row as usize] += entry * lam[column as usize];
                    }
                }
                for each in stretch.crossings.iter().rev() {
                    let variables = [&each.parts().map(|part| &part[..])[..], &[&carried]].concat();
                    carried = program.call(&variables, poll)?.to_vec();
                    add(&mut integrals, program.result(1));
                }
                kicks.push((first.t[0], &first.x, carried));
            }
            for k in (stretch.outputs..std::mem::replace(&mut later, stretch.outputs)).rev() {
                // The absolute tolerance suits weights of size one.
                let unit: Vec<f64> = weights[k * n..][..n].iter().map(|x| x / size).collect();
                kicks.extend(
                    (largest(&unit) > 0.0).then(|| (times[k], &states[k * n..][..n], unit)),
                );
            }
            let own = held(params, stretch.modes.clone());
            let (mut jump, mut bound) = (self.jump.bind(&own)?, None);
            for (k, (t, x, weights)) in kicks.iter().enumerate() {
                jump.call(&[&[*t], &lam, x, weights], poll)?;
                lam.copy_from_slice(jump.result(0));
                add(&mut integrals, jump.result(2));
                mass = jump.result(3).to_vec();
                let gap = kicks.get(k + 1).map_or(stretch.origin, |next| next.0) - t;
                if gap == 0.0 || stretch.is_empty() {
                    continue;
                }
                if bound.is_none() {
                    let free = stretch.modes.as_ref().map(|_| params);
                    bound =
                        Some(self.dynamics.bind(&own, free, mass.clone(), Some(stretch), poll)?);
                }
                let (run, span) = (bound.as_ref().expect("it was just made"), gap.abs());
                run.clock.set([*t, gap.signum()]);
                let segment = Segment::new(jump.result(0), jump.result(1), span);
                (system.integrate)(run, &segment, &mut |stepper| {
                    let mut work = 0;
                    while stepper.step()? < span {
                        work = if work < POLL_WORK { work + n } else { poll().map(|()| 0)? };
                    }
                    lam.copy_from_slice(stepper.state(span));
                    add(&mut integrals, stepper.integrals());
                    poll()
                })?;
            }
        }
        Ok([lam, integrals].map(|all| all.into_iter().map(|x| x * size).collect()))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Adjoint {
    #[serde(with = "shared")]
    system: Arc<System>,
    chosen: Vec<bool>,
    #[serde(skip)]
    backward: OnceLock<Backward>,
}

entry!("ode_adjoint", Adjoint as dyn SolverRule, |own| own.chosen.len() == own.system.params.len());

impl SolverRule for Adjoint {
    fn run(&self, all: Vec<Buffer>, poll: Poll) -> Result<Vec<Buffer<'static>>> {
        if self.backward.get().is_none() {
            let _ = self.backward.set(Backward::new(&self.system, &self.chosen)?);
        }
        let (backward, last) = (self.backward.get().expect("it was just made"), all.len() - 1);
        let found = contained(|| {
            backward.run(
                &self.system,
                [&numbers(&all[0]), &numbers(&all[last])],
                &all[1..last],
                poll,
            )
        })?;
        Ok(found.map(buffer).into())
    }
}

/// The gradient in each `chosen` parameter. `all` are the times, the parameters and the weights.
pub(super) fn gradient(
    system: &Arc<System>,
    all: &[TracedArray],
    chosen: &[bool],
) -> Result<Vec<TracedArray>> {
    let params = &all[1..all.len() - 1];
    let mut drives = system.reads(&system.rate);
    for f in system.switches.iter().flat_map(|own| [&own.crossing.reset, &own.crossing.condition]) {
        drives.iter_mut().zip(system.reads(f)).for_each(|(drives, reads)| *drives |= reads);
    }
    drives.iter_mut().zip(chosen).for_each(|(drives, is_chosen)| *drives &= is_chosen);
    let mut driving = specs(&picked(params, &drives));
    driving.iter_mut().for_each(|spec| spec.dtype = Dtype::F64);
    let outputs = [real(&[system.len]), real(&[driving.iter().map(|spec| spec.size()).sum()])];
    let solver_rule =
        Adjoint { system: system.clone(), chosen: drives.clone(), backward: OnceLock::new() };
    let found = solver(system.describe("ode_adjoint"), all, &outputs, Arc::new(solver_rule))?;
    let weights = system
        .mass(params)?
        .map_or(Ok(found[0].clone()), |mass| mass.transposed()?.multiply(&found[0]))?;
    let mut parts = back(params, chosen, &weights, |params| call(&system.start, &[], params))?;
    if chosen[0] {
        let slope = system.slope(&params[0], &call(&system.start, &[], params)?, params)?;
        parts[0] = formula([&parts[0], &dot(&weights, &slope)?], |[part, lost]| part - lost)?;
    }
    let integrals = picked(&placed(&parted(&found[1], &driving)?, &drives), chosen);
    let total = |(part, integral): (TracedArray, Option<TracedArray>)| match integral {
        Some(integral) => {
            formula([&part.astype(Dtype::F64)?, &integral], |[a, b]| a + b)?.astype(part.dtype())
        }
        None => Ok(part),
    };
    parts.into_iter().zip(integrals).map(total).collect()
}
