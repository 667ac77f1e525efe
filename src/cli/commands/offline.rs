//! `migrate validate` and `migrate graph`, which need no cluster.

use serde::Serialize;
use serde_json::json;

use super::compile;
use crate::cli::args::{Format, GraphArgs, GraphFormat, PlanArgs};
use crate::cli::terminal::Terminal;
use crate::engine::plan::{Body, Plan};
use crate::engine::report::FORMAT_VERSION;
use crate::error::{Error, Result};
use crate::model::finding::Finding;
use crate::support::text::{count, printable};

pub fn validate(args: &PlanArgs, terminal: &Terminal) -> Result<()> {
    let plan = compile(args)?;
    let lints = plan.steps.iter().flat_map(|step| {
        let lints = if let Body::Run(body) = &step.body { body.lints() } else { &[] };
        lints.iter().filter(|lint| lint.blocks() && !lint.is_accepted_by(&step.accept))
    });
    let describe = |lint: &Finding| {
        Error::new(format!("{} ({}): {}", lint.subject, lint.code, lint.cause)).hint(&lint.remedy)
    };
    Error::gather(lints.map(describe).collect())?;
    let name = &plan.header.name.0;
    let steps = plan.steps.len();
    match terminal.format {
        Format::Json => terminal.document(
            &json!({"formatVersion": FORMAT_VERSION, "plan": name, "valid": true, "steps": steps}),
        ),
        Format::Text => {
            terminal.out(&format!("The plan `{name}` is valid: {}.\n", count(steps, "step")))
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct GraphNode<'a> {
    id: &'a str,
    kind: &'a str,
    skipped: bool,
    /// Steps of one stage can run at the same time.
    stage: usize,
    needs: Vec<&'a str>,
}

pub fn graph(args: &GraphArgs, terminal: &Terminal) -> Result<()> {
    let plan = compile(&args.plan)?;
    let mut nodes = nodes(&plan);
    let template = match (terminal.format, args.format) {
        (Format::Json, _) => {
            terminal.document(&json!({"formatVersion": FORMAT_VERSION, "plan": plan.header.name.0, "steps": nodes}));
            return Ok(());
        }
        (_, GraphFormat::Text) => include_str!("../../../templates/graph.txt.tera"),
        (_, GraphFormat::Dot) => include_str!("../../../templates/graph.dot.tera"),
        (_, GraphFormat::Mermaid) => include_str!("../../../templates/graph.mermaid.tera"),
    };
    let edges: Vec<_> = (plan.steps.iter().enumerate())
        .flat_map(|(to, step)| step.needs.iter().map(move |from| json!({"from": from, "to": to})))
        .collect();
    if let GraphFormat::Text = args.format {
        nodes.sort_by_key(|node| node.stage);
    }
    let drawing = tera::Context::from_serialize(
        &json!({"plan": plan.header.name.0, "steps": nodes, "edges": edges}),
    )
    .and_then(|context| tera::Tera::one_off(template, &context, false))
    .map_err(|cause| Error::new(format!("cannot draw the graph: {cause}")))?;
    terminal.out(&printable(&drawing));
    Ok(())
}

fn nodes(plan: &Plan) -> Vec<GraphNode<'_>> {
    let mut nodes: Vec<GraphNode<'_>> = Vec::new();
    for step in &plan.steps {
        nodes.push(GraphNode {
            id: &step.id,
            kind: step.kind,
            skipped: matches!(step.body, Body::Skipped(_)),
            stage: 1 + step.needs.iter().map(|&need| nodes[need].stage).max().unwrap_or(0),
            needs: step.needs.iter().map(|&need| nodes[need].id).collect(),
        });
    }
    nodes
}
