//! Derivatives at singular matrices, at repeated values, and where there are none.

use arbelos_array::linalg::*;
use arbelos_array::{Index, TracedArray, jacobian, matmul};
use arbelos_ir::Result;

use crate::derivatives::{assert_derivatives, assert_first_derivatives, gradient};
use crate::numbers::{Numbers, run, sum, times};

fn sum_of_squares(a: &TracedArray) -> Result<TracedArray> {
    sum(&times(a, a)?)
}

fn columns(a: &TracedArray, start: i64, stop: i64) -> Result<TracedArray> {
    a.get(&[Index::ALL, Index::Slice(Some(start), Some(stop), None)])
}

#[test]
fn the_gradient_of_a_singular_determinant_is_its_cofactors() {
    for n in [2, 3, 4, 6, 17] {
        // Only the corner that closes the cycle has a cofactor.
        let shift = Numbers::tabulate(n, n, |i, j| f64::from(j == i + 1));
        let corner = Numbers::tabulate(n, n, |i, j| f64::from((i, j) == (n - 1, 0)));
        let [found] = run(&[&shift], |x| Ok([gradient(&x[0], det)?]));
        found.assert_near(&corner.scaled((-1f64).powi(n as i32 - 1)), 1e-14);
        for a in
            [shift, Numbers::of_rank(n, n, n - 1), Numbers::of_rank(n, n, n - 2), Numbers::eye(n)]
        {
            assert_derivatives(&a.scaled(if n > 6 { 0.6 } else { 1.0 }), det);
        }
    }
}

#[test]
fn symmetric_functions_of_repeated_values_have_gradients() {
    for n in [3, 6, 17] {
        let pairs: Vec<f64> = (0..n).map(|k| (k / 2) as f64).collect();
        for a in [Numbers::eye(n), Numbers::diagonal(n, n, &pairs)] {
            let found = run(&[&a], |x| {
                let of = |f: &dyn Fn(&TracedArray) -> Result<TracedArray>| {
                    gradient(&x[0], |a| sum_of_squares(&f(a)?))
                };
                Ok([
                    of(&eigvalsh)?,
                    of(&svdvals)?,
                    of(&|a| Ok(eigh(a)?.0))?,
                    of(&|a| Ok(svd(a, true)?.1))?,
                ])
            });
            found.iter().for_each(|found| found.assert_near(&a.scaled(2.0), 1e-14));
            assert_first_derivatives(&a, |a| sum_of_squares(&eigh(a)?.0));
        }
    }
    let stack = Numbers::new(&[50, 3, 3], &Numbers::eye(3).data.repeat(50));
    let [found] = run(&[&stack], |x| Ok([gradient(&x[0], |a| sum_of_squares(&eigh(a)?.0))?]));
    found.assert_near(&stack.scaled(2.0), 0.0);
}

#[test]
fn only_the_vectors_of_repeated_eigenvalues_lack_a_derivative() {
    // The eigenvalues are 1, 1 and 4, the first two up to rounding.
    let a = Numbers::tabulate(3, 3, |i, j| 1.0 + f64::from(i == j));
    let vector = |a: &TracedArray, k: i64| {
        let v = columns(&eigh(a)?.1, k, k + 1)?;
        times(&v, &v)
    };
    assert_first_derivatives(&a, |a| vector(a, 2));
    let [found] = run(&[&a], |x| Ok([jacobian(&x[0], false, |a| vector(&a, 0))?]));
    assert!(found.data[0].is_nan());
}

#[test]
fn least_squares_at_repeated_singular_values() {
    for [m, n] in [[3, 3], [4, 2], [2, 3], [18, 17]] {
        let (a, b) = (Numbers::diagonal(m, n, &vec![2.0; n]), Numbers::random(&[m], 1));
        assert_derivatives(&a, |a| pinv(a, 1e-15));
        assert_derivatives(&a, |a| Ok(lstsq(a, &b.constant()?, 1e-15)?.0));
    }
    assert_first_derivatives(&Numbers::diagonal(5, 4, &[1.0, 1.0, 0.0, 0.0]), |a| pinv(a, 1e-3));
    let right = Numbers::random(&[2, 4], 2);
    assert_first_derivatives(&Numbers::random(&[5, 2], 1), |left| {
        pinv(&matmul(left, &right.constant()?)?, 1e-12)
    });
}

#[test]
fn the_extra_columns_of_a_full_basis_have_no_derivative() {
    let bases: [fn(&TracedArray) -> Result<TracedArray>; 2] =
        [|a| Ok(qr(a, true)?.0), |a| Ok(svd(a, true)?.0)];
    for (m, basis) in [4, 18].into_iter().flat_map(|m| bases.map(|basis| (m, basis))) {
        let a = Numbers::random(&[m, 2], 1);
        assert_first_derivatives(&a, |a| {
            let defined = columns(&basis(a)?, 0, 2)?;
            times(&defined, &defined)
        });
        let [found] = run(&[&a], |x| Ok([gradient(&x[0], |a| sum(&columns(&basis(a)?, 2, 3)?))?]));
        assert!(found.data.iter().all(|x| x.is_nan()));
    }
}

#[test]
fn quadratic_drag_has_a_zero_jacobian_at_rest() {
    for n in [3, 300] {
        let drag = |v: &TracedArray| times(&norm(v, &[0], false)?, v);
        let found = run(&[&Numbers::new(&[n], &vec![0.0; n])], |x| {
            Ok([jacobian(&x[0], false, |v| drag(&v))?, gradient(&x[0], |v| sum(&drag(v)?))?])
        });
        assert!(found.iter().flat_map(|found| &found.data).all(|&x| x == 0.0));
    }
}
