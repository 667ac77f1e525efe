//! Text, files and secrets. Nothing here knows about Kubernetes.

pub mod digest;
pub mod files;
#[cfg(test)]
pub mod fuzz;
pub mod input;
pub mod limits;
pub mod secrets;
pub mod tally;
pub mod template;
pub mod text;
pub mod timeout;
pub mod yaml;
