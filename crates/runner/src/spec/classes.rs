//! Classes: several workloads that run at once. Each is the run's spec with some settings of its own.

use std::ffi::OsString;

use tokentime_record::{Slo, TextHash};

use super::{LoadSpec, PromptSpec, RequestSpec, RunSpec, SessionSpec};
use crate::Result;
use crate::settings::{
    Arity, Content, Setting, Settings, Values, find, remove_displaced, remove_unmet, text,
};
use crate::setup::workload::default_duration;

/// Each has threads and connections of its own.
const MAX_CLASSES: usize = 16;
const MAX_NAME_CHARS: usize = 32;
/// A class with one of these has a load of its own.
const LOADS: [&str; 5] = ["rate", "concurrency", "batch", "trace", "trace_speed"];

crate::settings! {
    pub struct ClassSpec under "Classes" {
        /// A setting of one class of traffic, such as chat.rate=5; repeatable. Classes run at once, and take the other settings from the run. A settings file has them as [class.NAME]
        class: Vec<String> = text("NAME.KEY=VALUE", Content::OfClass).needs_server();
        /// The one class that gets the run's ‹rate› or ‹concurrency›, which a sweep then raises [default: each that has none]
        swept_class: Option<String> = text("NAME", Content::Public).requires("class").needs_server();
    }
}

/// One value of `class`.
pub struct ClassValue<'a> {
    pub(crate) class: &'a str,
    pub(crate) setting: &'static Setting,
    pub(crate) value: &'a str,
}

impl<'a> ClassValue<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (key, value) = text.split_once('=').unwrap_or((text, "true"));
        let (class, name) = key.split_once('.').ok_or("write each ‹class› like chat.rate=5")?;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        if !(1..=MAX_NAME_CHARS).contains(&class.len()) || !class.chars().all(is_plain) {
            return Err(format!(
                "a class's name has 1 to {MAX_NAME_CHARS} letters, digits, - and _"
            )
            .into());
        }
        let name = name.replace('-', "_");
        let parts =
            [LoadSpec::table(), PromptSpec::table(), SessionSpec::table(), RequestSpec::table()];
        let is_own = ["model", "api", "slo"].contains(&&*name)
            || parts.iter().any(|table| find(table, &name).is_some());
        let setting = find(RunSpec::table(), &name).filter(|_| is_own);
        let setting = setting.ok_or(format!("class {class} cannot set `{name:.40}`; a class has the settings of its load, prompts, requests and SLOs"))?;
        Ok(Self { class, setting, value })
    }

    pub fn key(&self) -> String {
        format!("{}.{}", self.class, self.setting.name)
    }

    pub(crate) fn content(&self) -> Content {
        self.setting.content
    }

    pub(crate) fn with(&self, value: String) -> String {
        format!("{}={value}", self.key())
    }
}

/// Each class's own settings, in the order in which the classes first appear.
fn own_values(texts: &[String]) -> Result<Vec<(String, Values)>> {
    let mut classes: Vec<(String, Values)> = Vec::new();
    for text in texts {
        let ClassValue { class, setting, value } = ClassValue::parse(text)?;
        let position = classes.iter().position(|(name, _)| name == class).unwrap_or(classes.len());
        if position == MAX_CLASSES {
            return Err(format!("a run may have up to {MAX_CLASSES} classes").into());
        }
        classes.extend((position == classes.len()).then(|| (class.into(), Values::default())));
        match (setting.arity, value) {
            (Arity::Switch, "false") => {}
            (Arity::Switch, "true") => classes[position].1.add(setting.name, [""; 0]),
            _ => classes[position].1.add(setting.name, [value]),
        }
    }
    Ok(classes)
}

/// For a sweep: makes a list of loads in one class the run's own list, and that class the swept one.
pub(crate) fn hoist_list(values: &mut Values) -> Result<()> {
    let texts = Vec::from_iter(
        values.get("class").into_iter().flatten().map(|text| text.to_string_lossy().into_owned()),
    );
    for (class, own) in own_values(&texts)? {
        let is_list = |texts: &[OsString]| {
            texts.len() > 1 || texts.iter().any(|text| text.to_string_lossy().contains(','))
        };
        for (name, list) in own
            .iter()
            .filter(|(name, texts)| LOADS.contains(name) && *name != "trace" && is_list(texts))
        {
            if values.contains(name)
                || values.get("swept_class").is_some_and(|given| given != [class.as_str()])
            {
                return Err(format!(
                    "a sweep raises one class; give `{name}` as a list in one place"
                )
                .into());
            }
            values.remove("swept_class");
            values.add("swept_class", [&class]);
            values.add(name, list);
            let key = format!("{class}.{name}");
            values.edit(|_, text| {
                let value = text.to_str().and_then(|text| ClassValue::parse(text).ok());
                value.is_none_or(|own| own.key() != key).then_some(text)
            });
        }
    }
    Ok(())
}

impl RunSpec {
    pub(crate) fn has_classes(&self) -> bool {
        !self.classes.class.is_empty() || self.classes.swept_class.is_some()
    }

    pub(crate) fn refuse_classes(&self, what: &str) -> Result<()> {
        if self.has_classes() {
            Err(format!("{what} takes no classes; use them with `run`, `sweep` or `predict`")
                .into())
        } else {
            Ok(())
        }
    }

    /// The run's SLOs, and those of its classes.
    pub(crate) fn all_slos(&self) -> Vec<Slo> {
        let own = self
            .class_specs(0)
            .unwrap_or_default()
            .into_iter()
            .flat_map(|(_, spec)| spec.objectives.slo);
        self.objectives.slo.iter().copied().chain(own).collect()
    }

    /// Each class's name and whole spec, which has only the class's own SLOs.
    pub(crate) fn class_specs(&self, seed: u64) -> Result<Vec<(String, Self)>> {
        let (mut classes, swept) =
            (own_values(&self.classes.class)?, self.classes.swept_class.as_ref());
        let mut shared = self.values();
        shared
            .retain(|name| !["class", "swept_class", "slo", "fail_under", "seed"].contains(&name));
        let mut load = shared.clone();
        load.retain(|name| LOADS.contains(&name));
        shared.retain(|name| !LOADS.contains(&name));
        classes.extend(
            swept
                .filter(|swept| classes.iter().all(|(name, _)| name != *swept))
                .map(|name| (name.clone(), Values::default())),
        );
        let takes_load = |(name, own): &(String, Values)| {
            swept.map_or(!LOADS.iter().any(|key| own.contains(key)), |swept| swept == name)
        };
        if let Some((name, _)) =
            load.iter().next().filter(|_| self.has_classes() && !classes.iter().any(takes_load))
        {
            return Err(format!("every class has a load of its own; say which one ‹{name}› is for with ‹swept_class›").into());
        }
        let whole = |class: &(String, Values)| {
            let (name, mut own) = class.clone();
            if takes_load(class) {
                remove_displaced(Self::table(), &mut own, &load);
                own.extend(load.clone());
            }
            let mut spec = Self::read(&inherit(shared.clone(), own))
                .map_err(|error| format!("class {name}: {error}"))?;
            // With one seed, the classes would send the same prompts.
            spec.load.seed.get_or_insert(TextHash::of(&format!("{seed} {name}")).get() >> 32);
            if spec.load.requests.is_none() && spec.load.trace.is_none() {
                spec.load
                    .duration
                    .get_or_insert(spec.load.ramp.unwrap_or_default() + default_duration(self));
            }
            Ok((name, spec))
        };
        classes.iter().map(whole).collect()
    }

    pub(super) fn check_classes(&self) -> Result<()> {
        let values = self.values();
        let is_refused = |setting: &&Setting| {
            setting.is_for_single_runs
                || ["check_answers", "questions", "server_profiler"].contains(&setting.name)
        };
        if let Some(setting) =
            Self::table().iter().filter(is_refused).find(|own| values.contains(own.name))
        {
            return Err(
                format!("‹{}› cannot be used with classes; leave it out", setting.name).into()
            );
        }
        for (name, spec) in self.class_specs(0)? {
            spec.check().map_err(|error| format!("class {name}: {error}"))?;
        }
        self.objectives.check(&self.all_slos())
    }
}

/// `own`, with what of `shared` neither contradicts it nor needs something that it lacks.
fn inherit(mut shared: Values, mut own: Values) -> Values {
    // A class's header adds to the run's, such as one with a key.
    let name = |text: &OsString| {
        text.to_string_lossy().split([':', '=']).next().map(|name| name.trim().to_lowercase())
    };
    if let Some(headers) = own.get("header").map(<[_]>::to_vec) {
        own.add(
            "header",
            shared
                .get("header")
                .into_iter()
                .flatten()
                .filter(|text| headers.iter().all(|own| name(own) != name(text))),
        );
    }
    remove_displaced(RunSpec::table(), &mut shared, &own);
    shared.extend(own.clone());
    remove_unmet(RunSpec::table(), &mut shared);
    shared.extend(own);
    shared
}
