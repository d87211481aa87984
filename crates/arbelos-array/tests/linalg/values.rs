use arbelos_array::linalg::*;

use crate::numbers::{Numbers, run, try_run};

const ORDERS: [usize; 8] = [1, 2, 3, 4, 7, 16, 17, 41];
const SHAPES: [[usize; 2]; 11] =
    [[1, 1], [1, 4], [3, 1], [3, 3], [5, 3], [2, 6], [9, 6], [16, 16], [17, 3], [20, 31], [53, 50]];

/// General, rank-deficient, zero and nearly empty matrices.
fn family(m: usize, n: usize) -> [Numbers; 4] {
    [
        Numbers::random(&[m, n], 1),
        Numbers::of_rank(m, n, m.min(n) / 2),
        Numbers::of_rank(m, n, 0),
        Numbers::tabulate(m, n, |i, j| if i == 0 { j as f64 - 1.0 } else { 0.0 }),
    ]
}

fn assert_orthonormal(q: &Numbers) {
    q.t().dot(q).assert_near(&Numbers::eye(q.shape[1]), 1e-13);
}

#[test]
fn solve_and_inv_undo_the_product() {
    for (n, sides) in ORDERS.into_iter().zip([1, 3, 100, 2, 7, 20, 1, 9]).chain([(150, 2)]) {
        let (mut a, b) = (Numbers::random(&[n, n], 1), Numbers::random(&[n, sides], 2));
        a.data[0] *= f64::from(n == 1);
        let [x, inverse] = run(&[&a, &b], |x| Ok([solve(&x[0], &x[1])?, inv(&x[0])?]));
        a.dot(&x).assert_near(&b, 1e-11);
        a.dot(&inverse).assert_near(&Numbers::eye(n), 1e-11);
    }
}

#[test]
fn the_determinant_of_a_product_of_triangles_is_that_of_their_diagonals() {
    for n in ORDERS {
        let noise = Numbers::random(&[n, n], 3).scaled(0.3);
        let upper =
            Numbers::tabulate(
                n,
                n,
                |i, j| if i == j { -1.5 } else { noise.at(i, j) * f64::from(i < j) },
            );
        let lower =
            Numbers::tabulate(
                n,
                n,
                |i, j| if i == j { 1.0 } else { noise.at(i, j) * f64::from(i > j) },
            );
        // Moving the rows on by one is `n - 1` exchanges.
        let product = lower.dot(&upper);
        let a = Numbers::tabulate(n, n, |i, j| product.at((i + 1) % n, j));
        let [value, sign, log] = run(&[&a], |x| {
            let (sign, log) = slogdet(&x[0])?;
            Ok([det(&x[0])?, sign, log])
        });
        value.assert_near(&Numbers::new(&[], &[-1.5f64.powi(n as i32)]), 1e-13);
        assert_eq!(sign.data, [-1.0]);
        log.assert_near(&Numbers::new(&[], &[n as f64 * 1.5f64.ln()]), 1e-13);
    }
}

#[test]
fn a_determinant_overflows_only_if_its_value_does() {
    for (diagonal, expected) in [
        ([1e200, 1e200, 1e-200, 1e-200], 1.0),
        ([1e-200, 1e-200, 1e200, -1e200], -1.0),
        ([1e300; 4], f64::INFINITY),
        ([1e-300; 4], 0.0),
        ([1e300, 1e300, 1e300, 0.0], 0.0),
    ] {
        let [value] = run(&[&Numbers::diagonal(4, 4, &diagonal)], |x| Ok([det(&x[0])?]));
        assert!(value.data[0] == expected || (value.data[0] - expected).abs() < 1e-15, "{value:?}");
    }
}

#[test]
fn cholesky_reads_the_lower_triangle() {
    for n in ORDERS {
        let (a, mut spoiled) = (Numbers::definite(n), Numbers::definite(n));
        (0..n * n).filter(|k| k / n < k % n).for_each(|k| spoiled.data[k] = f64::NAN);
        let [l, _] = run(&[&spoiled], |x| Ok([cholesky(&x[0])?, eigvalsh(&x[0])?]));
        l.dot(&l.t()).assert_near(&a.mirrored(), 1e-14);
        assert!((0..n).all(|i| l.at(i, i) > 0.0 && (i + 1..n).all(|j| l.at(i, j) == 0.0)));
    }
}

#[test]
fn qr_is_orthonormal_times_triangular() {
    for ([m, n], complete) in SHAPES.into_iter().flat_map(|shape| [(shape, false), (shape, true)]) {
        for a in family(m, n) {
            let [q, r] = run(&[&a], |x| Ok(qr(&x[0], complete)?.into()));
            assert_eq!(q.shape, [m, if complete { m } else { m.min(n) }]);
            assert_orthonormal(&q);
            q.dot(&r).assert_near(&a, 1e-14);
            assert!((0..r.shape[0]).all(|i| (0..i.min(n)).all(|j| r.at(i, j) == 0.0)));
        }
    }
}

#[test]
fn qr_has_the_signs_of_lapack() {
    // A column is reflected away from its first entry, and left alone if it has no other.
    for n in [3, 20] {
        let mut a = Numbers::eye(n);
        (a.data[0], a.data[n], a.data[n * n - 1]) = (3.0, 4.0, -2.0);
        let [_, r] = run(&[&a], |x| Ok(qr(&x[0], false)?.into()));
        let diagonal = Numbers::new(&[3], &[r.at(0, 0), r.at(1, 1), r.at(n - 1, n - 1)]);
        diagonal.assert_near(&Numbers::new(&[3], &[-5.0, 0.6, -2.0]), 1e-15);
    }
}

#[test]
fn eigenvectors_are_orthonormal_and_eigenvalues_ascend() {
    for n in ORDERS {
        let root = Numbers::of_rank(n, n, n / 2);
        let ones = Numbers::tabulate(n, n, |_, _| 1.0);
        for a in [Numbers::random(&[n, n], 1), root.dot(&root.t()), ones.scaled(0.0), ones] {
            let [w, v, alone] = run(&[&a], |x| {
                let (w, v) = eigh(&x[0])?;
                Ok([w, v, eigvalsh(&x[0])?])
            });
            assert!(w.data.is_sorted());
            assert_orthonormal(&v);
            v.dot(&Numbers::diagonal(n, n, &w.data)).dot(&v.t()).assert_near(&a.mirrored(), 1e-13);
            alone.assert_near(&w, 1e-13);
        }
    }
}

#[test]
fn the_svd_multiplies_back() {
    for ([m, n], full) in SHAPES
        .into_iter()
        .zip([true, false].into_iter().cycle())
        .chain([([6, 2], true), ([3, 19], true)])
    {
        for a in family(m, n) {
            let [u, s, vh, alone] = run(&[&a], |x| {
                let (u, s, vh) = svd(&x[0], full)?;
                Ok([u, s, vh, svdvals(&x[0])?])
            });
            assert_eq!([u.shape[1], vh.shape[0]], if full { [m, n] } else { [m.min(n); 2] });
            assert!(s.data.iter().rev().is_sorted() && s.data.iter().all(|s| s.is_sign_positive()));
            assert_orthonormal(&u);
            assert_orthonormal(&vh.t());
            u.dot(&Numbers::diagonal(u.shape[1], vh.shape[0], &s.data))
                .dot(&vh)
                .assert_near(&a, 1e-13);
            alone.assert_near(&s, 1e-13);
        }
    }
}

#[test]
fn pinv_meets_the_penrose_conditions_and_lstsq_agrees() {
    for [m, n] in [[1, 1], [3, 3], [5, 3], [4, 6], [30, 4], [18, 21]] {
        for rank in [m.min(n), m.min(n) / 2] {
            let (a, b) = (Numbers::of_rank(m, n, rank), Numbers::random(&[m, 2], 4));
            let [p, x, found, s] = run(&[&a, &b], |x| {
                let (solution, rank, s) = lstsq(&x[0], &x[1], 1e-12)?;
                Ok([pinv(&x[0], 1e-12)?, solution, rank, s])
            });
            a.dot(&p).dot(&a).assert_near(&a, 1e-11);
            p.dot(&a).dot(&p).assert_near(&p, 1e-11);
            a.dot(&p).assert_near(&a.dot(&p).t(), 1e-11);
            p.dot(&a).assert_near(&p.dot(&a).t(), 1e-11);
            x.assert_near(&p.dot(&b), 1e-11);
            assert_eq!((found.data[0], s.data.len()), (rank as f64, m.min(n)));
        }
    }
}

#[test]
fn results_scale_with_the_matrix() {
    for n in [3, 6, 18] {
        let a = Numbers::definite(n);
        let all = |scale: f64| {
            run(&[&a.scaled(scale)], |x| {
                let a = &x[0];
                Ok([
                    eigvalsh(a)?,
                    svdvals(a)?,
                    qr(a, false)?.1,
                    inv(a)?,
                    pinv(a, 1e-15)?,
                    cholesky(a)?,
                ])
            })
        };
        let plain = all(1.0);
        for scale in [1e-300, 1e-120, 1e120, 1e300] {
            for ((found, plain), power) in
                all(scale).iter().zip(&plain).zip([1.0, 1.0, 1.0, -1.0, -1.0, 0.5])
            {
                found.scaled(scale.powf(-power)).assert_near(plain, 1e-12);
            }
        }
    }
}

#[test]
fn failures_have_the_messages_of_numpy() {
    for n in [2, 5, 20] {
        let (ones, mut negative) = (Numbers::tabulate(n, n, |_, _| 1.0), Numbers::eye(n));
        negative.data[n * n - 1] = -1.0;
        let error = try_run(&[&ones], |x| Ok(vec![inv(&x[0])?])).unwrap_err();
        assert_eq!(error.to_string(), "Singular matrix");
        let error =
            try_run(&[&negative], |x| Ok(vec![cholesky(&x[0])?.diagonal(1 - n as isize, 0, 1)?]));
        assert_eq!(error.unwrap_err().to_string(), "Matrix is not positive definite");
        let [sign, log] = run(&[&ones], |x| Ok(slogdet(&x[0])?.into()));
        assert_eq!([sign.data[0], log.data[0]], [0.0, f64::NEG_INFINITY]);
    }
}

#[test]
fn a_nan_gives_nan_or_a_failure() {
    for (n, position) in [(1, 0), (3, 0), (3, 6), (6, 35), (20, 0), (20, 380)] {
        let mut a = Numbers::eye(n);
        a.data[position] = f64::NAN;
        for found in
            run(&[&a], |x| Ok([inv(&x[0])?, det(&x[0])?, slogdet(&x[0])?.1, qr(&x[0], false)?.1]))
        {
            assert!(found.data.iter().any(|x| x.is_nan()));
        }
        for bad in [f64::NAN, f64::NEG_INFINITY] {
            a.data[position] = bad;
            for f in [eigvalsh, svdvals, cholesky] {
                assert!(try_run(&[&a], |x| Ok(vec![f(&x[0])?])).is_err());
            }
        }
    }
}
