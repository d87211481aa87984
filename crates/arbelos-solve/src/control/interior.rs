//! The primal-dual interior-point iteration.
//!
//! Each pass of its loop differentiates the model, and then stops, centres the point or takes a step.
//! So the derivatives, which are most of the code, are there once.

use arbelos_array::tensor::tables::greatest;
use arbelos_array::tensor::{Tensor, Threshold, cond, select, while_loop};
use arbelos_array::{Dtype, carry};

use super::centre::Centring;
use super::diagnosis::worst_stage;
use super::errors::Errors;
use super::layout::{Rows, any, largest};
use super::model::{Expansion, Hessian, Model};
use super::newton::{Compliance, Linear, Newton, Prices};
use super::program::{Point, Program, Values};
use super::scales::Scales;
use super::search::{Filter, Reference, Search};
use crate::algebra::number;
use crate::nlp::Status;

/// The first barrier and the first price, in units of the objective's scale.
const FIRST_BARRIER: f64 = 0.1;
const FIRST_PRICE: f64 = 1e4;
/// A side that is still exceeded at this price cannot be met.
const MAX_PRICE: Threshold = Threshold(1e16, 1e10);
/// From this price on, it rises a hundredfold at a time.
const HIGH_PRICE: f64 = 1e8;
/// The least shift that corrects the inertia. A point that needs no more than this is a minimum.
const FIRST_SHIFT: Threshold = Threshold(1e-4, 1e-2);
const MAX_SHIFT: f64 = 1e25;
/// Variables diverge once they are this many times their first scale.
const MAX_GROWTH: Threshold = Threshold(1e20, 1e12);
/// The point is centred anew after this many short steps in a row, and at most so often.
const MAX_SHORT_STEPS: i64 = 5;
const MAX_RESTORATIONS: i64 = 20;
/// This many tiny steps at the last barrier are a stall.
const MAX_IDLE_STEPS: i64 = 25;
/// A stationary point that the iteration returns to after this many nudges is a minimum.
const MAX_NUDGES: i64 = 2;
/// Mehrotra's method has no safeguard, so the line search takes over after this many iterations.
const MAX_PREDICTIONS: i64 = 40;

/// The status of a solve that has not ended.
const RUNNING: i64 = 100;

/// What the next pass does.
#[derive(Clone, Copy)]
enum Task {
    Begin,
    Step,
    Restore,
    /// Leave a stationary point that is no minimum.
    Nudge,
}

carry! {
    /// `stage` is where the point is furthest from stationary.
    pub(super) struct End { point: Point, units, status, iterations, stage }

    struct Counts { short, idle, restorations, nudges }

    /// All that changes but the point.
    struct Course {
        task,
        status,
        stage,
        iterations,
        barrier,
        price,
        /// The last shift that was not zero, and whether the last step needed none.
        shift,
        is_convex,
        may_predict,
        filter: Filter,
        counts: Counts,
    }

    struct Run { point: Point, values: Values, units, reference: Reference, course: Course }
}

fn whole(value: i64) -> Tensor {
    Tensor::from(value).cast(Dtype::I64)
}

fn code(status: Status) -> i64 {
    status.code().into()
}

impl Course {
    fn is(&self, task: Task) -> Tensor {
        self.task.equal(task as i64)
    }
}

/// One pass of the loop.
struct Pass<'p> {
    program: &'p Program<'p>,
    run: &'p Run,
    expansion: Expansion,
    scales: Scales,
    prices: Prices,
    errors: Errors,
    /// Whether the problem is a quadratic program.
    is_quadratic: bool,
}

impl Pass<'_> {
    fn least_barrier(&self) -> Tensor {
        0.1 * &self.errors.allowed_product
    }

    fn is_barrier_solved(&self, mu: &Tensor) -> Tensor {
        self.errors.of_barrier(mu, &self.scales).less_equal(10.0 * mu)
    }

    /// Whether a side is exceeded since its price is too low.
    fn is_pressed(&self) -> Tensor {
        let sides = self.program.sides();
        let is_paid = self.run.point.y.abs().greater(0.9 * &self.prices.excess);
        any(&(is_paid & &sides.is_elastic & !&sides.is_soft)) & !&self.errors.is_within_bounds
    }

    fn is_last_price(&self) -> Tensor {
        let scale = self.run.reference.objective.at_least(&self.scales.gradient);
        self.run.course.price.greater_equal(scale * MAX_PRICE)
    }

    fn growth(&self, sizes: &Tensor) -> Tensor {
        greatest(&(sizes / &self.run.reference.columns))
    }

    /// The error of a point that has no slacks yet.
    fn error_of_guess(&self) -> Tensor {
        self.errors.stationarity.at_least(&self.errors.defect).at_least(&self.errors.violation)
    }

    fn verdict(&self) -> Tensor {
        let (course, errors) = (&self.run.course, &self.errors);
        let is_finite =
            (&self.run.values.objective + &errors.stationarity + &errors.primal).is_finite();
        let is_stepping = course.is(Task::Step);
        let is_optimal = &is_stepping & &errors.is_optimal;
        let is_near = errors.dual.at_least(&errors.primal).less_equal(Threshold(1e-4, 1e-2));
        let is_known = &course.is_convex | course.counts.nudges.greater_equal(MAX_NUDGES);
        let is_stalled = course.counts.restorations.greater(MAX_RESTORATIONS)
            | course.counts.idle.greater_equal(MAX_IDLE_STEPS);
        // With no iterations to spend, the guess comes back untouched unless it may be a solution.
        let is_promising = self.error_of_guess().less_equal(&self.program.data.tolerance);
        let is_spent = course.iterations.greater_equal(&self.program.data.max_iterations);
        [
            (!is_finite, code(Status::NOT_FINITE)),
            (&is_optimal & is_known, code(Status::SOLVED)),
            (is_optimal | course.is(Task::Begin) & (!&is_spent | is_promising), RUNNING),
            (
                &is_stepping & is_near & self.is_last_price() & self.is_pressed(),
                code(Status::INFEASIBLE),
            ),
            (
                is_stepping & self.growth(&self.scales.magnitudes.columns).greater(MAX_GROWTH),
                code(Status::UNBOUNDED),
            ),
            (is_stalled, code(Status::RESTORATION_FAILED)),
            (is_spent, code(Status::ITERATION_LIMIT)),
        ]
        .into_iter()
        .rfold(whole(RUNNING), |otherwise, (holds, status)| holds.select(status, otherwise))
    }

    fn centred(&self) -> Run {
        let (Run { point, values, course, .. }, scales) = (self.run, &self.scales);
        let (program, errors, sides) = (self.program, &self.errors, self.program.sides());
        let is_restoring = course.is(Task::Restore);
        let now = Reference {
            columns: scales.columns.clone(),
            sides: scales.sides.clone(),
            objective: scales.objective.clone(),
        };
        let reference = select(&course.is(Task::Begin), &now, &self.run.reference);
        let known = largest(&sides.is_soft.select(0.0, &point.y * &reference.sides));
        let price = course.price.at_least(FIRST_PRICE * &reference.objective);
        let price = is_restoring.select(&price, price.at_least(10.0 * known));

        // A good guess begins far along the central path.
        let error = course.is(Task::Nudge).select(1e-3, self.error_of_guess().at_most(1.0));
        let first = (FIRST_BARRIER * &scales.objective * error).at_least(self.least_barrier());
        let weight =
            any(&(&sides.is_elastic & !&sides.is_soft)).select(&price, &reference.objective);
        let raised = course.barrier.at_least(0.01 * errors.primal.at_most(1.0) * weight);
        let barrier = is_restoring.select(raised, first);

        let (sizes, [len, constraints]) = (program.sizes, program.sizes.row_lens());
        let noise = (Tensor::arange(len).cast(Dtype::F64) * 0.618_034).square();
        let size = course.is(Task::Nudge).select(1e-3, 0.0) * &scales.columns;
        let variables = (&noise - noise.floor() - 0.4) * sizes.repeated(&size);
        let variables = sizes.table_of(
            &sizes.variables(&variables).at(..sizes.horizon),
            &Tensor::zeros(&[sizes.carried()]),
        );
        let nudge = Rows { variables, constraints: Tensor::zeros(&[constraints]) };
        let gaps = &values.gaps + &sides.sign * sides.pick(&nudge);
        let nudged = Point { variables: &point.variables + nudge.variables, ..point.clone() };

        let prices = &Prices::new(sides, &price, &reference.sides);
        let how = Centring { scales, prices, barrier: &barrier, is_restoring: &is_restoring };
        let (point, values) = program.centre(&nudged, &gaps, &how);
        let course = Course {
            task: whole(Task::Step as i64),
            shift: number(0.0),
            is_convex: false.into(),
            filter: course.filter.cleared(),
            barrier,
            price,
            ..course.clone()
        };
        Run { point, values, reference, course, units: self.run.units.clone() }
    }

    /// The barrier and the price for the next step.
    fn schedule(&self) -> [Tensor; 2] {
        let (course, errors, least) = (&self.run.course, &self.errors, self.least_barrier());
        let is_due = self.is_barrier_solved(&course.barrier)
            | errors.dual.at_least(&errors.primal).less_equal(1e-2)
            | self.growth(&self.scales.columns).greater(1e3);
        let is_raised = self.is_pressed() & is_due & !self.is_last_price();
        let barrier = while_loop(
            course.barrier.clone(),
            None,
            |mu| !&is_raised & mu.greater(2.0 * &least) & self.is_barrier_solved(&mu),
            |mu| (&mu * (&mu / &self.scales.lagrangian).sqrt().at_most(0.2)).at_least(&least),
        );
        let factor =
            course.price.less(HIGH_PRICE * &self.run.reference.objective).select(10.0, 100.0);
        [barrier, is_raised.select(factor * &course.price, &course.price)]
    }

    fn stepped(&self) -> Run {
        let (Run { values, reference, course, .. }, scales) = (self.run, &self.scales);
        let (program, sides, is_optimal) =
            (self.program, self.program.sides(), &self.errors.is_optimal);
        let [barrier, price] = self.schedule();
        let prices = &Prices::new(sides, &price, &reference.sides);
        let at = &Point {
            z: &self.run.point.z + (&prices.slack - &self.prices.slack),
            v: &self.run.point.v
                + sides.is_elastic.select(&prices.excess - &self.prices.excess, 0.0),
            ..self.run.point.clone()
        };
        let is_same = barrier.equal(&course.barrier) & price.equal(&course.price);
        let filter = &select(&is_same, &course.filter, &course.filter.cleared());

        let (compliance, system) =
            (&Compliance::new(sides, at, scales), &program.system(&self.expansion.matrices));
        let (weights, has_shifted) = (&compliance.weights, course.shift.greater(0.0));
        let first = has_shifted.select((&course.shift / 3.0).at_least(1e-24), FIRST_SHIFT);
        let factors = &system.factor(
            &sides.spread(program.sizes, weights),
            &(&reference.objective / reference.columns.square()),
            [is_optimal.select(FIRST_SHIFT, 0.0), is_optimal.select(0.0, MAX_SHIFT)],
            |shift| shift.equal(0.0).select(&first, shift * has_shifted.select(8.0, 100.0)),
        );

        let checked = || {
            let is_minimum = &factors.is_positive;
            // A second derivative that is no number fails the factorisation, and every later one.
            let status = is_optimal
                .select(is_minimum.select(code(Status::SOLVED), RUNNING), code(Status::NOT_FINITE));
            let counts = Counts { nudges: &course.counts.nudges + 1i64, ..course.counts.clone() };
            Course { task: whole(Task::Nudge as i64), status, counts, ..course.clone() }
        };
        let moved = || {
            let linear = Linear { program, system, factors, weights };
            let newton =
                Newton { linear, at, compliance, prices, residual: &self.expansion.residual };
            let gradient = &self.expansion.gradient;
            let search =
                Search { newton, values, gradient, scales, reference, filter, barrier: &barrier };
            let may_predict = &course.may_predict & factors.shift.less_equal(FIRST_SHIFT);
            let step = search.step(self.is_quadratic.then_some(&may_predict));

            let in_a_row = |holds: &Tensor, count: &Tensor| holds.select(count + 1i64, 0i64);
            let short = in_a_row(&step.trial.fraction.less(1e-2), &course.counts.short);
            let has_failed = !&step.is_accepted | short.greater_equal(MAX_SHORT_STEPS);
            let is_idle = &step.is_tiny
                & is_same.clone()
                & step.barrier.less_equal(2.0 * self.least_barrier());
            // No step leaves a maximum of the violation, where its curvature needs a large shift.
            let is_perched = &step.is_tiny
                & self.is_pressed()
                & course.counts.nudges.less(MAX_NUDGES)
                & (&factors.shift * &reference.objective).greater(&scales.lagrangian * FIRST_SHIFT);
            let task = has_failed.select(Task::Restore as i64, Task::Step as i64);
            let course = Course {
                task: is_perched.select(Task::Nudge as i64, task),
                iterations: &course.iterations + 1i64,
                barrier: step.barrier,
                price: price.clone(),
                shift: factors.shift.greater(0.0).select(&factors.shift, &course.shift),
                is_convex: factors.shift.equal(0.0),
                may_predict: may_predict & !&has_failed & course.iterations.less(MAX_PREDICTIONS),
                filter: step.filter,
                counts: Counts {
                    short: has_failed.select(0i64, short),
                    idle: in_a_row(&is_idle, &course.counts.idle),
                    restorations: &course.counts.restorations + has_failed.cast(Dtype::I64),
                    nudges: &course.counts.nudges + is_perched.cast(Dtype::I64),
                },
                ..course.clone()
            };
            Run {
                point: select(&step.is_accepted, &step.trial.point, at),
                values: select(&step.is_accepted, &step.trial.values, values),
                course,
                ..self.run.clone()
            }
        };
        cond(&(&factors.is_positive & !is_optimal), moved, || Run {
            course: checked(),
            ..self.run.clone()
        })
    }

    fn next(&self) -> Run {
        let (course, status) = (&self.run.course, self.verdict());
        let going = || cond(&course.is(Task::Step), || self.stepped(), || self.centred());
        let ended = || Run {
            course: Course { status: status.clone(), ..course.clone() },
            ..self.run.clone()
        };
        let run = cond(&status.equal(RUNNING), going, ended);
        let has_failed = run.course.status.not_equal(RUNNING) & run.course.status.not_equal(0i64);
        let blamed = || worst_stage(self.program.sizes, &self.expansion, &self.scales.columns);
        let stage = cond(&has_failed, blamed, || whole(-1));
        Run { course: Course { stage, ..run.course }, ..run }
    }
}

impl Program<'_> {
    /// Solves from these variables, costates and multipliers `y`. `is_quadratic` promises that the
    /// problem is a quadratic program. Nothing is done unless `is_valid`.
    pub fn solve(
        &self,
        [variables, costates, y]: [Tensor; 3],
        is_valid: &Tensor,
        hessian: Hessian,
        is_quadratic: bool,
    ) -> End {
        let (one, zero, columns) =
            (y.full_like(1.0), whole(0), Tensor::full(&[self.sizes.width()], 1.0));
        let values = self.values(&variables);
        let point = Point {
            variables,
            costates,
            y,
            slack: one.clone(),
            excess: one.clone(),
            z: one.clone(),
            v: one.clone(),
        };
        let constant = (is_quadratic && matches!(self.model, Model::Functions(..)))
            .then(|| self.expand(&point, hessian).matrices);
        let course = Course {
            task: whole(Task::Begin as i64),
            status: is_valid.select(whole(RUNNING), code(Status::NOT_FINITE)),
            stage: zero.clone(),
            iterations: zero.clone(),
            barrier: number(0.0),
            price: number(0.0),
            shift: number(0.0),
            is_convex: false.into(),
            may_predict: true.into(),
            filter: Filter::new(),
            counts: Counts {
                short: zero.clone(),
                idle: zero.clone(),
                restorations: zero.clone(),
                nudges: zero,
            },
        };
        let reference = Reference { columns: columns.clone(), sides: one, objective: number(1.0) };
        let pass = |run: Run| {
            let Run { point, values, reference, course, .. } = &run;
            let expansion = match &constant {
                Some(matrices) => {
                    let [gradient, residual] =
                        self.slopes(&point.variables, &point.costates, &point.y);
                    Expansion { gradient, residual, matrices: matrices.clone() }
                }
                None => self.expand(point, hessian),
            };
            let first_units = || self.units(&point.variables, values, &expansion);
            let units = cond(&course.is(Task::Begin), first_units, || run.units.clone());
            let scales = self.scales(point, &values.gaps, &units, &expansion);
            let prices = Prices::new(self.sides(), &course.price, &reference.sides);
            let errors = self.errors((point, values), &expansion, &scales, &prices);
            let run = &Run { units, ..run.clone() };
            Pass { program: self, run, expansion, scales, prices, errors, is_quadratic }.next()
        };
        let start = Run { point, values, units: columns, reference, course };
        let Run { point, units, course, .. } =
            while_loop(start, None, |run| run.course.status.equal(RUNNING), pass);
        End {
            point,
            units,
            status: course.status,
            iterations: course.iterations,
            stage: course.stage,
        }
    }
}
