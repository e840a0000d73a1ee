//! Reads Mooncake's, Azure's and BurstGPT's traces, and our own runs.

use std::path::Path;

use serde_json::Value;
use tokentime_input::{Row, for_each_row, member};
use tokentime_record::{Lengths, Nanos, Run, RunTime, names_a_run};

use super::{Call, Trace, TraceError, dates};

const MAX_CALLS: usize = 10_000_000;
/// The names of the input's and the output's length, and the nanoseconds in a unit of a plain time.
const LAYOUTS: [(&str, &str, Option<f64>); 3] = [
    ("input_length", "output_length", Some(1e6)),
    ("ContextTokens", "GeneratedTokens", None),
    ("Request tokens", "Response tokens", Some(1e9)),
];
const KNOWN: &str = "a trace has a timestamp, with input_length and output_length (Mooncake), ContextTokens and GeneratedTokens (Azure), or Request tokens and Response tokens (BurstGPT)";

/// Each call's time counts from the earliest. Those after `until` may be left out.
pub(super) fn calls(path: &Path, until: Nanos) -> Result<Trace, TraceError> {
    if names_a_run(path) {
        return of_run(&Run::open(path)?);
    }
    let mut reader = Reader { rows: Vec::new(), earliest: [Some(i64::MAX); 2], until, empty: 0 };
    for_each_row(path, &["timestamp"], |row| reader.add(&row))?;
    reader.finish().map_err(|cause| TraceError::Unusable { path: path.into(), cause })
}

fn of_run(run: &Run) -> Result<Trace, TraceError> {
    let (mut found, mut empty) = (Vec::new(), 0);
    run.for_each(|request| {
        let lengths = request
            .asked_input_tokens
            .or(request.input_tokens)
            .zip(request.asked_output_tokens.or(request.output_tokens));
        match lengths.filter(|&(input, _)| input > 0) {
            _ if request.warmup => {}
            Some((input, output)) => found.push((request.due, request.index, input, output.max(1))),
            None => empty += 1,
        }
    })?;
    found.sort_unstable();
    let call = |&(due, _, input, output): &(RunTime, _, _, _)| Call {
        at: due.past(found[0].0),
        input,
        output,
        blocks: Box::default(),
    };
    Ok(Trace { calls: found.iter().map(call).collect(), empty })
}

/// Until the whole file is read, a date such as 01/02/2024 has two readings.
struct Reader {
    rows: Vec<([i64; 2], Call)>,
    /// By each reading; `None` once a date has ruled it out.
    earliest: [Option<i64>; 2],
    until: Nanos,
    empty: u64,
}

impl Reader {
    fn add(&mut self, row: &Row) -> Result<(), String> {
        let has = |name: &str| member(&row.value, &[name]);
        let &(input, output, unit) = LAYOUTS
            .iter()
            .find(|(input, output, _)| has(input).or(has(output)).is_some())
            .ok_or(KNOWN)?;
        let length = |name: &str| {
            let given = has(name).ok_or(format!("{name} is missing"))?;
            let tokens =
                row.whole(given).filter(|tokens| (0..=Lengths::MAX.into()).contains(tokens));
            tokens.map(|tokens| tokens as u32).ok_or(format!(
                "{name} must be a plain whole number up to 4 million, not {:.40}",
                given.to_string()
            ))
        };
        let (input, output) = (length(input)?, length(output)?);
        let times = readings(row, has("timestamp").ok_or("its timestamp is missing")?, unit)?;
        self.earliest = [0, 1].map(|reading| Some(self.earliest[reading]?.min(times[reading]?)));
        let is_wanted = |reading: usize| {
            Some(times[reading]?.abs_diff(self.earliest[reading]?) < self.until.get())
        };
        match [0, 1].map(is_wanted) {
            [None, None] => return Err("its date has day and month the other way round from an earlier one; write dates as 2024-01-31".into()),
            _ if input == 0 || output == 0 => self.empty += 1,
            _ if self.rows.len() == MAX_CALLS => return Err("the trace passes the limit of 10 million requests; give --trace-window an earlier end".into()),
            wanted if wanted.contains(&Some(true)) => {
                let call = Call { at: Nanos::ZERO, input, output, blocks: blocks(has("hash_ids"))? };
                self.rows.push((times.map(Option::unwrap_or_default), call));
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(self) -> Result<Trace, String> {
        let earliest = self.earliest;
        let call = |(times, call): ([i64; 2], Call)| match [0, 1]
            .map(|reading| Some(times[reading].abs_diff(earliest[reading]?)))
        {
            [Some(one), Some(other)] if one != other => {
                Err("its dates could have the day or the month first; write them as 2024-01-31"
                    .to_owned())
            }
            [one, other] => Ok(Call { at: Nanos::new(one.or(other).unwrap_or(0)), ..call }),
        };
        Ok(Trace {
            calls: self.rows.into_iter().map(call).collect::<Result<_, _>>()?,
            empty: self.empty,
        })
    }
}

fn readings(row: &Row, time: &Value, unit: Option<f64>) -> Result<[Option<i64>; 2], String> {
    let plain = row
        .number(time)
        .zip(unit)
        .map(|(count, unit)| count * unit)
        .filter(|nanos| (0.0..9e18).contains(nanos));
    let times = plain.map_or_else(
        || time.as_str().map(dates::readings).unwrap_or_default(),
        |nanos| [Some(nanos.round() as i64); 2],
    );
    let wanted = if unit.is_some() { "a plain number or a date" } else { "a date" };
    match times {
        [None, None] => Err(format!(
            "its timestamp {:.40} is not {wanted} with seconds, such as 2024-01-31 18:15:46.5",
            time.to_string()
        )),
        _ => Ok(times),
    }
}

fn blocks(ids: Option<&Value>) -> Result<Box<[u32]>, String> {
    let parsed = match ids {
        None => Ok(Box::default()),
        Some(Value::String(text)) => serde_json::from_str(text),
        Some(list) => serde_json::from_value(list.clone()),
    };
    parsed.map_err(|_| "hash_ids must be a list of whole numbers".into())
}
