//! Launch templates and images. EC2's other reads, and unknown templates, are left to moto.

use base64::prelude::*;

use super::Cloud;
use crate::lab::aws::{Call, Reply};

#[derive(Clone, Default)]
pub struct Template {
    /// An id that ends in `-arm64` is for that architecture, and one in `-gone` is deregistered.
    pub image: Option<&'static str>,
    pub instance_type: Option<&'static str>,
    pub user_data: String,
}

impl Cloud {
    pub fn add_template(&mut self, id: &str, version: u8, template: Template) {
        self.templates.insert((id.to_owned(), version.to_string()), template);
    }

    pub(super) fn answer_ec2(&self, call: &Call) -> Option<Reply> {
        let (id, image) = (call.field("LaunchTemplateId"), call.field("ImageId.1"));
        let xml = match call.action() {
            "DescribeLaunchTemplateVersions"
                if self.templates.keys().any(|(known, _)| known == id) =>
            {
                let key = (id.to_owned(), call.field("LaunchTemplateVersion.1").to_owned());
                let Some(it) = self.templates.get(&key) else {
                    return Some(call.refuse(
                        400,
                        "InvalidLaunchTemplateId.VersionNotFound",
                        "No such version.",
                    ));
                };
                let user_data =
                    Some(BASE64_STANDARD.encode(&it.user_data)).filter(|it| !it.is_empty());
                let fields = [
                    ("imageId", it.image),
                    ("instanceType", it.instance_type),
                    ("userData", user_data.as_deref()),
                ];
                let data: String = fields
                    .iter()
                    .filter_map(|(name, value)| Some(format!("<{name}>{}</{name}>", (*value)?)))
                    .collect();
                format!(
                    "<launchTemplateVersionSet><item><launchTemplateData>{data}</launchTemplateData></item></launchTemplateVersionSet>"
                )
            }
            "DescribeImages" if image.ends_with("-gone") => "<imagesSet/>".to_owned(),
            "DescribeImages" => {
                let architecture = if image.ends_with("-arm64") { "arm64" } else { "x86_64" };
                format!(
                    "<imagesSet><item><architecture>{architecture}</architecture></item></imagesSet>"
                )
            }
            _ => return None,
        };
        Some(Reply {
            body: format!("<{0}Response>{xml}</{0}Response>", call.action()),
            ..call.result("")
        })
    }
}
