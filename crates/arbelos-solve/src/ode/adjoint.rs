//! The gradient of weighted states in many parameters, by one run forwards and one backwards.
//!
//! The adjoint `λ` obeys `Mᵀ λ' = -Jᵀ λ` along the stored trajectory, and jumps at each output. The
//! gradient is the integral of `λ · ∂f/∂p`, plus what `Mᵀ λ` makes of the initial state's.
//! At a switch, `Mᵀ λ` goes back through the transpose of what happens to a tangent there.

use std::sync::{Arc, OnceLock};

use arbelos_array::tensor::{Tensor, unwrap, vjp, wrap};
use arbelos_array::{Dtype, SolverRule, Spec, solver, specs};
use arbelos_ir::archive::shared;
use arbelos_ir::sync::get_or_make;
use arbelos_ir::{Buffer, Poll, Result, entry, fail};
use arbelos_sparse::largest;
use serde::{Deserialize, Serialize};

use super::driver::Segment;
use super::dynamics::Dynamics;
use super::native::{self, POLL_WORK, held};
use super::sensitivities::Passage;
use super::switches::{Crossing, MODES, NEXT, NUDGE, askew};
use super::system::{System, Trigger, algebraic, constraints};
use super::trajectory::leading;
use crate::algebra::{Results, back, call, joined, parted, picked, placed, real};
use crate::linear::{Kind, Linearised};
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
    /// The system that is run forwards, if the model has layers.
    guide: Option<Arc<System>>,
}

/// The system with one tangent, in no pattern that a model is likely to share. The state alone may
/// meet its tolerances in steps that are too long to show how it passes through a layer.
fn guide(system: &System, chosen: &[bool]) -> Result<Arc<System>> {
    let starts = system.reads(&system.start);
    let tangent = |(k, spec): (usize, &Spec)| {
        let moves = k > NUDGE && spec.dtype.is_float() && (chosen[k] || starts[k]);
        moves.then(|| askew(spec.size(), k).with_shape(&spec.shape).cast(spec.dtype))
    };
    system.with_tangents(&[], 1, |_, _| system.params.iter().enumerate().map(tangent).collect())
}

fn crossing(system: &System, own: &Trigger, chosen: &[bool]) -> Result<ModelFunction> {
    let (state, of_switches) = (real(&[system.len]), |k: usize| system.params[k].clone());
    let [modes, next, one, nudge] = [MODES, NEXT, NEXT + 1, NUDGE].map(of_switches);
    let variables = [real(&[]), state.clone(), modes, next, one, nudge, state];
    ModelFunction::trace(&variables, &system.params, |[parts @ .., weights], params| {
        let args = Crossing::of(parts).args(params);
        let Passage { gain, speed, at, .. } = system.passage(own, &args, true);
        let gain = (&weights * gain).sum();
        let share = (speed.abs().greater(0.0) & gain.not_equal(0.0)).select(-gain / speed, -0.0);
        let varied = [&[false, true], chosen].concat();
        let direct = back(&args, &varied, &weights, |args| own.reset.apply(args))?;
        let delayed = back(&at, &varied, &share, |at| own.condition.apply(at))?;
        let mut parts: Vec<Tensor> = direct.iter().zip(delayed).map(|(a, b)| a + b).collect();
        Ok([parts.remove(0), joined(&parts)])
    })
}

impl Backward {
    fn new(system: &System, chosen: &[bool]) -> Result<Backward> {
        let (n, count) =
            (system.len, picked(&system.params, chosen).iter().map(|spec| spec.size()).sum());
        let f = |t: &Tensor, x: &Tensor, params: &[Tensor]| call(&system.rate, &[t, x], params);
        let rate = |[t, lam, x]: [&Tensor; 3], params: &[Tensor]| -vjp(|x| f(t, x, params))(x, lam);
        let integrand = |[t, lam, x]: [&Tensor; 3], params: &[Tensor]| {
            let gradient = back(params, chosen, lam, |params| f(t, x, params));
            Tensor::from(gradient.map(|all| -joined(&all)))
        };
        let variables = [real(&[]), real(&[n]), real(&[n]), real(&[n])];
        let jump =
            ModelFunction::trace(&variables, &system.params, |[t, lam, x, weights], params| {
                let Some(mass) = system.mass(params) else {
                    let lam = lam + weights;
                    let slope = rate([&t, &lam, &x], params);
                    return Ok([lam, slope, Tensor::zeros(&[count]), Tensor::zeros(&[0])]);
                };
                // A tangent of the state is fixed by `M dx` and the algebraic equations. This is the
                // transpose of that, and it also gives the algebraic part of `λ` and the rest's slope.
                let fixing = vjp(|x| constraints(&mass, x, &f(&t, x, params)));
                let transposed = Linearised::new(&lam, |v| fixing(&x, v));
                let (is_algebraic, share) =
                    (algebraic(&mass), transposed.solve(Kind::Trial, &weights));
                let lam = is_algebraic.select(0.0, lam + &share);
                let rest = transposed.solve(Kind::Trial, &rate([&t, &lam, &x], params));
                Ok([
                    is_algebraic.select(&rest, lam),
                    is_algebraic.select(0.0, rest),
                    integrand([&t, &is_algebraic.select(share, 0.0), &x], params),
                    mass.transposed().values,
                ])
            })?;
        let mass = system.mass.as_ref().map(|mass| Arc::new(mass.0.transposed().0));
        let dynamics = Dynamics::new(system, [n, count], [&rate, &integrand], mass)?;
        let crossing = system.switches.as_ref().map(|own| crossing(system, &own.crossing, chosen));
        let has_layers = system.switches.as_ref().is_some_and(|own| own.are_unseen().any(|is| is));
        let guide = has_layers.then(|| guide(system, chosen)).transpose()?;
        Ok(Backward { dynamics, jump, crossing: crossing.transpose()?, guide })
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
        let mut trajectories = Vec::new();
        let forward = match self.guide.as_deref() {
            Some(guide) if native::has_switches(guide, params, poll)? => guide,
            _ => system,
        };
        let (mut states, _) = native::run(forward, times, params, Some(&mut trajectories), poll)?;
        if forward.len > n {
            states = leading(&states, forward.len, n);
            for own in &mut trajectories {
                if let Some(elapsed) = own.unreadable(n, &forward.settings.atol) {
                    let t = own.origin + elapsed.copysign(times[times.len() - 1] - own.origin);
                    fail!(
                        Solver,
                        "at t = {t:?} the model passes a layer that is too thin for an adjoint run.\n\
                         Widen it, or write it as a jump, such as np.sign(v)."
                    );
                }
                own.narrow(n);
            }
        }
        let mut crossing = self.crossing.as_ref().map(|own| own.bind(params)).transpose()?;
        let add = |sums: &mut [f64], parts: &[f64]| {
            sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
        };
        let (mut later, mut mass) = (times.len(), Vec::new());
        for trajectory in trajectories.iter().rev() {
            // Each time at which the state has weights, with that state and those, from the last.
            let mut kicks: Vec<(f64, &[f64], Vec<f64>)> = Vec::new();
            if let Some((program, first)) = crossing.as_mut().zip(trajectory.crossings.first())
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
                for each in trajectory.crossings.iter().rev() {
                    let variables = [&each.parts().map(|part| &part[..])[..], &[&carried]].concat();
                    carried = program.call(&variables, poll)?.to_vec();
                    add(&mut integrals, program.result(1));
                }
                kicks.push((first.t[0], &first.x, carried));
            }
            for k in (trajectory.outputs..std::mem::replace(&mut later, trajectory.outputs)).rev() {
                // The absolute tolerance suits weights of size one.
                let unit: Vec<f64> = weights[k * n..][..n].iter().map(|x| x / size).collect();
                if largest(&unit) > 0.0 {
                    kicks.push((times[k], &states[k * n..][..n], unit));
                }
            }
            let own = held(params, trajectory.modes.clone());
            let (mut jump, mut bound) = (self.jump.bind(&own)?, None);
            for (k, (t, x, weights)) in kicks.iter().enumerate() {
                jump.call(&[&[*t], &lam, x, weights], poll)?;
                lam.copy_from_slice(jump.result(0));
                add(&mut integrals, jump.result(2));
                mass = jump.result(3).to_vec();
                let gap = kicks.get(k + 1).map_or(trajectory.origin, |next| next.0) - t;
                if gap == 0.0 || trajectory.is_empty() {
                    continue;
                }
                if bound.is_none() {
                    let (free, mass) = (trajectory.modes.as_ref().map(|_| params), mass.clone());
                    bound = Some(self.dynamics.bind(&own, free, mass, Some(trajectory), poll)?);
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
        let backward = get_or_make(&self.backward, || Backward::new(&self.system, &self.chosen))?;
        let last = all.len() - 1;
        let (times, params, weights) = (numbers(&all[0]), &all[1..last], numbers(&all[last]));
        let found = contained(|| backward.run(&self.system, [&times, &weights], params, poll))?;
        Ok(found.map(buffer).into())
    }
}

/// The gradient in each `chosen` parameter. `all` are the times, the parameters and the weights.
pub(super) fn gradient(system: &Arc<System>, all: &[Tensor], chosen: &[bool]) -> Results {
    let params = &all[1..all.len() - 1];
    let mut drives = system.reads(&system.rate);
    for f in system.switches.iter().flat_map(|own| [&own.crossing.reset, &own.crossing.condition]) {
        drives.iter_mut().zip(system.reads(f)).for_each(|(drives, reads)| *drives |= reads);
    }
    drives.iter_mut().zip(chosen).for_each(|(drives, is_chosen)| *drives &= is_chosen);
    let mut driving = specs(&unwrap(&picked(params, &drives))?);
    driving.iter_mut().for_each(|spec| spec.dtype = Dtype::F64);
    let outputs = [real(&[system.len]), real(&[driving.iter().map(|spec| spec.size()).sum()])];
    let rule =
        Adjoint { system: system.clone(), chosen: drives.clone(), backward: OnceLock::new() };
    let [lam, integrals]: [Tensor; 2] =
        wrap(solver(system.describe("ode_adjoint"), all, &outputs, Arc::new(rule)));
    let weights = system.mass(params).map_or(lam.clone(), |mass| mass.transposed().times(&lam));
    let mut parts = back(params, chosen, &weights, |params| system.start.apply(params))?;
    if chosen[0] {
        // A later start loses what the state gains at first.
        parts[0] -= (weights * system.slope(&params[0], &system.start.apply(params), params)).sum();
    }
    let integrals = picked(&placed(&parted(&integrals, &driving), &drives), chosen);
    let total = |(part, integral): (Tensor, Option<Tensor>)| match integral {
        Some(integral) => Ok((&part + integral).cast(part.dtype()?)),
        None => Ok(part),
    };
    parts.into_iter().zip(integrals).map(total).collect()
}
