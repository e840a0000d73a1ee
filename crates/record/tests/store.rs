use std::fs;
use std::path::Path;

use tokentime_record::*;

fn manifest() -> Manifest {
    Manifest { format: FORMAT_VERSION, seed: 7, ..Manifest::default() }
}

fn request(index: u64, first_ms: u64, gaps_ms: &[u64]) -> Request {
    Request {
        index,
        first_token: Some(RunTime::from_millis(first_ms)),
        gaps: gaps_ms.iter().map(|ms| ms * 1_000_000).collect(),
        output_tokens: Some(gaps_ms.len() as u32 + 1),
        ..Request::default()
    }
}

fn done() -> Entry {
    Entry::End { at: RunTime::START, ending: Ending::Done, error: None }
}

fn read(folder: &Path) -> (Vec<Request>, Damage) {
    let mut requests = Vec::new();
    let damage = Run::open(folder).unwrap().for_each(|r| requests.push(r.clone())).unwrap();
    (requests, damage)
}

#[test]
fn a_finished_run_reads_back_whole_and_leaves_no_journal() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = RunWriter::create(dir.path(), &manifest()).unwrap();
    writer.checkpoint(&request(0, 100, &[10])).unwrap();
    writer.request(&request(0, 100, &[10, 20])).unwrap();
    writer.finish(&done()).unwrap();

    let run = Run::open(&dir.path().join("requests.jsonl")).unwrap();
    assert_eq!(run.manifest, manifest());
    assert_eq!(run.ending(), Some((Ending::Done, None)));
    assert_eq!(read(dir.path()).0, [request(0, 100, &[10, 20])]);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 3);
}

#[test]
fn a_killed_run_keeps_the_checkpoints_of_running_requests() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = RunWriter::create(dir.path(), &manifest()).unwrap();
    writer.checkpoint(&request(0, 50, &[])).unwrap();
    writer.checkpoint(&request(1, 100, &[10])).unwrap();
    writer.checkpoint(&request(1, 130, &[5])).unwrap();
    writer.request(&request(0, 50, &[1])).unwrap();
    writer.flush().unwrap();

    assert_eq!(Run::open(dir.path()).unwrap().ending(), None);
    assert_eq!(read(dir.path()).0, [request(0, 50, &[1]), request(1, 100, &[10, 20, 5])]);
}

#[test]
fn thousands_of_checkpoints_join_in_order() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = RunWriter::create(dir.path(), &manifest()).unwrap();
    for number in 0..5000 {
        writer.checkpoint(&request(0, 10 * number, &[3])).unwrap();
    }
    writer.flush().unwrap();

    assert_eq!(read(dir.path()).0, [request(0, 0, &[3, 7].repeat(5000)[..9999])]);
}

#[test]
fn a_torn_last_line_costs_that_line_only() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = RunWriter::create(dir.path(), &manifest()).unwrap();
    for index in 0..3 {
        writer.request(&request(index, 1, &[2])).unwrap();
    }
    writer.flush().unwrap();
    let path = dir.path().join("requests.jsonl");
    let bytes = fs::read(&path).unwrap();
    fs::write(&path, &bytes[..bytes.len() - 9]).unwrap();

    let (requests, damage) = read(dir.path());
    assert_eq!(requests.len(), 2);
    assert_eq!(damage, Damage { lines: 1, first_line: Some(3), ..Damage::default() });
}

#[test]
fn an_existing_run_is_never_overwritten() {
    let dir = tempfile::tempdir().unwrap();
    RunWriter::create(dir.path(), &manifest()).unwrap();
    assert!(matches!(RunWriter::create(dir.path(), &manifest()), Err(WriteError::Exists(_))));
}

#[test]
fn a_later_format_asks_for_an_upgrade() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("manifest.json"), r#"{"format": 99}"#).unwrap();
    assert!(matches!(Run::open(dir.path()), Err(ReadError::Newer { found: 99, .. })));
}

#[test]
fn the_log_numbers_its_lines_and_its_end_counts_the_requests() {
    let note = Entry::Note { message: "twice".into() };
    let requests = vec![request(0, 1, &[]), request(5, 1, &[])];
    let run = Run::new(manifest(), vec![note.clone(), note, done()], requests);
    let dir = tempfile::tempdir().unwrap();
    RunWriter::store(dir.path(), &run).unwrap();

    let want = r#"{"entry":"note","message":"twice","line":1}
{"entry":"note","message":"twice","line":2}
{"entry":"end","at_ns":0,"ending":"done","error":null,"line":3,"request_lines":2}
"#;
    assert_eq!(fs::read_to_string(dir.path().join("log.jsonl")).unwrap(), want);
    let stored = Run::open(dir.path()).unwrap();
    assert_eq!(stored.log, run.log);
    assert!(stored.log_damage.is_none() && read(dir.path()).1.is_none());
}

#[test]
fn a_locked_folder_is_refused_though_it_is_still_empty() {
    let dir = tempfile::tempdir().unwrap();
    let folder = dir.path().join("run");
    let lock = FolderLock::acquire(&folder).unwrap();
    assert!(matches!(RunWriter::create(&folder, &manifest()), Err(WriteError::InUse(_))));
    drop(lock);
    assert!(!folder.exists());
}

#[test]
fn a_command_of_format_1_becomes_the_settings_that_it_gave() {
    use serde_json::json;
    let cases = [
        (
            "tokentime run a --rate=2 b --top-k -1",
            json!({"url": ["a", "b"], "rate": ["2"], "top_k": ["-1"]}),
        ),
        ("tokentime run --http2 a --out x --no-progress", json!({"http2": [], "url": ["a"]})),
        (
            "tokentime sweep --slo a=1 --slo=b=2 -- --c",
            json!({"slo": ["a=1", "b=2"], "url": ["--c"]}),
        ),
        ("tokentime predict p --format json", json!({"source": ["p"]})),
        ("tokentime ab a b", json!(null)),
        ("tokentime run --rate", json!(null)),
    ];
    let dir = tempfile::tempdir().unwrap();
    for (command, want) in cases {
        let mut stored = json!(Manifest { format: 1, ..manifest() });
        stored["command"] = command.split(' ').collect();
        fs::write(dir.path().join("manifest.json"), stored.to_string()).unwrap();
        assert_eq!(
            json!(Run::manifest_of(dir.path()).unwrap().spec)["settings"],
            want,
            "{command}"
        );
    }
}
