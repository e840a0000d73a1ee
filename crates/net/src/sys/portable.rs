//! The fallback: reads carry no stamp, and the poll's own timeout paces the load.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Registry, Token};
use socket2::SockRef;

pub struct KernelStamps;

impl KernelStamps {
    pub fn hold() -> Self {
        Self
    }
}

pub(crate) fn request_stamps<T>(_: &T) {}

pub(crate) fn send_unpaced<T>(_: &T) {}

pub(crate) fn receive(socket: &impl AsFd, buffer: &mut [u8]) -> io::Result<(usize, Option<Duration>)> {
    Ok(((&*SockRef::from(socket)).read(buffer)?, None))
}

pub(crate) fn round_trip(_: &TcpStream) -> Option<Duration> {
    None
}

pub(crate) enum Timer {}

impl Timer {
    pub(crate) fn new(_: &Registry, _: Token) -> io::Result<Option<Self>> {
        Ok(None)
    }

    pub(crate) fn set(&self, _: Duration) -> io::Result<()> {
        match *self {}
    }
}

pub(crate) fn reserve_files(_: u64) {}

pub fn return_free_memory() {}

pub fn return_large_buffers(_: usize) {}

pub fn thread_time() -> Option<Duration> {
    None
}

pub fn lower_thread_priority() {}

pub fn shorten_time_slices() {}

pub fn clock_id() -> Option<String> {
    None
}

pub fn clock_error() -> Option<Duration> {
    None
}

pub(crate) fn local_ports() -> Option<u64> {
    None
}

pub(crate) fn available_memory() -> Option<u64> {
    None
}
