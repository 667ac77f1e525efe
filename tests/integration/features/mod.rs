//! Each feature, through the real binary.

pub mod access;
pub mod addons;
pub mod approval;
pub mod backup;
pub mod config_rollout;
pub mod exec;
pub mod gitops;
pub mod helm;
pub mod ingress;
pub mod nodes;
pub mod objects;
pub mod probe;
