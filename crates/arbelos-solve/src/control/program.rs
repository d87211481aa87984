//! The problem as the iteration sees it, and a point of that iteration.
//!
//! A side with the gap `c` is the equation `c + e − s = 0`, in a slack `s > 0` and an excess `e > 0`
//! that costs `π e + l2 e²/2`. A strict side has no excess, and the slack of an equality costs `π s`.

use arbelos_array::carry;
use arbelos_array::tensor::Tensor;

use super::bounds::Sides;
use super::layout::{Rows, Sizes};
use super::model::{Evaluation, Expansion, Hessian, Matrices, Model, Multipliers};
use super::riccati::System;

carry! {
    /// The numbers of a problem, other than the parameters of its model.
    pub(super) struct Data {
        sides: Sides,
        /// The first stage's states and parameters, where they are fixed.
        start,
        is_fixed,
        /// For each of a stage's variables, half the narrowest width of its bounds.
        half_widths,
        tolerance,
        max_iterations,
    }

    /// The unknowns. `y` is the multiplier of a side's equation, `z` of `s > 0` and `v` of `e > 0`.
    pub(super) struct Point { variables, costates, slack, excess, y, z, v }

    pub(super) struct Values { objective, gaps, defects }
}

pub(super) struct Program<'p> {
    pub sizes: Sizes,
    pub model: Model<'p>,
    pub data: Data,
    /// So many of the first stage's variables are fixed, whatever the data.
    pub given: usize,
}

impl Program<'_> {
    pub fn sides(&self) -> &Sides {
        &self.data.sides
    }

    pub fn evaluate(&self, variables: &Tensor) -> Evaluation {
        let miss = &self.data.start - variables.at(..self.sizes.carried());
        self.model.evaluate(self.sizes, variables, self.data.is_fixed.select(miss, 0.0))
    }

    pub fn values(&self, variables: &Tensor) -> Values {
        let Evaluation { objectives: [path, last], constraints, defects } =
            self.evaluate(variables);
        let gaps = self.sides().gaps(&Rows { variables: variables.clone(), constraints });
        Values { objective: path.sum() + last.sum(), gaps, defects }
    }

    /// The gradients of the objective and of the Lagrangian.
    pub fn slopes(&self, variables: &Tensor, costates: &Tensor, y: &Tensor) -> [Tensor; 2] {
        let rows = &self.sides().multipliers(self.sizes, y);
        self.model.slopes(self.sizes, variables, &Multipliers { costates, rows })
    }

    pub fn expand(&self, at: &Point, kind: Hessian) -> Expansion {
        let rows = &self.sides().multipliers(self.sizes, &at.y);
        self.model.expand(
            self.sizes,
            &at.variables,
            &Multipliers { costates: &at.costates, rows },
            kind,
        )
    }

    pub fn system<'s>(&'s self, matrices: &'s [Matrices; 2]) -> System<'s> {
        System { sizes: self.sizes, matrices, is_fixed: &self.data.is_fixed, given: self.given }
    }

    /// What is left of each side's equation.
    pub fn misses(&self, gaps: &Tensor, at: &Point) -> Tensor {
        let sides = self.sides();
        sides.is_on.select(sides.is_elastic.select(gaps + &at.excess, gaps) - &at.slack, 0.0)
    }
}
