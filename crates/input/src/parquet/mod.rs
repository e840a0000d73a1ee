//! The rows of a Parquet file. Its library allocates what a page's header asks for, so the headers
//! are checked first.

mod page;

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::Value;

use crate::compressed::check_expansion;
use crate::rows::RowError;
use page::PageHeader;

/// Each column holds its dictionary and one page. Writers aim at 1 MiB for each.
const MAX_HELD_BYTES: u64 = 384 << 20;
/// What the library keeps for each entry of a dictionary.
const DICTIONARY_ENTRY_BYTES: u64 = 32;
/// A value takes some 150 bytes on its way to JSON.
const MAX_ROW_VALUES: u64 = 2_000_000;

pub(crate) fn for_each(
    path: &Path,
    visit: &mut dyn FnMut(u64, Value) -> Result<(), RowError>,
) -> Result<(), RowError> {
    let reader = catch_panic(|| SerializedFileReader::new(tokentime_record::inputs::open(path)?))?;
    catch_panic(|| Ok(check_sizes(path, reader.metadata())))??;
    // A batch keeps alive every page that its values came from.
    let mut rows = reader.into_iter().with_batch_size(1);
    for number in 1.. {
        let Some(row) = catch_panic(|| rows.next().transpose())? else { break };
        visit(number, row.to_json_value())?;
    }
    Ok(())
}

/// The library panics on some damaged files, and on types that it does not know.
fn catch_panic<T>(read: impl FnOnce() -> parquet::errors::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(read))
        .map_err(|_| {
            io::Error::other("it is damaged, or has a Parquet type that is not supported")
        })?
        .map_err(io::Error::other)
}

#[derive(Default)]
struct Sizes {
    dictionary: u64,
    largest_page: u64,
    expanded: u64,
    values: u64,
}

fn check_sizes(path: &Path, metadata: &ParquetMetaData) -> io::Result<()> {
    let mut file = BufReader::new(tokentime_record::inputs::open(path)?);
    let file_bytes = file.get_ref().metadata()?.len();
    let mut expanded = 0;
    for group in metadata.row_groups().iter().filter(|group| group.num_rows() > 0) {
        let mut held_bytes = 0;
        let mut values = 0;
        for column in group.columns() {
            let sizes = column_sizes(&mut file, column)?;
            held_bytes += sizes.dictionary + sizes.largest_page;
            values += sizes.values;
            expanded += sizes.expanded;
        }
        check_expansion(file_bytes, expanded)?;
        if held_bytes > MAX_HELD_BYTES {
            return Err(io::Error::other(
                "its pages pass the limit of 384 MiB at a time; save it with smaller row groups, or with only the columns that are needed",
            ));
        }
        if values / group.num_rows() as u64 > MAX_ROW_VALUES {
            return Err(io::Error::other("its rows pass the limit of 2 million values each"));
        }
    }
    Ok(())
}

fn column_sizes(file: &mut BufReader<File>, column: &ColumnChunkMetaData) -> io::Result<Sizes> {
    let (start, length) = column.byte_range();
    let mut at = start;
    let mut sizes = Sizes::default();
    while at - start < length {
        file.seek(SeekFrom::Start(at))?;
        let page = PageHeader::read(file)?;
        let bytes = page.expanded.max(page.compressed);
        if page.is_dictionary {
            sizes.dictionary += bytes + page.values * DICTIONARY_ENTRY_BYTES;
        } else {
            sizes.largest_page = sizes.largest_page.max(bytes);
            sizes.values += page.values;
        }
        sizes.expanded += bytes;
        at = file.stream_position()? + page.compressed;
    }
    Ok(sizes)
}

#[test]
fn rows_are_read_unless_they_hold_too_many_values() {
    use parquet::data_type::Int32Type;
    use parquet::file::writer::SerializedFileWriter;
    use parquet::schema::parser::parse_message_type;

    for (length, want) in [(2, r#"{"ids":[7,7]}"#), (2_000_001, "2 million values")] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let schema = parse_message_type("message m { repeated int32 ids; }").unwrap();
        let mut writer =
            SerializedFileWriter::new(file.as_file(), schema.into(), Default::default()).unwrap();
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        let (defined, mut repeats) = (vec![1; length], vec![1; length]);
        repeats[0] = 0;
        let ids = column.typed::<Int32Type>();
        ids.write_batch(&vec![7; length], Some(&defined), Some(&repeats)).unwrap();
        column.close().unwrap();
        group.close().unwrap();
        writer.close().unwrap();

        let mut got = String::new();
        let read = crate::for_each_row(file.path(), &[], |row| {
            got = row.value.to_string();
            Ok(())
        });
        let got = read.map_or_else(|error| error.to_string(), |()| got);
        assert!(got.contains(want), "{got:.200}");
    }
}
