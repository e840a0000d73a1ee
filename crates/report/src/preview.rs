//! What a run would send: the output of a dry run.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;
use tokentime_analysis::Distribution;
use tokentime_record::{Manifest, TextHash};

use crate::format::{counted, whole};
use crate::page::Page;
use crate::text::manifest;
use crate::{Format, describe_extent, number};

/// Of the first body: enough to show its fields and the start of its prompt.
const SHOWN_CHARACTERS: usize = 600;

#[derive(Serialize)]
pub struct Preview {
    pub schema: u32,
    pub run: Manifest,
    /// The body of the first request, without its secrets.
    pub first_body: Value,
    /// The run's first requests, or all of them in a short run.
    pub requests: Vec<Planned>,
}

#[derive(Serialize)]
pub struct Planned {
    pub index: u64,
    /// Absent in a closed loop, where it depends on the server.
    pub due_ms: Option<f64>,
    pub input_tokens: u32,
    pub output_tokens: Option<u32>,
    pub shared_tokens: Option<u32>,
    pub turns: usize,
    pub prompt_hash: TextHash,
    /// Set if every turn of a session is listed. `index` is then the session's.
    pub turn: Option<u16>,
    pub subagent: Option<u16>,
    /// Since the last of the turns that it waits for.
    pub pause_ms: Option<f64>,
}

impl Preview {
    pub fn write(&self, format: Format, out: &mut dyn Write) -> io::Result<()> {
        match format {
            Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(self)?),
            Format::Jsonl => self
                .requests
                .iter()
                .try_for_each(|request| writeln!(out, "{}", serde_json::to_string(request)?)),
            Format::Csv => {
                let mut table = csv::Writer::from_writer(out);
                self.requests.iter().try_for_each(|request| table.serialize(request))?;
                table.flush()
            }
            _ => out.write_all(self.text().as_bytes()),
        }
    }

    fn text(&self) -> String {
        let mut page = Page::default();
        page.field("Dry run", "No generation request was sent, and nothing was stored.");
        manifest(&self.run, &mut page);
        let last = self
            .requests
            .iter()
            .rev()
            .find_map(|request| request.due_ms)
            .map(|ms| format!(", due over {} s", number(ms / 1e3)));
        let shown = counted(self.requests.len() as u64, "request");
        page.field(
            "Bound",
            &format!(
                "{}; below are the first {shown}{}",
                describe_extent(&self.run.workload),
                last.unwrap_or_default()
            ),
        );
        self.token_table(&mut page);
        let body = self.first_body.to_string();
        let more = if body.chars().count() > SHOWN_CHARACTERS { "…" } else { "" };
        if !self.first_body.is_null() {
            page.field("First body", &format!("{body:.SHOWN_CHARACTERS$}{more}"));
        }
        for note in &self.run.notes {
            page.hanging("Note: ", note);
        }
        page.text()
    }

    fn token_table(&self, page: &mut Page) {
        let row = |(name, of): (&str, fn(&Planned) -> Option<u32>)| {
            let all = Distribution::of(self.requests.iter().filter_map(of).map(f64::from))?;
            let figures = [
                all.mean * all.count as f64,
                all.mean,
                all.min,
                all.p50,
                all.p90,
                all.p99,
                all.max,
            ];
            Some([name.to_owned()].into_iter().chain(figures.map(whole)).collect())
        };
        let kinds: [(_, fn(&Planned) -> _); 3] = [
            ("Input", |one| Some(one.input_tokens)),
            ("Output", |one| one.output_tokens),
            ("Shared", |one| one.shared_tokens),
        ];
        let header = ["Tokens", "total", "mean", "min", "p50", "p90", "p99", "max"];
        page.table(header, kinds.into_iter().filter_map(row));
    }
}
