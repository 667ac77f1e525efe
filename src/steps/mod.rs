//! The step kinds. A step looks at the cluster and decides; it cannot write, and keeps no progress.

mod access_entries;
mod approval;
mod aws_auth;
mod backup;
mod config_rollout;
mod context;
mod delete;
mod drain;
mod exec;
mod extras;
mod handover;
mod helm_adopt;
mod ingress;
mod manifest;
mod patch;
mod placed;
mod probe;
pub mod restore;
mod site;
mod spot;
mod verify_backup;
mod wait;

use std::time::Duration;

use async_trait::async_trait;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use crate::decision::Decision;
use crate::error::Result;
use crate::finding::{Checked, Finding};
use crate::helm::{ChartSource, Release};
use crate::k8s::Right;
use crate::object::document::Document;
use crate::timeout::Timeout;

pub use context::{Context, Shared};
pub use helm_adopt::{Rehearsal, rehearse};
pub use ingress::teardown::why_stuck;
pub use site::Site;

/// Every kind that a plan can name.
pub const KINDS: &[Kind] = &[
    Kind::of::<backup::Spec>("backup"),
    Kind::of::<verify_backup::Spec>("verifyBackup"),
    Kind::of::<manifest::Spec>("manifest"),
    Kind::of::<patch::Spec>("patch"),
    Kind::of::<delete::Spec>("delete"),
    Kind::of::<wait::Spec>("wait"),
    Kind::of::<exec::Spec>("exec"),
    Kind::of::<approval::Spec>("approval"),
    Kind::of::<probe::Spec>("probe"),
    Kind::of::<helm_adopt::Spec>("helmAdopt"),
    Kind::of::<handover::argocd::Spec>("argocdHandover"),
    Kind::of::<handover::flux::Spec>("fluxHandover"),
    Kind::of::<aws_auth::Spec>("awsAuth"),
    Kind::of::<access_entries::Spec>("accessEntries"),
    Kind::of::<config_rollout::Spec>("configRollout"),
    Kind::of::<drain::Spec>("drain"),
    Kind::of::<spot::Spec>("spotConversion"),
    Kind::of::<ingress::class::Spec>("ingressClass"),
    Kind::of::<ingress::teardown::Spec>("ingressTeardown"),
];

#[async_trait(?Send)]
pub trait Step {
    /// Says what should happen next. It is asked again after each change and wait, until done.
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision>;

    /// What can be found without a cluster.
    fn lints(&self) -> &[Finding] {
        &[]
    }

    /// The objects that it applies under the plan's field manager.
    fn declares(&self) -> &[Document] {
        &[]
    }

    /// The release that it installs, and where the chart comes from.
    fn installs(&self) -> Option<(&Release, &ChartSource)> {
        None
    }

    /// What it and its undo ask of AWS, where the plan names an EKS cluster.
    fn iam_actions(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// What it or its undo asks of the cluster that a preview may not come to ask.
    fn rights(&self) -> Vec<Right> {
        Vec::new()
    }

    /// Whether all that it does is wait for a person to approve its dependents.
    fn is_gate(&self) -> bool {
        false
    }

    /// The `backup` step whose files it reads.
    fn reads_backup(&self) -> Option<&str> {
        None
    }

    /// How long it may take if the plan does not say.
    fn default_timeout(&self) -> Duration {
        Timeout::DEFAULT
    }

    /// Whether each run needs its own result, so that an earlier run's does not count.
    fn is_per_run(&self) -> bool {
        false
    }
}

/// A kind's fields as they are written in a plan.
trait Compile: DeserializeOwned + JsonSchema {
    /// Does every check that needs no cluster, and reads the files that the step names.
    fn compile(self, site: &Site<'_>) -> Result<Box<dyn Step>>;
}

pub struct Kind {
    pub name: &'static str,
    pub compile: fn(&Site<'_>) -> Result<Box<dyn Step>>,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
}

impl Kind {
    const fn of<S: Compile>(name: &'static str) -> Self {
        Self {
            name,
            compile: |site| site.node.read::<S>(site.source)?.compile(site),
            schema: S::json_schema,
        }
    }
}
