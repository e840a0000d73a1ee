//! The runner's front end for Python. It prints only if the caller asked for progress.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokentime_frontend::signals::Signals;
use tokentime_frontend::tables::Measuring;
use tokentime_frontend::terminal::Terminal;
use tokentime_report::printable;
use tokentime_runner::{Event, Frontend, Outcome};

use crate::message;
use crate::settings::Settings;

pub(crate) struct PythonFrontend {
    /// Shows the progress.
    terminal: Terminal,
    command: Measuring,
    shows_progress: bool,
    /// The last lines of a server that failed.
    server_output: String,
}

impl PythonFrontend {
    pub(crate) fn new(settings: &Settings, stop: Arc<AtomicBool>) -> Self {
        Self {
            terminal: Terminal::new(&settings.given, Signals::of_caller(stop)),
            command: settings.given.command,
            shows_progress: !settings.given.values.contains("no_progress"),
            server_output: String::new(),
        }
    }

    /// What went wrong, if anything did.
    pub(crate) fn failure(&self, outcome: Outcome) -> Option<String> {
        let cause = match outcome {
            Outcome::Done | Outcome::Interrupted => return None,
            Outcome::GaveUp(cause) => message(cause),
            Outcome::Broken(cause) => message(cause),
        };
        Some(format!("{}{cause}", self.server_output))
    }
}

impl Frontend for PythonFrontend {
    fn spell(&self, text: &str) -> String {
        crate::spelling::spell(text)
    }

    fn stop_flag(&self) -> Arc<AtomicBool> {
        self.terminal.stop_flag()
    }

    fn notify(&mut self, event: Event) {
        match event {
            Event::ServerOutput { arm, line } => {
                self.server_output += &format!("{arm}| {}\n", printable(line));
            }
            _ if !self.shows_progress => {}
            // The terminal would also announce a single run, in the command's terms.
            _ if self.command == Measuring::Run => self.terminal.show_progress(&event),
            _ => self.terminal.notify(event),
        }
    }
}
