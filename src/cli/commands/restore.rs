//! `migrate restore`: a plan of one step, made from a backup.

use super::apply::execute;
use super::rerun_args;
use crate::cli::Exit;
use crate::cli::args::{RestoreArgs, VarArgs};
use crate::cli::render::ending::NextCommands;
use crate::cli::terminal::Terminal;
use crate::engine::plan::Plan;
use crate::error::Result;
use crate::features::REGISTRY;
use crate::features::backup::restore::Restore;
use crate::model::finding::Acceptance;

pub async fn run(args: &RestoreArgs, terminal: &Terminal) -> Result<Exit> {
    let read = |path: &_, vault: &_| Restore::read(path, vault, args.only_missing);
    let restore =
        super::read_stored(&args.backup, (&args.run.cluster, &args.run.state), terminal, read)
            .await?;
    let name = format!("restore-{}", &restore.digest[..8]);
    let fingerprint = restore.digest.clone();
    let accept: Vec<Acceptance> = args
        .accept
        .iter()
        .map(|entry| entry.parse().map_err(crate::error::Error::new))
        .collect::<Result<_>>()?;
    accept.iter().try_for_each(|entry| entry.check(REGISTRY.codes()))?;
    let plan = Plan::of_one_step(&name, "restore", fingerprint, accept, Box::new(restore));
    if args.dry_run {
        let place = (&args.run.cluster, &args.run.state);
        let report = super::plan::preview(&plan, (&[], false), place, terminal).await?;
        super::plan::show(&report, terminal);
        return Ok(super::plan::exit(&report, false));
    }
    let place = |first: &std::path::Path| {
        rerun_args(first, &VarArgs::default(), &args.run.state, &args.run.cluster)
    };
    let mut resume = format!("migrate restore {}", place(&args.backup));
    resume.extend(args.only_missing.then_some(" --only-missing"));
    resume.extend(
        args.accept
            .iter()
            .map(|entry| format!(" --accept {}", crate::support::text::shell_word(entry))),
    );
    let undo = format!("migrate rollback {}", place(name.as_ref()));
    let commands = NextCommands { resume, undo, ..NextCommands::default() };
    Ok(execute(&plan, &args.run, &[], None, commands, terminal).await?.exit)
}
