//! Images, audio and video: where a dataset keeps them, and how they go into a chat message.

mod audio;
mod folder;
mod images;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokentime_input::member;
use tokentime_record::{Nanos, TextHash, inputs};

use crate::Prompt;
use crate::bounded::read_bytes;
pub(crate) use folder::MediaFolders;
pub use images::{ImageSizes, Images};

/// An hour of speech as FLAC fits in this.
const MAX_FILE_BYTES: usize = 100 << 20;
const LINK_STARTS: [&str; 4] = ["http://", "https://", "file://", "data:"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Image,
    Audio,
    Video,
}

/// A type of file: its kind, its usual ending, and bytes that it has at an offset.
type Format = (Kind, &'static str, usize, &'static [u8]);

const FORMATS: [Format; 15] = [
    (Kind::Image, "png", 0, b"\x89PNG"),
    (Kind::Image, "jpeg", 0, b"\xff\xd8\xff"),
    (Kind::Image, "jpg", 0, b"\xff\xd8\xff"),
    (Kind::Image, "gif", 0, b"GIF8"),
    (Kind::Audio, "wav", 8, b"WAVE"),
    (Kind::Video, "avi", 8, b"AVI "),
    (Kind::Image, "webp", 0, b"RIFF"),
    (Kind::Audio, "flac", 0, b"fLaC"),
    (Kind::Audio, "ogg", 0, b"OggS"),
    (Kind::Audio, "mp3", 0, b"ID3"),
    (Kind::Audio, "mp3", 0, b"\xff\xfb"),
    (Kind::Audio, "mp3", 0, b"\xff\xf3"),
    (Kind::Audio, "m4a", 4, b"ftypM4A"),
    (Kind::Video, "mp4", 4, b"ftyp"),
    (Kind::Video, "webm", 0, b"\x1a\x45\xdf\xa3"),
];

fn format_of(bytes: &[u8]) -> Option<(Kind, &'static str)> {
    let fits = |&&(_, _, at, mark): &&Format| bytes.get(at..).is_some_and(|b| b.starts_with(mark));
    FORMATS.iter().find(fits).map(|&(kind, name, ..)| (kind, name))
}

/// By the ending of a file's name.
pub(crate) fn kind_of_name(name: &str) -> Option<Kind> {
    let ending = name.split('?').next()?.rsplit_once('.')?.1.to_lowercase();
    FORMATS.iter().find(|(_, own, ..)| *own == ending).map(|&(kind, ..)| kind)
}

#[derive(Clone)]
pub(crate) enum Media {
    /// The server fetches it.
    Link(String),
    /// Read when its prompt is sent, since a dataset's files may not all fit in memory.
    File(PathBuf),
    /// A file that a dataset names and may not have, with the reason. It is an error if it is drawn.
    Refused(String),
    Bytes(Arc<[u8]>),
}

impl Media {
    /// What a cell holds: a path, a URL, the hub's `{bytes, path}`, or a list of those.
    pub(crate) fn in_cell(
        cell: &Value,
        folders: &MediaFolders,
        found: &mut Vec<Self>,
    ) -> Result<(), String> {
        if let Some(Value::String(encoded)) = cell.get("bytes") {
            let bytes =
                BASE64_STANDARD.decode(encoded).map_err(|_| "its `bytes` are not base64")?;
            found.push(Self::Bytes(bytes.into()));
            return Ok(());
        }
        match member(cell, &["path", "url", "src"]).unwrap_or(cell) {
            Value::Array(items) => {
                return items.iter().try_for_each(|item| Self::in_cell(item, folders, found));
            }
            Value::Null => {}
            Value::String(text) if text.trim().is_empty() => {}
            Value::String(url) if LINK_STARTS.iter().any(|start| url.starts_with(start)) => {
                found.push(Self::Link(url.clone()));
            }
            Value::String(name) => found.push(match folders.find(name) {
                Ok(path) => Self::file(path)?,
                Err(why) => Self::Refused(why.to_string()),
            }),
            _ => return Err("its image, audio or video is no path, URL or `bytes`".into()),
        }
        Ok(())
    }

    pub(crate) fn file(path: PathBuf) -> Result<Self, String> {
        inputs::protect(&path).map_err(|error| unreadable(&path, &error).to_string())?;
        Ok(Self::File(path))
    }

    pub(crate) fn held_bytes(&self) -> usize {
        match self {
            Self::Link(text) | Self::Refused(text) => text.len(),
            Self::File(path) => path.as_os_str().len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    /// What it adds to a request.
    pub(crate) fn sent_bytes(&self) -> io::Result<u64> {
        match self {
            Self::File(path) => Ok(path.metadata().map_err(|e| unreadable(path, &e))?.len()),
            Self::Refused(why) => Err(io::Error::other(why.clone())),
            held => Ok(held.held_bytes() as u64),
        }
    }

    pub(crate) fn is_audio_to_upload(&self) -> bool {
        match self {
            Self::Link(_) | Self::Refused(_) => false,
            Self::File(path) => {
                !matches!(kind_of_name(&path.to_string_lossy()), Some(Kind::Image | Kind::Video))
            }
            Self::Bytes(bytes) => matches!(format_of(bytes), Some((Kind::Audio, _))),
        }
    }

    /// How long it plays, if it is audio whose header says so.
    pub(crate) fn duration(&self) -> io::Result<Option<Nanos>> {
        Ok(self.load()?.and_then(|bytes| audio::duration(&bytes)))
    }

    fn load(&self) -> io::Result<Option<Arc<[u8]>>> {
        match self {
            Self::Link(_) => Ok(None),
            Self::Refused(why) => Err(io::Error::other(why.clone())),
            Self::File(path) => File::open(path)
                .and_then(|file| read_bytes(file, MAX_FILE_BYTES))
                .map(|bytes| Some(bytes.into()))
                .map_err(|error| unreadable(path, &error)),
            Self::Bytes(bytes) => Ok(Some(bytes.clone())),
        }
    }

    /// As a part of a message, and how long it plays.
    fn part(&self) -> io::Result<(Value, Option<Nanos>)> {
        if let Self::Link(url) = self {
            let named = [("data:audio", Kind::Audio), ("data:video", Kind::Video)];
            let named = named.into_iter().find(|(start, _)| url.starts_with(start));
            let kind = named.map(|(_, kind)| kind).or_else(|| kind_of_name(url));
            return Ok((link_part(kind.unwrap_or(Kind::Image), url), None));
        }
        let bytes = self.load()?.unwrap_or_default();
        let unknown = io::Error::other("it is not an image, audio or video of a known type");
        let (kind, format) = format_of(&bytes).ok_or_else(|| match self {
            Self::File(path) => unreadable(path, &unknown),
            _ => unreadable("an entry of the dataset".as_ref(), &unknown),
        })?;
        let part = match kind {
            Kind::Audio => {
                let audio = json!({"data": BASE64_STANDARD.encode(&bytes), "format": format});
                json!({"type": "input_audio", "input_audio": audio})
            }
            _ => link_part(kind, &data_url(kind, format, &bytes)),
        };
        Ok((part, audio::duration(&bytes)))
    }
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Audio => "audio",
            Self::Video => "video",
        }
    }
}

fn link_part(kind: Kind, url: &str) -> Value {
    let name = format!("{}_url", kind.name());
    json!({"type": name, name: {"url": url}})
}

fn data_url(kind: Kind, format: &str, bytes: &[u8]) -> String {
    format!("data:{}/{format};base64,{}", kind.name(), BASE64_STANDARD.encode(bytes))
}

pub(crate) fn unreadable(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
}

/// Where images, audio and video go in their message.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum MediaPosition {
    #[default]
    BeforeText,
    AfterText,
}

impl Prompt {
    /// Puts `parts` in its last message.
    pub(crate) fn attach(&mut self, parts: Vec<Value>, position: MediaPosition) {
        let mut messages = self.take_messages();
        if let Some(last) = messages.last_mut() {
            let own = match last["content"].take() {
                Value::Array(parts) => parts,
                text if text == "" => Vec::new(),
                text => vec![json!({"type": "text", "text": text})],
            };
            last["content"] = match position {
                MediaPosition::BeforeText => parts.into_iter().chain(own).collect(),
                MediaPosition::AfterText => own.into_iter().chain(parts).collect(),
            };
        }
        self.messages = Some(messages.into());
    }

    /// Reads a dataset's `media`, and attaches them.
    pub(crate) fn attach_media(
        &mut self,
        media: &[Media],
        position: MediaPosition,
    ) -> io::Result<()> {
        if media.is_empty() {
            return Ok(());
        }
        let (parts, durations): (Vec<_>, Vec<_>) =
            media.iter().map(Media::part).collect::<io::Result<_>>()?;
        let hash = TextHash::of(&String::from_iter(parts.iter().map(Value::to_string)));
        self.audio = durations.into_iter().reduce(|sum, own| Some(sum? + own?)).flatten();
        self.attach(parts, position);
        // The text identifies a prompt, and the same words about another picture are another prompt.
        self.text += &format!(" [media {hash}]");
        Ok(())
    }
}
