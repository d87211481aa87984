//! Tsitouras's method as a traced loop, so that a batch of small systems runs across lanes.

use arbelos_array::{Dtype, Index, TracedArray, cond, elementwise, scan, while_loop};
use arbelos_ir::{Fault, Result};

use super::search::{Taken, polynomial, search};
use super::switches::{Approach, Switches, flip, with_modes};
use super::system::System;
use super::tsit45::{COUPLINGS, DEGREE, DENSE, ERROR, NODES, STAGES};
use crate::algebra::{call, constant, dot, formula, joined, number, part, require, test, zeros};

/// `start + step × Σ weights × slopes`.
fn advanced(
    start: &TracedArray,
    step: &TracedArray,
    slopes: &[TracedArray],
    weight: impl Fn(usize) -> f64,
) -> Result<TracedArray> {
    let inputs: Vec<&TracedArray> = [start, step].into_iter().chain(slopes).collect();
    elementwise(&inputs, Dtype::F64, |x| {
        let terms = x[2..].iter().enumerate().filter(|(k, _)| weight(*k) != 0.0);
        let sum = terms.map(|(k, &slope)| slope * weight(k)).reduce(|sum, term| sum + term);
        sum.map_or(x[0], |sum| x[0] + x[1] * sum)
    })
}

/// What the loop carries for a system with switches: the modes, the stride of the search, the tally
/// of crossings, and whether this attempt leaves the switches free.
const SWITCHING: usize = 4;

/// Cuts an accepted step short at its first crossing, and takes the run across. `new` is the loop's
/// state after the whole step, with what it carries for the switches at the end.
fn cross(
    (system, switches): (&System, &Switches),
    taken: &Taken,
    params: &[TracedArray],
    [span, is_good]: [&TracedArray; 2],
    mut new: Vec<TracedArray>,
) -> Result<Vec<TracedArray>> {
    let own = new.len() - SWITCHING;
    let held = with_modes(params, new[own].clone());
    let found = search(switches, taken, &held, [&new[own + 1], &number(0.0)?])?;
    new[own + 1] = found.stride;
    let (fraction, [t, x, nudge]) = (&found.fraction, &found.point);
    let is_crossed = test([fraction, is_good], |[fraction, is_good]| fraction.le(1.0) & is_good)?;
    let step = formula([&taken.ends[0], &taken.ends[1]], |[from, to]| to - from)?;
    let across = || {
        let (ahead, shift) = (taken.at(&number(1.0)?)?, part(nudge, 0..1)?);
        let same_state = joined(&[shift.clone(), zeros(&[switches.model_len()])?])?;
        let [yes, no] = [1.0, 0.0].map(|truth| TracedArray::full(&[], Dtype::Bool, truth));
        let (start, no) =
            ([&yes?, x, nudge, &new[own], &new[own + 2], fraction].map(TracedArray::clone), no?);
        let flip_one = |at: Vec<TracedArray>| {
            let approach = Approach {
                step: step.clone(),
                fraction: at[5].clone(),
                ahead: ahead.clone(),
                span: span.clone(),
                tally: at[4].clone(),
                is_recorded: no.clone(),
            };
            let held = with_modes(params, at[3].clone());
            let done = flip(system, switches, [t, &at[1], &at[2]], &held, &approach)?;
            Ok(vec![
                done.is_more,
                done.state,
                same_state.clone(),
                done.modes,
                done.tally,
                number(f64::NAN)?,
            ])
        };
        let end = while_loop(&start, None, |at| Ok(at[0].clone()), flip_one)?;
        let later = formula([t, &shift.reshape(&[])?], |[t, shift]| t + shift)?;
        let slope = call(&system.rate, &[&later, &end[1]], &with_modes(params, end[3].clone()))?;
        let mut cut = new.clone();
        cut[0] = taken.elapsed(fraction)?;
        cut[1] = formula([&new[1], &step], |[wish, step]| wish.min(step))?;
        (cut[2], cut[3]) = (end[1].clone(), system.starting(&slope)?);
        (cut[own], cut[own + 2]) = (end[3].clone(), end[4].clone());
        Ok(cut)
    };
    cond(&is_crossed, across, || Ok(new.clone()))
}

/// The states at `times`, and their number. Inside, time runs forwards from zero.
pub(super) fn flow(
    system: &System,
    times: &TracedArray,
    params: &[TracedArray],
) -> Result<Vec<TracedArray>> {
    let (origin, end) = (&params[0], times.get(&[Index::At(-1)])?);
    let sign = formula([&end, origin], |[end, origin]| end.like(1.0).copysign(end - origin))?;
    let elapsed = |t: &TracedArray| formula([t, origin], |[t, origin]| (t - origin).abs());
    let clock =
        |s: &TracedArray| formula([s, origin, &sign], |[s, origin, sign]| origin + sign * s);
    let (span, atol, rtol) =
        (elapsed(&end)?, constant(system.settings.atol.clone())?, system.settings.rtol);
    let mean_square = |v: &TracedArray, [x, y]: [&TracedArray; 2]| {
        // `0 y` is zero unless the new state has overflowed.
        let scaled = formula([v, x, y, &atol], |[v, x, y, atol]| {
            v / (atol + rtol * x.abs().max(y.abs())) + 0.0 * y
        })?;
        formula([&dot(&scaled, &scaled)?], |[sum]| sum * (1.0 / system.len as f64))
    };

    // The state is the time, the next step, `x`, its slope and the steps so far. If there are times
    // before the end, the last step follows: its start, its length, and its polynomial in the
    // fraction of that length. What is carried for switches comes last.
    let (switches, is_dense) = (system.switches.as_ref(), times.size() > 1);
    let attempt = |state: Vec<TracedArray>| {
        let [s, wish, x] = [&state[0], &state[1], &state[2]];
        let switching = &state[state.len() - switches.map_or(0, |_| SWITCHING)..];
        let driving = match switching {
            [modes, .., is_free] => with_modes(params, is_free.select(&number(f64::NAN)?, modes)?),
            _ => params.to_vec(),
        };
        let step = formula([wish, s, &span], |[wish, s, span]| {
            wish.min(span - s).min(system.settings.max_step_size)
        })?;
        let signed = formula([&step, &sign], |[step, sign]| step * sign)?;
        let (mut slopes, mut y) = (vec![state[3].clone()], x.clone());
        for stage in 1..STAGES {
            y = advanced(x, &signed, &slopes, |k| COUPLINGS[stage][k])?;
            let at = formula([s, &step], |[s, step]| s + NODES[stage] * step)?;
            slopes.push(call(&system.rate, &[&clock(&at)?, &y], &driving)?);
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
        let mut terms = vec![x.clone()];
        for weights in DENSE.iter().filter(|_| is_dense || switches.is_some()) {
            terms.push(advanced(&nothing, &signed, &slopes, |k| weights[k])?);
        }
        if is_dense {
            new.extend([s.clone(), step.clone()].into_iter().chain(terms.clone()));
        }
        if let Some(switches) = switches {
            // A step that is rejected is searched over no length.
            let ends = [s.clone(), is_good.select(&new[0], s)?];
            for term in &mut terms[1..] {
                *term = is_good.select(term, &nothing)?;
            }
            let clock = [origin, &sign, &end].map(TracedArray::clone);
            new.extend_from_slice(switching);
            new = cross(
                (system, switches),
                &Taken { clock, ends, terms },
                params,
                [&span, &is_good],
                new,
            )?;
        }
        let mut kept: Vec<TracedArray> = new
            .iter()
            .zip(&state)
            .map(|(new, old)| is_good.select(new, old))
            .collect::<Result<_>>()?;
        kept[1] = require(&new[1], &is_moving, Fault::Stalled, &clock(s)?)?;
        if let [.., is_free] = switching {
            // A piece of the model need not be defined beyond its switch, where a step has to look.
            let is_undefined =
                test([&error, is_free], |[error, is_free]| !(error.lt(f64::INFINITY) | is_free))?;
            kept[1] = is_undefined.select(wish, &kept[1])?;
            kept[state.len() - 1] =
                test([&is_undefined, is_free, &is_good], |[is_undefined, is_free, is_good]| {
                    is_undefined | (is_free & !is_good)
                })?;
        }
        Ok(kept)
    };
    let reach = |state: &[TracedArray], s: &TracedArray| {
        while_loop(state, None, |state| test([&state[0], s], |[now, s]| now.lt(s)), attempt)
    };

    let x = call(&system.start, &[], params)?;
    let slope = system.starting(&call(&system.rate, &[origin, &x], params)?)?;
    let sizes = [&mean_square(&x, [&x, &x])?, &mean_square(&slope, [&x, &x])?, &span];
    let first = formula(sizes, |[state, slope, span]| {
        let guess = (state.max(1.0) / slope).sqrt().min(span);
        0.01 * (guess.gt(0.0) & slope.gt(0.0)).select(guess, 1e-4 * span)
    })?;
    let (mut state, count) = (
        vec![number(0.0)?, first, x.clone(), slope, number(0.0)?],
        TracedArray::int(times.size() as i64)?,
    );
    if is_dense {
        state.extend([number(0.0)?, number(1.0)?, x.clone()]);
        state.extend(vec![zeros(&[system.len])?; DEGREE]);
    }
    if let Some(switches) = switches {
        let [modes, ..] = switches.observe(origin, &x, params)?;
        state.extend([
            modes,
            number(0.0)?,
            zeros(&[3])?,
            TracedArray::full(&[], Dtype::Bool, 0.0)?,
        ]);
    }
    if !is_dense {
        return Ok(vec![reach(&state, &span)?[2].expand(0)?, count]);
    }
    let carried = state.len();
    let mut results = scan(&state, std::slice::from_ref(times), None, |args| {
        let s = elapsed(&args[carried])?;
        let mut state = reach(&args[..carried], &s)?;
        let fraction = formula([&s, &state[5], &state[6]], |[s, from, step]| (s - from) / step)?;
        let within = polynomial(&state[7..8 + DEGREE], &fraction)?;
        state.push(test([&s, &state[0]], |[s, now]| s.lt(now))?.select(&within, &state[2])?);
        Ok(state)
    })?;
    Ok(vec![results.swap_remove(carried), count])
}
