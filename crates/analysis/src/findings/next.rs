//! The command of a run, changed to try something.

use tokentime_record::Manifest;

/// The flags that give a load its shape.
pub(super) const LOAD: [&str; 5] =
    ["--concurrency", "--rate", "--arrival", "--burstiness", "--batch"];
/// A new run needs a new folder and fresh prompts, and stored secrets are only placeholders.
const NEVER_REPEATED: [&str; 4] = ["--out", "--output", "--seed", "--api-key"];

/// The run's command without the flags in `replaced`, which all take a value, and with `added`.
pub(super) fn command(run: &Manifest, replaced: &[&str], added: &str) -> String {
    let (mut words, mut kept) = (run.command.iter(), Vec::new());
    while let Some(word) = words.next() {
        let (flag, value) =
            word.split_once('=').map_or((word.as_str(), None), |(flag, value)| (flag, Some(value)));
        if !replaced.contains(&flag) && !NEVER_REPEATED.contains(&flag) {
            kept.push(shlex::try_quote(word).unwrap_or_default());
        } else if value.is_none() {
            words.next();
        }
    }
    format!("{} {added}", kept.join(" ")).trim().into()
}

#[test]
fn keeps_the_rest_and_quotes_it() {
    let command =
        ["tokentime", "run", "u", "--rate=3", "--model", "a b;c", "--out", "x", "--batch", "2"]
            .map(String::from)
            .into();
    assert_eq!(
        self::command(&Manifest { command, ..Manifest::default() }, &LOAD, "--concurrency 1"),
        "tokentime run u --model 'a b;c' --concurrency 1"
    );
}
