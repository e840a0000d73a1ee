//! Settings that exclude one another, and settings that need another.

use super::{Setting, Values, find};
use crate::Result;

pub fn check_relations(table: &[Setting], values: &Values) -> Result<()> {
    for setting @ Setting { name, requires, .. } in given(table, values) {
        if let Some((other, _)) = values.iter().find(|(other, _)| setting.conflicts.contains(other))
        {
            return Err(format!("‹{name}› cannot be used with ‹{other}›; leave one out").into());
        }
        if let Some(required) = requires.first().filter(|_| !is_met(setting, values)) {
            return Err(
                format!("‹{name}› needs ‹{required}›; give that too, or leave it out").into()
            );
        }
    }
    Ok(())
}

/// Removes from `old` what cannot be used with `new`, and then what needed the removed settings.
pub fn remove_displaced(table: &[Setting], old: &mut Values, new: &Values) {
    let rules_out =
        |one: &str, other: &str| find(table, one).is_some_and(|own| own.conflicts.contains(&other));
    let before = old.clone();
    old.retain(|name| {
        !new.iter().any(|(other, _)| rules_out(name, other) || rules_out(other, name))
    });
    let orphans: Vec<&str> = given(table, old)
        .filter(|setting| {
            is_met(setting, &before) && !is_met(setting, old) && !is_met(setting, new)
        })
        .map(|setting| setting.name)
        .collect();
    old.retain(|name| !orphans.contains(&name));
}

/// Removes each setting that needs one which is not there.
pub fn remove_unmet(table: &[Setting], values: &mut Values) {
    let before = values.clone();
    values.retain(|name| find(table, name).is_none_or(|setting| is_met(setting, &before)));
}

fn is_met(setting: &Setting, values: &Values) -> bool {
    setting.requires.is_empty() || setting.requires.iter().any(|name| values.contains(name))
}

fn given<'a>(table: &'a [Setting], values: &Values) -> impl Iterator<Item = &'a Setting> {
    table.iter().filter(|setting| values.contains(setting.name))
}
