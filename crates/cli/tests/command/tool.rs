//! Runs the binary in a folder of its own, with a clean environment.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_tokentime");

pub(crate) struct Tool(tempfile::TempDir);

pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Ran {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out)
            .unwrap_or_else(|_| panic!("not JSON: {}\n{}", self.out, self.err))
    }
}

impl Tool {
    pub(crate) fn new() -> Self {
        // Under `nohup`, every child would inherit an ignored hang-up. A handler is not inherited.
        #[cfg(unix)]
        {
            let always = std::sync::Arc::new(true.into());
            signal_hook::flag::register_conditional_default(signal_hook::consts::SIGHUP, always)
                .unwrap();
        }
        Self(tempfile::tempdir().unwrap())
    }

    /// Its folder holds the small datasets, trace and settings of `tests/files`.
    pub(crate) fn with_input_files() -> Self {
        let tool = Self::new();
        copy_folder(&fixture("files"), &tool.path(""));
        tool
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn lines(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.0)
            .env_clear()
            .env("HOME", self.0.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// `line` is split as a shell would.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(shlex::split(line).unwrap());
        command
    }

    /// The same user, in another folder.
    pub(crate) fn call_from_elsewhere(&self, line: &str) -> Ran {
        let elsewhere = tempfile::tempdir().unwrap();
        self.command(line).current_dir(&elsewhere).output().unwrap().into()
    }

    pub(crate) fn call(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    /// With `key` in OPENAI_API_KEY.
    pub(crate) fn call_with_key(&self, key: &str, line: &str) -> Ran {
        self.command(line).env("OPENAI_API_KEY", key).output().unwrap().into()
    }

    /// Only Linux enforces the limit.
    #[cfg(unix)]
    pub(crate) fn call_within_1_gb(&self, line: &str) -> Ran {
        let limit = if cfg!(target_os = "linux") { "ulimit -v 1000000 && " } else { "" };
        let script = format!("{limit}exec \"$0\" {line}");
        self.program("/bin/sh").args(["-c", &script, BINARY]).output().unwrap().into()
    }

    /// Runs against `url`, into the folder `run`, and prints JSON.
    pub(crate) fn run(&self, url: &str, flags: &str) -> Ran {
        self.call(&format!("run {url} --out run --format json {flags}"))
    }

    /// It records into the folder `out`, and ends by printing JSON. Gives its URL too.
    pub(crate) fn proxy(&self, upstream: &str, flags: &str) -> (Observer, String) {
        let line =
            format!("proxy {upstream} --port 0 --out out --format json --no-progress {flags}");
        let proxy = Observer::start(self.command(&line), "Listening");
        let url = proxy.url("Listening on");
        (proxy, url)
    }

    pub(crate) fn simulator(&self, flags: &str) -> Simulator {
        let mut child = self.command(&format!("sim --port 0 {flags}")).spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Simulator { url, child }
    }
}

/// A `watch` or a `proxy` that is running.
pub(crate) struct Observer {
    child: Option<Child>,
    /// What it said before it began.
    pub(crate) said: String,
}

impl Observer {
    /// Waits for the line that has `last_words`.
    pub(crate) fn start(mut command: Command, last_words: &str) -> Self {
        let mut child = command.spawn().unwrap();
        let (mut err, mut said) =
            (BufReader::with_capacity(1, child.stderr.as_mut().unwrap()), String::new());
        while !said.contains(last_words) {
            assert!(err.read_line(&mut said).unwrap() > 0, "{said}");
        }
        Self { child: Some(child), said }
    }

    /// The URL that it named after these words.
    pub(crate) fn url(&self, after: &str) -> String {
        let rest = self.said.split_once(after).unwrap().1;
        rest.split_whitespace().next().unwrap().trim_end_matches([',', '.']).into()
    }

    pub(crate) fn end(mut self, signal: &str) -> Ran {
        let child = self.child.take().unwrap();
        let script = format!("kill -{signal} {}", child.id());
        assert!(Command::new("/bin/sh").args(["-c", &script]).status().unwrap().success());
        child.wait_with_output().unwrap().into()
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

pub(crate) struct Simulator {
    pub(crate) url: String,
    child: Child,
}

impl Drop for Simulator {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A file or folder under `tests`.
pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)
}

pub(crate) fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::write(to.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
        }
    }
}

/// At any depth. A folder that does not exist has none.
pub(crate) fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Neither in the command's output, nor in a file under the folder `out`.
#[track_caller]
pub(crate) fn assert_not_revealed(secret: &str, tool: &Tool, ran: &Ran, case: &str) {
    assert!(!ran.out.contains(secret), "{case}: in standard output");
    assert!(!ran.err.contains(secret), "{case}: in standard error");
    for file in files_under(&tool.path("out")) {
        let text = fs::read_to_string(&file).unwrap();
        assert!(!text.contains(secret), "{case}: in {}", file.display());
    }
}

pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(30), "still waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn codes(summary: &Value) -> Vec<&str> {
    summary["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["code"].as_str().unwrap())
        .collect()
}
