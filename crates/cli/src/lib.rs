//! The `tokentime` command. It turns flags into the runner's specs, and prints.
//! This library serves the command, also as the wheel installs it; to record from Rust, use `tokentime-recorder`.

mod ab;
mod bench;
mod calibrate;
mod compare;
mod merge;
mod observe;
mod predict;
mod profile;
mod report;
mod run;
mod sim;
mod sweep;
mod tune;

use std::ffi::OsString;

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use tokentime_frontend::config::Given;
use tokentime_frontend::exit::Exit;
use tokentime_frontend::tables::Measuring;
use tokentime_frontend::{flags, output, signals};
use tokentime_runner::Result;
use tokentime_runner::observe::Way;
use tokentime_workload::{SANDBOX_COMMAND, serve_sandbox, set_sandbox_program};

/// Measures how fast an LLM inference server or engine is, and explains the numbers.
#[derive(Parser)]
#[command(name = "tokentime", bin_name = "tokentime", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  tokentime run                          try it on the built-in simulator
  tokentime run http://127.0.0.1:8000    measure a server, one request at a time
  tokentime report tokentime-runs/NAME   print a stored run again

Exit status: 0 done; 1 no request succeeded, a run must not be quoted, or a gate failed; 2 wrong
usage, or a file that cannot be read or written; 130 interrupted.";

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Measure one load against a server, store the run and print its report
    #[command(after_help = run::EXAMPLES)]
    Run,
    /// Explain a stored run, or another benchmark's result file
    Report(report::Args),
    /// Say whether two runs differ, by how much, and how surely
    Compare(compare::Args),
    /// Run servers on the same prompts in interleaved rounds, then compare them
    #[command(after_help = ab::EXAMPLES, override_usage = "tokentime ab [OPTIONS] <ARM> <ARM>...")]
    Ab,
    /// Run a series of loads, or search for the highest that meets the SLOs
    #[command(after_help = sweep::EXAMPLES)]
    Sweep,
    /// Probe a server for two minutes, describe it, and store a model of it
    #[command(after_help = profile::EXAMPLES)]
    Profile,
    /// Say what a load would give, or how much the server can take, without measuring it
    #[command(after_help = predict::EXAMPLES)]
    Predict,
    /// Find the server's settings that serve the most within the SLOs, and prove them
    #[command(after_help = tune::EXAMPLES)]
    Tune,
    /// Explain a server's present traffic from its metrics, and send it no load
    #[command(after_help = observe::WATCH_EXAMPLES)]
    Watch,
    /// Pass other clients' requests on to a server, and record them as a run
    #[command(after_help = observe::PROXY_EXAMPLES)]
    Proxy,
    /// Stand in for `vllm bench` and `trtllm-bench`, with their flags and their output
    Bench(Box<bench::Args>),
    /// Join the shards of one run
    Merge(merge::Args),
    /// Serve a simulated engine on 127.0.0.1
    Sim(Box<sim::Args>),
    /// Find how many streams this machine can measure, and how exactly
    Calibrate(calibrate::Args),
    /// Print a script that completes commands and flags in your shell
    #[command(after_help = "Example:\n  source <(tokentime completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Only the command that is used gets its flags: all of them would take over a megabyte.
fn cli() -> clap::Command {
    let add_bench_flags = |own| bench::with_both_spellings(bench::Args::augment_args(own));
    let mut cli = Cli::command().mut_subcommand("bench", |own| own.defer(add_bench_flags));
    for command in Measuring::ALL {
        cli = cli.mut_subcommand(command.name(), |own| own.defer(add_settings));
    }
    cli
}

fn add_settings(own: clap::Command) -> clap::Command {
    let command = Measuring::ALL.into_iter().find(|command| command.name() == own.get_name());
    flags::add_flags(own, command.map_or(&[], |command| command.table()))
}

/// The settings of a command that measures, with what `--config` adds.
fn given(command: Measuring, matches: &ArgMatches) -> Result<Given> {
    let own = matches.subcommand_matches(command.name()).unwrap_or(matches);
    let typed = flags::typed_values(own, command.table());
    let given = Given::new(command, typed)?;
    for note in &given.notes {
        output::say(&flags::spell(note));
    }
    Ok(given)
}

fn completions(shell: clap_complete::Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli(), "tokentime", &mut script);
    output::deliver(None, |out| out.write_all(&script)).map(|()| Exit::Done)
}

fn execute(arguments: Vec<OsString>, program: &[OsString]) -> Result<Exit> {
    let words: Vec<String> = arguments.iter().map(|word| word.to_string_lossy().into()).collect();
    let matches = cli().no_binary_name(true).try_get_matches_from(arguments);
    let matches = matches.unwrap_or_else(|error| bench::name_the_flag(error, &words).exit());
    let given = |command| given(command, &matches);
    match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command {
        Command::Run => run::main(&given(Measuring::Run)?),
        Command::Report(args) => report::main(&args),
        Command::Compare(args) => compare::main(&args),
        Command::Ab => ab::main(&given(Measuring::Ab)?),
        Command::Sweep => sweep::main(&given(Measuring::Sweep)?),
        Command::Profile => profile::main(&given(Measuring::Profile)?),
        Command::Predict => predict::main(&given(Measuring::Predict)?),
        Command::Tune => tune::main(&given(Measuring::Tune)?),
        Command::Watch => observe::main(Way::Watch, &given(Measuring::Watch)?),
        Command::Proxy => observe::main(Way::Proxy, &given(Measuring::Proxy)?),
        Command::Bench(args) => bench::main(&args),
        Command::Merge(args) => merge::main(&args),
        Command::Sim(args) => sim::main(&args),
        Command::Calibrate(args) => calibrate::main(&args, program),
        Command::Completions { shell } => completions(shell),
    }
}

/// Runs the command that `arguments` spell, and gives its exit status. `program` starts another like it.
#[doc(hidden)]
pub fn main(arguments: Vec<OsString>, program: &[OsString]) -> u8 {
    if arguments == [SANDBOX_COMMAND] {
        return serve_sandbox().map_or(Exit::Unusable, |()| Exit::Done) as u8;
    }
    set_sandbox_program(program);
    tokentime_net::make_room_for_files();
    signals::survive_file_size_limit();
    let exit = execute(arguments, program).unwrap_or_else(|error| {
        output::say_error(&error.to_string());
        Exit::Unusable
    });
    exit as u8
}
