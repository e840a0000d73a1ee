//! Reads the rows of a trace file into requests, within limits on what is kept.

use std::ops::Range;
use std::path::Path;

use serde_json::Value;
use tokentime_input::{InputError, Row, for_each_row};
use tokentime_record::{Lengths, Nanos, TimeUnit, TraceFormat};

use super::blocks::BlockSizes;
use super::columns::{Column, Columns, Layout, TIME_COLUMNS};
use super::links::Link;
use super::logged::Logged;
use super::{Trace, TraceError, TraceOptions, TraceRequest, TraceSetting, dates, unit, weka};
use crate::unused_fields::FieldCounts;

/// 320 MB while the file is read.
const MAX_REQUESTS: usize = 10_000_000;
/// 100 MB, and three times that to remember which prefixes have been sent.
const MAX_BLOCK_IDS: usize = 25_000_000;
const MAX_LOGGED_BYTES: usize = 1 << 30;
/// Times are read in this unit until the whole file has shown theirs.
const PROVISIONAL_UNIT: TimeUnit = TimeUnit::Milliseconds;
/// Just below what an `i64` holds.
const MAX_NANOS: f64 = 9e18;
const SHORTEN_WINDOW: &str = "replay a window with an earlier end";

/// Each request's time counts from the earliest. Those after `until` may be left out.
/// `None` if the file is a Weka trace, whose sessions have then gone to `agents`.
pub(super) fn read(
    path: &Path,
    until: Nanos,
    options: &TraceOptions,
    agents: &mut weka::Reader,
) -> Result<Option<Trace>, TraceError> {
    let mut reader: Option<Reader> = None;
    let mut is_weka = false;
    let mut missing_setting = None;
    let header = options.time_column.as_deref().map_or(TIME_COLUMNS.to_vec(), |name| vec![name]);
    let result = for_each_row(path, &header, |row| {
        if !options.filters.iter().all(|filter| filter.keeps(&row)) {
            return Ok(());
        }
        if let Some(reader) = &mut reader {
            return reader.add(&row);
        }
        is_weka |= weka::is_session(&row);
        if is_weka {
            return agents.add(&row);
        }
        match Reader::new(&row, until, options) {
            Ok(first) => reader.insert(first).add(&row),
            Err((setting, cause)) => {
                missing_setting = Some(setting);
                Err(cause)
            }
        }
    });
    if let Err(error) = result {
        let has_no_header = matches!(error, InputError::NoHeader { .. });
        return Err(match missing_setting.or(has_no_header.then_some(TraceSetting::Columns)) {
            Some(setting) => TraceError::Unclear { cause: error.to_string(), setting },
            None => error.into(),
        });
    }
    if is_weka {
        return Ok(None);
    }
    let cause =
        if options.filters.is_empty() { "it has no rows" } else { "no row passes ‹filter›" };
    let no_rows = || TraceError::Unusable { path: path.into(), cause: cause.into() };
    reader.ok_or_else(no_rows)?.finish(path, options).map(Some)
}

enum TimeFormat {
    Dates,
    Known(unit::Decision),
    Undecided,
}

struct PendingRequest {
    /// With the day first and with the month first. Only the whole file shows which 01/02/2024 means.
    times: [i64; 2],
    input: u32,
    output: u32,
    block_ids: Range<u32>,
}

struct Reader {
    columns: Columns,
    time_format: TimeFormat,
    until: Nanos,
    rows: Vec<PendingRequest>,
    block_ids: Vec<u32>,
    /// One for each of `rows`, if the file has the columns.
    links: Option<Vec<Link>>,
    /// The earliest time in each order of day and month. `None` once a date has ruled that order out.
    earliest: [Option<i64>; 2],
    logged: Vec<Logged>,
    logged_bytes: usize,
    has_fractions: bool,
    block_sizes: BlockSizes,
    empty: u64,
    left_out: FieldCounts,
}

impl Reader {
    fn new(
        first: &Row,
        until: Nanos,
        options: &TraceOptions,
    ) -> Result<Self, (TraceSetting, String)> {
        let columns =
            Columns::find(&first.value, options).map_err(|cause| (TraceSetting::Columns, cause))?;
        let time = columns.time.get(&first.value).and_then(|time| first.number(time));
        let given = options.time_unit.map(|unit| (unit, "as given"));
        let inferred = time.and_then(|time| unit::from_first_row(&first.value, time, &columns));
        let time_format = match (time, given.or(inferred)) {
            (None, _) => TimeFormat::Dates,
            (_, Some(decision)) => TimeFormat::Known(decision),
            _ if columns.layout == Some(Layout::Mooncake) => TimeFormat::Undecided,
            _ => {
                let name = &columns.time.name;
                let cause = format!("its {name} is a number, and nothing shows its unit");
                return Err((TraceSetting::TimeUnit, cause));
            }
        };
        let has_prompts = columns.prompt.is_some();
        Ok(Self {
            columns,
            time_format,
            until,
            rows: Vec::new(),
            block_ids: Vec::new(),
            links: (Link::is_in(first) && !has_prompts).then(Vec::new),
            earliest: [Some(i64::MAX); 2],
            logged: Vec::new(),
            logged_bytes: 0,
            has_fractions: false,
            block_sizes: BlockSizes::new(options.block_size),
            empty: 0,
            left_out: FieldCounts::default(),
        })
    }

    fn add(&mut self, row: &Row) -> Result<(), String> {
        let logged = self.columns.prompt.as_ref().map(|column| Logged::of(&row.value, column));
        // A log has no counts for a request that failed.
        let length = |column: &Column| {
            if logged.is_some() && column.get(&row.value).is_none() {
                Ok(0)
            } else {
                length(row, column)
            }
        };
        let estimate = logged.as_ref().map(|own| own.as_ref().map_or(0, |(_, tokens)| *tokens));
        let input = self
            .columns
            .input
            .as_ref()
            .filter(|_| estimate != Some(0))
            .map_or(Ok(estimate.unwrap_or(0)), length)?;
        let output = length(&self.columns.output)?;
        let times = self.interpretations(row)?;
        self.earliest = [0, 1].map(|order| Some(self.earliest[order]?.min(times[order]?)));
        let is_wanted = [0, 1]
            .map(|order| Some(times[order]?.abs_diff(self.earliest[order]?) < self.until.get()));
        if is_wanted == [None, None] {
            return Err("its date has day and month the other way round from an earlier one; write dates as 2024-01-31".into());
        }
        if input == 0 || output == 0 {
            self.empty += 1;
            return Ok(());
        }
        // Rows outside the window are evidence too, so that every window reads the file alike.
        let ids = block_ids(row, self.columns.block_ids.get(&row.value))?;
        if !ids.is_empty() {
            self.block_sizes.add(input, ids.len() as u32);
        }
        for name in self.columns.unused(&row.value) {
            self.left_out.add(name);
        }
        if is_wanted.contains(&Some(true)) {
            self.keep(times.map(Option::unwrap_or_default), input, output, &ids)?;
            if let Some((prompt, _)) = logged.flatten() {
                self.logged_bytes += prompt.0.len();
                if self.logged_bytes > MAX_LOGGED_BYTES {
                    return Err(format!("its prompts pass the limit of 1 GiB; {SHORTEN_WINDOW}"));
                }
                self.logged.push(prompt);
            }
            if let Some(links) = &mut self.links {
                links.push(Link::of(row));
            }
        }
        Ok(())
    }

    fn keep(
        &mut self,
        times: [i64; 2],
        input: u32,
        output: u32,
        ids: &[u32],
    ) -> Result<(), String> {
        let kept = self.rows.len();
        let first_id = self.block_ids.len();
        if kept == MAX_REQUESTS {
            return Err(format!(
                "the trace passes the limit of 10 million requests; {SHORTEN_WINDOW}"
            ));
        }
        if first_id + ids.len() > MAX_BLOCK_IDS {
            return Err(format!(
                "the trace passes the limit of 25 million hash_ids; {SHORTEN_WINDOW}"
            ));
        }
        if kept == self.rows.capacity() {
            // Plain doubling would reserve far more than the limit allows.
            self.rows.reserve_exact(kept.clamp(1, MAX_REQUESTS - kept));
        }
        self.block_ids.extend(ids);
        let block_ids = first_id as u32..self.block_ids.len() as u32;
        self.rows.push(PendingRequest { times, input, output, block_ids });
        Ok(())
    }

    fn interpretations(&mut self, row: &Row) -> Result<[Option<i64>; 2], String> {
        let time = self.columns.time.require(&row.value)?;
        let refusal = |wanted: &str| {
            format!("its {} {:.40} is not {wanted}", self.columns.time.name, time.to_string())
        };
        let unit = match self.time_format {
            TimeFormat::Known((unit, _)) => unit,
            TimeFormat::Undecided => PROVISIONAL_UNIT,
            TimeFormat::Dates => {
                let is_first = self.earliest == [Some(i64::MAX); 2];
                let kinds = if is_first { "a number, or a date" } else { "a date" };
                return match time.as_str().map(dates::interpretations).unwrap_or_default() {
                    [None, None] => Err(refusal(&format!(
                        "{kinds} with seconds, such as 2024-01-31 18:15:46.5"
                    ))),
                    times => Ok(times),
                };
            }
        };
        let count =
            row.number(time).filter(|count| (0.0..MAX_NANOS).contains(&(count * unit.nanos())));
        let count = count.ok_or_else(|| refusal("a plain number from zero up"))?;
        self.has_fractions |= count.fract() != 0.0;
        Ok([Some((count * unit.nanos()).round() as i64); 2])
    }

    /// The unit, if the times are numbers, and what the times that were read must be multiplied by.
    fn final_unit(&self, path: &Path) -> Result<(Option<unit::Decision>, u64), TraceError> {
        Ok(match self.time_format {
            TimeFormat::Dates => (None, 1),
            TimeFormat::Known(decision) => (Some(decision), 1),
            TimeFormat::Undecided => {
                let decision = unit::from_whole_trace(self.has_fractions, self.block_sizes.best());
                let decision = decision.ok_or_else(|| TraceError::Unclear {
                    cause: format!(
                        "{}: its times could be milliseconds, as Mooncake's are, or seconds",
                        path.display()
                    ),
                    setting: TraceSetting::TimeUnit,
                })?;
                (Some(decision), (decision.0.nanos() / PROVISIONAL_UNIT.nanos()) as u64)
            }
        })
    }

    fn finish(self, path: &Path, options: &TraceOptions) -> Result<Trace, TraceError> {
        let (unit, scale) = self.final_unit(path)?;
        let blocks = self.block_sizes.decide().map_err(|cause| TraceError::Unclear {
            cause: format!("{}: {cause}", path.display()),
            setting: TraceSetting::BlockSize,
        })?;
        let earliest = self.earliest;
        let request = |(PendingRequest { times, input, output, block_ids }, row)| {
            let offsets = [0, 1].map(|order| Some(times[order].abs_diff(earliest[order]?)));
            let offset = match offsets {
                [Some(one), Some(other)] if one != other => return None,
                [one, other] => one.or(other).unwrap_or(0),
            };
            let at = Nanos::new(offset.saturating_mul(scale).min(i64::MAX as u64));
            Some(TraceRequest { at, input, output, block_ids, row })
        };
        let requests = self.rows.into_iter().zip(0..).map(request).collect::<Option<_>>();
        let requests = requests.ok_or_else(|| TraceError::Unusable {
            path: path.into(),
            cause: "its dates could have the day or the month first; write them as 2024-01-31"
                .into(),
        })?;
        let (block_size, block_size_evidence) = blocks.unzip();
        let format = TraceFormat {
            time_column: Some(self.columns.time.name),
            input_column: self.columns.input.map(|column| column.name),
            prompt_column: self.columns.prompt,
            output_column: Some(self.columns.output.name),
            time_unit: unit.map(|(unit, _)| unit),
            time_unit_evidence: unit.map(|(_, evidence)| evidence.into()),
            block_size,
            block_size_evidence,
            left_out: self.left_out.without_labels(),
        };
        Ok(Trace {
            requests,
            block_ids: self.block_ids,
            links: self.links.unwrap_or_default(),
            logged: self.logged.into(),
            counts_template: false,
            empty: self.empty,
            format,
            options: options.clone(),
        })
    }
}

fn length(row: &Row, column: &Column) -> Result<u32, String> {
    tokens(row, &column.name, column.require(&row.value)?)
}

pub(super) fn tokens(row: &Row, name: &str, given: &Value) -> Result<u32, String> {
    let tokens = row.integer(given).filter(|tokens| (0..=Lengths::MAX.into()).contains(tokens));
    tokens.map(|tokens| tokens as u32).ok_or_else(|| {
        let given = given.to_string();
        format!("{name} must be a plain whole number up to 4 million, not {given:.40}")
    })
}

pub(super) fn block_ids(row: &Row, given: Option<&Value>) -> Result<Vec<u32>, String> {
    let ids = match given {
        None => Some(Vec::new()),
        Some(Value::String(text)) => serde_json::from_str(text).ok(),
        Some(Value::Array(ids)) => ids.iter().map(|id| row.integer(id)?.try_into().ok()).collect(),
        Some(_) => None,
    };
    ids.ok_or_else(|| format!("hash_ids must be a list of whole numbers from 0 to {}", u32::MAX))
}
