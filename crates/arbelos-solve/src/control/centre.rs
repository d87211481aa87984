//! Slacks, excesses and multipliers near the central path, for given variables.

use arbelos_array::carry;
use arbelos_array::tensor::{Tensor, select};

use super::newton::Prices;
use super::program::{Point, Program, Values};
use super::scales::Scales;

/// A side with no known multiplier begins this many times closer than the barrier would put it.
const CLOSENESS: f64 = 3.0;

carry! {
    /// The unknowns of the sides.
    struct Unknowns { slack, excess, y, z, v }
}

/// The point of the central path that meets each elastic side's equation at these gaps.
fn exact(gaps: &Tensor, mu: &Tensor, price: &Tensor, is_equality: &Tensor) -> Unknowns {
    let (half, least) = (0.5 * gaps.abs(), mu / is_equality.select(2.0 * price, price));
    let beyond = (half.square() + least.square()).sqrt() + half;
    let (large, small) = (&least + &beyond, &least + &least * (&least / beyond.at_least(&least)));
    let holds = gaps.greater(0.0);
    let (slack, excess) = (holds.select(&large, &small), holds.select(small, large));
    let (z, v) = (mu / &slack, mu / &excess);
    Unknowns { y: is_equality.select(0.5 * (&z - &v), &z), slack, excess, z, v }
}

pub(super) struct Centring<'c> {
    pub scales: &'c Scales,
    pub prices: &'c Prices,
    pub barrier: &'c Tensor,
    /// Whether the search has failed. The multipliers are then dropped, and each excess takes up the
    /// violation of its side, so that the next steps minimise that violation.
    pub is_restoring: &'c Tensor,
}

impl Program<'_> {
    /// A point like `at`, whose sides have these gaps, with the values there. Its variables are moved
    /// off their strict sides.
    pub fn centre(&self, at: &Point, gaps: &Tensor, how: &Centring) -> (Point, Values) {
        let Centring { scales, prices, barrier: mu, is_restoring } = *how;
        let (sides, known) = (self.sides(), is_restoring.select(0.0, &at.y));
        let typical = CLOSENESS * (mu * &scales.objective).sqrt() / &scales.sides;
        let distance =
            (mu / known.at_least(typical)).at_least(8.0 * Tensor::epsilon() * sides.level.abs());
        let distance = is_restoring
            .select(8.0 * Tensor::epsilon() * scales.sides.at_least(sides.level.abs()), distance);
        let is_strict = &sides.is_on & !&sides.is_elastic;
        let distance = is_strict.select(distance.at_most(&sides.room), distance);
        let pushes = is_strict.select(&sides.sign * (&distance - gaps).at_least(0.0), 0.0);
        let variables = &at.variables + sides.spread(self.sizes, &pushes).variables;
        let values = self.values(&variables);

        let gaps = &values.gaps;
        let price = &prices.excess + &sides.l2 * (-gaps).at_least(0.0) + (&sides.l2 * mu).sqrt();
        let slack = gaps.at_least(&distance);
        let z = known.at_least(mu / &slack);
        let z = sides.is_elastic.select(z.at_most(0.9 * &price), z);
        let y = sides.is_equality.select(&known, &z);
        let z = sides.is_equality.select(&price + &y, z);
        let v = &price - &y;
        let near =
            Unknowns { slack: sides.is_equality.select(mu / &z, slack), excess: mu / &v, y, z, v };
        let is_exceeded = &sides.is_soft & (gaps.less(-distance) | known.greater(0.9 * &price));
        let is_exact = &sides.is_elastic & (is_exceeded | is_restoring);
        let own = select(&is_exact, &exact(gaps, mu, &price, &sides.is_equality), &near);
        let point = Point {
            variables,
            costates: is_restoring.select(0.0, &at.costates),
            slack: sides.is_on.select(own.slack, 1.0),
            excess: sides.is_elastic.select(own.excess, 1.0),
            y: sides.is_on.select(own.y, 0.0),
            z: sides.is_on.select(own.z, 1.0),
            v: sides.is_elastic.select(own.v, 1.0),
        };
        (point, values)
    }
}
