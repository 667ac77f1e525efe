//! The fields of a plan, and those that all steps share.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::window::Window;
use crate::model::finding::Acceptance;
use crate::support::timeout::Timeout;
use crate::support::yaml::text_field;

pub(super) const PLAN_FIELDS: [&str; 9] =
    ["version", "name", "description", "cluster", "window", "vars", "sensitive", "accept", "steps"];
pub(super) const STEP_FIELDS: [&str; 7] =
    ["id", "needs", "timeout", "retries", "when", "forEach", "accept"];

#[derive(Deserialize, JsonSchema)]
pub struct Header {
    /// The version of the plan format: 1.
    pub(super) version: u32,
    /// With the cluster's identity, this names the plan's history.
    pub name: Identifier,
    pub description: Option<String>,
    #[serde(default)]
    pub cluster: ClusterChoice,
    pub window: Option<Window>,
    /// Blockers to take as warnings in every step: `CODE` or `CODE:SUBJECT`.
    #[serde(default)]
    pub accept: Vec<Acceptance>,
}

/// Which cluster to work on. Flags override it.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClusterChoice {
    /// A kubeconfig context.
    pub context: Option<String>,
    /// The EKS cluster's name.
    pub eks: Option<String>,
    /// The AWS region.
    pub region: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Common {
    /// Steps that must be done first.
    #[serde(default, rename = "needs")]
    _needs: Vec<String>,
    /// How long one attempt may take, such as `90s` or `15m`. The default is `10m`.
    pub timeout: Option<Timeout>,
    /// How many times to try again after a failure.
    #[serde(default)]
    pub retries: u32,
    /// Blockers to take as warnings: `CODE` or `CODE:SUBJECT`.
    #[serde(default)]
    pub accept: Vec<Acceptance>,
}

/// The name of a plan or a step.
#[derive(Clone, Debug)]
pub struct Identifier(pub String);

impl FromStr for Identifier {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if text.len() <= 63 && text.chars().all(allowed) && text.starts_with(char::is_alphanumeric)
        {
            Ok(Self(text.to_owned()))
        } else {
            Err(format!(
                "`{text}` is not a name: use up to 63 ASCII letters, digits, `-`, `_` and `.`"
            ))
        }
    }
}

text_field!(Identifier);
