//! LU factors, in the form that suits the pattern.

use arbelos_ir::Result;

use super::banded::Banded;
use super::unstructured::Unstructured;
use crate::{Pattern, SparseSolver, is_finite};

enum Form {
    Banded(Banded),
    Unstructured(Box<Unstructured>),
}

/// The LU factors of a square matrix, with partial pivoting.
pub struct Lu {
    form: Form,
    is_finite: bool,
}

impl Lu {
    /// For a matrix with this pattern, or `by_columns` with that of its transpose.
    pub fn new(pattern: &Pattern, by_columns: bool) -> Result<Lu> {
        let entry = move |(a, b): (u32, u32)| {
            if by_columns { (b as usize, a as usize) } else { (a as usize, b as usize) }
        };
        let form = match Banded::new(pattern.shape()[0], pattern.entries().map(entry)) {
            Some(banded) => Form::Banded(banded),
            None => Form::Unstructured(Box::new(Unstructured::new(pattern, !by_columns)?)),
        };
        Ok(Lu { form, is_finite: false })
    }
}

impl SparseSolver for Lu {
    fn analyse(pattern: &Pattern) -> Result<Lu> {
        Lu::new(pattern, false)
    }

    /// A pivot of zero shows only in the solution.
    fn factor(&mut self, values: &[f64]) -> Result<bool> {
        self.is_finite = is_finite(values);
        match &mut self.form {
            _ if !self.is_finite => {}
            Form::Banded(factors) => factors.factor(values),
            Form::Unstructured(factors) => factors.factor(values)?,
        }
        Ok(self.is_finite)
    }

    fn solve(&mut self, x: &mut [f64]) -> Result<()> {
        match &mut self.form {
            _ if !self.is_finite => x.fill(f64::NAN),
            Form::Banded(factors) => factors.solve(x),
            Form::Unstructured(factors) => factors.solve(x),
        }
        Ok(())
    }
}
