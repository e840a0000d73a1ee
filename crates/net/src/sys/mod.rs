//! Kernel timestamps and the precise timer, where the system has them.

std::cfg_select! {
    all(target_os = "linux", not(feature = "portable")) => {
        mod linux;
        use linux as system;
        pub const HAS_KERNEL_STAMPS: bool = true;
    }
    _ => {
        mod portable;
        use portable as system;
        pub const HAS_KERNEL_STAMPS: bool = false;
    }
}

pub use system::{
    KernelStamps, clock_error, clock_id, lower_thread_priority, return_free_memory,
    return_large_buffers, shorten_time_slices, thread_time,
};
pub(crate) use system::{
    Timer, available_memory, local_ports, receive, request_stamps, reserve_files, round_trip,
    send_unpaced,
};
