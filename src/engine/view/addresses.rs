//! Finds out whether an IP or a node port belongs to a Service. Dry runs ignore that.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::Value;

use super::View;
use crate::clients::k8s::{Query, Right};
use crate::engine::Effect;
use crate::model::object::selection::services;
use crate::model::object::{Object, ObjectRef, allocated};

/// The Service that was last seen with each address.
#[derive(Default)]
pub(super) struct Addresses(RefCell<HashMap<Value, ObjectRef>>);

impl Addresses {
    fn add(&self, service: &Object) {
        let holder = services().reference(service);
        self.0.borrow_mut().extend(of(service).map(|address| (address.clone(), holder.clone())));
    }

    pub fn note(&self, effect: &Effect) {
        if let Some(after) = effect.after.as_ref().filter(|_| effect.target.resource == services())
        {
            self.add(after);
        }
    }
}

fn of(service: &Object) -> impl Iterator<Item = &Value> {
    allocated::fields(&services(), service).into_iter().filter_map(|field| field.get(service))
}

impl View {
    /// Returns those of `wanted` that a Service has. What cannot be read is left for the create to find.
    pub(super) async fn taken_addresses<'a>(&self, wanted: Vec<&'a Value>) -> Vec<&'a Value> {
        let query = Query::new(&services(), None);
        let recent = self.shared.addresses.borrow().clone();
        let read = self.fold(&query, |all: &mut Addresses, service| all.add(&service));
        let Ok(live) = recent.or_read(read).await else { return Vec::new() };
        self.log_right(|| Right::on_all("list", &services(), None));
        let mut holders = self.layered(&query);
        holders.extend(wanted.iter().filter_map(|address| live.0.borrow().get(address).cloned()));
        let holders: Vec<_> =
            self.get_all(&holders).await.into_iter().flatten().flatten().collect();
        holders
            .iter()
            .flat_map(of)
            .filter_map(|held| wanted.iter().copied().find(|it| *it == held))
            .collect()
    }
}
