//! Starts and stops a server's own profiler, through the routes that vLLM and SGLang have.

use tokentime_record::Nanos;

use crate::Client;

/// Writing a large trace takes a server many minutes.
const TIMEOUT: Nanos = Nanos::from_secs(1800);

#[derive(Clone, Copy)]
pub(crate) enum Switch {
    Start,
    Stop,
}

/// Gives a note on what came of it.
pub(crate) fn switch_profiler(mut client: Client, switch: Switch) -> String {
    let (path, done) = match switch {
        Switch::Start => ("start_profile", "The server's profiler was on, which slows it."),
        Switch::Stop => ("stop_profile", "The server's profiler has written its trace."),
    };
    let full_path = client.route.address.root_path(path);
    match client.fetch(&full_path, Some(b"{}"), TIMEOUT).and_then(|reply| reply.into_body()) {
        Ok(_) => done.into(),
        Err(failure) => format!(
            "The server's /{path} failed: {failure}. vLLM has it only when started with --profiler-config."
        ),
    }
}
