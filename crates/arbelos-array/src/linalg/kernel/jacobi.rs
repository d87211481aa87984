//! Eigenvalues and singular values by Jacobi rotations.
//!
//! A sweep is a round-robin tournament of the columns. Every round rotates the same pairs of places
//! and then moves the columns on, so it can be the body of a loop, and code grows as the matrix does.

use arbelos_ir::{Element, Fault, Id, Scope, StepKind, Val};

use super::{Lines, combine, dot, exchange, householder, identity, magnitude, scaled, split};

/// Convergence is quadratic, and takes about ten sweeps at the largest size.
const MAX_SWEEPS: i64 = 60;
/// With up to this many columns, the rounds of a sweep are written out.
const MAX_UNROLLED_COLUMNS: usize = 4;
/// In a matrix of magnitude one, an entry whose square is below this is as good as zero. That keeps
/// the squares in a rotation from underflowing.
const NEGLIGIBLE: [f64; 2] = [1e-200, 1e-30];

/// The values that a loop carries.
type State<'b> = Vec<Val<'b>>;
type Body<'f> = &'f dyn for<'s> Fn(State<'s>) -> State<'s>;

fn ids(state: &[Val]) -> Vec<Id> {
    state.iter().map(|value| value.id).collect()
}

fn carry<'s>(scope: &'s Scope, state: &[Val]) -> State<'s> {
    state.iter().map(|value| scope.val(scope.bind(value.id))).collect()
}

/// Runs `body` so many `times`, for a matrix of `n` columns.
fn repeat<'b>(times: usize, n: usize, state: State<'b>, body: Body) -> State<'b> {
    if n <= MAX_UNROLLED_COLUMNS {
        return (0..times).fold(state, |state, _| body(state));
    }
    let b = state[0].builder;
    let scope = Scope::new(b);
    scope.bind(b.index(times).id);
    let results = ids(&body(carry(&scope, &state)));
    scope.close(StepKind::For, &results).into_iter().map(|id| b.val(id)).collect()
}

/// Runs `sweep` until it says that no more are needed, in a boolean that it appends to the state.
/// Returns the state, and whether it converged from finite numbers.
fn converge<'b>(state: State<'b>, sweep: Body) -> (State<'b>, Val<'b>) {
    let b = state[0].builder;
    let is_finite = combine(state.iter().map(|x| x.abs()), |x, y| x + y).lt(f64::INFINITY);
    let scope = Scope::new(b);
    let sweeps = carry(&scope, &[is_finite, b.index(0)])[1] + 1;
    let next = sweep(carry(&scope, &state));
    let again = next[state.len()] & sweeps.lt(MAX_SWEEPS);
    let results = ids(&[&[again, sweeps], &next[..state.len()]].concat());
    let last: State =
        scope.close(StepKind::While, &results).into_iter().map(|id| b.val(id)).collect();
    (last[2..].to_vec(), is_finite & last[1].lt(MAX_SWEEPS))
}

/// A tournament of `n` columns, of which an odd number move in a ring.
#[derive(Clone, Copy)]
struct Tournament {
    n: usize,
}

impl Tournament {
    /// After as many rounds as this, all pairs have met and each column is back in its place.
    fn ring(self) -> usize {
        self.n - 1 + self.n % 2
    }

    fn pairs(self) -> impl Iterator<Item = [usize; 2]> {
        let ring = self.ring();
        let outsider = (ring < self.n).then_some([ring / 2, ring]);
        (0..ring / 2).map(move |p| [p, ring - 1 - p]).chain(outsider)
    }

    fn advance<T>(self, columns: &mut [T]) {
        columns[..self.ring()].rotate_left(1);
    }
}

struct Rotation<'b> {
    tangent: Val<'b>,
    cosine: Val<'b>,
    sine: Val<'b>,
}

impl<'b> Rotation<'b> {
    /// The smaller rotation that makes `[[first, off], [off, second]]` diagonal, or none.
    fn new([first, off, second]: [Val<'b>; 3], is_needed: Val<'b>) -> Self {
        let half = 0.5 * (second - first);
        let radius = (half * half + off * off).sqrt();
        let tangent = is_needed.select(off / (half + radius.copysign(half)), 0.0);
        let cosine = 1.0 / (1.0 + tangent * tangent).sqrt();
        Rotation { tangent, cosine, sine: tangent * cosine }
    }

    fn apply(&self, lines: &mut Lines<'b>, [p, q]: [usize; 2]) {
        for k in 0..lines[p].len() {
            let (x, y) = (lines[p][k], lines[q][k]);
            lines[p][k] = self.cosine * x - self.sine * y;
            lines[q][k] = self.sine * x + self.cosine * y;
        }
    }
}

/// Whether the middle entry of a symmetric pair of rows is above rounding error beside the others.
/// The tolerance is in units of the machine epsilon.
fn is_coupled<'b>([first, off, second]: [Val<'b>; 3], tolerance: f64) -> Val<'b> {
    let [double, single] =
        [f64::EPSILON, f32::EPSILON.into()].map(|unit| (tolerance * unit).powi(2));
    let negligible = off.threshold(NEGLIGIBLE[0], NEGLIGIBLE[1]);
    (off * off).gt((first * second).abs() * off.threshold(double, single) + negligible)
}

/// Sorts lines by their first entries, ascending. Ties keep their order.
fn sort(lines: Lines<'_>) -> Lines<'_> {
    let n = lines.len();
    let sorted = repeat(n.div_ceil(2), n, lines.concat(), &|state| {
        let mut lines = split(&state, n);
        for p in (1..n).step_by(2).chain((2..n).step_by(2)) {
            let is_reversed = lines[p][0].lt(lines[p - 1][0]);
            exchange(&mut lines, [p - 1, p], 0, is_reversed);
        }
        lines.concat()
    });
    split(&sorted, n)
}

fn lower_triangle<'b>(a: &Lines<'b>) -> State<'b> {
    a.iter().enumerate().flat_map(|(i, row)| &row[..=i]).copied().collect()
}

/// The symmetric matrix and the eigenvectors so far, from its lower triangle and their entries.
fn unpack<'b>(state: &[Val<'b>], n: usize) -> (Lines<'b>, Lines<'b>) {
    let entry = |i: usize, j: usize| state[i.max(j) * (i.max(j) + 1) / 2 + i.min(j)];
    let a = (0..n).map(|i| (0..n).map(|j| entry(i, j)).collect()).collect();
    (a, split(&state[n * (n + 1) / 2..], n))
}

fn block<'b>(a: &Lines<'b>, [p, q]: [usize; 2]) -> [Val<'b>; 3] {
    [a[p][p], a[p][q], a[q][q]]
}

const EIGEN_TOLERANCE: f64 = 0.5;

fn two_sided_round(state: State<'_>, tournament: Tournament) -> State<'_> {
    let (mut a, mut vectors) = unpack(&state, tournament.n);
    for [p, q] in tournament.pairs() {
        let [first, off, second] = block(&a, [p, q]);
        let is_needed = is_coupled([first, off, second], EIGEN_TOLERANCE);
        let rotation = Rotation::new([first, off, second], is_needed);
        rotation.apply(&mut vectors, [p, q]);
        rotation.apply(&mut a, [p, q]);
        (a[p][p], a[q][q]) = (first - rotation.tangent * off, second + rotation.tangent * off);
        (a[p][q], a[q][p]) = (off.like(0.0), off.like(0.0));
        (0..tournament.n).for_each(|k| (a[k][p], a[k][q]) = (a[p][k], a[q][k]));
    }
    tournament.advance(&mut vectors);
    tournament.advance(&mut a);
    a.iter_mut().for_each(|row| tournament.advance(row));
    [lower_triangle(&a), vectors.concat()].concat()
}

/// The ascending eigenvalues and their vectors, from the lower triangle of `a`.
pub(super) fn eigh<'b>(a: &Lines<'b>) -> (Vec<Val<'b>>, Lines<'b>) {
    let (n, lower) = (a.len(), lower_triangle(a));
    let (tournament, (scale, reciprocal)) = (Tournament { n }, magnitude(&lower));
    let start = [scaled(&lower, reciprocal), identity(scale, n, n).concat()].concat();
    let (state, converged) = converge(start, &|state| {
        let mut state =
            repeat(tournament.ring(), n, state, &|state| two_sided_round(state, tournament));
        let a = unpack(&state, n).0;
        let pairs = (0..n).flat_map(|q| (0..q).map(move |p| [p, q]));
        let coupled = pairs.map(|pair| is_coupled(block(&a, pair), EIGEN_TOLERANCE));
        state.push(coupled.fold(never(a[0][0]), |any, coupled| any | coupled));
        state
    });
    let (a, vectors) = unpack(&state, n);
    let value = |k: usize| a[k][k].require(converged, Fault::Unconverged);
    let pairs = sort((0..n).map(|k| [&[value(k)], &vectors[k][..]].concat()).collect());
    pairs.iter().map(|pair| (pair[0] * scale, pair[1..].to_vec())).unzip()
}

fn never(any: Val<'_>) -> Val<'_> {
    any.with(any.builder.constant(Element::Bool, 0))
}

/// The state is each column of `m` entries followed by its right singular vector so far, and last,
/// whether anything has been rotated.
fn one_sided_round(state: State<'_>, m: usize, tournament: Tournament) -> State<'_> {
    let (entries, mut rotated) = (&state[..state.len() - 1], state[state.len() - 1]);
    let mut columns = split(entries, tournament.n);
    // The inner product of orthogonal columns has about this much rounding error.
    let tolerance = 2.0 * (m as f64).sqrt();
    for [p, q] in tournament.pairs() {
        let gram = [[p, p], [p, q], [q, q]].map(|[i, j]| dot(&columns[i][..m], &columns[j][..m]));
        let is_needed = is_coupled(gram, tolerance);
        Rotation::new(gram, is_needed).apply(&mut columns, [p, q]);
        rotated = rotated | is_needed;
    }
    tournament.advance(&mut columns);
    [columns.concat(), vec![rotated]].concat()
}

/// `kept` left singular vectors, the descending singular values and the right singular vectors, from
/// the columns of a matrix that is not wide.
pub(super) fn svd<'b>(columns: &Lines<'b>, kept: usize) -> (Lines<'b>, Vec<Val<'b>>, Lines<'b>) {
    let (m, n) = (columns[0].len(), columns.len());
    let (tournament, (scale, reciprocal)) = (Tournament { n }, magnitude(&columns.concat()));
    let stacked = columns.iter().zip(identity(scale, n, n));
    let start = stacked.flat_map(|(column, right)| [scaled(column, reciprocal), right].concat());
    let (state, converged) = converge(start.collect(), &|mut state| {
        state.push(never(state[0]));
        repeat(tournament.ring(), n, state, &|state| one_sided_round(state, m, tournament))
    });
    let keyed = |column: &[Val<'b>]| {
        let (scale, reciprocal) = magnitude(&column[..m]);
        let unit = scaled(&column[..m], reciprocal);
        let length = (dot(&unit, &unit).sqrt() * scale).require(converged, Fault::Unconverged);
        [&[-length], column].concat()
    };
    let sorted = sort(state.chunks(m + n).map(keyed).collect());
    // Reflections give an orthonormal basis even where the columns are zero or mere rounding error.
    let (mut left, r) =
        householder::qr(sorted.iter().map(|line| line[1..=m].to_vec()).collect(), kept);
    (0..n).for_each(|k| left[k] = scaled(&left[k], scale.like(1.0).copysign(r[k][k])));
    let (values, right) =
        sorted.iter().map(|line| (-line[0] * scale, line[1 + m..].to_vec())).unzip();
    (left, values, right)
}
