//! An estimate of the error within a step of an implicit Runge-Kutta method.
//!
//! Such a method measures its error at the end of a step. A stiff or algebraic state is pulled to
//! its place there however long the step is, so nothing else holds it to the tolerance in between.

use std::collections::VecDeque;

use arbelos_solve::ode::Settings;

/// The ends of this many steps fix a polynomial of a higher degree than any method's own.
const POINTS: usize = 5;

/// The times and the states at the ends of the latest steps.
#[derive(Default)]
pub(crate) struct History(VecDeque<(f64, Vec<f64>)>);

impl History {
    pub fn push(&mut self, time: f64, state: &[f64]) {
        let oldest = if self.0.len() == POINTS - 1 { self.0.pop_front() } else { None };
        let mut room = oldest.map(|point| point.1).unwrap_or_default();
        room.clear();
        room.extend_from_slice(state);
        self.0.push_back((time, room));
    }

    /// How far the state `within` a step is from the polynomial through these points and the step's
    /// `end`, in units of the tolerance. Each comes with its time.
    pub fn error(&self, within: (f64, &[f64]), end: (f64, &[f64]), settings: &Settings) -> f64 {
        if self.0.len() < 2 {
            return 0.0;
        }
        let mut weights = [0.0; POINTS - 1];
        let mut times = [end.0; POINTS];
        times.iter_mut().zip(&self.0).for_each(|(time, point)| *time = point.0);
        let times = &times[..=self.0.len()];
        for (weight, &own) in weights.iter_mut().zip(&times[..self.0.len()]) {
            let share =
                |other: f64| if other == own { 1.0 } else { (within.0 - other) / (own - other) };
            *weight = times.iter().map(|&other| share(other)).product();
        }
        // The weights of old points magnify their rounding after a step has grown.
        let rounding = 4.0 * f64::EPSILON * weights.iter().map(|weight| weight.abs()).sum::<f64>();
        let scaled = |k: usize| {
            let (last, points) = (end.1[k], self.0.iter().zip(weights));
            let expected: f64 = points.map(|(point, weight)| weight * (point.1[k] - last)).sum();
            let size = last.abs().max(within.1[k].abs());
            (within.1[k] - last - expected) / (settings.atol[k] + (settings.rtol + rounding) * size)
        };
        ((0..end.1.len()).map(|k| scaled(k).powi(2)).sum::<f64>() / end.1.len() as f64).sqrt()
    }
}
