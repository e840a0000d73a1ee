//! `--extra-body @FILE`.

use std::fs;

use crate::mock::{Mock, fine};
use crate::tool::{Tool, assert_not_revealed};

const SECRET: &str = "sk-in-the-file";
const BODY: &str = r#"{"min_p": 0.1, "auth": {"api_key": "sk-in-the-file"}}"#;

/// The folder `job` has the body, and settings that name it.
fn tool_with_body() -> Tool {
    let tool = Tool::new();
    fs::create_dir(tool.path("job")).unwrap();
    tool.write("job/body.json", BODY);
    tool.write("job/a.toml", "extra_body = '@body.json'\n");
    tool
}

#[test]
fn the_files_fields_are_sent_and_its_secrets_are_hidden() {
    for command in [
        "run URL --extra-body @job/body.json",
        "run URL --config job/a.toml",
        "sweep URL --concurrency 1,2 --extra-body=@job/body.json",
        "ab URL URL/v1 --extra-body @job/body.json",
    ] {
        let (tool, mock) = (tool_with_body(), Mock::new(fine));
        let line = command.replace("URL", &mock.url);
        let ran = tool.call(&format!("{line} --requests 2 --out out --format json"));
        assert_eq!(ran.code, Some(0), "{command}: {}", ran.err);
        let body = mock.seen().pop().unwrap().body;
        assert!(body["min_p"] == 0.1 && body["auth"]["api_key"] == SECRET, "{command}: {body}");
        assert_not_revealed(SECRET, &tool, &ran, command);
    }
}

#[test]
fn a_dry_run_shows_the_fields_without_the_secrets() {
    let (tool, mock) = (tool_with_body(), Mock::new(fine));
    let ran = tool.run(&mock.url, "--dry-run --requests 1 --extra-body @job/body.json");
    assert_eq!(ran.json()["first_body"]["min_p"], 0.1);
    assert_not_revealed(SECRET, &tool, &ran, "a dry run");
}

#[test]
fn a_repeat_finds_the_file_from_any_folder() {
    let (tool, mock) = (tool_with_body(), Mock::new(fine));
    tool.run(&mock.url, "--requests 1 --warmup 0 --extra-body @job/body.json");
    let ran = tool.call_from_elsewhere(&format!("run --repeat '{}'", tool.path("run").display()));
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    let seen = mock.seen();
    assert_eq!((seen.len(), &seen[0].body), (2, &seen[1].body));
}

#[test]
fn output_never_overwrites_the_file() {
    let (tool, mock) = (tool_with_body(), Mock::new(fine));
    for command in ["run URL", "run URL --dry-run", "sweep URL --rate 1,2", "ab URL URL/v1"] {
        let line = command.replace("URL", &mock.url);
        let ran = tool.call(&format!("{line} --extra-body @job/body.json --output job/body.json"));
        assert!(ran.code == Some(2) && ran.err.contains("overwrite"), "{command}: {}", ran.err);
        assert_eq!(tool.read("job/body.json"), BODY, "{command}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_missing_endless_or_wrong_file_is_refused_by_name() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    tool.write("list.json", "[1]");
    tool.write("cut.json", &BODY[..BODY.len() - 1]);
    for (file, cause) in [
        ("missing.json", ""),
        ("/dev/zero", ""),
        ("list.json", "JSON object"),
        ("cut.json", "JSON"),
    ] {
        let ran = tool.call_within_1_gb(&format!("run {} --extra-body @{file}", mock.url));
        let is_clear = ran.err.contains(file) && ran.err.contains(cause);
        assert!(ran.code == Some(2) && is_clear, "{file}: {}", ran.err);
        assert!(!ran.err.contains("out of memory"), "{file}: {}", ran.err);
        assert_not_revealed(SECRET, &tool, &ran, file);
    }
    assert!(mock.seen().is_empty());
}
