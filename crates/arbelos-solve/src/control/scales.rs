//! The typical size of each variable, of each side and of the objective, since models come in
//! physical units. Nothing is rescaled: the tests and the barrier are stated in these terms.

use arbelos_array::carry;
use arbelos_array::tensor::Tensor;
use arbelos_array::tensor::tables::{greatest, iterate, table, tabulate};

use super::layout::{Rows, joined, largest};
use super::model::Expansion;
use super::program::{Point, Program};
use crate::algebra::number;

/// A variable is large if, held over the horizon, it moves a state by this many times its size.
const LARGE_INFLUENCE: f64 = 30.0;
/// Multipliers count in the scale of the Lagrangian once they are this many times the objective's.
const LARGE_MULTIPLIER: f64 = 100.0;

carry! {
    pub(super) struct Scales {
        /// One for each of a stage's variables.
        columns,
        sides,
        /// The most that the objective's slope gives over one variable's scale.
        gradient,
        /// The same, with its curvature.
        objective,
        /// The largest term of the Lagrangian's gradient, times its variable's scale.
        terms,
        lagrangian,
    }
}

/// The largest magnitude in each of the `len` columns of `count` rows.
fn column_maxima(count: usize, len: usize, row: impl Fn(&Tensor) -> Tensor) -> Tensor {
    tabulate(len, |column| {
        iterate(count, number(0.0), |most, k| (most.at_least(row(&k).at(&column).abs()), [])).0
    })
}

fn or_one(scale: &Tensor) -> Tensor {
    (scale.greater(0.0) & scale.is_finite()).select(scale, 1.0)
}

impl Program<'_> {
    fn magnitudes(&self, table: &Tensor) -> Tensor {
        let sizes = self.sizes;
        column_maxima(sizes.horizon + 1, sizes.width(), |k| sizes.variables(table).at(k))
    }

    /// The scale of each of a stage's variables while it is near zero. It is the least of what its
    /// bounds, its influence on the states and its cost suggest.
    pub fn units(&self, variables: &Tensor, expansion: &Expansion) -> Tensor {
        let (n, m, count) = (self.sizes.carried(), self.sizes.controls, self.sizes.horizon);
        let ([path, last], widths) = (&expansion.matrices, &self.data.half_widths);
        let sizes = self.magnitudes(variables);
        let states = sizes.at_least(widths.at_most(1.0));
        let influences: Tensor = tabulate(n + m, |column| {
            let of_stage = |k: &Tensor| {
                let of_state =
                    |row: &Tensor| path.dynamics.at(k).at(row).at(&column).abs() / states.at(row);
                let with = |most: Tensor, row| {
                    most.at_least(column.equal(&row).select(0.0, of_state(&row)))
                };
                iterate(n, number(0.0), |most, row| (with(most, row), [])).0
            };
            iterate(count, number(0.0), |sum, k| (sum + of_stage(&k), [])).0
        });
        let curvatures = column_maxima(count, n + m, |k| path.hessian.at(k).diagonal())
            .at_least(joined(&[last.hessian.at(0).diagonal().abs(), Tensor::zeros(&[m])]));
        let slopes = self.magnitudes(&expansion.gradient).at_least(&curvatures * &sizes);
        let objective = (slopes * sizes).max().at_least(1.0);
        let units =
            widths.at_most(LARGE_INFLUENCE / influences).at_most((objective / curvatures).sqrt());
        or_one(&joined(&[units.at(..n).at_most(1.0), units.at(n..)]))
    }

    pub fn scales(
        &self,
        at: &Point,
        gaps: &Tensor,
        units: &Tensor,
        expansion: &Expansion,
    ) -> Scales {
        let (sizes, sides) = (self.sizes, self.sides());
        let columns = self.magnitudes(&at.variables).at_least(units);
        let [path, last] = sizes.parts().map(|part| {
            tabulate(part.count, |k| {
                let (own, columns) =
                    (expansion.matrices[part.index].at(&k), columns.at(..part.variables));
                let curvature = (own.hessian.diagonal() * columns.square()).max_abs();
                [curvature, (own.constraints.abs() * columns).max_along(1)]
            })
        });
        let variables = sizes.repeated(&columns);
        let gradient = largest(&(&expansion.gradient * &variables));
        let objective = gradient.at_least(0.1 * greatest(&path[0]).at_least(last[0].at(0)));
        // With no cost at all, the curvature is the multipliers' alone, and vanishes with them.
        let objective = or_one(&gradient.equal(0.0).select(objective.at_least(1.0), objective));
        let rows = Rows { variables, constraints: table(&[path[1].clone(), last[1].clone()], 0.0) };
        let of_sides = or_one(&sides.pick(&rows).at_least(sides.level.abs()).at_least(gaps.abs()));
        let costates = &at.costates * sizes.repeated(&columns.at(..sizes.carried()));
        let multipliers = largest(&costates).at_least(largest(&(&at.y * &of_sides)));
        Scales {
            columns,
            sides: of_sides,
            gradient,
            terms: objective.at_least(&multipliers),
            lagrangian: objective.at_least(multipliers / LARGE_MULTIPLIER),
            objective,
        }
    }
}
