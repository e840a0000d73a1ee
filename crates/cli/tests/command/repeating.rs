//! Only the user's own stored run, which their secret has signed, may choose a server or a file.

use std::fs;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::mock::{Mock, fine, status};
use crate::tool::{Ran, Tool, copy_folder, fixture};

const KEY: &str = "sk-of-the-environment";
const REPEAT: &str = "run --repeat stored";
const DRY_RUN: &str = "run --repeat stored --dry-run";
const RESUME: &str = "sweep --resume stored";
const FILES: &str = "--system @system.txt --dataset prompts.txt";
const SECRET: &str = ".config/tokentime/signing-key";

/// A run or an unfinished sweep in the folder `stored`, and the server that it names.
struct Stored {
    tool: Tool,
    server: Mock,
    file: &'static str,
    /// The head and body of each request since it was stored, to any route.
    received: Arc<Mutex<String>>,
    model: Arc<Mutex<&'static str>>,
}

impl Stored {
    /// `command` is the one that will open it.
    fn new(command: &str, flags: &str) -> Self {
        let (tool, received) = (Tool::with_input_files(), Arc::<Mutex<String>>::default());
        let model = Arc::new(Mutex::new("m"));
        let (log, listed) = (received.clone(), model.clone());
        let server = Mock::with_routes(move |seen| {
            *log.lock().unwrap() += &format!("{}{}\n", seen.head, seen.body);
            match seen.head.split(' ').nth(1).unwrap() {
                "/v1/models" => status(200, json!({"data": [{"id": *listed.lock().unwrap()}]})),
                // This stops a sweep at its second point.
                _ if seen.head.contains("sk-expiring") && seen.number >= 4 => {
                    status(401, json!({"error": "no"}))
                }
                "/v1/chat/completions" => fine(seen),
                _ => status(404, json!({})),
            }
        });
        let (start, key, file) = match command {
            RESUME => ("sweep --concurrency 1,2,3", "sk-expiring", "stored/sweep.json"),
            _ => ("run", "", "stored/manifest.json"),
        };
        let line = format!("{start} {} --requests 4 --warmup 0 {flags} --out stored", server.url);
        let ran = tool.call_with_key(key, &line);
        assert!(tool.path(file).exists(), "{flags}: {}", ran.err);
        received.lock().unwrap().clear();
        Self { tool, server, file, received, model }
    }

    /// As if it had come from another user.
    fn foreign(self) -> Self {
        fs::remove_file(self.tool.path(SECRET)).unwrap();
        self
    }

    fn edit(&self, change: impl FnOnce(&mut Value)) {
        let mut json = serde_json::from_str(&self.tool.read(self.file)).unwrap();
        change(&mut json);
        self.tool.write(self.file, &json.to_string());
    }

    /// As release 0.1.0 stored it, which had no signature.
    fn set_command(&self, words: &[&str]) {
        self.edit(|json| (json["format"], json["command"]) = (1.into(), json!(words)));
    }

    fn call(&self, line: &str) -> Ran {
        self.tool.call_with_key(KEY, line)
    }

    fn was_sent(&self, text: &str) -> bool {
        self.received.lock().unwrap().contains(text)
    }

    #[track_caller]
    fn assert_sends_key_and_files(&self, line: &str) {
        let ran = self.call(line);
        assert_eq!(ran.code, Some(0), "{line}: {}", ran.err);
        let sent = [KEY, "Be brief.", "one two three"].map(|text| self.was_sent(text));
        assert_eq!(sent, [true; 3], "{line}");
    }

    #[track_caller]
    fn assert_refused(&self, line: &str, message: &str) {
        let connections = self.server.connections();
        let ran = self.call(line);
        assert!(ran.code == Some(2) && ran.err.contains(message), "{line}: {}", ran.err);
        assert_eq!(self.server.connections(), connections, "{line}");
    }
}

#[test]
fn ones_own_run_or_sweep_gets_its_key_and_files_though_it_was_copied() {
    for command in [REPEAT, RESUME] {
        let stored = Stored::new(command, FILES);
        fs::rename(stored.tool.path("stored"), stored.tool.path("original")).unwrap();
        copy_folder(&stored.tool.path("original"), &stored.tool.path("stored"));
        stored.assert_sends_key_and_files(command);
    }
}

#[cfg(unix)]
#[test]
fn only_its_owner_can_read_the_secret() {
    use std::os::unix::fs::PermissionsExt;
    let stored = Stored::new(REPEAT, "");
    assert_eq!(fs::metadata(stored.tool.path(SECRET)).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn anyone_elses_needs_its_server_and_files_typed() {
    for command in [REPEAT, DRY_RUN, RESUME] {
        let stored = Stored::new(command, FILES).foreign();
        let url = &stored.server.url;
        stored.assert_refused(command, &format!("URL {url}"));
        stored.assert_refused(
            &format!("{command} {url}"),
            "--system @system.txt, --dataset prompts.txt",
        );
        if command != DRY_RUN {
            stored.assert_sends_key_and_files(&format!("{command} {url} {FILES}"));
        }
    }
}

#[test]
fn an_edited_run_is_not_ones_own() {
    for command in [REPEAT, RESUME] {
        let stored = Stored::new(command, "");
        stored.edit(|json| json["spec"]["settings"]["system"] = json!(["@system.txt"]));
        stored.assert_refused(command, "--system @system.txt");

        let stored = Stored::new(command, FILES);
        stored.edit(|json| json["directory"] = "/elsewhere".into());
        stored.assert_refused(command, "not signed");
    }
}

#[test]
fn each_way_to_name_a_host_or_a_file_must_be_typed() {
    let stored = Stored::new(REPEAT, "");
    let url = &stored.server.url;
    let flags = "--metrics-url URL/m, --dcgm-url URL/d, --trace trace.jsonl, --lengths-from trace.jsonl, \
        --corpus system.txt, --image system.txt, --extra-body @system.txt, --tokenizer system.txt, \
        --chat-template system.txt, --ca-cert system.txt, --system @system.txt, --insecure";
    for flag in flags.replace("URL", url).split(", ") {
        stored
            .set_command(&Vec::from_iter(["tokentime", "run"].into_iter().chain(flag.split(' '))));
        stored.assert_refused(&format!("{REPEAT} {url}"), flag);
    }
}

#[test]
fn no_stored_command_is_run() {
    let stored = Stored::new(REPEAT, "");
    let arm = "touch x # --port {port}";
    stored.set_command(&["tokentime", "ab", arm, &stored.server.url]);
    stored.assert_refused("ab --config stored", "no settings");
    stored.edit(|json| {
        json["format"] = 2.into();
        json["spec"] = json!({"kind": "run", "settings": {"arms": [arm, arm]}});
    });
    stored.assert_refused("ab --config stored", "tokentime run");
    assert!(!stored.tool.path("x").exists());
}

#[test]
fn a_report_opens_nothing_that_the_run_names() {
    let tool = Tool::new();
    let hub = Mock::with_routes(|_| status(404, json!({})));
    copy_folder(&fixture("runs/format-1"), &tool.path("r"));
    let named =
        tool.read("r/manifest.json").replacen(r#""run","#, r#""run", "--trace=hf:a/b/c.json","#, 1);
    tool.write("r/manifest.json", &named);
    let ran = Ran::from(
        tool.command("report r --format json").env("HF_ENDPOINT", &hub.url).output().unwrap(),
    );
    assert!(ran.out.contains("hf:a/b/c.json"), "{}", ran.out);
    assert_eq!(hub.connections(), 0);
}

#[test]
fn a_run_of_format_1_repeats_with_its_seed() {
    let tool = Tool::new();
    copy_folder(&fixture("runs/format-1-counted"), &tool.path("r"));
    let got = tool.call("run --repeat r --format json").json();
    let figures = [&got["run"]["seed"], &got["requests"]["ok"], &got["tokens"]["output"]];
    assert_eq!(figures, [1, 5, 15]);
}

#[test]
fn a_sweep_does_not_go_on_with_another_model_or_other_prompts() {
    let stored = Stored::new(RESUME, FILES);
    let assert_stops = |cause: &str| {
        let requests = stored.server.seen().len();
        let ran = stored.call(RESUME);
        assert!(ran.code == Some(2) && ran.err.contains(cause), "{}", ran.err);
        assert_eq!(stored.server.seen().len(), requests);
    };
    *stored.model.lock().unwrap() = "other";
    assert_stops(r#"model was "m", and is now "other""#);
    *stored.model.lock().unwrap() = "m";
    let prompts = stored.tool.read("prompts.txt");
    stored.tool.write("prompts.txt", &prompts.replace("two", "six"));
    assert_stops("a file that the prompts are made from has changed");
    stored.tool.write("prompts.txt", &prompts);
    stored.assert_sends_key_and_files(RESUME);
}

#[test]
fn a_hidden_field_is_named_and_the_rest_of_the_body_is_sent() {
    for command in [REPEAT, RESUME] {
        let stored = Stored::new(command, r#"--extra-body '{"min_p":0.1,"prompt_cache_key":"a"}'"#);
        let ran = stored.call(command);
        assert!(ran.code == Some(0) && ran.err.contains("prompt_cache_key"), "{}", ran.err);
        assert!(stored.was_sent(r#""min_p":0.1"#) && !stored.was_sent("[hidden]"), "{command}");
    }
}
