//! How `migrate` talks to Kubernetes and AWS.

pub mod aws;
pub mod bulk;
pub mod login;
