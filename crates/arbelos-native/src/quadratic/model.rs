//! The coefficients of a quadratic program, read off its functions, and the checks that they are
//! those of a convex one.

use arbelos_array::Pattern;
use arbelos_ir::{Result, fail};
use arbelos_solve::nlp::{Evaluator, Quantity};
use arbelos_sparse::{Ldlt, SparseSolver, largest};

/// How far a function may lie from its model, against the size of the model's terms.
const MAX_MISMATCH: f64 = 1e-8;

/// The objective `½ xᵀ P x + qᵀ x` and the constraints `A x + b`, in the user's units.
pub(super) struct Model<'m> {
    pub jacobian: &'m Pattern,
    pub hessian: &'m Pattern,
    /// The entries of `A`.
    pub rows: Vec<f64>,
    /// Those of the lower triangle of `P`.
    pub curvature: Vec<f64>,
    /// `q`.
    pub slope: Vec<f64>,
    /// `b`.
    pub offsets: Vec<f64>,
}

impl<'m> Model<'m> {
    /// The functions' model about zero, unless they cannot be evaluated there.
    pub fn new(evaluator: &mut Evaluator<'m, '_>) -> Option<Self> {
        let (jacobian, hessian) = (evaluator.jacobian, evaluator.hessian?);
        let [m, n] = jacobian.shape();
        let [origin, lam, mut slope, mut offsets, mut rows, mut curvature] =
            [n, m, n, m, jacobian.columns().len(), hessian.columns().len()]
                .map(|len| vec![0.0; len]);
        (evaluator.evaluate(Quantity::Gradient, &[&origin], &mut slope)
            && evaluator.evaluate(Quantity::Constraints, &[&origin], &mut offsets)
            && evaluator.evaluate(Quantity::Jacobian, &[&origin], &mut rows)
            && evaluator.evaluate(Quantity::Hessian, &[&origin, &[1.0], &lam], &mut curvature))
        .then_some(Model { jacobian, hessian, rows, curvature, slope, offsets })
    }

    /// Refuses an objective that is not convex.
    pub fn check_convex(&self) -> Result<()> {
        let (n, curvature) = (self.slope.len(), &self.curvature);
        // Each variable's own curvature sets what counts as rounding in it.
        let mut shifts = vec![1e-15 * largest(curvature); n];
        let mut dominance = vec![0.0; n];
        for ((row, column), value) in self.hessian.entries().zip(curvature) {
            if row == column {
                shifts[row as usize] += 1e-9 * value.abs();
                dominance[row as usize] += value * (1.0 + 1e-12);
            } else {
                [row, column].iter().for_each(|&k| dominance[k as usize] -= value.abs());
            }
        }
        if dominance.iter().any(|&excess| excess < 0.0)
            && Ldlt::analyse(self.hessian)?.factor_shifted(curvature, |k| shifts[k])? != Some(0)
        {
            fail!(
                Solver,
                "the objective is not convex: its Hessian has a negative eigenvalue. Use minimize."
            );
        }
        Ok(())
    }

    /// Refuses functions whose values or slopes at `x` are not the model's. If they are at the
    /// model's solution, that meets the optimality conditions of the functions themselves.
    pub fn check_at(&self, x: &[f64], evaluator: &mut Evaluator) -> Result<()> {
        let [m, n] = self.jacobian.shape();
        let is_near =
            |found: f64, expected: f64, size: f64| (found - expected).abs() <= MAX_MISMATCH * size;

        let (mut slope, mut sizes) =
            (self.slope.clone(), self.slope.iter().map(|q| q.abs()).collect::<Vec<_>>());
        for ((i, j), value) in self.hessian.entries().zip(&self.curvature) {
            for (i, j) in [(i, j), (j, i)].into_iter().take(if i == j { 1 } else { 2 }) {
                slope[i as usize] += value * x[j as usize];
                sizes[i as usize] += (value * x[j as usize]).abs();
            }
        }
        let (mut found, mut at_origin, mut at_x) = (vec![0.0; n], [0.0], [0.0]);
        let is_finite = evaluator.evaluate(Quantity::Objective, &[&vec![0.0; n]], &mut at_origin)
            && evaluator.evaluate(Quantity::Objective, &[x], &mut at_x)
            && evaluator.evaluate(Quantity::Gradient, &[x], &mut found);
        let rise: f64 = (0..n).map(|k| 0.5 * (slope[k] + self.slope[k]) * x[k]).sum();
        let size = at_origin[0].abs() + (0..n).map(|k| sizes[k] * x[k].abs()).sum::<f64>();
        let floor = 1e-6 * largest(&sizes);
        let is_quadratic = is_finite
            && is_near(at_x[0], at_origin[0] + rise, size)
            && (0..n).all(|k| is_near(found[k], slope[k], sizes[k] + floor));
        if !is_quadratic && evaluator.poll() {
            fail!(Solver, "the objective is not quadratic in the variables. Use minimize.");
        }

        let (mut values, mut rows) = (vec![0.0; m], vec![0.0; self.rows.len()]);
        evaluator.evaluate(Quantity::Constraints, &[x], &mut values);
        evaluator.evaluate(Quantity::Jacobian, &[x], &mut rows);
        let is_linear = |&row: &usize| {
            let range = self.jacobian.starts()[row]..self.jacobian.starts()[row + 1];
            let (own, offset) = (&self.rows[range.clone()], self.offsets[row]);
            let terms = || own.iter().zip(self.jacobian.row(row)).map(|(a, &k)| a * x[k as usize]);
            let (size, steepest) =
                (offset.abs() + terms().map(f64::abs).sum::<f64>(), largest(own));
            is_near(values[row], offset + terms().sum::<f64>(), size)
                && rows[range].iter().zip(own).all(|(&new, &old)| is_near(new, old, steepest))
        };
        if let Some(row) = (0..m).find(|row| !is_linear(row)).filter(|_| evaluator.poll()) {
            fail!(
                Solver,
                "constraint {row} is not linear in the variables, as those of a quadratic program must be. Use minimize."
            );
        }
        Ok(())
    }

    /// As [`check_at`](Self::check_at), at points on either side of zero, near it and far from it.
    pub fn check_around(&self, start: &[f64], evaluator: &mut Evaluator) -> Result<()> {
        [1.0, -1.0, 1e4, -1e4].into_iter().try_for_each(|distance| {
            // Multiples of the golden ratio put the point on no plane that a model would single out.
            let share = |k: usize| (k as f64 * 0.618_033_988_749_895 + 0.9).fract() - 0.3;
            let place = |(k, x): (usize, &f64)| distance * share(k) * x.abs().max(1.0);
            self.check_at(&start.iter().enumerate().map(place).collect::<Vec<_>>(), evaluator)
        })
    }
}
