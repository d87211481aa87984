//! The flow of a system as a step, with derivatives of any order.
//!
//! Each function takes the output times and then the parameters as `args`. In few inputs, one run
//! gives all the sensitivities. In many, a tangent is the flow of a system of twice the size, and
//! its transpose an adjoint run. Both are made of flows, so they have derivatives in turn.

use std::sync::Arc;

use arbelos_array::tensor::{Tensor, unwrap, vmap, wrap};
use arbelos_array::{
    Dtype, SolverRule, Spec, Variation, solver, specs, sum_of_products, with_tangents,
    with_transpose,
};
use arbelos_ir::archive::{invalid, shared};
use arbelos_ir::{Buffer, Element, Poll, Result, entry, fail};
use serde::{Deserialize, Serialize};

use super::system::System;
use super::{Method, adjoint, explicit, native};
use crate::algebra::{Results, along, back, joined, picked, placed, real, split};
use crate::panics::contained;
use crate::program::{buffer, numbers};

/// Sensitivities serve for up to this many inputs, or more while the states stay few.
const FEW_INPUTS: usize = 3;
const MAX_INPUTS: usize = 24;
const MAX_SENSITIVITIES: usize = 400;
/// There is no adjoint run across events, so there they serve for this many.
const MAX_INPUTS_WITH_EVENTS: usize = 256;

type Shared = Arc<System>;

/// The state at each time, as a row.
pub(super) fn flow(system: &Shared, args: &[Tensor]) -> Tensor {
    let is_traced = system.settings.method == Method::Tsit45
        && system.triggers.is_empty()
        && system.len <= arbelos_array::MAX_UNROLLED;
    let rule = Arc::new(Flow { system: system.clone() });
    // The second result is the number of times before an event stopped the run.
    let body = |args: &[Tensor]| {
        let ([times], params) = split(args);
        let outputs = [real(&[times.size()?, system.len]), Spec::new(&[], Dtype::I64)];
        match is_traced {
            true => Ok(vec![explicit::flow(system, times, params)?, (times.size()? as i64).into()]),
            false => solver(system.describe("ode"), args, &outputs, rule.clone()),
        }
    };
    wrap(with_tangents("odeint", args, body, rule.clone()))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Flow {
    #[serde(with = "shared")]
    system: Shared,
}

entry!("ode", Flow as dyn SolverRule);

impl SolverRule for Flow {
    fn run(&self, args: Vec<Buffer>, poll: Poll) -> Result<Vec<Buffer<'static>>> {
        let (states, running) =
            contained(|| native::run(&self.system, &numbers(&args[0]), &args[1..], None, poll))?;
        Ok(vec![buffer(states), Buffer::collect(Element::I64, [running as u64].into_iter())])
    }

    fn tangents(self: Arc<Self>, at: Variation) -> Results {
        let (system, Variation { args, results, tangents }) = (&self.system, at);
        let mut chosen: Vec<bool> = tangents.iter().map(Option::is_some).collect();
        chosen[0] = false;
        let given: Vec<Tensor> = tangents[1..].iter().flatten().cloned().collect();
        let mut total = in_params(system, args, &chosen, &given)?;
        if let Some(delays) = &tangents[0] {
            let (([times], params), ([states, running], _)) = (split(args), split(results));
            let rows = [times, states, &Tensor::arange(times.size()?), delays].map(Tensor::clone);
            total += vmap(rows, |[t, x, k, delay]| {
                k.less(running).select(system.slope(&t, &x, params) * delay, 0.0)
            });
        }
        Ok(vec![total])
    }
}

/// A derivative of the flow, from directions in some arguments to slopes in others. The states stand
/// in on a side that has none.
#[derive(Serialize, Deserialize)]
pub(crate) struct Linear {
    #[serde(with = "shared")]
    system: Shared,
    from: Option<Vec<bool>>,
    to: Option<Vec<bool>>,
}

entry!("ode_derivative", Linear as dyn SolverRule, |own| {
    own.from.iter().chain(&own.to).all(|chosen| chosen.len() == 1 + own.system.params.len())
});

impl Linear {
    fn new(system: &Shared, from: Option<&[bool]>, to: Option<&[bool]>) -> Arc<Linear> {
        let [from, to] = [from, to].map(|chosen| chosen.map(Vec::from));
        Arc::new(Linear { system: system.clone(), from, to })
    }
}

impl SolverRule for Linear {
    /// Those of a gradient.
    fn tangents(self: Arc<Self>, at: Variation) -> Results {
        let Variation { args: all, results, tangents } = at;
        let (own, wanted) =
            (&self.system, self.to.as_deref().ok_or_else(|| invalid("a gradient is in nothing"))?);
        let args = &all[..all.len() - 1];
        let varied: Vec<bool> = tangents[..args.len()].iter().map(Option::is_some).collect();
        let moves: Vec<Tensor> = tangents[..args.len()].iter().flatten().cloned().collect();
        let mut parts = Vec::new();
        if !moves.is_empty() {
            parts.push(curvature(own, all, [&varied, wanted], &moves)?);
        }
        if let Some(moved) = &tangents[args.len()] {
            parts.push(pull_back(own, args, wanted, moved)?);
        }
        let total = |k: usize| {
            Tensor::stack(&Vec::from_iter(parts.iter().map(|part| part[k].clone())), 0).sum_along(0)
        };
        Ok((0..results.len()).map(total).collect())
    }

    fn transpose(self: Arc<Self>, args: &[Tensor], given: &[Tensor]) -> Results {
        match (&self.from, &self.to) {
            (Some(from), None) => pull_back(&self.system, args, from, &given[0]),
            (None, Some(to)) => Ok(vec![push_forward(&self.system, args, to, given)]),
            (Some(from), Some(to)) => curvature(&self.system, args, [to, from], given),
            (None, None) => Err(invalid("a derivative is in nothing")),
        }
    }
}

/// The flow's tangent, given those of the `chosen` parameters.
fn in_params(
    system: &Shared,
    args: &[Tensor],
    chosen: &[bool],
    tangents: &[Tensor],
) -> Result<Tensor> {
    let tangent = joined(tangents);
    let (n, times, count) = (system.len, args[0].size()?, tangent.size()?);
    let varies = |f| picked(&system.reads(f), &chosen[1..]).contains(&true);
    if system.mass.as_ref().is_some_and(|mass| varies(&mass.1)) {
        fail!(
            Trace,
            "odeint has no derivative in its mass matrix.\nDivide the right-hand side by the masses that vary."
        );
    }
    let is_few = count <= FEW_INPUTS
        || (count <= MAX_INPUTS && n * count <= MAX_SENSITIVITIES)
        || (count <= MAX_INPUTS_WITH_EVENTS && !system.triggers.is_empty());
    if count == 0 {
        return Ok(Tensor::zeros(&[times, n]));
    } else if !is_few {
        return Ok(push_forward(system, args, chosen, tangents));
    }
    let elements = |(k, spec): (usize, &Spec)| {
        (0..spec.size() * usize::from(chosen[k + 1])).map(move |at| (k, at))
    };
    let inputs: Vec<(usize, usize)> = system.params.iter().enumerate().flat_map(elements).collect();
    let unit = |direction: usize, _: &[Tensor]| {
        let ((k, at), mut tangents) = (inputs[direction], vec![None; system.params.len()]);
        let unit = (0..system.params[k].size()).map(|other| f64::from(other == at));
        tangents[k] = Some(Tensor::from(Vec::from_iter(unit)).with_shape(&system.params[k].shape));
        tangents
    };
    let all = flow(&system.with_tangents(&[], count, unit)?, args);
    let sensitivities = all.at((.., n..)).with_shape(&[times, count, n]).permute(&[0, 2, 1]);
    let factors = unwrap(&[sensitivities, tangent.broadcast_to(&[times, n, count])])?;
    Ok(sum_of_products(&factors, 1).into())
}

fn push_forward(system: &Shared, args: &[Tensor], chosen: &[bool], tangents: &[Tensor]) -> Tensor {
    let body = |args: &[Tensor], tangents: &[Tensor]| {
        // The absolute tolerance suits a direction of length one.
        let size = joined(tangents).max_abs();
        let size = size.greater(0.0).select(&size, 1.0).stop_gradient();
        let units: Vec<Tensor> = tangents.iter().map(|tangent| tangent / &size).collect();
        let pair = system
            .with_tangents(&specs(&unwrap(&units)?), 1, |_, units| placed(units, &chosen[1..]))?;
        Ok(vec![flow(&pair, &[args, &units].concat()).at((.., system.len..)) * size])
    };
    let transpose = Linear::new(system, Some(chosen), None);
    wrap(with_transpose("odeint_tangent", [args, tangents], body, transpose))
}

/// The gradient of the weighted states in the `chosen` parameters.
fn pull_back(system: &Shared, args: &[Tensor], chosen: &[bool], weights: &Tensor) -> Results {
    if !system.triggers.is_empty() {
        fail!(
            Trace,
            "across events, a gradient is taken in at most {MAX_INPUTS_WITH_EVENTS} numbers.\nUse jvp, or fewer inputs."
        );
    }
    let rule = Linear::new(system, None, Some(chosen));
    let body = |args: &[Tensor], weights: &[Tensor]| {
        let run = |all: &[Tensor]| adjoint::gradient(system, all, &chosen[1..]);
        with_tangents("odeint_adjoint", &[args, weights].concat(), run, rule.clone())
    };

    with_transpose("odeint_cotangent", [args, std::slice::from_ref(weights)], body, rule.clone())
}

/// A block of the Hessian of the weighted states, times `moves`. The weights are the last of `all`.
fn curvature(
    system: &Shared,
    all: &[Tensor],
    [from, to]: [&[bool]; 2],
    moves: &[Tensor],
) -> Results {
    let body = |all: &[Tensor], moves: &[Tensor]| {
        let (args, weights) = (&all[..all.len() - 1], &all[all.len() - 1]);
        back(args, to, weights, |args| along(args, &placed(moves, from), |args| flow(system, args)))
    };
    let transpose = Linear::new(system, Some(from), Some(to));
    with_transpose("odeint_curvature", [all, moves], body, transpose)
}
