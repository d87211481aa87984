//! A kernel that runs once: a small function, or the scalar code between two maps.

use std::sync::Arc;

use arbelos_ir::{External, Function, Poll, Result, Type, Value};

use crate::kernel::{Blank, Frame, Kernel, array_words};
use crate::lower::{Layout, Output, point_kernel};
use crate::{InstructionSet, Values};

pub(crate) struct Point {
    kernel: Kernel,
    layout: Layout,
    pub outputs: Vec<Output>,
    params: Vec<Type>,
    pub results: Vec<Type>,
}

impl Point {
    /// Compiles `f`, if it can be one kernel.
    pub fn new(f: &Function, instructions: InstructionSet) -> Result<Option<Point>> {
        crate::limits::check_kernel(f)?;
        let Ok((code, outputs)) = point_kernel(f) else { return Ok(None) };
        let kernel = Kernel::new(code, instructions)?;
        Ok(Some(Point {
            kernel,
            layout: Layout::of(f.params()),
            outputs,
            params: f.params().to_vec(),
            results: f.result_types(),
        }))
    }

    /// Runs the kernel on the words of its frame, and hands its scalar results to `keep`.
    ///
    /// # Safety
    /// The words are its arguments and then its fresh outputs, and what it writes is the caller's.
    #[inline]
    pub unsafe fn launch(
        &self,
        words: impl ExactSizeIterator<Item = u64>,
        keep: impl FnOnce(&[u64]),
        poll: Poll,
    ) -> Result<()> {
        let (mut frame, count) = (Frame::new([&self.kernel].into_iter())?, words.len());
        frame.words().iter_mut().zip(words).for_each(|(word, bits)| *word = bits);
        // SAFETY: the caller vouches for the frame's words.
        unsafe { self.kernel.run(&mut frame, poll) }.map_err(|(error, _)| error)?;
        keep(&frame.words()[count..]);
        Ok(())
    }

    /// Replaces arguments, whose types the caller has checked, by the results.
    #[inline]
    pub fn call(&self, values: &mut Values, poll: Poll) -> Result<()> {
        let mut frame = Frame::new([&self.kernel].into_iter())?;
        let words = frame.words();
        words[..self.layout.scalars].copy_from_slice(&values.scalars);
        for (k, array) in values.arrays.iter_mut().enumerate() {
            words[self.layout.array(k)..][..2]
                .copy_from_slice(&array_words(array, self.outputs.contains(&Output::InPlace(k)))?);
        }
        let mut blanks = Vec::new();
        for output in &self.outputs {
            if let Output::Fresh(element, len) = *output {
                let mut blank = Blank::new(element, len)?;
                words[self.layout.array(self.layout.arrays + blanks.len())..][..2]
                    .copy_from_slice(&blank.words());
                blanks.push(blank);
            }
        }
        // SAFETY: the frame holds the arguments, and the arrays that are written are ours alone.
        unsafe { self.kernel.run(&mut frame, poll) }.map_err(|(error, _)| error)?;

        let results = self.layout.array(self.layout.arrays + blanks.len());
        values.scalars.clear();
        values.scalars.extend_from_slice(
            &frame.words()[results..][..self.results.len() - self.outputs.len()],
        );
        let mut blanks = blanks.into_iter();
        let array = |output: &Output| match *output {
            Output::InPlace(k) => Some(values.arrays[k].clone()),
            // SAFETY: a kernel that succeeds has copied a whole result into each.
            Output::Fresh(..) => blanks.next().map(|blank| unsafe { blank.written() }),
        };
        values.arrays = self.outputs.iter().filter_map(array).collect();
        Ok(())
    }
}

impl External for Point {
    fn describe(&self) -> String {
        "native_point".into()
    }

    fn signature(&self) -> Option<(Vec<Type>, Vec<Type>)> {
        Some((self.params.clone(), self.results.clone()))
    }

    fn run<'a>(
        &self,
        _: &[Arc<Function>],
        operands: Vec<Value<'a>>,
        poll: Poll,
    ) -> Result<Vec<Value<'a>>> {
        let mut values = Values::split(operands);
        self.call(&mut values, poll)?;
        Ok(values.join(&self.results))
    }
}
