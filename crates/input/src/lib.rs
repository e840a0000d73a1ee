//! Reads text, JSON, CSV and Parquet files, in the many forms in which people save them.
//! What the contents mean is left to the caller.

mod budget;
mod compressed;
mod json;
mod parquet;
mod rows;
mod stream;
mod table;
mod tree;

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use tokentime_record::inputs;

pub use budget::Budget;
pub use json::{Piece, json_pieces, starts_like_json};
pub use rows::{InputError, Row, for_each_row, member};
pub use table::{Record, Table, column_key};
pub use tree::{NumberLists, Pruning};

const GZIP_SIGNATURE: [u8; 2] = [0x1f, 0x8b];
const BUFFER_BYTES: usize = 64 << 10;

/// Decompresses gzip, within a limit on how far it expands, and decodes by the byte-order mark if there is one.
pub fn open_text(path: &Path) -> io::Result<impl BufRead + Send + use<>> {
    open(path, DecodeReaderBytesBuilder::new().utf8_passthru(true))
}

/// The same for a log, which may hold half a character. What is not valid is replaced.
pub fn open_log(path: &Path) -> io::Result<impl BufRead + Send + use<>> {
    open(
        path,
        DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true),
    )
}

fn open(
    path: &Path,
    decoder: &mut DecodeReaderBytesBuilder,
) -> io::Result<impl BufRead + Send + use<>> {
    let mut file = BufReader::with_capacity(BUFFER_BYTES, inputs::open(path)?);
    let is_gzip = file.fill_buf()?.starts_with(&GZIP_SIGNATURE);
    let bytes: Box<dyn Read + Send> =
        if is_gzip { Box::new(compressed::Gzip::new(file)) } else { Box::new(file) };
    let text = decoder.strip_bom(true).build(bytes);
    Ok(BufReader::with_capacity(BUFFER_BYTES, text))
}
