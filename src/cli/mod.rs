//! The command line: arguments in, text or JSON and an exit code out.

mod args;
mod commands;
mod conclusion;
mod fleet;
mod notices;
mod render;
mod signals;
mod terminal;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use clap::Parser;

use crate::error::{Error, ErrorKind};
use crate::support::secrets::passphrase;
use crate::support::template;
use args::{Cli, Format};
use terminal::Terminal;

/// The exit codes. Scripts depend on these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    ChangesPending = 2,
    Paused = 3,
    Locked = 4,
    RollbackIncomplete = 5,
}

/// Runs `migrate` with this process's arguments and environment.
pub fn main() -> ExitCode {
    passphrase::take_from_environment();
    if std::env::args_os().skip(1).eq([template::WORKER_FLAG]) {
        return template::serve();
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(message) => {
            let mut args = std::env::args_os();
            if args.any(|arg| arg == "--no-color") || std::env::var_os("MIGRATE_NO_COLOR").is_some()
            {
                anstream::ColorChoice::Never.write_global();
            }
            message.print().ok();
            // clap would exit with 2, which here means that changes are pending.
            return if message.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    let terminal = Terminal::new(&cli.output);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let result = match runtime {
        Err(cause) => Err(Error::new(format!("cannot start: {cause}"))),
        Ok(runtime) => {
            let result = runtime.block_on(commands::run(cli.command, &terminal));
            // An unanswered prompt is still blocked on stdin.
            runtime.shutdown_background();
            result
        }
    };
    // Any other exit code already says that something needs attention, and says it better.
    let result = match result {
        Ok(exit @ (Exit::Done | Exit::ChangesPending)) => terminal::check_output().map(|()| exit),
        other => other,
    };
    ExitCode::from(result.unwrap_or_else(|error| fail(&terminal, &error)) as u8)
}

/// Shows an error, and gives the exit code for it.
fn fail(terminal: &Terminal, error: &Error) -> Exit {
    let exit = match error.kind {
        ErrorKind::Locked | ErrorKind::Overtaken => Exit::Locked,
        ErrorKind::RollbackBlocked => Exit::RollbackIncomplete,
        ErrorKind::Failed
        | ErrorKind::Forbidden
        | ErrorKind::NotFound
        | ErrorKind::Stale
        | ErrorKind::KeyMissing => Exit::Failed,
    };
    terminal.err(&render::error::text(error));
    if terminal.format == Format::Json {
        terminal.event(&render::error::json(error, exit as u8));
    }
    exit
}
