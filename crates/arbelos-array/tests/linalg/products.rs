use arbelos_array::{Dtype, Spec, matmul, sum_of_products, trace};
use arbelos_ir::{Error, ErrorKind, Value, interpret};

use crate::derivatives::assert_derivatives;
use crate::numbers::{Numbers, run};

#[test]
fn large_products_are_the_sums_that_define_them() {
    for [m, k, n] in [[40, 33, 35], [8, 1100, 9], [1030, 8, 8]] {
        let (a, b) = (Numbers::random(&[m, k], 1), Numbers::random(&[k, n], 2));
        let [plain, flipped, single] = run(&[&a, &b, &a.t(), &b.t()], |x| {
            let single = matmul(&x[0].astype(Dtype::F32)?, &x[1].astype(Dtype::F32)?)?;
            assert_eq!(single.dtype(), Dtype::F32);
            Ok([matmul(&x[0], &x[1])?, matmul(&x[2].transpose(), &x[3].transpose())?, single])
        });
        for (found, tolerance) in [(plain, 1e-14), (flipped, 1e-14), (single, 1e-5)] {
            found.assert_near(&a.dot(&b), tolerance);
        }
    }
}

#[test]
fn stacks_and_contractions_keep_their_axes() {
    let (a, b) = (Numbers::random(&[3, 40, 32], 1), Numbers::random(&[3, 32, 36], 2));
    let [both, left, right, swapped] = run(&[&a, &b, &a.row(1), &b.row(1)], |x| {
        let factors = [x[0].expand(1)?, x[1].permute(&[0, 2, 1])?.expand(2)?];
        Ok([
            matmul(&x[0], &x[1])?,
            matmul(&x[0], &x[3])?,
            matmul(&x[2], &x[1])?,
            sum_of_products(&factors, 1)?,
        ])
    });
    both.row(2).assert_near(&a.row(2).dot(&b.row(2)), 1e-14);
    left.row(2).assert_near(&a.row(2).dot(&b.row(1)), 1e-14);
    right.row(2).assert_near(&a.row(1).dot(&b.row(2)), 1e-14);
    swapped.row(2).assert_near(&both.row(2).t(), 1e-14);
}

#[test]
fn only_products_that_reuse_their_elements_leave_the_kernel() {
    let is_opaque = |a: &[usize], b: &[usize]| {
        let specs = [a, b].map(|shape| Spec::new(shape, Dtype::F64));
        let traced = trace(&specs, |x| Ok(vec![matmul(&x[0], &x[1])?])).unwrap();
        traced.function().to_string().contains("Product")
    };
    assert!(is_opaque(&[64, 64], &[64, 64]));
    assert!(!is_opaque(&[1000, 1000], &[1000]));
    assert!(!is_opaque(&[10_000, 9, 9], &[10_000, 9, 9]));
    assert!(!is_opaque(&[100_000, 3], &[3, 3]));
}

#[test]
fn large_products_have_derivatives() {
    let (a, other) = (Numbers::random(&[36, 33], 1), Numbers::random(&[33, 33], 2));
    assert_derivatives(&a, |a| matmul(&a.transpose(), a));
    assert_derivatives(&a, |a| matmul(&matmul(a, &other.constant()?)?, &a.transpose()));
}

#[test]
fn a_long_product_can_be_interrupted() {
    let a = Numbers::random(&[200, 200], 1);
    let traced = trace(&[], |_| Ok(vec![matmul(&a.constant()?, &a.constant()?)?])).unwrap();
    let stop = || Err(Error::new(ErrorKind::Foreign, "stop"));
    let outcome: Result<Vec<Value>, _> = interpret(traced.function(), vec![], &stop);
    assert_eq!(outcome.unwrap_err().to_string(), "stop");
}
