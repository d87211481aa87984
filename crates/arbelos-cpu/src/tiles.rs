//! Moving numbers between rows in memory and tiles, which have one lane for each instance.

use crate::Backend;

/// The instances in a tile.
pub const TILE: usize = 16;

/// One scalar for each instance of a tile.
pub type Tile<T> = [T; TILE];

/// Starts to bring an element into the cache, if there is one.
#[inline(always)]
pub fn prefetch<T>(all: &[T], at: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it does nothing at an address that is not valid.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(all.as_ptr().wrapping_add(at).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (all, at);
}

/// For each `(component, k)` of `places`, sets tile `k` to that component of each lane's row.
pub fn load_rows(
    words: &[u64],
    width: usize,
    rows: &Tile<u32>,
    places: &[(usize, usize)],
    tiles: &mut [Tile<u64>],
) {
    let last = rows.iter().fold(0, |last, &row| last.max(row)) as usize;
    assert!((last + 1).checked_mul(width).is_some_and(|end| end <= words.len()));
    for &(component, k) in places {
        assert!(component < width);
        for (word, &row) in tiles[k].iter_mut().zip(rows) {
            // SAFETY: the last row is all there, and the component is in a row.
            *word = unsafe { *words.get_unchecked(row as usize * width + component) };
        }
    }
}

#[inline(always)]
fn add_lane(values: &mut [f64], start: u32, tiles: &[Tile<f64>], lane: usize) {
    if let Some(row) = values.get_mut(start as usize..start as usize + tiles.len()) {
        row.iter_mut().zip(tiles).for_each(|(value, tile)| *value += tile[lane]);
    }
}

/// Adds each lane of `tiles` in turn to the row of `values` that begins at its start. A lane whose
/// row is not all there is left out.
pub fn add_rows(backend: Backend, values: &mut [f64], starts: &Tile<u32>, tiles: &[Tile<f64>]) {
    match backend.instructions {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a back end has only instructions that are available.
        crate::InstructionSet::Avx2 | crate::InstructionSet::Avx512 => unsafe {
            avx::add_rows(values, starts, tiles)
        },
        _ => starts
            .iter()
            .enumerate()
            .for_each(|(lane, &start)| add_lane(values, start, tiles, lane)),
    }
}

#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{TILE, Tile, add_lane};

    /// Four lanes of four tiles, as four pieces of rows.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn transposed(tiles: &[Tile<f64>; 4], lane: usize) -> [__m256d; 4] {
        let two = |k: usize, lane: usize| {
            let half = |tile: &Tile<f64>| cast::<_, __m128d>([tile[lane], tile[lane + 1]]);
            _mm256_set_m128d(half(&tiles[k + 2]), half(&tiles[k]))
        };
        let (a, b, c, d) = (two(0, lane), two(1, lane), two(0, lane + 2), two(1, lane + 2));
        [
            _mm256_unpacklo_pd(a, b),
            _mm256_unpackhi_pd(a, b),
            _mm256_unpacklo_pd(c, d),
            _mm256_unpackhi_pd(c, d),
        ]
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn add_fixed<const N: usize>(values: &mut [f64], starts: &Tile<u32>, tiles: &[Tile<f64>; N]) {
        let (fours, rest) = tiles.as_chunks::<4>();
        for first in (0..TILE).step_by(4) {
            let mut pieces = [[_mm256_setzero_pd(); 4]; 3];
            pieces.iter_mut().zip(fours).for_each(|(piece, four)| *piece = transposed(four, first));
            for lane in 0..4 {
                let start = starts[first + lane] as usize;
                let Some(row) = values.get_mut(start..start + N) else { continue };
                let (chunks, last) = row.as_chunks_mut::<4>();
                for (chunk, piece) in chunks.iter_mut().zip(&pieces) {
                    *chunk = cast(_mm256_add_pd(cast(*chunk), piece[lane]));
                }
                last.iter_mut().zip(rest).for_each(|(value, tile)| *value += tile[first + lane]);
            }
        }
    }

    #[target_feature(enable = "avx2")]
    pub fn add_rows(values: &mut [f64], starts: &Tile<u32>, tiles: &[Tile<f64>]) {
        macro_rules! fixed {
            ($($len:literal)*) => {$(
                if let Ok(tiles) = tiles.try_into() {
                    return add_fixed::<$len>(values, starts, tiles);
                }
            )*};
        }
        // The blocks of three and of two dimensions, with and without a gradient.
        fixed!(9 12 4 6);
        starts.iter().enumerate().for_each(|(lane, &start)| add_lane(values, start, tiles, lane));
    }
}
