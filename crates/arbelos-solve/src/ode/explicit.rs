//! Tsitouras's method as a traced loop, so that a batch of small systems runs across lanes.

use arbelos_array::{Array, Dtype, Index, elementwise, scan, while_loop};
use arbelos_ir::{Fault, Result};

use super::system::System;
use super::tsit45::{COUPLINGS, DEGREE, DENSE, ERROR, NODES, STAGES};
use crate::algebra::{call, constant, dot, formula, number, require, test, zeros};

/// `start + step × Σ weights × slopes`.
fn advanced(
    start: &Array,
    step: &Array,
    slopes: &[Array],
    weight: impl Fn(usize) -> f64,
) -> Result<Array> {
    let inputs: Vec<&Array> = [start, step].into_iter().chain(slopes).collect();
    elementwise(&inputs, Dtype::F64, |x| {
        let terms = x[2..].iter().enumerate().filter(|(k, _)| weight(*k) != 0.0);
        let sum = terms.map(|(k, &slope)| slope * weight(k)).reduce(|sum, term| sum + term);
        sum.map_or(x[0], |sum| x[0] + x[1] * sum)
    })
}

/// The states at `times`, and their number. Inside, time runs forwards from zero.
pub(super) fn flow(system: &System, times: &Array, params: &[Array]) -> Result<Vec<Array>> {
    let (origin, end) = (&params[0], times.get(&[Index::At(-1)])?);
    let sign = formula([&end, origin], |[end, origin]| end.like(1.0).copysign(end - origin))?;
    let elapsed = |t: &Array| formula([t, origin], |[t, origin]| (t - origin).abs());
    let clock = |s: &Array| formula([s, origin, &sign], |[s, origin, sign]| origin + sign * s);
    let (span, atol, rtol) =
        (elapsed(&end)?, constant(system.settings.atol.clone())?, system.settings.rtol);
    let mean_square = |v: &Array, [x, y]: [&Array; 2]| {
        // `0 y` is zero unless the new state has overflowed.
        let scaled = formula([v, x, y, &atol], |[v, x, y, atol]| {
            v / (atol + rtol * x.abs().max(y.abs())) + 0.0 * y
        })?;
        formula([&dot(&scaled, &scaled)?], |[sum]| sum * (1.0 / system.len as f64))
    };

    // The state is the time, the next step, `x`, its slope and the steps so far. If there are times before the end,
    // the last step follows: its length, and its polynomial in the fraction of that length.
    let attempt = |state: Vec<Array>| {
        let [s, wish, x] = [&state[0], &state[1], &state[2]];
        let step = formula([wish, s, &span], |[wish, s, span]| {
            wish.min(span - s).min(system.settings.max_step_size)
        })?;
        let signed = formula([&step, &sign], |[step, sign]| step * sign)?;
        let (mut slopes, mut y) = (vec![state[3].clone()], x.clone());
        for stage in 1..STAGES {
            y = advanced(x, &signed, &slopes, |k| COUPLINGS[stage][k])?;
            let at = formula([s, &step], |[s, step]| s + NODES[stage] * step)?;
            slopes.push(call(&system.rate, &[&clock(&at)?, &y], params)?);
        }
        let nothing = number(-0.0)?;
        let error = mean_square(&advanced(&nothing, &step, &slopes, |k| ERROR[k])?, [x, &y])?;
        let is_good = test([&error], |[error]| error.le(1.0))?;
        let next = formula([&step, &error], |[step, error]| {
            let factor = 0.9
                * (-0.1 * error.max(1e-20).apply(arbelos_ir::Op::Log)).apply(arbelos_ir::Op::Exp);
            step * factor.gt(0.2).select(factor.min(10.0), 0.2)
        })?;
        let arrival =
            formula([s, &step, &span], |[s, step, span]| step.lt(span - s).select(s + step, span))?;
        let is_moving =
            test([&next, s, &arrival, &span, &is_good], |[next, s, arrival, span, is_good]| {
                next.gt(2.0 * s.epsilon() * s + s.threshold(1e-300, 1e-36))
                    | (is_good & arrival.eq(span))
            })?;
        let steps = formula([&state[4]], |[steps]| steps + 1.0)?;
        let is_within = test([&steps], |[steps]| steps.le(system.settings.max_num_steps as f64))?;
        let next = require(&next, &is_within, Fault::TooManySteps, &clock(s)?)?;
        let mut new = vec![arrival, next, y, slopes[slopes.len() - 1].clone(), steps];
        if state.len() > new.len() {
            new.extend([step, x.clone()]);
            for weights in DENSE {
                new.push(advanced(&nothing, &signed, &slopes, |k| weights[k])?);
            }
        }
        let mut kept: Vec<Array> = new
            .iter()
            .zip(&state)
            .map(|(new, old)| is_good.select(new, old))
            .collect::<Result<_>>()?;
        kept[1] = require(&new[1], &is_moving, Fault::Stalled, &clock(s)?)?;
        Ok(kept)
    };
    let reach = |state: &[Array], s: &Array| {
        while_loop(state, None, |state| test([&state[0], s], |[now, s]| now.lt(s)), attempt)
    };

    let x = call(&system.start, &[], params)?;
    let slope = call(&system.rate, &[origin, &x], params)?;
    let sizes = [&mean_square(&x, [&x, &x])?, &mean_square(&slope, [&x, &x])?, &span];
    let first = formula(sizes, |[state, slope, span]| {
        let guess = (state.max(1.0) / slope).sqrt().min(span);
        0.01 * (guess.gt(0.0) & slope.gt(0.0)).select(guess, 1e-4 * span)
    })?;
    let (mut state, count) = (
        vec![number(0.0)?, first, x.clone(), slope, number(0.0)?],
        Array::int(times.size() as i64)?,
    );
    if times.size() == 1 {
        return Ok(vec![reach(&state, &span)?[2].expand(0)?, count]);
    }
    state.extend([number(1.0)?, x]);
    state.extend(vec![zeros(&[system.len])?; DEGREE]);
    let carried = state.len();
    let mut results = scan(&state, std::slice::from_ref(times), None, |args| {
        let s = elapsed(&args[carried])?;
        let mut state = reach(&args[..carried], &s)?;
        let fraction =
            formula([&s, &state[0], &state[5]], |[s, now, step]| 1.0 - (now - s) / step)?;
        let inputs: Vec<&Array> = [&fraction].into_iter().chain(&state[6..]).collect();
        let x = elementwise(&inputs, Dtype::F64, |x| {
            x[1..]
                .iter()
                .copied()
                .rev()
                .reduce(|sum, term| sum * x[0] + term)
                .expect("there are terms")
        })?;
        state.push(x);
        Ok(state)
    })?;
    Ok(vec![results.swap_remove(carried), count])
}
