//! Runs a chat template in a process of its own, with limits on its time and memory.
//!
//! A template is someone else's program. It can overflow the stack or exhaust memory in one step,
//! and a process survives neither. The two sides exchange lines of JSON.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::OnceLock;

use serde::Serialize;

use super::Variables;
use super::render::Template;

/// The argument on which the program calls `serve_sandbox`.
pub const SANDBOX_COMMAND: &str = "render-chat-template";
const MAX_SECONDS: u32 = 5;
const MAX_MEMORY_MIB: u64 = 512;
/// How much longer than its variables a template's text may be.
const MAX_ADDED_BYTES: usize = 1 << 20;

static PROGRAM: OnceLock<Vec<OsString>> = OnceLock::new();

/// `program` starts another process like this one.
pub fn set_sandbox_program(program: &[OsString]) {
    _ = PROGRAM.set(program.into());
}

pub(super) struct Sandbox {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Sandbox {
    pub(super) fn start(source: &str) -> Result<Self, String> {
        let (program, arguments) = PROGRAM
            .get()
            .and_then(|words| words.split_first())
            .ok_or("this program cannot run chat templates")?;
        let mut command = Command::new(program);
        command.args(arguments).arg(SANDBOX_COMMAND);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // Ctrl-C is for the run, which still needs prompts while it stops.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut process = command.spawn().map_err(|e| format!("cannot start its process: {e}"))?;
        let answers = BufReader::new(process.stdout.take().ok_or("its process has no output")?);
        let mut sandbox = Self { process, answers };
        sandbox.ask(source).map(|_| sandbox)
    }

    pub(super) fn render(&mut self, variables: &Variables) -> Result<String, String> {
        self.ask(variables)
    }

    fn ask(&mut self, question: impl Serialize) -> Result<String, String> {
        let mut line = String::new();
        if self.process.stdin.as_mut().is_some_and(|pipe| write_line(pipe, question).is_ok()) {
            _ = self.answers.read_line(&mut line);
        }
        serde_json::from_str(&line).unwrap_or(Err(format!(
            "it nests too deeply, or is over the limit of {MAX_SECONDS} s or {MAX_MEMORY_MIB} MiB for a prompt"
        )))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// The other side: reads a template, and renders it for each later line until its input closes.
pub fn serve_sandbox() -> io::Result<()> {
    limit_memory()?;
    let mut template: Option<Template> = None;
    for line in io::stdin().lines() {
        let line = line?;
        set_alarm(MAX_SECONDS);
        let answer = match &template {
            Some(template) => template.render(&serde_json::from_str(&line)?),
            None => Template::compile(&serde_json::from_str::<String>(&line)?).map(|compiled| {
                template = Some(compiled);
                String::new()
            }),
        };
        set_alarm(0);
        let (Ok(text) | Err(text)) = &answer;
        let answer = match text.len() > line.len() + MAX_ADDED_BYTES {
            true => Err("it adds over 1 MiB to a prompt".into()),
            false => answer,
        };
        write_line(&mut io::stdout(), answer)?;
    }
    Ok(())
}

fn write_line(pipe: &mut impl Write, value: impl Serialize) -> io::Result<()> {
    pipe.write_all((serde_json::to_string(&value)? + "\n").as_bytes())?;
    pipe.flush()
}

fn limit_memory() -> io::Result<()> {
    #[cfg(unix)]
    {
        use nix::sys::resource::{Resource, getrlimit, setrlimit};
        setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
        let bytes = getrlimit(Resource::RLIMIT_DATA)?.0.min(MAX_MEMORY_MIB << 20);
        // macOS refuses any useful limit. There the time limit alone bounds a template.
        _ = setrlimit(Resource::RLIMIT_DATA, bytes, bytes);
    }
    Ok(())
}

/// The signal ends the process. Zero turns it off.
fn set_alarm(seconds: u32) {
    #[cfg(unix)]
    match seconds {
        0 => nix::unistd::alarm::cancel(),
        _ => nix::unistd::alarm::set(seconds),
    };
}
