//! Reports on another tool's file that has only a summary.

use tokentime_record::{Manifest, Origin, Run, Stated, Statistics};
use tokentime_report::{Format, Layout, write};
use tokentime_summary::{Analysis, analyse};

fn imported(tpot_ms: Option<f64>, came_whole: bool) -> Run {
    let mean = |ms: f64| Statistics { mean: Some(ms), ..Statistics::default() };
    let stated = Stated {
        ok: Some(200),
        ttft_ms: Some(mean(600.0)),
        tpot_ms: tpot_ms.map(mean),
        ..Stated::default()
    };
    let mut run = Run::new(Manifest::default(), Vec::new(), Vec::new());
    run.origin = Some(Origin { stated, came_whole, ..Origin::default() });
    run
}

fn report(run: &Run, analysis: &Analysis, format: Format) -> String {
    let mut out = Vec::new();
    write(
        std::slice::from_ref(run),
        std::slice::from_ref(analysis),
        format,
        Layout::default(),
        &mut out,
    )
    .unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn the_table_says_why_it_has_no_tpot() {
    for (run, want) in [
        (imported(None, false), "not in the file"),
        (imported(Some(0.001), true), "left out: buffered stream"),
    ] {
        let text = report(&run, &analyse(&run).unwrap(), Format::Text);
        assert!(
            text.lines().any(|line| line.starts_with("TPOT") && line.ends_with(want)),
            "{text}"
        );
    }
}

#[test]
fn the_page_shows_a_command_only_if_it_is_given_one() {
    let run = imported(None, false);
    let mut analysis = analyse(&run).unwrap();
    assert!(!report(&run, &analysis, Format::Html).contains("To repeat it"));
    analysis.summary.repeat_command = Some("repeat <this>".into());
    assert!(report(&run, &analysis, Format::Html).contains("<code>repeat &lt;this&gt;</code>"));
}
