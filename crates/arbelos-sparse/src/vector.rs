//! Reductions of dense vectors. Partial sums are kept apart, so that they run on vector lanes.

/// The inner product.
#[inline(always)]
pub fn dot(x: &[f64], y: &[f64]) -> f64 {
    let ((xs, x_rest), (ys, y_rest)) = (x.as_chunks::<8>(), y.as_chunks::<8>());
    let add = |sums: [f64; 8], (x, y): (&[f64; 8], &[f64; 8])| {
        std::array::from_fn(|k| sums[k] + x[k] * y[k])
    };
    let sums = xs.iter().zip(ys).fold([0.0; 8], add);
    sums.into_iter().chain(x_rest.iter().zip(y_rest).map(|(x, y)| x * y)).sum()
}

/// Whether all the numbers are finite.
#[inline]
pub fn is_finite(numbers: &[f64]) -> bool {
    let ((chunks, rest), mut sums) = (numbers.as_chunks::<8>(), [0.0; 8]);
    chunks.iter().for_each(|chunk| (0..8).for_each(|k| sums[k] += 0.0 * chunk[k]));
    rest.iter().all(|x| x.is_finite()) && sums == [0.0; 8]
}

/// The largest magnitude, which is NaN if any number is.
#[inline]
pub fn largest(numbers: &[f64]) -> f64 {
    numbers.iter().fold(0.0, |most, x| if x.abs() > most || x.is_nan() { x.abs() } else { most })
}
