//! The floor of the benchmark: the least that any client must do to time tokens.
//!
//! One epoll loop, one stamped read for each event, no JSON and no storage until the end. It
//! uses none of tokentime's code, and understands only the simulator.
//!
//! Usage: floor PORT STREAMS REQUESTS INPUT_TOKENS OUTPUT_TOKENS

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("The floor needs Linux.");
}

#[cfg(target_os = "linux")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let numbers =
        std::env::args().skip(1).map(|word| word.parse()).collect::<Result<Vec<usize>, _>>()?;
    let [port, streams, requests, input, output] = numbers[..] else {
        return Err("usage: floor PORT STREAMS REQUESTS INPUT_TOKENS OUTPUT_TOKENS".into());
    };
    rlimit::increase_nofile_limit(u64::MAX)?;
    let words = " word".repeat(input.saturating_sub(1));
    Ok(linux::print(&linux::measure(port as u16, streams, requests, &words, output)?)?)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::io::{self, BufWriter, IoSliceMut, Write};
    use std::net::TcpStream;
    use std::os::fd::AsRawFd;
    use std::time::{Duration, SystemTime};

    use memchr::memmem::Finder;
    use mio::unix::SourceFd;
    use mio::{Events, Interest, Poll, Token};
    use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};

    const CONTENT: &str = "\"content\":\"";

    /// The first token's text, and the wall-clock times of the send and of each token.
    #[derive(Default)]
    pub(super) struct Timed(String, Vec<u64>);

    fn now() -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn send(
        mut socket: &TcpStream,
        number: usize,
        words: &str,
        tokens: usize,
    ) -> io::Result<Timed> {
        let body = format!(
            r#"{{"stream":true,"stream_options":{{"include_usage":true,"continuous_usage_stats":true}},"max_tokens":{tokens},"messages":[{{"content":"{number}{words}"}}]}}"#
        );
        let request = format!(
            "POST /v1/chat/completions HTTP/1.1\r\nhost: sim\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut times = Vec::with_capacity(tokens + 1);
        times.push(now().as_nanos() as u64);
        socket.write_all(request.as_bytes())?;
        Ok(Timed(String::new(), times))
    }

    fn connect(port: u16, poll: &Poll, key: usize) -> io::Result<TcpStream> {
        let socket = TcpStream::connect(("127.0.0.1", port))?;
        socket.set_nodelay(true)?;
        setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
        poll.registry().register(
            &mut SourceFd(&socket.as_raw_fd()),
            Token(key),
            Interest::READABLE,
        )?;
        Ok(socket)
    }

    fn receive<'a>(
        socket: &TcpStream,
        buffer: &'a mut [u8],
        control: &mut [u8],
    ) -> (&'a [u8], u64) {
        let mut slices = [IoSliceMut::new(buffer)];
        let Ok(message) =
            recvmsg::<()>(socket.as_raw_fd(), &mut slices, Some(control), MsgFlags::MSG_DONTWAIT)
        else {
            return (&[], 0);
        };
        let stamp = match message.cmsgs().ok().and_then(|mut all| all.next()) {
            Some(ControlMessageOwned::ScmTimestampns(time)) => time.into(),
            _ => now(),
        };
        let count = message.bytes;
        (&buffer[..count], stamp.as_nanos() as u64)
    }

    pub(super) fn measure(
        port: u16,
        streams: usize,
        requests: usize,
        words: &str,
        tokens: usize,
    ) -> io::Result<Vec<Timed>> {
        let mut poll = Poll::new()?;
        let mut events = Events::with_capacity(4096);
        let sockets =
            (0..streams).map(|key| connect(port, &poll, key)).collect::<io::Result<Vec<_>>>()?;
        let mut running = (0..streams)
            .map(|key| send(&sockets[key], key, words, tokens))
            .collect::<io::Result<Vec<_>>>()?;
        let mut buffer = vec![0; 64 << 10];
        let mut control = vec![0; 64];
        let content = Finder::new(CONTENT);
        let mut done = Vec::with_capacity(requests);
        while done.len() < requests {
            poll.poll(&mut events, Some(Duration::from_secs(10)))?;
            if events.is_empty() {
                return Err(io::ErrorKind::TimedOut.into());
            }
            for Token(key) in events.iter().map(|event| event.token()) {
                let (bytes, stamp) = receive(&sockets[key], &mut buffer, &mut control);
                let Timed(name, times) = &mut running[key];
                for at in content.find_iter(bytes) {
                    if name.is_empty() {
                        name.extend(
                            bytes[at + CONTENT.len()..]
                                .iter()
                                .take(16)
                                .map(|&byte| char::from(byte)),
                        );
                    }
                    times.push(stamp);
                }
                if bytes.ends_with(b"0\r\n\r\n") {
                    done.push(std::mem::take(&mut running[key]));
                    if done.len() + streams <= requests {
                        running[key] = send(&sockets[key], done.len() + streams, words, tokens)?;
                    }
                }
            }
        }
        Ok(done)
    }

    pub(super) fn print(done: &[Timed]) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        done.iter().try_for_each(|Timed(name, times)| writeln!(out, "[{name:?}, {times:?}]"))?;
        out.flush()
    }
}
