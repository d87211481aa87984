//! Sparse factorisations that keep their analysis of one pattern, and sparse products.

mod banded;
mod fill;
mod multifrontal;
mod pace;
mod symmetric;
mod unstructured;

use arbelos_array::Pattern;
use arbelos_ir::Result;
use banded::Banded;
pub use fill::check_room_for_program;
pub use multifrontal::{Analysis, Inertia, Multifrontal};
pub use symmetric::Symmetric;
use unstructured::Unstructured;

enum Form {
    Banded(Banded),
    Unstructured(Box<Unstructured>),
}

/// The LU factors of a square matrix.
pub struct General {
    form: Form,
    is_finite: bool,
}

impl General {
    /// For a matrix with this pattern, or `by_columns` with that of its transpose.
    pub fn new(pattern: &Pattern, by_columns: bool) -> Result<General> {
        let entry = move |(a, b): (u32, u32)| {
            if by_columns { (b as usize, a as usize) } else { (a as usize, b as usize) }
        };
        let form = match Banded::new(pattern.shape()[0], pattern.entries().map(entry)) {
            Some(banded) => Form::Banded(banded),
            None => Form::Unstructured(Box::new(Unstructured::new(pattern, !by_columns)?)),
        };
        Ok(General { form, is_finite: false })
    }

    /// Factorises the matrix with these entries. Only a lack of memory and Ctrl-C are errors.
    pub fn factor(&mut self, values: &[f64]) -> Result<()> {
        self.is_finite = is_finite(values);
        match &mut self.form {
            _ if !self.is_finite => {}
            Form::Banded(factors) => factors.factor(values),
            Form::Unstructured(factors) => factors.factor(values)?,
        }
        Ok(())
    }

    /// Replaces a right-hand side by the solution, which is not finite if the matrix is singular.
    pub fn solve(&mut self, x: &mut [f64]) {
        match &mut self.form {
            _ if !self.is_finite => x.fill(f64::NAN),
            Form::Banded(factors) => factors.solve(x),
            Form::Unstructured(factors) => factors.solve(x),
        }
    }
}

/// Whether all the numbers are finite. The sums are apart so that they run on vector lanes.
#[inline]
pub fn is_finite(numbers: &[f64]) -> bool {
    let ((chunks, rest), mut sums) = (numbers.as_chunks::<8>(), [0.0; 8]);
    chunks.iter().for_each(|chunk| (0..8).for_each(|k| sums[k] += 0.0 * chunk[k]));
    rest.iter().all(|x| x.is_finite()) && sums == [0.0; 8]
}

/// The product of a sparse matrix and a vector.
pub fn multiply(pattern: &Pattern, values: &[f64], x: &[f64], product: &mut [f64]) {
    for (row, sum) in product.iter_mut().enumerate() {
        let terms = pattern.row(row).iter().zip(&values[pattern.starts()[row]..]);
        *sum = terms.map(|(&column, value)| value * x[column as usize]).sum();
    }
}

/// Adds the product of a sparse matrix's transpose and a vector to `sums`.
pub(crate) fn add_transposed(pattern: &Pattern, values: &[f64], x: &[f64], sums: &mut [f64]) {
    for ((row, column), value) in pattern.entries().zip(values) {
        sums[column as usize] += value * x[row as usize];
    }
}

/// The largest magnitude, which is NaN if any number is.
pub fn largest(numbers: &[f64]) -> f64 {
    numbers.iter().fold(0.0, |most, x| if x.abs() > most || x.is_nan() { x.abs() } else { most })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_solution_gives_back_its_right_hand_side_whatever_the_band_and_the_pivots() {
        let mut rng = fastrand::Rng::with_seed(0);
        for (below, above, corner) in [(0, 0, 0), (1, 1, 0), (3, 1, 0), (1, 4, 0), (2, 2, 1)] {
            let is_inside = |&(i, j): &(u32, u32)| (j + below >= i && j <= i + above) || j < corner;
            let pattern =
                Pattern::new([60, 60], (0..3600).map(|k| (k / 60, k % 60)).filter(is_inside));
            let mut random = |len: usize| (0..len).map(|_| rng.f64() - 0.5).collect::<Vec<_>>();
            let (values, rhs) = (random(pattern.columns().len()), random(60));
            for by_columns in [false, true] {
                let (mut factors, mut x) =
                    (General::new(&pattern, by_columns).unwrap(), rhs.clone());
                factors.factor(&values).unwrap();
                factors.solve(&mut x);
                let mut found = vec![0.0; 60];
                [multiply, add_transposed][usize::from(by_columns)](
                    &pattern, &values, &x, &mut found,
                );
                assert!((0..60).all(|k| (found[k] - rhs[k]).abs() < 1e-13 * largest(&x)));
            }
        }
    }
}
