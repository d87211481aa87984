//! What a run forwards keeps for the run backwards.

use arbelos_ir::{Buffer, Element, Result};

use super::driver::Stepper;
use super::switches::Crossing;

/// Chebyshev's points on a step. They fix a polynomial of degree 5, the highest of any method.
pub(super) const NODES: [f64; 6] =
    [0.0, 0.09549150281252627, 0.3454915028125263, 0.6545084971874737, 0.9045084971874737, 1.0];

/// Within a step below this share of the time, the rounding of the time blurs the state...
const MIN_READABLE: f64 = 1e3 * f64::EPSILON;
/// ...which matters once such steps have changed it by this share.
const MAX_UNREADABLE: f64 = 1e-3;

/// The state at every time from one switch to the next.
pub(super) struct Trajectory {
    pub origin: f64,
    /// The modes of the switches, if there are any.
    pub modes: Option<Vec<f64>>,
    /// The number of outputs before it.
    pub outputs: usize,
    /// The crossings at its end.
    pub crossings: Vec<Crossing<Vec<f64>>>,
    len: usize,
    /// The stepper's time at the end of each step, after a zero.
    ends: Vec<f64>,
    /// The state at each node. A step's first is the last of the one before.
    states: Vec<f64>,
}

/// The first `len` numbers of each row of `width`.
pub(super) fn leading(rows: &[f64], width: usize, len: usize) -> Vec<f64> {
    rows.chunks(width).flat_map(|row| &row[..len]).copied().collect()
}

impl Trajectory {
    pub fn new(origin: f64, len: usize, modes: Option<Vec<f64>>, outputs: usize) -> Trajectory {
        let (crossings, states) = Default::default();
        Trajectory { origin, modes, outputs, crossings, len, ends: vec![0.0], states }
    }

    pub fn is_empty(&self) -> bool {
        self.states.is_empty()
    }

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

    /// The stepper's time at which one of the states from `first` on changes in steps too short to be read back.
    pub fn unreadable(&self, first: usize, atol: &[f64]) -> Option<f64> {
        let at = |step: usize| &self.states[step * (NODES.len() - 1) * self.len..][..self.len];
        let is_short = |&step: &usize| {
            let [from, to] = [self.ends[step], self.ends[step + 1]];
            to - from < MIN_READABLE * (self.origin.abs() + to)
        };
        let mut changes = vec![0.0; self.len];
        let adds_up = |&step: &usize| {
            let [old, new] = [at(step), at(step + 1)];
            (first..self.len).any(|k| {
                changes[k] += (new[k] - old[k]).abs();
                changes[k] > MAX_UNREADABLE * old[k].abs() + 100.0 * atol[k]
            })
        };
        (0..self.ends.len() - 1).filter(is_short).find(adds_up).map(|step| self.ends[step])
    }

    /// Keeps only the first `len` states.
    pub fn narrow(&mut self, len: usize) {
        self.states = leading(&self.states, self.len, len);
        self.crossings.iter_mut().for_each(|crossing| crossing.x.truncate(len));
        self.len = len;
    }

    pub fn read(&self, t: f64, state: &mut Vec<f64>) {
        let elapsed = (t - self.origin).abs();
        let step =
            self.ends.partition_point(|&end| end < elapsed).clamp(1, self.ends.len() - 1) - 1;
        let fraction = (elapsed - self.ends[step])
            / (self.ends[step + 1] - self.ends[step]).max(f64::MIN_POSITIVE);
        state.clear();
        state.resize(self.len, 0.0);
        let rows = self.states[step * (NODES.len() - 1) * self.len..].chunks(self.len);
        for (k, known) in rows.take(NODES.len()).enumerate() {
            let others = NODES.iter().enumerate().filter(|other| other.0 != k);
            let (above, below) = others.fold((1.0, 1.0), |(above, below), (_, node)| {
                (above * (fraction - node), below * (NODES[k] - node))
            });
            let weight = above / below;
            state.iter_mut().zip(known).for_each(|(sum, known)| *sum += weight * known);
        }
    }
}
