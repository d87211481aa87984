//! Where the entries of a problem's derivatives are, if the user says so.

use std::sync::Arc;

use arbelos_array::Pattern;
use arbelos_ir::{Poll, Result, fail};
use arbelos_sparse::largest;
use serde::Serialize;

use super::{Problem, Quantity, Request};
use crate::curvature::scattered;

/// So many rows of a matrix are tested for entries of any size, the most suspect first.
const EXACT_ROWS: usize = 16;

/// How the pattern of a Jacobian or a Hessian is found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub enum Sparsity {
    /// From the model. It holds for every value of the variables and the parameters.
    #[default]
    Detected,
    /// Every entry is taken, and the model is not analysed.
    Dense,
    /// The rows and the columns of the entries. Those of a Hessian may be in either triangle. A solve
    /// fails if the model has a slope outside of them, at its start or at its end.
    Entries(Vec<(usize, usize)>),
}

impl Sparsity {
    /// The whole pattern, unless it is to be detected.
    pub(super) fn pattern(&self, [m, n]: [usize; 2], is_hessian: bool) -> Result<Option<Pattern>> {
        let what = if is_hessian { "Hessian" } else { "Jacobian" };
        match self {
            Sparsity::Detected => Ok(None),
            Sparsity::Dense if m.saturating_mul(n) > Pattern::MAX_ENTRIES => {
                fail!(Limit, "a dense {what} of {m} by {n} is too large.\nLet it be sparse.")
            }
            Sparsity::Dense => Ok(Some(Pattern::full([m, n]))),
            Sparsity::Entries(given) => {
                if let Some(entry) = given.iter().find(|&&(i, j)| i >= m || j >= n) {
                    fail!(
                        Value,
                        "the {what} is {m} by {n}, but its pattern has the entry {entry:?}"
                    );
                }
                let mirrored = given.iter().filter(|_| is_hessian).map(|&(i, j)| (j, i));
                let all = given.iter().copied().chain(mirrored);
                Ok(Some(Pattern::of_unsorted([m, n], all.map(|(i, j)| (i as u32, j as u32)))))
            }
        }
    }
}

/// The exact product of a matrix with a vector, unless the model fails.
type Product<'p> = &'p mut dyn FnMut(&[f64]) -> Option<Vec<f64>>;

/// A row in which a matrix has an entry beside these, which are its `(row, column, value)`.
fn lacking_row(entries: &[(usize, usize, f64)], n: usize, product: Product) -> Option<usize> {
    // For each row, the difference of the two products, and the size of its terms.
    let mut compare = |direction: &[f64]| {
        let mut errors = product(direction)?;
        let mut sizes: Vec<f64> = errors.iter().map(|exact| exact.abs()).collect();
        for &(i, j, value) in entries {
            errors[i] -= value * direction[j];
            sizes[i] += (value * direction[j]).abs();
        }
        sizes.iter_mut().filter(|size| !size.is_finite()).for_each(|size| *size = 0.0);
        Some((errors, sizes))
    };
    let direction: Vec<f64> = (0..n).map(scattered).collect();
    let (errors, sizes) = compare(&direction)?;
    let noise = 1e-13 * largest(&sizes);
    let is_wrong = |&k: &usize| sizes[k] > 0.0 && errors[k].abs() > 1e-6 * sizes[k] + noise;
    if let Some(row) = (0..errors.len()).find(is_wrong) {
        return Some(row);
    }

    // An entry that is small by its variable's unit stands out once the columns are levelled.
    let mut most = vec![1e-30 * largest(&sizes).max(1e-100); n];
    entries.iter().for_each(|&(_, j, value)| most[j] = most[j].max(value.abs()));
    let levelled = compare(&Vec::from_iter((0..n).map(|j| direction[j] / most[j])))?;
    let share = |k: usize| (errors[k] / sizes[k]).abs().max((levelled.0[k] / levelled.1[k]).abs());
    let mut suspects: Vec<usize> =
        (0..errors.len()).filter(|&k| errors.len() <= EXACT_ROWS || share(k) > 1e-13).collect();
    suspects.sort_by(|&a, &b| share(b).total_cmp(&share(a)));
    // Without its listed columns a row is zero, but for rounding in terms that cancel. Unlike an
    // entry, that does not scale with the vector.
    suspects.into_iter().take(EXACT_ROWS).find(|&row| {
        let mut others = direction.clone();
        entries.iter().filter(|entry| entry.0 == row).for_each(|entry| others[entry.1] = 0.0);
        let mut along = |factor: f64| {
            let scaled: Vec<f64> = others.iter().map(|x| factor * x).collect();
            product(&scaled).map_or(0.0, |found| found[row] / factor)
        };
        let first = along(1.0);
        first.is_normal() && [0.7, 1.3].into_iter().all(|by| (along(by) / first - 1.0).abs() < 1e-6)
    })
}

impl Problem {
    /// Fails if a pattern that the user gave lacks an entry at `x`. The product of the matrix with a
    /// vector then differs from the model's own derivative along that vector.
    pub(super) fn check_patterns(&self, x: &[f64], request: &Request, poll: Poll) -> Result<()> {
        let Some(products) = &self.products else { return Ok(()) };
        let ([m, n], params) = (self.jacobian.shape(), request.params);
        let lam: Vec<f64> = (n..n + m).map(scattered).collect();
        let mut products = products.bind(params)?;
        // What the model cannot compute here is for the solver to report.
        if products.call(&[x, &lam, &vec![0.0; n]], poll).is_err() {
            return Ok(());
        }
        let hessian = self.hessian.get().map(|hessian| &hessian.1);
        let matrices: [(_, Option<&Arc<Pattern>>); 2] =
            [(Quantity::Jacobian, Some(&self.jacobian)), (Quantity::Hessian, hessian)];
        for (k, (quantity, pattern)) in matrices.into_iter().enumerate() {
            let Some(pattern) = pattern.filter(|all| all.shape()[0] == products.result(k).len())
            else {
                continue;
            };
            let values = self.evaluate(quantity, &[x, &[1.0], &lam], params, poll)?;
            let mut entries = Vec::new();
            for ((i, j), value) in pattern.entries().zip(values) {
                entries.push((i as usize, j as usize, value));
                if quantity == Quantity::Hessian && i != j {
                    entries.push((j as usize, i as usize, value));
                }
            }
            let mut product = |direction: &[f64]| {
                products.call(&[x, &lam, direction], poll).ok()?;
                Some(products.result(k).to_vec())
            };
            if let Some(row) = lacking_row(&entries, n, &mut product) {
                fail!(
                    Value,
                    "the sparsity pattern of the {quantity:?} lacks an entry in row {row}.\nAdd it, or let the pattern be detected."
                );
            }
        }
        Ok(())
    }
}
