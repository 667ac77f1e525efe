//! Approvals are kept in the cluster, since the approver may have no access to the run's journal.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Api, ApiError, Method, Request};
use crate::model::object::{Object, ObjectRef, Resource, text};
use crate::support::digest::{digest, file_name};

pub fn location(namespace: &str) -> ObjectRef {
    Resource::config_maps().named(Some(namespace), "eks-migrate-approvals")
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ApprovalKind {
    Approve,
    /// This and `Skip` are decisions on a command that was interrupted.
    Rerun,
    Skip,
}

#[derive(Serialize, Deserialize)]
pub struct Approval {
    pub ruling: ApprovalKind,
    /// The digest of what was approved. The approval is not valid for anything else.
    pub digest: String,
    pub by: String,
    pub at: Timestamp,
}

fn key(plan: &str, step: &str) -> String {
    format!("{plan}.{}.{}", file_name(step), &digest(&json!([plan, step]))[..8])
}

impl Approval {
    pub fn find(all: &Object, plan: &str, step: &str) -> Option<Self> {
        serde_json::from_str(text(&all["data"][key(plan, step)])).ok()
    }
}

impl Api {
    /// Stores an approval. It needs no Lease, because a waiting run may be holding that.
    pub async fn record_approval(
        &self,
        target: &ObjectRef,
        [plan, step]: [&str; 2],
        approval: &Approval,
    ) -> Result<(), ApiError> {
        let data = json!({key(plan, step): json!(approval).to_string()});
        let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": target.name}, "data": data});
        let send = |method| {
            self.transport
                .send(Request::new(method, target, body.clone(), "migrate").call(None, false), None)
        };
        match send(Method::Merge).await {
            Err(absent) if absent.is_not_found() => match send(Method::Post).await {
                Err(taken) if taken.is_conflict() => send(Method::Merge).await,
                created => created,
            },
            merged => merged,
        }
        .map(drop)
    }
}
