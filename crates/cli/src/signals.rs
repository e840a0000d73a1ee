//! Turns Ctrl-C and SIGTERM into a flag.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::exit::Exit;

pub(crate) struct Signals {
    raised: Arc<AtomicBool>,
    deferring: Once,
}

impl Signals {
    /// Until `defer` is called there is nothing to save, and a signal ends the process at once.
    pub(crate) fn install() -> io::Result<Self> {
        let raised = Arc::new(AtomicBool::new(true));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, Exit::Interrupted as i32, raised.clone())?;
        }
        Self::raising(raised)
    }

    /// No signal ends the process, which has servers of its own to stop first.
    pub(crate) fn patient() -> io::Result<Self> {
        let signals = Self::raising(Arc::default())?;
        #[cfg(unix)]
        flag::register(signal_hook::consts::SIGHUP, signals.raised.clone())?;
        signals.deferring.call_once(|| {});
        Ok(signals)
    }

    /// For a program that keeps its signals to itself, and raises this flag instead.
    pub(crate) fn of_caller(raised: Arc<AtomicBool>) -> Self {
        let signals = Self { raised, deferring: Once::new() };
        signals.deferring.call_once(|| {});
        signals
    }

    fn raising(raised: Arc<AtomicBool>) -> io::Result<Self> {
        for signal in [SIGINT, SIGTERM] {
            flag::register(signal, raised.clone())?;
        }
        // With a handler, a file past `ulimit -f` is a write error like a full disk, not a kill.
        #[cfg(unix)]
        flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
        Ok(Self { raised, deferring: Once::new() })
    }

    /// From the first call on, one signal only raises the flag; a second ends the process.
    pub(crate) fn defer(&self) -> &Arc<AtomicBool> {
        self.deferring.call_once(|| self.raised.store(false, Ordering::SeqCst));
        &self.raised
    }
}
