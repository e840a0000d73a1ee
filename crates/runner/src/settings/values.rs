//! Settings as a front end has them: names, with values that are still text.

use std::ffi::OsString;
use std::path::Path;

use super::Setting;
use crate::secrecy::content_of;

/// In the order in which they were given. A switch that is on has no values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Values(Vec<(String, Vec<OsString>)>);

impl Values {
    pub fn get(&self, name: &str) -> Option<&[OsString]> {
        self.iter().find(|(own, _)| *own == name).map(|(_, texts)| texts)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Adds to the values that the setting already has.
    pub fn add(&mut self, name: &str, texts: impl IntoIterator<Item = impl Into<OsString>>) {
        let texts = texts.into_iter().map(Into::into);
        match self.0.iter_mut().find(|(own, _)| own == name) {
            Some((_, earlier)) => earlier.extend(texts),
            None => self.0.push((name.into(), texts.collect())),
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Vec<OsString>> {
        let position = self.0.iter().position(|(own, _)| own == name)?;
        Some(self.0.remove(position).1)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|(name, _)| keep(name));
    }

    /// Takes each of `others`, in the place of any setting of the same name.
    pub fn extend(&mut self, others: Self) {
        self.retain(|name| !others.contains(name));
        self.0.extend(others.0);
    }

    /// Changes each value, or drops it for `None`. A setting goes with its last value.
    pub fn edit(&mut self, mut change: impl FnMut(&str, OsString) -> Option<OsString>) {
        self.0.retain_mut(|(name, texts)| {
            let is_switch = texts.is_empty();
            *texts = texts.drain(..).filter_map(|text| change(name, text)).collect();
            is_switch || !texts.is_empty()
        });
    }

    /// A file that lies in `folder` is the one that a relative path means.
    pub fn find_files_in(&mut self, folder: &Path, table: &[Setting]) {
        self.edit(|name, text| {
            let content = content_of(table, name);
            Some(
                text.to_str()
                    .and_then(|text| content.in_folder(text, folder))
                    .map_or(text, Into::into),
            )
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &[OsString])> {
        self.0.iter().map(|(name, texts)| (name.as_str(), texts.as_slice()))
    }
}
