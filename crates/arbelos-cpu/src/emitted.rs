//! What an emitter makes, and the executable memory that it is put in.

use arbelos_ir::{Error, ErrorKind, Result};
use memmap2::{Mmap, MmapMut};
use rustc_hash::FxHashMap;

/// The constants of a kernel, each a whole vector.
#[derive(Default)]
pub(crate) struct Pool {
    words: Vec<u64>,
    offsets: FxHashMap<(u64, u64, usize), i32>,
}

impl Pool {
    /// The offset in bytes of lanes that hold `first + step × lane`.
    pub fn constant(&mut self, first: u64, step: u64, lanes: usize) -> i32 {
        *self.offsets.entry((first, step, lanes)).or_insert_with(|| {
            self.words.resize(self.words.len().next_multiple_of(lanes), 0);
            let offset = 8 * self.words.len() as i32;
            self.words
                .extend((0..lanes as u64).map(|lane| first.wrapping_add(step.wrapping_mul(lane))));
            offset
        })
    }
}

pub(crate) struct Emitted {
    pub bytes: Vec<u8>,
    pub entry: usize,
    pub pool: Pool,
    /// The bytes of the frame below zero.
    pub spill_len: usize,
}

impl Emitted {
    /// Pages that are executable and no longer writable, and where the constants start in them.
    pub fn install(&self, max_len: usize) -> Result<(Mmap, usize)> {
        let (pool, constants) =
            (self.bytes.len().next_multiple_of(64), bytemuck::cast_slice(&self.pool.words));
        let refused = |cause| {
            Error::new(ErrorKind::Limit, format!("no executable memory for machine code: {cause}"))
        };
        if pool + constants.len() > max_len {
            return Err(refused(std::io::ErrorKind::FileTooLarge.into()));
        }
        let mut pages = MmapMut::map_anon(pool + constants.len()).map_err(refused)?;
        pages[..self.bytes.len()].copy_from_slice(&self.bytes);
        pages[pool..].copy_from_slice(constants);
        let pages = pages.make_exec().map_err(refused)?;
        // On Arm, the instruction cache does not see what was written as data.
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the range is that of our own mapping.
        if !unsafe { clear_cache::clear_cache(pages.as_ptr(), pages.as_ptr().add(pool)) } {
            return Err(refused(std::io::Error::other("the instruction cache cannot be cleared")));
        }
        Ok((pages, pool))
    }
}
