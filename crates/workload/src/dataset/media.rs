//! Checks the images, audio and video of a dataset's entries before any is sent.

use tokentime_record::Nanos;

use super::entry::Entry;
use super::{Dataset, DatasetError};
use crate::media::Media;

impl Entry {
    pub(super) fn audio_length(&self) -> Result<Nanos, String> {
        let known = self.media.first().map(Media::duration).transpose();
        let known = known.map_err(|error| error.to_string())?.flatten();
        known.ok_or(
            "‹audio_length› needs a WAV or FLAC file in each entry; convert them, or leave it out"
                .into(),
        )
    }

    pub(super) fn media_bytes(&self) -> u64 {
        self.media.iter().filter_map(|media| media.sent_bytes().ok()).sum()
    }
}

impl Dataset {
    pub fn has_media(&self) -> bool {
        self.entries.iter().any(|entry| !entry.media.is_empty())
    }

    /// How many kept entries do not have exactly one sound to upload.
    pub fn without_audio(&self) -> usize {
        let has_audio =
            |entry: &&Entry| matches!(&entry.media[..], [only] if only.is_audio_to_upload());
        self.entries.iter().filter(|entry| !has_audio(entry)).count()
    }

    /// A missing file would otherwise end the run half-way.
    pub(super) fn check_media_files(&self) -> Result<(), DatasetError> {
        if self.entries.iter().any(|entry| entry.is_recorded && !entry.media.is_empty()) {
            let cause =
                "a recorded session keeps its images in its messages; leave out ‹media_column›";
            return Err(DatasetError::Entry(cause.into()));
        }
        let mut all = self.entries.iter().flat_map(|entry| &entry.media);
        all.try_for_each(|media| media.sent_bytes().map(drop))
            .map_err(|error| DatasetError::Entry(error.to_string()))
    }
}
