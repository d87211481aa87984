//! mimalloc, with large blocks mapped one by one.
//!
//! mimalloc never gives back the address space of its arenas. Under `ulimit -v`, the tables of one
//! long trace would leave none for NumPy, for machine code, or for their own growth.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_void;
use std::ptr::null_mut;

use mimalloc::MiMalloc;

/// Smaller blocks are worth keeping for reuse, since fresh pages must be cleared.
const LARGE: usize = 64 << 20;
/// The alignment that every mapping has.
const PAGE: usize = 4096;

pub(crate) struct Allocator;

fn is_mapped(layout: Layout) -> bool {
    layout.size() >= LARGE && layout.align() <= PAGE
}

fn or_null(pages: *mut c_void) -> *mut u8 {
    if pages == libc::MAP_FAILED { null_mut() } else { pages.cast() }
}

/// Zeroed pages, or null.
fn map(size: usize) -> *mut u8 {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the mapping is new, and the advice, which may be refused, changes none of its contents.
    unsafe {
        let pages = libc::mmap(null_mut(), size, access, libc::MAP_PRIVATE | libc::MAP_ANON, -1, 0);
        if pages != libc::MAP_FAILED {
            libc::madvise(pages, size, libc::MADV_HUGEPAGE);
        }
        or_null(pages)
    }
}

// SAFETY: a block's layout says which of the two made it, and it goes back to that one.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        if is_mapped(layout) { map(layout.size()) } else { unsafe { MiMalloc.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if is_mapped(layout) {
            return map(layout.size());
        }
        // SAFETY: the caller's promises are passed on.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block was made with this layout.
        unsafe {
            if is_mapped(layout) {
                libc::munmap(block.cast(), layout.size());
            } else {
                MiMalloc.dealloc(block, layout);
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block was made with `old`, and the caller promises that `size` makes a layout.
        unsafe {
            let new = Layout::from_size_align_unchecked(size, old.align());
            match (is_mapped(old), is_mapped(new)) {
                (false, false) => MiMalloc.realloc(block, old, size),
                (true, true) => {
                    or_null(libc::mremap(block.cast(), old.size(), size, libc::MREMAP_MAYMOVE))
                }
                _ => {
                    let moved = self.alloc(new);
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, size.min(old.size()));
                        self.dealloc(block, old);
                    }
                    moved
                }
            }
        }
    }
}
