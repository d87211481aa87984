//! Maps whose extents are large, or known only at run time.

use arbelos_ir::{Builder, Element, Extent, Op, Type, Value, Write};
use fastrand::Rng;

use crate::random::Domain;
use crate::random::values::{ELEMENTS, arguments, array, elements};
use crate::{conform, ramp};

#[test]
fn a_dynamic_length_may_be_anything_from_zero_up() {
    for element in ELEMENTS {
        let b = Builder::new();
        let input = b.val(b.param(Type { element, extent: Extent::Dynamic }));
        let len = b.val(b.length(input.id));
        let reversed = b.map(&[len.id], b.fill_like(input.id, 0.0), |scope, at, out| {
            out.write(Write::Put, at[0], input.within(scope).load(len.within(scope) - 1 - at[0]))
        });
        let f = b.finish(&[reversed]);
        for len in (0..=17).chain([4095, 4097]) {
            let input = ramp(element, len);
            let expected: Vec<u64> = elements(&input).into_iter().rev().collect();
            let found = conform(&f, &[input], &format!("{element}[{len}]")).unwrap();
            assert_eq!(elements(&found[0]), expected);
        }
    }
}

#[test]
fn dynamic_extents_visit_each_instance_once_and_none_if_one_is_not_positive() {
    let b = Builder::new();
    let [rows, columns] = [(); 2].map(|()| b.val(b.param(Type::INDEX)));
    let visits = b.map(&[rows.id, columns.id], b.zeros(Element::I64, 100), |scope, at, out| {
        out.write(Write::Add, at[0] * columns.within(scope) + at[1], scope.index(1))
    });
    let f = b.finish(&[visits]);
    for (rows, columns) in [(0, 5), (5, 0), (-1, -1), (3, -2), (1, 1), (9, 11), (33, 3), (2, 16)] {
        let args = [rows, columns].map(|extent: i64| Value::Scalar(extent as u64));
        let found = conform(&f, &args, &format!("{rows} by {columns}")).unwrap();
        let count = rows.max(0) * columns.max(0);
        assert_eq!(elements(&found[0]), (0..100).map(|k| (k < count).into()).collect::<Vec<u64>>());
    }
}

#[test]
fn a_histogram_counts_every_repeated_index() {
    for element in &ELEMENTS[..3] {
        for (len, bins) in [(1003, 1), (1003, 5), (20_001, 7), (20_001, 5000)] {
            let b = Builder::new();
            let keys = b.val(b.param(Type::array(Element::I64, len)));
            let counts = b.map(&[b.index(len).id], b.zeros(*element, bins), |scope, at, out| {
                out.write(Write::Add, keys.within(scope).load(at[0]), out.like(1.0))
            });
            let keys: Vec<u64> = (0..len).map(|k| (k / 3 * k % bins) as u64).collect();
            let mut expected = vec![0.0; bins];
            keys.iter().for_each(|&key| expected[key as usize] += 1.0);
            let args = [array(Element::I64, keys.into_iter())];
            let found = conform(&b.finish(&[counts]), &args, &format!("{len} in {bins}")).unwrap();
            let found: Vec<f64> = found[0].buffer().iter().map(|x| element.decode(x)).collect();
            assert_eq!(found, expected, "{len} {element} in {bins}");
        }
    }
}

#[test]
fn sums_large_enough_for_threads_round_alike_along_either_axis() {
    for (rows, columns) in [(1, 15_001), (131, 117), (3001, 5)] {
        let b = Builder::new();
        let input = b.val(b.param(Type::array(Element::F64, rows * columns)));
        let extents = [rows, columns].map(|extent| b.index(extent).id);
        let sums = [0, 1].map(|axis| {
            b.map(&extents, b.zeros(Element::F64, [rows, columns][axis]), |scope, at, out| {
                let term = input.within(scope).load(at[0] * columns as i64 + at[1]);
                out.write(Write::Add, at[axis], term.apply(Op::Exp))
            })
        });
        let f = b.finish(&sums);
        let args = arguments(&mut Rng::with_seed(2), Domain::Smooth, f.params());
        conform(&f, &args, &format!("{rows} by {columns}")).unwrap();
    }
}
