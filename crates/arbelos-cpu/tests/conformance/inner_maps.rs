//! Maps and sums that are too small to be kernels of their own, and so get lanes inside another.

use arbelos_ir::{Builder, Element, Id, Op, Scope, StepKind, Type, Val, Value, Write};
use arbelos_transform::{Rounding, Strided, tiled_product, vectorise};
use fastrand::Rng;

use crate::random::Domain;
use crate::random::values::{ELEMENTS, arguments, elements};
use crate::{conform, ramp};

fn numbers(value: &Value) -> Vec<f64> {
    value.buffer().iter().map(|bits| value.buffer().element().decode(bits)).collect()
}

#[test]
fn a_triangular_loop_reaches_each_element_once() {
    const N: usize = 21;
    for (element, mode) in
        ELEMENTS.into_iter().flat_map(|each| [(each, Write::Set), (each, Write::Add)])
    {
        if (element, mode) == (Element::Bool, Write::Add) {
            continue;
        }
        let b = Builder::new();
        let (x, scope) = (b.param(Type::array(element, N * N)), Scope::new(&b));
        let (i, out) = (scope.val(scope.bind(b.index(N).id)), scope.bind(b.zeros(element, N * N)));
        let x = scope.val(scope.import(x));
        let out = scope.map(&[i.min(N as i64).id], out, |row, at, out| {
            let position = i.within(row) * N as i64 + at[0];
            out.write(mode, position, x.within(row).load(position))
        });
        let f = b.finish(&scope.close(StepKind::For, &[out]));
        let input = ramp(element, N * N);
        let lower = |(k, bits): (usize, u64)| if k % N < k / N { bits } else { 0 };
        let expected: Vec<u64> = elements(&input).into_iter().enumerate().map(lower).collect();
        assert_eq!(
            elements(&conform(&f, &[input], &format!("{element} {mode:?}")).unwrap()[0]),
            expected
        );
    }
}

#[test]
fn a_sum_of_any_length_takes_each_term_once_and_reads_no_further() {
    let b = Builder::new();
    let (len, x) = (b.val(b.param(Type::INDEX)), b.val(b.param(Type::array(Element::F64, 100))));
    let f = b.finish(&[b.map(&[len.min(200).id], b.zeros(Element::F64, 1), |scope, at, out| {
        out.write(Write::Add, scope.index(0), x.within(scope).load(at[0]))
    })]);
    for len in [i64::MIN, -9, 0, 1, 7, 8, 31, 32, 33, 47, 71, 100, 101, 136] {
        let found =
            conform(&f, &[Value::Scalar(len as u64), ramp(Element::F64, 100)], &format!("{len}"));
        let expected = (len <= 100).then(|| vec![(0..len).sum::<i64>() as f64]);
        assert_eq!(found.ok().map(|found| numbers(&found[0])), expected, "{len}");
    }
}

#[test]
fn a_sum_over_any_axes_takes_each_term_once() {
    for (shape, kept) in [[3, 5, 70], [2, 1100, 3], [70, 1, 470]]
        .into_iter()
        .flat_map(|shape: [usize; 3]| [0, 1, 2, 4, 5, 6].map(|kept: usize| (shape, kept)))
    {
        let len = shape.iter().product();
        let place = |k: usize| {
            let at = [k / shape[2] / shape[1], k / shape[2] % shape[1], k % shape[2]];
            (0..3)
                .filter(|axis| kept >> axis & 1 == 1)
                .fold(0, |sum, axis| sum * shape[axis] + at[axis])
        };
        let mut expected = vec![0.0; place(len - 1) + 1];
        (0..len).for_each(|k| expected[place(k)] += k as f64);
        let b = Builder::new();
        let (x, blank) =
            (b.val(b.param(Type::array(Element::F64, len))), b.zeros(Element::F64, expected.len()));
        let f = b.finish(&[b.map(&shape.map(|len| b.index(len).id), blank, |scope, at, out| {
            let flat = |axes: usize| {
                let chosen = (0..3).filter(|axis| axes >> axis & 1 == 1);
                chosen.fold(scope.index(0), |sum, axis| sum * shape[axis] as i64 + at[axis])
            };
            out.write(Write::Add, flat(kept), x.within(scope).load(flat(7)))
        })]);
        let found = conform(&f, &[ramp(Element::F64, len)], &format!("{shape:?} {kept}")).unwrap();
        assert_eq!(numbers(&found[0]), expected, "{shape:?} {kept}");
    }
}

#[test]
fn tiles_cover_a_product_of_any_size() {
    for sides @ [m, k, n] in [[4, 4, 4], [13, 17, 7], [23, 3, 16], [1, 40, 42], [11, 24, 9]] {
        let b = Builder::new();
        let [x, y] = [m * k, k * n].map(|len| b.param(Type::array(Element::F64, len)));
        let factor = |array, strides: [usize; 2]| Strided {
            array,
            offset: 0,
            strides: strides.map(|s| s as i64),
        };
        let product =
            |right| tiled_product(&b, [factor(x, [k, 1]), right], sides, (0.0, Rounding::Fused));
        let f = b.finish(&[[n, 1], [1, k]].map(|strides| product(factor(y, strides))));
        let found =
            conform(&f, &[m * k, k * n].map(|len| ramp(Element::F64, len)), &format!("{sides:?}"));
        for (found, [down, across]) in found.unwrap().iter().zip([[n, 1], [1, k]]) {
            let entry = |at: usize| {
                (0..k).map(|t| ((at / n * k + t) * (t * down + at % n * across)) as f64).sum()
            };
            assert_eq!(numbers(found), (0..m * n).map(entry).collect::<Vec<f64>>(), "{sides:?}");
        }
    }
}

/// `a.T @ b`, of square matrices.
fn scalar_product<'b>(n: usize, a: &[Val<'b>], b: &[Val<'b>]) -> Vec<Val<'b>> {
    let entry =
        |at: usize| (0..n).map(|k| a[k * n + at / n] * b[k * n + at % n]).reduce(|x, y| x + y);
    (0..n * n).filter_map(entry).collect()
}

#[test]
fn dense_scalar_code_becomes_maps_with_the_same_bits() {
    const N: usize = 12;
    for element in [Element::F64, Element::F32] {
        let b = Builder::new();
        let (params, scope) = (b.params(&[Type::scalar(element); 2 * N * N]), Scope::new(&b));
        scope.bind(b.int(3));
        let x: Vec<Val> = params[..N * N].iter().map(|&id| scope.val(scope.bind(id))).collect();
        let y: Vec<Val> = params[N * N..].iter().map(|&id| scope.val(scope.import(id))).collect();
        let (mixed, square) = (scalar_product(N, &x, &y), scalar_product(N, &x, &x));
        let sums: Vec<Val> =
            scalar_product(N, &square, &mixed).iter().zip(&x).map(|(&a, &b)| a - b).collect();
        let next: Vec<Id> = sums.iter().map(|sum| sum.apply(Op::Tanh).id).collect();
        let f = b.finish(&scope.close(StepKind::For, &next));
        assert!(vectorise(&f).cost().size < f.cost().size / 2, "{}", vectorise(&f));
        let args = arguments(&mut Rng::with_seed(1), Domain::Smooth, f.params());
        conform(&f, &args, &format!("{element}")).unwrap();
    }
}
