//! `ingressClass` and `ingressTeardown`.

pub mod class;
pub mod teardown;
