use arbelos_array::linalg::*;
use arbelos_array::{Dtype, Spec, TracedArray, trace};
use arbelos_ir::{ErrorKind, Result};

use crate::numbers::{Numbers, run, try_run};

fn everything(a: &TracedArray) -> Result<[TracedArray; 11]> {
    let ((w, v), (u, s, vh), (q, r)) = (eigh(a)?, svd(a, true)?, qr(a, false)?);
    Ok([inv(a)?, det(a)?, slogdet(a)?.1, pinv(a, 1e-15)?, w, v, u, s, vh, q, r])
}

#[test]
fn a_stack_gives_the_results_of_its_matrices() {
    for [count, n] in [[2, 2], [37, 3], [11, 5], [2, 17], [11, 17], [5, 33]] {
        let stack = Numbers::random(&[count, n, n], 1);
        let all = run(&[&stack], |x| everything(&x[0]));
        for k in [0, count - 1] {
            let one = run(&[&stack.row(k)], |x| everything(&x[0]));
            all.iter().zip(one).for_each(|(all, one)| all.row(k).assert_near(&one, 0.0));
        }
    }
}

#[test]
fn leading_axes_broadcast() {
    for n in [3, 18] {
        let (a, b) = (Numbers::random(&[4, 1, n, n], 1), Numbers::random(&[25, n, 2], 2));
        let vector = Numbers::random(&[n], 3);
        let [x, y] = run(&[&a, &b, &vector], |x| Ok([solve(&x[0], &x[1])?, solve(&x[0], &x[2])?]));
        assert_eq!((&x.shape[..], &y.shape[..]), (&[4, 25, n, 2][..], &[4, 1, n][..]));
        let last = a.row(3).row(0);
        last.dot(&x.row(3).row(24)).assert_near(&b.row(24), 1e-11);
        y.row(3).dot(&last.t()).row(0).assert_near(&vector, 1e-11);
    }
}

#[test]
fn one_singular_matrix_fails_its_stack() {
    let mut stack = Numbers::random(&[100, 2, 2], 1);
    stack.data[388..392].copy_from_slice(&[1.0, 2.0, 2.0, 4.0]);
    assert_eq!(
        try_run(&[&stack], |x| Ok(vec![inv(&x[0])?])).unwrap_err().kind(),
        ErrorKind::LinAlg
    );
}

#[test]
fn empty_matrices_and_stacks_have_the_shapes_of_numpy() {
    let found = run(&[&Numbers::random(&[0, 3, 3], 1)], |x| everything(&x[0]));
    assert!(found.iter().all(|found| found.shape[0] == 0));
    let [_, det, log, ..] = run(&[&Numbers::random(&[2, 0, 0], 1)], |x| everything(&x[0]));
    assert_eq!([det.data, log.data], [[1.0; 2], [0.0; 2]]);
    let [u, s, vh, q, r, p, x, rank] = run(&[&Numbers::random(&[0, 3], 1)], |x| {
        let ((u, s, vh), (q, r)) = (svd(&x[0], true)?, qr(&x[0].transpose(), true)?);
        let (solution, rank, _) = lstsq(&x[0], &s, 1e-15)?;
        Ok([u, s, vh, q, r, pinv(&x[0], 1e-15)?, solution, rank])
    });
    assert_eq!([u.shape, s.shape, r.shape, p.shape], [&[0, 0][..], &[0], &[3, 0], &[3, 0]]);
    [vh, q].iter().for_each(|basis| basis.assert_near(&Numbers::eye(3), 0.0));
    assert_eq!((x.data, rank.data), (vec![0.0; 3], vec![0.0]));
}

#[test]
fn float32_stays_and_everything_else_becomes_float64() {
    use Dtype::*;
    for (a, b, expected) in [(F32, F32, F32), (F32, F64, F64), (F32, I8, F64), (Bool, I64, F64)] {
        let traced = trace(&[Spec::new(&[2, 2], a), Spec::new(&[2], b)], |x| {
            let (fit, rank, _) = lstsq(&x[0], &x[1], 1e-7)?;
            Ok(vec![solve(&x[0], &x[1])?, fit, rank, norm(&x[1], &[0], false)?])
        });
        let found: Vec<Dtype> = traced.unwrap().outputs().iter().map(|spec| spec.dtype).collect();
        assert_eq!(found, [expected, expected, I32, if b == F32 { F32 } else { F64 }]);
    }
}

#[test]
fn wrong_shapes_are_refused() {
    let kind = |shapes: [&[usize]; 2],
                f: &dyn Fn(&TracedArray, &TracedArray) -> Result<TracedArray>| {
        let specs = shapes.map(|shape| Spec::new(shape, Dtype::F64));
        trace(&specs, |x| Ok(vec![f(&x[0], &x[1])?])).err().map(|error| error.kind())
    };
    for f in [inv, det, cholesky, eigvalsh] {
        for shape in [&[][..], &[3], &[2, 3]] {
            assert_eq!(kind([shape, &[]], &|a, _| f(a)), Some(ErrorKind::LinAlg));
        }
    }
    for b in [&[][..], &[2], &[2, 3], &[5, 3, 1]] {
        assert_eq!(kind([&[4, 3, 3], b], &solve), Some(ErrorKind::Value));
    }
    assert_eq!(kind([&[3, 2], &[2]], &|a, b| Ok(lstsq(a, b, 0.0)?.0)), Some(ErrorKind::LinAlg));
}
