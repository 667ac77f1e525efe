//! aws-auth and access entries.

pub mod access_entries;
mod any_step;
pub mod aws_auth;
mod caller;
mod managed_roles;
