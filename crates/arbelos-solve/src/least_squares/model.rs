//! The linear model of the residuals, and its least point within a radius.
//!
//! Neither form squares the Jacobian, which would lose half the digits.

use std::cell::Cell;

use arbelos_array::Pattern;
use arbelos_dense::DenseError;
use arbelos_ir::{Buffer, Element, Fault, Poll, Result};
use arbelos_sparse::{Ldlt, SparseSolver, largest};

use super::heavy::lightened;

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub(super) fn norm(x: &[f64]) -> f64 {
    let size = largest(x);
    if size > 0.0 { size * x.iter().map(|x| (x / size).powi(2)).sum::<f64>().sqrt() } else { size }
}

enum Form {
    /// The singular values, the right vectors by rows, and the residuals along the left ones.
    Dense { values: Vec<f64>, right: Vec<f64>, along: Vec<f64> },
    /// The matrix `[[I, J], [Jᵀ, -damping]]`, the entries of `J`, and the residuals.
    Sparse { factors: Ldlt, entries: Vec<f64>, residuals: Vec<f64> },
}

pub(super) struct Model<'m> {
    pattern: &'m Pattern,
    form: Form,
    /// The damping of the last step, from which the next search starts.
    damping: f64,
}

impl<'m> Model<'m> {
    pub fn new(pattern: &'m Pattern, is_dense: bool) -> Model<'m> {
        let ([m, n], [a, b, c]) = (pattern.shape(), Default::default());
        let entries =
            pattern.entries().zip(0..).map(|((row, column), k)| (m as u32 + column, row, k));
        let form = match is_dense {
            true => Form::Dense { values: a, right: b, along: c },
            false => Form::Sparse { factors: Ldlt::new(m + n, entries), entries: a, residuals: b },
        };
        Model { pattern, form, damping: 0.0 }
    }

    /// Takes a new Jacobian, without the columns of the variables that are held.
    pub fn update(
        &mut self,
        jacobian: &[f64],
        is_held: &[bool],
        found: &[f64],
        poll: Poll,
    ) -> Result<()> {
        let [m, n] = self.pattern.shape();
        let free = self.pattern.entries().zip(jacobian);
        let free = free.map(|(at, &x)| (at, if is_held[at.1 as usize] { 0.0 } else { x }));
        match &mut self.form {
            Form::Sparse { entries, residuals, .. } => {
                (*entries, *residuals) = (free.map(|entry| entry.1).collect(), found.to_vec())
            }
            Form::Dense { values, right, along } => {
                let (len, reason) = (m.max(n) * n, Cell::new(None));
                let no_memory = || Buffer::out_of_memory(Element::F64, len);
                let blank = || bytemuck::try_zeroed_vec::<f64>(len).map_err(|()| no_memory());
                let (mut matrix, mut left) = (blank()?, blank()?);
                free.for_each(|((row, column), x)| matrix[row as usize * n + column as usize] = x);
                (*values, *right, *along) = (vec![0.0; n], vec![0.0; n * n], vec![0.0; n]);
                let watch = || {
                    poll().map_err(|error| {
                        reason.set(Some(error));
                        DenseError::Stopped
                    })
                };
                let outcome = arbelos_dense::svd(&matrix, values, Some([&mut left, right]), &watch);
                outcome.map_err(|failure| match failure {
                    DenseError::Memory => no_memory(),
                    _ => reason.take().unwrap_or(Fault::Unconverged.into()),
                })?;
                for (row, residual) in left.chunks(n).zip(found) {
                    along.iter_mut().zip(row).for_each(|(sum, left)| *sum += left * residual);
                }
            }
        }
        Ok(())
    }

    /// The step `p` with this damping, and `pᵀ (JᵀJ + damping)⁻¹ p`.
    fn damped(&mut self, damping: f64) -> Result<(Vec<f64>, f64)> {
        let [m, n] = self.pattern.shape();
        Ok(match &mut self.form {
            Form::Dense { values, right, along } => {
                let is_kept = |s: f64| s > f64::EPSILON * values[0] || damping > 0.0;
                let inverse = |s: f64| if is_kept(s) { 1.0 / (s * s + damping) } else { 0.0 };
                let parts: Vec<f64> =
                    values.iter().zip(along).map(|(&s, r)| -s * *r * inverse(s)).collect();
                let curvature =
                    values.iter().zip(&parts).map(|(&s, part)| part * part * inverse(s)).sum();
                (right.chunks(n).map(|row| dot(row, &parts)).collect(), curvature)
            }
            Form::Sparse { factors, entries, residuals } => {
                // Both blocks are scaled to the size of the entries, so that the pivots are alike.
                // Heavy rows are left out of that, or they would swamp the others.
                // Beyond what the digits can span, a pass with other weights has to do that.
                let weights = lightened(self.pattern, entries, 1e2)
                    .filter(|all| all.iter().all(|&weight| weight > 1e-13));
                let light = |row: u32| weights.as_ref().map_or(1.0, |all| all[row as usize]);
                let weigh = |((row, column), entry): (_, &f64)| (column, entry * light(row));
                let weighed = || self.pattern.entries().zip(&*entries).map(weigh);
                let size = weighed().fold(f64::MIN_POSITIVE, |most, entry| most.max(entry.1.abs()));
                // The least damping is each column's own, or it would hold back the small ones.
                let mut squares = vec![f64::EPSILON.powi(2); n];
                for (column, entry) in weighed() {
                    squares[column as usize] += (entry / size).powi(2);
                }
                let corner = |k: usize| -(damping / size).max(1e-15 * size * squares[k]);
                factors.factor_shifted(entries, |k| if k < m { size } else { corner(k - m) })?;
                let mut rhs: Vec<f64> = residuals.iter().map(|r| -r).chain(vec![0.0; n]).collect();
                factors.solve(&mut rhs)?;
                let step = rhs.split_off(m);
                rhs.fill(0.0);
                rhs.extend(step.iter().map(|step| -step / size));
                factors.solve(&mut rhs)?;
                let curvature = dot(&step, &rhs[m..]);
                (step, curvature)
            }
        })
    }

    /// The best step of about `radius` or less, and whether it is the undamped one. The damping is
    /// found by Newton's method on the reciprocal of the step's length, as Moré does.
    pub fn step(&mut self, radius: f64, slope: f64) -> Result<(Vec<f64>, bool)> {
        const MAX_ROUNDS: usize = 30;
        let (mut step, _) = self.damped(0.0)?;
        if norm(&step) <= radius {
            return Ok((step, true));
        }
        let (mut low, mut high) = (0.0, slope / radius);
        for _ in 0..MAX_ROUNDS {
            if !(self.damping > low && self.damping < high) {
                self.damping = f64::max(1e-3 * high, (low * high).sqrt());
            }
            let curvature;
            (step, curvature) = self.damped(self.damping)?;
            let length = norm(&step);
            if (length - radius).abs() < 0.01 * radius {
                break;
            }
            *(if length < radius { &mut high } else { &mut low }) = self.damping;
            self.damping += (length / radius - 1.0) * length * length / curvature;
        }
        let scale = (radius / norm(&step)).min(1.0);
        Ok((step.into_iter().map(|x| x * scale).collect(), false))
    }
}
