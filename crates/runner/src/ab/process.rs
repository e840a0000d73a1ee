//! A server that we started. It ends when this is dropped, or when we end in any other way.

use std::fs::File;
use std::io::{self, Write};
use std::process::{Child, Command, ExitStatus, Stdio};

/// Reads the server's process group, and then waits for one more line or for the pipe to close,
/// which the kernel does even if we are killed. It gives the group 15 s to end by itself.
#[cfg(unix)]
const GUARD: &str = r#"
trap '' HUP INT QUIT TERM
read -r group || exit
read -r _
kill -TERM "-$group"
tries=0
while kill -0 "-$group"; do
  [ "$tries" -lt 150 ] || { kill -KILL "-$group"; exit; }
  tries=$((tries + 1))
  sleep 0.1
done
"#;

pub(super) struct Process {
    server: Child,
    guard: Child,
}

impl Process {
    /// `command` is the user's own, for a shell.
    pub(super) fn start(command: &str, output: &File) -> io::Result<Self> {
        let mut guard = shell(GUARD);
        let guard =
            guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let mut server = shell(command);
        server.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
        let mut process = Self { server: server.spawn()?, guard };
        process.tell_guard()?;
        Ok(process)
    }

    /// `None` while it runs.
    pub(super) fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.server.try_wait()
    }

    fn tell_guard(&mut self) -> io::Result<()> {
        let line = format!("{}\n", self.server.id());
        self.guard.stdin.as_mut().map_or(Ok(()), |pipe| pipe.write_all(line.as_bytes()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.tell_guard().is_err() {
            _ = self.server.kill();
        }
        _ = self.server.wait();
        _ = self.guard.wait();
    }
}

/// Each gets a process group of its own: the server, so that its workers can be ended with it, and
/// the guard, so that it outlasts a signal to ours.
#[cfg(unix)]
fn shell(text: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    std::os::unix::process::CommandExt::process_group(command.args(["-c", text]), 0);
    command
}

#[cfg(not(unix))]
const GUARD: &str = "set /p group= & set /p stop= & taskkill /T /F /PID !group!";

#[cfg(not(unix))]
fn shell(text: &str) -> Command {
    let mut command = Command::new("cmd");
    command.args(["/V:ON", "/C", text]);
    command
}
