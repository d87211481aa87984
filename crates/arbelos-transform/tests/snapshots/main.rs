//! What each pass makes of small programs.
//!
//! Each folder here belongs to a pass, which turns every `NAME.before.ir` into `NAME.after.ir`.
//! With `ARBELOS_UPDATE_SNAPSHOTS` set, the tests write the second file instead of comparing it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arbelos_ir::{
    Buffer, Builder, Element, Function, Result, Type, Value, interpret, parse, simplify, verify,
};
use arbelos_transform::{
    DenseJacobian, Pattern, batch, jacobian, optimise, prepare, pull_back, push_forward,
    sparse_hessian, sparse_jacobian,
};

const UPDATE: &str = "ARBELOS_UPDATE_SNAPSHOTS";

/// The function that a pass made, and comment lines for anything else that it found.
type After = (Arc<Function>, String);

fn check(folder: &str, pass: impl Fn(&Arc<Function>) -> Result<After>) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots").join(folder);
    let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<PathBuf> =
        paths.filter(|path| path.to_string_lossy().ends_with(".before.ir")).collect();
    assert!(!cases.is_empty(), "{} has no cases", folder.display());
    for case in cases {
        let outcome = parse(&fs::read_to_string(&case).unwrap(), &|_| None).and_then(|f| pass(&f));
        let (after, comments) =
            outcome.unwrap_or_else(|error| panic!("{}: {error}", case.display()));
        verify(&after).unwrap();
        let found = format!("{comments}{after}");
        let path = case.with_extension("").with_extension("after.ir");
        if std::env::var_os(UPDATE).is_some() {
            fs::write(&path, &found).unwrap();
        }
        assert!(
            fs::read_to_string(&path).is_ok_and(|expected| expected == found),
            "{} differs from this. If the change is meant, run again with {UPDATE}=1.\n{found}",
            path.display()
        );
    }
}

/// The bits of the results for small whole numbers, whose sums are exact in any order.
fn results(f: &Function) -> Result<Vec<Vec<u64>>> {
    let argument = |(position, ty): (usize, &Type)| {
        let number = |k: usize| ty.element.encode(((position + k * k) % 7) as f64);
        match ty.fixed_len() {
            Some(len) => Value::Array(Buffer::collect(ty.element, (0..len).map(number))),
            None => Value::Scalar(number(0)),
        }
    };
    let bits = |value: Value| match value {
        Value::Scalar(bits) => vec![bits],
        Value::Array(array) => array.iter().collect(),
    };
    let args = f.params().iter().enumerate().map(argument).collect();
    Ok(interpret(f, args, &|| Ok(()))?.into_iter().map(bits).collect())
}

/// Checks a pass that must keep the results, whatever its snapshots say.
fn check_rewrite(folder: &str, rewrite: fn(&Arc<Function>) -> Arc<Function>) {
    check(folder, |before| {
        let after = rewrite(before);
        assert_eq!(results(&after)?, results(before)?, "{after}");
        Ok((after, String::new()))
    });
}

fn with_pattern((pattern, entries): (Pattern, Arc<Function>)) -> After {
    let row = |row: usize| format!("# Row {row} has the columns {:?}.\n", pattern.row(row));
    (optimise(&entries), (0..pattern.shape()[0]).map(row).collect())
}

#[test]
fn fusion_computes_an_array_where_it_is_read() {
    check_rewrite("fusion", optimise);
}

#[test]
fn batching_makes_one_map_of_independent_calls() {
    check_rewrite("batching", batch);
}

#[test]
fn a_map_over_a_patched_array_reads_the_formulas_of_the_patches() {
    check_rewrite("patches", prepare);
}

#[test]
fn a_sum_becomes_maps_of_independent_instances() {
    check_rewrite("sums", prepare);
}

#[test]
fn forward_mode_takes_a_tangent_for_each_parameter() {
    check("forward", |f| {
        let b = Builder::new();
        let args = b.params(f.params());
        let tangents: Vec<_> = b.params(f.params()).into_iter().map(Some).collect();
        let (_, tangents) = push_forward(&b, f, &args, &tangents)?;
        Ok((simplify(&b.finish(&tangents)), String::new()))
    });
}

#[test]
fn reverse_mode_takes_a_cotangent_for_each_result() {
    check("reverse", |f| {
        let b = Builder::new();
        let args = b.params(f.params());
        let cotangents: Vec<_> = b.params(&f.result_types()).into_iter().map(Some).collect();
        let (_, gradient) = pull_back(&b, f, &args, &vec![true; args.len()], &cotangents)?;
        Ok((simplify(&b.finish(&gradient)), String::new()))
    });
}

#[test]
fn a_dense_jacobian_has_every_entry() {
    check("jacobian", |f| {
        let b = Builder::new();
        let args = b.params(f.params());
        let (ids, order) = match jacobian(&b, f, &args, args.len(), Element::F64, false)? {
            DenseJacobian::Entries(ids) => (ids, "scalars, row by row"),
            DenseJacobian::Rows(id) => (vec![id], "an array, row by row"),
            DenseJacobian::Columns(id) => (vec![id], "an array, column by column"),
        };
        Ok((simplify(&b.finish(&ids)), format!("# The entries are {order}.\n")))
    });
}

#[test]
fn a_sparse_jacobian_has_the_entries_of_its_pattern() {
    check("sparse_jacobian", |f| sparse_jacobian(f, None).map(with_pattern));
}

#[test]
fn a_sparse_hessian_has_the_entries_of_its_lower_triangle() {
    check("sparse_hessian", |f| sparse_hessian(f, None).map(with_pattern));
}
