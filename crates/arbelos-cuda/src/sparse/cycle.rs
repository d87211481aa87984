//! A multilevel cycle on the GPU. The host has made its matrices, and solves on its coarsest level.

use arbelos_ir::Result;
use arbelos_sparse::nodal::{Multilevel, Stage};

use super::kernel;
use crate::array::read;
use crate::memory::Memory;

pub(super) struct Cycle<'c> {
    host: &'c Multilevel,
    /// Where the rows start, the columns, and the values.
    matrices: Vec<[Memory; 3]>,
    vectors: Vec<Memory>,
    places: Memory,
}

impl<'c> Cycle<'c> {
    pub fn new(host: &'c Multilevel) -> Result<Cycle<'c>> {
        let mut matrices = Vec::new();
        for matrix in host.matrices() {
            let starts: Vec<u64> = matrix.starts.iter().map(|&start| start as u64).collect();
            let (columns, values) =
                (Memory::upload(&matrix.columns)?, Memory::upload(&matrix.values)?);
            matrices.push([Memory::upload(&starts)?, columns, values]);
        }
        let zeros = |len: usize| Memory::of_bytes(0, 4 * len);
        let vectors = host.lengths().map(zeros).collect::<Result<_>>()?;
        Ok(Cycle { host, matrices, vectors, places: Memory::upload(host.places())? })
    }

    /// The number of unknowns.
    pub fn len(&self) -> usize {
        self.host.places().len()
    }

    /// Sets `z` to the approximate solution for `r`, and adds `r · z` to `sum`.
    ///
    /// # Safety
    /// `r` and `z` point to an `f64` for each unknown, and `sum` to one.
    pub unsafe fn apply(&mut self, [r, z, sum]: [u64; 3]) -> Result<()> {
        let (len, first, places) =
            (self.len() as u64, self.vectors[0].pointer, self.places.pointer);
        // SAFETY: a `Multilevel` keeps its places and its columns within its vectors.
        unsafe {
            kernel("enter_cycle")?.launch(len, &[len, places, r, first])?;
            for &stage in self.host.stages() {
                match stage {
                    Stage::Product { matrix, input, terms, result } => {
                        let (own, vectors) = (&self.host.matrices()[matrix], &self.vectors);
                        let [height, width] = own.shape.map(|size| size.next_power_of_two() as u64);
                        let count = own.rows() as u64 * height;
                        let mut words = vec![count, height, own.shape[1] as u64, width];
                        words.extend(self.matrices[matrix].iter().map(|table| table.pointer));
                        for term in [Some(input), terms[0], terms[1]] {
                            let word = |(factor, k): (f32, usize)| {
                                [f64::from(factor).to_bits(), vectors[k].pointer]
                            };
                            words.extend(term.map_or([0, 0], word));
                        }
                        words.push(vectors[result].pointer);
                        kernel("combine")?.launch(count, &words)?;
                    }
                    Stage::Coarsest(number) => {
                        let mut vector = vec![0.0; self.host.lengths().nth(number).unwrap_or(0)];
                        read(self.vectors[number].pointer, &mut vector)?;
                        self.host.solve_coarsest(&mut vector);
                        self.vectors[number] = Memory::upload(&vector)?;
                    }
                }
            }
            let scale = self.host.scale().to_bits();
            kernel("leave_cycle")?.launch(len, &[len, places, r, first, scale, z, sum])
        }
    }
}
