//! What a step is. A step looks at the cluster and decides; it cannot write, and keeps no progress.

mod attempt;
mod compile_context;
mod context;
mod decision;
mod declared;
mod placed;

use std::any::Any;
use std::time::Duration;

use async_trait::async_trait;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use super::{Effect, View};
use crate::clients::aws::Grant;
use crate::clients::k8s::Eks;
use crate::clients::k8s::Right;
use crate::error::Result;
use crate::model::finding::{Checked, Finding};
use crate::model::object::document::Document;
use crate::support::timeout::Timeout;

pub use attempt::Attempt;
pub use compile_context::CompileContext;
pub use context::{Context, ReadOnlyHistory, Shared};
pub use decision::{Decision, Hold, Turn};
pub use declared::Declared;
pub use placed::{Placed, place};

#[async_trait(?Send)]
pub trait Step: Any {
    /// Says what should happen next. It is asked again after each change and wait, until done.
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision>;

    /// Returns the findings that need no cluster.
    fn lints(&self) -> &[Finding] {
        &[]
    }

    /// Returns the objects that the step applies under the plan's field manager.
    fn declares(&self) -> &[Document] {
        &[]
    }

    /// Returns the command that upgrades the step's Helm release, in this kubeconfig context.
    fn upgrade_command(&self, _context: &str) -> Option<String> {
        None
    }

    /// Says what people have to change elsewhere, once the step has had these effects.
    fn reminder(&self, _eks_name: &str, _effects: &[&Effect]) -> Option<String> {
        None
    }

    /// Whether it calls AWS, if the plan names an EKS cluster.
    fn calls_aws(&self) -> bool {
        false
    }

    /// Returns the IAM statements that the step and its undo need.
    async fn iam_grants(&self, _cx: &GrantContext<'_>) -> Result<Vec<Grant>> {
        Ok(Vec::new())
    }

    /// Returns the rights that the step or its undo needs, and that a preview may not discover.
    fn rights(&self) -> Vec<Right> {
        Vec::new()
    }

    /// Names the earlier step whose result it reads.
    fn reads_step(&self) -> Option<StepReference<'_>> {
        None
    }

    /// Returns how long the step may take if the plan does not say.
    fn default_timeout(&self) -> Duration {
        Timeout::DEFAULT
    }

    /// Whether each run needs its own result, so that an earlier run's does not count.
    fn is_per_run(&self) -> bool {
        false
    }
}

/// What a step needs to know to name the resources of its IAM statements.
pub struct GrantContext<'a> {
    pub view: &'a View,
    pub eks: &'a Eks,
    /// What its preview has shown.
    pub effects: Vec<&'a Effect>,
    /// The roles that the operator allows to be passed, where AWS does not say which are needed.
    /// A preview has none, and leaves those roles out.
    pub passed_roles: Option<&'a [String]>,
}

/// A field that names another step. The field is called after that step's kind.
pub struct StepReference<'a> {
    pub kind: &'static str,
    pub id: &'a str,
}

/// A kind's fields as they are written in a plan.
pub trait Compile: DeserializeOwned + JsonSchema {
    /// Does every check that needs no cluster, and reads the files that the step names.
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>>;
}

/// What the engine may assume about a step kind, even when the step is skipped or refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It changes nothing, so it needs no backup before it.
    ReadOnly,
    /// It edits its objects, and makes again any that someone has deleted.
    Applies,
    Edits,
    Deletes,
    /// It runs programs on this machine.
    Runs,
    /// It only waits for a person to approve its dependents.
    Gate,
    Other,
}

pub struct StepKind {
    pub name: &'static str,
    pub role: Role,
    pub compile: fn(&CompileContext<'_>) -> Result<Box<dyn Step>>,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
}

impl StepKind {
    pub const fn of<S: Compile>(name: &'static str, role: Role) -> Self {
        Self {
            name,
            role,
            compile: |cx| cx.node.read::<S>(cx.source)?.compile(cx),
            schema: S::json_schema,
        }
    }
}
