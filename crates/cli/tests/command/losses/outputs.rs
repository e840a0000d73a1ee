//! Where results may go, and what a failed write leaves.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use super::{assert_refused, copy_stored};
use crate::mock::{Mock, fine};
use crate::stopping::limited;
use crate::tool::{BINARY, Ran, Tool};

#[test]
fn no_output_overwrites_an_input_by_any_of_its_names() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    fs::write(tool.path("p.jsonl"), "{\"prompt\": \"hello\", \"output_tokens\": 2}\n").unwrap();
    fs::write(tool.path("s.toml"), "requests = 1\n").unwrap();
    fs::write(tool.path("self.toml"), "output = \"self.toml\"\n").unwrap();
    fs::create_dir(tool.path("tok")).unwrap();
    fs::write(tool.path("tok/tokenizer.json"), "{}").unwrap();
    copy_stored(&tool, "format-1-shard", "r");
    copy_stored(&tool, "format-1-sweep", "s");
    let cases = [
        ("run URL --dataset p.jsonl --output", "p.jsonl"),
        ("run URL --dry-run --dataset p.jsonl --output", "p.jsonl"),
        ("run URL --trace p.jsonl --output", "p.jsonl"),
        ("run URL --trace r --output", "r/requests.jsonl"),
        ("run URL --system @p.jsonl --output", "p.jsonl"),
        ("run URL --image p.jsonl --output", "p.jsonl"),
        ("run https://127.0.0.1:1 --ca-cert p.jsonl --output", "p.jsonl"),
        ("run URL --tokenizer tok --output", "tok/tokenizer.json"),
        ("run URL --config s.toml --output", "s.toml"),
        ("run URL --repeat r --output", "r/manifest.json"),
        ("sweep URL --concurrency 1,2 --dataset p.jsonl --output", "p.jsonl"),
        ("ab URL URL --dataset p.jsonl --output", "p.jsonl"),
        ("ab URL URL --config s.toml --output", "s.toml"),
        ("bench throughput --url URL --dataset p.jsonl --report_json", "p.jsonl"),
        (
            "bench serve --url URL --dataset-path p.jsonl --append-result --result-filename",
            "p.jsonl",
        ),
        ("report 'p.jsonl#1' --output", "p.jsonl"),
        ("report r/manifest.json --output", "r/log.jsonl"),
        ("report s --output", "s/01-concurrency-1/requests.jsonl"),
        ("compare r p.jsonl --output", "p.jsonl"),
        ("merge r --output", "r/requests.jsonl"),
    ];
    for (line, input) in cases {
        let before = tool.read(input);
        symlink(input, tool.path("soft")).unwrap();
        fs::hard_link(tool.path(input), tool.path("hard")).unwrap();
        for output in [input, "soft", "hard"] {
            let line = format!("{} {output}", line.replace("URL", &mock.url));
            assert_refused(&tool.call(&line), "would overwrite", &line);
            assert_eq!(tool.read(output), before, "{line}");
        }
        for link in ["soft", "hard"] {
            fs::remove_file(tool.path(link)).unwrap();
        }
    }
    for line in [
        "run --config self.toml",
        "run --dataset p.jsonl --out new/../run --output new/../p.jsonl",
        "calibrate --output r/log.jsonl",
    ] {
        assert_refused(&tool.call(line), "would overwrite", line);
    }
    assert_refused(&tool.call("sim --port 0 --log p.jsonl"), "a new file", "sim");
    assert!(mock.seen().is_empty() && !tool.path("tokentime-runs").exists());
}

#[test]
fn no_output_overwrites_a_file_inside_an_input_folder() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    copy_stored(&tool, "format-1-model", "profile");
    copy_stored(&tool, "format-1", "r");
    let session = r#"{"id": "a", "block_size": 4, "requests": [{"t": 0, "type": "n", "in": 8, "out": 2, "hash_ids": [1, 2]}]}"#;
    let files = [
        ("weka/a.json", session),
        ("data/train.jsonl", r#"{"prompt": "hello"}"#),
        ("data/test.jsonl", r#"{"prompt": "hello"}"#),
        ("clips/a.gif", "GIF89a"),
        ("clips/b.gif", "GIF89a"),
        ("named/p.jsonl", "{\"image\": \"a.gif\"}\n{\"image\": \"b.gif\"}"),
        ("named/a.gif", "GIF89a"),
        ("named/b.gif", "GIF89a"),
        ("model/chat_template.jinja", "{{ messages[0].content }}"),
        ("model/tokenizer_config.json", "{}"),
    ];
    for (name, text) in files {
        fs::create_dir_all(tool.path(name).parent().unwrap()).unwrap();
        tool.write(name, text);
    }
    let cases = [
        ("report profile", "profile/model.json"),
        ("predict profile --rate 1", "profile/model.json"),
        ("predict profile r --rate 1", "profile/model.json"),
        ("run URL --trace weka", "weka/a.json"),
        ("run URL --dataset data --dataset-part train", "data/train.jsonl"),
        ("run URL --dataset data --dataset-part train", "data/test.jsonl"),
        ("run URL --dataset clips --requests 1 --no-shuffle", "clips/b.gif"),
        (
            "run URL --dataset named/p.jsonl --media-column image --requests 1 --no-shuffle",
            "named/b.gif",
        ),
        ("run URL --api completions --chat-template model", "model/chat_template.jinja"),
        ("run URL --api completions --chat-template model", "model/tokenizer_config.json"),
    ];
    for (line, input) in cases {
        let before = tool.read(input);
        let line = format!("{} --output {input}", line.replace("URL", &mock.url));
        assert_refused(&tool.call(&line), "would overwrite", &line);
        assert_eq!(tool.read(input), before, "{line}");
    }
    assert!(mock.seen().is_empty());
}

#[test]
fn no_output_overwrites_another() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    fs::write(tool.path("p.jsonl"), "{\"prompt\": \"hello\", \"output_tokens\": 2}\n").unwrap();
    symlink("a.json", tool.path("to-a")).unwrap();
    symlink("run/log.jsonl", tool.path("to-log")).unwrap();
    let bench = format!("bench throughput --url {} --dataset p.jsonl --out run", mock.url);
    let cases = [
        ("--report_json a.json --request_json ./a.json", "would overwrite --report_json"),
        ("--report_json a.json --output_json to-a", "would overwrite --report_json"),
        ("--report_json run/manifest.json", "part of a run"),
        ("--report_json to-log", "part of a run"),
        ("--report_json run", "must name a file"),
    ];
    for (flags, cause) in cases {
        assert_refused(&tool.call(&format!("{bench} {flags}")), cause, flags);
    }
    let ran = tool.call(&format!("{bench} --report_json /dev/null --request_json /dev/null"));
    assert_eq!(ran.code, Some(0), "{}", ran.err);
}

#[test]
fn a_write_that_fails_keeps_the_old_file() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    copy_stored(&tool, "format-1", "r");
    fs::write(tool.path("old"), "kept").unwrap();
    for output in ["old", "new"] {
        let ran = limited(&tool, "-f 1", &format!("report r --format html --output {output}"));
        assert_refused(&ran, "ulimit -f", output);
    }
    assert_eq!(
        (tool.read("old"), fs::read_dir(tool.path("")).unwrap().count()),
        ("kept".into(), 2)
    );

    // Shells count the limit in blocks of 512 or 1,024 bytes. The run fits, and the result does not.
    let serve = format!(
        "bench serve --url {} --num-prompts 1 --result-filename old --metadata a={}",
        mock.url,
        "x".repeat(20_000)
    );
    for flag in ["--save-result", "--append-result"] {
        let ran = limited(&tool, "-f 16", &format!("{serve} {flag}"));
        assert_refused(&ran, "cannot write old", flag);
        assert_eq!(tool.read("old"), "kept", "{flag}");
    }
}

#[test]
fn a_replaced_file_keeps_its_permissions_and_its_links() {
    let tool = Tool::new();
    copy_stored(&tool, "format-1", "r");
    let want = tool.call("report r --format csv").out;
    fs::write(tool.path("old"), "old").unwrap();
    fs::set_permissions(tool.path("old"), Permissions::from_mode(0o640)).unwrap();
    for (link, target) in [("to-old", "old"), ("to-new", "new")] {
        symlink(target, tool.path(link)).unwrap();
        tool.call(&format!("report r --format csv --output {link}"));
        assert!(tool.path(link).is_symlink() && tool.read(target) == want, "{link}");
    }
    let mode = |name| fs::metadata(tool.path(name)).unwrap().permissions().mode() & 0o777;
    fs::write(tool.path("ordinary"), "").unwrap();
    assert_eq!((mode("old"), mode("new")), (0o640, mode("ordinary")));
}

#[test]
fn pipes_and_descriptors_are_written_in_place() {
    let tool = Tool::new();
    copy_stored(&tool, "format-1", "r");
    let want = tool.call("report r --format csv").out;
    let report = format!("'{BINARY}' report r --format csv --output");
    let cases = [
        (format!("{report} /dev/stdout"), want.clone()),
        (format!("mkfifo pipe; {report} pipe & cat pipe"), want.clone()),
        (
            format!("(echo a; {report} /dev/stdout; echo b) >> log; cat log"),
            format!("a\n{want}b\n"),
        ),
    ];
    for (script, want) in cases {
        let ran = Ran::from(tool.program("/bin/sh").args(["-c", &script]).output().unwrap());
        assert_eq!(ran.out, want, "{script}: {}", ran.err);
    }
}
