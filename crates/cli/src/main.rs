//! The `tokentime` command. It parses flags, wires the libraries together and prints.

mod ab;
mod bench;
mod calibrate;
mod compare;
mod config;
mod engine;
mod exit;
mod open;
mod output;
mod parse;
mod report;
mod run;
mod signals;
mod sim;
mod slo;
mod sweep;
mod words;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Measures how fast an LLM inference server is, and explains the numbers.
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  tokentime run                          try it on the built-in simulator
  tokentime run http://127.0.0.1:8000    measure a server, one request at a time
  tokentime report tokentime-runs/NAME   print a stored run again

Exit status: 0 done; 1 no request succeeded, or a gate failed; 2 wrong usage, or a file that
cannot be read or written; 130 interrupted.";

#[derive(Subcommand)]
enum Command {
    /// Measure one load against a server, store the run and print its report
    Run(Box<run::Args>),
    /// Explain a stored run, or another benchmark's result file
    Report(report::Args),
    /// Say whether two runs differ, by how much, and how surely
    Compare(compare::Args),
    /// Run servers on the same prompts in interleaved rounds, then compare them
    Ab(Box<ab::Args>),
    /// Run a series of loads, or search for the highest that meets the SLOs
    Sweep(Box<sweep::Args>),
    /// Stand in for `vllm bench` and `trtllm-bench`, with their flags and their output
    Bench(Box<bench::Args>),
    /// Serve a simulated engine on 127.0.0.1
    Sim(sim::Args),
    /// Find how many streams this machine can measure, and how exactly
    Calibrate(calibrate::Args),
}

/// The command, and its words after the program's name, with what `--config` adds.
fn parse() -> exit::Result<(Command, Vec<String>)> {
    let cli = Cli::command().mut_subcommand("bench", bench::with_both_spellings);
    let typed: Vec<String> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into()).collect();
    let (matches, words) = match config::expand(&cli, &typed)? {
        Some(words) => {
            (cli.try_get_matches_from(["tokentime".to_owned()].iter().chain(&words)), words)
        }
        None => (cli.try_get_matches(), typed),
    };
    let parsed =
        matches.map_err(bench::name_the_flag).and_then(|matches| Cli::from_arg_matches(&matches));
    Ok((parsed.unwrap_or_else(|error| error.exit()).command, words))
}

fn main() -> ExitCode {
    tokentime_net::make_room_for_files();
    let result = parse().and_then(|(command, words)| match command {
        Command::Run(args) => run::main(&args, words),
        Command::Report(args) => report::main(&args),
        Command::Compare(args) => compare::main(&args),
        Command::Ab(args) => ab::main(&args, &words),
        Command::Sweep(args) => sweep::main(&args, &words),
        Command::Bench(args) => bench::main(&args),
        Command::Sim(args) => sim::main(&args),
        Command::Calibrate(args) => calibrate::main(&args),
    });
    let exit = result.unwrap_or_else(|error| {
        output::say(&format!("error: {error}"));
        exit::Exit::Unusable
    });
    ExitCode::from(exit as u8)
}
