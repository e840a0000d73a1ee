//! The `/generate/` of FlexFlow's example server. It takes no options, streams nothing and counts nothing.
//!
//! It decodes the prompt and the output together, and answers with what follows their first newline.

use serde_json::{Map, json};

use super::{Dialect, Framing, Takes};
use crate::chunk::{Chunk, Echo, keep, set};
use crate::json::{Cursor, JsonResult, Raw};
use crate::json_text::unescaped;

pub(super) const DIALECT: Dialect = Dialect {
    path: "generate/",
    is_versioned: false,
    framing: Framing::None,
    takes: Takes::TextOnly,
    limit: None,
    options_object: None,
    has_model: false,
    fields: &[],
    prompt: |input| json!({"prompt": with_newline(input.text)}),
    translate: Map::clear,
    read,
};

/// Some of the prompt must follow its first newline. Then the server cuts nothing off the output,
/// and the reply shows where that starts.
fn with_newline(prompt: &str) -> String {
    match prompt.split_once('\n') {
        Some((_, rest)) if !rest.trim().is_empty() => prompt.into(),
        _ => format!("\n{prompt}"),
    }
}

fn read<'a>(chunk: &mut Chunk<'a>, text: &'a str) -> JsonResult {
    let mut prompt = None;
    let mut response = Raw::default();
    Cursor::document(text, |key, cursor| match key {
        "prompt" => set(&mut prompt, cursor, Raw::string_content),
        "response" => keep(&mut response, cursor),
        _ => cursor.skip(),
    })?;
    if let Some(escaped) = response.string_content() {
        let start = prompt.and_then(|prompt| output_start(&unescaped(prompt), &unescaped(escaped)));
        chunk.echo = start.map_or(Echo::Inseparable, Echo::Prompt);
        chunk.choice.get_or_insert_default().answer = response;
    }
    Ok(())
}

/// Where the prompt ends in `response`, which may stop before that. `None` if it has other text.
fn output_start(prompt: &str, response: &str) -> Option<usize> {
    let repeated = prompt.split_once('\n').map_or(prompt, |(_, rest)| rest);
    if response.starts_with(repeated) {
        return Some(repeated.len());
    }
    // A tokenizer may change white space.
    let mut rest = response;
    for character in repeated.chars().filter(|character| !character.is_whitespace()) {
        rest = rest.trim_start();
        if rest.is_empty() {
            break;
        }
        rest = rest.strip_prefix(character)?;
    }
    Some(response.len() - rest.len())
}
