//! The rows of a CSV file that holds a summary. Finding its header and separator is left to `Table`.

use std::cell::RefCell;

use tokentime_input::{Budget, Record, Table, column_key};

use crate::skipped::Skipped;

/// A header names its columns within this much of the file's start.
const HEADER_BYTES: usize = 64 << 10;
/// The digits between two thousands separators.
const GROUP_DIGITS: usize = 3;

pub(crate) struct Rows<'a> {
    /// Each column's name, as `column_key` gives it.
    pub(crate) columns: Vec<String>,
    table: Table<&'a [u8]>,
    last_line: u64,
}

impl<'a> Rows<'a> {
    /// `None` unless the text has a header with all of `names`.
    pub(crate) fn find(text: &'a str, names: &[&str]) -> Option<Self> {
        // Trying each separator on each line is slow, and most texts are no such table.
        let start = column_key(&text[..text.floor_char_boundary(HEADER_BYTES)]);
        if !names.iter().all(|name| start.contains(&column_key(name))) {
            return None;
        }
        let columns = RefCell::new(Vec::new());
        let is_header = |keys: &[String]| {
            columns.replace(keys.to_vec());
            names.iter().all(|name| keys.contains(&column_key(name)))
        };
        let table = Table::find(text.as_bytes(), is_header).ok()??;
        Some(Self { columns: columns.take(), table, last_line: 1 })
    }

    pub(crate) fn column(&self, name: &str) -> Option<usize> {
        self.table.column(&[name])
    }

    pub(crate) fn next(&mut self, skipped: &mut Skipped, budget: &Budget) -> Option<Record> {
        if budget.is_exhausted() {
            return None;
        }
        let row = self.table.row().unwrap_or_else(|error| {
            skipped.add(self.last_line + 1, &format!("the rest is not read: {error}"));
            None
        })?;
        self.last_line = row.line;
        Some(row)
    }
}

/// A number as a spreadsheet may have saved it. `None` for one like `1,234`, which has two readings.
pub(crate) fn decimal(cell: &str) -> Option<f64> {
    let cell = cell.trim().replace([' ', '\'', '’', '\u{a0}', '\u{202f}'], "");
    let plain = match (cell.rfind(','), cell.rfind('.')) {
        (None, _) => cell,
        (Some(comma), Some(point)) if comma < point => cell.replace(',', ""),
        (Some(comma), None) if could_end_thousands(&cell, comma) => return None,
        (Some(_), _) => cell.replace('.', "").replace(',', "."),
    };
    plain.parse().ok().filter(|number: &f64| number.is_finite())
}

fn could_end_thousands(cell: &str, comma: usize) -> bool {
    comma <= GROUP_DIGITS && cell.len() - comma - 1 == GROUP_DIGITS && !cell.starts_with('0')
}

#[test]
fn a_number_is_read_only_if_it_has_one_meaning() {
    let cases = [
        ("1234.5", Some(1234.5)),
        ("1,234.50", Some(1234.5)),
        ("1.234,50", Some(1234.5)),
        ("1 234,5", Some(1234.5)),
        ("0,125", Some(0.125)),
        ("1,234", None),
        ("1,234,567", None),
        ("inf", None),
        ("", None),
    ];
    for (cell, want) in cases {
        assert_eq!(decimal(cell), want, "{cell}");
    }
}
