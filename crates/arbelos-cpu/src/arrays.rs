//! The arrays in a plan's slots, and the reuse of their memory.

use std::ops::Range;
use std::sync::Arc;

use arbelos_ir::{Buffer, Element, Result};

use crate::kernel::LINE_WORDS;

/// Beyond these, dead arrays are freed before another is allocated.
const MAX_SPARE_BYTES: usize = 32 << 20;
const MAX_SPARES: usize = 1024;

/// What keeps an array's elements alive.
#[derive(Clone)]
enum Owner {
    /// The caller does, and they are only read.
    Caller,
    /// The thread that shares out a map does, and the instances that run here write their own.
    Map,
    /// They are in the capacity of this vector, and may be written if nothing else holds it.
    Words(Arc<Vec<u64>>),
    /// They are those of a table or of a solver's result, and are only read.
    Buffer(Arc<Buffer<'static>>),
}

/// A reference to an array. Its users see to it that the elements are alive and have been written.
#[derive(Clone)]
pub(crate) struct HostArray {
    start: *mut u8,
    len: usize,
    element: Element,
    owner: Owner,
}

// SAFETY: the pointer is only followed in unsafe code, which says why no other thread interferes.
unsafe impl Send for HostArray {}
// SAFETY: as above.
unsafe impl Sync for HostArray {}

impl HostArray {
    /// The caller's array, which must outlive every use of this.
    pub fn lent(buffer: &Buffer) -> HostArray {
        let start = buffer.bytes().as_ptr().cast_mut();
        HostArray { start, len: buffer.len(), element: buffer.element(), owner: Owner::Caller }
    }

    pub fn of(buffer: Buffer<'static>) -> HostArray {
        let lent = HostArray::lent(&buffer);
        HostArray { owner: Owner::Buffer(Arc::new(buffer)), ..lent }
    }

    /// This array for another thread, which writes it in place if it is the output of a map.
    pub fn view(&self, is_output: bool) -> HostArray {
        match self.owner {
            // A table stays in its slot after the map.
            Owner::Buffer(_) => self.clone(),
            _ => HostArray { owner: if is_output { Owner::Map } else { Owner::Caller }, ..*self },
        }
    }

    /// The pointer and the length, as a frame holds them.
    #[inline]
    pub fn words(&self) -> [u64; 2] {
        [self.start as u64, self.len as u64]
    }

    #[inline]
    pub fn bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.start, self.len * self.element.size())
    }

    /// # Safety
    /// The elements are alive, have been written, and do not change while the buffer is in use.
    pub unsafe fn borrowed(&self) -> Buffer<'_> {
        // SAFETY: the caller vouches for the elements.
        Buffer::borrowed(self.element, unsafe { &*self.bytes() })
    }

    /// Writes the same scalar to these elements.
    ///
    /// # Safety
    /// The array comes from [`Spares::blank`], and the range is within it.
    #[inline]
    pub unsafe fn fill(&self, range: Range<usize>, bits: u64) {
        // SAFETY: the caller vouches for the range, and a blank is aligned for any element.
        unsafe {
            match self.element.size() {
                8 => range.for_each(|k| self.start.cast::<u64>().add(k).write(bits)),
                4 => range.for_each(|k| self.start.cast::<u32>().add(k).write(bits as u32)),
                _ => range.for_each(|k| self.start.add(k).write(bits as u8)),
            }
        }
    }

    /// The array for the caller, who takes over its memory if nothing else holds that.
    ///
    /// # Safety
    /// The elements are alive, and have been written.
    pub unsafe fn into_buffer(self) -> Result<Buffer<'static>> {
        match self.owner {
            Owner::Buffer(buffer) => Ok(Arc::unwrap_or_clone(buffer)),
            Owner::Words(words) if Arc::strong_count(&words) == 1 => {
                let mut words = Arc::into_inner(words).expect("it has one holder");
                let skipped = (self.start.addr() - words.as_ptr().addr()) / 8;
                // SAFETY: `allocate` wrote the words before the elements, and the rest of their last.
                unsafe { words.set_len(skipped + Buffer::word_count(self.element, self.len)) };
                Ok(Buffer::from_words_after(self.element, self.len, words, skipped as u8))
            }
            // SAFETY: the caller vouches for the elements, which are copied at once.
            _ => unsafe { self.borrowed() }.into_owned(),
        }
    }

    /// An array that starts on a cache line, and whose elements are not written yet.
    #[cold]
    fn allocate(element: Element, len: usize, is_zero: bool) -> Result<HostArray> {
        let (count, mut words) = (Buffer::word_count(element, len), Vec::<u64>::new());
        let capacity = count.saturating_add(LINE_WORDS - 1);
        let refused = || Buffer::out_of_memory(element, len);
        match is_zero {
            // Fresh pages are zero already, and cost nothing until they are written.
            true => words = bytemuck::try_zeroed_vec(capacity).map_err(|()| refused())?,
            false => words.try_reserve_exact(capacity).map_err(|_| refused())?,
        }
        let skipped = words.as_ptr().addr().wrapping_neg() / 8 % LINE_WORDS;
        words.resize(skipped, 0);
        // The elements may end inside the last word.
        words.spare_capacity_mut()[..count].last_mut().map(|last| last.write(0));
        let start = words.as_mut_ptr().wrapping_add(skipped).cast();
        Ok(HostArray { start, len, element, owner: Owner::Words(Arc::new(words)) })
    }

    /// Whether it came from [`Spares`].
    pub fn is_ours(&self) -> bool {
        matches!(self.owner, Owner::Words(_))
    }

    #[inline]
    pub fn is_unique(&self) -> bool {
        matches!(&self.owner, Owner::Words(words) if Arc::strong_count(words) == 1)
    }
}

/// Dead arrays, whose memory the next of their type takes, so that a loop allocates only at first.
#[derive(Default)]
pub(crate) struct Spares(Vec<HostArray>);

impl Spares {
    #[inline]
    pub fn give(&mut self, array: Option<HostArray>) {
        if let Some(array) = array.filter(HostArray::is_unique) {
            self.0.push(array);
        }
    }

    /// Frees them all, if they take more than so many bytes.
    pub fn trim(&mut self, max_bytes: usize) {
        let bytes: usize = self.0.iter().map(|spare| spare.bytes().len()).sum();
        if bytes > max_bytes || self.0.len() > MAX_SPARES {
            self.0.clear();
        }
    }

    /// Makes room before work that allocates.
    pub fn make_room(&mut self) {
        self.trim(MAX_SPARE_BYTES);
    }

    /// The latest of this type, which is the likeliest to be in the cache.
    #[inline]
    fn take(&mut self, element: Element, len: usize) -> Option<HostArray> {
        let found = self.0.iter().rposition(|spare| (spare.element, spare.len) == (element, len));
        if found.is_none() {
            self.make_room();
        }
        Some(self.0.swap_remove(found?))
    }

    /// An array whose elements are still to be written.
    #[inline]
    pub fn blank(&mut self, element: Element, len: usize) -> Result<HostArray> {
        self.take(element, len).map_or_else(|| HostArray::allocate(element, len, false), Ok)
    }

    pub fn zeros(&mut self, element: Element, len: usize) -> Result<HostArray> {
        let Some(array) = self.take(element, len) else {
            return HostArray::allocate(element, len, true);
        };
        // SAFETY: nothing else holds a spare.
        unsafe { array.start.write_bytes(0, array.bytes().len()) };
        Ok(array)
    }

    /// This array, copied first if anything else can see it.
    ///
    /// # Safety
    /// Its elements are alive.
    #[inline]
    pub unsafe fn writable(&mut self, array: HostArray) -> Result<HostArray> {
        if array.is_unique() || matches!(array.owner, Owner::Map) {
            return Ok(array);
        }
        let copy = self.blank(array.element, array.len)?;
        // SAFETY: both have that many bytes, and nothing else holds the copy.
        unsafe { copy.start.copy_from_nonoverlapping(array.start, array.bytes().len()) };
        Ok(copy)
    }
}
