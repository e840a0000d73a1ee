//! Sockets that know when their bytes arrived, a precise timer, and TLS.
//! All platform code is here, each piece with a portable fallback.

mod clock;
mod limits;
mod poller;
mod prefetch;
mod stamped;
mod stream;
mod sys;
mod tls;

pub use clock::Clock;
pub use limits::{LimitError, Limits, make_room_for_files};
pub use poller::{Poller, Ready, Waker};
pub use prefetch::prefetch;
pub use stamped::{read_stamped, request_stamps};
pub use stream::{Buffers, Listener, Received, Stream};
pub use sys::{
    HAS_KERNEL_STAMPS, KernelStamps, clock_error, clock_id, lower_thread_priority,
    return_free_memory, return_large_buffers, shorten_time_slices, thread_time,
};
pub use tls::{TlsClient, TlsError, TlsServer, Trust, is_tls_error};
