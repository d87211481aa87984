//! Products of large matrices.

use arbelos_ir::Result;

use super::matrix::{only_where, plus, present};
use super::routine::Routine;
use super::stack::over_leading_axes;
use crate::TracedArray;
use crate::product::{Zeros, contract};

/// `a @ b` on `faer`, for stacks of one float type whose matrices fit together and are not empty.
pub(crate) fn multiply(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    let each = |pair: &[TracedArray]| Ok(vec![product(&pair[0], &pair[1])?]);
    Ok(over_leading_axes(&[a.clone(), b.clone()], &each)?.remove(0))
}

fn flip(a: &TracedArray, flipped: bool) -> TracedArray {
    if flipped { a.transpose() } else { a.clone() }
}

fn product(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    // A transposed view is passed as the matrix behind it, which saves a copy.
    let flipped = [a, b].map(|factor| factor.layout.strides[0] == 1);
    let [total] = Routine::Product(flipped).apply(&[&flip(a, flipped[0]), &flip(b, flipped[1])])?;
    Ok(total)
}

/// The product as a map, which shows that a row of it depends on one row of the first factor.
pub(super) fn as_map(flipped: [bool; 2], args: &[TracedArray]) -> Result<TracedArray> {
    let (rows, columns) = (flip(&args[0], flipped[0]), flip(&args[1], !flipped[1]));
    contract(&[rows.expand(1)?, columns], 1, false, Zeros::Structural)
}

pub(super) fn tangent(
    flipped: [bool; 2],
    args: &[TracedArray],
    tangents: &[TracedArray],
) -> Result<TracedArray> {
    let [first] = Routine::Product(flipped).apply(&[&tangents[0], &args[1]])?;
    let [second] = Routine::Product(flipped).apply(&[&args[0], &tangents[1]])?;
    plus(&first, &second)
}

/// The cotangent of one of the two arguments, given that of the product.
pub(super) fn cotangent(
    flipped: [bool; 2],
    args: &[TracedArray],
    arg: usize,
    total: &TracedArray,
) -> Result<TracedArray> {
    // Only the lines of the other factor that reach a present entry count, whatever the rest hold.
    let [rows, columns] = [present(total, 1)?, present(total, 0)?];
    let other = only_where([&columns, &rows][arg], &flip(&args[1 - arg], flipped[1 - arg]))?;
    let found = match (arg, flipped[arg]) {
        (0, false) => product(total, &other.transpose()),
        (0, true) => product(&other, &total.transpose()),
        (_, false) => product(&other.transpose(), total),
        (_, true) => product(&total.transpose(), &other),
    };
    only_where(&flip([&rows, &columns][arg], flipped[arg]), &found?)
}
