//! The Schur form: balancing, a reduction to Hessenberg form, and Francis's shifted QR steps.
//!
//! The shifts, the tests for deflation and the signs of reflections are those that LAPACK uses, so
//! that eigenvalues come in the order that NumPy's users know.

use arbelos_ir::Fault;

use super::balance::{Balanced, balanced};
use super::complex::Complex;
use super::workspace::{Matrix, Workspace, index};
use super::{rows, scalar};
use crate::carry;
use crate::tensor::{Tensor, Threshold};

/// An eigenvalue takes two or three steps, and one that takes this many is a failure.
const MAX_STEPS: i64 = 300;
/// After this many steps without a deflation, an arbitrary shift breaks any cycle.
const STALLED_STEPS: i64 = 10;
/// In a matrix of magnitude one, an entry below this is as good as zero.
pub(super) const NEGLIGIBLE: Threshold = Threshold(1e-290, 1e-30);

/// A matrix as `magnitude U triangle U⁻¹`, where `U` is `diag(units) unitary`.
pub(super) struct Schur {
    pub magnitude: Tensor,
    pub triangle: Complex,
    pub unitary: Complex,
    pub units: Tensor,
}

carry! {
    /// The last row that has no eigenvalue yet, and the steps that it has taken.
    struct Progress { last, steps }
}

/// Unless the form is to be `whole`, only its diagonal is right. Of a real matrix, that has exact
/// conjugate pairs, each with its positive imaginary part first. A matrix that is not finite fails.
pub(super) fn schur(a: &Complex, whole: bool) -> Schur {
    let is_finite = a.size().is_finite().all();
    let Balanced { matrix, permutation, units } = balanced(&a.or(&is_finite, 0.0));
    let magnitude = matrix.size().max().at_least(NEGLIGIBLE).log2().floor().exp2();
    let unitary =
        if a.im.is_some() { Complex::from(permutation).widened() } else { permutation.into() };
    let space = Workspace::new();
    let form = Similarity::new(&space, &(matrix / &magnitude), &unitary, whole);
    form.reduce_to_hessenberg();
    let magnitude = magnitude.require(&(form.iterate() & is_finite), Fault::Unconverged);
    let (triangle, unitary) = (form.h.value(), form.z.value());
    if a.im.is_some() {
        return Schur { magnitude, triangle, unitary, units };
    }
    let space = Workspace::new();
    let form = Similarity::new(&space, &triangle.widened(), &unitary.widened(), whole);
    form.split_pairs();
    Schur { magnitude, triangle: form.h.value(), unitary: form.z.value(), units }
}

/// The reflection `I - tau v vᴴ`, where `v` starts with 1, whose adjoint takes a vector to `beta e₁`.
struct Reflection {
    tau: Complex,
    beta: Complex,
    /// The vector's further entries, divided by this, are those of `v`.
    divisor: Complex,
}

impl Reflection {
    /// From the vector's first entry, and the norm of the rest.
    fn new(head: &Complex, tail: &Tensor) -> Reflection {
        let (beta, moves) = (-head.abs().hypot(tail).copysign(&head.re), tail.not_equal(0.0));
        let divisor = head - &beta;
        Reflection {
            tau: (&divisor / -&beta).or(&moves, 0.0),
            divisor: divisor.or(&moves, 1.0),
            beta: Complex::from(beta).or(&moves, head),
        }
    }
}

/// The matrix `z h zᴴ`, which each step leaves as it is.
struct Similarity<'w> {
    space: &'w Workspace,
    n: usize,
    h: Matrix<'w>,
    z: Matrix<'w>,
    whole: bool,
}

impl<'w> Similarity<'w> {
    fn new(space: &'w Workspace, h: &Complex, z: &Complex, whole: bool) -> Self {
        Similarity { space, n: rows(&h.re), h: space.matrix(h), z: space.matrix(z), whole }
    }

    /// The size of the entry of `h` at some distance from the diagonal's entry `k`.
    fn size(&self, k: &Tensor, offsets: [i64; 2]) -> Tensor {
        self.near(k, offsets).size()
    }

    fn near(&self, k: &Tensor, [down, across]: [i64; 2]) -> Complex {
        self.h.get(&(k + down), &(k + across))
    }

    /// Calls `apply` with each matrix whose rows a change of basis mixes, the range of their entries,
    /// and whether they take the conjugate change. The last two are columns of `h` and `z`.
    fn sides(
        &self,
        columns: [&Tensor; 2],
        rows: [&Tensor; 2],
        apply: &dyn Fn(Matrix, [&Tensor; 2], bool),
    ) {
        let all = [&index(0), &index(self.n)];
        apply(self.h, if self.whole { [columns[0], all[1]] } else { columns }, false);
        apply(self.h.t(), if self.whole { [all[0], rows[1]] } else { rows }, true);
        if self.whole {
            apply(self.z.t(), all, true);
        }
    }

    fn reduce_to_hessenberg(&self) {
        let (space, h, n) = (self.space, self.h, &index(self.n));
        space.each([&index(0), &(n - 2)], &|k| {
            let (top, below) = (&(k + 1), [&(k + 2), n]);
            let tail = space.fold(below, 0.0, &|i, norm| norm.re.hypot(h.get(i, k).abs()).into());
            let Reflection { tau, beta, divisor } = Reflection::new(&h.get(top, k), &tail.re);
            // The column holds `v` while the reflection is applied.
            space.each(below, &|i| h.set(i, k, h.get(i, k) / &divisor));
            self.sides([top, n], [&index(0), n], &|m, range, is_conjugate| {
                let of = |z: Complex| if is_conjugate { z.conj() } else { z };
                space.each(range, &|j| {
                    let add = |i: &Tensor, sum: Complex| sum + of(h.get(i, k).conj()) * m.get(i, j);
                    let along = space.fold(below, m.get(top, j), &add) * of(tau.conj());
                    m.set(top, j, m.get(top, j) - &along);
                    space.each(below, &|i| m.set(i, j, m.get(i, j) - of(h.get(i, k)) * &along));
                });
            });
            h.set(top, k, beta);
            space.each(below, &|i| h.set(i, k, 0.0));
        });
    }

    /// Takes steps until `h` is triangular, but for blocks of a real one's conjugate pairs. Returns
    /// whether it has got there.
    fn iterate(&self) -> Tensor {
        let step = |Progress { last, steps }| {
            let is_coupled = |k: Tensor| k.greater(0) & !self.is_negligible(&k);
            let first = self.space.repeat(last.clone(), &is_coupled, &|k| k - 1);
            self.h.set(&first, &(&first - 1), 0.0);
            let size = &last - &first + 1;
            let (mut is_done, mut is_large) = (size.equal(1), size.greater(1));
            if !self.h.is_complex {
                let [a, b, c, d] = self.block(&last).map(|entry| entry.re);
                let is_pair = a.equal(d) & (b.sign() * c.sign()).less(0.0);
                self.space.when(&(size.equal(2) & !&is_pair), &|| self.standardise(&last));
                (is_done, is_large) = (is_done | size.equal(2) & is_pair, size.greater(2));
            }
            self.space.when(&is_large, &|| self.sweep(&first, &last, &(&steps + 1)));
            Progress { last: is_done.select(first - 1, last), steps: is_done.select(0, steps + 1) }
        };
        let goes_on = |old: Progress| old.last.greater(0) & old.steps.less(MAX_STEPS);
        let start = Progress { last: index(self.n) - 1, steps: index(0) };
        self.space.repeat(start, &goes_on, &step).last.less(1)
    }

    /// The two by two block that ends at row `last`, by rows.
    fn block(&self, last: &Tensor) -> [Complex; 4] {
        [[-1, -1], [-1, 0], [0, -1], [0, 0]].map(|offsets| self.near(last, offsets))
    }

    /// Whether the entry left of the diagonal's entry `k` may be dropped, by the test of Ahues and
    /// Tisseur, which spares the small eigenvalues of a graded matrix.
    fn is_negligible(&self, k: &Tensor) -> Tensor {
        let block = self.block(k);
        let ([a, b, c, d], gap) =
            (block.each_ref().map(Complex::size), (&block[0] - &block[3]).size());
        let neighbours = self.h.get(&(k - 1), &(k - 2).at_least(-1)).size() + self.size(k, [1, 0]);
        let around = (&a + &d).equal(0.0).select(neighbours, a + &d);
        let scale = b.maximum(&c) + d.maximum(&gap);
        let allowed =
            (Tensor::epsilon() * d.minimum(&gap) * (d.maximum(gap) / &scale)).at_least(NEGLIGIBLE);
        let is_harmless = (b.minimum(&c) * (b.maximum(&c) / scale)).less_equal(allowed);
        c.less_equal(NEGLIGIBLE) | c.less_equal(Tensor::epsilon() * around) & is_harmless
    }

    /// Changes the basis of rows `k` and `k + 1` by the rotation whose first column is `(c, s)`.
    fn rotate(&self, k: &Tensor, [c, s]: [&Complex; 2]) {
        if !self.whole {
            return;
        }
        let (next, end) = (&(k + 1), &(k + 2));
        self.sides([k, end], [k, end], &|m, range, is_conjugate| {
            let [c, s] = [c, s].map(|z| if is_conjugate { z.conj() } else { z.clone() });
            self.space.each(range, &|j| {
                let (x, y) = (m.get(k, j), m.get(next, j));
                m.set(k, j, c.conj() * &x + s.conj() * &y);
                m.set(next, j, &c * y - &s * x);
            });
        });
    }

    fn set_block(&self, last: &Tensor, entries: [Complex; 4]) {
        for (k, entry) in (0i64..).zip(entries) {
            self.h.set(&(last + (k / 2 - 1)), &(last + (k % 2 - 1)), entry);
        }
    }

    /// Rotates a real block to a triangle if its eigenvalues are real, or else to an equal diagonal.
    fn standardise(&self, last: &Tensor) {
        let [a, b, c, d] = &self.block(last).map(|entry| entry.re);
        let half = 0.5 * (a - d);
        let scale = half.abs().maximum(b.abs().sqrt() * c.abs().sqrt());
        let discriminant = (&half / &scale).square() + (b / &scale) * (c / &scale);
        let (is_swap, is_complex) = (b.equal(0.0), discriminant.less(0.0));
        let rise = &half + (discriminant.sqrt() * scale).copysign(&half);
        let length = rise.hypot(c);
        let real = [&rise / &length, c / length, d + &rise, b - c, scalar(0.0), d - b / rise * c];
        let swapped = [scalar(0.0), scalar(1.0), d.clone(), -c, scalar(0.0), a.clone()];
        // The skew part does not turn, and the symmetric part turns to where its diagonal is level.
        let (skew, shear) = (0.5 * (b - c), 0.5 * (b + c));
        let radius = shear.hypot(&half).copysign(&shear);
        let cosine = (0.5 * (1.0 + shear / &radius)).sqrt();
        let sine = -half / (2.0 * &radius * &cosine);
        let middle = 0.5 * (a + d);
        // The smaller entry off the diagonal follows from the discriminant, which has its digits.
        let larger = &radius + skew.copysign(&radius);
        let smaller = ((0.5 * (a - d)).square() + b * c) / &larger;
        let is_upper = (skew * &radius).greater(0.0);
        let [upper, lower] = [is_upper.select(&larger, &smaller), is_upper.select(smaller, larger)];
        let level = [cosine, sine, middle.clone(), upper, lower, middle];
        let [cosine, sine, block @ ..]: [Complex; 6] = std::array::from_fn(|k| {
            is_swap.select(&swapped[k], is_complex.select(&level[k], &real[k])).into()
        });
        self.rotate(&(last - 1), [&cosine, &sine]);
        self.set_block(last, block);
    }

    /// The shift of a step. For a real matrix, its conjugate is a second one.
    fn shift(&self, first: &Tensor, last: &Tensor, steps: &Tensor) -> Complex {
        let [a, b, c, d] = &self.block(last);
        let scale = a.size() + b.size() + c.size() + d.size();
        let (half, coupling) = ((a - d) * 0.5 / &scale, (b / &scale) * (c / &scale));
        let root = (&half * &half + &coupling).sqrt();
        // Of the two eigenvalues of the last block, this is the one nearer to its last entry.
        let is_along = (half.conj() * &root).re.greater_equal(0.0);
        let sum = &half + root.or(&is_along, &root * -1.0);
        let usual = (d - coupling / &sum * scale).or(&sum.size().greater(0.0), d);
        let is_low = (steps % (2 * STALLED_STEPS)).equal(0);
        let k = is_low.select(last, first + 1);
        let mut size = self.size(&k, [0, -1]);
        if !self.h.is_complex {
            size += self.size(&is_low.select(last - 1, first + 2), [0, -1]);
        }
        let turn = if self.h.is_complex { 0.0 } else { 0.4375f64.sqrt() };
        let arbitrary = self.near(&is_low.select(last, first), [0, 0])
            + Complex::new(0.75 * &size, turn * size);
        arbitrary.or(&(steps % STALLED_STEPS).equal(0), usual)
    }

    /// The direction of the first column of the shifted matrix, or of the product of two, for the
    /// block that starts at row `k`.
    fn bulge(&self, k: &Tensor, shift: &Complex) -> [Complex; 3] {
        let (corner, below) = (self.near(k, [0, 0]) - shift, self.near(k, [1, 0]));
        if self.h.is_complex {
            return [corner, below, 0.0.into()];
        }
        let scale = corner.size() + below.size();
        let below = below / &scale;
        let square = (&corner * (corner.conj() / scale)).re;
        [
            &below * self.near(k, [0, 1]) + square,
            &below * (self.near(k, [1, 1]) - &shift.re + corner.re),
            below * self.near(k, [2, 1]),
        ]
    }

    /// One QR step on the rows from `first` to `last`, which chases a bulge down the diagonal.
    fn sweep(&self, first: &Tensor, last: &Tensor, steps: &Tensor) {
        let (space, h, shift) = (self.space, self.h, &self.shift(first, last, steps));
        // The step starts lower if two small entries in a row let it.
        let is_coupled = |k: Tensor| {
            let [x, y, z] = self.bulge(&k, shift).map(|entry| entry.size());
            let around = self.size(&k, [-1, -1]) + self.size(&k, [0, 0]) + self.size(&k, [1, 1]);
            k.greater(first)
                & (self.size(&k, [0, -1]) * (y + z)).greater(Tensor::epsilon() * x * around)
        };
        let start = &if h.is_complex {
            first.clone()
        } else {
            space.repeat(last - 2, &is_coupled, &|k| k - 1)
        };
        let bulge = self.bulge(start, shift);
        space.each([start, last], &|k| {
            let (is_start, left) = (k.equal(start), &(k - 1));
            let lines = &[k.clone(), k + 1, k + 2];
            let old = lines.each_ref().map(|i| h.get(i, left));
            let [x, y, z] = std::array::from_fn(|i| bulge[i].or(&is_start, &old[i]));
            let Reflection { tau, beta, divisor } = Reflection::new(&x, &y.abs().hypot(z.abs()));
            let kept = &old[0] - &old[0] * tau.conj();
            h.set(k, left, kept.or(&is_start, beta));
            lines[1..].iter().for_each(|i| h.set(i, left, 0.0));
            // A single shift makes a bulge of two rows.
            let v: Vec<Complex> =
                [y, z].iter().take(2 - usize::from(h.is_complex)).map(|x| x / &divisor).collect();
            let end = &(last + 1);
            self.sides([k, end], [first, &(k + 4).at_most(end)], &|m, range, is_conjugate| {
                let of = |z: &Complex| if is_conjugate { z.conj() } else { z.clone() };
                let (tau, v): (_, Vec<Complex>) = (of(&tau.conj()), v.iter().map(of).collect());
                space.each(range, &|j| {
                    let x: Vec<Complex> = lines[..=v.len()].iter().map(|i| m.get(i, j)).collect();
                    let terms = v.iter().zip(&x[1..]).map(|(v, x)| v.conj() * x);
                    let along = terms.fold(x[0].clone(), |sum, term| sum + term) * &tau;
                    m.set(k, j, &x[0] - &along);
                    for (i, v) in (1..).zip(&v) {
                        m.set(&lines[i], j, &x[i] - v * &along);
                    }
                });
            });
        });
    }

    /// Turns the standardised blocks of a real Schur form, now held as complex, into triangles.
    fn split_pairs(&self) {
        self.space.each([&index(1), &index(self.n)], &|last| {
            let [a, b, c, _] = &self.block(last).map(|entry| entry.re);
            self.space.when(&c.not_equal(0.0), &|| {
                let height = b.abs().sqrt() * c.abs().sqrt();
                // The first column of the rotation is the eigenvector `(x, iy)`.
                let is_upper = b.abs().greater_equal(c.abs());
                let [x, y] =
                    [is_upper.select(1.0, -&height / c), is_upper.select(&height / b, 1.0)];
                let length = x.hypot(&y);
                let column = [(x / &length).into(), Complex::new(scalar(0.0), y / length)];
                self.rotate(&(last - 1), column.each_ref());
                let (value, above) = (Complex::new(a.clone(), height), self.near(last, [-1, 0]));
                self.set_block(last, [value.clone(), above, 0.0.into(), value.conj()]);
            });
        });
    }
}
