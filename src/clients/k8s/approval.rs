//! Approvals are kept in the cluster, since the approver may have no access to the run's journal.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Api, ApiError, Method, Request};
use crate::model::object::entries;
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
    #[serde(default)]
    pub step: String,
    /// What was approved, by step. The approval is not valid for anything else.
    #[serde(default)]
    pub covers: BTreeMap<String, Covered>,
    pub by: String,
    pub at: Timestamp,
}

/// The digests of one step, as it was approved.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Covered {
    pub definition: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<String>,
    /// Whether the preview could not show all that the step does.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    /// Its scripts and charts, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub deletions: BTreeSet<String>,
}

fn key(plan: &str, step: &str) -> String {
    format!("{plan}.{}.{}", file_name(step), &digest(&json!([plan, step]))[..8])
}

impl Approval {
    pub fn find(all: &Object, plan: &str, step: &str) -> Option<Self> {
        serde_json::from_str(text(&all["data"][key(plan, step)])).ok()
    }

    /// Returns the approvals of a plan's gates, whether or not the plan still has those.
    pub fn of_gates(all: &Object, plan: &str) -> impl Iterator<Item = Self> {
        entries(&all["data"]).filter_map(move |(name, stored)| {
            let approval: Self = serde_json::from_str(text(stored)).ok()?;
            (approval.ruling == ApprovalKind::Approve && *name == key(plan, &approval.step))
                .then_some(approval)
        })
    }
}

impl Api {
    /// Stores an approval. It needs no Lease, because a waiting run may be holding that.
    pub async fn record_approval(
        &self,
        target: &ObjectRef,
        plan: &str,
        approval: &Approval,
    ) -> Result<(), ApiError> {
        let data = json!({key(plan, &approval.step): json!(approval).to_string()});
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
