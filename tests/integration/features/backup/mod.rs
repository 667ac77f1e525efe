//! Backups, and restoring from them.

pub mod backups;
pub mod restore;
