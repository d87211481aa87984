//! QR by blocks of Householder reflections. A matrix that fits the cache goes to `tiles`.
//!
//! `faer`'s own skips a column that depends on earlier ones, which LAPACK does not.

use faer::prelude::{Reborrow, ReborrowMut};
use faer::{Mat, MatMut};

use crate::product::add_product;
use crate::{Poll, Result, by_columns, magnitude, store, tiles, zeros};

/// The reflections that are applied together.
const BLOCK: usize = 24;

/// The product of some reflections, as `I - vectors * weights * vectorsᵀ`.
struct Reflections {
    vectors: Mat<f64>,
    weights: Mat<f64>,
}

/// Reflects `x` onto its first axis. Puts the reflection's vector in `v` and returns its weight.
pub(crate) fn reflect(x: &mut [f64], v: &mut [f64]) -> f64 {
    v[0] = 1.0;
    if x[1..].iter().all(|&entry| entry == 0.0) {
        return 0.0;
    }
    let scale = magnitude(x.iter().copied());
    x.iter_mut().for_each(|entry| *entry *= 1.0 / scale);
    let image = -dot(x, x).sqrt().copysign(x[0]);
    let head = x[0] - image;
    v[1..].iter_mut().zip(&x[1..]).for_each(|(v, x)| *v = x / head);
    x.fill(0.0);
    x[0] = image * scale;
    -head / image
}

fn dot(x: &[f64], y: &[f64]) -> f64 {
    faer::RowRef::from_slice(x) * faer::ColRef::from_slice(y)
}

impl Reflections {
    /// Makes `width` columns of `a` triangular, from the diagonal entry `start` on.
    fn eliminate(a: &mut Mat<f64>, start: usize, width: usize) -> Result<Self> {
        let (mut vectors, mut weights) = (zeros(a.nrows() - start, width)?, zeros(width, width)?);
        for k in 0..width {
            let at = start + k;
            let weight =
                reflect(&mut a.col_as_slice_mut(at)[at..], &mut vectors.col_as_slice_mut(k)[k..]);
            let v = &vectors.col_as_slice(k)[k..];
            for j in at + 1..start + width {
                let x = &mut a.col_as_slice_mut(j)[at..];
                let along = weight * dot(v, x);
                x.iter_mut().zip(v).for_each(|(x, v)| *x -= along * v);
            }
            let overlaps: Vec<f64> =
                (0..k).map(|j| dot(&vectors.col_as_slice(j)[k..], v)).collect();
            for i in 0..k {
                weights[(i, k)] =
                    -weight * (i..k).map(|j| weights[(i, j)] * overlaps[j]).sum::<f64>();
            }
            weights[(k, k)] = weight;
        }
        Ok(Reflections { vectors, weights })
    }

    fn apply(&self, transposed: bool, mut x: MatMut<f64>, poll: Poll) -> Result {
        let weights = if transposed { self.weights.transpose() } else { self.weights.as_ref() };
        let mut along = zeros(weights.nrows(), x.ncols())?;
        let mut weighted = zeros(weights.nrows(), x.ncols())?;
        add_product(along.as_mut(), 1.0, self.vectors.transpose(), x.rb(), poll)?;
        add_product(weighted.as_mut(), 1.0, weights, along.as_ref(), poll)?;
        add_product(x.rb_mut(), -1.0, self.vectors.as_ref(), weighted.as_ref(), poll)
    }
}

/// Factorises the `m` by `n` matrix `a`. The length of `q` tells how many columns it is to have, at
/// least the lesser of `m` and `n`, and `r` has as many rows.
pub fn qr(a: &[f64], [m, n]: [usize; 2], q: &mut [f64], r: &mut [f64], poll: Poll) -> Result {
    if m.max(n) <= tiles::MAX_REFLECTED {
        tiles::qr(a, m, n, q, r);
        return Ok(());
    }
    let (mut upper, steps, kept) = (by_columns(a, m, n)?, m.min(n), q.len() / m);
    let mut blocks = Vec::new();
    for start in (0..steps).step_by(BLOCK) {
        poll()?;
        let width = BLOCK.min(steps - start);
        let block = Reflections::eliminate(&mut upper, start, width)?;
        block.apply(true, upper.get_mut(start.., start + width..), poll)?;
        blocks.push((start, block));
    }
    store(upper.get(..kept, ..), r);
    let mut basis = zeros(m, kept)?;
    (0..kept).for_each(|k| basis[(k, k)] = 1.0);
    for &(start, ref block) in blocks.iter().rev() {
        block.apply(false, basis.get_mut(start.., start..), poll)?;
    }
    store(basis.as_ref(), q);
    Ok(())
}
