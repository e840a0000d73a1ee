//! The lists in a result of `vllm bench serve`, which have an item for each request. Those of a large
//! run would not fit in memory, so each is written as it is made.

use std::io::{self, Write};

use serde_json::{Value, json};
use tokentime_record::{Nanos, Request, RunTime};

use crate::measured::{Measured, MeasuredRequest};

/// Writes `result`, which is what `vllm_result` gave, with the lists of `run`.
pub fn write_vllm_result(
    run: &Measured,
    result: &Value,
    detailed: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let figures = result.to_string();
    out.write_all(figures.strip_suffix('}').unwrap_or_default().as_bytes())?;
    if !run.requests.is_empty() {
        let mut lists = Lists { run, out };
        lists.of_spans("latencies", |timed| timed.row.e2e())?;
        lists.of_spans("queue_times", |timed| timed.row.client_wait())?;
        if detailed {
            lists.add_details()?;
        }
    }
    out.write_all(b"}")
}

struct Lists<'a> {
    run: &'a Measured<'a>,
    out: &'a mut dyn Write,
}

impl Lists<'_> {
    fn add_details(&mut self) -> io::Result<()> {
        let (mut has_text, mut has_server_times) = (false, false);
        self.of_records("input_lens", |request| {
            has_text |= request.reply.is_some();
            has_server_times |= request.server.queue.or(request.server.prefill).is_some();
            json!(request.input_tokens).to_string()
        })?;
        self.of_rows("output_lens", |timed| {
            json!(if timed.is_ok() { timed.row.output_tokens } else { Some(0) })
        })?;
        self.of_spans("ttfts", |timed| timed.row.ttft())?;
        self.of_records("itls", |request| {
            let seconds = Vec::from_iter(request.gaps.iter().map(|&gap| Nanos::new(gap).secs()));
            serde_json::to_string(&seconds).unwrap_or_default()
        })?;
        self.of_spans("start_times", |timed| {
            timed.row.sent.filter(|_| timed.row.has_start)?.since(RunTime::START)
        })?;
        match has_text {
            true => {
                self.of_records("generated_texts", |request| json!(request.reply).to_string())?
            }
            false => self.of_rows("generated_texts", |_| Value::Null)?,
        }
        self.of_rows("errors", |timed| match &timed.row.error {
            Some(failure) => failure.message.as_str().into(),
            None if timed.is_ok() => "".into(),
            None => json!(timed.row.status),
        })?;
        if has_server_times {
            let seconds = |span: Option<Nanos>| json!(span.map(Nanos::secs)).to_string();
            self.of_records("server_queue_times", |request| seconds(request.server.queue))?;
            self.of_records("server_ttfts", |request| seconds(request.server.prefill))?;
        }
        Ok(())
    }

    fn of_spans(&mut self, key: &str, of: fn(&MeasuredRequest) -> Option<Nanos>) -> io::Result<()> {
        self.of_rows(key, |timed| of(timed).map(Nanos::secs).into())
    }

    fn of_rows(&mut self, key: &str, of: impl Fn(&MeasuredRequest) -> Value) -> io::Result<()> {
        let run = self.run;
        self.list(key, |add| run.requests.iter().try_for_each(|timed| add(of(timed).to_string())))
    }

    /// `of` gives the JSON of a request's item. Each such list reads the run once more.
    fn of_records(&mut self, key: &str, of: impl FnMut(&Request) -> String) -> io::Result<()> {
        let run = self.run;
        self.list(key, |add| run.for_each_record(of, add))
    }

    fn list(
        &mut self,
        key: &str,
        fill: impl FnOnce(&mut dyn FnMut(String) -> io::Result<()>) -> io::Result<()>,
    ) -> io::Result<()> {
        write!(self.out, ",\"{key}\":[")?;
        let mut separator = "";
        fill(&mut |item| write!(self.out, "{}{item}", std::mem::replace(&mut separator, ",")))?;
        self.out.write_all(b"]")
    }
}
