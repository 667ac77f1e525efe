//! Runs that no one watches.

mod approvals;
mod exec;
mod fleets;
mod jobs;
mod permissions;
mod reports;
mod schedules;
mod windows;

use crate::support::config_map;
use crate::support::rights::{RBAC, await_right, demote};

/// A step that makes a ConfigMap of its own name.
fn making(id: &str, value: &str, more: &str) -> String {
    format!(
        "- {{id: {id}, manifest: {{objects: [{}]}}, {more}}}\n",
        config_map(id, &format!("{{key: '{value}'}}"))
    )
}
