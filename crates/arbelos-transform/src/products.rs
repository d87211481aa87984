//! A product of matrices as maps whose instances each hold a tile of the result in registers.
//!
//! The lanes run along a row of the result. Each entry is summed from its first term to its last,
//! so it has the same bits whatever the tiles and the lanes.

use arbelos_ir::{Builder, Id, Scope, StepKind, Val, Write};

/// The most sums in a tile. With fewer, additions wait for each other, and more need the registers.
const MAX_SUMS: usize = 10;
/// The terms in one iteration of a tile's loop.
const UNROLLED_TERMS: usize = 8;

/// A matrix in an array.
#[derive(Clone, Copy)]
pub struct Strided {
    /// The array.
    pub array: Id,
    /// The position of the first entry.
    pub offset: i64,
    /// The steps to the next row and to the next column.
    pub strides: [i64; 2],
}

/// How a term joins its sum.
#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    /// The product is rounded, and then the sum.
    Separate,
    /// By a fused multiply-add.
    Fused,
}

impl Strided {
    fn within(self, scope: &Scope) -> Strided {
        Strided { array: scope.import(self.array), ..self }
    }

    /// The entry so many rows and columns beyond row `i` and column `j`.
    fn entry<'b>(self, [i, j]: [Val<'b>; 2], beyond: [usize; 2]) -> Val<'b> {
        let [down, across] = self.strides;
        let offset = self.offset + beyond[0] as i64 * down + beyond[1] as i64 * across;
        i.with(self.array).load(i * down + j * across + offset)
    }
}

/// Adds `left @ right` to `b`, for `m` rows, `k` terms and `n` columns. It lies by rows, and each
/// sum begins with `start`.
pub fn tiled_product(
    b: &Builder,
    [left, mut right]: [Strided; 2],
    [m, k, n]: [usize; 3],
    (start, rounding): (f64, Rounding),
) -> Id {
    let element = b.ty(left.array).element;
    if right.strides[1] != 1 {
        let array = b.map(
            &[k, n].map(|len| b.index(len).id),
            b.zeros(element, k * n),
            |scope, at, copy| {
                let entry = right.within(scope).entry([at[0], at[1]], [0, 0]);
                copy.write(Write::Put, at[0] * n as i64 + at[1], entry)
            },
        );
        right = Strided { array, offset: 0, strides: [n as i64, 1] };
    }
    // Two vectors in each row of a tile halve its loads, but round its columns up to twice the lanes.
    let width = if n.is_multiple_of(16) || n.is_multiple_of(2) && n > 40 { 2 } else { 1 };
    let (rows, columns) = (m.div_ceil(m.div_ceil(MAX_SUMS / width)), n / width);
    let add_part = |total, (first, tiles, rows): (usize, usize, usize)| {
        b.map(&[tiles, columns].map(|len| b.index(len).id), total, |scope, at, total| {
            let (i, j) = (at[0] * rows as i64 + first as i64, at[1]);
            let places = (0..rows).flat_map(|row| (0..width).map(move |k| [row, k * columns]));
            let sums = places.map(|place| (place, total.like(start))).collect();
            let factors = [left, right].map(|factor| factor.within(scope));
            let sums = tile(scope, factors, [i, j], k, sums, rounding);
            sums.into_iter().fold(total, |total, ([row, column], sum)| {
                total.write(Write::Put, i * n as i64 + j + (row * n + column) as i64, sum)
            })
        })
    };
    let parts = [(0, m / rows, rows), (m - m % rows, 1, m % rows)];
    parts.into_iter().filter(|part| part.2 > 0).fold(b.zeros(element, m * n), add_part)
}

/// A sum, and how many rows and columns its entry lies beyond the tile's first.
type Sum<'b> = ([usize; 2], Val<'b>);

/// The sums of the tile at row `i` and column `j`, with all their terms.
fn tile<'b>(
    b: &'b Builder,
    factors: [Strided; 2],
    [i, j]: [Val<'b>; 2],
    terms: usize,
    mut sums: Vec<Sum<'b>>,
    rounding: Rounding,
) -> Vec<Sum<'b>> {
    let iterations = if terms > 2 * UNROLLED_TERMS { terms / UNROLLED_TERMS } else { 0 };
    if iterations > 0 {
        let scope = Scope::new(b);
        let k = scope.val(scope.bind(b.index(iterations).id)) * UNROLLED_TERMS as i64;
        let mut own: Vec<Sum> =
            sums.iter().map(|&(at, sum)| (at, scope.val(scope.bind(sum.id)))).collect();
        let (factors, [i, j]) =
            (factors.map(|factor| factor.within(&scope)), [i, j].map(|at| at.within(&scope)));
        add_terms(factors, [i, k, j], UNROLLED_TERMS, &mut own, rounding);
        let results: Vec<Id> = own.iter().map(|sum| sum.1.id).collect();
        sums.iter_mut()
            .zip(scope.close(StepKind::For, &results))
            .for_each(|(sum, id)| sum.1 = b.val(id));
    }
    let done = iterations * UNROLLED_TERMS;
    add_terms(factors, [i, b.index(done), j], terms - done, &mut sums, rounding);
    sums
}

fn add_terms<'b>(
    [left, right]: [Strided; 2],
    [i, k, j]: [Val<'b>; 3],
    count: usize,
    sums: &mut [Sum<'b>],
    rounding: Rounding,
) {
    for term in 0..count {
        for ([row, column], sum) in sums.iter_mut() {
            let (above, beside) =
                (right.entry([k, j], [term, *column]), left.entry([i, k], [*row, term]));
            *sum = match rounding {
                Rounding::Separate => *sum + beside * above,
                Rounding::Fused => beside.fma(above, *sum),
            };
        }
    }
}
