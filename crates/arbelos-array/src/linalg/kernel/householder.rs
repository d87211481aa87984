//! QR by Householder reflections, with LAPACK's signs.

use arbelos_ir::Val;

use super::{Lines, combine, dot, identity, magnitude, scaled};

/// `I - weight * vector * vectorᵀ`.
struct Reflection<'b> {
    vector: Vec<Val<'b>>,
    weight: Val<'b>,
}

impl<'b> Reflection<'b> {
    /// Reflects `x`, which has two entries at least, onto its first axis, unless it is there.
    fn eliminate(x: &mut [Val<'b>]) -> Self {
        let is_needed = combine(x[1..].iter().map(|entry| entry.ne(0.0)), |a, b| a | b);
        let (scale, reciprocal) = magnitude(x);
        let y = scaled(x, reciprocal);
        let image = -dot(&y, &y).sqrt().copysign(y[0]);
        let head = y[0] - image;
        let mut vector = scaled(&y, is_needed.select(1.0 / head, 0.0));
        vector[0] = head.like(1.0);
        x[0] = is_needed.select(image * scale, x[0]);
        x[1..].fill(head.like(0.0));
        Reflection { vector, weight: is_needed.select(-head / image, 0.0) }
    }

    fn apply(&self, x: &mut [Val<'b>]) {
        let along = self.weight * dot(&self.vector, x);
        x.iter_mut().zip(&self.vector).for_each(|(x, &v)| *x = *x - along * v);
    }
}

/// The first `kept` columns of Q and the columns of R, from those of a matrix.
pub(super) fn qr(mut columns: Lines<'_>, kept: usize) -> (Lines<'_>, Lines<'_>) {
    let m = columns[0].len();
    let mut basis = identity(columns[0][0], m, kept);
    let mut reflections = Vec::new();
    for k in 0..columns.len().min(m - 1) {
        let reflection = Reflection::eliminate(&mut columns[k][k..]);
        columns[k + 1..].iter_mut().for_each(|column| reflection.apply(&mut column[k..]));
        reflections.push(reflection);
    }
    for (k, reflection) in reflections.iter().enumerate().rev() {
        basis[k..].iter_mut().for_each(|column| reflection.apply(&mut column[k..]));
    }
    (basis, columns)
}
