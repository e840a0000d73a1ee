//! TOML files, and repeating a stored run.

use std::fs;

use serde_json::json;

use crate::mock::*;
use crate::tool::Tool;

#[test]
fn a_file_holds_a_run_and_flags_override_it() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    fs::create_dir(tool.path("job")).unwrap();
    fs::write(tool.path("job/p.txt"), "one\ntwo\n").unwrap();
    let file = format!(
        "\u{feff}url = '{}'\nrequests = 5\nconcurrency = 3\napi-key = 'sk-secret'\ndataset = 'p.txt'\nno_stream = false\n[slo]\nttft = '9s'\n[extra_body]\nmin_p = 0.5\n[sweep]\nrate = [1, 2]\n",
        mock.url
    );
    fs::write(tool.path("job/a.toml"), file).unwrap();
    let run = &tool
        .call("run --config job/a.toml --batch 2 --requests 2 --out run --format json")
        .json()["run"];
    assert_eq!(
        [&run["workload"]["load"], &run["workload"]["body"], &run["slos"][0]["metric"]],
        [&json!({"shape": "waves", "size": 2}), &json!({"min_p": 0.5}), &json!("ttft")]
    );
    assert!(
        mock.seen().len() == 1 + 2 + 2
            && mock.seen()[0].head.contains("sk-secret")
            && !tool.read("run/manifest.json").contains("sk-secret")
    );
}

#[test]
fn a_mistake_in_the_file_is_reported_with_its_line() {
    let tool = Tool::new();
    for (text, want) in [
        (
            "seed = 1\nconcurency = 4",
            "line 2: `tokentime run` has no setting `concurency`; the nearest is `concurrency`",
        ),
        ("\napi_key = sk-secret", "a.toml, line 2"),
        ("no_stream = 1", "true or false"),
    ] {
        fs::write(tool.path("a.toml"), text).unwrap();
        let ran = tool.call("run --config a.toml");
        assert!(
            ran.code == Some(2) && ran.err.contains(want) && !ran.err.contains("sk-secret"),
            "{}",
            ran.err
        );
    }
}

#[test]
fn a_file_holds_a_sweep_or_an_ab() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    fs::write(tool.path("a.toml"), format!("requests = 2\nformat = 'json'\n[sweep]\nurl = '{0}'\nconcurrency = [1, 2]\n[ab]\narms = ['{0}', '{0}/v1']\n", mock.url)).unwrap();
    assert_eq!(
        tool.call("sweep --config a.toml").json()["points"][1]["setting"],
        json!({"concurrency": 2})
    );
    assert_eq!(tool.call("ab --config a.toml --out ab").json()["new_requests"], 2);
    assert_eq!(
        tool.call("run --repeat ab/concurrency-1/B --format json").json()["requests"]["ok"],
        2
    );
}

#[test]
fn a_stored_run_is_repeated_from_anywhere_with_the_same_prompts() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    fs::write(tool.path("s.txt"), "Be brief.").unwrap();
    tool.run(&mock.url, "--requests 3 --input-tokens 5-50 --system @s.txt --header X-Key:hush");
    let ran = tool
        .call_from_elsewhere(&format!("run --repeat {}", tool.path("run/manifest.json").display()));
    assert!(ran.err.contains("never stored"), "{}", ran.err);
    let bodies = Vec::from_iter(mock.seen().into_iter().map(|seen| seen.body));
    assert_eq!((bodies.len(), &bodies[..4]), (8, &bodies[4..]));
}

#[test]
fn a_shell_completes_commands_and_flags() {
    let tool = Tool::new();
    std::fs::write(tool.path("completions"), tool.call("completions bash").out).unwrap();
    let script = "source completions; COMP_WORDS=(tokentime run --sha); COMP_CWORD=2; \
        _tokentime tokentime --sha run; echo $COMPREPLY";
    let shown = tool.program("/bin/bash").args(["-c", script]).output().unwrap().stdout;
    assert_eq!(String::from_utf8_lossy(&shown), "--shard\n");
}
