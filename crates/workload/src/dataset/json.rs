//! Streams the entries of a JSON array, of JSON Lines, or of several such values in a row.

use std::fmt;
use std::io::BufRead;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// An error from `visit` gets the line at which its entry ends.
pub(super) fn for_each(
    text: impl BufRead,
    mut visit: impl FnMut(Value) -> Result<(), String>,
) -> serde_json::Result<()> {
    let mut input = serde_json::Deserializer::from_reader(text);
    while let Err(more) = input.end() {
        if more.is_io() {
            return Err(more);
        }
        input.deserialize_any(Entries(&mut visit))?;
    }
    Ok(())
}

struct Entries<F>(F);

impl<'de, F: FnMut(Value) -> Result<(), String>> Visitor<'de> for Entries<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or a list of objects")
    }

    fn visit_str<E: Error>(mut self, text: &str) -> Result<(), E> {
        self.0(text.into()).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, members: A) -> Result<(), A::Error> {
        self.0(Value::deserialize(MapAccessDeserializer::new(members))?).map_err(Error::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.0(item).map_err(Error::custom)?;
        }
        Ok(())
    }
}
