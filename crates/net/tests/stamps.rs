//! Without these, a kernel that stopped stamping would only make every figure a little worse.
#![cfg(all(target_os = "linux", not(feature = "portable")))]

use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use tokentime_net::{Buffers, Clock, KernelStamps, Poller, Stream};
use tokentime_record::{Nanos, RunTime};

/// The kernel starts stamping a moment after it is asked, so the first bytes may miss that.
const ATTEMPTS: u32 = 100;
const LATE: Duration = Duration::from_millis(20);

#[test]
fn bytes_that_are_read_late_keep_the_time_when_they_arrived() {
    let _stamps = KernelStamps::hold();
    let mut poller = Poller::new(Clock::start()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut stream = Stream::connect(listener.local_addr().unwrap(), &poller, 0).unwrap();
    let (mut server, _) = listener.accept().unwrap();
    let mut buffers = Buffers::default();
    let keeps_its_time = |_| {
        let (written, mut ready) = (poller.clock.now(), Vec::new());
        server.write_all(b"token").unwrap();
        while !ready.iter().any(|socket: &tokentime_net::Ready| socket.readable) {
            poller.wait(poller.clock.now() + Nanos::from_secs(1), &mut ready).unwrap();
        }
        let seen = poller.clock.now();
        std::thread::sleep(LATE);
        let read = stream.read(&mut buffers, &mut poller.clock, RunTime::START).unwrap().unwrap();
        read.arrived.is_some_and(|arrived| (written..=seen).contains(&arrived))
    };
    assert!((0..ATTEMPTS).any(keeps_its_time), "no read had a kernel timestamp from before it");
}
