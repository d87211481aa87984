//! The sum of some matrices, and conjugate gradients on it.

use arbelos_ir::{Poll, Result};
use arbelos_sparse::Iteration;
use arbelos_sparse::block::MAX_BLOCK;
use arbelos_sparse::nodal::Multilevel;

use super::cycle::Cycle;
use super::matrix::Layout;
use super::{DeviceMatrix, kernel};
use crate::array::read;
use crate::memory::Memory;
use crate::module::Entry;

/// The iterations that are launched before the host looks at their sums.
const BATCH: usize = 32;

/// The sum of some matrices.
pub struct DeviceSystem<'m> {
    matrices: Vec<&'m DeviceMatrix>,
    len: usize,
    /// Where each diagonal block starts, with their number and the size of the largest.
    starts: (Memory, u64, u64),
    gradient: Memory,
    diagonal: Memory,
    blocks: Memory,
}

/// A product reads three entries at once, so a vector ends in two zeros.
fn zeros(len: usize) -> Result<Memory> {
    Memory::of_bytes(0, 8 * (len + 2))
}

impl<'m> DeviceSystem<'m> {
    /// `sizes` has, for each unknown, the size of the diagonal block that starts there, or zero.
    pub fn new(matrices: Vec<&'m DeviceMatrix>, sizes: &[u8]) -> Result<DeviceSystem<'m>> {
        let len = sizes.len();
        let starts: Vec<u32> =
            (0..len).filter(|&k| k == 0 || sizes[k] > 0).chain([len]).map(|k| k as u32).collect();
        let line = starts.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
        assert!(
            line as usize <= MAX_BLOCK
                && matrices.iter().all(|each| each.len <= len && u32::from(each.widest) <= line)
        );
        let (gradient, diagonal, blocks) = (zeros(len)?, zeros(len)?, zeros(len * line as usize)?);
        for matrix in &matrices {
            let ((heads, count), values) = (&matrix.heads, matrix.values().pointer());
            let sums = [gradient.pointer, diagonal.pointer, blocks.pointer, line.into()];
            let words = [&[heads.pointer, *count, values][..], &sums].concat();
            // SAFETY: each head's rows are below `len`, and no wider than a line.
            unsafe { kernel("collect")?.launch(*count, &words) }?;
        }
        let starts = (Memory::upload(&starts)?, starts.len() as u64 - 1, line.into());
        Ok(DeviceSystem { matrices, len, starts, gradient, diagonal, blocks })
    }

    fn download(&self, vector: &Memory) -> Result<Vec<f64>> {
        let mut values = vec![0.0; self.len];
        // SAFETY: it is one of our vectors.
        unsafe { read(vector.pointer, &mut values) }.map(|()| values)
    }

    /// The gradient.
    pub fn gradient(&self) -> Result<Vec<f64>> {
        self.download(&self.gradient)
    }

    /// The diagonal of the Hessian.
    pub fn diagonal(&self) -> Result<Vec<f64>> {
        self.download(&self.diagonal)
    }

    /// Conjugate gradients from `x`, on the free unknowns. `rhs` and `x` are zero at the others. The
    /// preconditioner is `cycle`, or else block Jacobi.
    pub fn pcg<'s>(
        &'s self,
        rhs: &[f64],
        x: &[f64],
        is_free: &[bool],
        cycle: Option<&'s Multilevel>,
    ) -> Result<DevicePcg<'s>> {
        let cycle = cycle.map(Cycle::new).transpose()?;
        let covered = cycle.as_ref().map_or(self.len, Cycle::len);
        assert_eq!([rhs.len(), x.len(), is_free.len(), covered], [self.len; 4]);
        let (starts, count, line) = (self.starts.0.pointer, self.starts.1, self.starts.2);
        let is_free = Memory::upload::<u8>(bytemuck::cast_slice(is_free))?;
        let inverses = zeros(self.len * line as usize)?;
        let words = [starts, count, self.blocks.pointer, line, is_free.pointer, inverses.pointer];
        // With a cycle the inverses stay zero, so that a step adds nothing to `r · z`.
        if cycle.is_none() {
            // SAFETY: both sets of blocks have a line for each unknown.
            unsafe { kernel("invert")?.launch(count, &words) }?;
        }
        let matrices =
            self.matrices.iter().map(|matrix| matrix.arranged()).collect::<Result<_>>()?;
        let vector = || zeros(self.len);
        let vectors =
            [vector()?, vector()?, Memory::upload(&[x, &[0.0; 2]].concat())?, vector()?, vector()?];
        let kernels = [kernel("turn")?, kernel("multiply")?, kernel("advance")?];
        let (rhs, sums) = (Memory::upload(rhs)?, [0.0; 6]);
        let mut pcg = DevicePcg {
            system: self,
            matrices,
            kernels,
            rhs,
            is_free,
            inverses,
            cycle,
            vectors,
            sums,
        };
        pcg.restart(&|| Ok(()))?;
        Ok(pcg)
    }
}

/// An iteration under way.
pub struct DevicePcg<'s> {
    system: &'s DeviceSystem<'s>,
    matrices: Vec<(&'s Layout, Memory)>,
    kernels: [Entry; 3],
    rhs: Memory,
    is_free: Memory,
    inverses: Memory,
    cycle: Option<Cycle<'s>>,
    /// `p`, `q`, `x`, `r` and `z`.
    vectors: [Memory; 5],
    /// Those of the iteration before, and of the current one.
    sums: [f64; 6],
}

impl DevicePcg<'_> {
    /// Launches the product with `from`, and the step or the start that follows it.
    ///
    /// # Safety
    /// `head` points to sums that have others before and after them.
    unsafe fn launch(&mut self, head: [u64; 2], from: u64, rhs: u64) -> Result<()> {
        let ([p, q, x, r, z], (starts, count, line)) =
            (self.vectors.each_ref().map(|each| each.pointer), &self.system.starts);
        // SAFETY: every row and column is below the length, and the vectors have two entries more.
        unsafe {
            for (Layout { counts: [len, _], rows, slices, columns, .. }, values) in &self.matrices {
                let tables = [rows.pointer, *len, slices.pointer, columns.pointer, values.pointer];
                let words = [&head[..], &tables, &[self.is_free.pointer, from, q]].concat();
                self.kernels[1].launch(*len, &words)?;
            }
            let blocks = [starts.pointer, *count, self.inverses.pointer, *line];
            self.kernels[2]
                .launch(*count, &[&head[..], &blocks, &[p, q, x, r, z, rhs]].concat())?;
            self.cycle.as_mut().map_or(Ok(()), |cycle| cycle.apply([r, z, head[0] + 40]))
        }
    }

    /// The current `x`.
    pub fn solution(&self) -> Result<Vec<f64>> {
        self.system.download(&self.vectors[2])
    }
}

impl Iteration for DevicePcg<'_> {
    fn restart(&mut self, _: Poll) -> Result<f64> {
        self.vectors[1] = zeros(self.system.len)?;
        let sums = Memory::upload(&[0.0, 1.0, 0.0, 0.0, 0.0, 0.0])?;
        // SAFETY: a start reads no sums before its own, and there are six.
        unsafe {
            self.launch([sums.pointer, 0], self.vectors[2].pointer, self.rhs.pointer)?;
            read(sums.pointer, &mut self.sums)?;
        }
        Ok(self.sums[4].sqrt())
    }

    fn iterate(&mut self, goal: f64, most: usize, poll: Poll) -> Result<(usize, bool)> {
        let ([p, q, _, _, z], len) =
            (self.vectors.each_ref().map(|each| each.pointer), self.system.len as u64);
        let (goal, mut done) = (goal * goal, 0);
        // The host takes part in each cycle, so it may as well look at the sums.
        let batch = if self.cycle.is_some() { 1 } else { BATCH };
        while done < most && self.sums[4] > goal {
            let mut history = self.sums.to_vec();
            history.resize(6 + 3 * batch.min(most - done), 0.0);
            let on_device = Memory::upload(&history)?;
            // SAFETY: each iteration has sums on both sides of its own.
            unsafe {
                for k in 1..history.len() as u64 / 3 - 1 {
                    let head = [on_device.pointer + 24 * k, goal.to_bits()];
                    self.kernels[0].launch(len, &[head[0], head[1], len, z, p, q])?;
                    self.launch(head, p, 0)?;
                }
                crate::synchronise(poll)?;
                read(on_device.pointer, &mut history)?;
            }
            poll()?;
            for sums in history[3..].windows(6).step_by(3).take_while(|sums| sums[1] > goal) {
                if !(sums[3] > 0.0 && (sums[2] / sums[3]).is_finite()) {
                    return Ok((done, false));
                }
                self.sums.copy_from_slice(sums);
                done += 1;
            }
        }
        Ok((done, true))
    }
}
