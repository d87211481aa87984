//! Newton's direction. The unknowns of the sides are eliminated, which leaves a weight and a slope
//! for each row of the Riccati system.

use arbelos_array::carry;
use arbelos_array::tensor::tables::greatest;
use arbelos_array::tensor::{Tensor, Threshold};

use super::bounds::Sides;
use super::layout::Rows;
use super::program::{Point, Program};
use super::riccati::{Factors, Solved, System};
use super::scales::Scales;

/// The greatest weight of an elastic side, in its scales. The recursion loses this many times the
/// rounding error. The cap regularises the multipliers, and the next step refines this one.
const MAX_WEIGHT: Threshold = Threshold(1e11, 1e4);

/// What a unit of each side's excess and of its slack costs.
pub(super) struct Prices {
    pub excess: Tensor,
    pub slack: Tensor,
}

impl Prices {
    /// Those of sides of these scales, where exceeding one by its scale costs `price`.
    pub fn new(sides: &Sides, price: &Tensor, scales: &Tensor) -> Prices {
        let excess = sides.is_soft.select(&sides.l1, price / scales);
        Prices { slack: sides.is_equality.select(&excess, 0.0), excess }
    }
}

carry! {
    /// What a step should remove, and what it should make of the products `s z` and `e v`.
    pub(super) struct Targets { misses, defects, slack_product, excess_product }

    /// The change of each unknown, and the fractions of it at which a primal and a dual one reach zero.
    pub(super) struct Direction { change: Point, primal_limit, dual_limit }
}

/// How far each side's gap gives way to a unit of its multiplier.
pub(super) struct Compliance {
    of_slack: Tensor,
    of_excess: Tensor,
    /// The reciprocal of the whole.
    pub weights: Tensor,
}

/// The compliance that the cap on the weights adds to each side.
pub(super) fn regularisation(scales: &Scales) -> Tensor {
    scales.sides.square() * (1.0 / (&scales.lagrangian * MAX_WEIGHT))
}

impl Compliance {
    pub fn new(sides: &Sides, at: &Point, scales: &Scales) -> Compliance {
        let of_slack = &at.slack / &at.z;
        let of_excess = sides.is_elastic.select(&at.excess / (&sides.l2 * &at.excess + &at.v), 0.0);
        let whole = &of_slack + sides.is_elastic.select(&of_excess + regularisation(scales), 0.0);
        Compliance { weights: sides.is_on.select(1.0 / whole, 0.0), of_slack, of_excess }
    }
}

/// A factorised system, with the weights of its sides.
pub(super) struct Linear<'l> {
    pub program: &'l Program<'l>,
    pub system: &'l System<'l>,
    pub factors: &'l Factors,
    pub weights: &'l Tensor,
}

impl Linear<'_> {
    /// The changes of the variables, the costates and `y`, where `dy = −pushes − weights · dgaps`.
    pub fn solve(&self, residual: &Tensor, defects: &Tensor, pushes: &Tensor) -> [Tensor; 3] {
        let sides = self.program.sides();
        let slopes = sides.spread(self.program.sizes, &(&sides.sign * pushes));
        let slopes = Rows { variables: slopes.variables + residual, ..slopes };
        let Solved { rows, costates } = self.system.solve(self.factors, &slopes, defects);
        let y = sides.is_on.select(-(pushes + self.weights * &sides.sign * sides.pick(&rows)), 0.0);
        [rows.variables, costates, y]
    }
}

pub(super) struct Newton<'n> {
    pub linear: Linear<'n>,
    pub at: &'n Point,
    pub compliance: &'n Compliance,
    pub prices: &'n Prices,
    /// The gradient of the Lagrangian.
    pub residual: &'n Tensor,
}

impl Newton<'_> {
    pub fn direction(&self, targets: &Targets) -> Direction {
        let (at, sides) = (self.at, self.linear.program.sides());
        let Compliance { of_slack, of_excess, weights } = self.compliance;
        let (per_slack, per_excess) = (1.0 / &at.slack, 1.0 / &at.excess);
        let ideal_z = &targets.slack_product * &per_slack;
        let ideal_v = &targets.excess_product * &per_excess;
        let on_slack = &ideal_z - &self.prices.slack - &at.y;
        let on_excess = &ideal_v + &at.y - &self.prices.excess - &sides.l2 * &at.excess;
        let pushes = weights * (&targets.misses + of_excess * &on_excess - of_slack * &on_slack);
        let [variables, costates, y] = self.linear.solve(self.residual, &targets.defects, &pushes);

        let slack = sides.is_on.select(of_slack * (on_slack - &y), 0.0);
        let excess = of_excess * (on_excess + &y);
        let (slack_rate, excess_rate) = (&slack * per_slack, &excess * per_excess);
        let z = sides.is_on.select(ideal_z - &at.z - &at.z * &slack_rate, 0.0);
        let v = sides.is_elastic.select(ideal_v - &at.v - &at.v * &excess_rate, 0.0);
        let limit =
            |first: Tensor, second: Tensor| 1.0 / greatest(&-first.at_most(second)).at_least(1e-3);
        Direction {
            primal_limit: limit(slack_rate, excess_rate),
            dual_limit: limit(&z / &at.z, &v / &at.v),
            change: Point { variables, costates, slack, excess, y, z, v },
        }
    }
}
