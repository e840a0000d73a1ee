//! Spells what the analysis found for the command line: settings as flags, suggestions as commands.

use tokentime_findings::{Finding, Suggestion};
use tokentime_record::{Manifest, Run, SweepPlan};
use tokentime_runner::settings::{Settings, find};
use tokentime_runner::stored::{Recalled, Stored};
use tokentime_runner::{Result, RunSpec, suggestion};
use tokentime_summary::{Analysis, Comparison, Summary, Sweep, analyse};

use crate::command_line::shell_line;
use crate::flags::spell;

/// The run that tries a suggestion.
pub struct Suggested {
    pub spec: RunSpec,
    /// What to add to the finding's message, if the run lacks secrets that the stored one had.
    pub note: Option<String>,
    line: String,
}

/// `None` if the stored run has no settings, or if they cannot be read.
pub fn suggested_run(run: &Manifest, suggestion: Suggestion) -> Option<Suggested> {
    let stored = Stored::of_run(run)?;
    let Recalled { mut values, missing } = stored.to_show();
    let spec = suggestion::apply(suggestion, &RunSpec::read(&values).ok()?, &run.workload).ok()?;
    // A prediction has settings of its own, beside those of its run.
    values.retain(|name| find(RunSpec::table(), name).is_none());
    values.extend(spec.values());
    // What the suggestion changes comes last, where it is easy to see.
    values.extend(suggestion::changes(suggestion).values());
    let note = (!missing.is_empty())
        .then(|| format!("Secrets are never stored, so add {} again.", missing.join(", ")));
    Some(Suggested { spec, note, line: shell_line(stored.kind(), &values) })
}

/// Analyses a run, with its findings spelled.
pub fn analysed(run: &Run) -> Result<Analysis> {
    /// Columns of a large run are above this, and the blocks that it is read in are below.
    const COLUMN_BYTES: usize = 4 << 20;
    tokentime_net::return_large_buffers(COLUMN_BYTES);
    let mut analysis = analyse(run)?;
    spell_summary(&mut analysis.summary);
    Ok(analysis)
}

pub fn spell_summary(summary: &mut Summary) {
    let run = &summary.figures.run;
    summary.repeat_command = Stored::of_run(run).map(repeat_command);
    for finding in &mut summary.findings {
        if let Some(next) = finding.suggestion.and_then(|one| suggested_run(run, one)) {
            finding.next = Some(next.line);
            finding.message.extend(next.note.map(|note| format!(" {note}")));
        }
    }
    spell_findings(&mut summary.findings);
}

pub fn spell_sweep(sweep: &mut Sweep, plan: &SweepPlan) {
    sweep.command = Stored::of_sweep(plan).map(repeat_command).unwrap_or_default();
    spell_findings(&mut sweep.findings);
    spell_findings(sweep.cause.as_mut_slice());
    for point in &mut sweep.points {
        spell_summary(&mut point.summary);
    }
}

pub fn compared(base: &Analysis, new: &Analysis, threshold: f64) -> Comparison {
    let mut comparison = tokentime_summary::compare(base, new, threshold);
    spell_findings(&mut comparison.findings);
    comparison
}

fn spell_findings(findings: &mut [Finding]) {
    for finding in findings {
        finding.message = spell(&finding.message);
    }
}

fn repeat_command(stored: Stored) -> String {
    shell_line(stored.kind(), &stored.repeat_to_show())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tokentime_findings::TextKind;
    use tokentime_record::{Arrival, Lengths, Load, StoredSpec};
    use tokentime_runner::spec::BUILTIN_DATASET;

    use super::*;
    use crate::config::Given;
    use crate::flags::{add_flags, typed_values};
    use crate::tables::Measuring;

    /// Any of these may be among stored settings. Those that do not fit the ones before are dropped.
    const FRAGMENTS: [&str; 36] = [
        "--rate 50",
        "--rate=2.5 --arrival gamma --burstiness 0.3 --exact-rate",
        "--concurrency 64",
        "--batch=4",
        "--ramp 1m --ramp-from 2",
        "--trace t.jsonl --trace-speed 2 --trace-window 1m..90s --trace-time-unit ms",
        "--trace-block-size 16",
        "--cancel 7% --cancel-after 0.0005",
        "--requests 100",
        "--duration 1h30m --grace 0",
        "--warmup 1.5s",
        "--seed 7 --shard 0/2 --start-at 2031-01-01T00:00:00Z",
        "--skip 5",
        "--preset chat",
        "--input-tokens 128@70+normal:50:5@30",
        "--output-tokens 10-200",
        "--include-template",
        "--prefix-tokens 64 --prefix-pool 3 --prefix-hits 50%",
        "--token-ids",
        "--dataset 'my prompts.csv' --prompt-column 'a b' --no-shuffle --min-tokens 4",
        "--turns 3 --think-time 2s",
        "--images 2 --image-size 64",
        "--no-ignore-eos",
        "--system='-be brief; $HOME'",
        "--model a,b --model 'c d'",
        "--api-key [hidden]",
        "--header 'X-Team: [hidden]' --header=B:[hidden]",
        r#"--extra-body '{"min_p":0.1,"api_key":"[hidden]","ignore_eos":true}'"#,
        "--top-k -1 --temperature 0",
        "--slo ttft=200ms,e2e=1m --fail-under 99%",
        "--engine tp_size=2,dtype=bfloat16",
        "--out old --output old.json",
        "--format json",
        "--no-progress",
        "--gpus 0,1 --no-metrics",
        "--workers 2 --timeout 20s --http2",
    ];

    /// Through clap and the runner's checks, as if it had been typed.
    fn parse(line: &str) -> Result<RunSpec> {
        let words = shlex::split(line).ok_or("bad quoting")?.split_off(2);
        let table = Measuring::Run.table();
        let command = add_flags(clap::Command::new("run").no_binary_name(true), table);
        let typed = typed_values(&command.try_get_matches_from(&words)?, table);
        let spec = RunSpec::read(&Given::new(Measuring::Run, typed)?.values)?;
        spec.check().map(|()| spec)
    }

    fn manifest_of(spec: &RunSpec) -> Manifest {
        let mut stored = StoredSpec::default();
        for (name, texts) in spec.values().iter() {
            let texts = texts.iter().map(|text| text.to_string_lossy().into());
            stored.settings.insert(name.into(), texts.collect());
        }
        let mut run = Manifest { spec: Some(stored), ..Manifest::default() };
        if spec.load.trace.is_some() {
            run.workload.load = Load::Open { rate: 1.0, arrival: Arrival::Trace, cap: None };
        }
        run
    }

    fn suggestions() -> impl Strategy<Value = Suggestion> {
        prop_oneof![
            (1..100u32).prop_map(Suggestion::Concurrency),
            (1..400u32).prop_map(|tenths| Suggestion::Rate(f64::from(tenths) / 10.0)),
            Just(Suggestion::FreshPrompts),
            Just(Suggestion::MixedLengths { of: TextKind::Prompts, least: 25, most: 100 }),
            Just(Suggestion::MixedLengths { of: TextKind::Replies, least: 50, most: 150 }),
            any::<(bool, bool)>().prop_map(|(use_builtin_prompts, allow_eos)| {
                Suggestion::NaturalReplies { use_builtin_prompts, allow_eos }
            }),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_suggested_command_parses_and_does_what_it_says(
            fragments in prop::collection::vec(prop::sample::select(&FRAGMENTS[..]), 0..10),
            suggestion in suggestions(),
        ) {
            let mut stored = String::from("tokentime run http://127.0.0.1:1");
            for fragment in fragments {
                let longer = format!("{stored} {fragment}");
                if parse(&longer).is_ok() {
                    stored = longer;
                }
            }
            let run = manifest_of(&parse(&stored).unwrap());
            let next = suggested_run(&run, suggestion).expect(&stored);
            let line = next.line.clone();
            let spec = parse(&line).map_err(|error| format!("{line}: {error}")).unwrap();
            prop_assert_eq!(&spec, &next.spec, "{}", line);
            prop_assert!(!line.contains("hidden") && !line.contains("old"), "{}", line);
            prop_assert_eq!((spec.load.seed, spec.sharding.shard), (None, None));
            let load = &spec.load;
            match suggestion {
                Suggestion::Concurrency(count) => {
                    prop_assert_eq!((load.concurrency, load.rate, load.batch), (Some(count), None, None));
                    prop_assert!(load.ramp.is_none() && load.trace.is_none());
                }
                Suggestion::Rate(rate) => prop_assert!(load.rate == Some(rate) && load.ramp_from < Some(rate)),
                Suggestion::NaturalReplies { use_builtin_prompts, allow_eos } => {
                    prop_assert!(!use_builtin_prompts || spec.prompts.dataset == Some(BUILTIN_DATASET.into()));
                    prop_assert!(!allow_eos || (spec.prompts.no_ignore_eos && !line.contains("ignore_eos")));
                }
                Suggestion::MixedLengths { of, least, most } => {
                    let lengths = if of == TextKind::Prompts { spec.prompts.input_tokens } else { spec.prompts.output_tokens };
                    prop_assert_eq!(lengths, Some(Lengths::Uniform(least, most)));
                }
                Suggestion::FreshPrompts => {}
            }
        }
    }
}
