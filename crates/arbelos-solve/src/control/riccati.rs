//! The linear system of a step, solved stage by stage.
//!
//! It is that of the quadratic program that minimises `½ dwᵀ (H + Jᵀ W J) dw + qᵀ J dw` subject to the
//! linearised dynamics. `J` is the Jacobian of the rows, `W` their weights and `q` their slopes.

use arbelos_array::tensor::tables::{iterate, mapped, table, with_row};
use arbelos_array::tensor::{NewAxis, Tensor, while_loop};
use arbelos_array::{MAX_UNROLLED, carry};

use super::layout::{Part, Rows, Sizes, joined, view, zeros};
use super::model::Matrices;
use crate::algebra::number;

/// An elimination of up to this many pivots is written out.
const MAX_UNROLLED_PIVOTS: usize = 6;

pub(super) struct System<'s> {
    pub sizes: Sizes,
    pub matrices: &'s [Matrices; 2],
    /// Which of the first stage's states and parameters are given.
    pub is_fixed: &'s Tensor,
    /// So many of those, from the first, are known to be given.
    pub given: usize,
}

carry! {
    /// With `L Lᵀ` the block of the controls and `S` that of the controls and the states, each table
    /// runs from the last stage to the first.
    pub(super) struct Factors {
        /// The Hessian `P` of the cost to go, which the last stage has too.
        hessians,
        /// `L⁻¹ S`.
        couplings,
        /// `L⁻¹`.
        inverses,
        /// `L⁻¹` for the free part of the first stage's `P`.
        first_inverse,
        /// What was added to the diagonal, in units of its scale.
        shift,
        is_positive,
    }

    pub(super) struct Solved { rows: Rows, costates }

    struct Elimination { rows, is_positive }
}

/// `L⁻¹` for a matrix `L Lᵀ` of `count` rows, and whether that is positive definite.
fn inverse_factor(count: usize, matrix: Tensor) -> [Tensor; 2] {
    let rows = Tensor::concatenate(&[matrix, Tensor::eye(count)], 1);
    let positions = Tensor::arange(count).at((.., NewAxis));
    let least = rows.diagonal().abs() * (4.0 * Tensor::epsilon());
    let step = |so_far: Elimination, j: Tensor| {
        let pivot = so_far.rows.at((&j, &j));
        let row = so_far.rows.at(&j) * (1.0 / pivot.sqrt());
        let reduced = &so_far.rows - row.at((..count, NewAxis)) * &row;
        Elimination {
            rows: positions
                .greater(&j)
                .select(reduced, positions.equal(&j).select(row, so_far.rows)),
            is_positive: so_far.is_positive & pivot.greater(least.at(&j)),
        }
    };
    let start = Elimination { rows, is_positive: true.into() };
    let end = match count <= MAX_UNROLLED_PIVOTS {
        true => (0..count as i64).map(Tensor::from).fold(start, step),
        false => iterate(count, start, |so_far, j| (step(so_far, j), [])).0,
    };
    [end.rows.at((.., count..)), end.is_positive]
}

/// `Aᵀ P A`.
fn congruent(sizes: Sizes, p: &Tensor, a: &Tensor) -> Tensor {
    let product = |left: &Tensor, right: &Tensor| {
        // The routine for large products would take its small factors apart into scalars.
        match sizes.carried().pow(2) <= MAX_UNROLLED && sizes.width().pow(2) > MAX_UNROLLED {
            true => (left.at((.., .., NewAxis)) * right.at((.., NewAxis))).sum_along(0),
            false => left.t().times(right),
        }
    };
    product(a, &product(&p.t(), a))
}

fn on_diagonal(len: usize) -> Tensor {
    let positions = Tensor::arange(len);
    positions.at((.., NewAxis)).equal(&positions)
}

impl System<'_> {
    fn free(&self) -> usize {
        self.sizes.carried().saturating_sub(self.given)
    }

    /// `H + Jᵀ W J` of one stage.
    fn curvature(&self, part: Part, k: &Tensor, weights: &Rows, shifts: &Tensor) -> Tensor {
        let Matrices { constraints, hessian, .. } = self.matrices[part.index].at(k);
        let own =
            self.sizes.variables_of(part, &weights.variables).at(k) + shifts.at(..part.variables);
        let hessian = if part.count == 1 { mapped(&hessian) } else { hessian };
        let hessian = on_diagonal(part.variables).select(&hessian + own, hessian);
        if part.constraints == 0 {
            return hessian;
        }
        let weights = self.sizes.constraints_of(part, &weights.constraints).at(k);
        hessian + constraints.t().times(weights.at((.., NewAxis)) * &constraints)
    }

    /// `P` at the stage that is so many before the last.
    fn hessian(&self, factors: &Factors, back: &Tensor) -> Tensor {
        let n = self.sizes.carried();
        view(&factors.hessians, 0, &[self.sizes.horizon + 1, n, n]).at(back)
    }

    /// Writes over the tables of `old`.
    fn attempt(&self, old: Factors, weights: &Rows, shifts: &Tensor) -> Factors {
        let (n, m, [path, last]) = (self.sizes.carried(), self.sizes.controls, self.sizes.parts());
        let (count, start) = (path.count, Factors { is_positive: true.into(), ..old });
        let terminal = self.curvature(last, &0i64.into(), weights, shifts);
        let hessians = with_row(&start.hessians, count + 1, &0i64.into(), &terminal);
        let (end, []) = iterate(count, Factors { hessians, ..start }, |so_far, back| {
            let k = Tensor::from(count as i64 - 1) - &back;
            let a = self.matrices[0].dynamics.at(&k);
            let ahead = congruent(self.sizes, &self.hessian(&so_far, &back), &a);
            let whole = self.curvature(path, &k, weights, shifts) + ahead;
            let [inverse, is_positive] = inverse_factor(m, whole.at((n.., n..)));
            let coupling = inverse.times(mapped(&whole.at((n.., ..n))));
            let own = mapped(&whole.at((..n, ..n)));
            // Rounding would make it drift from symmetry, at the rate of the unstable modes.
            let hessian = 0.5 * (&own + own.t()) - coupling.t().times(&coupling);
            let next = Factors {
                hessians: with_row(&so_far.hessians, count + 1, &(&back + 1i64), &hessian),
                couplings: with_row(&so_far.couplings, count, &back, &coupling),
                inverses: with_row(&so_far.inverses, count, &back, &inverse),
                is_positive: &so_far.is_positive & is_positive,
                ..so_far
            };
            (next, [])
        });
        let (free, is_free) = (self.free(), !self.is_fixed.at(self.given..));
        let block = self.hessian(&end, &(count as i64).into()).at((self.given.., self.given..));
        let block = (is_free.at((.., NewAxis)) & &is_free).select(block, Tensor::eye(free));
        let [inverse, is_positive] = inverse_factor(free, block);
        Factors {
            first_inverse: table(&[inverse], 0.0),
            is_positive: &end.is_positive & is_positive,
            ..end
        }
    }

    /// Adds `shift * scales` to the diagonal of each stage, first with `first` and then with what
    /// `next` makes of the shift, until the system has a minimum or the shift would pass `limit`.
    pub fn factor(
        &self,
        weights: &Rows,
        scales: &Tensor,
        [first, limit]: [Tensor; 2],
        next: impl Fn(&Tensor) -> Tensor,
    ) -> Factors {
        let (n, m, count) = (self.sizes.carried(), self.sizes.controls, self.sizes.horizon);
        let blank = Factors {
            hessians: zeros((count + 1) * n * n),
            couplings: zeros(count * m * n),
            inverses: zeros(count * m * m),

            first_inverse: zeros(self.free().pow(2)),
            shift: number(-1.0),
            is_positive: false.into(),
        };
        while_loop(
            blank,
            None,
            |last| !last.is_positive & last.shift.less(limit),
            |last| {
                let shift = last.shift.less(0.0).select(&first, next(&last.shift));
                let shifts = &shift * scales;
                self.attempt(Factors { shift, ..last }, weights, &shifts)
            },
        )
    }

    fn slope(&self, part: Part, k: &Tensor, slopes: &Rows) -> Tensor {
        let own = self.sizes.variables_of(part, &slopes.variables).at(k);
        if part.constraints == 0 {
            return own;
        }
        let constraints = self.sizes.constraints_of(part, &slopes.constraints).at(k);
        own + constraints.times(self.matrices[part.index].constraints.at(k))
    }

    /// The changes of the rows and of the costates that close these defects.
    pub fn solve(&self, factors: &Factors, slopes: &Rows, defects: &Tensor) -> Solved {
        let (n, m, [path, last]) = (self.sizes.carried(), self.sizes.controls, self.sizes.parts());
        let (count, defects, zero) = (path.count, self.sizes.defects(defects), Tensor::from(0i64));
        let reversed = |k: &Tensor| Tensor::from(count as i64 - 1) - k;
        let factors_at = |back: &Tensor| {
            let of = |all, columns| view(all, 0, &[count, m, columns]).at(back);
            [self.hessian(factors, back), of(&factors.couplings, n), of(&factors.inverses, m)]
        };
        let (pull, [pulls, pushes]) =
            iterate(count, self.slope(last, &zero, slopes), |pull, back| {
                let (k, [ahead, coupling, inverse]) = (reversed(&back), factors_at(&back));
                let costate = defects.at(&k + 1i64).times(ahead) + &pull;
                let whole =
                    self.slope(path, &k, slopes) + costate.times(self.matrices[0].dynamics.at(&k));
                let push = inverse.times(whole.at(n..));
                (whole.at(..n) - push.times(coupling), [pull, push])
            });

        let (first, given) =
            (mapped(&self.hessian(factors, &(count as i64).into())), defects.at(0));
        let inverse = view(&factors.first_inverse, 0, &[self.free(); 2]);
        let slope = self.is_fixed.select(0.0, given.times(&first) + &pull).at(self.given..);
        let moved = given.at(self.given..) - inverse.times(slope).times(&inverse);
        let start = joined(&[given.at(..self.given), moved]);
        let costate = self.is_fixed.select(start.times(&first) + pull, 0.0);

        let (end, [variables, constraints, costates]) = iterate(count, start, |state, k| {
            let (back, matrices) = (reversed(&k), self.matrices[0].at(&k));
            let [ahead, coupling, inverse] = factors_at(&back);
            let controls = -(coupling.times(&state) + pushes.at(&back)).times(inverse);
            let variables = joined(&[state, controls]);
            let next = matrices.dynamics.times(&variables) + defects.at(&k + 1i64);
            let costate = next.times(ahead) + pulls.at(&back);
            (next, [variables.clone(), matrices.constraints.times(variables), costate])
        });
        let terminal = self.matrices[1].constraints.at(0).times(&end);
        Solved {
            rows: Rows {
                variables: self.sizes.table_of(&variables, &end),
                constraints: table(&[constraints, terminal], 0.0),
            },
            costates: table(&[costate, costates], 0.0),
        }
    }
}
