//! Writes settings as a command that a user can type.

use tokentime_record::SpecKind;
use tokentime_runner::settings::{Arity, Setting, Values, find};
use tokentime_runner::stored::table_of;

use crate::flags::flag_of;

pub fn shell_line(kind: SpecKind, values: &Values) -> String {
    let (mut positional, mut flags) = (Vec::new(), Vec::new());
    for (name, texts) in values.iter() {
        let Some(setting) = find(table_of(kind), name) else { continue };
        let mut texts =
            Vec::from_iter(texts.iter().map(|text| text.to_string_lossy().into_owned()));
        if setting.arity == Arity::List {
            texts = vec![texts.join(",")];
        }
        match setting.arity {
            _ if setting.is_positional => positional.extend(texts),
            Arity::Switch => flags.push(flag_of(name)),
            _ => flags.extend(texts.iter().map(|text| flag_with(setting, text))),
        }
    }
    // A stored run may be anyone's, and its URL must not pass for a flag.
    let looks_like_flag = positional.iter().any(|text| text.starts_with('-'));
    let positional = Vec::from_iter(positional.iter().map(|text| quote(text)));
    let words = match looks_like_flag {
        true => [flags, vec!["--".into()], positional].concat(),
        false => [positional, flags].concat(),
    };
    [vec![format!("tokentime {kind}")], words].concat().join(" ")
}

fn flag_with(setting: &Setting, text: &str) -> String {
    // On its own, a value that starts with a minus sign would be read as a flag.
    let separator = if text.starts_with('-') { "=" } else { " " };
    format!("{}{separator}{}", flag_of(setting.name), quote(text))
}

pub fn quote(word: &str) -> String {
    // The library would also quote `=`, which means something only at the start of a command or a word.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.,:/=@%+".contains(c);
    match word.chars().all(is_plain) && !word.is_empty() && !word.starts_with('=') {
        true => word.into(),
        false => shlex::try_quote(word).unwrap_or_default().into_owned(),
    }
}
