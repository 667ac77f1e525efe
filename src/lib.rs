//! Previewed, resumable and reversible migrations for EKS clusters.
//!
//! The supported interface is the `migrate` command line, so this library offers only its entry
//! point. `docs/architecture.md` explains how the modules fit together.

#![forbid(unsafe_code)]

mod access;
mod aws;
mod aws_auth;
mod backup;
mod change;
mod cli;
mod command;
mod decision;
mod digest;
mod drain;
mod engine;
mod error;
mod files;
mod finding;
#[cfg(test)]
mod fuzz;
mod helm;
mod input;
mod journal;
mod k8s;
mod limits;
mod mask;
mod object;
mod plan;
mod process;
mod reach;
mod scan;
mod steps;
mod template;
mod text;
mod timeout;
mod undo;
mod vault;
mod view;
mod yaml;

pub use cli::main;
