//! Whether Newton's method has arrived, and the way out of a saddle.

use arbelos_ir::{Result, fail};
use arbelos_sparse::{dot, largest};

use super::newton::Descent;

/// By default a step is short enough at this part of the way that its body has come.
const RELATIVE_TOLERANCE: f64 = 1e-7;
/// An unknown or an energy is taken to be known to this part of its size.
const ROUNDING: f64 = 1e-13;
/// If no part of a step lowers the energy, that is put down to rounding up to this relative length.
const NOISE: f64 = 1e-8;
/// A curvature is steady if it changes by less than this factor in an iteration. On the way out of a
/// barrier it falls by a factor of `e` or more.
const STEADY: f64 = 1.5;
/// A step has shrunk if it is at most this part of the one before.
const SHRUNK: f64 = 0.95;
/// The part of the slope that is left after an exact step is below `1 / e` near a minimum, however
/// flat that is, and above it in a barrier.
const LEFT_IN_A_BARRIER: f64 = 0.36;
/// The lengths that are tried on each side of a saddle, each half of the one before.
const MAX_LENGTHS: i32 = 300;

/// What an iteration has found, in the targets' flattened values.
pub(super) struct Iteration {
    pub step: Vec<f64>,
    pub gradient: Vec<f64>,
    pub diagonal: Vec<f64>,
    pub is_exact: bool,
}

impl Descent<'_> {
    fn ways(&self) -> impl Iterator<Item = f64> {
        self.x.iter().zip(&self.start).map(|(x, start)| x - start)
    }

    /// A quick test that every step passes which [`is_last`](Self::is_last) accepts.
    pub(super) fn may_be_last(&self, step: &[f64]) -> bool {
        let (floor, ways) = (ROUNDING * largest(&self.x), Vec::from_iter(self.ways()));
        self.minimizer.system.unknowns.targets.iter().all(|target| {
            let way = largest(&ways[target.range()]);
            largest(&step[target.range()])
                <= self.tolerance.unwrap_or(RELATIVE_TOLERANCE * way).max(floor)
        })
    }

    /// Whether a step is short, and is the way that is left. Inside a barrier the steps are short too,
    /// but each is longer than the one before.
    pub(super) fn is_last(&mut self, now: &Iteration, before: Option<&Iteration>) -> Result<bool> {
        if !self.may_be_last(&now.step) {
            return Ok(false);
        }
        let scales = self.minimizer.scales(&self.x)?;
        let ways = scales.over_bodies(self.ways());
        let is_settled = |k: usize| {
            before.is_some_and(|before| {
                let (new, old) = (now.diagonal[k].abs(), before.diagonal[k].abs());
                let has_shrunk = now.step[k].abs() <= SHRUNK * before.step[k].abs();
                new <= STEADY * old && (old <= STEADY * new || has_shrunk)
            })
        };
        let mut moving =
            (0..self.x.len()).filter(|&k| now.step[k].abs() > ROUNDING * scales.sizes[k]);
        let is_short =
            |k: usize| now.step[k].abs() <= self.tolerance.unwrap_or(RELATIVE_TOLERANCE * ways[k]);
        Ok(moving.all(|k| is_short(k) && is_settled(k)))
    }

    /// Takes the last step, which is too short for the energy to judge unless the tolerance is loose.
    /// Returns whether that was the end: stiffer terms can hide a barrier's curvature, but not its slope.
    pub(super) fn finish(&mut self, last: &Iteration) -> Result<bool> {
        let (step, most) = (&last.step, largest(&self.x));
        if largest(step) == 0.0 {
            return Ok(true);
        }
        let length = self.safe_length(step)?;
        let Some(energy) = self.try_at(step, length)? else { return Ok(true) };
        let slope = dot(&last.gradient, step);
        let has_fallen = energy < self.energy && slope > ROUNDING * self.energy.abs();
        if energy <= self.energy || largest(step) <= 1e-6 * most {
            self.accept(energy)?;
        }
        let is_telling = last.is_exact && has_fallen && largest(step) > ROUNDING * most;
        // Slow convergence leaves much of the slope too, but its next step is shorter.
        let work = |k: usize| (last.gradient[k] * step[k]).abs();
        let chief = (0..step.len()).max_by(|&a, &b| work(a).total_cmp(&work(b))).unwrap_or(0);
        let doubted = self.doubted.replace(step.clone());
        let has_shrunk = doubted.is_some_and(|old| step[chief].abs() <= SHRUNK * old[chief].abs());
        Ok(!is_telling || has_shrunk || self.slope(step)? <= LEFT_IN_A_BARRIER * slope)
    }

    /// Whether a step that does not lower the energy is short enough to be due to rounding.
    pub(super) fn is_noise(&mut self, step: &[f64]) -> Result<bool> {
        let scales = self.minimizer.scales(&self.x)?;
        let sizes = scales.over_bodies(scales.sizes.iter().copied());
        Ok(step.iter().zip(sizes).all(|(step, size)| step.abs() <= ROUNDING.max(NOISE * size)))
    }

    /// Whether the forces on the free unknowns are no larger than the rounding of the point makes them.
    pub(super) fn is_balanced(&mut self) -> Result<bool> {
        let forces = self.minimizer.scales(&self.x)?.forces;
        let (is_free, gradient) =
            (self.minimizer.free(&self.minimizer.scene.state())?, self.gradient()?);
        Ok((0..forces.len()).all(|k| !is_free[k] || gradient[k].abs() <= ROUNDING * forces[k]))
    }

    /// Doubles a step for as long as that lowers the energy.
    fn go_on(&mut self, mut step: Vec<f64>) -> Result<()> {
        for _ in 0..MAX_LENGTHS {
            let length = self.safe_length(&step)?;
            match self.try_at(&step, length)? {
                Some(energy) if energy < self.energy => self.accept(energy)?,
                _ => break,
            }
            if length < 1.0 {
                break;
            }
            step.iter_mut().for_each(|entry| *entry *= 2.0);
        }
        self.go_back()
    }

    /// Leaves a stationary point if the energy curves down from it, and says whether it has. The last
    /// step of Newton's method would lower the energy by about `gain`.
    pub(super) fn leave_saddle(&mut self, gain: f64) -> Result<bool> {
        let state = self.minimizer.current(true, self.poll)?;
        let (solver, mut matrix) = self.minimizer.matrix(&state)?;
        let Some(found) = solver.negative_curvature(&mut matrix, self.poll)? else {
            return Ok(false);
        };
        let (mut found, most) = (self.minimizer.system.unknowns.flattened(&found), largest(&found));
        found.iter_mut().for_each(|entry| *entry /= most);
        let mut bend = 0.0;
        self.minimizer.for_each_entry(|i, j, value| bend -= found[i] * value * found[j])?;
        let blur = ROUNDING * self.energy.abs();
        let size = Some(largest(&self.x)).filter(|&size| size > 0.0).unwrap_or(1.0);
        // The longest move is one whose fall the energy can show.
        let longest = (0.1 * size).max((1e3 * blur / bend).sqrt());
        // A kink or a steep wall may close a side at once, which takes a rise to show.
        let mut is_closed = true;
        for reach in [longest, -longest] {
            let step: Vec<f64> = found.iter().map(|entry| reach * entry).collect();
            let (first, mut has_risen) = (self.safe_length(&step)?, false);
            for length in (0..MAX_LENGTHS).map(|halvings| first * 0.5f64.powi(halvings)) {
                // The slope that the curvature predicts there, for the whole step.
                let predicted = bend * length * reach * reach;
                if !self.moves(&step, length) || has_risen && predicted * length <= gain {
                    break;
                }
                let Some(energy) = self.try_at(&step, length)? else { continue };
                if energy > self.energy + blur {
                    has_risen = true;
                    continue;
                }
                // Where rounding hides the fall, the slope shows it.
                let part = self.slope(&step)? / predicted;
                if energy < self.energy - blur
                    || (0.25..2.0).contains(&part) && predicted * length > 100.0 * gain
                {
                    self.accept(energy)?;
                    return if length == 1.0 { self.go_on(step) } else { Ok(()) }.map(|()| true);
                }
                has_risen |= part < 0.0;
            }
            is_closed &= has_risen;
            self.go_back()?;
        }
        if !is_closed {
            fail!(
                Solver,
                "Newton's method is stuck at a saddle or a maximum: the energy curves down from {:e}, \
                 but no step that lowers it was found.\n\
                 Start beside this point, or look for a limit that allows no step.",
                self.energy
            );
        }
        Ok(false)
    }
}
