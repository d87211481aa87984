//! Eliminating variables that are linear combinations of others.
//!
//! The first variables are the *unknowns* `x`. Each further one is *defined* by those before it, so
//! all of them are `z = R x` for a sparse `R`. That takes a linear form `g` in `z` to `g R`, and a
//! quadratic form `C` to `Rᵀ C R`. In every product a zero wins, even over a NaN.

use std::collections::BTreeMap;

use arbelos_ir::Result;

use crate::block::check_size;
use crate::zeros;

/// A variable and its coefficient.
pub type Coefficient = (u32, f64);

/// A dense symmetric matrix in a few variables.
pub struct QuadraticForm {
    /// The variable of each row.
    pub variables: Vec<u32>,
    /// Both triangles, by rows.
    pub matrix: Vec<f64>,
}

/// A product in which a zero wins, as the derivative of a branch that is not taken must.
#[inline]
pub fn times(x: f64, y: f64) -> f64 {
    if x == 0.0 || y == 0.0 { 0.0 } else { x * y }
}

/// The matrix `R`, with the definitions that it came from.
pub struct Substitution {
    unknowns: u32,
    /// The rows of `R` for the defined variables.
    rows: Vec<Coefficient>,
    /// The terms of each definition that are in other defined variables.
    links: Vec<Coefficient>,
    /// Where each defined variable's part of those two starts, and then their lengths.
    starts: Vec<[usize; 2]>,
}

impl Substitution {
    /// With so many unknowns, and no other variable yet.
    pub fn new(unknowns: u32) -> Substitution {
        Substitution { unknowns, rows: Vec::new(), links: Vec::new(), starts: vec![[0; 2]] }
    }

    /// Adds the next variable, which is the sum of these terms.
    pub fn define(&mut self, terms: &[Coefficient]) -> Result<()> {
        let row = self.linear(terms);
        self.rows.extend(row);
        self.links.extend(terms.iter().filter(|term| term.0 >= self.unknowns));
        self.starts.push([self.rows.len(), self.links.len()]);
        check_size(4 * self.rows.len().max(self.starts.len()))
    }

    /// A variable's row of `R`.
    #[inline]
    fn row(&self, variable: u32) -> impl Iterator<Item = Coefficient> {
        let (own, stored) = match variable.checked_sub(self.unknowns).map(|k| k as usize) {
            Some(k) => (None, &self.rows[self.starts[k][0]..self.starts[k + 1][0]]),
            None => (Some((variable, 1.0)), &[][..]),
        };
        own.into_iter().chain(stored.iter().copied())
    }

    /// `g R`: the same linear form in the unknowns, which rise.
    pub fn linear(&self, terms: &[Coefficient]) -> Vec<Coefficient> {
        let mut found = Vec::with_capacity(terms.len());
        for &(variable, factor) in terms {
            found.extend(self.row(variable).map(|(k, x)| (k, times(factor, x))));
        }
        found.sort_by_key(|term| term.0);
        found.dedup_by(|next, kept| {
            kept.1 += if next.0 == kept.0 { next.1 } else { 0.0 };
            next.0 == kept.0
        });
        found
    }

    /// The weight that each defined variable has in a linear form, counting its part in later
    /// definitions. The variables fall, and those that the form does not reach are left out.
    pub fn weights(&self, terms: &[Coefficient]) -> Vec<Coefficient> {
        let (mut pending, mut found) = (BTreeMap::<u32, f64>::new(), Vec::new());
        for &(variable, factor) in terms.iter().filter(|term| term.0 >= self.unknowns) {
            *pending.entry(variable).or_default() += factor;
        }
        while let Some((variable, weight)) = pending.pop_last() {
            let k = (variable - self.unknowns) as usize;
            for &(earlier, x) in &self.links[self.starts[k][1]..self.starts[k + 1][1]] {
                *pending.entry(earlier).or_default() += times(weight, x);
            }
            found.push((variable, weight));
        }
        found
    }

    /// The unknowns that some forms couple, in rising order.
    pub fn support(&self, forms: &[QuadraticForm]) -> Vec<u32> {
        let mut found = Vec::new();
        for &variable in forms.iter().flat_map(|form| &form.variables) {
            found.extend(self.row(variable).map(|term| term.0));
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    /// The sum of `Rᵀ C R` over some forms `C`, in their [`support`](Self::support).
    pub fn quadratic(&self, forms: &[QuadraticForm]) -> Result<QuadraticForm> {
        let variables = self.support(forms);
        let n = variables.len();
        let (mut matrix, mut product) = (zeros::<f64>(n * n)?, vec![0.0; n]);
        // The entries of `R` in a form's rows, with the columns numbered as in the result.
        let mut entries: Vec<(usize, usize, f64)> = Vec::new();
        for form in forms {
            entries.clear();
            for (row, &variable) in form.variables.iter().enumerate() {
                let local = |(k, x)| (row, variables.partition_point(|&other| other < k), x);
                entries.extend(self.row(variable).map(local));
            }
            for left in entries.chunk_by(|a, b| a.0 == b.0) {
                let line = &form.matrix[left[0].0 * form.variables.len()..];
                product.fill(0.0);
                entries.iter().for_each(|&(row, j, x)| product[j] += times(line[row], x));
                for &(_, i, x) in left.iter().filter(|entry| entry.2 != 0.0) {
                    let upper = matrix[i * n + i..(i + 1) * n].iter_mut().zip(&product[i..]);
                    upper.for_each(|(entry, &y)| *entry += times(x, y));
                }
            }
        }
        (0..n).for_each(|i| (0..i).for_each(|j| matrix[i * n + j] = matrix[j * n + i]));
        Ok(QuadraticForm { variables, matrix })
    }
}
