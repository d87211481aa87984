//! Where the entries of a problem's derivatives are, if the user says so.

use std::sync::Arc;

use arbelos_array::Pattern;
use arbelos_ir::{Poll, Result, fail};
use arbelos_sparse::largest;
use serde::Serialize;

use super::check::scattered;
use super::{Problem, Quantity, Request};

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

impl Problem {
    /// Fails if a pattern that the user gave lacks an entry at `x`. The product of the matrix with a
    /// vector then differs from the model's own derivative along that vector.
    pub(super) fn check_patterns(&self, x: &[f64], request: &Request, poll: Poll) -> Result<()> {
        let Some(products) = &self.products else { return Ok(()) };
        let ([m, n], params) = (self.jacobian.shape(), request.params);
        let direction: Vec<f64> = (0..n).map(scattered).collect();
        let lam: Vec<f64> = (n..n + m).map(scattered).collect();
        let mut products = products.bind(params)?;
        // What the model cannot compute here is for the solver to report.
        if products.call(&[x, &lam, &direction], poll).is_err() {
            return Ok(());
        }
        let hessian = self.hessian.get().map(|hessian| &hessian.1);
        let matrices: [(_, Option<&Arc<Pattern>>); 2] =
            [(Quantity::Jacobian, Some(&self.jacobian)), (Quantity::Hessian, hessian)];
        for (k, (quantity, pattern)) in matrices.into_iter().enumerate() {
            let mut errors = products.result(k).to_vec();
            let Some(pattern) = pattern.filter(|all| all.shape()[0] == errors.len()) else {
                continue;
            };
            let mut sizes: Vec<f64> = errors.iter().map(|exact| exact.abs()).collect();
            let values = self.evaluate(quantity, &[x, &[1.0], &lam], params, poll)?;
            for ((i, j), value) in pattern.entries().zip(values) {
                let mirrored = (quantity == Quantity::Hessian && i != j).then_some((j, i));
                for (i, j) in [(i, j)].into_iter().chain(mirrored) {
                    errors[i as usize] -= value * direction[j as usize];
                    sizes[i as usize] += value.abs();
                }
            }
            sizes.iter_mut().filter(|size| !size.is_finite()).for_each(|size| *size = 0.0);
            let noise = 1e-13 * largest(&sizes);
            let is_wrong = |&k: &usize| sizes[k] > 0.0 && errors[k].abs() > 1e-6 * sizes[k] + noise;
            if let Some(row) = (0..errors.len()).find(is_wrong) {
                fail!(
                    Value,
                    "the sparsity pattern of the {quantity:?} lacks an entry in row {row}.\nAdd it, or let the pattern be detected."
                );
            }
        }
        Ok(())
    }
}
