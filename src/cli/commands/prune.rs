//! `migrate prune`.

use jiff::Timestamp;
use serde_json::json;

use super::identify;
use crate::cli::args::{Format, PruneArgs, VarArgs};
use crate::cli::render::page::{PLAIN, Page};
use crate::cli::terminal::Terminal;
use crate::engine::journal::{Pruned, Retention, RunHeader};
use crate::engine::report::FORMAT_VERSION;
use crate::error::Result;

pub async fn run(args: &PruneArgs, terminal: &Terminal) -> Result<()> {
    let state = args.state.dir();
    let plan = args.plan.as_deref().map(|plan| identify(plan, &VarArgs::default())).transpose()?;
    let since = args.older_than.and_then(|age| Timestamp::now().checked_sub(age).ok());
    let lock = if args.dry_run || state.read().await?.store.is_none() {
        None
    } else {
        Some(state.lock("(pruning)").await?)
    };
    let retention = Retention { keep: args.keep.get().into(), since };
    let pruned = state
        .prune(plan.as_ref().map(|(name, _)| name.as_str()), &retention, lock.as_ref())
        .await?;
    if terminal.format == Format::Json {
        let runs: Vec<_> = pruned
            .iter()
            .map(|(run, what)| json!({"run": run.id, "plan": run.plan, "removed": what}))
            .collect();
        terminal.document(
            &json!({"formatVersion": FORMAT_VERSION, "dryRun": args.dry_run, "pruned": runs}),
        );
        return Ok(());
    }
    let row = |(run, what): &(RunHeader, Pruned)| {
        let what = match what {
            Pruned::Run => "the run, its backups and logs",
            Pruned::Files => "its backups and logs; it alone records changes that stand",
        };
        vec![run.id.to_string(), run.plan.clone(), what.to_owned()]
    };
    let mut page = Page::default();
    if pruned.is_empty() {
        page.wrapped(0, &format!("Nothing to prune in {state}."));
    } else {
        let heading = if args.dry_run { "WOULD REMOVE" } else { "REMOVED" };
        page.table(&["RUN", "PLAN", heading], pruned.iter().map(row), (0, |_| PLAIN));
    }
    terminal.out(&page.finish());
    Ok(())
}
