//! `migrate scan`.

use std::path::Path;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{environment, suggestions};
use crate::cli::Exit;
use crate::cli::args::{Format, ScanArgs, StateArgs};
use crate::cli::render::progress;
use crate::cli::render::scan::{WrittenDraft, text};
use crate::cli::terminal::Terminal;
use crate::clients::helm::Helm;
use crate::clients::k8s::Cluster;
use crate::engine::plan::ClusterChoice;
use crate::engine::report::FORMAT_VERSION;
use crate::engine::{AccountProblem, Connection, View, connect};
use crate::error::{Error, IoContext, Result};
use crate::features::REGISTRY;
use crate::model::object::Resource;
use crate::scan::draft::{self, Draft, Drafter};
use crate::scan::{KnownComponents, Scan, Unchecked};
use crate::support::files::write_shared;

pub async fn run(args: &ScanArgs, terminal: &Terminal) -> Result<Exit> {
    let table = KnownComponents::load(args.known.as_deref())?;
    let no_state = StateArgs::at(Default::default());
    let place = (&args.cluster, &no_state);
    let mut env = environment(place, &ClusterChoice::default(), terminal, CancellationToken::new());
    env.connect.needs_identity = false;
    let mut connection = connect(&env).await?;
    let without_aws = disable_aws_if_unusable(&mut connection);
    let Connection { clients, cluster, endpoint, .. } = &connection;
    let view = View::live(clients, REGISTRY);
    let namespace = args.namespace.as_deref();
    if let Some(name) = namespace
        && let Ok(None) = view.get(&Resource::namespaces().named(None, name)).await
    {
        return Err(Error::new(format!(
            "the cluster `{}` has no namespace `{name}`",
            cluster.context
        ))
        .hint("`kubectl get namespaces` lists them"));
    }

    let mut scan = progress::during(terminal, "scanning", Scan::of(&view, namespace, &table)).await;
    if scan.is_blind
        && let Some(first) = scan.unchecked.first()
    {
        return Err(Error::new(format!("nothing could be scanned: {}", first.cause)).hint(
            "use a context that has the `view` role, or name your own namespace with --namespace",
        ));
    }
    scan.unchecked.extend(without_aws);
    let is_clean = scan.tally().0 == 0 && scan.unchecked.iter().all(|it| !it.failed);
    let mut written = None;
    let mut undrafted = Vec::new();
    if let Some(folder) = &args.draft {
        let helm = Helm::new(env.helm.clone(), endpoint.clone());
        let status = progress::Spinner::new(terminal, "drafting");
        let progress = |message: &str, is_news| status.say(message, is_news);
        let drafts;
        (drafts, undrafted) = status
            .during(draft::all(&scan, &Drafter { view: &view, helm: &helm, progress: &progress }))
            .await;
        let write = |draft| write(draft, cluster, folder);
        written = Some(drafts.iter().map(write).collect::<Result<Vec<_>>>()?);
    }
    match terminal.format {
        Format::Text if terminal.quiet && is_clean && written.is_none() => {}
        Format::Text => terminal.out(&text(
            &scan,
            cluster,
            written.as_deref().map(|it| (it, &*undrafted)),
            terminal.verbose,
        )),
        Format::Json => {
            let mut document = json!(scan);
            document["formatVersion"] = FORMAT_VERSION.into();
            document["cluster"] = json!(cluster);
            document["drafts"] = json!(written.unwrap_or_default());
            document["undrafted"] = json!(undrafted);
            terminal.document(&document);
        }
    }
    if undrafted.iter().any(|it| it.failed) {
        return Ok(Exit::Failed);
    }
    Ok(if args.detailed_exitcode && !is_clean { Exit::ChangesPending } else { Exit::Done })
}

/// Turns unusable AWS off, and returns why. Another cluster's load balancers would look leaked.
fn disable_aws_if_unusable(connection: &mut Connection) -> Option<Unchecked> {
    let (cause, failed) = match connection.account_problem.take() {
        None if connection.clients.aws.is_some() => return None,
        None => ("pass --eks NAME to have AWS asked".to_owned(), false),
        Some(AccountProblem::Mismatch(it)) => {
            (format!("`{}` is another cluster: {}", it.subject, it.cause), true)
        }
        Some(AccountProblem::Unreachable(_, error)) => (error.message, true),
    };
    connection.clients.aws = None;
    connection.cluster.eks = None;
    let what = "node groups, the authentication mode and leaked load balancers".to_owned();
    Some(Unchecked { what, cause, failed })
}

/// Writes a draft's files. An existing file is kept, because someone may have edited it.
fn write(draft: &Draft, cluster: &Cluster, folder: &Path) -> Result<WrittenDraft> {
    std::fs::create_dir_all(folder).doing("make the folder", folder)?;
    let file = folder.join(draft.file());
    let mut files = Vec::new();
    if let Some((name, values)) = draft.values_file().zip(draft.values.as_ref()) {
        files.push((folder.join(name), suggestions::file_text(values)?));
    }
    files.push((file.clone(), draft.text(cluster)?));
    let mut kept = false;
    for (path, text) in &files {
        kept |= !create(path, text)?;
    }
    Ok(WrittenDraft {
        kept,
        file: file.display().to_string(),
        purpose: draft.purpose.clone(),
        required_vars: draft.required().map(str::to_owned).collect(),
        notes: draft.notes.clone(),
    })
}

/// Writes the file atomically unless it exists. Returns whether it now holds `text`.
fn create(path: &Path, text: &str) -> Result<bool> {
    if path.symlink_metadata().is_ok() {
        return Ok(std::fs::read(path).is_ok_and(|there| there == text.as_bytes()));
    }
    write_shared(path, text).map(|()| true)
}
