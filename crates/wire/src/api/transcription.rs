//! OpenAI's transcription API. A request is a form with a sound file. vLLM streams the reply as it
//! does a chat's, and OpenAI has events of its own.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::{Dialect, Input, Takes, openai};
use crate::Field;
use crate::chunk::Chunk;
use crate::json::{Cursor, JsonResult, Raw};

pub(super) const DIALECT: Dialect = Dialect {
    path: "audio/transcriptions",
    takes: Takes::Audio,
    limit: Some("max_completion_tokens"),
    fields: &[Field::ContinuousUsage],
    prompt: |_| Value::Null,
    translate: Map::clear,
    read,
    ..openai::CHAT
};

const SAMPLES_PER_SECOND: u32 = 16_000;

impl Input<'_> {
    /// The type and the bytes of its sound. A warm-up's prompt has none, and gets a second of silence.
    pub(crate) fn sound(&self) -> (&str, Vec<u8>) {
        let last = self.messages.and_then(|all| all.as_array()?.last());
        let mut parts =
            last.and_then(|message| message["content"].as_array()).into_iter().flatten();
        let own = parts.find_map(|part| {
            let audio = &part["input_audio"];
            Some((audio["format"].as_str()?, BASE64_STANDARD.decode(audio["data"].as_str()?).ok()?))
        });
        own.unwrap_or_else(|| ("wav", silence()))
    }
}

/// One channel of 16-bit samples.
fn silence() -> Vec<u8> {
    let bytes = 2 * SAMPLES_PER_SECOND;
    let parts: [&[u8]; 8] = [
        b"RIFF",
        &(bytes + 36).to_le_bytes(),
        b"WAVEfmt \x10\0\0\0\x01\0\x01\0",
        &SAMPLES_PER_SECOND.to_le_bytes(),
        &bytes.to_le_bytes(),
        b"\x02\0\x10\0data",
        &bytes.to_le_bytes(),
        &vec![0; bytes as usize],
    ];
    parts.concat()
}

fn read<'a>(chunk: &mut Chunk<'a>, text: &'a str) -> JsonResult {
    chunk.read(text)?;
    let [mut kind, mut delta, mut whole] = [Raw::default(); 3];
    Cursor::document(text, |key, cursor| {
        let value = cursor.raw()?;
        match key {
            "type" => kind = value,
            "delta" => delta = value,
            "text" => whole = value,
            _ => {}
        }
        Ok(())
    })?;
    match kind.string_content() {
        Some("transcript.text.delta") => chunk.choice.get_or_insert_default().answer = delta,
        // It repeats the text of the deltas.
        Some("transcript.text.done") => chunk.is_last = true,
        None if !whole.0.is_empty() => chunk.choice.get_or_insert_default().answer = whole,
        _ => {}
    }
    // Silence has no transcript, which is no failure.
    chunk.is_tokenless_result = chunk.is_last || chunk.choice.is_some();
    Ok(())
}
