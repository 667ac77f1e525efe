//! The Secret beside the Lease that holds the cluster's keys, so that anyone who may run can roll back.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{Api, ApiError, Method, Request, Right};
use crate::model::object::secret::decoded;
use crate::model::object::{Object, ObjectRef, Resource, entries};
use crate::support::secrets::key::Key;
use crate::support::secrets::vault::KEY_SECRET;

const TYPE: &str = "eks-migrate/keys";

pub fn location(namespace: &str) -> ObjectRef {
    Resource::secrets().named(Some(namespace), KEY_SECRET)
}

pub fn is_key_secret(object: &Object) -> bool {
    object["kind"] == "Secret" && object["type"] == TYPE
}

/// Returns the rights to keep keys. The Secret is made by a patch, so even `create` names it.
pub fn rights(target: &ObjectRef) -> [Right; 3] {
    ["get", "create", "patch"].map(|verb| Right { verb, ..Right::on("get", target) })
}

impl Api {
    /// Returns the cluster's keys, or none if this user may not read them.
    pub async fn keys(&self, target: &ObjectRef) -> Result<Vec<Key>, ApiError> {
        let secret = match self.get_with(target, false).await {
            Err(refusal) if refusal.code == 403 => None,
            reply => reply?,
        };
        let data = secret.iter().flat_map(|secret| entries(&secret["data"]));
        Ok(data.filter_map(|(_, text)| Key::parse(&decoded(text))).collect())
    }

    /// Adds keys, and never removes one. So it needs no Lease.
    pub async fn add_keys(
        &self,
        target: &ObjectRef,
        keys: &[Key],
        dry_run: bool,
    ) -> Result<(), ApiError> {
        let data = keys.iter().map(|key| (key.id(), BASE64_STANDARD.encode(key.text())));
        let note = "Rollbacks and backups of migrate need these keys. Do not delete them.";
        let body = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": TYPE,
            "metadata": {"name": target.name, "annotations": {"eks-migrate/note": note}},
            "data": serde_json::Value::from_iter(data),
        });
        let send = |method| {
            let request = Request::new(method, target, body.clone(), "migrate");
            self.transport.send(request.call(None, dry_run), None)
        };
        match send(Method::Apply).await {
            Err(exists) if exists.is_conflict() => send(Method::Merge).await,
            created => created,
        }
        .map(drop)
    }
}
