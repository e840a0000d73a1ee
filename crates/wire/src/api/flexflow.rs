//! The `/generate/` of FlexFlow's example server. It takes no options, streams nothing and counts nothing.

use serde_json::{Map, json};

use super::{Dialect, Framing, Takes};
use crate::chunk::{Chunk, keep};
use crate::json::{Cursor, JsonResult};

pub(super) const DIALECT: Dialect = Dialect {
    path: "generate/",
    is_versioned: false,
    framing: Framing::None,
    takes: Takes::TextOnly,
    limit: None,
    options_object: None,
    has_model: false,
    fields: &[],
    prompt: |input| json!({"prompt": input.text}),
    translate: Map::clear,
    read,
};

fn read<'a>(chunk: &mut Chunk<'a>, text: &'a str) -> JsonResult {
    Cursor::document(text, |key, cursor| match key {
        "response" => keep(&mut chunk.choice.get_or_insert_default().answer, cursor),
        _ => cursor.skip(),
    })
}
