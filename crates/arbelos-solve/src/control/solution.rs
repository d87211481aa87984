//! A solve from a state, and what it returns.

use arbelos_array::tensor::tables::{table, tabulate};
use arbelos_array::tensor::{Tensor, Threshold, select};
use arbelos_array::{Dtype, carry};
use arbelos_ir::Result;

use super::bounds::{Bounds, Group, Kind, Sides};
use super::diagnosis::Blame;
use super::layout::{all, joined};
use super::model::{Hessian, Model};
use super::optimum::Optimum;
use super::program::{Data, Program};
use super::state::ControlState;
use super::{ControlProblem, Start};
use crate::nlp::Status;

carry! {
    /// The end of a solve, successful or not. Its tables have a row for each stage.
    pub struct ControlSolution {
        /// The states.
        x,
        /// The controls, which are within their bounds even after a failure.
        u,
        /// The free parameters.
        p,
        /// The objective, with the prices of soft bounds.
        objective,
        /// Whether the status is zero.
        success,
        /// The number of a [`Status`].
        status,
        /// The number of iterations.
        iterations,
        /// The stage at which it has failed, or −1.
        stage,
        /// The number of the [`Culprit`](super::Culprit) there.
        culprit,
        /// The culprit's element.
        index,
        /// The Lagrangian adds these times the dynamics less the next state.
        lam_dynamics,
        /// The multipliers of the constraints. These and the rest are positive at an upper bound.
        lam_constraints,
        /// Those of the states' bounds. The first row belongs to the initial state.
        lam_x,
        /// Those of the controls' bounds.
        lam_u,
        /// Those of the terminal constraints.
        lam_terminal,
        /// All that a warm start needs.
        state: ControlState,
    }
}

/// Values that are on or beyond their bounds, moved inside them, where the model can be evaluated.
fn inside(values: &Tensor, [lower, upper]: &[Tensor; 2], multipliers: &Tensor) -> Tensor {
    // A multiplier shows that the value is from a solution, which should not be disturbed.
    let share = multipliers.equal(0.0).select(0.01, Threshold(1e-12, 1e-6));
    let margin = |bound: &Tensor| &share * bound.abs().at_least(1.0).at_most(upper - lower);
    let raised = values.less_equal(lower).select(lower + margin(lower), values);
    values.greater_equal(upper).select(upper - margin(upper), raised)
}

/// The bounds that the iterates keep to: those of the first stage, and those of the controls.
struct Strict {
    start: [Tensor; 2],
    controls: Bounds,
}

impl ControlProblem {
    fn program<'p>(&self, model: Model<'p>, start: &Start) -> Result<(Program<'p>, Strict)> {
        let (sizes, own) = (self.sizes, &self.bounds);
        let (count, nx, n, width) = (sizes.horizon, sizes.states, sizes.carried(), sizes.width());
        let (first, given) = match start {
            Start::Fixed(x0) => (Bounds::exactly(x0), nx),
            Start::Free(bounds) => (bounds.clone(), 0),
        };
        let first = first.fitted("the start", 1, nx)?;
        let parameters = own.parameters.fitted("the parameters", 1, sizes.parameters)?;
        let states = own.states.fitted("the states", count, nx)?;
        let controls = own.controls.fitted("the controls", count, sizes.controls)?;
        let path = own.constraints.fitted("the constraints", count, sizes.constraints)?;
        let terminal = own.terminal.fitted("the terminal constraints", 1, sizes.terminal)?;

        let [offset, _] = sizes.row_lens();
        let group = |bounds, kind, first: usize, len: usize, (count, stride)| Group {
            bounds,
            kind,
            rows: first..first + len,
            stride,
            count,
        };
        let groups = [
            group(&first, Kind::Start, 0, nx, (1, 0)),
            group(&parameters, Kind::Start, nx, sizes.parameters, (1, 0)),
            group(&states, Kind::Elastic, width, nx, (count, width)),
            group(&controls, Kind::Strict, n, sizes.controls, (count, width)),
            group(&path, Kind::Elastic, offset, sizes.constraints, (count, sizes.constraints)),
            group(
                &terminal,
                Kind::Elastic,
                offset + count * sizes.constraints,
                sizes.terminal,
                (1, 0),
            ),
        ];
        let [lower, upper] = first.beside(&parameters).at(&0i64.into());
        let is_fixed =
            joined(&[Tensor::from(true).broadcast_to(&[given]), !lower.less(&upper).at(given..)]);
        let data = Data {
            sides: Sides::new(&groups[usize::from(given > 0)..])?,
            start: is_fixed.select(0.5 * &lower + 0.5 * &upper, 0.0),
            is_fixed,
            half_widths: joined(&[&states, &parameters, &controls].map(Bounds::half_widths)),
            tolerance: self.tolerance.cast(Dtype::F64),
            max_iterations: self.max_iterations.cast(Dtype::I64),
        };
        Ok((Program { sizes, model, data, given }, Strict { start: [lower, upper], controls }))
    }

    /// Solves the problem with `model` in place of its functions. For a quadratic program that stands
    /// for them, a failure returns the plan that it began with.
    pub(super) fn run(
        &self,
        model: Model,
        hessian: Hessian,
        start: &Start,
        state: &ControlState,
    ) -> Result<ControlSolution> {
        let (sizes, is_step) = (self.sizes, matches!(model, Model::Quadratic(_)));
        let (n, count, state) = (sizes.carried(), sizes.horizon, state.checked(sizes)?);
        let (program, strict) = self.program(model, start)?;
        let (Data { sides, is_fixed, start, .. }, last) = (&program.data, count as i64 - 1);

        let (costates, rows) = state.multipliers(sizes);
        let [given, guess] = tabulate(count + 1, |k| {
            let (own, is_first) = (state.variables.at(&k).stop_gradient(), k.equal(0i64));
            let multipliers = sizes.variables(&rows.variables).at(&k);
            let given = joined(&[(&is_first & is_fixed).select(start, own.at(..n)), own.at(n..)]);
            let own = given.is_finite().select(&given, own.is_finite().select(&own, 0.0));
            let free = inside(&own.at(..n), &strict.start, &multipliers.at(..n));
            let controls =
                inside(&own.at(n..), &strict.controls.at(&k.minimum(last)), &multipliers.at(n..));
            let states = (is_first & !is_fixed).select(free, own.at(..n));
            [given, joined(&[states, k.greater(last).select(0.0, controls)])]
        })
        .map(|rows| table(&[rows], 0.0));
        let is_plan = state.is_guess.equal(0.0);
        let first = guess.at(..n);
        let begun = if is_step { guess.clone() } else { self.repaired(&guess, &first, &is_plan) };
        let y = -(&sides.sign * sides.pick(&rows));
        let y = sides.is_on.select(sides.is_equality.select(&y, y.at_least(0.0)), 0.0);
        let guess = [begun, costates.with(..n, is_fixed.select(costates.at(..n), 0.0)), y];
        let end = Optimum::record(
            &program,
            guess,
            all(&given.is_finite()),
            hessian,
            is_step || self.is_quadratic,
        )?;

        let (point, success) = (&end.point, end.status.equal(0i64));
        let Blame { stage, culprit, index } =
            program.blame(&end.status, [&given, &point.variables], &end.stage);
        // After these failures the multipliers are the prices of violations, and would mislead the next solve.
        let is_useful = [Status::SOLVED, Status::ITERATION_LIMIT, Status::NOT_FINITE]
            .map(|status| end.status.equal(i64::from(status.code())))
            .into_iter()
            .fold(Tensor::from(false), |any, holds| any | holds);
        let [lam, y] = [&point.costates, &point.y].map(|table| is_useful.select(table, 0.0));
        let (mut tables, mut multipliers) =
            ([point.variables.clone(), lam], sides.multipliers(sizes, &y));
        if is_step {
            let plan = table(std::slice::from_ref(&state.variables), 0.0);
            tables = select(
                &success,
                &tables,
                &[
                    self.repaired(&plan.is_finite().select(&plan, 0.0), &first, &!&success),
                    costates,
                ],
            );
            multipliers = select(&success, &multipliers, &rows);
        }
        let state = ControlState::new(sizes, tables.each_ref(), &multipliers, |k, own| {
            let [lower, upper] = strict.controls.at(&k.minimum(last));
            let controls = own.at(n..).at_least(lower).at_most(upper);
            joined(&[own.at(..n), k.greater(last).select(0.0, controls)])
        });

        let whole = Program { model: self.model(), ..program };
        let values = whole.values(&table(std::slice::from_ref(&state.variables), 0.0));
        let (nx, constraints, lam) = (sizes.states, n + sizes.width(), &state.multipliers);
        let lam_x = tabulate(count + 1, |k| {
            let own = lam.at(&k);
            own.at(n..n + nx) - k.equal(0i64).select(own.at(..nx), 0.0)
        });
        Ok(ControlSolution {
            x: state.variables.at((.., ..nx)),
            u: state.variables.at((..count, n..)),
            p: state.variables.at((0, nx..n)),
            objective: values.objective + whole.sides().penalty(&values.gaps),
            success,
            status: end.status,
            iterations: end.iterations,
            stage,
            culprit,
            index,
            lam_dynamics: lam.at((1.., ..nx)),
            lam_constraints: lam.at((..count, constraints..constraints + sizes.constraints)),
            lam_x,
            lam_u: lam.at((..count, 2 * n..constraints)),
            lam_terminal: lam.at((count, constraints..constraints + sizes.terminal)),
            state,
        })
    }
}
