//! The new group's settings, and the reasons why EKS would refuse it or its nodes would not work.

use super::image::{Family, LAST_WITH_AL2, minor_version, successor_of_al2};
use super::user_data::UserData;
use super::{Replace, Wanted};
use crate::clients::aws::{Aws, RUN_TAG};
use crate::features::nodes::aws::instance_type::architecture;
use crate::features::nodes::aws::launch_template::{self, LaunchSettings};
use crate::features::nodes::aws::nodegroup::{
    CUSTOM, Nodegroup, NodegroupSpec, NodegroupStatus, REPLACES_TAG, SPOT,
};
use crate::features::nodes::codes::{
    NODES_ARCHITECTURE_CHANGES, NODES_METADATA_HOPS, NODES_TOO_MANY_TAGS, NODES_USER_DATA,
    NODES_VERSION, SPOT_ALREADY_SPOT, SPOT_LAUNCH_TEMPLATE, SPOT_WARM_POOL,
};
use crate::features::nodes::drain::{ARCHITECTURE_LABEL, NodePool};
use crate::features::nodes::steps::instance_types::Launch;
use crate::model::finding::{Checked, Code, Finding};
use crate::model::object::provenance::EKSCTL_NODEGROUP;

const MAX_TAGS: usize = 50;

/// The labels and tags that hold a group's name. eksctl drains whichever nodes have the first.
const NAMING_KEYS: [&str; 3] = [EKSCTL_NODEGROUP, "eksctl.io/v1alpha2/nodegroup-name", "Name"];

pub struct Successor<'a> {
    step: &'a Replace,
    old: &'a NodePool,
    pub group: Nodegroup,
    /// What its version of the launch template says.
    launch: LaunchSettings,
}

impl<'a> Successor<'a> {
    pub async fn of(step: &'a Replace, old: &'a NodePool, aws: &Aws, run: &str) -> Checked<Self> {
        let mut spec = copy(step, old, run);
        let refuse = |cause: String, remedy| {
            Finding::new(SPOT_LAUNCH_TEMPLATE, old.group.target(), cause, remedy)
        };
        let launch = match (&spec.launch_template, &step.wanted.template_version) {
            (None, None) => LaunchSettings::default(),
            (None, Some(_)) => {
                return Err(refuse(
                    "it has no launch template".into(),
                    "remove `launchTemplateVersion`",
                )
                .into());
            }
            (Some(template), _) => {
                launch_template::settings(aws, template).await?.ok_or_else(|| {
                    let [id, version] = [&template.id, &template.version]
                        .map(|it| it.as_deref().unwrap_or_default());
                    let cause = format!("EC2 has no version {version} of its launch template {id}");
                    refuse(cause, "name one that exists in `launchTemplateVersion`")
                })?
            }
        };
        // EKS reports these for a custom image too, and refuses them in a request.
        if launch.image_id.is_some() {
            (spec.ami_type, spec.version, spec.release_version) = (None, None, None);
        }
        let group = Nodegroup { name: step.new.clone(), spec, status: NodegroupStatus::default() };
        Ok(Self { step, old, group, launch })
    }

    pub async fn check(&self, aws: &Aws) -> Checked<Vec<Finding>> {
        let (spec, was) = (&self.group.spec, &self.old.group.spec);
        let is_spot = spec.capacity_type == SPOT;
        let boots = match (&self.launch.image_id, &spec.ami_type) {
            // An image that Systems Manager names is known only at launch.
            (Some(image), _) if image.starts_with("resolve:") => self.old_architecture(),
            (Some(image), _) => {
                Some(launch_template::image_architecture(aws, image).await?.ok_or_else(|| {
                    let cause = format!("the image {image} of its launch template is gone");
                    self.finding(
                        SPOT_LAUNCH_TEMPLATE,
                        cause,
                        "name a `launchTemplateVersion` with another",
                    )
                })?)
            }
            (None, ami_type) => ami_type.as_deref().map(architecture),
        };
        let types: Vec<_> =
            spec.instance_types.iter().chain(&self.launch.instance_type).cloned().collect();
        let launch = Launch { group: &self.old.group.target(), types: &types, boots, is_spot };
        let mut findings = Vec::from_iter(self.template_conflict());
        if findings.is_empty() {
            findings = launch.check(aws).await?;
        }
        let control_plane = aws.describe_cluster().await?.version.unwrap_or_default();
        let others = [
            self.version(&control_plane),
            self.platform(boots),
            self.user_data(),
            self.metadata_hops(),
        ];
        findings.extend(others.into_iter().flatten());
        if spec.tags.len() > MAX_TAGS {
            let cause =
                format!("the new group needs two more tags than it has, and EKS allows {MAX_TAGS}");
            findings.push(self.finding(NODES_TOO_MANY_TAGS, cause, "take some off it first"));
        }
        if is_spot && was.warm_pool.is_some() {
            let cause = "it has a warm pool, and a Spot group cannot have one";
            findings.push(self.finding(SPOT_WARM_POOL, cause, "accept this to go without"));
        }
        if self.step.is_spot_conversion && was.capacity_type == SPOT {
            let remedy = "accept this to move it to other instance types";
            findings.push(self.finding(SPOT_ALREADY_SPOT, "it is a Spot group", remedy));
        }
        Ok(findings)
    }

    fn finding(&self, code: Code, cause: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding::new(code, self.old.group.target(), cause, remedy)
    }

    /// Returns the families of the old image and of the new one.
    fn families(&self) -> [Option<Family>; 2] {
        [&self.old.group, &self.group]
            .map(|group| group.spec.ami_type.as_deref().and_then(Family::of))
    }

    fn old_architecture(&self) -> Option<&str> {
        let by_image =
            self.old.group.spec.ami_type.as_deref().filter(|it| *it != CUSTOM).map(architecture);
        by_image.or_else(|| self.old.nodes.iter().find_map(|node| node.label(ARCHITECTURE_LABEL)))
    }

    fn template_conflict(&self) -> Option<Finding> {
        let Wanted { ami_type, version, release_version, .. } = &self.step.wanted;
        let (spec, launch) = (&self.group.spec, &self.launch);
        let chooses_image = [ami_type, version, release_version].iter().any(|it| it.is_some());
        let (cause, remedy) = match (launch.instance_type.is_some(), spec.instance_types.is_empty())
        {
            (true, false) => (
                "its launch template names the instance type, so EKS would refuse a list of them",
                "add a template version without a type, and name it in `launchTemplateVersion`",
            ),
            (false, true) => (
                "that version of its launch template names no instance type, so EKS would take t3.medium",
                "list the types in `instanceTypes`",
            ),
            _ if launch.image_id.is_some() && chooses_image => (
                "its launch template names the image, so EKS would refuse `amiType`, `version` and `releaseVersion`",
                "leave those out, or name a `launchTemplateVersion` without an image",
            ),
            _ if spec.ami_type.as_deref() == Some(CUSTOM) => (
                "it has a custom image, and that version of its launch template names none",
                "choose one of EKS's with `amiType`, in a `nodegroupReplace` step",
            ),
            _ => return None,
        };
        Some(self.finding(SPOT_LAUNCH_TEMPLATE, cause, remedy))
    }

    fn version(&self, control_plane: &str) -> Option<Finding> {
        let version = self.group.spec.version.as_deref()?;
        let step = if self.step.is_spot_conversion {
            " in a `nodegroupReplace` step with `capacityType: SPOT`"
        } else {
            ""
        };
        if version != control_plane {
            let cause = format!(
                "the new group would run Kubernetes {version}, and EKS creates groups only at the control plane's {control_plane}"
            );
            let remedy =
                format!("to upgrade the nodes as well, set `version: \"{control_plane}\"`{step}");
            return Some(self.finding(NODES_VERSION, cause, remedy));
        }
        let instead = successor_of_al2(self.group.spec.ami_type.as_deref()?)?;
        (minor_version(version)? > LAST_WITH_AL2).then(|| {
            let cause = format!("EKS has no Amazon Linux 2 image for Kubernetes {version}");
            self.finding(NODES_VERSION, cause, format!("set `amiType: {instead}`{step}"))
        })
    }

    fn platform(&self, boots: Option<&str>) -> Option<Finding> {
        let [old, new] = self.families();
        let system = |family| if family == Some(Family::Windows) { "windows" } else { "linux" };
        let was = format!("{}/{}", system(old), self.old_architecture()?);
        let will_be = format!("{}/{}", system(new.or(old)), boots?);
        (was != will_be).then(|| {
            let cause = format!("its nodes are {was} and the new ones {will_be}, where an image for {was} alone will not start");
            let remedy = format!("accept this once the images of its pods, and of the DaemonSets, are built for {will_be}");
            self.finding(NODES_ARCHITECTURE_CHANGES, cause, remedy)
        })
    }

    fn user_data(&self) -> Option<Finding> {
        let data = UserData::decode(self.launch.user_data.as_deref()?);
        let [old, new] = self.families();
        let is_untried =
            old != new || self.group.spec.launch_template != self.old.group.spec.launch_template;
        let objection = new.filter(|_| is_untried).and_then(|family| data.objection(family));
        let why = objection.or_else(|| {
            let label = data.label_naming(&self.step.old)?;
            Some(format!(
                "labels nodes {label}={}, so tools would take the new nodes for the old group's",
                self.step.old
            ))
        })?;
        let remedy =
            "add a template version with other user data, and name it in `launchTemplateVersion`";
        Some(self.finding(
            NODES_USER_DATA,
            format!("the user data of its launch template {why}"),
            remedy,
        ))
    }

    fn metadata_hops(&self) -> Option<Finding> {
        let [old, new] = self.families().map(|family| family == Some(Family::AmazonLinux2023));
        (new && !old && self.group.spec.launch_template.is_none()).then(|| {
            let cause = "on Amazon Linux 2023 without a launch template, pods cannot reach the instance metadata, and so lose the node's role and region";
            let remedy = "give the pods that call AWS a role and a region of their own, and then accept this";
            self.finding(NODES_METADATA_HOPS, cause, remedy)
        })
    }
}

/// Returns the old group's settings with the step's on top, and none that EKS would refuse.
fn copy(step: &Replace, old: &NodePool, run: &str) -> NodegroupSpec {
    let (wanted, was) = (&step.wanted, &old.group.spec);
    let mut spec = was.clone();
    spec.scaling.desired = old.desired;
    spec.scaling.max = spec.scaling.max.max(old.desired);
    spec.capacity_type = wanted.capacity_type.clone().unwrap_or(spec.capacity_type);
    spec.instance_types = wanted.instance_types.clone().unwrap_or(spec.instance_types);
    spec.ami_type = wanted.ami_type.clone().or(spec.ami_type);
    spec.version = wanted.version.clone().or(spec.version);
    // A release belongs to one image and version, and those of Windows are withdrawn within months.
    let is_offered = (&spec.ami_type, &spec.version) == (&was.ami_type, &was.version)
        && spec.ami_type.as_deref().and_then(Family::of) != Some(Family::Windows);
    spec.release_version =
        wanted.release_version.clone().or(spec.release_version.filter(|_| is_offered));
    spec.warm_pool.take_if(|_| spec.capacity_type == SPOT);
    spec.tags.retain(|key, _| !key.starts_with("aws:"));
    for (key, value) in spec.labels.iter_mut().chain(&mut spec.tags) {
        if NAMING_KEYS.contains(&key.as_str()) && *value == step.old {
            value.clone_from(&step.new);
        }
    }
    spec.tags.extend(
        [(RUN_TAG, run), (REPLACES_TAG, &step.old)].map(|(key, value)| (key.into(), value.into())),
    );
    if let Some(template) = &mut spec.launch_template {
        template.version = wanted.template_version.clone().or(template.version.take());
        (spec.disk_size, spec.ssh_key, spec.ssh_security_groups) = (None, None, Vec::new());
    }
    spec
}
