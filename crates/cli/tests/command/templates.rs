//! Text from a server or a dataset never chooses a file, and a chat template cannot end the process.

use std::fs;

use serde_json::json;

use crate::mock::{Mock, fine, status};
use crate::tool::{Ran, Tool};

const PRIVATE: &str = "PASSWORD=hunter2";

#[test]
fn a_name_from_a_server_opens_no_local_file() {
    let lines = [
        "run URL --api completions --chat-template auto --requests 1",
        "bench serve --url URL --dataset-name custom --dataset-path p.jsonl --num-prompts 1",
    ];
    for model in
        [json!({"id": ".env"}), json!({"id": "m", "root": ".env"}), json!({"id": "models/m"})]
    {
        let server = Mock::with_routes(move |seen| match seen.head.split(' ').nth(1).unwrap() {
            "/v1/models" => status(200, json!({"data": [model]})),
            "/v1/completions" => fine(seen),
            _ => status(404, json!({})),
        });
        let hub = Mock::with_routes(|seen| {
            assert!(!seen.head.contains("hf-token"));
            status(404, json!({}))
        });
        let tool = Tool::new();
        fs::create_dir_all(tool.path("models/m")).unwrap();
        for file in [".env", "models/m/chat_template.jinja"] {
            tool.write(file, PRIVATE);
        }
        tool.write("p.jsonl", r#"{"prompt": "hello"}"#);
        for line in lines {
            let mut command = tool.command(&line.replace("URL", &server.url));
            let ran = Ran::from(
                command
                    .envs([("HF_ENDPOINT", &*hub.url), ("HF_TOKEN", "hf-token")])
                    .output()
                    .unwrap(),
            );
            assert!(
                ran.err.contains("No chat template was found")
                    && !ran.err.contains("cannot be reached"),
                "{}",
                ran.err
            );
        }
        let seen = server.seen();
        assert!(!seen.is_empty() && seen.iter().all(|one| !one.body.to_string().contains(PRIVATE)));
    }
}

#[test]
fn a_dataset_names_only_files_in_the_folders_that_the_user_chose() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    fs::create_dir(tool.path("data")).unwrap();
    tool.write("private.gif", "GIF89a");
    std::os::unix::fs::symlink("../private.gif", tool.path("data/link.gif")).unwrap();
    let line = format!("run {} --dataset data/p.jsonl --media-column image --requests 1", mock.url);
    let absolute = tool.path("private.gif").display().to_string();
    for name in ["private.gif", "../private.gif", "link.gif", &absolute] {
        tool.write("data/p.jsonl", &json!({"prompt": "Describe it.", "image": name}).to_string());
        let ran = tool.call(&line);
        assert!(ran.code == Some(2) && ran.err.contains("--media-folder"), "{name}: {}", ran.err);
    }
    assert!(mock.seen().is_empty());
    assert_eq!(tool.call(&format!("{line} --media-folder .")).code, Some(0));
}

#[test]
fn a_template_is_bounded_in_depth_memory_and_size() {
    let templates = [
        "{% set s = namespace(t=0) %}{% set s.t = s %}{{ s }}".into(),
        format!("{{{{ {}{} }}}}", "[".repeat(100_000), "]".repeat(100_000)),
        "{% set s = namespace(t=[]) %}{% for i in range(100000) %}{% set s.t = [s.t] %}{% endfor %}{{ s.t }}".into(),
        format!("{{{{ x{} }}}}", " + x".repeat(200_000)),
        "{% set s = namespace(t='a') %}{% for i in range(40) %}{% set s.t = s.t ~ s.t %}{% endfor %}".into(),
        "{{ 'a' * 2000000 }}".into(),
    ];
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    for template in templates {
        tool.write("t.jinja", &template);
        let ran = tool.call_within_1_gb(&format!(
            "run {} --api completions --chat-template t.jinja",
            mock.url
        ));
        assert!(ran.code == Some(2) && ran.err.contains("t.jinja"), "{template:.60}: {}", ran.err);
    }
    assert!(mock.seen().is_empty());
}

#[test]
fn a_template_is_bounded_in_time() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    // Few steps, each of which reads 50 MB.
    tool.write(
        "t.jinja",
        "{% set s = 'a' * 50000000 %}{% for i in range(99999) %}{{ s | length > 0 }}{% endfor %}",
    );
    let ran = tool.call(&format!("run {} --api completions --chat-template t.jinja", mock.url));
    assert!(ran.code == Some(2) && ran.err.contains("5 s"), "{}", ran.err);
}
