//! What a run forwards keeps for the run backwards.

use arbelos_ir::{Buffer, Element, Result};

use super::driver::Stepper;
use super::switches::Crossing;

/// Chebyshev's points on a step. They fix a polynomial of degree 5, the highest of any method.
pub(super) const NODES: [f64; 6] =
    [0.0, 0.09549150281252627, 0.3454915028125263, 0.6545084971874737, 0.9045084971874737, 1.0];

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
