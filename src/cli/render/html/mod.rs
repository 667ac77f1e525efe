//! One run as a page for a change ticket, from the journal alone.

mod graph;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::standing::{RunStatus, describe};
use crate::change::Reversibility;
use crate::engine::report::{FORMAT_VERSION, ObjectReport};
use crate::error::{Error, Result};
use crate::journal::{Entry, Record, Run, RunHeader, StepOutcome};
use crate::text::printable;

const TEMPLATE: &str = include_str!("../../../../templates/report.html.tera");

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    format_version: u32,
    run: RunStatus,
    timeline: Vec<Moment>,
    changes: Vec<Deed>,
    findings: Vec<Value>,
    graph: graph::Drawing,
}

#[derive(Serialize)]
struct Moment {
    at: Timestamp,
    step: String,
    status: &'static str,
    message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Deed {
    step: String,
    title: String,
    objects: Vec<ObjectReport>,
    /// Whether any of it is still in place.
    stands: bool,
    undo: Reversibility,
}

impl Account {
    pub fn of(header: RunHeader, entries: &[Entry], is_active: bool) -> Self {
        let mut run = Run::new(header);
        entries.iter().for_each(|entry| run.absorb(entry.clone()));
        let mut findings = Vec::new();
        for entry in entries {
            let Record::Found { step, findings: found } = &entry.record else { continue };
            for mut finding in found.iter().filter(|finding| finding.is_object()).cloned() {
                finding["step"] = step.as_deref().unwrap_or_default().into();
                findings.extend((!findings.contains(&finding)).then_some(finding));
            }
        }
        Self {
            format_version: FORMAT_VERSION,
            timeline: entries.iter().filter_map(moment).collect(),
            changes: entries.iter().filter_map(|entry| deed(&run, entry)).collect(),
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
                    field[side] = field.get(side).map(spelled).unwrap_or_default().into();
                }
            }
        }
        make_printable(&mut data);
        tera::Context::from_serialize(&data)
            .and_then(|context| tera::Tera::one_off(TEMPLATE, &context, true))
            .map_err(|cause| Error::new(format!("cannot draw the report: {cause}")))
    }
}

fn spelled(value: &Value) -> String {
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

fn moment(Entry { at, record, .. }: &Entry) -> Option<Moment> {
    let (step, (status, message)) = match record {
        Record::ApplyBegan { by, .. } => ("", ("apply began", by.as_str())),
        Record::RollbackBegan { by, .. } => ("", ("rollback began", by.as_str())),
        Record::ApplyEnded(ending) => ("", ("apply ended", ending.name())),
        Record::RollbackEnded(ending) => ("", ("rollback ended", ending.name())),
        Record::StepBegan { step } => (step.as_str(), ("began", "")),
        Record::StepEnded { step, outcome, .. } => (step.as_str(), StepOutcome::parts(outcome)),
        _ => return None,
    };
    Some(Moment { at: *at, step: step.to_owned(), status, message: message.to_owned() })
}

fn deed(run: &Run, entry: &Entry) -> Option<Deed> {
    let Record::Intent { step, title, secrets, undoing: false, .. } = &entry.record else {
        return None;
    };
    let deed = run.deeds.get(&entry.seq)?;
    let effects = || {
        deed.effects.values().filter(|effect| !effect.transient && !effect.only_moves_ownership())
    };
    Some(Deed {
        undo: effects().map(|effect| effect.reversibility()).min()?,
        step: step.clone(),
        title: title.clone(),
        objects: effects()
            .filter(|effect| !effect.is_command())
            .map(|effect| ObjectReport::of(effect, secrets))
            .collect(),
        stands: deed.standing().next().is_some(),
    })
}
