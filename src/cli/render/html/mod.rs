//! One run as a page for a change ticket, from the journal alone.

mod graph;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::status::{RunStatus, describe};
use crate::engine::Reversibility;
use crate::engine::journal::{Entry, Record, Run, RunHeader, StepOutcome};
use crate::engine::report::{FORMAT_VERSION, ObjectReport};
use crate::error::{Error, Result};

use crate::support::text::printable;

const TEMPLATE: &str = include_str!("../../../../templates/report.html.tera");

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunReport {
    format_version: u32,
    run: RunStatus,
    timeline: Vec<TimelineRow>,
    changes: Vec<ChangeRow>,
    findings: Vec<Value>,
    graph: graph::Drawing,
}

#[derive(Serialize)]
struct TimelineRow {
    at: Timestamp,
    step: String,
    status: &'static str,
    message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ChangeRow {
    step: String,
    title: String,
    objects: Vec<ObjectReport>,
    /// Whether any of it is still in place.
    stands: bool,
    undo: Reversibility,
}

impl RunReport {
    pub fn of(header: RunHeader, entries: &[Entry], is_active: bool) -> Self {
        let mut run = Run::new(header);
        entries.iter().for_each(|entry| run.apply_entry(entry.clone()));
        let mut findings = Vec::new();
        for entry in entries {
            let Record::Found { step, findings: found } = &entry.record else { continue };
            for mut finding in found.iter().filter(|finding| finding.is_object()).cloned() {
                finding["step"] = step.as_deref().unwrap_or_default().into();
                if !findings.contains(&finding) {
                    findings.push(finding);
                }
            }
        }
        Self {
            format_version: FORMAT_VERSION,
            timeline: entries.iter().filter_map(timeline_row).collect(),
            changes: entries.iter().filter_map(|entry| change_row(&run, entry)).collect(),
            findings,
            graph: graph::draw(&run.graph),
            run: describe(&run, is_active),
        }
    }

    pub fn html(&self) -> Result<String> {
        let mut data = json!(self);
        for change in data["changes"].as_array_mut().into_iter().flatten() {
            let objects = change["objects"].as_array_mut().into_iter().flatten();
            for field in objects.filter_map(|object| object["fields"].as_array_mut()).flatten() {
                for side in ["before", "after"] {
                    field[side] = field.get(side).map(as_text).unwrap_or_default().into();
                }
            }
        }
        make_printable(&mut data);
        tera::Context::from_serialize(&data)
            .and_then(|context| tera::Tera::one_off(TEMPLATE, &context, true))
            .map_err(|cause| Error::new(format!("cannot draw the report: {cause}")))
    }
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| format!("{value:#}"), str::to_owned)
}

fn make_printable(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable(text),
        Value::Array(items) => items.iter_mut().for_each(make_printable),
        Value::Object(fields) => fields.values_mut().for_each(make_printable),
        _ => {}
    }
}

fn timeline_row(Entry { at, record, .. }: &Entry) -> Option<TimelineRow> {
    let (step, (status, message)) = match record {
        Record::ApplyBegan { by, .. } => ("", ("apply began", by.as_str())),
        Record::RollbackBegan { by, .. } => ("", ("rollback began", by.as_str())),
        Record::ApplyEnded(ending) => ("", ("apply ended", ending.name())),
        Record::RollbackEnded(ending) => ("", ("rollback ended", ending.name())),
        Record::StepBegan { step } => (step.as_str(), ("began", "")),
        Record::StepEnded { step, outcome, .. } => (step.as_str(), StepOutcome::parts(outcome)),
        _ => return None,
    };
    Some(TimelineRow { at: *at, step: step.to_owned(), status, message: message.to_owned() })
}

fn change_row(run: &Run, entry: &Entry) -> Option<ChangeRow> {
    let (Record::Intent { step, title, secrets, undoing: false, .. }, Some(change)) =
        (&entry.record, run.changes.get(&entry.seq))
    else {
        return None;
    };
    let effects = || {
        change
            .effects
            .values()
            .filter(|effect| !effect.is_transient() && !effect.only_moves_ownership())
    };
    effects().next().map(|_| ChangeRow {
        undo: change.verdict.clone(),
        step: step.clone(),
        title: title.clone(),
        objects: effects()
            .filter(|effect| !effect.is_command())
            .map(|effect| ObjectReport::of(effect, secrets))
            .collect(),
        stands: change.effects_in_place().next().is_some(),
    })
}
