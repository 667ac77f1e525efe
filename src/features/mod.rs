//! What `migrate` can do. Each folder holds one feature's steps, undo, AWS calls, findings and rules.

pub mod access;
pub mod addons;
pub mod approval;
pub mod backup;
pub mod config_rollout;
pub mod exec;
pub mod gitops;
pub mod helm;
pub mod ingress;
#[cfg(test)]
mod loss_tests;
pub mod nodes;
pub mod objects;
pub mod probe;
#[cfg(test)]
mod tests;

use crate::engine::Registry;

pub const REGISTRY: Registry = Registry(&[
    backup::FEATURE,
    objects::FEATURE,
    exec::FEATURE,
    approval::FEATURE,
    probe::FEATURE,
    addons::FEATURE,
    helm::FEATURE,
    gitops::FEATURE,
    access::FEATURE,
    config_rollout::FEATURE,
    nodes::FEATURE,
    ingress::FEATURE,
]);
