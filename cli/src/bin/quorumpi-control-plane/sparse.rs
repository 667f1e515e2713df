//! The system's allocator, except that a large block of zeros takes no memory until it is used.
//!
//! sled keeps a table for each size of record, in blocks of 512 KiB of which it uses a page or so.
//! glibc fills each with zeros, which costs 10 MB on an idle member and more on a busy one.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

use nix::libc::{MADV_DONTNEED, madvise};

const LARGE_BYTES: usize = 512 << 10;
/// A multiple of every Pi's page size. With larger pages the call fails, which does no harm.
const PAGE_BYTES: usize = 16 << 10;

pub struct Sparse;

// SAFETY: every call is passed on to the system's allocator as it came.
unsafe impl GlobalAlloc for Sparse {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let block = unsafe { System.alloc_zeroed(layout) };
        if layout.size() >= LARGE_BYTES && !block.is_null() {
            let skipped = block.addr().next_multiple_of(PAGE_BYTES) - block.addr();
            let whole_pages = (layout.size() - skipped) / PAGE_BYTES * PAGE_BYTES;
            // SAFETY: the pages lie within the block, and are private and anonymous. So they read as
            // zeros afterwards, as they did before, and as they do if the call fails.
            unsafe { madvise(block.add(skipped).cast(), whole_pages, MADV_DONTNEED) };
        }
        block
    }
}
