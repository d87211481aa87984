//! LU factors in LAPACK's layout, and solves with triangles, for callers that keep their own factors.

use arbelos_ir::{Result, fail};

use super::{MatrixRule, rows};
use crate::linalg::loops;
use crate::linalg::matrix::positions;
use crate::linalg::routine::{Form, Routine};
use crate::linalg::solve::System;
use crate::linalg::stack::{dimensions, each, order};
use crate::tensor::{Tensor, scan, wrap};
use crate::{Dtype, TracedArray};

/// L and U in one matrix, and the row that each row was exchanged with in its turn.
pub fn lu_factor(a: &TracedArray) -> Result<[TracedArray; 2]> {
    let n = order(a)?;
    let body = |a: &[Tensor]| {
        let a = a[0].array()?;
        let [factors, distances]: [Tensor; 2] = match Routine::Lu.form_for(&[a]) {
            Form::Dense => wrap(Routine::Lu.apply::<2>(&[a])),
            _ => wrap(loops::lu(a)),
        };
        Ok(vec![factors.t(), distances + Tensor::arange(n)])
    };
    each([a], |[a]| match n {
        0 => [a.clone(), Tensor::arange(0)],
        _ => wrap(MatrixRule::Lu.step(std::slice::from_ref(a), body)),
    })
}

/// The solution for the columns of `b`, with one triangle of `a`. A zero on the diagonal gives
/// infinities or NaNs.
pub fn solve_triangular(a: &TracedArray, b: &TracedArray, is_lower: bool) -> Result<TracedArray> {
    check_system(a, b)?;
    let [x] = each([a, b], |[a, b]| [substituted(a, b, is_lower)])?;
    Ok(x)
}

/// The solution for the columns of `b`, from the results of [`lu_factor`] for one matrix.
pub fn lu_solve([lu, pivots, b]: [&TracedArray; 3], is_transposed: bool) -> Result<TracedArray> {
    check_system(lu, b)?;
    if lu.ndim() != 2 || pivots.shape() != &lu.shape()[..1] || pivots.dtype.is_float() {
        fail!(Value, "the pivots {} do not fit the factors {}", pivots.spec(), lu.spec());
    }
    let order = row_order(&pivots.into());
    let [x] = each([lu, b], |[lu, b]| {
        let l = unit_lower(lu);
        if !is_transposed {
            return [substituted(lu, &substituted(&l, &b.at(&order), true), false)];
        }
        let inverse_order = order.with(&order, Tensor::arange(rows(lu)));
        [substituted(&l.t(), &substituted(&lu.t(), b, true), false).at(inverse_order)]
    })?;
    Ok(x)
}

pub(super) fn lu_tangent(lu: &Tensor, pivots: &Tensor, da: &Tensor) -> Tensor {
    let ([i, j], l) = (positions(lu), unit_lower(lu));
    let (is_below, moved) = (i.greater(j), substituted(&l, &da.at(row_order(pivots)), true));
    // L's tangent needs no division by the last pivot, which may be zero.
    let last = rows(lu).saturating_sub(1);
    let spin = substituted(&lu.with((last, last), 1.0).t(), &moved.t(), true).t();
    let spin = is_below.select(spin, 0.0);
    is_below.select(l.times(&spin), moved - spin.times(is_below.select(0.0, lu)))
}

fn check_system(a: &TracedArray, b: &TracedArray) -> Result<()> {
    if order(a)? != dimensions(b)?[0] {
        fail!(Value, "the matrix {} does not fit the right-hand side {}", a.spec(), b.spec());
    }
    Ok(())
}

/// The rows of a matrix in the order that its exchanges leave them in.
fn row_order(pivots: &Tensor) -> Tensor {
    let all = Tensor::arange(rows(pivots));
    let exchange = |order: Tensor, [k, p]: [Tensor; 2]| {
        (order.with(&k, order.at(&p)).with(&p, order.at(&k)), [])
    };
    let (order, []) = scan(all.clone(), [all, pivots.cast(Dtype::I64)], exchange);
    order
}

fn unit_lower(lu: &Tensor) -> Tensor {
    let [i, j] = positions(lu);
    i.greater(&j).select(lu, i.equal(j).select(1.0, 0.0))
}

fn substituted(a: &Tensor, b: &Tensor, is_lower: bool) -> Tensor {
    if matches!(b.size(), Ok(0)) {
        return b.clone();
    }
    let [i, j] = positions(a);
    let lower = i.greater_equal(j).select(if is_lower { a.clone() } else { a.t() }, 0.0);
    let system = System { transposed: !is_lower, ..System::PLAIN };
    Tensor::derive([&lower, b], |[l, b]| system.solve(std::slice::from_ref(l), b)).into()
}
