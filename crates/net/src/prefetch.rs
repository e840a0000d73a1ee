//! With a thousand streams, each one's state has left the cache by the time its next token comes.

/// Starts to load `value`, so that the wait for memory overlaps the system call that follows.
pub fn prefetch<T>(value: &T) {
    const CACHE_LINE_BYTES: usize = 64;
    for offset in (0..size_of::<T>()).step_by(CACHE_LINE_BYTES) {
        prefetch_line(std::ptr::from_ref(value).cast::<i8>().wrapping_add(offset));
    }
}

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "every x86-64 has the instruction, and it cannot fault")]
#[inline]
fn prefetch_line(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_: *const i8) {}
