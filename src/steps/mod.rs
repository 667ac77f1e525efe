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

pub use context::{Context, Past, Shared};
pub use helm_adopt::fit::{Fit, Fitting, MOST_RENDERS};
pub use ingress::teardown::why_stuck;
pub use site::Site;

/// Every kind that a plan can name.
pub const KINDS: &[Kind] = &[
    Kind::of::<backup::Spec>("backup", Role::Looks),
    Kind::of::<verify_backup::Spec>("verifyBackup", Role::Looks),
    Kind::of::<manifest::Spec>("manifest", Role::Keeps),
    Kind::of::<patch::Spec>("patch", Role::Edits),
    Kind::of::<delete::Spec>("delete", Role::Deletes),
    Kind::of::<wait::Spec>("wait", Role::Looks),
    Kind::of::<exec::Spec>("exec", Role::Runs),
    Kind::of::<approval::Spec>("approval", Role::Other),
    Kind::of::<probe::Spec>("probe", Role::Other),
    Kind::of::<helm_adopt::Spec>("helmAdopt", Role::Keeps),
    Kind::of::<handover::argocd::Spec>("argocdHandover", Role::Other),
    Kind::of::<handover::flux::Spec>("fluxHandover", Role::Other),
    Kind::of::<aws_auth::Spec>("awsAuth", Role::Other),
    Kind::of::<access_entries::Spec>("accessEntries", Role::Other),
    Kind::of::<config_rollout::Spec>("configRollout", Role::Other),
    Kind::of::<drain::Spec>("drain", Role::Other),
    Kind::of::<spot::Spec>("spotConversion", Role::Other),
    Kind::of::<ingress::class::Spec>("ingressClass", Role::Other),
    Kind::of::<ingress::teardown::Spec>("ingressTeardown", Role::Other),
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

    /// The command that upgrades the release which it installs, in this kubeconfig context.
    fn upgrade_command(&self, _context: &str) -> Option<String> {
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

/// What the engine may assume of a kind without asking, even of a step that is skipped or refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It changes nothing, so no backup is a precaution for it.
    Looks,
    /// It edits its objects, and makes again any that someone has deleted.
    Keeps,
    Edits,
    Deletes,
    /// It runs programs on this machine.
    Runs,
    Other,
}

pub struct Kind {
    pub name: &'static str,
    pub role: Role,
    pub compile: fn(&Site<'_>) -> Result<Box<dyn Step>>,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
}

impl Kind {
    const fn of<S: Compile>(name: &'static str, role: Role) -> Self {
        Self {
            name,
            role,
            compile: |site| site.node.read::<S>(site.source)?.compile(site),
            schema: S::json_schema,
        }
    }
}
