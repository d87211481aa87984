//! Mehrotra's interior-point method, which needs no guess. It runs until it can tell which bounds
//! hold, and the active-set method finishes from there.

use arbelos_ir::Result;
use arbelos_sparse::largest;

use super::active_set::Active;
use super::check::FLOOR;
use super::scaled::Point;
use super::system::{FINE_SHIFT, LEFT_OUT, MAX_ROUNDS, Run, add, dot};

/// The method gives up after this many iterations that make next to no progress.
const PATIENCE: usize = 15;
pub(super) const FINISHING_ROUNDS: usize = 4;

/// The inequality `sign × value <= limit` on one item.
struct Side {
    item: usize,
    sign: f64,
    limit: f64,
}

/// An iterate, or a step from one. Each side has a slack and a multiplier.
struct State {
    unknowns: Vec<f64>,
    slacks: Vec<f64>,
    duals: Vec<f64>,
}

impl State {
    /// The longest multiple of a step that keeps the slacks and the multipliers positive.
    fn reach(&self, step: &State) -> f64 {
        let pairs = self.slacks.iter().zip(&step.slacks).chain(self.duals.iter().zip(&step.duals));
        1.0 / pairs.fold(0.0, |most, (x, step)| if -step > most * x { -step / x } else { most })
    }
}

/// How the method ended: with the solution, or with its best point.
pub(super) enum End {
    Exact(Point),
    Approximate(Point),
}

impl Run<'_> {
    fn sides(&self) -> Vec<Side> {
        let (program, [lower, upper]) = (self.program, &self.program.bounds);
        let side = |item, sign: f64, bound: f64| Side { item, sign, limit: sign * bound };
        let both = |k: usize| [side(k, -1.0, lower[k]), side(k, 1.0, upper[k])];
        let all = (0..lower.len()).filter(|&k| !program.is_equality(k)).flat_map(both);
        all.filter(|side| side.limit.is_finite()).collect()
    }

    /// Factorises the system in which each item is tied to its bounds by a spring this stiff.
    fn factor_springs(&mut self, springs: &[f64]) -> Result<()> {
        let n = self.program.slope.len();
        let entry = |(k, &spring): (usize, &f64)| match (k < n, self.program.is_equality(k)) {
            (true, true) => LEFT_OUT,
            (true, false) => spring.min(LEFT_OUT),
            (false, true) => 0.0,
            (false, false) => -(1.0 / spring).min(LEFT_OUT),
        };
        self.factor(springs.iter().enumerate().map(entry).collect())
    }

    /// A centred start, from the solution with each item drawn to its feasible value nearest zero.
    fn first_state(&mut self, sides: &[Side], boosts: [f64; 2]) -> Result<State> {
        let (program, n) = (self.program, self.program.slope.len());
        let [lower, upper] = &program.bounds;
        let aims: Vec<f64> =
            lower.iter().zip(upper).map(|(&low, &high)| 0f64.clamp(low, high)).collect();
        let mut springs = vec![0.0; aims.len()];
        sides.iter().for_each(|side| springs[side.item] = program.stiffness);
        self.factor_springs(&springs)?;
        let mut unknowns = aims.clone();
        unknowns[n..].fill(0.0);
        let sums = program.balance(&unknowns).sums;
        let lack = |k: usize| if k < n { -sums[k] } else { aims[k] - sums[k] };
        add(&mut unknowns, 1.0, &self.solve_shifted((0..aims.len()).map(lack).collect()));

        let balance = program.balance(&unknowns);
        let value = |k: usize| if k < n { unknowns[k] } else { balance.sums[k] };
        let rooms: Vec<f64> =
            sides.iter().map(|side| side.limit - side.sign * value(side.item)).collect();
        let stretch = sides.iter().map(|side| (value(side.item) - aims[side.item]).abs());
        let mean = stretch.sum::<f64>() / sides.len() as f64;
        let least =
            rooms.iter().fold(mean.max(1e-8 * balance.primal), |most, room| most.max(-1.5 * room));
        let slacks: Vec<f64> = rooms.iter().map(|room| room.max(boosts[0] * least)).collect();
        let pull = boosts[1] * program.stiffness * least;
        let duals: Vec<f64> =
            slacks.iter().map(|slack| pull * (boosts[0] * least / slack)).collect();
        (n..aims.len()).filter(|&k| !program.is_equality(k)).for_each(|k| unknowns[k] = 0.0);
        for (side, dual) in sides.iter().zip(&duals).filter(|pair| pair.0.item >= n) {
            unknowns[side.item] += side.sign * dual;
        }
        Ok(State { unknowns, slacks, duals })
    }

    fn point(&self, sides: &[Side], state: &State) -> Point {
        let (program, mut point) = (self.program, self.program.origin());
        let (n, [lower, upper]) = (program.slope.len(), &program.bounds);
        let kept = |k: usize| {
            if k < n { state.unknowns[k].clamp(lower[k], upper[k]) } else { state.unknowns[k] }
        };
        (0..lower.len())
            .filter(|&k| k < n || program.is_equality(k))
            .for_each(|k| point.unknowns[k] = kept(k));
        for (side, dual) in sides.iter().zip(&state.duals) {
            let all = if side.item < n { &mut point.prices } else { &mut point.unknowns };
            all[side.item] += side.sign * dual;
        }
        program.price_fixed(&mut point);
        point
    }

    /// Iterates until the solution is found, or else a point within `tolerance`, or progress ends.
    pub fn interior(&mut self, tolerance: f64, boosts: [f64; 2]) -> Result<End> {
        let (program, sides) = (self.program, self.sides());
        let (n, len, count) = (program.slope.len(), program.matrices.items(), sides.len());
        let mut best = (program.origin(), f64::INFINITY);
        if count == 0 {
            let found = self.settle(vec![None; len], &best.0.unknowns, 1)?;
            return Ok(found.map_or(End::Approximate(best.0), End::Exact));
        }
        let mut state = self.first_state(&sides, boosts)?;
        let first_mu = dot(&state.slacks, &state.duals) / count as f64;
        let (mut infeasibility, mut next_try, mut tries) = (1f64, 1e-4, 0);
        let (mut active, mut changes): (Active, _) = (vec![None; len], usize::MAX);
        let (mut record, mut idle, mut is_delicate) = (f64::INFINITY, 0, false);
        loop {
            let mu = dot(&state.slacks, &state.duals) / count as f64;
            let (balance, x) = (program.balance(&state.unknowns), &state.unknowns);
            let (sizes, relative_mu) =
                ([balance.primal, balance.dual], mu / balance.primal / balance.dual);
            let progress = infeasibility.max(mu / first_mu);
            if self.is_verbose {
                println!(
                    "{:4}  interior: mu {:.1e} of the first, infeasibility {infeasibility:.1e}",
                    self.iterations,
                    mu / first_mu
                );
            }
            (record, idle) =
                if progress < 0.9 * record { (progress, 0) } else { (record, idle + 1) };
            let is_over = idle >= PATIENCE
                || progress < 1e-60
                || !(relative_mu.is_finite() && largest(x).is_finite());
            let is_late = progress < 1e-6 && relative_mu < 1e-7;
            if is_late || is_over {
                let point = self.point(&sides, &state);
                let error = program.error_above(&point, |_| FLOOR);
                if error < best.1 {
                    best = (point, error);
                }
            }
            let is_good = best.1 <= tolerance;
            if progress < next_try && (changes <= count / 500 || is_good) {
                if let Some(point) = self.settle(active.clone(), x, FINISHING_ROUNDS)? {
                    return Ok(End::Exact(point));
                }
                (next_try, tries) = (1e-3 * progress, tries + usize::from(is_good));
            }
            if is_over || (tries > 1 && program.error(&best.0) <= tolerance) || !self.goes_on() {
                return Ok(End::Approximate(best.0));
            }

            let value = |k: usize| if k < n { x[k] } else { balance.sums[k] };
            let beyond =
                |(side, slack): (&Side, _)| side.sign * value(side.item) - side.limit + slack;
            let excess: Vec<f64> = sides.iter().zip(&state.slacks).map(beyond).collect();
            let lack = |k: usize| match k < n {
                true => -balance.sums[k],
                false if program.is_equality(k) => program.bounds[0][k] - balance.sums[k],
                false => 0.0,
            };
            let (mut lacks, mut springs): (Vec<f64>, _) =
                ((0..len).map(lack).collect(), vec![0.0; len]);
            for (k, side) in sides.iter().enumerate() {
                springs[side.item] += state.duals[k] / state.slacks[k];
                if side.item < n {
                    lacks[side.item] -= side.sign * state.duals[k];
                }
            }
            self.factor_springs(&springs)?;
            let target = (0.01 * relative_mu).clamp(f64::EPSILON, 1e-6);

            // Newton's step that changes each product of a slack and its multiplier by `wanted`.
            let mut newton = |wanted: &[f64], is_refined: bool| {
                let mut pushes = vec![0.0; len];
                for (k, side) in sides.iter().enumerate() {
                    pushes[side.item] +=
                        side.sign * (wanted[k] + state.duals[k] * excess[k]) / state.slacks[k];
                }
                let share =
                    |k: usize| if k < n { pushes[k] } else { -pushes[k] * self.diagonal[k] };
                let rhs = (0..len).map(|k| lacks[k] - share(k)).collect();
                let (unknowns, rounds) = match is_refined {
                    true => self.solve(rhs, sizes, target, MAX_ROUNDS),
                    false => (self.solve_shifted(rhs), 1),
                };
                let moved = |k: usize| {
                    if k < n { unknowns[k] } else { (unknowns[k] - pushes[k]) / springs[k] }
                };
                let slack = |k: usize| -excess[k] - sides[k].sign * moved(sides[k].item);
                let slacks: Vec<f64> = (0..count).map(slack).collect();
                let duals = (0..count)
                    .map(|k| (wanted[k] - state.duals[k] * slacks[k]) / state.slacks[k])
                    .collect();
                (State { unknowns, slacks, duals }, rounds)
            };
            let mut wanted: Vec<f64> =
                (0..count).map(|k| -state.slacks[k] * state.duals[k]).collect();
            let (affine, _) = newton(&wanted, is_delicate);
            let reach = state.reach(&affine).min(1.0);
            let after = |k: usize| {
                (state.slacks[k] + reach * affine.slacks[k])
                    * (state.duals[k] + reach * affine.duals[k])
            };
            let centring =
                ((0..count).map(after).sum::<f64>() / count as f64 / mu).clamp(1e-3, 1.0).powi(3);
            // The second-order term of a step that is cut far short would throw the iterate off.
            let trust = if reach < 0.1 { reach } else { 1.0 };
            (0..count).for_each(|k| {
                wanted[k] += centring * mu - trust * affine.slacks[k] * affine.duals[k]
            });
            let (step, rounds) = newton(&wanted, true);
            is_delicate = rounds > 2;
            if rounds > 3 && program.matrices.is_curved() {
                self.shift = FINE_SHIFT;
            }
            let length = ((1.0 - centring.clamp(1e-3, 0.01)) * state.reach(&step)).min(1.0);

            // Of a slack and its multiplier, the one that tends to zero shrinks by the larger fraction.
            let mut next: Active = vec![None; len];
            for (k, side) in sides.iter().enumerate() {
                if step.slacks[k] * state.duals[k] < step.duals[k] * state.slacks[k]
                    && step.slacks[k] < -0.1 * state.slacks[k]
                {
                    next[side.item] = Some(u8::from(side.sign > 0.0));
                }
            }
            changes = next.iter().zip(&active).filter(|(new, old)| new != old).count();
            active = next;
            add(&mut state.unknowns, length, &step.unknowns);
            add(&mut state.slacks, length, &step.slacks);
            add(&mut state.duals, length, &step.duals);
            infeasibility *= 1.0 - length;
        }
    }
}
