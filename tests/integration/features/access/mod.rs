//! aws-auth and access entries.

pub mod access_entries;
pub mod aws_auth;
mod caller;
mod managed_roles;
