//! Reads a JSON Lines file any number of times, in bounded memory, skipping damaged lines.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::ReadError;
use super::read::without_bom;
use crate::Damage;

const MAX_LINE_BYTES: u64 = 1 << 30;

pub(crate) struct Lines {
    path: PathBuf,
    /// Fixed when opened, so that every pass over a growing file sees the same lines.
    len: u64,
}

impl Lines {
    pub(super) fn open(path: &Path) -> Result<Self, ReadError> {
        let size =
            fs::metadata(path).map_err(|source| ReadError::Io { path: path.into(), source })?;
        Ok(Self { path: path.into(), len: size.len() })
    }

    pub(crate) fn for_each<T: DeserializeOwned>(
        &self,
        visit: impl FnMut(&T),
    ) -> Result<Damage, ReadError> {
        self.read(visit).map_err(|source| ReadError::Io { path: self.path.clone(), source })
    }

    fn read<T: DeserializeOwned>(&self, mut visit: impl FnMut(&T)) -> io::Result<Damage> {
        let mut file = BufReader::with_capacity(64 << 10, File::open(&self.path)?.take(self.len));
        let (mut line, mut damage) = (Vec::new(), Damage::default());
        for number in 1.. {
            line.clear();
            if file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let text = without_bom(&line).trim_ascii();
            match serde_json::from_slice(text) {
                Ok(value) => visit(&value),
                Err(_) if text.is_empty() => {}
                Err(_) => {
                    damage.lines += 1;
                    damage.first_line.get_or_insert(number);
                }
            }
        }
        Ok(damage)
    }
}
