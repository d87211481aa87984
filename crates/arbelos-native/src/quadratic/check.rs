//! How far a point is from optimal, and whether multipliers prove that no point is feasible.
//!
//! Each equation is judged against the size of its own terms, which no choice of units changes.

use arbelos_sparse::largest;

use super::scaled::{Point, Scaled};

/// An equation whose own terms vanish is judged against this fraction of the largest of its kind.
pub(super) const FLOOR: f64 = 1e-3;

/// The most of the objective that the error in stationarity may be worth.
const MAX_DOUBT: f64 = 1e-6;

/// The floor of an equation with this constant term. One that is not zero is a size of its own.
pub(super) fn floor(constant: f64) -> f64 {
    if constant == 0.0 { FLOOR } else { 1e-16 }
}

/// The two sides of the optimality conditions at some unknowns.
pub(super) struct Balance {
    /// `P x + q + Aᵀ y`, and then `A x`.
    pub sums: Vec<f64>,
    /// The same sums of the terms' magnitudes.
    pub sizes: Vec<f64>,
    /// The size of the variables.
    pub primal: f64,
    /// The size of the multipliers.
    pub dual: f64,
}

impl Scaled<'_> {
    pub fn balance(&self, unknowns: &[f64]) -> Balance {
        let line = |(k, (columns, values)): (usize, (&[u32], &[f64]))| {
            let first = self.slope.get(k).copied().unwrap_or(0.0);
            let terms = columns.iter().zip(values).map(|(&k, value)| value * unknowns[k as usize]);
            terms.fold((first, first.abs()), |(sum, size), term| (sum + term, size + term.abs()))
        };
        let (sums, sizes): (_, Vec<f64>) = self.matrices.lines().enumerate().map(line).unzip();
        let [primal, dual] =
            self.magnitudes(&unknowns[..self.slope.len()], &sizes[..self.slope.len()]);
        Balance { sums, sizes, primal, dual }
    }

    /// The sizes of the variables and of the multipliers, which are never zero.
    pub fn magnitudes(&self, x: &[f64], forces: &[f64]) -> [f64; 2] {
        let least = 1e-6 * self.length;
        [largest(x).max(least), largest(forces).max(least * self.stiffness)]
    }

    /// The largest relative error in the constraints, in stationarity and in complementarity.
    pub fn error(&self, point: &Point) -> f64 {
        self.error_above(point, floor)
    }

    /// As [`error`](Self::error), with the floor that `floor` gives each equation's constant term.
    pub fn error_above(&self, Point { unknowns, prices }: &Point, floor: fn(f64) -> f64) -> f64 {
        let (n, Balance { sums, sizes, primal, dual }) = (prices.len(), self.balance(unknowns));
        let (mut errors, mut gap) = (Vec::with_capacity(unknowns.len() + n + 2), 0.0);
        for k in 0..unknowns.len() {
            let [value, size, lam] = match k < n {
                true => [unknowns[k], unknowns[k].abs(), prices[k]],
                false => [sums[k], sizes[k], unknowns[k]],
            };
            let (low, high) = (self.bounds[0][k], self.bounds[1][k]);
            let nearest = value.clamp(low, high);
            errors.push((value - nearest) / (size + floor(nearest) * primal));
            // What a constraint's distance from its bound is worth, beyond its rounding error.
            if lam != 0.0 {
                let distance = (if lam > 0.0 { high } else { low } - value).abs();
                gap += lam.abs() * (distance - 16.0 * f64::EPSILON * size).max(0.0);
            }
        }
        let left: Vec<f64> = (0..n).map(|k| sums[k] + prices[k]).collect();
        errors.extend(
            (0..n).map(|k| left[k] / (sizes[k] + prices[k].abs() + floor(self.slope[k]) * dual)),
        );

        let mut x = unknowns.clone();
        x[n..].fill(0.0);
        let Balance { sums: slopes, sizes: terms, .. } = self.balance(&x);
        let own = |k: usize| (slopes[k] - self.slope[k]).abs() + self.slope[k].abs();
        let objective: f64 = (0..n).map(|k| x[k].abs() * own(k)).sum();
        errors.push(0.01 * gap / (objective + 1e-6 * primal * primal * self.stiffness));

        // Huge terms that cancel would pass any relative test. They come from multipliers of
        // redundant constraints, and from a point far along a ray on which the objective falls.
        let steepest = largest(&self.slope);
        let scale = match steepest > 0.0 {
            true => objective + 1e-4 * primal * steepest,
            false => {
                (0..n).map(|k| x[k].abs() * terms[k]).sum::<f64>()
                    + 1e-4 * primal * primal * self.stiffness
            }
        };
        let doubt = |k: usize| left[k].abs() + f64::EPSILON * sizes[k];
        let most = largest(&terms[..n]).max(1e-4 * primal * largest(&self.matrices.curvature));
        if most > 0.0
            && (0..n)
                .any(|k| doubt(k) > MAX_DOUBT * most || doubt(k) * x[k].abs() > MAX_DOUBT * scale)
        {
            errors.push(1.0);
        }
        let error = largest(&errors);
        if error.is_finite() && largest(unknowns).is_finite() { error } else { f64::INFINITY }
    }

    /// Whether some constraints, weighted by the largest of these multipliers, add up to one that
    /// nothing within the variables' bounds can meet. This is Farkas's certificate.
    pub fn is_refuted_by(&self, point: &Point) -> bool {
        let (n, most) = (self.slope.len(), largest(&point.unknowns[self.slope.len()..]));
        [1e-13, 1e-10, 1e-7, 1e-4].into_iter().any(|least| {
            let kept =
                |(k, &y): (usize, &f64)| if k >= n && y.abs() > least * most { y } else { 0.0 };
            let weights: Vec<f64> = point.unknowns.iter().enumerate().map(kept).collect();
            let (mut support, mut size) = (0.0, 0.0);
            for (k, (columns, values)) in self.matrices.lines().enumerate() {
                let terms =
                    || columns.iter().zip(values).map(|(&k, value)| value * weights[k as usize]);
                let lam = if k < n { -terms().sum::<f64>() } else { weights[k] };
                let term = lam * self.bounds[usize::from(lam > 0.0)][k];
                if lam.abs() > 1e-11 * terms().map(f64::abs).sum::<f64>() {
                    (support, size) = (support + term, size + term.abs());
                }
            }
            support < -1e-11 * size
        })
    }
}
