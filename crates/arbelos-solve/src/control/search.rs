//! The length of a step: a filter line search with a second-order correction, after Wächter and
//! Biegler (2006), or for a convex quadratic program the predictor and corrector of Mehrotra (1992).

use arbelos_array::tensor::{Tensor, Tensors, Threshold, cond, trace, unwrap, while_loop, wrap};
use arbelos_array::{Dtype, carry, specs};

use super::errors::OFFSET_ROUNDINGS;
use super::layout::{all, joined};
use super::newton::{Direction, Newton, Targets};
use super::program::{Point, Program, Values};
use super::scales::Scales;
use crate::algebra::number;

/// The filter remembers this many points.
const FILTER_LEN: usize = 8;
/// The search gives up at this share of the longest step.
const MIN_SHARE: Threshold = Threshold(1e-8, 1e-5);
/// A step this small beside the variables is taken untested, since rounding would decide the test.
const TINY_STEP: Threshold = Threshold(1e-5, 1e-3);
/// No multiplier strays from its value on the central path by more than this factor.
const MAX_OFF_CENTRE: f64 = 1e10;

carry! {
    /// The scales at the start, in which all points are compared.
    pub(super) struct Reference { columns, sides, objective }

    /// A point's violation of the equations, and its objective with the barrier.
    pub(super) struct Merit { violation, objective }

    /// Each trial point must improve on each of these, in one way or the other.
    pub(super) struct Filter { entries: Merit, first_violation }

    pub(super) struct Trial { point: Point, values: Values, merit: Merit, fraction }

    /// The outcome of a search.
    pub(super) struct Step { trial: Trial, is_accepted, is_tiny, filter: Filter, barrier }

    struct Move { change: Point, fraction, dual_fraction, barrier }
}

impl Filter {
    pub fn new() -> Filter {
        let none = Tensor::full(&[FILTER_LEN], f64::INFINITY);
        Filter {
            entries: Merit { violation: none.clone(), objective: none },
            first_violation: number(0.0),
        }
    }

    pub fn cleared(&self) -> Filter {
        Filter { first_violation: self.first_violation.clone(), ..Filter::new() }
    }
}

/// `f` as one function that is called, for arguments like `example`, so that its code is there once.
fn shared<A: Tensors, R: Tensors>(example: &A, f: impl FnOnce(&A) -> R) -> impl Fn(&A) -> R {
    let traced = unwrap(&example.members())
        .and_then(|all| trace(&specs(&all), |args| Ok(f(&wrap(Ok(args))))));
    move |args| match &traced {
        Ok(traced) => traced.apply(&args.members()),
        Err(error) => wrap(Err::<[Tensor; 0], _>(error.clone())),
    }
}

pub(super) struct Search<'s> {
    pub newton: Newton<'s>,
    pub values: &'s Values,
    pub gradient: &'s Tensor,
    pub scales: &'s Scales,
    pub reference: &'s Reference,
    pub filter: &'s Filter,
    pub barrier: &'s Tensor,
}

/// The two functions that a search calls several times.
struct Calls<'c> {
    direction: &'c dyn Fn(&Targets) -> Direction,
    trial: &'c dyn Fn(&Move) -> Trial,
}

impl Search<'_> {
    fn program(&self) -> &Program<'_> {
        self.newton.linear.program
    }

    fn merit(&self, at: &Point, values: &Values) -> Merit {
        let (program, prices, reference) = (self.program(), self.newton.prices, self.reference);
        let (sizes, sides) = (program.sizes, program.sides());
        let weights = sizes.repeated(&(1.0 / reference.columns.at(..sizes.carried())));
        let excess = sides.is_elastic.select(&at.excess, 0.0);
        let costs = (&prices.excess + 0.5 * &sides.l2 * &excess) * excess
            + &prices.slack * &at.slack
            - self.barrier * (&at.slack * &at.excess).ln();
        Merit {
            violation: (values.defects.abs() * weights).sum()
                + (program.misses(&values.gaps, at).abs() / &reference.sides).sum(),
            objective: (&values.objective + costs.sum()) / &reference.objective,
        }
    }

    /// The derivative of the merit's objective along a direction.
    fn slope(&self, change: &Point) -> Tensor {
        let (at, prices, l2) = (self.newton.at, self.newton.prices, &self.program().sides().l2);
        let of_excess =
            (&prices.excess + l2 * &at.excess - self.barrier / &at.excess) * &change.excess;
        let of_slack = (&prices.slack - self.barrier / &at.slack) * &change.slack;
        ((self.gradient * &change.variables).sum() + (of_excess + of_slack).sum())
            / &self.reference.objective
    }

    fn trial(&self, Move { change, fraction, dual_fraction, barrier }: &Move) -> Trial {
        let (at, sides) = (self.newton.at, self.program().sides());
        let slack = &at.slack + fraction * &change.slack;
        let excess = &at.excess + fraction * &change.excess;
        let near_centre = |is_used: &Tensor, multiplier: Tensor, primal: &Tensor| {
            let centre = barrier / primal;
            let kept = multiplier
                .at_least(&centre * (1.0 / MAX_OFF_CENTRE))
                .at_most(centre * MAX_OFF_CENTRE);
            is_used.select(kept, 1.0)
        };
        let point = Point {
            variables: &at.variables + fraction * &change.variables,
            costates: &at.costates + fraction * &change.costates,
            y: &at.y + fraction * &change.y,
            z: near_centre(&sides.is_on, &at.z + dual_fraction * &change.z, &slack),
            v: near_centre(&sides.is_elastic, &at.v + dual_fraction * &change.v, &excess),
            slack,
            excess,
        };
        let values = self.program().values(&point.variables);
        Trial { merit: self.merit(&point, &values), point, values, fraction: fraction.clone() }
    }

    /// The fractions of a direction that keep the primal and the dual unknowns well above zero.
    fn fractions(&self, direction: &Direction) -> [Tensor; 2] {
        let margin =
            (self.barrier / &self.scales.lagrangian).at_most(0.01).at_least(Threshold(1e-10, 1e-4));
        [&direction.primal_limit, &direction.dual_limit]
            .map(|limit| ((1.0 - &margin) * limit).at_most(1.0))
    }

    fn is_tiny(&self, change: &Point) -> Tensor {
        let rounding = OFFSET_ROUNDINGS * Tensor::epsilon() * &self.scales.magnitudes.columns;
        let allowed = self.program().sizes.repeated(&(&self.scales.columns * TINY_STEP + rounding));
        all(&change.variables.abs().less(allowed))
    }

    fn targets(&self, product: &Tensor) -> Targets {
        Targets {
            misses: self.program().misses(&self.values.gaps, self.newton.at),
            defects: self.values.defects.clone(),
            slack_product: product.clone(),
            excess_product: product.clone(),
        }
    }

    /// `may_predict` is given for a quadratic program, and says whether to use Mehrotra's method.
    pub fn step(&self, may_predict: Option<&Tensor>) -> Step {
        let product = match may_predict {
            Some(_) => self.newton.at.slack.full_like(0.0) + self.barrier,
            None => self.barrier.clone(),
        };
        let (targets, one) = (self.targets(&product), number(1.0));
        let (change, barrier) = (self.newton.at.clone(), one.clone());
        let example = Move { change, fraction: one.clone(), dual_fraction: one, barrier };
        let calls = Calls {
            direction: &shared(&targets, |targets| self.newton.direction(targets)),
            trial: &shared(&example, |step| self.trial(step)),
        };
        match may_predict {
            Some(may) => {
                cond(may, || self.predict(&calls), || self.filtered(&calls, &targets, false))
            }
            None => self.filtered(&calls, &targets, true),
        }
    }

    fn predict(&self, calls: &Calls) -> Step {
        let (at, sides) = (self.newton.at, self.program().sides());
        let count =
            (sides.is_on.cast(Dtype::F64) + sides.is_elastic.cast(Dtype::F64)).sum().at_least(1.0);
        let plain = self.targets(&at.slack.full_like(0.0));
        let Direction { change, primal_limit, dual_limit } = (calls.direction)(&plain);
        let mean_product = |fraction: &Tensor| {
            let of_slack = (&at.slack + fraction * &change.slack) * (&at.z + fraction * &change.z);
            let of_excess =
                (&at.excess + fraction * &change.excess) * (&at.v + fraction * &change.v);
            (sides.is_on.select(of_slack, 0.0) + sides.is_elastic.select(of_excess, 0.0)).sum()
                / &count
        };
        let reach = primal_limit.at_most(dual_limit).at_most(1.0);
        let (now, then) = (mean_product(&number(0.0)), mean_product(&reach));
        let ratio = now.greater(then.clone()).select(then / &now, 1.0);
        let least = 0.1 * self.program().allowed_product(self.scales);
        let barrier = (ratio.square() * ratio * &now).at_least(least);
        // The second-order term is that of the whole step, and misleads if little of it is possible.
        let trust = (reach * 30.0).at_most(1.0);
        let direction = (calls.direction)(&Targets {
            slack_product: &barrier - &trust * &change.slack * &change.z,
            excess_product: &barrier - &trust * &change.excess * &change.v,
            ..plain
        });
        let [primal, dual] = self.fractions(&direction);
        let (fraction, is_tiny) = (primal.at_most(dual), self.is_tiny(&direction.change));
        let barrier = &fraction * barrier + (1.0 - &fraction) * now;
        let (change, dual_fraction) = (direction.change, fraction.clone());
        let trial =
            (calls.trial)(&Move { change, fraction, dual_fraction, barrier: barrier.clone() });
        let is_accepted = (&trial.merit.violation + &trial.merit.objective).is_finite();
        Step { trial, is_accepted, is_tiny, filter: self.filter.clone(), barrier }
    }

    fn filtered(&self, calls: &Calls, targets: &Targets, may_correct: bool) -> Step {
        let (now, direction) =
            (self.merit(self.newton.at, self.values), (calls.direction)(targets));
        let (slope, is_tiny) = (self.slope(&direction.change), self.is_tiny(&direction.change));
        let first_violation = self
            .filter
            .first_violation
            .greater(0.0)
            .select(&self.filter.first_violation, now.violation.at_least(1.0));
        let noise = 50.0 * Tensor::epsilon() * now.objective.abs();
        let improved = Merit {
            violation: (1.0 - 1e-5) * &now.violation,
            objective: &now.objective - 1e-8 * &now.violation,
        };
        // Near feasibility, a step that promises enough descent must give it.
        let must_descend = |fraction: &Tensor| {
            slope.less(0.0)
                & (fraction * slope.square()).greater(&now.violation)
                & now.violation.less_equal(1e-4 * &first_violation)
        };
        let accepts = |merit: &Merit, fraction: &Tensor| {
            let (objective, entries) = (&merit.objective - &noise, &self.filter.entries);
            let passes = (merit.violation.less(&entries.violation)
                | objective.less(&entries.objective))
            .all()
                & merit.violation.less_equal(1e4 * &first_violation);
            let is_better = must_descend(fraction).select(
                objective.less_equal(&now.objective + 1e-8 * fraction * &slope),
                merit.violation.less_equal(&improved.violation)
                    | objective.less_equal(&improved.objective),
            );
            (&merit.violation + &merit.objective).is_finite() & (&is_tiny | passes & is_better)
        };
        let along = |direction: &Direction, fraction: Option<Tensor>| {
            let [longest, dual_fraction] = self.fractions(direction);
            let (change, barrier) = (direction.change.clone(), self.barrier.clone());
            (calls.trial)(&Move {
                change,
                fraction: fraction.unwrap_or(longest),
                dual_fraction,
                barrier,
            })
        };

        let mut trial = along(&direction, None);
        let longest = trial.fraction.clone();
        if may_correct {
            let is_curved = !accepts(&trial.merit, &longest)
                & trial.merit.violation.greater_equal(&now.violation)
                & trial.merit.violation.is_finite();
            let corrected = || {
                let misses = self.program().misses(&trial.values.gaps, &trial.point);
                let targets = Targets {
                    misses: &longest * &targets.misses + misses,
                    defects: &longest * &targets.defects + &trial.values.defects,
                    ..targets.clone()
                };
                Trial { fraction: longest.clone(), ..along(&(calls.direction)(&targets), None) }
            };
            trial = cond(&is_curved, corrected, || trial.clone());
        }
        let trial = while_loop(
            trial,
            None,
            |last| {
                !accepts(&last.merit, &last.fraction) & last.fraction.greater(&longest * MIN_SHARE)
            },
            |last| along(&direction, Some(0.5 * last.fraction)),
        );

        let (old, is_kept) = (&self.filter.entries, must_descend(&trial.fraction));
        let with = |all: &Tensor, new: &Tensor| {
            is_kept.select(all, joined(&[all.at(1..), new.reshape(&[1])]))
        };
        let entries = Merit {
            violation: with(&old.violation, &improved.violation),
            objective: with(&old.objective, &improved.objective),
        };
        Step {
            is_accepted: accepts(&trial.merit, &trial.fraction),
            filter: Filter { entries, first_violation: first_violation.clone() },
            barrier: self.barrier.clone(),
            is_tiny: is_tiny.clone(),
            trial,
        }
    }
}
