//! `migrate approve`.

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{compile, environment};
use crate::cli::args::{ApproveArgs, Format};
use crate::cli::fleet;
use crate::cli::render::page::Page;
use crate::cli::render::{progress, report};
use crate::cli::terminal::Terminal;
use crate::clients::k8s::approval::ApprovalKind;
use crate::engine::codes::STATE_MISSING;
use crate::engine::report::FORMAT_VERSION;
use crate::engine::{Role, Runner, Session};
use crate::error::{Error, Result};
use crate::support::text::some_of;

pub async fn run(args: ApproveArgs, terminal: &Terminal) -> Result<()> {
    let args = fleet::select(args)?.one("approve")?;
    let mut plan = compile(&args.plan)?;
    let positions = plan.find(&args.step)?;
    let (decision, words) = match (args.rerun, args.skip) {
        (true, _) => (ApprovalKind::Rerun, "is to run again"),
        (_, true) => (ApprovalKind::Skip, "is taken as done"),
        _ => (ApprovalKind::Approve, "is approved"),
    };
    let env = environment(
        (&args.cluster, &args.state),
        &plan.header.cluster,
        terminal,
        CancellationToken::new(),
    );
    for planned in positions.iter().map(|&position| &plan.steps[position]) {
        let step = &planned.id;
        let applies = if decision == ApprovalKind::Approve {
            planned.is_gate()
        } else {
            planned.role == Role::Runs
        };
        if !applies {
            return Err(Error::new(format!(
                "that does not apply to `{step}`, whose kind is `{}`",
                planned.kind
            ))
            .hint("an `approval` is approved, and an interrupted `exec` takes --rerun or --skip"));
        }
    }
    // The approver may have no access to the journal of the run that is waiting.
    plan.header.accept.extend(STATE_MISSING.name.parse());
    let session = Session::open(env, &plan.header.name.0).await?;
    let runner = Runner::new(&session, &plan, &[])?;
    let preview = match decision {
        ApprovalKind::Approve => {
            Some(progress::during(terminal, "previewing", runner.preview()).await?)
        }
        ApprovalKind::Rerun | ApprovalKind::Skip => None,
    };
    let mut page = Page::default();
    let mut recorded = Vec::new();
    let mut shown = Vec::new();
    for position in positions {
        let step = &plan.steps[position].id;
        let approval = match &preview {
            Some(preview) => runner.approve(position, preview).await?,
            None => runner.rule_on(position, decision).await?,
        };
        let covered = runner.dependents(position);
        page.wrapped(
            0,
            &format!("`{step}` {words} on `{}`, by {}.", session.cluster.context, approval.by),
        );
        if decision == ApprovalKind::Approve && !covered.is_empty() {
            page.wrapped(
                0,
                &format!(
                    "That covers {}, as shown above. Any change to that voids it.",
                    some_of(&covered, 8)
                ),
            );
        }
        recorded.push(json!({"step": step, "ruling": decision, "by": approval.by, "at": approval.at, "covers": covered}));
        shown.extend(covered);
    }
    page.wrapped(0, "The next `migrate apply` carries on.");
    match terminal.format {
        Format::Json => {
            terminal.document(&json!({"formatVersion": FORMAT_VERSION, "approvals": recorded}))
        }
        Format::Text => {
            if let Some(preview) = preview.filter(|_| !shown.is_empty()) {
                terminal
                    .out(&report::text(&runner.report(&preview).only(&shown), terminal.verbose));
            }
            terminal.out(&page.finish())
        }
    }
    Ok(())
}
