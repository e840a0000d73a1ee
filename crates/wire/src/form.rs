//! The parts of a `multipart/form-data` body.

use serde_json::{Map, Value};

/// Long enough that no file has it by chance.
macro_rules! boundary {
    () => {
        "tokentime-7c1f09a4e25b48d3b6a0f8e1"
    };
}

pub(crate) const CONTENT_TYPE: &str = concat!("multipart/form-data; boundary=", boundary!());
const PART_START: &str = concat!("--", boundary!(), "\r\nContent-Disposition: form-data; name=");
const END: &str = concat!("\r\n--", boundary!(), "--\r\n");

pub(crate) fn field(name: &str, value: impl std::fmt::Display) -> String {
    format!("{PART_START}{name:?}\r\n\r\n{value}\r\n")
}

/// A list gives one field for each of its items.
pub(crate) fn fields(members: &Map<String, Value>) -> String {
    let mut text = String::new();
    for (name, value) in members {
        for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            text += &item.as_str().map_or_else(|| field(name, item), |plain| field(name, plain));
        }
    }
    text
}

/// The last part, and the end of the body.
pub(crate) fn sound_file(format: &str, bytes: &[u8]) -> Vec<u8> {
    let head = format!(
        "{PART_START}\"file\"; filename=\"audio.{format}\"\r\nContent-Type: audio/{format}\r\n\r\n"
    );
    [head.as_bytes(), bytes, END.as_bytes()].concat()
}
