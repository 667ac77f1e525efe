//! Finds Services that ask for an IP or a node port which another will have by then.

use std::collections::HashMap;

use serde_json::Value;

use super::codes::SERVICE_ADDRESS_TAKEN;
use crate::clients::k8s::Query;
use crate::engine::{Effect, PreviewedPlan};
use crate::error::{ErrorKind, Result};
use crate::model::finding::Finding;
use crate::model::object::ownership::owners;
use crate::model::object::selection::services;
use crate::model::object::{FieldPath, Object, ObjectRef, allocated};

pub async fn taken(plan: &PreviewedPlan<'_>) -> Result<Vec<(usize, Finding)>> {
    let effects: Vec<_> =
        plan.effects().filter(|(_, it)| it.target.resource == services()).collect();
    let Some(&(first, _)) = effects.iter().find(|(_, effect)| !asked_for(effect).is_empty()) else {
        return Ok(Vec::new());
    };
    let [now, _] = plan.views(first);
    let live = match now.list(&Query::new(&services(), None)).await {
        Err(error) if error.kind == ErrorKind::Forbidden => Vec::new(),
        live => live?,
    };
    // Each address has its holder, and the step that gives it up, if one has by now.
    let mut holders: HashMap<Value, (ObjectRef, Option<usize>)> = HashMap::new();
    for service in &live {
        holders
            .extend(addresses(service).map(|(_, it)| (it, (services().reference(service), None))));
    }
    let mut findings = Vec::new();
    for (step, effect) in effects {
        let target = &effect.target;
        for (_, address) in effect.before.iter().flat_map(addresses) {
            let is_kept = effect.after.iter().flat_map(addresses).any(|(_, it)| it == address);
            holders.insert(address, (target.clone(), (!is_kept).then_some(step)));
        }
        for (field, address) in asked_for(effect) {
            let is_free = |freed: usize| freed == step || plan.precedes(freed, step);
            match holders.get(&address) {
                Some((holder, freed)) if holder != target && !freed.is_some_and(is_free) => {
                    let cause = format!("{holder} has {address}, or will have it by then");
                    let remedy =
                        "choose another, leave it to the server, or need the step that frees it";
                    findings.push((
                        step,
                        Finding::new(SERVICE_ADDRESS_TAKEN, target.field(&field), cause, remedy),
                    ));
                }
                _ => drop(holders.insert(address, (target.clone(), None))),
            }
        }
    }
    Ok(findings)
}

fn addresses(service: &Object) -> impl Iterator<Item = (FieldPath, Value)> {
    let fields = allocated::fields(&services(), service).into_iter();
    let single = |field: FieldPath| {
        Some((
            field.clone(),
            field.get(service).filter(|it| !it.is_array() && **it != "" && **it != 0)?.clone(),
        ))
    };
    fields.filter_map(single)
}

/// Returns the addresses that an effect newly names. Those that a dry run made up have no owner.
fn asked_for(effect: &Effect) -> Vec<(FieldPath, Value)> {
    let Some(after) = &effect.after else { return Vec::new() };
    let is_asked = |(field, address): &(FieldPath, Value)| match &effect.before {
        None => true,
        Some(before) => {
            field.get(before) != Some(address)
                && owners(after, field).contains(&effect.writer.as_str())
        }
    };
    addresses(after).filter(is_asked).collect()
}
