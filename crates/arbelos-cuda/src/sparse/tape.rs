//! Sums of products at irregular places, in stages that each run at once.

use arbelos_ir::{Element, Result};

use super::kernel;
use crate::DeviceBuffer;
use crate::memory::Memory;

/// Marks a place that is not a cell: a sum in the matrix's values, or a factor among the constants.
pub const OUTSIDE: u32 = 1 << 31;

/// Work that reads only what earlier stages have finished.
#[derive(Clone, Default)]
pub struct Stage {
    /// A sum, and two factors whose product is added to it. A factor of zero wins over any other.
    pub products: Vec<[u32; 3]>,
    /// The first cell and the size `n` of a symmetric matrix to project. It has `2n² + n` cells.
    pub projections: Vec<[u32; 2]>,
}

/// Stages on the GPU.
pub struct Tape {
    stages: Vec<[(Memory, u64); 2]>,
    constants: Memory,
    /// The number of cells, and of the matrix's values.
    lens: [usize; 2],
}

impl Tape {
    /// `lens` has the number of cells, and of the matrix's values.
    pub fn new(stages: &[Stage], constants: &[f64], lens: [usize; 2]) -> Result<Tape> {
        let fits = |place: u32, outside: usize| {
            ((place & !OUTSIDE) as usize) < if place & OUTSIDE == 0 { lens[0] } else { outside }
        };
        let upload = |Stage { products, projections }: &Stage| {
            for &[sum, x, y] in products {
                assert!(fits(sum, lens[1]) && fits(x, constants.len()) && fits(y, constants.len()));
            }
            for [start, n] in projections.iter().map(|each| each.map(|k| k as usize)) {
                assert!(start + n * (2 * n + 1) <= lens[0]);
            }
            Ok([
                (Memory::upload(products)?, products.len() as u64),
                (Memory::upload(projections)?, projections.len() as u64),
            ])
        };
        let stages = stages.iter().map(upload).collect::<Result<_>>()?;
        Ok(Tape { stages, constants: Memory::upload(constants)?, lens })
    }

    /// Cells of zeros, for the inputs to be added to.
    pub fn cells(&self) -> Result<DeviceBuffer> {
        DeviceBuffer::zeros(Element::F64, self.lens[0])
    }

    /// Adds to `values`. A projection multiplies each negative eigenvalue by `negative`.
    pub fn run(
        &self,
        cells: DeviceBuffer,
        values: DeviceBuffer,
        negative: f64,
    ) -> Result<DeviceBuffer> {
        let (cells, values) = (cells.into_unique()?, values.into_unique()?);
        let found = [&cells, &values].map(|each| (each.element(), each.len()));
        assert_eq!(found, self.lens.map(|len| (Element::F64, len)));
        let rest = [cells.pointer(), values.pointer(), self.constants.pointer, negative.to_bits()];
        for stage in &self.stages {
            for (name, (list, count)) in ["add_products", "project"].into_iter().zip(stage) {
                // SAFETY: `new` has checked every place against these lengths.
                unsafe {
                    kernel(name)?.launch(*count, &[&[list.pointer, *count], &rest[..]].concat())
                }?;
            }
        }
        Ok(values)
    }
}
