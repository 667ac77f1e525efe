//! `migrate move-state`: from a folder to a bucket, or back.

use std::path::Path;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{bucket_url, environment, scratch_folder};
use crate::cli::args::{Format, MoveStateArgs, StateArgs};
use crate::cli::render::page::Page;
use crate::cli::render::progress;
use crate::cli::terminal::Terminal;
use crate::engine::Session;
use crate::engine::journal::Move;
use crate::engine::plan::ClusterChoice;
use crate::engine::report::FORMAT_VERSION;
use crate::error::{Error, ErrorKind, Result};
use crate::support::text::{count, shell_word};

pub async fn run(args: &MoveStateArgs, terminal: &Terminal) -> Result<()> {
    let scratch = scratch_folder()?;
    let from = state_at(&args.from, &scratch.path().join("from"), args)?;
    let to = state_at(&args.to, &scratch.path().join("to"), args)?;
    let (source, target) = (from.dir(), to.dir());
    if source.place() == target.place() {
        return Err(
            Error::new(format!("the state is in {target} already")).hint("name another place")
        );
    }
    let members = source.members().await?;
    if members.is_empty() && !source.has_any().await? {
        return Err(Error::new(format!("there is no state in {source}"))
            .hint("name the --state-dir or --state that `apply` used"));
    }
    let members = members.iter().map(|name| (from.of_member(name), to.of_member(name)));
    let (mut runs, mut files) = (0, 0);
    // A fleet's own note comes last, since it sends people to the new place.
    for (from, to) in members.chain([(from.clone(), to.clone())]) {
        let prepare = || Move::prepare(from.dir(), to.dir());
        let moving = prepare().await?;
        (runs, files) = (runs + moving.size().0, files + moving.size().1);
        match progress::during(terminal, "moving", moving.run(None)).await {
            Err(missing) if missing.kind == ErrorKind::KeyMissing => {
                let place = (&args.cluster, &StateArgs::at(scratch.path().join("none")));
                let env = environment(
                    place,
                    &ClusterChoice::default(),
                    terminal,
                    CancellationToken::new(),
                );
                let session = Session::open(env, "")
                    .await
                    .map_err(|cause| Error { others: vec![cause], ..missing })?;
                let key = (session.sealing_vault().await?, &*session.cluster.uid);
                progress::during(terminal, "moving", prepare().await?.run(Some(key))).await?;
            }
            moved => moved?,
        }
    }
    if terminal.format == Format::Json {
        terminal.document(&json!({"formatVersion": FORMAT_VERSION, "from": args.from, "to": args.to, "runs": runs, "files": files}));
        return Ok(());
    }
    let flag = if to.bucket.is_some() { "--state" } else { "--state-dir" };
    let mut page = Page::default();
    page.wrapped(
        0,
        &format!("{} and {} are now in {target}.", count(runs, "run"), count(files, "file")),
    );
    let unset = if to.bucket.is_none() { ", and neither --state nor MIGRATE_STATE" } else { "" };
    page.wrapped(0, &format!("From now on, pass {flag} {}{unset}.", shell_word(&args.to)));
    if source.is_working_copy() {
        let lacking = "A working copy has only the files that its machine has used. \
            Copy backups/, logs/ and leftovers/ from the old prefix too.";
        page.wrapped(0, lacking);
    } else {
        let kept = format!(
            "Nothing is deleted from {source}, and a command that is given it says where to go."
        );
        page.wrapped(0, &kept);
    }
    terminal.out(&page.finish());
    Ok(())
}

fn state_at(place: &str, working_copy: &Path, args: &MoveStateArgs) -> Result<StateArgs> {
    let bucket = bucket_url(place)?;
    let mut state =
        StateArgs::at(if bucket.is_some() { working_copy.into() } else { place.into() });
    state.bucket = bucket;
    state.state_profile.clone_from(&args.state_profile);
    state.following(&args.cluster);
    Ok(state)
}
