//! `nodegroupReplace`: a new managed group takes over from an old one, whose settings cannot change.

mod advice;
mod image;
mod pause;
mod role;
mod sequence;
mod successor;
mod user_data;

use aws_sdk_eks::types::AmiTypes;
use schemars::JsonSchema;
use serde::Deserialize;

use super::instance_types;
use crate::engine::{Compile, CompileContext, Step};
use crate::error::Result;
use crate::features::nodes::aws::nodegroup::{CUSTOM, ON_DEMAND, SPOT};
use crate::model::object::Name;
use crate::support::text::suggest;

pub use image::{minor_version, successor_of_al2};
pub use sequence::no_such_nodegroup;

/// The most instance types that a managed group can have.
pub const MAX_TYPES: usize = 20;

/// Replaces a managed node group with a new one. What is left out is copied from the old group.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    /// The managed node group to replace.
    nodegroup: Name,
    /// The new group's name. The default is the old name and `-new`.
    new_nodegroup: Option<Name>,
    /// The kind of image, such as `AL2023_x86_64_STANDARD`.
    ami_type: Option<String>,
    /// The types that its instances may have.
    instance_types: Option<Vec<String>>,
    /// `ON_DEMAND` or `SPOT`.
    capacity_type: Option<String>,
    /// The Kubernetes version, which has to be the control plane's.
    version: Option<String>,
    /// The release of the image. With another `amiType` or `version`, the default is the latest.
    release_version: Option<String>,
    /// Another version of the old group's launch template.
    launch_template_version: Option<String>,
    /// Delete the old group once it is empty. That cannot be undone.
    #[serde(default)]
    delete_old: bool,
    /// Give a Deployment of one pod a second before that pod is evicted.
    #[serde(default)]
    surge: bool,
}

/// The settings in which the new group differs from the old.
#[derive(Default)]
pub struct Wanted {
    pub ami_type: Option<String>,
    pub instance_types: Option<Vec<String>>,
    pub capacity_type: Option<String>,
    pub version: Option<String>,
    pub release_version: Option<String>,
    pub template_version: Option<String>,
}

pub struct Replace {
    pub old: String,
    pub new: String,
    pub wanted: Wanted,
    pub delete_old: bool,
    pub surge: bool,
    /// Whether its whole purpose is to leave on-demand instances.
    pub is_spot_conversion: bool,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        let images = AmiTypes::values().iter().copied().filter(|name| *name != CUSTOM);
        if let Some(name) =
            self.ami_type.as_deref().filter(|name| images.clone().all(|it| it != *name))
        {
            let hint = match name {
                CUSTOM => {
                    "leave it out, and name a `launchTemplateVersion` that has the image".to_owned()
                }
                _ => suggest(name, images),
            };
            return Err(cx.error(
                "amiType",
                format!("`{name}` is not a kind of image that EKS offers"),
                &hint,
            ));
        }
        if let Some(name) =
            self.capacity_type.as_deref().filter(|name| ![ON_DEMAND, SPOT].contains(name))
        {
            let message = format!("`{name}` is not a capacity type");
            return Err(cx.error("capacityType", message, "write `ON_DEMAND` or `SPOT`"));
        }
        if let Some(version) = self.version.as_deref().filter(|it| minor_version(it).is_none()) {
            let message = format!("`{version}` is not a Kubernetes version as EKS writes them");
            return Err(cx.error("version", message, "write one such as \"1.34\""));
        }
        let is_release =
            |it: &&str| it.starts_with(|c: char| c.is_ascii_digit()) && it.contains('-');
        if let Some(release) = self.release_version.as_deref().filter(|it| !is_release(it)) {
            let message = format!("`{release}` is not the release of an image");
            return Err(cx.error(
                "releaseVersion",
                message,
                "write one such as `1.34.1-20251023`, or leave it out",
            ));
        }
        let types = self.instance_types.map(|names| instance_types::compile(&names, MAX_TYPES, cx));
        Ok(Box::new(Replace {
            new: new_name(&self.nodegroup, self.new_nodegroup.as_deref(), "new", cx)?,
            old: self.nodegroup.to_string(),
            wanted: Wanted {
                ami_type: self.ami_type,
                instance_types: types.transpose()?,
                capacity_type: self.capacity_type,
                version: self.version,
                release_version: self.release_version,
                template_version: template_version(self.launch_template_version, cx)?,
            },
            delete_old: self.delete_old,
            surge: self.surge,
            is_spot_conversion: false,
        }))
    }
}

/// Returns the name that the plan gives the new group, or else the old name and `suffix`.
pub fn new_name(
    old: &str,
    given: Option<&str>,
    suffix: &str,
    cx: &CompileContext<'_>,
) -> Result<String> {
    let new = given.map_or_else(|| format!("{old}-{suffix}"), str::to_owned);
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    if new == old || new.len() > 63 || !new.chars().all(is_legal) {
        let hint = "give `newNodegroup` a name of its own: up to 63 letters, digits, - and _";
        return Err(cx.error("newNodegroup", format!("the new group cannot be `{new}`"), hint));
    }
    Ok(new)
}

pub fn template_version(given: Option<String>, cx: &CompileContext<'_>) -> Result<Option<String>> {
    let is_version = |it: &str| it.parse::<u32>().is_ok() || ["$Latest", "$Default"].contains(&it);
    match given {
        Some(version) if !is_version(&version) => {
            let message = format!("`{version}` is not a version of a launch template");
            Err(cx.error("launchTemplateVersion", message, "give its number"))
        }
        given => Ok(given),
    }
}
