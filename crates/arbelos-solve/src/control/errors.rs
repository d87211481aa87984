//! How far a point is from meeting the optimality conditions.

use arbelos_array::tensor::Tensor;
use arbelos_array::tensor::tables::greatest;

use super::layout::{all, largest};
use super::model::Expansion;
use super::newton::Prices;
use super::program::{Point, Program, Values};
use super::scales::Scales;

/// The tolerance is relative below a scale of 1 and above this one, and absolute between them.
const LARGE_SCALE: f64 = 100.0;
/// No error has to be smaller than so many roundings of its scale, or of its terms.
const ROUNDINGS: f64 = 64.0;
pub(super) const OFFSET_ROUNDINGS: f64 = 8.0;

/// Each is relative to its scale, but for the products of complementarity.
pub(super) struct Errors {
    /// Of the Lagrangian's gradient in the variables.
    pub stationarity: Tensor,
    /// The same, with the slacks and excesses.
    pub dual: Tensor,
    /// Of the dynamics.
    pub defect: Tensor,
    /// The same, with the equations of the sides.
    pub primal: Tensor,
    /// Of the bounds themselves.
    pub violation: Tensor,
    pub least_product: Tensor,
    pub greatest_product: Tensor,
    /// The greatest product that is within the tolerance.
    pub allowed_product: Tensor,
    /// Whether these hold to the tolerance: the bounds, the primal and dual equations, and everything.
    pub is_within_bounds: Tensor,
    is_settled: Tensor,
    pub is_optimal: Tensor,
}

impl Errors {
    /// The error of the problem with the barrier `mu`, in units of the objective.
    pub fn of_barrier(&self, mu: &Tensor, scales: &Scales) -> Tensor {
        let spread = (&self.greatest_product - mu).at_least(mu - &self.least_product);
        self.is_settled
            .select(0.0, self.dual.at_least(&self.primal) * &scales.lagrangian)
            .at_least(spread)
    }
}

impl Program<'_> {
    /// The error that is allowed in a quantity of this scale, which comes from numbers of that magnitude.
    fn allowed(&self, scale: &Tensor, magnitude: &Tensor) -> Tensor {
        let reference = scale.at_most(1.0).at_least(scale * (1.0 / LARGE_SCALE));
        let rounded = (ROUNDINGS * scale).at_least(OFFSET_ROUNDINGS * magnitude);
        (&self.data.tolerance * reference).at_least(Tensor::epsilon() * rounded)
    }

    /// A product moves the variables that cost least, so a large objective is no reason to allow more.
    pub fn allowed_product(&self, scales: &Scales) -> Tensor {
        let rounding = ROUNDINGS * Tensor::epsilon() * &scales.lagrangian;
        (&self.data.tolerance * scales.lagrangian.at_most(1.0)).at_least(rounding)
    }

    pub fn errors(
        &self,
        (at, values): (&Point, &Values),
        expansion: &Expansion,
        scales: &Scales,
        prices: &Prices,
    ) -> Errors {
        let (sizes, sides) = (self.sizes, self.sides());
        let states = sizes.repeated(&scales.columns.at(..sizes.carried()));
        let stationarity =
            largest(&(&expansion.residual * sizes.repeated(&scales.columns))) / &scales.lagrangian;
        let (per_side, of_excess) = (1.0 / &scales.sides, &prices.excess + &sides.l2 * &at.excess);
        let least = &scales.objective * &per_side;
        let of_excess = (&of_excess - &at.y - &at.v) / of_excess.at_least(&at.v).at_least(&least);
        let of_slack =
            (&prices.slack + &at.y - &at.z) / at.z.at_least(&prices.slack).at_least(least);
        let of_sides = sides.is_elastic.select(of_excess.abs(), 0.0).at_least(of_slack.abs());
        let dual = stationarity.maximum(greatest(&sides.is_on.select(of_sides, 0.0)));

        let (misses, violations) =
            (self.misses(&values.gaps, at).abs(), sides.violations(&values.gaps));
        let defect = largest(&(&values.defects / &states));
        let products =
            [&at.slack * &at.z, sides.is_elastic.select(&at.excess * &at.v, &at.slack * &at.z)];
        let greatest_product =
            greatest(&sides.is_on.select(products[0].at_least(&products[1]), 0.0));

        let (allowed, allowed_product) =
            (self.allowed(&scales.sides, &scales.magnitudes.sides), self.allowed_product(scales));
        let is_within_bounds = all(&violations.less_equal(&allowed));
        let (n, magnitudes) = (sizes.carried(), &scales.magnitudes);
        let of_defects = self.allowed(&states, &sizes.repeated(&magnitudes.columns.at(..n)));
        let is_settled = all(&misses.less_equal(allowed))
            & all(&values.defects.abs().less_equal(of_defects))
            & (&dual * &scales.lagrangian)
                .less_equal(self.allowed(&scales.lagrangian, &magnitudes.lagrangian));
        let is_optimal =
            &is_settled & &is_within_bounds & greatest_product.less_equal(&allowed_product);
        Errors {
            stationarity,
            dual,
            primal: defect.maximum(greatest(&(misses * &per_side))),
            defect,
            violation: greatest(&(violations * per_side)),
            least_product: -greatest(
                &-sides.is_on.select(products[0].at_most(&products[1]), f64::INFINITY),
            ),
            greatest_product,
            allowed_product,
            is_within_bounds,
            is_settled,
            is_optimal,
        }
    }
}
