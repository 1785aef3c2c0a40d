//! Makes the allocator return freed memory to the system.

/// Gives freed heap back to the system. glibc otherwise keeps what lies between live blocks.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks each arena itself.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Fixes two thresholds that glibc otherwise raises to tens of megabytes once large blocks have
/// been freed. It would then keep that much at the top of each thread's arena, out of reach of
/// [`trim_heap`].
pub fn bound_idle_heap() {
    #[cfg(target_env = "gnu")]
    for parameter in [libc::M_TRIM_THRESHOLD, libc::M_MMAP_THRESHOLD] {
        // SAFETY: it takes no pointer. A thread that allocates meanwhile sees either value.
        unsafe { libc::mallopt(parameter, 1 << 20) };
    }
}
