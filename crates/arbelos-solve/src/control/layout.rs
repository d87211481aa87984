//! Where the numbers of each stage lie in the solver's flat tables.
//!
//! A free parameter is a state that never changes. So the variables of a stage are its states, the
//! free parameters and its controls, in that order. The last stage has zeros for controls.

use arbelos_array::carry;
use arbelos_array::tensor::Tensor;
use arbelos_array::tensor::tables::{greatest, table, table_len};
use serde::{Deserialize, Serialize};

/// The dimensions of a control problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sizes {
    /// The number of steps. There is one more stage.
    pub horizon: usize,
    /// The states of a stage.
    pub states: usize,
    /// The free parameters.
    pub parameters: usize,
    /// The controls of a stage.
    pub controls: usize,
    /// The constraints of each stage but the last.
    pub constraints: usize,
    /// The constraints of the last stage.
    pub terminal: usize,
}

/// Stages that share their functions: all but the last, or the last.
#[derive(Clone, Copy)]
pub(super) struct Part {
    /// Its position in a pair that has something for each part.
    pub index: usize,
    pub first: usize,
    pub count: usize,
    pub variables: usize,
    pub constraints: usize,
    /// The length of the next state, which the last stage lacks.
    pub next: usize,
}

carry! {
    /// A number for each variable and for each constraint, either of which may have bounds.
    pub(super) struct Rows { variables, constraints }
}

/// So many arrays of one shape, from a table's elements at `offset`.
pub(super) fn view(table: &Tensor, offset: usize, shape: &[usize]) -> Tensor {
    table.at(offset..offset + shape.iter().product::<usize>()).with_shape(shape)
}

pub(super) fn zeros(len: usize) -> Tensor {
    Tensor::zeros(&[table_len(len)])
}

/// The greatest magnitude in a table.
pub(super) fn largest(table: &Tensor) -> Tensor {
    greatest(&table.abs())
}

/// Whether any element of a table of booleans is true.
pub(super) fn any(table: &Tensor) -> Tensor {
    greatest(&table.select(1.0, 0.0)).greater(0.0)
}

pub(super) fn all(table: &Tensor) -> Tensor {
    !any(&!table)
}

pub(super) fn joined(parts: &[Tensor]) -> Tensor {
    Tensor::concatenate(parts, 0)
}

impl Sizes {
    /// The states and the free parameters.
    pub(super) fn carried(self) -> usize {
        self.states + self.parameters
    }

    pub(super) fn width(self) -> usize {
        self.carried() + self.controls
    }

    pub(super) fn parts(self) -> [Part; 2] {
        let (n, Sizes { horizon, constraints, terminal, .. }) = (self.carried(), self);
        [
            Part {
                index: 0,
                first: 0,
                count: horizon,
                variables: self.width(),
                constraints,
                next: n,
            },
            Part {
                index: 1,
                first: horizon,
                count: 1,
                variables: n,
                constraints: terminal,
                next: 0,
            },
        ]
    }

    /// The lengths of the tables of [`Rows`].
    pub(super) fn row_lens(self) -> [usize; 2] {
        let constraints = self.horizon * self.constraints + self.terminal;
        [(self.horizon + 1) * self.width(), constraints].map(table_len)
    }

    /// A table of variables, with a row for each stage.
    pub(super) fn variables(self, table: &Tensor) -> Tensor {
        view(table, 0, &[self.horizon + 1, self.width()])
    }

    /// A table of defects or of their multipliers. Row 0 belongs to the initial state, and row
    /// `k + 1` to the dynamics of stage `k`.
    pub(super) fn defects(self, table: &Tensor) -> Tensor {
        view(table, 0, &[self.horizon + 1, self.carried()])
    }

    /// A part's rows of a table of variables.
    pub(super) fn variables_of(self, part: Part, table: &Tensor) -> Tensor {
        view(table, part.first * self.width(), &[part.count, part.variables])
    }

    /// A part's rows of a table of constraints.
    pub(super) fn constraints_of(self, part: Part, table: &Tensor) -> Tensor {
        view(table, part.first * self.constraints, &[part.count, part.constraints])
    }

    /// A table of variables, from the rows of both parts.
    pub(super) fn table_of(self, path: &Tensor, last: &Tensor) -> Tensor {
        table(&[path.clone(), last.clone(), Tensor::zeros(&[self.controls])], 0.0)
    }

    /// A table in which every stage has this row, padded with ones.
    pub(super) fn repeated(self, row: &Tensor) -> Tensor {
        let shape = row.size().map(|len| [self.horizon + 1, len]);
        shape.map(|shape| table(&[row.broadcast_to(&shape)], 1.0)).into()
    }
}
