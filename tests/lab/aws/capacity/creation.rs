//! What EKS makes of a CreateNodegroup request: its refusals, its defaults and its Auto Scaling group.

use serde_json::{Value, json};

use super::{Cloud, Group, Mix, Nodegroup, Template};
use crate::lab::aws::{ACCOUNT, CLUSTER, REGION};

impl Cloud {
    fn template_of(&self, request: &Value) -> Template {
        let [id, version] =
            ["id", "version"].map(|it| request["launchTemplate"][it].as_str().unwrap_or_default());
        self.templates.get(&(id.to_owned(), version.to_owned())).cloned().unwrap_or_default()
    }

    pub(super) fn refusal(&self, request: &Value, control_plane: &str) -> Option<&'static str> {
        let has = |field: &str| !request[field].is_null();
        let text = |field: &str| request[field].as_str().unwrap_or_default();
        let template = self.template_of(request);
        let mut tags = request["tags"].as_object().into_iter().flatten();
        let rules = [
            (
                has("launchTemplate") && (has("diskSize") || has("remoteAccess")),
                "These belong in the launch template.",
            ),
            (
                template.instance_type.is_some() && has("instanceTypes"),
                "The launch template has an instance type.",
            ),
            (
                template.image.is_some()
                    && ["amiType", "version", "releaseVersion"].into_iter().any(has),
                "The launch template has an image.",
            ),
            (text("amiType") == "CUSTOM", "The launch template has no image."),
            (
                has("version") && text("version") != control_plane,
                "The version is not the cluster's.",
            ),
            (
                has("releaseVersion") && !text("releaseVersion").starts_with(control_plane),
                "The release is for another version.",
            ),
            (
                text("amiType").starts_with("AL2_") && control_plane > "1.32",
                "This AMI type ends with 1.32.",
            ),
            (
                has("warmPoolConfig") && text("capacityType") == "SPOT",
                "A warm pool cannot be Spot.",
            ),
            (tags.any(|(key, _)| key.starts_with("aws:")), "The tag prefix aws: is reserved."),
        ];
        rules.into_iter().find(|(is_broken, _)| *is_broken).map(|(_, message)| message)
    }

    /// Takes the body of a CreateNodegroup request, unchecked, so that a group can be an old one.
    pub fn add_nodegroup(&mut self, request: Value) {
        let name = request["nodegroupName"].as_str().unwrap().to_owned();
        let template = self.template_of(&request);
        let version = request["version"].as_str().unwrap_or("1.34");
        let mut described = json!({
            "nodegroupArn": format!("arn:aws:eks:{REGION}:{ACCOUNT}:nodegroup/{CLUSTER}/{name}/0a1b"),
            "clusterName": CLUSTER,
            "version": version,
            "releaseVersion": template.image.map_or(format!("{version}.1-20261201"), str::to_owned),
            "createdAt": 1.7e9,
            "status": "CREATING",
            "capacityType": "ON_DEMAND",
            "amiType": if template.image.is_some() { "CUSTOM" } else { "AL2023_x86_64_STANDARD" },
            "resources": {"autoScalingGroups": [{"name": format!("eks-{name}-0a1b")}]},
            "health": {"issues": []},
        });
        let defaults = json!({
            "diskSize": request["launchTemplate"].is_null().then_some(20),
            "updateConfig": request["updateConfig"].is_null().then(|| json!({"maxUnavailable": 1})),
            "instanceTypes": template.instance_type.is_none().then_some(["t3.medium"]),
        });
        for part in [&defaults, &request, &json!({"clientRequestToken": null})] {
            json_patch::merge(&mut described, part);
        }
        let mut group = Group {
            mix: (described["capacityType"] == "SPOT").then(Mix::default),
            role: described["nodeRole"].as_str().unwrap().to_owned(),
            nodegroup: Some(name.clone()),
            node: node(&described, &template),
            is_unbootable: described["amiType"].as_str().unwrap().starts_with("AL2023")
                && template.user_data.contains("bootstrap.sh"),
            ..Group::on_demand(0)
        };
        group.resize(&described["scalingConfig"]);
        group.extras.hooks = vec!["Launch-LC-Hook", "Terminate-LC-Hook"];
        group.extras.tags.extend(
            [
                ("eks:cluster-name".to_owned(), CLUSTER),
                ("k8s.io/cluster-autoscaler/enabled".to_owned(), "true"),
                (format!("k8s.io/cluster-autoscaler/{CLUSTER}"), "owned"),
                (format!("kubernetes.io/cluster/{CLUSTER}"), "owned"),
            ]
            .map(|(key, value)| (key, value.to_owned())),
        );
        self.groups.insert(format!("eks-{name}-0a1b"), group);
        self.nodegroups.insert(name, Nodegroup::new(described));
    }
}

/// Returns the labels, the taints and the room of a group's nodes.
fn node(described: &Value, template: &Template) -> Value {
    let kind = template.instance_type.or(described["instanceTypes"][0].as_str()).unwrap();
    let is_arm = described["amiType"].as_str().unwrap().contains("ARM_64")
        || template.image.is_some_and(|it| it.ends_with("-arm64"));
    // The kubelet's own flags come first, and user data may have set those.
    let hard_coded = template.user_data.split("eks.amazonaws.com/nodegroup=").nth(1);
    let hard_coded = hard_coded.and_then(|rest| rest.split([',', '\'', ' ', '\n']).next());
    let mut labels = json!({
        "eks.amazonaws.com/nodegroup": hard_coded.or(described["nodegroupName"].as_str()),
        "eks.amazonaws.com/capacityType": described["capacityType"],
        "node.kubernetes.io/instance-type": kind,
        "kubernetes.io/arch": if is_arm { "arm64" } else { "amd64" },
    });
    labels
        .as_object_mut()
        .unwrap()
        .extend(described["labels"].as_object().cloned().unwrap_or_default());
    let taint =
        |it: &Value| json!({"key": it["key"], "value": it["value"], "effect": "NoSchedule"});
    let taints: Value = described["taints"].as_array().into_iter().flatten().map(taint).collect();
    let (cpu, memory) =
        if kind.ends_with(".xlarge") { ("3920m", "14Gi") } else { ("1930m", "7Gi") };
    json!({"metadata": {"labels": labels}, "spec": {"taints": taints}, "status": {"allocatable": {"cpu": cpu, "memory": memory}}})
}
