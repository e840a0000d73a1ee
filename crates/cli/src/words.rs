//! Puts a `run` command together, for the commands that are made of runs.

use std::fmt::Display;

use crate::exit::Result;

/// The flags of a command that was not typed. The first word is its name.
pub(crate) fn parse<A: clap::Args>(words: &[String]) -> Result<A> {
    let matches = A::augment_args(clap::Command::new("tokentime")).try_get_matches_from(words);
    // The usage that follows would be of a command that the user did not type.
    let cause = |error: clap::Error| {
        let text = error.to_string().replace("error: ", "");
        Vec::from_iter(text.split("\n\n").next().unwrap_or_default().split_whitespace()).join(" ")
    };
    Ok(A::from_arg_matches(&matches.map_err(cause)?)?)
}

#[derive(Clone)]
pub(crate) struct Words(pub(crate) Vec<String>);

impl Words {
    pub(crate) fn run(url: &str) -> Self {
        Self(vec!["run".into(), url.into()])
    }

    pub(crate) fn add(&mut self, flag: &str, value: impl Display) -> &mut Self {
        self.0.push(format!("--{flag}={value}"));
        self
    }

    /// Once for each value, so not at all for `None`.
    pub(crate) fn each(
        &mut self,
        flag: &str,
        values: impl IntoIterator<Item = impl Display>,
    ) -> &mut Self {
        values.into_iter().for_each(|value| _ = self.add(flag, value));
        self
    }

    pub(crate) fn switch(&mut self, flag: &str, is_on: bool) -> &mut Self {
        self.0.extend(is_on.then(|| format!("--{flag}")));
        self
    }
}
