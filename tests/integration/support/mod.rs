//! Files as people save them, and secrets.

pub mod files;
pub mod secrets;
