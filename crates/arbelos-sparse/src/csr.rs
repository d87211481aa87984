//! A pattern with values, and its products with vectors.

use crate::Pattern;

/// A matrix in compressed sparse rows.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Csr {
    /// Where its entries are.
    pub pattern: Pattern,
    /// The value of each entry.
    pub values: Vec<f64>,
}

/// The product of a sparse matrix and a vector.
pub fn multiply(pattern: &Pattern, values: &[f64], x: &[f64], product: &mut [f64]) {
    for (row, sum) in product.iter_mut().enumerate() {
        let terms = pattern.row(row).iter().zip(&values[pattern.starts()[row]..]);
        *sum = terms.map(|(&column, value)| value * x[column as usize]).sum();
    }
}

/// Adds the product of a sparse matrix's transpose and a vector to `sums`.
pub fn add_transposed(pattern: &Pattern, values: &[f64], x: &[f64], sums: &mut [f64]) {
    for ((row, column), value) in pattern.entries().zip(values) {
        sums[column as usize] += value * x[row as usize];
    }
}
