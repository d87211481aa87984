//! The modes of a system's switches during a native run.

use arbelos_array::tensor::{Tensor, Tensors, wrap};
use arbelos_array::{Spec, Traced};
use arbelos_ir::{Buffer, Poll, Result};

use super::driver::Stepper;
use super::search::{Found, Taken, search};
use super::switches::{Approach, Crossing, MODES, Switches, flip, with_modes};
use super::system::System;
use super::trajectory::NODES;
use crate::algebra::{joined, real};
use crate::program::{Bound, ModelFunction};

/// The overshoot stops growing after this many crossings.
const MAX_OVERSHOOTS: f64 = 8.0;

/// The programs for a system's switches.
pub(super) struct Switching {
    decide: ModelFunction,
    search: ModelFunction,
    flip: ModelFunction,
    has_mass: bool,
}

/// The elements of a vector, as a group.
fn scalars<T: Tensors>(vector: &Tensor) -> T {
    wrap(Ok((0..T::LEN).map(|k| vector.at(k))))
}

impl Switching {
    pub fn new(system: &System, switches: &Switches) -> Result<Switching> {
        let (n, params) = (system.len, &system.params[..]);
        let [state, modes, nudge]: [Spec; 3] =
            [n, switches.count(), 1 + switches.model_len()].map(|len| real(&[len]));
        let decide =
            ModelFunction::trace(&[real(&[]), state.clone()], params, |[t, x], params| {
                Ok(switches.decide(&t, &x, params))
            })?;
        let variables = [real(&[7]), real(&[NODES.len() * n]), modes.clone()];
        let search =
            ModelFunction::trace(&variables, params, |[numbers, terms, modes], params| {
                let [origin, sign, end, from, to, stride, overshoot] = scalars(&numbers);
                let terms = (0..NODES.len()).map(|k| terms.at(k * n..(k + 1) * n)).collect();
                let taken = Taken { clock: [origin, sign, end], ends: [from, to], terms };
                let Found { fraction, t, x, nudge, stride } = search(
                    system,
                    switches,
                    &taken,
                    &with_modes(params, modes),
                    [&stride, &overshoot],
                );
                Ok([joined([&fraction, &stride, &taken.elapsed(&fraction), &t]), x, nudge])
            })?;
        let variables = [real(&[6]), state.clone(), nudge, modes, state, real(&[3])];
        let flip = ModelFunction::trace(&variables, params, |own, params| {
            let [numbers, x, nudge, modes, ahead, tally] = own;
            let [t, step, fraction, later, span, is_recorded]: [Tensor; 6] = scalars(&numbers);
            let (tally, is_recorded) = (scalars(&tally), is_recorded.not_equal(0.0));
            let approach =
                Approach { step, fraction, ahead: [later, ahead], span, tally, is_recorded };
            let done =
                flip(system, switches, [&t, &x, &nudge], &with_modes(params, modes), &approach);
            let (tally, is_more) = (joined(&done.tally.members()), joined([&done.is_more]));
            Ok([done.x, done.modes, tally, is_more, done.crossing.next, done.crossing.chosen])
        })?;
        Ok(Switching { decide, search, flip, has_mass: system.mass.is_some() })
    }

    /// For a run between two times. Its modes are then to be [decided](Modes::decide).
    pub fn bind<'m>(
        &'m self,
        params: &[Buffer],
        [start, end]: [f64; 2],
        poll: Poll<'m>,
    ) -> Result<Modes<'m>> {
        Ok(Modes {
            decide: self.decide.bind(params)?,
            search: self.search.bind(params)?,
            flip: self.flip.bind(params)?,
            modes: vec![f64::NAN; params[MODES].len()],
            terms: Vec::new(),
            ahead: Vec::new(),
            last: [0.0; 2],
            has_mass: self.has_mass,
            stride: 0.0,
            tally: [0.0; 3],
            span: (end - start).abs(),
            end,
            poll,
        })
    }
}

pub(super) struct Modes<'m> {
    decide: Bound<'m>,
    search: Bound<'m>,
    flip: Bound<'m>,
    modes: Vec<f64>,
    /// The last step's polynomial, power by power, and the state at its end.
    terms: Vec<f64>,
    ahead: Vec<f64>,
    /// That step's length, and the time at its end.
    last: [f64; 2],
    has_mass: bool,
    stride: f64,
    tally: [f64; 3],
    span: f64,
    end: f64,
    poll: Poll<'m>,
}

/// Replaces the states at the nodes by the coefficients of the polynomial through them.
fn fit(terms: &mut [f64], n: usize) {
    for state in 0..n {
        let (first, last) = (terms[state], NODES.len() - 1);
        let mut c: [f64; NODES.len()] = std::array::from_fn(|k| terms[k * n + state] - first);
        // A state that rests on a threshold must not be moved across by rounding.
        if c.iter().all(|change| change.abs() <= 4.0 * f64::EPSILON * first.abs()) {
            c.fill(0.0);
        }
        for order in 1..=last {
            for k in (order..=last).rev() {
                c[k] = (c[k] - c[k - 1]) / (NODES[k] - NODES[k - order]);
            }
        }
        for node in (1..last).rev() {
            (node..last).for_each(|k| c[k] -= NODES[node] * c[k + 1]);
        }
        (1..=last).for_each(|k| terms[k * n + state] = c[k]);
    }
}

impl Modes<'_> {
    /// Puts each switch in the mode that it has here.
    pub fn decide(&mut self, t: f64, x: &[f64]) -> Result<()> {
        self.modes.copy_from_slice(self.decide.call(&[&[t], x], self.poll)?);
        Ok(())
    }

    /// Whether every switch is a wide layer. None of them can then change.
    pub fn are_idle(&self) -> bool {
        self.modes.iter().all(|&mode| mode == Traced::WIDE_LAYER)
    }

    pub fn present(&self) -> Vec<f64> {
        self.modes.clone()
    }

    /// The stepper's time and the model's just beyond the first crossing in a step.
    pub fn look(
        &mut self,
        [origin, sign]: [f64; 2],
        stepper: &mut dyn Stepper,
        [from, to]: [f64; 2],
    ) -> Result<Option<[f64; 2]>> {
        self.terms.clear();
        for node in NODES {
            self.terms.extend_from_slice(stepper.state((from + node * (to - from)).min(to)));
        }
        self.ahead.clear();
        self.ahead.extend_from_slice(stepper.state(to));
        fit(&mut self.terms, self.ahead.len());
        // Meeting the algebraic equations may take a level back across, by rounding. Each time that
        // this has just happened, the run goes further beyond.
        let [_, early, futile] = self.tally;
        let repeats = if self.has_mass { early.max(futile).min(MAX_OVERSHOOTS) } else { 0.0 };
        let overshoot = f64::EPSILON * (origin.abs() + to) * (4f64.powf(repeats) - 1.0);
        let numbers = [origin, sign, self.end, from, to, self.stride, overshoot];
        let found = self.search.call(&[&numbers, &self.terms, &self.modes], self.poll)?;
        let [fraction, stride, elapsed, t] = std::array::from_fn(|k| found[k]);
        (self.stride, self.last) = (stride, [to - from, origin + sign * to]);
        Ok((fraction <= 1.0).then(|| [elapsed, t + self.search.result(2)[0]]))
    }

    /// Takes the run across what [`look`](Self::look) found, and returns the state there.
    pub fn cross(&mut self, mut record: Option<&mut Vec<Crossing<Vec<f64>>>>) -> Result<Vec<f64>> {
        let [found, x, nudge] = [0, 1, 2].map(|k| self.search.result(k));
        let [mut fraction, _, _, t] = std::array::from_fn(|k| found[k]);
        let (mut x, mut nudge, [width, end]) = (x.to_vec(), nudge.to_vec(), self.last);
        loop {
            let is_recorded = f64::from(u8::from(record.is_some()));
            let numbers = [t, width, fraction, end, self.span, is_recorded];
            let variables = [&numbers[..], &x, &nudge, &self.modes, &self.ahead, &self.tally];
            self.flip.call(&variables, self.poll)?;
            let [state, modes, tally, is_more, next, chosen] =
                std::array::from_fn(|k| self.flip.result(k));
            if let Some(all) = &mut record {
                let parts = [&[t][..], &x, &self.modes, next, chosen, &nudge];
                all.push(Crossing::of(parts.map(<[f64]>::to_vec)));
            }
            x.copy_from_slice(state);
            self.modes.copy_from_slice(modes);
            self.tally.copy_from_slice(tally);
            if is_more[0] == 0.0 {
                return Ok(x);
            }
            nudge[1..].fill(0.0);
            fraction = f64::NAN;
            (self.poll)()?;
        }
    }
}
