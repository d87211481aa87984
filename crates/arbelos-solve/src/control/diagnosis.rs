//! Where a solve has failed.

use arbelos_array::tensor::tables::{iterate, table, tabulate};
use arbelos_array::tensor::{Tensor, cond, select};
use arbelos_array::{Dtype, carry};

use super::layout::{Rows, Sizes};
use super::model::{Evaluation, Expansion, Matrices};
use super::program::Program;
use crate::algebra::number;
use crate::nlp::Status;

/// A defect or a violation below this, beside its size, is not what stopped a solve.
const NEGLIGIBLE: f64 = 1e-6;

/// What a failure is blamed on. A solution holds its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Culprit {
    /// The solve has not failed.
    Nothing = 0,
    /// The initial state or the guess is not finite.
    Start = 1,
    /// A component of the dynamics.
    Dynamics = 2,
    /// The cost or the residuals.
    Objective = 3,
    /// A constraint, which at the last stage is a terminal one.
    Constraint = 4,
    /// The bounds of a state.
    StateBounds = 5,
    /// The bounds of a control.
    ControlBounds = 6,
    /// The derivatives are not finite, or the gradient of the Lagrangian is not zero.
    Derivatives = 7,
}

carry! {
    /// The stage, the [`Culprit`], and the element of that.
    pub(super) struct Blame { stage, culprit, index }
}

impl Blame {
    fn new(stage: impl Into<Tensor>, culprit: Culprit, index: impl Into<Tensor>) -> Blame {
        let whole = |value: Tensor| value.cast(Dtype::I64);
        Blame {
            stage: whole(stage.into()),
            culprit: whole((culprit as i64).into()),
            index: whole(index.into()),
        }
    }
}

/// The greatest of the scores, where one that is not finite counts as infinite, and its first position.
fn worst(scores: &Tensor) -> [Tensor; 2] {
    let start = [number(-1.0), Tensor::from(0i64).cast(Dtype::I64)];
    let with = |[most, at]: [Tensor; 2], position: Tensor| {
        let score = scores.at(&position);
        let score = score.is_finite().select(&score, f64::INFINITY);
        (select(&score.greater(&most), &[score, position], &[most, at]), [])
    };
    iterate(scores.size().unwrap_or(0), start, with).0
}

/// The first stage with a derivative that is not finite, or else the one furthest from stationary.
pub(super) fn worst_stage(sizes: Sizes, expansion: &Expansion, columns: &Tensor) -> Tensor {
    let scores = sizes.parts().map(|part| {
        tabulate(part.count, |k| {
            let Matrices { dynamics, constraints, hessian } = expansion.matrices[part.index].at(&k);
            let residual = sizes.variables_of(part, &expansion.residual).at(&k);
            (residual * columns.at(..part.variables)).max_abs()
                + 0.0 * (dynamics.sum() + constraints.sum() + hessian.sum())
        })
    });
    worst(&table(&scores, 0.0))[1].clone()
}

impl Program<'_> {
    fn blame_row(&self, row: &Tensor) -> Blame {
        let (sizes, [len, _]) = (self.sizes, self.sizes.row_lens());
        let (width, n) = (sizes.width() as i64, sizes.carried() as i64);
        let (stage, column) = (row.floor_divide(width), row.remainder(width));
        let of_variable = select(
            &column.less(n),
            &Blame::new(&stage, Culprit::StateBounds, &column),
            &Blame::new(&stage, Culprit::ControlBounds, &column - n),
        );
        let (position, each, last) =
            (row - len as i64, sizes.constraints as i64, sizes.horizon as i64);
        let stage = position.less(each * last).select(position.floor_divide(each.max(1)), last);
        let of_constraint = Blame::new(&stage, Culprit::Constraint, position - &stage * each);
        select(&row.less(len as i64), &of_variable, &of_constraint)
    }

    /// The cause of a failure at `variables`. The iteration began at `guess`, and suspects `stage`.
    pub fn blame(
        &self,
        status: &Tensor,
        [guess, variables]: [&Tensor; 2],
        stage: &Tensor,
    ) -> Blame {
        let failure = || {
            let (sizes, sides) = (self.sizes, self.sides());
            let (n, width) = (sizes.carried() as i64, sizes.width() as i64);
            let Evaluation { objectives, constraints, defects } = self.evaluate(variables);
            let gaps = sides.gaps(&Rows { variables: variables.clone(), constraints });
            let states = table(&[sizes.variables(variables).at((.., ..sizes.carried()))], 1.0);
            let [start, at] = worst(&(0.0 * guess));
            let of_start = Blame::new(at.floor_divide(width), Culprit::Start, at.remainder(width));
            let [defect, at] = worst(&(defects.abs() / states.abs().at_least(1.0)));
            let of_defect =
                Blame::new(at.floor_divide(n) - 1i64, Culprit::Dynamics, at.remainder(n));
            let [violation, at] =
                worst(&(sides.violations(&gaps) / sides.level.abs().at_least(1.0) + 0.0 * gaps));
            let of_side = self.blame_row(&sides.row.at(at));
            let [objective, at] = worst(&(0.0 * table(&objectives, 0.0)));
            let is = |own: Status| status.equal(i64::from(own.code()));
            let least = is(Status::NOT_FINITE).select(f64::INFINITY, NEGLIGIBLE);
            [
                (start.greater(0.0), of_start),
                (is(Status::INFEASIBLE), of_side.clone()),
                (defect.greater_equal(&least) & defect.greater_equal(&violation), of_defect),
                (violation.greater_equal(least), of_side),
                (objective.greater(0.0), Blame::new(at, Culprit::Objective, 0i64)),
            ]
            .into_iter()
            .rfold(Blame::new(stage, Culprit::Derivatives, 0i64), |otherwise, (holds, blame)| {
                select(&holds, &blame, &otherwise)
            })
        };
        cond(&status.equal(0i64), || Blame::new(-1i64, Culprit::Nothing, 0i64), failure)
    }
}
