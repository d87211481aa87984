//! The typical change of each variable, of each side and of the objective, since models come in
//! physical units. Nothing is rescaled: the tests and the barrier are stated in these terms.
//!
//! A variable's magnitude is a poor guide, since its origin may be far away, as that of a kelvin or of
//! a map's grid is. So its scale is its spread over the horizon, and its magnitude bounds the rounding.

use arbelos_array::carry;
use arbelos_array::tensor::tables::{greatest, iterate, table, tabulate};
use arbelos_array::tensor::{Tensor, Threshold};

use super::layout::{Rows, joined, largest};
use super::model::Expansion;
use super::program::{Point, Program, Values};
use crate::algebra::number;

/// A variable is large if, held over the horizon, it moves a state by this many times its scale.
const LARGE_INFLUENCE: f64 = 30.0;
/// Multipliers count in the scale of the Lagrangian once they are this many times the objective's.
const LARGE_MULTIPLIER: f64 = 100.0;
/// No variable's scale is below this share of its magnitude.
const MIN_SHARE: Threshold = Threshold(1e-8, 1e-4);
/// The share for a state of which nothing else is known.
const BLIND_SHARE: f64 = 1e-4;

carry! {
    pub(super) struct Scales {
        /// One for each of a stage's variables.
        columns,
        sides,
        /// The most that the objective's slope gives over one variable's scale.
        gradient,
        /// The same, with its curvature.
        objective,
        /// The same, with the multipliers.
        lagrangian,
        magnitudes: Magnitudes,
    }

    /// The sizes of the numbers whose rounding limits each test.
    pub(super) struct Magnitudes { columns, sides, lagrangian }
}

/// The greatest magnitude and the spread in each of the `len` columns of `count` rows.
fn extents(count: usize, len: usize, row: impl Fn(&Tensor) -> Tensor) -> [Tensor; 2] {
    if len == 0 {
        return [Tensor::zeros(&[0]), Tensor::zeros(&[0])];
    }
    tabulate(len, |column| {
        let widened = |[low, high]: [Tensor; 2], k: Tensor| {
            let value = row(&k).at(&column);
            ([low.at_most(&value), high.at_least(value)], [])
        };
        let ([low, high], []) =
            iterate(count, [f64::INFINITY, -f64::INFINITY].map(number), widened);
        [high.at_least(-&low), high - low]
    })
}

fn or_one(scale: &Tensor) -> Tensor {
    (scale.greater(0.0) & scale.is_finite()).select(scale, 1.0)
}

impl Program<'_> {
    fn extents(&self, variables: &Tensor) -> [Tensor; 2] {
        let (sizes, last) = (self.sizes, self.sizes.horizon as i64);
        let (n, rows) = (sizes.carried(), sizes.variables(variables));
        let states = extents(sizes.horizon + 1, n, |k| rows.at(k).at(..n));
        let controls = extents(last as usize, sizes.controls, |k| rows.at(k).at(n..));
        [0, 1].map(|j| joined(&[states[j].clone(), controls[j].clone()]))
    }

    /// For each variable, the sum over the stages of its greatest effect on another state, in these units.
    fn influences(&self, dynamics: &Tensor, units: &Tensor) -> Tensor {
        tabulate(self.sizes.width(), |column| {
            let of_stage = |k: &Tensor| {
                let with = |most: Tensor, row: Tensor| {
                    let effect = dynamics.at(k).at(&row).at(&column).abs() / units.at(&row);
                    (most.at_least(column.equal(&row).select(0.0, effect)), [])
                };
                iterate(self.sizes.carried(), number(0.0), with).0
            };
            iterate(self.sizes.horizon, number(0.0), |sum, k| (sum + of_stage(&k), [])).0
        })
    }

    /// The least scale of each of a stage's variables, from what the first point shows.
    pub fn units(&self, variables: &Tensor, values: &Values, expansion: &Expansion) -> Tensor {
        let (sizes, [path, last]) = (self.sizes, &expansion.matrices);
        let (n, count) = (sizes.carried(), sizes.horizon);
        let padded = |states: Tensor| joined(&[states, Tensor::zeros(&[sizes.controls])]);
        let [magnitudes, spreads] = self.extents(variables);
        let [slopes, _] = self.extents(&expansion.gradient);
        let [curvatures, _] = extents(count, sizes.width(), |k| path.hessian.at(k).diagonal());
        let curvatures = curvatures.at_least(padded(last.hessian.at(0).diagonal().abs()));
        let [defects, _] = extents(count + 1, n, |k| sizes.defects(&values.defects).at(k));
        let drifts = padded(defects);

        // A variable may move as far as its cost pulls it, or as its defects add up to.
        let moves: Tensor = tabulate(sizes.width(), |j| {
            let (magnitude, curvature) = (magnitudes.at(&j), curvatures.at(&j));
            let blind = spreads.at(&j).greater(0.0).select(0.0, BLIND_SHARE * &magnitude);
            let unpulled = j.less(sizes.states as i64).select(blind, f64::INFINITY);
            let pull = (slopes.at(&j) / &curvature).at_least(1.0 / curvature.sqrt());
            let reach = curvature
                .greater(0.0)
                .select(pull, unpulled)
                .at_least(count as f64 * drifts.at(&j));
            let reach = reach.at_most(self.data.half_widths.at(&j)).at_least(1.0);
            magnitude.at_most(reach).at_least(spreads.at(&j))
        });
        let objective = greatest(&(slopes.at_least(&curvatures * &moves) * &moves)).at_least(1.0);
        let widths = &self.data.half_widths;
        let influences = self.influences(&path.dynamics, &moves.at_least(widths.at_most(1.0)));
        // Near zero it has the least scale that its bounds, its influence and its cost suggest.
        tabulate(sizes.width(), |j| {
            let unit = widths.at(&j).at_most(LARGE_INFLUENCE / influences.at(&j));
            let unit = unit.at_most((&objective / curvatures.at(&j)).sqrt());
            or_one(&j.less(n as i64).select(unit.at_most(1.0), &unit)).at_least(moves.at(&j))
        })
    }

    pub fn scales(
        &self,
        at: &Point,
        gaps: &Tensor,
        units: &Tensor,
        expansion: &Expansion,
    ) -> Scales {
        let (sizes, sides) = (self.sizes, self.sides());
        let [magnitudes, spreads] = self.extents(&at.variables);
        let columns: Tensor = tabulate(sizes.width(), |j| {
            let (magnitude, least) = (magnitudes.at(&j), units.at(&j).at_least(spreads.at(&j)));
            least.at_least(magnitude.at_most(1.0)).at_least(magnitude * MIN_SHARE)
        });
        // For a size of each variable: the most that a curvature gives, and the size of each constraint.
        let of_sizes = |own: &Tensor| {
            let [path, last] = sizes.parts().map(|part| {
                tabulate(part.count, |k| {
                    let matrices = expansion.matrices[part.index].at(&k);
                    let with = |most: Tensor, j: Tensor| {
                        let curvature = matrices.hessian.at(&j).at(&j).abs();
                        (most.at_least(curvature * columns.at(&j) * own.at(&j)), [])
                    };
                    let constraints =
                        (matrices.constraints.abs() * own.at(..part.variables)).max_along(1);
                    [iterate(part.variables, number(0.0), with).0, constraints]
                })
            });
            let constraints = table(&[path[1].clone(), last[1].clone()], 0.0);
            let of_sides = sides.pick(&Rows { variables: sizes.repeated(own), constraints });
            [greatest(&path[0]).at_least(last[0].at(0)), of_sides]
        };
        let ([curvature, of_sides], rounded) = (of_sizes(&columns), of_sizes(&magnitudes));
        let gradient = largest(&(&expansion.gradient * sizes.repeated(&columns)));
        let objective = gradient.at_least(0.1 * curvature);
        // With no cost at all, the curvature is the multipliers' alone, and vanishes with them.
        let objective = or_one(&gradient.equal(0.0).select(objective.at_least(1.0), objective));
        let of_sides = or_one(&of_sides.at_least(gaps.abs()));
        let costates = &at.costates * sizes.repeated(&columns.at(..sizes.carried()));
        let multipliers = largest(&costates).at_least(largest(&(&at.y * &of_sides)));
        let magnitudes = Magnitudes {
            columns: magnitudes,
            sides: rounded[1].at_least(sides.level.abs()),
            lagrangian: rounded[0].at_least(8.0 * &multipliers),
        };
        Scales {
            columns,
            sides: of_sides,
            gradient,
            lagrangian: objective.at_least(multipliers / LARGE_MULTIPLIER),
            objective,
            magnitudes,
        }
    }
}
