//! What one solve hands to the next.

use arbelos_array::tensor::Tensor;
use arbelos_array::tensor::tables::{table, tabulate};
use arbelos_array::{Dtype, carry, display_shape};
use arbelos_ir::{Result, fail};

use super::layout::{Rows, Sizes, joined};
use crate::algebra::number;

carry! {
    /// All that a warm start needs, with a row for each stage.
    pub struct ControlState {
        /// The states, the free parameters and the controls, which are zeros at the last stage.
        variables,
        /// The multipliers of the equation that gives the stage's states, of the bounds on its
        /// variables, and of its constraints.
        multipliers,
        /// 1 for a guess, which is taken as it is, and 0 for a plan, which may be repaired.
        is_guess,
    }
}

impl Sizes {
    /// The shapes of the two tables of a [`ControlState`].
    pub fn state_shapes(self) -> [[usize; 2]; 2] {
        let multipliers = self.carried() + self.width() + self.constraints.max(self.terminal);
        [self.width(), multipliers].map(|len| [self.horizon + 1, len])
    }
}

impl ControlState {
    /// This state in `f64`, if it has the problem's shapes.
    pub(super) fn checked(&self, sizes: Sizes) -> Result<ControlState> {
        let (found, wanted) =
            ([self.variables.shape()?, self.multipliers.shape()?], sizes.state_shapes());
        if found[0] != wanted[0] || found[1] != wanted[1] {
            let [a, b, c, d] = [found[0], found[1], &wanted[0], &wanted[1]].map(display_shape);
            fail!(
                Signature,
                "the state is of another problem: its shapes are {a} and {b}, not {c} and {d}"
            );
        }
        Ok(ControlState {
            variables: self.variables.cast(Dtype::F64),
            multipliers: self.multipliers.cast(Dtype::F64),
            is_guess: self.is_guess.cast(Dtype::F64).with_shape(&[]),
        })
    }

    /// From tables of the variables, the costates and the multipliers of the rows. `finish` makes
    /// the last changes to a stage's variables.
    pub(super) fn new(
        sizes: Sizes,
        [variables, costates]: [&Tensor; 2],
        rows: &Rows,
        finish: impl FnOnce(&Tensor, Tensor) -> Tensor,
    ) -> ControlState {
        let (last, width) = (sizes.horizon as i64, sizes.constraints.max(sizes.terminal));
        let [variables, multipliers] = tabulate(sizes.horizon + 1, |k| {
            let [path, terminal] = sizes.parts().map(|part| {
                let own = sizes
                    .constraints_of(part, &rows.constraints)
                    .at(k.minimum(part.count as i64 - 1));
                joined(&[own, Tensor::zeros(&[width - part.constraints])])
            });
            let bounds = sizes.variables(&rows.variables).at(&k);
            let constraints = k.less(last).select(path, terminal);
            [
                finish(&k, sizes.variables(variables).at(&k)),
                joined(&[sizes.defects(costates).at(&k), bounds, constraints]),
            ]
        });
        ControlState { variables, multipliers, is_guess: number(0.0) }
    }

    /// The tables of the costates and of the rows' multipliers, without any that is not finite.
    pub(super) fn multipliers(&self, sizes: Sizes) -> (Tensor, Rows) {
        let (n, first) = (sizes.carried(), sizes.carried() + sizes.width());
        let finite = |parts: &[Tensor]| {
            let all = table(parts, 0.0);
            all.is_finite().select(&all, 0.0)
        };
        let constraints = sizes.parts().map(|part| {
            self.multipliers
                .at((part.first..part.first + part.count, first..first + part.constraints))
        });
        let variables = finite(&[self.multipliers.at((.., n..first))]);
        (
            finite(&[self.multipliers.at((.., ..n))]),
            Rows { variables, constraints: finite(&constraints) },
        )
    }

    pub(super) fn shifted(&self, sizes: Sizes) -> ControlState {
        let (nx, n, last) = (sizes.states, sizes.carried(), sizes.horizon as i64);
        let [variables, multipliers] = tabulate(sizes.horizon + 1, |k| {
            let of_states = (&k + 1i64).minimum(last);
            let of_controls = k.less(last - 1).select(&k + 1i64, &k);
            let (variables, multipliers) = (&self.variables, &self.multipliers);
            [
                joined(&[variables.at(&of_states).at(..n), variables.at(&of_controls).at(n..)]),
                joined(&[
                    multipliers.at(&of_states).at(..n + nx),
                    // The bounds of the free parameters belong to the first stage.
                    multipliers.at(&k).at(n + nx..2 * n),
                    multipliers.at(&of_controls).at(2 * n..),
                ]),
            ]
        });
        ControlState { variables, multipliers, is_guess: self.is_guess.clone() }
    }
}
