//! Drives the real binary against a real control plane and real Helm. Run it with `scripts/test`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "this is test code")]

#[path = "../lab/mod.rs"]
mod lab;
mod support;

mod access_entries;
mod aws;
mod aws_auth;
mod backups;
mod bulk;
mod command_line;
mod config_rollout;
mod drain;
mod engine;
mod every_kind;
mod examples;
mod faults;
mod files;
mod gitops;
mod helm;
mod ingress;
mod kept_state;
mod locks;
mod manual;
mod mission;
mod model;
mod plan_errors;
mod preview;
mod probes;
mod real_node;
mod restore;
mod rollback;
mod scan;
mod secrets;
mod spot;
mod unattended;
mod voice;
