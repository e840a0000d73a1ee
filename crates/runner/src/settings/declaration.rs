//! How a setting is declared: a kind of value, and then its properties.
//!
//! There is no kind for just any text. Whoever adds one must say whether it is public, a secret,
//! a URL or a file, and that decides how it is stored, shown and repeated.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use tokentime_record::Nanos;

use super::{Arity, Content, Setting, Values, parse};
use crate::Result;

type Parsed<T> = std::result::Result<T, String>;
type Parser<T> = Box<dyn Fn(&OsStr) -> Parsed<T>>;

/// One setting whose values have the type `T`.
pub struct Declaration<T> {
    setting: Setting,
    parse: Parser<T>,
    spell: Box<dyn Fn(&T) -> OsString>,
}

/// A type that a struct of settings can have as a field.
pub trait Field {
    type Item;
    const ARITY: Arity;

    fn from_items(items: Vec<Self::Item>) -> Self;

    /// `None` if it is not set.
    fn items(&self) -> Option<&[Self::Item]>;
}

impl Field for bool {
    type Item = ();
    const ARITY: Arity = Arity::Switch;

    fn from_items(_: Vec<()>) -> Self {
        true
    }

    fn items(&self) -> Option<&[()]> {
        self.then_some(&[])
    }
}

impl<T> Field for Option<T> {
    type Item = T;
    const ARITY: Arity = Arity::One;

    fn from_items(mut items: Vec<T>) -> Self {
        items.pop()
    }

    fn items(&self) -> Option<&[T]> {
        self.as_ref().map(std::slice::from_ref)
    }
}

impl<T> Field for Vec<T> {
    type Item = T;
    const ARITY: Arity = Arity::Many;

    fn from_items(items: Vec<T>) -> Self {
        items
    }

    fn items(&self) -> Option<&[T]> {
        (!self.is_empty()).then_some(self)
    }
}

/// A value that is no secret and names no file, with its own way to read and write it.
pub fn value<T: 'static, E: Display>(
    value_name: &'static str,
    parse: impl Fn(&str) -> std::result::Result<T, E> + 'static,
    spell: impl Fn(&T) -> String + 'static,
) -> Declaration<T> {
    Declaration {
        setting: Setting { value_name, ..Setting::default() },
        parse: Box::new(move |text| {
            parse(text.to_str().ok_or("it is not UTF-8")?).map_err(|error| error.to_string())
        }),
        spell: Box::new(move |item| spell(item).into()),
    }
}

pub fn switch() -> Declaration<()> {
    value("", |_| Err("it is true or false"), |()| String::new())
}

pub fn whole<T>(value_name: &'static str, range: RangeInclusive<T>) -> Declaration<T>
where
    T: FromStr + Display + PartialOrd + 'static,
{
    let parse = move |text: &str| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or(format!("give a whole number from {} to {}", range.start(), range.end()))
    };
    value(value_name, parse, T::to_string)
}

pub fn number(value_name: &'static str, least: f64, most: f64) -> Declaration<f64> {
    value(value_name, parse::within(least, most), f64::to_string)
}

pub fn share() -> Declaration<f64> {
    let spell = |share: &f64| {
        let percent = format!("{}%", share * 100.0);
        if parse::share(&percent) == Ok(*share) { percent } else { share.to_string() }
    };
    value("SHARE", parse::share, spell)
}

pub fn time() -> Declaration<Nanos> {
    value("TIME", parse::span, spell_time)
}

pub fn positive_time() -> Declaration<Nanos> {
    value("TIME", parse::positive_span, spell_time)
}

fn spell_time(span: &Nanos) -> String {
    if *span == Nanos::ZERO { "0s".into() } else { span.to_string() }
}

/// One of a few values, each with its name and its help, which may be empty.
pub fn choice<T, N>(value_name: &'static str, choices: &[(T, N, &'static str)]) -> Declaration<T>
where
    T: Copy + PartialEq + 'static,
    N: Display,
{
    let named: Vec<(T, String)> =
        choices.iter().map(|(item, name, _)| (*item, name.to_string())).collect();
    let names: Vec<&str> = named.iter().map(|(_, name)| name.as_str()).collect();
    let advice = format!("choose from {}", names.join(", "));
    let known = named.clone();
    let parse = move |text: &str| {
        let found = known.iter().find(|(_, name)| name == text);
        found.map(|(item, _)| *item).ok_or(advice.clone())
    };
    let spell = move |item: &T| {
        let found = named.iter().find(|(known, _)| known == item);
        found.map(|(_, name)| name.clone()).unwrap_or_default()
    };
    let described = choices.iter().map(|(_, name, help)| (name.to_string(), *help)).collect();
    value(value_name, parse, spell).with(|own| own.choices = described)
}

/// Text of the given kind. `Content::Public` text is stored and shown as it is.
pub fn text(value_name: &'static str, content: Content) -> Declaration<String> {
    value(value_name, String::from_str, String::clone).with(|own| own.content = content)
}

pub fn path(value_name: &'static str, content: Content) -> Declaration<PathBuf> {
    Declaration {
        setting: Setting { value_name, content, ..Setting::default() },
        parse: Box::new(|text| match text.is_empty() {
            true => Err("it is empty".into()),
            false => Ok(text.into()),
        }),
        spell: Box::new(|path| path.into()),
    }
}

/// The properties. `Setting` says what each means.
impl<T> Declaration<T> {
    fn with(mut self, change: impl FnOnce(&mut Setting)) -> Self {
        change(&mut self.setting);
        self
    }

    /// It holds the user's own text, into which a key may have been pasted.
    pub fn public(self) -> Self {
        self.with(|own| own.content = Content::Public)
    }

    /// Shows the value that is used when none is given.
    pub fn default(self, item: T) -> Self {
        let text = (self.spell)(&item).to_string_lossy().into_owned();
        self.with(|own| own.default = Some(text))
    }

    pub fn comma_separated(self) -> Self {
        self.with(|own| own.arity = Arity::List)
    }

    pub fn alias(self, name: &'static str) -> Self {
        self.with(|own| own.alias = Some(name))
    }

    pub fn positional(self) -> Self {
        self.with(|own| own.is_positional = true)
    }

    pub fn allows_minus(self) -> Self {
        self.with(|own| own.allows_minus = true)
    }

    pub fn conflicts(self, names: &'static [&'static str]) -> Self {
        self.with(|own| own.conflicts = names.into())
    }

    pub fn lowers_safety(self) -> Self {
        self.with(|own| own.lowers_safety = true)
    }

    pub fn requires(self, name: &'static str) -> Self {
        self.requires_any(&[name])
    }

    /// An error names the first.
    pub fn requires_any(self, names: &[&'static str]) -> Self {
        self.with(|own| own.requires = names.into())
    }

    pub fn needs_server(self) -> Self {
        self.with(|own| own.needs_server = true)
    }

    pub fn for_single_runs(self) -> Self {
        self.with(|own| own.is_for_single_runs = true)
    }

    pub fn not_repeated(self) -> Self {
        self.with(|own| own.is_not_repeated = true)
    }

    pub fn not_suggested(self) -> Self {
        self.with(|own| own.is_not_suggested = true)
    }

    pub fn swept(self, rank: u8) -> Self {
        self.with(|own| own.sweep_rank = Some(rank))
    }
}

/// What `settings!` calls.
#[doc(hidden)]
impl<T> Declaration<T> {
    pub fn describe<F: Field<Item = T>>(
        self,
        name: &'static str,
        help: &[&str],
        heading: Option<&'static str>,
    ) -> Setting {
        let arity = if self.setting.arity == Arity::List { Arity::List } else { F::ARITY };
        Setting { name, help: help.concat().trim().into(), heading, arity, ..self.setting }
    }

    pub fn read<F: Field<Item = T>>(self, name: &str, texts: &[OsString]) -> Result<F> {
        if F::ARITY == Arity::One && texts.len() != 1 {
            return Err(format!("‹{name}› takes one value").into());
        }
        let texts = match self.setting.arity {
            Arity::List => split_list(texts),
            _ => texts.to_vec(),
        };
        let read = |text: &OsString| {
            (self.parse)(text).map_err(|cause| {
                let shown = self.setting.content.redact(&text.to_string_lossy());
                format!("invalid value '{shown}' for ‹{name}›: {cause}")
            })
        };
        Ok(F::from_items(texts.iter().map(read).collect::<Parsed<_>>()?))
    }

    pub fn write<F: Field<Item = T>>(self, name: &str, field: &F, values: &mut Values) {
        if let Some(items) = field.items() {
            values.add(name, items.iter().map(&self.spell));
        }
    }
}

pub(crate) fn split_list(texts: &[OsString]) -> Vec<OsString> {
    let split = |text: &OsString| -> Vec<OsString> {
        text.to_string_lossy().split(',').map(OsString::from).collect()
    };
    texts.iter().flat_map(split).collect()
}
