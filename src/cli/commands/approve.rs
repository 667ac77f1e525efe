//! `migrate approve`.

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{compile, environment};
use crate::cli::args::{ApproveArgs, Format};
use crate::cli::fleet;
use crate::cli::render::page::Page;
use crate::cli::terminal::Terminal;
use crate::engine::report::FORMAT_VERSION;
use crate::engine::{Runner, Session};
use crate::error::Result;
use crate::k8s::signoff::Ruling;
use crate::text::some_of;

pub async fn run(args: ApproveArgs, terminal: &Terminal) -> Result<()> {
    let args = fleet::select(args)?.one("approve")?;
    let plan = compile(&args.plan)?;
    let positions = plan.find(&args.step)?;
    let (ruling, words) = match (args.rerun, args.skip) {
        (true, _) => (Ruling::Rerun, "is to run again"),
        (_, true) => (Ruling::Skip, "is taken as done"),
        _ => (Ruling::Approve, "is approved"),
    };
    let env = environment(
        (&args.cluster, &args.state),
        &plan.header.cluster,
        terminal,
        CancellationToken::new(),
    );
    let session = Session::open(env, &plan.header.name.0).await?;
    let runner = Runner::new(&session, &plan, &[])?;
    let (mut page, mut recorded) = (Page::default(), Vec::new());
    for position in positions {
        let (step, (signoff, behind)) =
            (&plan.steps[position].id, runner.sign_off(position, ruling).await?);
        page.wrapped(
            0,
            &format!("`{step}` {words} on `{}`, by {}.", session.cluster.context, signoff.by),
        );
        if ruling == Ruling::Approve && !behind.is_empty() {
            page.wrapped(
                0,
                &format!("That covers {}, as written now. An edit voids it.", some_of(&behind, 8)),
            );
        }
        recorded.push(json!({"step": step, "ruling": ruling, "by": signoff.by, "at": signoff.at, "covers": behind}));
    }
    page.wrapped(0, "The next `migrate apply` carries on.");
    match terminal.format {
        Format::Json => {
            terminal.document(&json!({"formatVersion": FORMAT_VERSION, "approvals": recorded}))
        }
        Format::Text => terminal.out(&page.finish()),
    }
    Ok(())
}
