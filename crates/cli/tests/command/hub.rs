//! Tokenizers and datasets from a stand-in for the Hugging Face hub.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::mock::{Answer, Mock, Seen, status};
use crate::tool::{Ran, Tool};

const FIRST_COMMIT: &str = "1111111111111111111111111111111111111111";
const SECOND_COMMIT: &str = "2222222222222222222222222222222222222222";
const SHARED_CACHE: &str = ".cache/huggingface/hub/datasets--o--n";

/// A reply with these header lines. One to a HEAD request has the body's length, but no body.
fn reply(seen: &Seen, code: u16, headers: &str, body: &str) -> Answer {
    let sent = if seen.head.starts_with("HEAD") { "" } else { body };
    let length = body.len();
    Answer::Close(format!("HTTP/1.1 {code} X\r\n{headers}content-length: {length}\r\n\r\n{sent}"))
}

fn row(prompt: &str) -> String {
    json!({"prompt": prompt}).to_string()
}

#[derive(Default)]
struct HubState {
    /// The commit and the files of each revision. A commit is also its own revision.
    revisions: BTreeMap<String, (String, BTreeMap<String, String>)>,
    /// The status and the header lines with which every request is refused.
    refusal: Option<(u16, String)>,
    heads: Vec<String>,
}

impl HubState {
    fn answer(&mut self, seen: &Seen) -> Answer {
        self.heads.push(seen.head.clone());
        if let Some((code, headers)) = &self.refusal {
            return reply(seen, *code, headers, "");
        }
        let path = seen.head.split(' ').nth(1).unwrap();
        let (revision, file) = match path.strip_prefix("/api/datasets/o/n") {
            Some(rest) => (rest.strip_prefix("/revision/").unwrap_or("main"), None),
            None => {
                let rest = path.strip_prefix("/datasets/o/n/resolve/").unwrap();
                let (revision, file) = rest.split_once('/').unwrap();
                (revision, Some(file.replace("%20", " ")))
            }
        };
        let Some((commit, files)) = self.revisions.get(revision) else {
            return reply(seen, 404, "x-error-code: RevisionNotFound\r\n", "");
        };
        let Some(file) = file else {
            let siblings = Vec::from_iter(files.keys().map(|name| json!({"rfilename": name})));
            return status(200, json!({"sha": commit, "siblings": siblings}));
        };
        let Some(content) = files.get(&file) else {
            return reply(seen, 404, "x-error-code: EntryNotFound\r\n", "");
        };
        let etag = content.replace(|c: char| !c.is_alphanumeric(), "");
        reply(seen, 200, &format!("x-repo-commit: {commit}\r\netag: W/\"{etag}\"\r\n"), content)
    }
}

/// Serves the dataset `o/n`.
struct Hub {
    url: String,
    state: Arc<Mutex<HubState>>,
}

impl Hub {
    /// Each file has one prompt.
    fn new(files: &[(&str, &str)]) -> Self {
        let state = Arc::new(Mutex::new(HubState::default()));
        let served = state.clone();
        let mock = Mock::with_routes(move |seen| served.lock().unwrap().answer(seen));
        let hub = Self { url: mock.url, state };
        hub.push("main", FIRST_COMMIT, files);
        hub
    }

    fn push(&self, revision: &str, commit: &str, files: &[(&str, &str)]) {
        let files = BTreeMap::from_iter(files.iter().map(|&(name, text)| (name.into(), row(text))));
        let revisions = &mut self.state.lock().unwrap().revisions;
        for name in [revision, commit] {
            revisions.insert(name.into(), (commit.into(), files.clone()));
        }
    }

    fn refuse(&self, code: u16, headers: &str) {
        self.state.lock().unwrap().refusal = Some((code, headers.into()));
    }

    /// The heads of the requests since the last call.
    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().heads)
    }

    fn take_download_count(&self) -> usize {
        self.take_requests().iter().filter(|head| head.starts_with("GET /datasets")).count()
    }

    fn preview(&self, tool: &Tool, dataset: &str, variables: &[(&str, &str)]) -> String {
        preview(tool, &self.url, dataset, variables)
    }
}

fn call(tool: &Tool, endpoint: &str, line: &str, variables: &[(&str, &str)]) -> Ran {
    let mut command = tool.command(line);
    command.env("HF_ENDPOINT", endpoint).envs(variables.iter().copied());
    command.output().unwrap().into()
}

/// Everything that a dry run of `dataset` prints.
fn preview(tool: &Tool, endpoint: &str, dataset: &str, variables: &[(&str, &str)]) -> String {
    let line = format!("run --dataset hf:{dataset} --dry-run --format json");
    let ran = call(tool, endpoint, &line, variables);
    ran.out + &ran.err
}

fn write(tool: &Tool, name: &str, text: &str) {
    fs::create_dir_all(tool.path(name).parent().unwrap()).unwrap();
    fs::write(tool.path(name), text).unwrap();
}

#[track_caller]
fn assert_has(output: &str, want: &str) {
    assert!(output.contains(want), "no {want:?} in {output}");
}

#[test]
fn a_tokenizer_is_kept_for_offline_use_and_the_token_stays_with_the_hub() {
    let model = json!({"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"});
    let file = json!({"pre_tokenizer": {"type": "Whitespace"}, "model": model});
    let bytes = file.to_string().len();
    let storage = Mock::with_routes(move |seen| {
        let is_signed = seen.head.starts_with("GET /blob?sig=1 ");
        status(if is_signed && !seen.head.contains("hf_abc") { 200 } else { 400 }, file.clone())
    });
    let hub = Mock::with_routes(move |seen| {
        let path = seen.head.split(' ').nth(1).unwrap();
        if !seen.head.contains("Bearer hf_abc") {
            return reply(seen, 401, "", "");
        }
        let headers = match path.strip_prefix("/old/name/") {
            Some(rest) => format!("location: /new/name/{rest}\r\n"),
            None => format!(
                "location: {}/blob?sig=1\r\nx-repo-commit: {FIRST_COMMIT}\r\nx-linked-etag: \"e\"\r\nx-linked-size: {bytes}\r\n",
                storage.url
            ),
        };
        reply(seen, 302, &headers, "")
    });
    let tool = Tool::new();
    let run = |offline| {
        let line = "run --requests 1 --output-tokens 2 --tokenizer old/name";
        call(&tool, &hub.url, line, &[("HF_TOKEN", "hf_abc"), ("HF_HUB_OFFLINE", offline)])
    };
    assert_has(&run("1").err, "--tokenizer old/name is not a file or folder here");
    assert_has(&run("1").err, "HF_HUB_OFFLINE is set");
    for offline in ["0", "1"] {
        let ran = run(offline);
        assert_has(&(ran.out + &ran.err), "128 tokens by old/name");
    }
}

#[test]
fn a_file_is_downloaded_again_only_when_its_content_changes() {
    let hub = Hub::new(&[("README.md", ""), ("data/a b.jsonl", "Alpha")]);
    let tool = Tool::new();
    for downloads in [1, 0] {
        assert_has(&hub.preview(&tool, "o/n", &[]), "Alpha");
        assert_eq!(hub.take_download_count(), downloads);
    }
    hub.push("main", SECOND_COMMIT, &[("data/a b.jsonl", "Alpha")]);
    assert_has(&hub.preview(&tool, "o/n", &[]), "Alpha");
    assert_eq!(hub.take_download_count(), 0);

    hub.push("main", &"3".repeat(40), &[("data/a b.jsonl", "Beta")]);
    assert_has(&hub.preview(&tool, "'o/n/data/a b.jsonl'", &[]), "Beta");
    assert_eq!(hub.take_download_count(), 1);
}

#[test]
fn a_revision_names_a_branch_or_a_commit() {
    let hub = Hub::new(&[("a.jsonl", "Alpha")]);
    hub.push("refs%2Fpr%2F1", SECOND_COMMIT, &[("a.jsonl", "Beta")]);
    let tool = Tool::new();
    assert_has(&hub.preview(&tool, "o/n@refs/pr/1", &[]), "Beta");
    assert_has(&hub.preview(&tool, "o/n", &[]), "Alpha");
    assert_has(&hub.preview(&tool, "o/n@v9", &[]), "no such revision");

    hub.take_requests();
    assert_has(&hub.preview(&tool, &format!("o/n@{SECOND_COMMIT}/a.jsonl"), &[]), "Beta");
    assert_eq!(hub.take_requests().len(), 0, "a cached commit cannot have changed");
}

#[test]
fn the_cache_stands_in_when_offline_or_when_the_hub_fails() {
    let hub = Hub::new(&[("a.jsonl", "Alpha")]);
    let tool = Tool::new();
    assert_has(&hub.preview(&tool, "o/n", &[]), "Alpha");
    hub.take_requests();
    for variable in ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"] {
        assert_has(&hub.preview(&tool, "o/n", &[(variable, "True")]), "Alpha");
        let missing = hub.preview(&tool, "o/n/b.jsonl", &[(variable, "1")]);
        assert_has(&missing, &format!("not in the cache and {variable} is set"));
    }
    assert_eq!(hub.take_requests().len(), 0);

    let hangs_up = Mock::with_routes(|_| Answer::Close(String::new()));
    hub.refuse(429, "");
    for (endpoint, cause) in [(&hangs_up.url, "cannot be reached"), (&hub.url, "rate limit")] {
        for dataset in ["o/n", "o/n/a.jsonl"] {
            let output = preview(&tool, endpoint, dataset, &[]);
            for want in ["Alpha", "may be out of date", cause] {
                assert_has(&output, want);
            }
        }
    }
    hub.refuse(404, "x-error-code: EntryNotFound\r\n");
    assert_has(&hub.preview(&tool, "o/n/a.jsonl", &[]), "has no file a.jsonl");
}

#[cfg(unix)]
#[test]
fn the_cache_has_the_layout_of_huggingface_hub() {
    let hub = Hub::new(&[("data/a.jsonl", "Alpha")]);
    let tool = Tool::new();
    hub.preview(&tool, "o/n", &[]);
    assert_eq!(tool.read(&format!("{SHARED_CACHE}/refs/main")), FIRST_COMMIT);
    assert_eq!(tool.read(&format!("{SHARED_CACHE}/blobs/promptAlpha")), row("Alpha"));
    let link = tool.path(&format!("{SHARED_CACHE}/snapshots/{FIRST_COMMIT}/data/a.jsonl"));
    assert_eq!(fs::read_link(link).unwrap().to_str(), Some("../../../blobs/promptAlpha"));
}

#[test]
fn files_that_python_or_an_earlier_version_cached_are_used_offline() {
    let hub = Hub::new(&[]);
    let tool = Tool::new();
    let offline = [("HF_HUB_OFFLINE", "1")];
    write(&tool, ".cache/huggingface/tokentime/datasets--o--n/old.jsonl", &row("Beta"));
    write(&tool, &format!("{SHARED_CACHE}/refs/main"), FIRST_COMMIT);
    write(&tool, &format!("{SHARED_CACHE}/snapshots/{FIRST_COMMIT}/d/a.jsonl"), &row("Alpha"));
    let output = hub.preview(&tool, "o/n", &offline);
    assert_has(&output, "Alpha");
    assert_has(&output, "The hub may have more");
    assert_has(&hub.preview(&tool, "o/n/old.jsonl", &offline), "Beta");
}

#[test]
fn variables_choose_the_cache_folder_in_order_of_precedence() {
    let hub = Hub::new(&[("a.jsonl", "Alpha")]);
    let variables = [
        ("HF_HUB_CACHE", "~/new"),
        ("HUGGINGFACE_HUB_CACHE", "old"),
        ("HF_HOME", "home"),
        ("XDG_CACHE_HOME", "xdg"),
    ];
    for (first, folder) in ["new", "old", "home/hub", "xdg/huggingface/hub"].iter().enumerate() {
        let tool = Tool::new();
        hub.preview(&tool, "o/n", &variables[first..]);
        assert_eq!(tool.read(&format!("{folder}/datasets--o--n/refs/main")), FIRST_COMMIT);
    }
}

#[test]
fn variables_and_files_give_the_token_in_order_of_precedence() {
    let hub = Hub::new(&[("a.jsonl", "Alpha")]);
    let tool = Tool::new();
    write(&tool, "named", "hf_named\r\n");
    write(&tool, ".cache/huggingface/token", "hf_login\n");
    let variables = [
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"),
        ("HF_TOKEN", "hf_new"),
        ("HUGGING_FACE_HUB_TOKEN", "hf_old"),
        ("HF_TOKEN_PATH", "named"),
    ];
    let tokens = [None, Some("hf_new"), Some("hf_old"), Some("hf_named"), Some("hf_login")];
    for (first, want) in tokens.into_iter().enumerate() {
        hub.preview(&tool, "o/n", &variables[first..]);
        let head = hub.take_requests().remove(0);
        assert_eq!(head.lines().find_map(|line| line.strip_prefix("Authorization: Bearer ")), want);
    }
}

#[test]
fn each_refusal_names_its_own_cause() {
    let hub = Hub::new(&[]);
    let tool = Tool::new();
    let bad_token = "x-error-message: Invalid credentials in Authorization header\r\n";
    for (code, headers, want) in [
        (429, "ratelimit: \"api\";r=0;t=55\r\n", "rate limit was reached; try again in 55 s"),
        (429, "retry-after: 7\r\n", "try again in 7 s"),
        (404, "x-error-code: EntryNotFound\r\n", "has no file a.jsonl"),
        (403, "x-error-code: GatedRepo\r\n", "it is gated"),
        (401, bad_token, "rejected the token in HF_TOKEN"),
        (401, "", "no such repository, or it is private"),
        (503, "", "the hub answered HTTP 503"),
        (200, "content-type: text/html\r\n", "a web page came instead"),
        (302, "location: /again\r\n", "redirects"),
        (200, "x-repo-commit: main\r\netag: e\r\n", "invalid commit or ETag"),
    ] {
        hub.refuse(code, headers);
        let output = hub.preview(&tool, "o/n/a.jsonl", &[("HF_TOKEN", "hf_secret")]);
        assert_has(&output, want);
        assert!(!output.contains("hf_secret"), "{output}");
    }
}

#[test]
fn a_download_of_the_wrong_size_leaves_nothing_in_the_cache() {
    let hub = Hub::new(&[]);
    hub.refuse(200, &format!("x-repo-commit: {FIRST_COMMIT}\r\netag: e\r\nx-linked-size: 9\r\n"));
    let tool = Tool::new();
    assert_has(&hub.preview(&tool, "o/n/a.jsonl", &[]), "0 bytes came of a file that has 9");
    assert_eq!(fs::read_dir(tool.path(&format!("{SHARED_CACHE}/blobs"))).unwrap().count(), 0);
}

#[test]
fn a_mirror_that_names_no_commit_still_gives_its_file() {
    let mirror = Mock::with_routes(|seen| reply(seen, 200, "", &row("Alpha")));
    let tool = Tool::new();
    for offline in ["0", "1"] {
        let output = preview(&tool, &mirror.url, "o/n/a.jsonl", &[("HF_HUB_OFFLINE", offline)]);
        assert_has(&output, "Alpha");
    }
}

#[test]
fn a_split_is_read_from_all_its_files_but_a_trace_takes_one() {
    let hub = Hub::new(&[
        ("en/train-00000-of-00002.jsonl", "Alpha"),
        ("en/train-00001-of-00002.jsonl", "Beta"),
        ("en/test-00000-of-00001.jsonl", "Gamma"),
    ]);
    let tool = Tool::new();
    let as_trace = call(&tool, &hub.url, "run --trace hf:o/n --dry-run", &[]);
    assert_has(&as_trace.err, "it has 2 files, so name one");
    assert_eq!(hub.take_download_count(), 0);

    let output = hub.preview(&tool, "o/n", &[]);
    assert_eq!(output.matches("prompt_hash").count(), 2, "{output}");
    assert_eq!(hub.take_download_count(), 2);
    assert_has(&output, "the split `train` of its configuration `en` (2 files)");
    assert_has(&output, "as in hf:o/n/en/test");
    assert_has(&hub.preview(&tool, "o/n/en/test", &[]), "Gamma");
}

#[test]
fn a_long_listing_is_read_from_every_page_of_the_tree() {
    let mock = Mock::with_routes(|seen| {
        let tree = format!("/api/datasets/o/n/tree/{FIRST_COMMIT}?");
        let page = |path: &str| {
            json!([{"type": "directory", "path": "d"}, {"type": "file", "path": path}]).to_string()
        };
        match seen.head.split(' ').nth(1).unwrap() {
            "/api/datasets/o/n" => {
                let cut_short =
                    Vec::from_iter((0..1000).map(|n| json!({"rfilename": format!("{n}.md")})));
                status(200, json!({"sha": FIRST_COMMIT, "siblings": cut_short}))
            }
            path if path == format!("{tree}recursive=true") => {
                let link = "Link: <https://hub.invalid/other?cursor=a%3D>; rel=\"next\"\r\n";
                reply(seen, 200, link, &page("README.md"))
            }
            path if path == format!("{tree}cursor=a%3D") => {
                reply(seen, 200, "", &page("train.jsonl"))
            }
            _ => reply(seen, 200, "", &row("on the last page")),
        }
    });
    let tool = Tool::new();
    for variables in [&[][..], &[("HF_HUB_OFFLINE", "1")]] {
        assert_has(&preview(&tool, &mock.url, "o/n", variables), "on the last page");
    }
}
