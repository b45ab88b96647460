//! Keeps the buffers of views out of the heap.
#![allow(unsafe_code)]

/// Each thread of a mount has a buffer of 16 MiB, of which it uses a few pages. Once one has been freed, glibc would take
/// the next from an arena, clear all of it, and keep it. Blocks that are mapped cost only what is touched.
pub fn map_large_blocks() {
    #[cfg(target_env = "gnu")]
    {
        use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};

        const LARGE: i32 = 12 << 20;
        // SAFETY: these only set thresholds, under the allocator's own lock.
        unsafe {
            mallopt(M_MMAP_THRESHOLD, LARGE);
            mallopt(M_TRIM_THRESHOLD, 2 * LARGE);
        }
    }
}
