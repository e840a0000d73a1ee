//! Makes the entries of docs/findings.md from the comment that opens each finding's file.

use std::fs;
use std::path::Path;

use crate::Code;

const MARK: &str = "<!-- The rest of this page is generated from crates/findings/src. -->\n";

fn entry(folder: &Path, code: Code) -> String {
    let file = folder.join("src").join(code.to_string().replace('-', "_")).with_extension("rs");
    let source = fs::read_to_string(file).unwrap();
    let comment = source.lines().map_while(|line| line.strip_prefix("//!"));
    let lines = Vec::from_iter(comment.map(|line| line.strip_prefix(' ').unwrap_or(line)));
    let text = lines.join("\n");
    for heading in ["**What it means.**", "**What to do.**", "**Rule.**"] {
        assert!(text.contains(heading), "{code} lacks {heading}");
    }
    format!("\n## {code}\n\n{text}\n")
}

#[test]
fn the_manual_has_each_findings_own_entry() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let path = folder.join("../../docs/findings.md");
    let page = fs::read_to_string(&path).unwrap();
    let mut codes = Code::ALL.to_vec();
    codes.sort_by_key(Code::to_string);
    let links = Vec::from_iter(codes.iter().map(|code| format!("[{code}](#{code})")));
    let entries = String::from_iter(codes.iter().map(|&code| entry(folder, code)));
    let (opening, _) = page.split_once(MARK).unwrap();
    let fresh = format!("{opening}{MARK}\n{}\n{entries}", links.join(",\n"));
    if std::env::var_os("TOKENTIME_UPDATE_DOCS").is_some() {
        fs::write(&path, fresh).unwrap();
    } else {
        assert!(
            page == fresh,
            "docs/findings.md is stale: run this test with TOKENTIME_UPDATE_DOCS=1"
        );
    }
}
