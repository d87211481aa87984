//! Machine code in executable memory, its frame, and the calls between it and Rust.

use std::cell::Cell;

use arbelos_ir::{Buffer, Element, Error, Poll, Result};
use memmap2::Mmap;

use crate::linear::{Callout, Code, Status, frame};
use crate::{InstructionSet, aarch64, x86};

/// The work between polls.
const FUEL: u64 = 1 << 21;
/// A thread keeps a frame of up to this many lines for its next call.
const MAX_KEPT_LINES: usize = 1 << 18;

struct Context<'p> {
    poll: Poll<'p>,
    error: Option<Error>,
}

#[inline]
const fn word(offset: i32) -> usize {
    offset as usize / 8
}

macro_rules! with_kernel_abi {
    ($abi:literal) => {
        type Entry = unsafe extern $abi fn(*mut u64, *const u8) -> u64;

        /// # Safety
        /// `frame` is that of a kernel that [`Kernel::run`] is running on this thread.
        unsafe extern $abi fn callout(frame: *mut u64, request: u64) -> u64 {
            // SAFETY: every frame has a header, and the kernel is waiting for this call.
            let header = unsafe { std::slice::from_raw_parts_mut(frame, word(frame::WORDS)) };
            // SAFETY: `run` put the address of its live context there.
            let context = unsafe { &mut *(header[word(frame::CONTEXT)] as *mut Context) };
            serve(header, context, Callout::decode(request as u32)).encode().into()
        }
    };
}

#[cfg(target_arch = "x86_64")]
with_kernel_abi!("sysv64");
#[cfg(not(target_arch = "x86_64"))]
with_kernel_abi!("C");

fn serve(header: &mut [u64], context: &mut Context, request: Callout) -> Status {
    match request {
        Callout::Poll => {
            header[word(frame::FUEL)] = FUEL;
            context.error = (context.poll)().err();
            if context.error.is_some() { Status::Stopped } else { Status::Done }
        }
        Callout::Evaluate { op, element, lanes } => {
            for lane in 0..lanes {
                let operands = frame::SCRATCH.map(|offset| header[word(offset) + lane]);
                header[word(frame::SCRATCH[0]) + lane] = op.evaluate(element, operands);
            }
            Status::Done
        }
    }
}

pub(crate) const LINE_WORDS: usize = 8;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u64; LINE_WORDS]);

// SAFETY: a line is words with no padding.
unsafe impl bytemuck::Zeroable for Line {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Line {}

thread_local! {
    static KEPT_FRAME: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
}

/// The memory in which one thread runs a kernel.
pub(crate) struct Frame {
    lines: Vec<Line>,
    /// The line at offset zero.
    origin: usize,
}

impl Frame {
    /// A frame large enough for each of `kernels`.
    #[inline]
    pub fn new<'k>(kernels: impl Iterator<Item = &'k Kernel>) -> Result<Frame> {
        let (below, above) = kernels.fold((0, 0), |(below, above), kernel| {
            (kernel.below.max(below), kernel.above.max(above))
        });
        let mut lines = KEPT_FRAME.try_with(Cell::take).unwrap_or_default();
        if lines.len() < below + above {
            let missing = below + above - lines.len();
            lines
                .try_reserve_exact(missing)
                .map_err(|_| Buffer::out_of_memory(Element::F64, 8 * missing))?;
            lines.resize(below + above, Line([0; 8]));
        }
        lines[below].0[word(frame::FUEL)] = FUEL;
        Ok(Frame { lines, origin: below })
    }

    /// The header's word at a [`frame`] offset.
    #[inline]
    pub fn header(&mut self, offset: i32) -> &mut u64 {
        &mut self.lines[self.origin].0[word(offset)]
    }

    /// Counts work that a kernel did not count itself, and polls if it is time.
    #[inline]
    pub fn spend(&mut self, work: u64, poll: Poll) -> Result<()> {
        let fuel = self.header(frame::FUEL);
        let left = fuel.checked_sub(work);
        *fuel = left.unwrap_or(FUEL);
        left.map_or_else(poll, |_| Ok(()))
    }

    /// The words from [`frame::WORDS`] on.
    #[inline]
    pub fn words(&mut self) -> &mut [u64] {
        bytemuck::cast_slice_mut(&mut self.lines[self.origin + frame::WORDS as usize / 64..])
    }
}

impl Drop for Frame {
    #[inline]
    fn drop(&mut self) {
        if self.lines.len() <= MAX_KEPT_LINES {
            let _ = KEPT_FRAME.try_with(|kept| kept.set(std::mem::take(&mut self.lines)));
        }
    }
}

/// Emitted code. Its pages are never writable and executable at once.
pub(crate) struct Kernel {
    pages: Mmap,
    entry: usize,
    pool: usize,
    /// The lines of the frame on each side of zero.
    below: usize,
    above: usize,
    /// The instances that one iteration takes.
    pub stride: usize,
    _tables: Vec<Buffer<'static>>,
}

impl Kernel {
    pub fn new(code: Code, instructions: InstructionSet) -> Result<Kernel> {
        let callout = callout as *const () as usize;
        let (emitted, max_len) = match cfg!(target_arch = "aarch64") {
            true => (aarch64::emit(&code, callout), aarch64::MAX_LEN),
            false => {
                (x86::emit(&code, instructions == InstructionSet::Avx512, callout), x86::MAX_LEN)
            }
        };
        let (pages, pool) = emitted.install(max_len)?;
        Ok(Kernel {
            pages,
            entry: emitted.entry,
            pool,
            below: emitted.spill_len.div_ceil(64),
            above: code.frame_len.div_ceil(64),
            stride: code.stride,
            _tables: code.tables,
        })
    }

    /// Runs the kernel. A fault comes with the first lane that had it.
    ///
    /// # Safety
    /// `frame` was made for this kernel and holds its arguments. Each array there is valid for its
    /// length, and no other thread reads or writes the elements that this run writes.
    #[inline]
    pub unsafe fn run(
        &self,
        frame: &mut Frame,
        poll: Poll,
    ) -> std::result::Result<(), (Error, Option<u32>)> {
        let mut context = Context { poll, error: None };
        *frame.header(frame::CONTEXT) = (&raw mut context) as u64;
        // The code may come from another core, and Arm asks for this barrier before it is fetched.
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the instruction only waits.
        unsafe {
            std::arch::asm!("isb", options(nostack, preserves_flags))
        };
        // SAFETY: the emitter put a function of this type at `entry`, for an instruction set that
        // `Backend::new` found on this processor. It stays within its frame and its arrays, since
        // lowering proves or checks every index.
        let status = unsafe {
            let entry: Entry = std::mem::transmute(self.pages.as_ptr().add(self.entry));
            entry(
                frame.lines.as_mut_ptr().add(frame.origin).cast(),
                self.pages.as_ptr().add(self.pool),
            )
        };
        match Status::decode(status) {
            Status::Failed(fault, site) => {
                let lane = frame.header(frame::FAILED).trailing_zeros();
                let scratch = frame.lines[frame.origin + frame::SCRATCH[0] as usize / 64].0;
                let quoted = f64::from_bits(scratch[lane as usize % LINE_WORDS]);
                Err((fault.error(quoted).at(site), Some(lane)))
            }
            Status::Done | Status::Stopped => {
                context.error.map_or(Ok(()), |error| Err((error, None)))
            }
        }
    }
}
