//! The rule that chooses a method. It goes by counts and never by a clock, so its results repeat.
//!
//! The methods are tried from the cheapest to set up to the dearest. Each may spend what the next
//! would cost, and gives up as soon as its rate shows that this will not do. One that has failed is
//! left out of the next few solves.

use arbelos_ir::{ErrorKind, Result};
use arbelos_sparse::nodal::FactorCost;
use arbelos_sparse::{Convergence, Termination};

use super::job::Job;
use super::{SolveMethod, Solver};

// The unit of cost is the time that an iteration with block Jacobi takes for one stored value.
const PER_UNKNOWN: f64 = 4.0;
const PER_MULTIPLICATION: f64 = 0.045;
const PER_ENTRY_MADE: f64 = 5.0;
const PER_ENTRY_READ: f64 = 1.0;
// These count iterations with block Jacobi.
const SCALING: f64 = 7.0;
const COARSENING: f64 = 25.0;
const CYCLE: f64 = 2.3;
/// The multilevel iterations that a body usually takes.
const USUAL_CYCLES: f64 = 25.0;
/// How much faster an iteration is assumed to be on a GPU. All else is done on the host.
const DEVICE_GAIN: f64 = 20.0;
/// About the part of the work in the order of minimum degree that nested dissection leaves.
const DISSECTED: f64 = 0.5;

/// Whether a method that has failed gets another try.
#[derive(Default)]
struct Backoff {
    wait: u32,
    penalty: u32,
}

impl Backoff {
    fn is_due(&mut self) -> bool {
        let wait = self.wait;
        self.wait = wait.saturating_sub(1);
        wait == 0
    }

    fn note(&mut self, has_paid: bool) {
        self.penalty = if has_paid { 0 } else { (2 * self.penalty).clamp(8, 64) };
        self.wait = self.penalty;
    }
}

/// What earlier solves have taught.
#[derive(Default)]
pub(super) struct History {
    jacobi: Backoff,
    old_factor: Backoff,
    multilevel: Backoff,
    /// Whether the solver's factor is that of a matrix with the present free unknowns.
    pub has_factor: bool,
    /// What it costs to make a factor and to apply it, with the size of the matrix that was analysed.
    factor_costs: Option<(usize, [f64; 2])>,
}

fn costs(FactorCost { multiplications, entries }: FactorCost) -> [f64; 2] {
    [PER_MULTIPLICATION * multiplications + PER_ENTRY_MADE * entries, PER_ENTRY_READ * entries]
}

/// Whether another method could not do better.
fn is_final(end: &Convergence) -> bool {
    matches!(end.stop, Termination::Converged | Termination::Exhausted)
}

impl Solver {
    /// Solves a system whose matrix is positive semi-definite, or else ends in a breakdown.
    pub(super) fn automatically(&mut self, job: &mut Job) -> Result<Convergence> {
        if self.history.has_factor && self.is_factor_current {
            return self.by_cholesky(job);
        }
        let len = job.matrix.len();
        let product = len as f64 + PER_UNKNOWN * job.rhs.len() as f64;
        let is_on_device = job.matrix.state.is_on_device && job.matrix.shift.is_none();
        let iteration = if is_on_device { product / DEVICE_GAIN } else { product };
        let multilevel = |cycles: f64| COARSENING * product + cycles * CYCLE * iteration;
        let (usual, history) = (multilevel(USUAL_CYCLES), &mut self.history);
        history.factor_costs.take_if(|known| known.0.abs_diff(len) > len / 16);
        let known = history.factor_costs.map(|known| known.1);
        let next = SCALING * product + known.map_or(usual, |[making, _]| making.min(usual));

        if history.jacobi.is_due() {
            let end = self.iterate(job, SolveMethod::Pcg, Some((next / iteration) as usize))?;
            if is_final(&end) || end.stop == Termination::Breakdown {
                self.history.jacobi.note(true);
                return Ok(end);
            }
            self.history.jacobi.note(false);
        }
        if let Some([making, applying]) = known.filter(|_| self.history.has_factor)
            && let budget @ 4.. =
                ((SCALING * product + making) / (applying + product) * 0.7) as usize
            && self.history.old_factor.is_due()
        {
            let end = self.iterate(job, SolveMethod::Cholesky, Some(budget))?;
            // A factor that has served once has paid, even if it is now too old.
            let has_served = std::mem::replace(&mut self.has_old_factor_served, is_final(&end));
            self.history.old_factor.note(is_final(&end) || has_served);
            if is_final(&end) {
                return Ok(end);
            }
        }

        let Some(nodal) = self.nodal.get(job.matrix)? else { return Ok(job.breakdown()) };
        let found = match known {
            Some(known) => known,
            None => match costs(self.planner.estimate(nodal)?) {
                [making, applying] if DISSECTED * making > 2.0 * usual => {
                    [DISSECTED * making, applying]
                }
                _ => costs(self.planner.cost(nodal)?),
            },
        };
        self.history.factor_costs.get_or_insert((len, found));
        let making = found[0];
        if making > usual && self.history.multilevel.is_due() {
            let end = self.by_multilevel(job, Some((making / (CYCLE * iteration)) as usize))?;
            if end.stop != Termination::Breakdown {
                let is_cheaper = multilevel(end.iterations as f64) < making;
                self.history.multilevel.note(is_final(&end) && is_cheaper);
            }
            if is_final(&end) || (end.stop == Termination::Breakdown && self.is_hasty) {
                return Ok(end);
            }
        }
        match self.by_cholesky(job) {
            Err(error) if error.kind() == ErrorKind::Limit => self.by_multilevel(job, None),
            outcome => outcome,
        }
    }
}
