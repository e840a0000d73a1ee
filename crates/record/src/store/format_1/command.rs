//! Format 1 stored a command line where there is now a spec.

use serde_json::{Value, json};

use crate::StoredSpec;

/// The flags of 0.1.0 that took no value. These lists never change.
const SWITCHES: &str = "dry_run exact_rate fresh_text http2 include_start_token include_template \
    insecure no_ignore_eos no_metrics no_progress no_repeat no_shuffle no_stream perf_metrics \
    prompts_only random_targets replay save_text server_profiler start_part_way token_ids verbose";
/// Those that said where settings came from and where results went.
const NO_PART_OF_A_SPEC: &str =
    "config dry_run format no_progress out output repeat resume start_at title verbose verify";

/// `document` is a run's manifest or a sweep's plan.
pub(in crate::store) fn replace_command(document: &mut Value) {
    let Some(members) = document.as_object_mut() else { return };
    let words = members.remove("command").and_then(|words| serde_json::from_value(words).ok());
    members.insert("spec".into(), json!(words.and_then(spec_of)));
}

/// `None` if no command made the run, or none that could have.
fn spec_of(words: Vec<String>) -> Option<StoredSpec> {
    let mut words = words.into_iter().skip(1);
    let name = words.next()?;
    let positional = if name == "predict" { "source" } else { "url" };
    let mut spec =
        StoredSpec { kind: serde_json::from_value(name.into()).ok()?, ..Default::default() };
    let mut has_flags = true;
    while let Some(word) = words.next() {
        let (name, value) = match word.strip_prefix("--").filter(|_| has_flags) {
            Some("") => {
                has_flags = false;
                continue;
            }
            Some(flag) => {
                let (flag, joined) =
                    flag.split_once('=').map_or((flag, None), |(a, b)| (a, Some(b)));
                let name = flag.replace('-', "_");
                let value = match joined {
                    _ if is_in(SWITCHES, &name) => None,
                    Some(value) => Some(value.into()),
                    None => Some(words.next()?),
                };
                (name, value)
            }
            None => (positional.into(), Some(word)),
        };
        if !is_in(NO_PART_OF_A_SPEC, &name) {
            spec.settings.entry(name).or_default().extend(value);
        }
    }
    Some(spec)
}

fn is_in(list: &str, name: &str) -> bool {
    list.split(' ').any(|own| own == name)
}
