//! One side of an `ab`: a server that is already there, or a command that starts one.

use std::net::TcpListener;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::NamedTempFile;
use tokentime_engine::{Address, Client, Route, Secrets, Trust, identify};
use tokentime_record::{ErrorKind, Manifest, Nanos, Software};

use super::process::Process;
use crate::secrecy::is_secret;
use crate::{Error, Event, Frontend, Result};

const PLACEHOLDER: &str = "{port}";
const POLL: Duration = Duration::from_millis(100);
const LAST_LINES: usize = 15;

/// Dropping it stops whatever it started.
pub(crate) struct Arm {
    pub(crate) name: char,
    pub(crate) url: String,
    /// It is never shown or stored, since it may hold a key.
    command: Option<String>,
    /// The server and its output.
    running: Option<(Process, NamedTempFile)>,
    pub(crate) startup: Option<Nanos>,
    /// Its later rounds must meet the same server.
    pub(crate) first_run: Option<Manifest>,
}

impl Arm {
    pub(crate) fn new(name: char, text: &str) -> Result<Self> {
        let (url, command) = if text.trim().contains(char::is_whitespace) {
            let port = match stated_port(text) {
                _ if text.contains(PLACEHOLDER) => TcpListener::bind("127.0.0.1:0")?.local_addr()?.port(),
                Some(port) => port,
                None => return Err(format!("the command of arm {name} does not say its port; put --port {PLACEHOLDER} in it").into()),
            };
            (format!("http://127.0.0.1:{port}"), Some(text.replace(PLACEHOLDER, &port.to_string())))
        } else {
            text.parse::<Address>().map_err(|error| format!("arm {name}: {error}"))?;
            (text.into(), None)
        };
        Ok(Self { name, url, command, running: None, startup: None, first_run: None })
    }

    /// Starts the server unless it runs, waits until it is ready, and says whether it was started.
    pub(crate) fn start(&mut self, limit: Nanos, frontend: &mut dyn Frontend) -> Result<bool> {
        let Some(text) = self.command.as_ref().filter(|_| self.running.is_none()) else {
            return Ok(false);
        };
        let mut client = self.client()?;
        if identify(&mut client).is_ok() {
            return Err(format!(
                "arm {}: {} is already in use; use {PLACEHOLDER}, or ‹one_at_a_time›",
                self.name, self.url
            )
            .into());
        }
        frontend.notify(Event::ServerStarts { arm: self.name });
        let output = NamedTempFile::new()?;
        let began = Instant::now();
        self.running = Some((Process::start(text, output.as_file())?, output));
        // llama.cpp answers 503 while it loads its model.
        let is_loading = |failure: &tokentime_record::Failure| {
            failure.kind != ErrorKind::Status || failure.http_status >= Some(500)
        };
        while !identify(&mut client)
            .is_ok_and(|identity| !identity.unlisted.as_ref().is_some_and(is_loading))
        {
            if frontend.stop_flag().load(Ordering::Relaxed) {
                return Ok(true);
            }
            self.check_alive(frontend)?;
            if began.elapsed() > limit.into() {
                let what = format!("was not ready within {limit} (‹ready_timeout›)");
                return Err(self.failure(&what, frontend));
            }
            thread::sleep(POLL);
        }
        self.startup = Some(began.elapsed().into());
        Ok(true)
    }

    /// Of a server that is ready. Our simulator takes vLLM's flags.
    pub(crate) fn software(&self) -> Result<Option<Software>> {
        Ok(identify(&mut self.client()?)
            .ok()
            .and_then(|own| own.software.or(own.simulated.then_some(Software::Vllm))))
    }

    fn client(&self) -> Result<Client> {
        let route = Route::new(self.url.parse()?, None, &[], Trust::System, false)?;
        Ok(Client::new(route.into())?)
    }

    pub(crate) fn check_alive(&mut self, frontend: &mut dyn Frontend) -> Result<()> {
        match self.running.as_mut().map(|(server, _)| server.exit_status()).transpose()?.flatten() {
            Some(status) => Err(self.failure(&format!("ended ({status})"), frontend)),
            None => Ok(()),
        }
    }

    /// Passes on the server's last output, and gives the error that follows it.
    fn failure(&self, what: &str, frontend: &mut dyn Frontend) -> Error {
        let output = self.running.as_ref().and_then(|(_, output)| fs::read(output).ok());
        let output = String::from_utf8_lossy(output.as_deref().unwrap_or_default());
        let lines: Vec<&str> = output.lines().collect();
        let secrets = self.secrets();
        for line in &lines[lines.len().saturating_sub(LAST_LINES)..] {
            frontend.notify(Event::ServerOutput { arm: self.name, line: &secrets.message(line) });
        }
        format!("the server of arm {} {what}; its last output is above", self.name).into()
    }

    /// The keys in its command and in the environment, which the server may print.
    fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        let command = self.command.as_deref().unwrap_or_default();
        let words: Vec<&str> =
            command.split([' ', '=', '\'', '"']).filter(|word| !word.is_empty()).collect();
        for pair in words.windows(2).filter(|pair| is_secret(pair[0])) {
            secrets.add(pair[1]);
        }
        for (name, value) in std::env::vars_os() {
            if is_secret(&name.to_string_lossy()) {
                secrets.add(&value.to_string_lossy());
            }
        }
        secrets
    }

    pub(crate) fn stop(&mut self) {
        self.running = None;
    }
}

fn stated_port(command: &str) -> Option<u16> {
    let mut words = command.split([' ', '=']).filter(|word| !word.is_empty());
    words.find(|&word| word == "--port").and(words.next())?.parse().ok()
}
