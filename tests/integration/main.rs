//! Drives the real binary against a real control plane and real Helm. Run it with `scripts/test`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "this is test code")]

mod common;
#[path = "../lab/mod.rs"]
mod lab;

mod cli;
mod clients;
mod engine;
mod examples;
mod features;
mod mission;
mod offline;
mod ops;
mod real_node;
mod scan;
mod state;
mod support;
