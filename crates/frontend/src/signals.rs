//! Turns the signals that would end the process into a flag.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::exit::Exit;

pub struct Signals {
    raised: Arc<AtomicBool>,
    /// Whether the next Ctrl-C or SIGTERM ends the process, and whether the next SIGHUP does.
    exit_on_interrupt: Arc<AtomicBool>,
    exit_on_hangup: Arc<AtomicBool>,
    deferring: Once,
}

impl Signals {
    /// Until `defer` is called there is nothing to save, and a signal ends the process at once.
    pub fn install() -> io::Result<Self> {
        let signals = Self::of_caller(Arc::default());
        let exit = |signal, when: &Arc<AtomicBool>| {
            flag::register_conditional_shutdown(signal, Exit::Interrupted as i32, when.clone())
        };
        for signal in [SIGINT, SIGTERM] {
            exit(signal, &signals.exit_on_interrupt)?;
            flag::register(signal, signals.exit_on_interrupt.clone())?;
            flag::register(signal, signals.raised.clone())?;
        }
        // A terminal that closes sends two, through the shell and the kernel, so a second is no
        // request to skip the report.
        if let Some(signal) = hangup() {
            exit(signal, &signals.exit_on_hangup)?;
            flag::register(signal, signals.raised.clone())?;
        }
        Ok(signals)
    }

    /// No signal ends the process, which has servers of its own to stop first.
    pub fn patient() -> io::Result<Self> {
        let signals = Self::of_caller(Arc::default());
        for &signal in [SIGINT, SIGTERM].iter().chain(&hangup()).chain(OTHER_FATAL_SIGNALS) {
            flag::register(signal, signals.raised.clone())?;
        }
        Ok(signals)
    }

    /// For a program that keeps its signals to itself, and raises this flag instead.
    pub fn of_caller(raised: Arc<AtomicBool>) -> Self {
        Self {
            raised,
            exit_on_interrupt: Arc::new(true.into()),
            exit_on_hangup: Arc::new(true.into()),
            deferring: Once::new(),
        }
    }

    /// From the first call on, a signal only raises the flag. A second Ctrl-C or SIGTERM still ends
    /// the process.
    pub fn defer(&self) -> &Arc<AtomicBool> {
        self.deferring.call_once(|| {
            self.exit_on_interrupt.store(false, Ordering::SeqCst);
            self.exit_on_hangup.store(false, Ordering::SeqCst);
        });
        &self.raised
    }
}

/// With a handler, a file past `ulimit -f` is a write error like a full disk, not a kill.
pub fn survive_file_size_limit() {
    #[cfg(unix)]
    let _ = flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
}

/// Those that users, timers and job schedulers send, and that end a process by default.
#[cfg(unix)]
const OTHER_FATAL_SIGNALS: &[i32] = {
    use signal_hook::consts::{SIGALRM, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU};
    &[SIGQUIT, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU]
};

#[cfg(not(unix))]
const OTHER_FATAL_SIGNALS: &[i32] = &[];

/// SIGHUP, unless the process was told to ignore it, as by `nohup`.
#[cfg(unix)]
fn hangup() -> Option<i32> {
    use nix::libc::{SIG_IGN, SIGHUP, sigaction};
    #[expect(unsafe_code, reason = "with no new action, `sigaction` only fills in a plain struct")]
    let current = unsafe {
        let mut current: sigaction = std::mem::zeroed();
        sigaction(SIGHUP, std::ptr::null(), &mut current);
        current
    };
    (current.sa_sigaction != SIG_IGN).then_some(SIGHUP)
}

#[cfg(not(unix))]
fn hangup() -> Option<i32> {
    None
}
