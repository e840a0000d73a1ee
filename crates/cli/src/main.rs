//! The `tokentime` command as a program of its own.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    let program = env::current_exe().map_or("tokentime".into(), Into::into);
    tokentime::main(env::args_os().skip(1).collect(), &[program]).into()
}
