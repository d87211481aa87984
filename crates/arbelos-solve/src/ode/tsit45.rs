//! The coefficients of Tsitouras's Runge-Kutta pair of orders 5 and 4.
//!
//! They have the bits of the native integrator's, so that a system is stepped by the same method
//! whether it is traced or not.

/// The number of slopes in a step. The last is the first of the next step.
pub(super) const STAGES: usize = 7;
/// The degree of the polynomial between two steps.
pub(super) const DEGREE: usize = 4;

/// A weight for each slope.
type Weights = [f64; STAGES];

/// The fraction of the step at which each slope is taken.
pub(super) const NODES: Weights = [0.0, 0.161, 0.327, 0.9, 0.9800255409045097, 1.0, 1.0];

/// For each stage, the weights that give its state. That of the last is the step's result.
pub(super) const COUPLINGS: [Weights; STAGES] = [
    [0.0; STAGES],
    stage(&[]),
    stage(&[0.335480655492357]),
    stage(&[-6.359448489975075, 4.362295432869581]),
    stage(&[-11.74888356406283, 7.495539342889836, -0.09249506636175525]),
    stage(&[-12.92096931784711, 8.159367898576159, -0.071584973281401, -0.02826905039406838]),
    [
        0.09646076681806523,
        0.01,
        0.4798896504144996,
        1.379008574103742,
        -3.290069515436081,
        2.324710524099774,
        0.0,
    ],
];

/// The weights of the result less those of the method of order 4, which estimate the error.
pub(super) const ERROR: Weights = [
    -0.001780011052225777,
    -0.0008164344596567469,
    0.007880878010261995,
    -0.1447110071732629,
    0.5823571654525552,
    -0.45808210592918697,
    0.015151515151515152,
];

/// The weights of the state within a step, for each power of the step's fraction from the first.
pub(super) const DENSE: [Weights; DEGREE] = [
    [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    [
        -2.76370619727483,
        0.1317,
        3.93029623689475,
        -12.4110771669337,
        37.509313416511,
        -27.8965262891973,
        1.5,
    ],
    [
        2.91325546182191,
        -0.2234,
        -5.9410338721315,
        30.3381886302823,
        -88.1789048947664,
        65.0918946747937,
        -4.0,
    ],
    [
        -1.05308849772902,
        0.1017,
        2.49062728565125,
        -16.5481028892449,
        47.3795219628193,
        -34.8706578614966,
        2.5,
    ],
];

/// A stage's weights from all but the first, which makes their sum the stage's node.
const fn stage(later: &[f64]) -> Weights {
    let (mut weights, mut sum, mut k) = ([0.0; STAGES], 0.0, 0);
    while k < later.len() {
        weights[k + 1] = later[k];
        sum += later[k];
        k += 1;
    }
    weights[0] = NODES[later.len() + 1] - sum;
    weights
}

#[cfg(test)]
mod tests {
    use std::array::from_fn;

    use super::*;

    /// A rooted tree, which stands for one of Butcher's order conditions.
    #[derive(Clone, Copy)]
    struct Tree {
        order: i32,
        density: f64,
        /// Its elementary weight at each stage.
        stages: Weights,
    }

    fn dot(first: &Weights, second: &Weights) -> f64 {
        first.iter().zip(second).map(|(a, b)| a * b).sum()
    }

    /// Every tree of this order, some more than once: a smaller one with another grafted on its root.
    fn trees(order: i32) -> Vec<Tree> {
        if order == 1 {
            return vec![Tree { order, density: 1.0, stages: [1.0; STAGES] }];
        }
        let mut all = Vec::new();
        for stock in (1..order).flat_map(trees) {
            all.extend(trees(order - stock.order).iter().map(|graft| Tree {
                order,
                density: stock.density / f64::from(stock.order) * graft.density * f64::from(order),
                stages: from_fn(|k| stock.stages[k] * dot(&COUPLINGS[k], &graft.stages)),
            }));
        }
        all
    }

    /// The order to which these weights give the state at a fraction of the step.
    fn order(weights: Weights, fraction: f64) -> usize {
        let holds = |tree: &Tree| {
            (dot(&weights, &tree.stages) - fraction.powi(tree.order) / tree.density).abs() < 1e-12
        };
        (1..8).take_while(|&order| trees(order).iter().all(holds)).count()
    }

    #[test]
    fn the_result_has_order_five_and_its_estimate_order_four() {
        let result = COUPLINGS[STAGES - 1];
        assert_eq!(order(result, 1.0), 5);
        assert_eq!(order(from_fn(|k| result[k] - ERROR[k]), 1.0), 4);
    }

    #[test]
    fn each_slope_is_taken_at_the_time_of_its_state() {
        for (weights, node) in COUPLINGS.iter().zip(NODES) {
            assert!((weights.iter().sum::<f64>() - node).abs() < 1e-14);
        }
    }

    #[test]
    fn the_polynomial_has_order_four_and_ends_at_the_result() {
        let at = |fraction: f64| {
            from_fn(|k| DENSE.iter().rfold(0.0, |sum, weights| (sum + weights[k]) * fraction))
        };
        for fraction in [0.1, 0.25, 0.5, 0.9] {
            assert_eq!(order(at(fraction), fraction), 4);
        }
        assert!(at(1.0).iter().zip(COUPLINGS[STAGES - 1]).all(|(a, b)| (a - b).abs() < 1e-12));
    }
}
