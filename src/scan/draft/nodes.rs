//! The plans that replace a node group.

use serde_json::json;

use super::{Draft, Var};
use crate::features::nodes::aws::nodegroup::CUSTOM;
use crate::scan::{OutdatedGroup, SpotCandidate};

const REPLACE: &str = include_str!("../../../templates/draft-replace-nodes.yaml.tera");
const SPOT: &str = include_str!("../../../templates/draft-spot.yaml.tera");

pub fn replacement(group: &OutdatedGroup) -> Draft {
    let OutdatedGroup { name, ami_type, new_ami_type, new_version, .. } = group;
    let is_custom = ami_type == CUSTOM;
    let version = new_version.as_deref().unwrap_or_default();
    let image = new_ami_type.map(|_| "Amazon Linux 2023".to_owned());
    let goals = image.into_iter().chain(new_version.as_ref().map(|it| format!("Kubernetes {it}")));
    let purpose = format!(
        "Replace the node group {name} with one on {}",
        Vec::from_iter(goals).join(" and ")
    );
    let suffix =
        if new_ami_type.is_some() { "al2023".to_owned() } else { version.replace('.', "-") };
    let stem: String = name.chars().take(62 - suffix.len()).collect();
    let facts = json!({
        "group": name,
        "newGroup": format!("{stem}-{suffix}"),
        "amiType": new_ami_type.unwrap_or_default(),
        "version": version,
        "isCustom": is_custom,
    });
    let mut draft = Draft::new(format!("replace-{name}"), purpose, (REPLACE, facts));
    let about = format!("a version of its launch template with an image for Kubernetes {version}");
    draft.vars.extend(is_custom.then(|| Var::new("launchTemplateVersion", about, None)));
    draft
}

pub fn spot(group: &SpotCandidate) -> Draft {
    let SpotCandidate { name, instance_types, pinned, .. } = group;
    let purpose = format!("Replace the node group {name} with a Spot group");
    let mut draft = Draft::new(format!("spot-{name}"), purpose, (SPOT, json!({"group": name})));
    let about = match instance_types.join(",") {
        now if now.is_empty() => "several types of one size, with commas between them".to_owned(),
        now => format!("several types of the size of {now}, with commas between them"),
    };
    draft.vars.push(Var::new("instanceTypes", about, None));
    let pinned = pinned.iter().flatten();
    draft
        .notes
        .extend(pinned.map(|(workload, why)| format!("{workload} could not follow: {why}.")));
    draft
}
