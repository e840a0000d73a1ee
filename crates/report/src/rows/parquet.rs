//! The table of requests as a Parquet file.

use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;
use tokentime_summary::Analysis;

use super::columns::{COLUMNS, Column, Line, lines};

/// Bounds the memory that one column's values take while they are encoded.
const ROWS_PER_GROUP: usize = 100_000;

pub(crate) fn write_parquet(runs: &[Analysis], out: &mut dyn Write) -> io::Result<()> {
    out.write_all(&encode(runs).map_err(io::Error::other)?)
}

fn encode(runs: &[Analysis]) -> Result<Vec<u8>> {
    let field = |(name, column): &(&str, Column)| match column {
        Column::Count(_) => format!("optional int64 {name};"),
        Column::Number(_) => format!("optional double {name};"),
        Column::Text(_) => format!("optional binary {name} (STRING);"),
        Column::Flag(_) => format!("optional boolean {name};"),
    };
    let schema = parse_message_type(&format!(
        "message requests {{{}}}",
        String::from_iter(COLUMNS.iter().map(field))
    ))?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties))?;
    for lines in Vec::from_iter(lines(runs)).chunks(ROWS_PER_GROUP) {
        let mut group = file.next_row_group()?;
        for (_, column) in COLUMNS {
            let Some(writer) = group.next_column()? else { break };
            match *column {
                Column::Count(of) => {
                    fill::<Int64Type>(writer, lines, |line| Some(of(line)? as i64))
                }
                Column::Number(of) => fill::<DoubleType>(writer, lines, of),
                Column::Text(of) => {
                    fill::<ByteArrayType>(writer, lines, |line| Some(of(line)?.into_bytes().into()))
                }
                Column::Flag(of) => fill::<BoolType>(writer, lines, of),
            }?;
        }
        group.close()?;
    }
    file.into_inner()
}

fn fill<D: DataType>(
    mut column: SerializedColumnWriter,
    lines: &[Line],
    of: impl Fn(&Line) -> Option<D::T>,
) -> Result<()> {
    let cells: Vec<Option<D::T>> = lines.iter().map(of).collect();
    let is_present: Vec<i16> = cells.iter().map(|cell| cell.is_some().into()).collect();
    column.typed::<D>().write_batch(
        &Vec::from_iter(cells.into_iter().flatten()),
        Some(&is_present),
        None,
    )?;
    column.close()
}
