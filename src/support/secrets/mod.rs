//! Encrypts what is stored, and hides sensitive values in what is shown.

pub mod mask;
pub mod vault;
