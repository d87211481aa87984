//! Eigenvalues of a small symmetric matrix, across lanes: reflections, then shifted QL steps.
//!
//! A function of the matrix needs them only to the precision of the largest, and in no order. That allows a
//! method with a fraction of the rotations that the Jacobi sweeps of `eigh` take.

use arbelos_ir::{Id, Scope, StepKind, Val};

/// An eigenvalue takes two or three steps. One that takes this many becomes a NaN.
const MAX_STEPS: i64 = 60;
/// In a matrix of magnitude one, a sum of squares below this is as good as zero.
const NEGLIGIBLE: f64 = 1e-200;

/// A matrix as its rows or its columns.
type Square<'b> = Vec<Vec<Val<'b>>>;

fn dot<'b>(x: &[Val<'b>], y: &[Val<'b>]) -> Val<'b> {
    x.iter().zip(y).skip(1).fold(x[0] * y[0], |sum, (x, &y)| x.fma(y, sum))
}

/// The trailing part of `Zᵀ A Z - shift`, which is tridiagonal.
struct Tridiagonal<'b> {
    shift: Val<'b>,
    diagonal: Vec<Val<'b>>,
    off: Vec<Val<'b>>,
    /// The columns of `Z`.
    vectors: Square<'b>,
}

impl<'b> Tridiagonal<'b> {
    fn of(mut a: Square<'b>) -> Self {
        let (n, zero) = (a.len(), a[0][0].like(0.0));
        let (mut off, mut reflections) = (Vec::new(), Vec::new());
        for k in 0..n - 2 {
            let mut v = a[k][k + 1..].to_vec();
            let square = dot(&v, &v);
            let length = square.sqrt().copysign(v[0]);
            v[0] = v[0] + length;
            let beta = square.gt(NEGLIGIBLE).select(-1.0 / (length * v[0]), 0.0);
            let p: Vec<Val> = a[k + 1..].iter().map(|row| dot(&row[k + 1..], &v) * beta).collect();
            let along = 0.5 * beta * dot(&p, &v);
            let w: Vec<Val> = p.iter().zip(&v).map(|(&p, &v)| along.fma(v, p)).collect();
            for (i, j) in (0..v.len()).flat_map(|i| (0..=i).map(move |j| (i, j))) {
                let entry = v[i].fma(w[j], w[i].fma(v[j], a[k + 1 + i][k + 1 + j]));
                (a[k + 1 + i][k + 1 + j], a[k + 1 + j][k + 1 + i]) = (entry, entry);
            }
            off.push(-length);
            reflections.push((v, beta));
        }
        off.push(a[n - 1][n - 2]);
        let unit = |j| (0..n).map(|i| zero.like(f64::from(i == j))).collect();
        let column = |j: usize| {
            let mut column: Vec<Val> = unit(j);
            for (k, (v, beta)) in reflections.iter().enumerate().take(j).rev() {
                let along = dot(&column[k + 1..], v) * *beta;
                column[k + 1..].iter_mut().zip(v).for_each(|(x, &v)| *x = along.fma(v, *x));
            }
            column
        };
        let (diagonal, vectors) = ((0..n).map(|k| a[k][k]).collect(), (0..n).map(column).collect());
        Tridiagonal { shift: zero, diagonal, off, vectors }
    }

    /// One step with Wilkinson's shift. The shift is subtracted outright, so the step passes over
    /// zeros off the diagonal, and lanes need not agree on where those are.
    fn step(&mut self) {
        let Tridiagonal { shift, diagonal: d, off: e, vectors } = self;
        let (half, square) = (0.5 * (d[1] - d[0]), e[0] * e[0]);
        let next = d[0] - square / (half + half.fma(half, square).sqrt().copysign(half));
        d.iter_mut().for_each(|entry| *entry = *entry - next);
        *shift = *shift + next;
        let (mut pivot, mut cosine, mut sine) = (d[e.len()], next.like(1.0), next.like(0.0));
        for i in (0..e.len()).rev() {
            let (coupling, kept) = (cosine * e[i], cosine * pivot);
            let square = pivot.fma(pivot, e[i] * e[i]);
            let (length, turns) = (square.sqrt(), square.gt(NEGLIGIBLE));
            if i + 1 < e.len() {
                e[i + 1] = sine * length;
            }
            // The root and the quotient are independent, so they overlap.
            let reciprocal = length * (1.0 / square);
            cosine = turns.select(pivot * reciprocal, 1.0);
            sine = turns.select(e[i] * reciprocal, 0.0);
            let against = -sine;
            pivot = cosine.fma(d[i], against * coupling);
            d[i + 1] = sine.fma(cosine.fma(coupling, sine * d[i]), kept);
            for k in 0..vectors[i].len() {
                let (x, y) = (vectors[i][k], vectors[i + 1][k]);
                (vectors[i][k], vectors[i + 1][k]) =
                    (cosine.fma(x, against * y), sine.fma(x, cosine * y));
            }
        }
        (e[0], d[0]) = (sine * pivot, cosine * pivot);
    }

    fn is_coupled(&self) -> Val<'b> {
        self.off[0].abs().gt(2.0 * f64::EPSILON)
    }

    fn ids(&self) -> Vec<Id> {
        let all = [&self.shift].into_iter().chain(&self.diagonal).chain(&self.off);
        all.chain(self.vectors.iter().flatten()).map(|value| value.id).collect()
    }

    /// Another of this size, from values in the order of [`ids`](Self::ids).
    fn like<'s>(&self, mut values: impl Iterator<Item = Val<'s>>) -> Tridiagonal<'s> {
        let mut like = |own: &[Val]| values.by_ref().take(own.len()).collect::<Vec<_>>();
        let (shift, diagonal, off) =
            (like(&[self.shift])[0], like(&self.diagonal), like(&self.off));
        let vectors = self.vectors.iter().map(|v| like(v)).collect();
        Tridiagonal { shift, diagonal, off, vectors }
    }

    /// Takes steps until the first row stands alone.
    fn converged(self) -> Self {
        let b = self.shift.builder;
        let scope = Scope::new(b);
        let steps = scope.val(scope.bind_all(&[self.is_coupled().id, b.int(0)])[1]) + 1;
        let mut next = self.like(scope.bind_all(&self.ids()).into_iter().map(|id| scope.val(id)));
        next.step();
        let again = next.is_coupled() & steps.lt(MAX_STEPS);
        let results = [vec![again.id, steps.id], next.ids()].concat();
        self.like(scope.close(StepKind::While, &results)[2..].iter().map(|&id| b.val(id)))
    }
}

/// The eigenvalues of a finite matrix of at least two rows, and their vectors. It has no derivative
/// rule.
pub fn eigenpairs(a: Square) -> (Vec<Val>, Square) {
    let largest = a.iter().flatten().fold(a[0][0].like(1e-300), |largest, x| largest.max(x.abs()));
    let reciprocal = 1.0 / largest;
    let scaled = |row: &Vec<_>| row.iter().map(|&entry| reciprocal * entry).collect();
    let mut rest = Tridiagonal::of(a.iter().map(scaled).collect());
    let (mut values, mut vectors) = (Vec::new(), Vec::new());
    while !rest.off.is_empty() {
        rest = rest.converged();
        let value = (rest.diagonal[0] + rest.shift) * largest;
        values.push(rest.is_coupled().select(value.like(f64::NAN), value));
        vectors.push(rest.vectors.remove(0));
        rest.diagonal.remove(0);
        rest.off.remove(0);
    }
    values.push((rest.diagonal[0] + rest.shift) * largest);
    vectors.append(&mut rest.vectors);
    (values, vectors)
}

/// `V f(Λ) Vᵀ` for a finite symmetric `V Λ Vᵀ` of at least two rows, as its lower triangle by rows.
/// It has no derivative rule, so it is for code that is not differentiated again.
pub fn map_eigenvalues<'b>(a: Square<'b>, f: impl Fn(Val<'b>) -> Val<'b>) -> Vec<Val<'b>> {
    let (values, vectors) = eigenpairs(a);
    let values: Vec<Val> = values.into_iter().map(f).collect();
    let row = |i: usize| vectors.iter().map(|vector| vector[i]).collect::<Vec<_>>();
    let mut lower = Vec::new();
    for i in 0..values.len() {
        let weights: Vec<Val> = values.iter().zip(row(i)).map(|(&value, x)| value * x).collect();
        lower.extend((0..=i).map(|j| dot(&weights, &row(j))));
    }
    lower
}
