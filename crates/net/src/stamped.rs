//! Stamped reads from a socket that another event loop owns.

use std::io;
use std::os::fd::AsFd;

use tokentime_record::RunTime;

use crate::{Clock, sys};

pub fn request_stamps(socket: &impl AsFd) {
    sys::request_stamps(socket);
}

/// Reads once, and gives the count and, if the kernel said, when the last byte reached it. The
/// bytes are known to have come `after` that time.
pub fn read_stamped(
    socket: &impl AsFd,
    buffer: &mut [u8],
    clock: &mut Clock,
    after: RunTime,
) -> io::Result<(usize, Option<RunTime>)> {
    let (count, stamp) = sys::receive(socket, buffer)?;
    let now = clock.now();
    Ok((count, stamp.and_then(|stamp| clock.convert(stamp, after, now))))
}
