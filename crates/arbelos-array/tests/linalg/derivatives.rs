use arbelos_array::linalg::*;
use arbelos_array::{
    Dtype, Index, Spec, TracedArray, Ufunc, concatenate, jacobian, jvp, matmul, trace,
    value_and_grad,
};
use arbelos_ir::Result;

use crate::numbers::{Numbers, run, sum, times};

pub fn gradient(
    a: &TracedArray,
    f: impl FnOnce(&TracedArray) -> Result<TracedArray>,
) -> Result<TracedArray> {
    Ok(value_and_grad(std::slice::from_ref(a), |x| f(&x[0]))?.1.remove(0))
}

fn along(
    a: &TracedArray,
    direction: &TracedArray,
    f: impl FnOnce(&TracedArray) -> Result<TracedArray>,
) -> Result<TracedArray> {
    Ok(jvp(std::slice::from_ref(a), std::slice::from_ref(direction), |x| Ok(vec![f(&x[0])?]))?
        .remove(0))
}

fn weighted(y: &TracedArray) -> Result<TracedArray> {
    sum(&times(y, &Numbers::random(y.shape(), 11).constant()?)?)
}

/// Both modes agree with central differences.
#[track_caller]
pub fn assert_first_derivatives(a: &Numbers, f: impl Fn(&TracedArray) -> Result<TracedArray>) {
    const STEP: f64 = 1e-6;
    let direction = Numbers::random(&a.shape, 12);
    let (after, before) = (a.plus(STEP, &direction), a.plus(-STEP, &direction));
    let [forward, reverse, after, before] = run(&[a, &direction, &after, &before], |x| {
        Ok([along(&x[0], &x[1], &f)?, gradient(&x[0], |a| weighted(&f(a)?))?, f(&x[2])?, f(&x[3])?])
    });
    forward.assert_near(&after.plus(-1.0, &before).scaled(0.5 / STEP), 2e-6);
    let expected = forward.inner(&Numbers::random(&forward.shape, 11));
    Numbers::new(&[], &[reverse.inner(&direction)])
        .assert_near(&Numbers::new(&[], &[expected]), 1e-9);
}

/// So do both modes over the gradient.
#[track_caller]
pub fn assert_derivatives(a: &Numbers, f: impl Fn(&TracedArray) -> Result<TracedArray>) {
    assert_first_derivatives(a, &f);
    assert_first_derivatives(a, |a| gradient(a, |a| weighted(&f(a)?)));
}

pub fn joined(parts: &[TracedArray]) -> Result<TracedArray> {
    concatenate(&parts.iter().map(|part| part.reshape(&[-1])).collect::<Result<Vec<_>>>()?, 0)
}

/// Squares do not depend on the signs of vectors.
fn squared(a: &TracedArray) -> Result<TracedArray> {
    times(a, a)
}

const SHAPES: [[usize; 2]; 6] = [[1, 1], [3, 3], [5, 2], [2, 4], [19, 3], [17, 18]];

#[test]
fn solve_in_the_matrix_and_in_the_right_side() {
    for (n, sides) in [(1, 1), (3, 2), (3, 90), (6, 1), (17, 2), (33, 2)] {
        let (a, b) = (Numbers::random(&[n, n], 1), Numbers::random(&[n, sides], 2));
        assert_derivatives(&a, |a| solve(a, &matmul(&squared(a)?, &b.constant()?)?));
        assert_derivatives(&b, |b| solve(&a.constant()?, &squared(b)?));
    }
    assert_derivatives(&Numbers::random(&[40, 3, 3], 3).scaled(5.0), |a| {
        Ufunc::Tanh.apply(&[&inv(a)?])
    });
}

#[test]
fn solve_where_only_some_entries_vary() {
    let (a, b) = (Numbers::random(&[3, 3], 1), Numbers::random(&[2], 2));
    assert_derivatives(&Numbers::random(&[1], 3), |x| {
        solve(&a.constant()?, &concatenate(&[squared(x)?, b.constant()?], 0)?)
    });
}

#[test]
fn determinants() {
    for n in [1, 2, 3, 4, 6, 17] {
        assert_derivatives(&Numbers::random(&[n, n], 1), |a| joined(&[det(a)?, slogdet(a)?.1]));
    }
}

#[test]
fn cholesky_and_eigh_in_the_lower_triangle() {
    for n in [1, 3, 5, 17] {
        assert_derivatives(&Numbers::definite(n), cholesky);
        assert_derivatives(&Numbers::random(&[n, n], 1), |a| {
            joined(&[eigvalsh(a)?, squared(&eigh(a)?.1)?])
        });
    }
}

#[test]
fn qr_of_any_shape() {
    for shape in SHAPES {
        assert_derivatives(&Numbers::random(&shape, 1), |a| {
            joined(&<[TracedArray; 2]>::from(qr(a, false)?))
        });
    }
}

#[test]
fn svd_of_any_shape() {
    for shape in SHAPES {
        assert_derivatives(&Numbers::random(&shape, 1), |a| {
            let (u, _, vh) = svd(a, false)?;
            joined(&[squared(&u)?, svdvals(a)?, squared(&vh)?, matmul(&u, &vh)?])
        });
    }
}

#[test]
fn pinv_and_lstsq_with_and_without_a_cut() {
    for (shape, rcond) in SHAPES.into_iter().flat_map(|shape| [(shape, 1e-12), (shape, 0.8)]) {
        assert_derivatives(&Numbers::random(&shape, 1), |a| {
            let b = a.get(&[Index::ALL, Index::At(0)])?;
            let (x, _, s) = lstsq(a, &squared(&b)?, rcond)?;
            joined(&[pinv(a, rcond)?, x, s])
        });
    }
}

#[test]
fn norm_away_from_zero() {
    for shape in [[2, 3], [100, 3]] {
        assert_derivatives(&Numbers::random(&shape, 1), |a| times(&norm(a, &[1], true)?, a));
    }
}

#[test]
fn a_third_derivative_of_an_inverse() {
    let third = |a: &TracedArray| gradient(a, |a| weighted(&gradient(a, |a| weighted(&inv(a)?))?));
    assert_first_derivatives(&Numbers::definite(3), third);
}

#[test]
fn a_jacobian_of_solve_factorises_once() {
    for n in [4, 20] {
        let specs = [Spec::new(&[n, n], Dtype::F64), Spec::new(&[n], Dtype::F64)];
        let traced = trace(&specs, |x| Ok(vec![jacobian(&x[0], false, |a| solve(&a, &x[1]))?]));
        let f = arbelos_transform::optimise(traced.unwrap().function());
        let text = f.to_string();
        assert_eq!(text.matches("linalg Lu").count(), 1, "{text}");
    }
}
