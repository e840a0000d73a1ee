//! Settings, each declared once: its type, its help, and what kind of thing it holds.
//!
//! `settings!` turns such declarations into a typed struct and a table. Front ends work from the
//! table: the command line makes a flag of each entry, and Python and TOML files a key.

mod content;
mod declaration;
mod lists;
pub mod parse;
mod relations;
mod values;

use std::ffi::OsString;

pub use content::Content;
pub(crate) use content::split_pool;
pub use declaration::*;
pub(crate) use lists::{Lists, set_point, with_lists};
pub use relations::{check_relations, remove_displaced, remove_unmet};
pub use values::Values;

use crate::Result;

/// What is known of one setting, whatever its type.
#[derive(Clone, Debug, Default)]
pub struct Setting {
    /// In snake case, such as `input_tokens`.
    pub name: &'static str,
    /// It may mention other settings; see `tokentime_record::spell_mentions`.
    pub help: String,
    pub heading: Option<&'static str>,
    /// Stands for the value in help, such as `N` or `TIME`.
    pub value_name: &'static str,
    pub arity: Arity,
    pub content: Content,
    /// The allowed values, if there are only a few, each with its help or an empty text.
    pub choices: Vec<(String, &'static str)>,
    pub default: Option<String>,
    pub alias: Option<&'static str>,
    pub is_positional: bool,
    /// Its value may start with a minus sign.
    pub allows_minus: bool,
    pub conflicts: Vec<&'static str>,
    /// It needs one of these.
    pub requires: Vec<&'static str>,
    /// It means nothing for an engine in this process.
    pub needs_server: bool,
    /// It is a switch that only the user may turn on, and not someone else's run.
    pub lowers_safety: bool,
    /// It is about one run in one process, so a sweep and an `ab` do not take it.
    pub is_for_single_runs: bool,
    /// It is not stored, so a repeat goes without it.
    pub is_not_repeated: bool,
    /// A suggested run goes without it, since that is a new run with fresh prompts.
    pub is_not_suggested: bool,
    /// A sweep takes a list of its values. Among several lists, the highest rank varies fastest.
    pub sweep_rank: Option<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Arity {
    #[default]
    Switch,
    One,
    /// It may be given several times.
    Many,
    /// It may be given several times, and commas separate values too.
    List,
}

/// A struct whose fields are settings. `settings!` implements this.
pub trait Settings: Default {
    fn table() -> &'static [Setting];

    /// Sets the field of this name. False if there is none.
    fn set(&mut self, name: &str, texts: &[OsString]) -> Result<bool>;

    /// Adds the fields that are set.
    fn write(&self, values: &mut Values);

    /// Takes its own settings from `values`, and leaves the rest.
    fn read(values: &Values) -> Result<Self> {
        let mut own = Self::default();
        for (name, texts) in values.iter() {
            own.set(name, texts)?;
        }
        Ok(own)
    }

    fn values(&self) -> Values {
        let mut values = Values::default();
        self.write(&mut values);
        values
    }
}

pub fn find<'a>(table: &'a [Setting], name: &str) -> Option<&'a Setting> {
    table.iter().find(|setting| setting.name == name)
}

/// Declares a struct of settings. Each field's doc comment is its help.
///
/// A field is a `bool`, an `Option` or a `Vec`, followed by a `Declaration`. Other structs of
/// settings are listed under `includes`.
#[macro_export]
macro_rules! settings {
    (
        $(#[$meta:meta])*
        $visibility:vis struct $group:ident $(under $heading:literal)? {
            $( $(#[doc = $help:literal])+ $name:ident: $type:ty = $declaration:expr; )*
        }
        $( includes { $( $part:ident: $part_type:ty; )* } )?
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq)]
        $visibility struct $group {
            $( $(#[doc = $help])+ $visibility $name: $type, )*
            $($( $visibility $part: $part_type, )*)?
        }

        impl $crate::settings::Settings for $group {
            fn table() -> &'static [$crate::settings::Setting] {
                static TABLE: std::sync::LazyLock<Vec<$crate::settings::Setting>> =
                    std::sync::LazyLock::new(|| {
                        let heading = None $(.or(Some($heading)))?;
                        let own = [$(
                            $declaration.describe::<$type>(stringify!($name), &[$($help),+], heading)
                        ),*];
                        [
                            &own[..],
                            $($( <$part_type as $crate::settings::Settings>::table(), )*)?
                        ]
                        .concat()
                    });
                &TABLE
            }

            fn set(&mut self, name: &str, texts: &[std::ffi::OsString]) -> $crate::Result<bool> {
                match name {
                    $( stringify!($name) => self.$name = $declaration.read(name, texts)?, )*
                    _ => return Ok(false $($( || $crate::settings::Settings::set(&mut self.$part, name, texts)? )*)?),
                }
                Ok(true)
            }

            fn write(&self, values: &mut $crate::settings::Values) {
                $( $declaration.write(stringify!($name), &self.$name, values); )*
                $($( $crate::settings::Settings::write(&self.$part, values); )*)?
            }
        }
    };
}
