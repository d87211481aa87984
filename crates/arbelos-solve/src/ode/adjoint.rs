//! The gradient of weighted states in many parameters, by one run forwards and one backwards.
//!
//! The adjoint `λ` obeys `Mᵀ λ' = -Jᵀ λ` along the stored trajectory, and jumps at each output. The
//! gradient is the integral of `λ · ∂f/∂p`, plus what `Mᵀ λ` makes of the initial state's.

use std::sync::{Arc, OnceLock};

use arbelos_array::{Array, Dtype, Recipe, solver, specs};
use arbelos_ir::archive::shared;
use arbelos_ir::{Buffer, Element, Poll, Result, entry};
use serde::{Deserialize, Serialize};

use super::driver::{Leg, Stepper};
use super::dynamics::Dynamics;
use super::native::{self, POLL_WORK};
use super::system::{System, algebraic, constraints};
use crate::algebra::{back, call, dot, formula, joined, parted, picked, placed, real, zeros};
use crate::factors::largest;
use crate::linear::{Kind, solve_linearised};
use crate::panics::contained;
use crate::program::{Program, buffer, numbers};

/// Chebyshev's points on a step. They fix a polynomial of degree 5, the highest of any method.
const NODES: [f64; 6] =
    [0.0, 0.09549150281252627, 0.3454915028125263, 0.6545084971874737, 0.9045084971874737, 1.0];

/// The state at every time of a run without events.
pub(super) struct Trajectory {
    origin: f64,
    len: usize,
    /// The stepper's time at the end of each step, after a zero.
    ends: Vec<f64>,
    /// The state at each node. A step's first is the last of the one before.
    states: Vec<f64>,
}

impl Trajectory {
    pub fn add(&mut self, stepper: &mut dyn Stepper, [start, end]: [f64; 2]) -> Result<()> {
        let room = self.len * NODES.len();
        self.states
            .try_reserve(room)
            .map_err(|_| Buffer::out_of_memory(Element::F64, self.states.len() + room))?;
        for node in &NODES[usize::from(!self.states.is_empty())..] {
            self.states.extend_from_slice(stepper.state((start + node * (end - start)).min(end)));
        }
        self.ends.push(end);
        Ok(())
    }

    pub fn read(&self, t: f64, state: &mut Vec<f64>) {
        let elapsed = (t - self.origin).abs();
        let step =
            self.ends.partition_point(|&end| end < elapsed).clamp(1, self.ends.len() - 1) - 1;
        let fraction = (elapsed - self.ends[step])
            / (self.ends[step + 1] - self.ends[step]).max(f64::MIN_POSITIVE);
        state.clear();
        state.resize(self.len, 0.0);
        for (k, known) in self.states[step * (NODES.len() - 1) * self.len..]
            .chunks(self.len)
            .take(NODES.len())
            .enumerate()
        {
            let others = NODES.iter().enumerate().filter(|other| other.0 != k);
            let (above, below) = others.fold((1.0, 1.0), |(above, below), (_, node)| {
                (above * (fraction - node), below * (NODES[k] - node))
            });
            let weight = above / below;
            state.iter_mut().zip(known).for_each(|(sum, known)| *sum += weight * known);
        }
    }
}

/// The programs of a run backwards.
struct Backward {
    dynamics: Dynamics,
    /// From the time, `λ`, the state and its weights: the new `λ`, its slope, what the integrals gain
    /// at once, and the entries of `Mᵀ`.
    jump: Program,
}

impl Backward {
    fn new(system: &System, chosen: &[bool]) -> Result<Backward> {
        let (n, count) =
            (system.len, picked(&system.params, chosen).iter().map(|spec| spec.size()).sum());
        let negated = |x: &Array| formula([x], |[x]| -x);
        let in_state = |x: &Array, lam: &Array, f: &dyn Fn(&Array) -> Result<Array>| {
            Ok(back(std::slice::from_ref(x), &[true], lam, |x| f(&x[0]))?.swap_remove(0))
        };
        let rate = |own: &[Array], params: &[Array]| {
            negated(&in_state(&own[2], &own[1], &|x| call(&system.rate, &[&own[0], x], params))?)
        };
        let integrand = |own: &[Array], params: &[Array]| {
            negated(&joined(&back(params, chosen, &own[1], |params| {
                call(&system.rate, &[&own[0], &own[2]], params)
            })?)?)
        };
        let jump = Program::trace(
            &[real(&[]), real(&[n]), real(&[n]), real(&[n])],
            &system.params,
            |own, params| {
                let [t, lam, x, weights] = [&own[0], &own[1], &own[2], &own[3]];
                let (at, sum) = (
                    |lam: &Array| [t.clone(), lam.clone(), x.clone()],
                    |a: &Array, b: &Array| formula([a, b], |[a, b]| a + b),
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
                    |x: &Array| constraints(&mass, x, &call(&system.rate, &[t, x], params)?);
                let solve = |rhs: &Array| {
                    solve_linearised(lam, |v| in_state(x, &v, &fixing), Kind::Trial, rhs)
                };
                let (is_algebraic, zero, share) =
                    (algebraic(&mass)?, Array::float(0.0)?, solve(weights)?);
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
        let (n, origin, size) = (system.len, numbers(&params[0])[0], largest(weights));
        let (mut lam, mut integrals) = (vec![0.0; n], vec![0.0; self.dynamics.integrals()]);
        if size == 0.0 || !size.is_finite() {
            return Ok([lam, integrals].map(|all| vec![size * 0.0; all.len()]));
        }
        let mut trajectory = Trajectory { origin, len: n, ends: vec![0.0], states: Vec::new() };
        let (states, _) = native::run(system, times, params, Some(&mut trajectory), poll)?;
        let (mut jump, mut bound) = (self.jump.bind(params)?, None);
        let is_weighted = |k: &usize| largest(&weights[k * n..][..n]) > 0.0;
        let mut outputs = (0..times.len()).rev().filter(is_weighted).peekable();
        while let Some(k) = outputs.next() {
            // The absolute tolerance suits weights of size one.
            let unit: Vec<f64> = weights[k * n..][..n].iter().map(|weight| weight / size).collect();
            jump.call(&[&[times[k]], &lam, &states[k * n..][..n], &unit], poll)?;
            lam.copy_from_slice(jump.result(0));
            integrals.iter_mut().zip(jump.result(2)).for_each(|(sum, gain)| *sum += gain);
            let gap = outputs.peek().map_or(origin, |&next| times[next]) - times[k];
            if gap == 0.0 {
                continue;
            }
            if bound.is_none() {
                bound = Some(self.dynamics.bind(
                    params,
                    jump.result(3).to_vec(),
                    Some(&trajectory),
                    poll,
                )?);
            }
            let (run, span) = (bound.as_ref().expect("it was just made"), gap.abs());
            run.clock.set([times[k], gap.signum()]);
            let leg = Leg {
                state: jump.result(0),
                slope: jump.result(1),
                span,
                first_step: f64::INFINITY,
            };
            (system.integrate)(run, &leg, &mut |stepper| {
                let mut work = 0;
                while stepper.step()? < span {
                    work = if work < POLL_WORK { work + n } else { poll().map(|()| 0)? };
                }
                lam.copy_from_slice(stepper.state(span));
                integrals.iter_mut().zip(stepper.integrals()).for_each(|(sum, part)| *sum += part);
                poll()
            })?;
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

entry!("ode_adjoint", Adjoint as dyn Recipe, |own| own.chosen.len() == own.system.params.len());

impl Recipe for Adjoint {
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
pub(super) fn gradient(system: &Arc<System>, all: &[Array], chosen: &[bool]) -> Result<Vec<Array>> {
    let params = &all[1..all.len() - 1];
    let drives: Vec<bool> =
        system.reads(&system.rate).iter().zip(chosen).map(|(a, b)| a & b).collect();
    let mut driving = specs(&picked(params, &drives));
    driving.iter_mut().for_each(|spec| spec.dtype = Dtype::F64);
    let outputs = [real(&[system.len]), real(&[driving.iter().map(|spec| spec.size()).sum()])];
    let recipe =
        Adjoint { system: system.clone(), chosen: drives.clone(), backward: OnceLock::new() };
    let found = solver(system.describe("ode_adjoint"), all, &outputs, Arc::new(recipe))?;
    let weights = system
        .mass(params)?
        .map_or(Ok(found[0].clone()), |mass| mass.transposed()?.multiply(&found[0]))?;
    let mut parts = back(params, chosen, &weights, |params| call(&system.start, &[], params))?;
    if chosen[0] {
        let slope = system.slope(&params[0], &call(&system.start, &[], params)?, params)?;
        parts[0] = formula([&parts[0], &dot(&weights, &slope)?], |[part, lost]| part - lost)?;
    }
    let integrals = picked(&placed(&parted(&found[1], &driving)?, &drives), chosen);
    let total = |(part, integral): (Array, Option<Array>)| match integral {
        Some(integral) => {
            formula([&part.astype(Dtype::F64)?, &integral], |[a, b]| a + b)?.astype(part.dtype())
        }
        None => Ok(part),
    };
    parts.into_iter().zip(integrals).map(total).collect()
}
