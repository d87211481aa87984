//! The entries of a known pattern, from a few dense columns and rows.
//!
//! Columns that share no row are moved together, and rows that share no column are added up. The
//! longest rows are taken the second way, so that one dense row does not set all columns apart.

use std::sync::Arc;

use arbelos_ir::{Builder, Element, Function, Id, Result, Type, Write, fail};

use super::weights::index_at;
use super::{Pattern, SparseMatrix};
use crate::derivative::{DenseJacobian, jacobian};

/// The most entries in the dense columns, or in the dense rows.
const MAX_DENSE: usize = 1 << 30;

/// A colour for each row, such that rows with a common column differ, and the number of colours.
fn colour(pattern: &Pattern) -> (Vec<u32>, usize) {
    // For each column, a bit for each colour that it has met.
    let mut met: Vec<Vec<u64>> = vec![Vec::new(); pattern.shape()[1]];
    let mut choose = |row: usize| {
        let columns = pattern.row(row).iter().map(|&column| column as usize);
        let taken = |word| columns.clone().fold(0, |all, k| all | met[k].get(word).unwrap_or(&0));
        let free =
            |word: usize| (taken(word) != u64::MAX).then(|| (word, taken(word).trailing_ones()));
        let (word, bit) = (0..).find_map(free).expect("the colours have no end");
        for column in columns {
            let len = met[column].len().max(word + 1);
            met[column].resize(len, 0);
            met[column][word] |= 1 << bit;
        }
        64 * word as u32 + bit
    };
    let colours: Vec<u32> = (0..pattern.shape()[0]).map(&mut choose).collect();
    let count = colours.iter().max().map_or(0, |&most| most as usize + 1);
    (colours, count)
}

/// The length from which rows are better added up, by a bound on the colours that each way takes.
fn long_row(pattern: &Pattern) -> usize {
    let len = |row: usize| pattern.row(row).len();
    let mut rows: Vec<usize> = (0..pattern.shape()[0]).collect();
    rows.sort_unstable_by_key(|&row| std::cmp::Reverse(len(row)));
    let (mut heights, mut tallest) = (vec![0; pattern.shape()[1]], 0);
    let mut best = (usize::MAX, 0);
    for same in rows.chunk_by(|&a, &b| len(a) == len(b)) {
        best = best.min((len(same[0]) + 2 * tallest, len(same[0]) + 1));
        for &column in same.iter().flat_map(|&row| pattern.row(row)) {
            heights[column as usize] += 1;
            tallest = tallest.max(heights[column as usize]);
        }
    }
    best.min((2 * tallest, 0)).1
}

/// `f` with a further first parameter, whose elements are added to the inputs of their colours.
fn with_columns_joined(f: &Function, colours: &[u32], count: usize) -> Arc<Function> {
    let (b, element) = (Builder::new(), f.params()[0].element);
    let (moves, mut args) = (b.val(b.param(Type::array(element, count))), b.params(f.params()));
    let x = b.val(args[0]);
    args[0] = b.map(&[b.length(x.id)], b.zero(f.params()[0]), |scope, at, moved| {
        let step = moves.within(scope).load(index_at(scope, at[0], colours));
        moved.write(Write::Put, at[0], x.within(scope).load(at[0]) + step)
    });
    b.finish(&b.inline(f, &args))
}

/// `f` with these of its results added up by their colours.
fn with_rows_joined(f: &Function, rows: &[u32], colours: &[u32], count: usize) -> Arc<Function> {
    let b = Builder::new();
    let results = b.val(b.inline(f, &b.params(f.params()))[0]);
    let colours: Vec<u32> = rows.iter().map(|&row| colours[row as usize]).collect();
    let sums = b.zeros(results.element(), count);
    b.finish(&[b.map(&[b.index(rows.len()).id], sums, |scope, at, sums| {
        let result = results.within(scope).load(index_at(scope, at[0], rows));
        sums.write(Write::Add, index_at(scope, at[0], &colours), result)
    })])
}

/// Puts entries of the dense Jacobian of `f` into `values`. Each is a slot, a row and a column.
fn pick(
    b: &Builder,
    values: Id,
    f: &Arc<Function>,
    args: &[Id],
    picks: Vec<[u32; 3]>,
) -> Result<Id> {
    let [height, width] = super::shape(f);
    if height * width > MAX_DENSE {
        fail!(Limit, "the derivative takes {height} by {width} numbers even when it is compressed");
    }
    let (dense, strides) = match jacobian(b, f, args, 1, Element::F64, false)? {
        DenseJacobian::Entries(entries) => (b.pack(Element::F64, &entries), [width, 1]),
        DenseJacobian::Rows(rows) => (rows, [width, 1]),
        DenseJacobian::Columns(columns) => (columns, [1, height]),
    };
    let position =
        |[_, row, column]: &[u32; 3]| row * strides[0] as u32 + column * strides[1] as u32;
    let (slots, positions): (Vec<u32>, Vec<u32>) =
        picks.iter().map(|e| (e[0], position(e))).unzip();
    Ok(b.map(&[b.index(slots.len()).id], values, |scope, at, values| {
        let entry = b.val(dense).within(scope).load(index_at(scope, at[0], &positions));
        values.write(Write::Add, index_at(scope, at[0], &slots), entry)
    }))
}

pub(super) fn derive(f: &Function, full: &Pattern, is_lower: bool) -> Result<SparseMatrix> {
    let part = |keep: &dyn Fn(&(u32, u32)) -> bool| {
        Pattern::new(full.shape(), full.entries().filter(keep))
    };
    let (pattern, long) = (part(&|(row, column)| column <= row || !is_lower), long_row(full));
    let is_long = |row: u32| full.row(row as usize).len() >= long;
    let slots = || pattern.entries().zip(0..);

    let b = Builder::new();
    let args = b.params(f.params());
    let mut values = b.zeros(Element::F64, pattern.columns().len());
    let (colours, count) = colour(&part(&|entry| !is_long(entry.0)).transposed().0);
    let short = slots().filter(|((row, _), _)| !is_long(*row));
    let picks: Vec<_> =
        short.map(|((row, column), k)| [k, row, colours[column as usize]]).collect();
    if !picks.is_empty() {
        // Adding -0.0 changes no number.
        let still = b.fill(b.index(count).id, b.number(f.params()[0].element, -0.0));
        let joined = with_columns_joined(f, &colours, count);
        values = pick(&b, values, &joined, &[&[still], &args[..]].concat(), picks)?;
    }
    let (colours, count) = colour(&part(&|entry| is_long(entry.0)));
    let long = slots().filter(|((row, _), _)| is_long(*row));
    let picks: Vec<_> = long.map(|((row, column), k)| [k, colours[row as usize], column]).collect();
    if !picks.is_empty() {
        let rows: Vec<u32> = (0..full.shape()[0] as u32).filter(|&row| is_long(row)).collect();
        values = pick(&b, values, &with_rows_joined(f, &rows, &colours, count), &args, picks)?;
    }
    Ok((pattern, b.finish(&[values])))
}
