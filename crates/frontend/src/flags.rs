//! Makes flags of settings. Their values are read and checked by the runner, not by clap.

use std::ffi::OsString;
use std::ops::Deref;

use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use tokentime_record::spell_mentions;
use tokentime_runner::settings::{Arity, Content, Setting, Settings, Values};

pub fn flag_of(name: &str) -> String {
    format!("--{}", name.replace('_', "-"))
}

/// Spells the settings that a text mentions as flags.
pub fn spell(text: &str) -> String {
    spell_mentions(text, |name, value| {
        let flag = match crate::tables::setting(name)? {
            setting if setting.is_positional => setting.value_name.into(),
            _ => flag_of(name),
        };
        Some(value.map_or(flag.clone(), |value| format!("{flag} {value}")))
    })
}

pub fn add_flags(command: Command, table: &[Setting]) -> Command {
    command.args(table.iter().map(arg))
}

fn arg(setting: &Setting) -> Arg {
    let mut arg = Arg::new(setting.name).help(spell(&setting.help)).help_heading(setting.heading);
    if !setting.is_positional {
        arg = arg.long(setting.name.replace('_', "-")).visible_aliases(setting.alias);
    }
    let action = match setting.arity {
        Arity::Switch => return arg.action(ArgAction::SetTrue),
        Arity::One => ArgAction::Set,
        Arity::Many | Arity::List => ArgAction::Append,
    };
    arg = arg
        .action(action)
        .value_name(setting.value_name)
        .default_values(setting.default.clone())
        .allow_hyphen_values(setting.allows_minus);
    let choice = |(name, help): &(String, &'static str)| {
        PossibleValue::new(name).help(Some(*help).filter(|help| !help.is_empty()))
    };
    match setting.content {
        _ if !setting.choices.is_empty() => {
            arg.value_parser(PossibleValuesParser::new(setting.choices.iter().map(choice)))
        }
        // This lets a shell complete the name of a file.
        Content::Input(_) | Content::Output => arg.value_parser(value_parser!(std::path::PathBuf)),
        _ => arg.value_parser(value_parser!(OsString)),
    }
}

/// The settings of `table` that were typed.
pub fn typed_values(matches: &ArgMatches, table: &[Setting]) -> Values {
    let mut values = Values::default();
    for setting in table {
        if matches.value_source(setting.name) == Some(ValueSource::CommandLine) {
            let texts = matches.get_raw(setting.name).into_iter().flatten();
            values.add(setting.name, texts.filter(|_| setting.arity != Arity::Switch));
        }
    }
    values
}

/// A struct of settings as a part of a command that clap derives.
pub struct Flags<T>(T);

impl<T> Deref for Flags<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Settings> clap::Args for Flags<T> {
    fn augment_args(command: Command) -> Command {
        add_flags(command, T::table())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<T: Settings> clap::FromArgMatches for Flags<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        T::read(&typed_values(matches, T::table())).map(Self).map_err(|error| {
            let message = tokentime_report::printable(&spell(&error.to_string()));
            clap::Error::raw(ErrorKind::ValueValidation, format!("{message}\n"))
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
