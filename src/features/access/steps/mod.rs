//! `awsAuth` and `accessEntries`.

pub mod access_entries;
pub mod aws_auth;
