//! The scalars of a minimizer's targets, cut into blocks and put in an order of our own.

use arbelos_ir::{Result, fail};
use arbelos_sparse::block::MAX_BLOCK;
use arbelos_sparse::nodal::Geometry;
use arbelos_sparse::{Lists, narrow_order};

use crate::formula::{Source, State};

const MAX_UNKNOWNS: usize = i32::MAX as usize;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Target {
    pub data: usize,
    /// Where it starts in the targets' flattened values.
    pub first: usize,
    pub count: usize,
    /// The scalars of one instance.
    pub width: usize,
    /// The scalars of one block. A wide instance is cut into several.
    pub size: usize,
}

impl Target {
    pub fn all(state: &State, targets: &[usize]) -> Result<Vec<Target>> {
        let (mut all, mut first) = (Vec::new(), 0);
        for &data in targets {
            state.check_data(data)?;
            let count = state.sets[state.data[data].primitive].count;
            let width = state.width(Source::Data(data));
            let size = (1..=MAX_BLOCK).rfind(|size| width.is_multiple_of(*size)).unwrap_or(1);
            all.push(Target { data, first, count, width, size });
            first += count * width;
        }
        if first > MAX_UNKNOWNS {
            fail!(Limit, "the targets have {first} unknowns, and may have {MAX_UNKNOWNS}");
        }
        Ok(all)
    }

    pub fn range(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.count * self.width
    }
}

/// A block is known by the position of its first scalar.
#[derive(Default)]
pub(crate) struct Unknowns {
    pub targets: Vec<Target>,
    /// For each of the targets' flattened values, its position.
    pub positions: Vec<u32>,
    /// For each position, the size of the block that starts there, or zero.
    pub sizes: Vec<u8>,
}

impl Unknowns {
    /// Blocks that share one of `cliques`, which has them as they are flattened, lie close together.
    pub fn new(targets: Vec<Target>, cliques: &Lists) -> Unknowns {
        let len = targets.last().map_or(0, |last| last.range().end);
        let (mut blocks, mut flat_sizes) = (Vec::new(), vec![0; len]);
        for target in &targets {
            for start in target.range().step_by(target.size) {
                blocks.push(start as u32);
                flat_sizes[start] = target.size as u8;
            }
        }
        let (mut positions, mut sizes, mut next) = (vec![0; len], vec![0; len], 0);
        for block in narrow_order(blocks, len, cliques) {
            sizes[next] = flat_sizes[block as usize];
            for position in &mut positions[block as usize..][..sizes[next].into()] {
                *position = next as u32;
                next += 1;
            }
        }
        Unknowns { targets, positions, sizes }
    }

    pub fn len(&self) -> usize {
        self.sizes.len()
    }

    /// The block that a position lies in.
    pub fn block_of(&self, position: u32) -> u32 {
        (0..=position).rfind(|&start| self.sizes[start as usize] > 0).unwrap_or(0)
    }

    /// A vector in our order, as the targets' flattened values.
    pub fn flattened<T: Copy>(&self, vector: &[T]) -> Vec<T> {
        self.positions.iter().map(|&at| vector[at as usize]).collect()
    }

    /// The reverse of [`flattened`](Self::flattened).
    pub fn placed<T: Copy + Default>(&self, flat: &[T]) -> Vec<T> {
        let mut vector = vec![T::default(); self.len()];
        self.positions.iter().zip(flat).for_each(|(&at, &value)| vector[at as usize] = value);
        vector
    }

    /// A target with two or three scalars for each instance is taken for the positions of points.
    pub fn geometry(&self, state: &State) -> Result<Geometry> {
        let (mut coordinates, mut kinds, mut kind) = (Vec::new(), Vec::new(), 0);
        for &Target { data, count, width, .. } in &self.targets {
            if matches!(width, 2 | 3) {
                // About a distant origin, a rotation could not be told from a translation.
                let values: &[f64] = bytemuck::cast_slice(state.data[data].values.bits()?);
                coordinates.extend((0..count * width).map(|k| values[k] - values[k % width]));
            }
            kinds.extend((0..count * width).map(|k| kind + (k % width) as u32));
            coordinates.resize(kinds.len(), 0.0);
            kind += width as u32;
        }
        coordinates.iter_mut().filter(|x| !x.is_finite()).for_each(|x| *x = 0.0);
        Ok(Geometry { coordinates: self.placed(&coordinates), kinds: self.placed(&kinds) })
    }
}
