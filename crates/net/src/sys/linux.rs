//! `SO_TIMESTAMPNS`, `TCP_INFO` and `timerfd`.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;
use std::{fs, thread};

use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use socket2::{Domain, Socket, Type};

/// Keeps the kernel stamping packets. It starts a moment after the first socket asks, and
/// stops when the last one closes.
pub struct KernelStamps(#[expect(dead_code, reason = "held open")] Option<Socket>);

impl KernelStamps {
    pub fn hold() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).ok();
        if let Some(socket) = &socket {
            request_stamps(socket);
            thread::yield_now();
        }
        Self(socket)
    }
}

/// A refusal, as in some sandboxes, only leaves reads without stamps.
pub(crate) fn request_stamps(socket: &impl AsFd) {
    let _ = setsockopt(socket, sockopt::ReceiveTimestampns, &true);
}

/// BBR, the default on some systems, holds writes back to pace them. Reno never does.
pub(crate) fn send_unpaced(socket: &Socket) {
    let _ = setsockopt(socket, sockopt::TcpCongestion, &"reno".into());
}

/// Reads, and gives the wall-clock time at which the last segment reached the kernel.
pub(crate) fn receive(socket: &impl AsFd, buffer: &mut [u8]) -> io::Result<(usize, Option<Duration>)> {
    #[repr(align(8))]
    struct Control([u8; 64]);

    let mut slices = [IoSliceMut::new(buffer)];
    let mut control = Control([0; 64]);
    let message = recvmsg::<()>(socket.as_fd().as_raw_fd(), &mut slices, Some(&mut control.0), MsgFlags::empty())?;
    let stamp = message.cmsgs().into_iter().flatten().find_map(|control| match control {
        ControlMessageOwned::ScmTimestampns(time) => Some(time.into()),
        _ => None,
    });
    Ok((message.bytes, stamp))
}

/// The shortest round trip that the kernel has measured on this connection.
pub(crate) fn round_trip(socket: &TcpStream) -> Option<Duration> {
    use nix::libc::{IPPROTO_TCP, TCP_INFO, getsockopt, socklen_t, tcp_info};

    let mut size = size_of::<tcp_info>() as socklen_t;
    #[expect(unsafe_code, reason = "`tcp_info` is plain numbers, and at most `size` bytes of it are filled in")]
    let (status, info) = unsafe {
        let mut info: tcp_info = std::mem::zeroed();
        (getsockopt(socket.as_raw_fd(), IPPROTO_TCP, TCP_INFO, (&raw mut info).cast(), &mut size), info)
    };
    // It is all ones before the first measurement, and stays zero if the kernel lacks the field.
    let is_measured = status == 0 && !matches!(info.tcpi_min_rtt, 0 | u32::MAX);
    is_measured.then(|| Duration::from_micros(info.tcpi_min_rtt.into()))
}

/// Wakes a poll to the microsecond; epoll's own timeout counts whole milliseconds.
pub(crate) struct Timer(TimerFd);

impl Timer {
    pub(crate) fn new(registry: &Registry, token: Token) -> io::Result<Option<Self>> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC)?;
        registry.register(&mut SourceFd(&timer.as_fd().as_raw_fd()), token, Interest::READABLE)?;
        Ok(Some(Self(timer)))
    }

    /// Setting the timer also clears its last expiry, so it never has to be read.
    pub(crate) fn set(&self, wait: Duration) -> io::Result<()> {
        Ok(self.0.set(Expiration::OneShot(wait.into()), TimerSetTimeFlags::empty())?)
    }
}

/// Grows the table of open files now. Once there are threads, each doubling of it stops the
/// caller for about 10 ms, which would land on the request that needed a new connection.
pub(crate) fn reserve_files(count: u64) {
    /// One address has no more local ports than this.
    const MAX_RESERVED: u64 = 1 << 16;
    let highest = count.min(MAX_RESERVED).saturating_sub(1) as i32;
    if let Ok(copy) = fcntl(io::stderr(), FcntlArg::F_DUPFD_CLOEXEC(highest)) {
        let _ = nix::unistd::close(copy);
    }
}

/// glibc keeps what ended threads freed out of the main thread's reach, so that a run and its
/// report would otherwise need the sum of their memory.
pub fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "`malloc_trim` takes no pointer and touches only free memory")]
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

/// From now on, a buffer of `bytes` or more goes back to the system when it is freed. glibc would
/// keep it, where neither another thread nor a larger buffer can reuse it.
#[cfg_attr(not(target_env = "gnu"), expect(unused_variables))]
pub fn return_large_buffers(bytes: usize) {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "`mallopt` takes no pointer and changes only later allocations")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, bytes as i32);
    }
}

/// How long the calling thread has run.
pub fn thread_time() -> Option<Duration> {
    nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().ok().map(Duration::from)
}

/// Makes the calling thread give way to the measuring threads, where they share a core.
pub fn lower_thread_priority() {
    /// It still gets a tenth of a core that another thread wants all of.
    const NICENESS: i32 = 10;
    #[expect(unsafe_code, reason = "`nice` takes no pointer, and on Linux changes only this thread")]
    unsafe {
        nix::libc::nice(NICENESS);
    }
    shorten_time_slices();
}

/// Makes the calling thread's turns on a shared core 0.1 ms long, and not up to 4 ms, so that it
/// neither waits nor keeps others waiting. Its share stays the same. Linux before 6.12 ignores this.
pub fn shorten_time_slices() {
    use nix::libc::{SYS_sched_getattr, SYS_sched_setattr, sched_attr, syscall};
    const SLICE_NS: u64 = 100_000;
    #[expect(unsafe_code, reason = "zeros are valid for its integers, and the kernel is told its size")]
    unsafe {
        let mut own: sched_attr = std::mem::zeroed();
        if syscall(SYS_sched_getattr, 0, &raw mut own, size_of::<sched_attr>(), 0) == 0 {
            let short = sched_attr { sched_runtime: SLICE_NS, ..own };
            syscall(SYS_sched_setattr, 0, &raw const short, 0);
        }
    }
}

/// Identifies this machine's clock until the next boot. The machine's containers share it.
pub fn clock_id() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// The most that the wall clock can be off, according to the time daemon, if there is one.
pub fn clock_error() -> Option<Duration> {
    #[expect(unsafe_code, reason = "`timex` is plain numbers, and with no mode set it is only filled in")]
    let (state, timex) = unsafe {
        let mut timex: nix::libc::timex = std::mem::zeroed();
        (nix::libc::adjtimex(&mut timex), timex)
    };
    let micros = u64::try_from(timex.maxerror).ok()?;
    (state >= 0 && state != nix::libc::TIME_ERROR).then(|| Duration::from_micros(micros))
}

pub(crate) fn local_ports() -> Option<u64> {
    let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let mut ends = range.split_whitespace().filter_map(|end| end.parse::<u64>().ok());
    let low = ends.next()?;
    Some(ends.next()?.checked_sub(low)? + 1)
}

pub(crate) fn available_memory() -> Option<u64> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let line = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let machine = line.split_whitespace().next()?.parse::<u64>().ok()? * 1024;
    let container = fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|max| max.trim().parse().ok());
    Some(machine.min(container.unwrap_or(u64::MAX)))
}
