//! Scalar code that source code gets as loops over its like operations.

use std::sync::Arc;

use arbelos_ir::{Builder, Element, Fault, Function, Id, Op, Type, Val};
use arbelos_transform::roll;
use fastrand::Rng;

use crate::conform;
use crate::random::values::{arguments, assert_identical, run};
use crate::random::{Domain, seeds};

/// Rows that are combinations of earlier rows, as the tangents of a Jacobian are. Some lanes lack
/// some terms, some rows are read shifted, and some entries become the factors of later rows.
fn rows(rng: &mut Rng, element: Element) -> Arc<Function> {
    let (b, width) = (Builder::new(), rng.usize(5..14));
    let params =
        |count| b.params(&vec![Type::scalar(element); count]).into_iter().map(|id| b.val(id));
    let mut factors: Vec<Val> = params(6).collect();
    let mut rows: Vec<Vec<Val>> = (0..5).map(|_| params(width).collect()).collect();
    for _ in 0..60 {
        let [x, y] =
            [(); 2].map(|_| rows[rng.usize(rows.len().saturating_sub(9)..rows.len())].clone());
        let [p, q] = [(); 2].map(|_| factors[rng.usize(..factors.len())]);
        let (kind, lacking) = (rng.u8(..12), rng.usize(..width));
        let entry = |k: usize| match kind {
            0 | 1 if k <= lacking => p * x[k],
            0 => p * x[k] - q * y[k],
            2 => p.lt(q).select(x[k], y[k] * 0.5),
            3 => p * x[k] - y[(k + 1) % width],
            4 => (x[k] / p).abs() - y[k] * x[k],
            _ => p * x[k] + q * y[k],
        };
        let row: Vec<Val> = (0..width).map(entry).collect();
        factors.push(match rng.u8(..16) {
            0 => row[lacking].apply(Op::Tanh),
            1 => p.require(row[lacking].ne(1.0), Fault::Singular),
            _ => (p - q).apply(Op::Cos),
        });
        rows.push(row);
    }
    let results: Vec<Id> = rows.iter().rev().step_by(3).flatten().map(|entry| entry.id).collect();
    b.finish(&results)
}

#[test]
fn loops_over_lanes_keep_every_bit_in_less_code() {
    let (mut before, mut after) = (0, 0);
    for seed in seeds(12) {
        let (rng, context) = (&mut Rng::with_seed(seed), format!("seed {seed}"));
        let f = rows(rng, [Element::F64, Element::F32][seed as usize % 2]);
        let rolled = roll(&f).unwrap();
        (before, after) = (before + f.op_count(), after + rolled.op_count());
        for domain in [Domain::Smooth, Domain::Wild] {
            let args = arguments(rng, domain, f.params());
            match (run(&rolled, &args), run(&f, &args)) {
                (Ok(found), Ok(expected)) => {
                    assert_identical(&f.result_types(), &found, &expected, &context)
                }
                (found, expected) => assert!(found.is_err() && expected.is_err(), "{context}"),
            }
        }
        if seed == 1 {
            conform(&f, &arguments(rng, Domain::Smooth, f.params()), &context).unwrap();
        }
    }
    assert!(2 * after < before, "{after} of {before} operations are left");
}
