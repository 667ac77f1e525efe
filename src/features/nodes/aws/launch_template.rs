//! What a version of a launch template says about the instances that it starts.

use serde::Deserialize;

use super::instance_type::architecture;
use super::shape::Template;
use crate::clients::aws::{Aws, AwsError, Items};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LaunchSettings {
    /// With an image of its own, EKS chooses none, and adds nothing to the user data.
    pub image_id: Option<String>,
    pub instance_type: Option<String>,
    /// This is in base64. It may hold secrets, so it is never shown.
    pub user_data: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Versions {
    launch_template_version_set: Items<Version>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    #[serde(default)]
    launch_template_data: LaunchSettings,
}

/// Reads one version, or returns `None` if the template or the version does not exist.
pub async fn settings(aws: &Aws, template: &Template) -> Result<Option<LaunchSettings>, AwsError> {
    let fields = [
        ("LaunchTemplateId", template.id.as_deref().unwrap_or_default()),
        ("LaunchTemplateVersion.1", template.version.as_deref().unwrap_or("$Default")),
    ];
    match aws.ec2::<Versions>("ec2:DescribeLaunchTemplateVersions", &fields).await {
        Err(error) if error.is_not_found() => Ok(None),
        reply => {
            Ok(reply?.launch_template_version_set.item.pop().map(|it| it.launch_template_data))
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Images {
    images_set: Items<Image>,
}

#[derive(Deserialize)]
struct Image {
    architecture: String,
}

/// Returns an image's architecture, or `None` if the image is gone.
pub async fn image_architecture(aws: &Aws, id: &str) -> Result<Option<&'static str>, AwsError> {
    match aws.ec2::<Images>("ec2:DescribeImages", &[("ImageId.1", id)]).await {
        Err(error) if error.code.starts_with("InvalidAMIID") => Ok(None),
        reply => Ok(reply?.images_set.item.pop().map(|image| architecture(&image.architecture))),
    }
}
