//! The allocator's hold on freed memory.

/// Gives freed heap back to the system. glibc otherwise keeps what lies between live blocks.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks each arena itself.
    unsafe {
        libc::malloc_trim(0);
    }
}
