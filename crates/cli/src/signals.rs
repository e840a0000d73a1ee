//! Turns Ctrl-C and SIGTERM into a flag.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::exit::Exit;

pub(crate) struct Signals(Arc<AtomicBool>);

impl Signals {
    /// Until `defer` is called there is nothing to save, and a signal ends the process at once.
    pub(crate) fn install() -> io::Result<Self> {
        let raised = Arc::new(AtomicBool::new(true));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, Exit::Interrupted as i32, raised.clone())?;
            flag::register(signal, raised.clone())?;
        }
        // With a handler, a file past `ulimit -f` is a write error like a full disk, not a kill.
        #[cfg(unix)]
        flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
        Ok(Self(raised))
    }

    /// From now on the first signal only raises the flag; a second still ends the process.
    pub(crate) fn defer(&self) -> &Arc<AtomicBool> {
        self.0.store(false, Ordering::SeqCst);
        &self.0
    }
}
