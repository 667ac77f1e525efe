//! Previewed, resumable and reversible migrations for EKS clusters.
//!
//! The supported interface is the `migrate` command line, so this library offers only its entry
//! point. `docs/architecture.md` explains how the modules fit together.

#![deny(unsafe_code)]

mod cli;
mod clients;
mod engine;
mod error;
mod features;
mod model;
mod ops;
mod scan;
mod support;
#[cfg(test)]
mod tests;

pub use cli::main;
