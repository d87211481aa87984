//! A kernel that runs once: a small function, or the scalar code between two maps.

use arbelos_ir::{Function, Poll, Result};

use crate::InstructionSet;
use crate::kernel::{Frame, Kernel};
use crate::lower::{Layout, Output, point_kernel};

pub(crate) struct Point {
    pub kernel: Kernel,
    pub layout: Layout,
    /// Where it leaves each array result.
    pub outputs: Vec<Output>,
}

impl Point {
    /// Compiles `f`, if it can be one kernel.
    pub fn new(f: &Function, instructions: InstructionSet) -> Result<Option<Point>> {
        crate::limits::check_kernel(f)?;
        let Ok((code, outputs)) = point_kernel(f, instructions.lanes()) else { return Ok(None) };
        let kernel = Kernel::new(code, instructions)?;
        Ok(Some(Point { kernel, layout: Layout::of(f.params()), outputs }))
    }

    /// Replaces the arguments by the `count` results, for a kernel that takes and returns no array.
    #[inline]
    pub fn call(&self, scalars: &mut Vec<u64>, count: usize, poll: Poll) -> Result<()> {
        assert!(self.layout.arrays == 0 && self.outputs.is_empty());
        let mut frame = Frame::new([&self.kernel].into_iter())?;
        frame.words()[..self.layout.scalars].copy_from_slice(scalars);
        // SAFETY: the frame holds the arguments, and there are no arrays.
        unsafe { self.kernel.run(&mut frame, poll) }.map_err(|(error, _)| error)?;
        scalars.clear();
        scalars.extend_from_slice(&frame.words()[self.layout.scalars..][..count]);
        Ok(())
    }
}
