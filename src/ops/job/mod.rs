//! Renders the objects that run a plan inside a cluster.

mod bundle;
pub mod claim;
pub mod objects;
mod requirements;
mod roles;
pub mod secret;

pub use requirements::Requirements;

use std::path::{Path, PathBuf};

use crate::clients::aws::BucketUrl;
use crate::support::input::Inputs;

/// What the operator has chosen.
pub struct Settings<'a> {
    pub plan: &'a Path,
    /// Each is `NAME=VALUE`.
    pub vars: &'a [String],
    pub var_files: &'a [PathBuf],
    pub fleet: Option<&'a Path>,
    pub inputs: &'a Inputs,
    /// More flags for the pod's `migrate apply`.
    pub flags: &'a [String],
    pub lock_namespace: &'a str,
    pub namespace: &'a str,
    pub image: &'a str,
    pub role_arn: Option<&'a str>,
    /// With a bucket for the state, there is no volume.
    pub state: Option<&'a BucketUrl>,
    pub env_secret: Option<&'a str>,
    pub storage: &'a str,
    pub storage_class: Option<&'a str>,
    pub passphrase_secret: Option<&'a str>,
    pub schedule: Option<&'a str>,
    /// Whether the plan's files go into a Secret even if they hold nothing secret.
    pub wants_secret: bool,
}
