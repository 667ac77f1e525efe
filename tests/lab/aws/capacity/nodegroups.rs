//! The node groups of EKS. Each has an Auto Scaling group, and the list comes one to a page.

use serde_json::{Value, json};

use super::{Cloud, Group, NO_SPOT, SLOWNESS};
use crate::lab::aws::{Call, Reply};

const AWS_AUTH: &str = "/api/v1/namespaces/kube-system/configmaps/aws-auth";

/// How many looks EKS takes to learn of a size that was set in Auto Scaling.
const SYNC: usize = 10 * SLOWNESS;

#[derive(Clone)]
pub struct Nodegroup {
    /// What DescribeNodegroup answers.
    pub described: Value,
    /// Each update's request, and what DescribeUpdate answers.
    pub updates: Vec<(Value, Value)>,
    /// Looks since its status last changed.
    age: usize,
    /// Looks since its desired size has differed from its Auto Scaling group's.
    behind: usize,
}

impl Nodegroup {
    pub(super) fn new(described: Value) -> Self {
        Self { described, updates: Vec::new(), age: 0, behind: 0 }
    }

    pub fn group_name(&self) -> String {
        self.described["resources"]["autoScalingGroups"][0]["name"].as_str().unwrap().to_owned()
    }

    fn becomes(&mut self, status: &str) {
        (self.described["status"], self.age) = (status.into(), 0);
    }

    pub fn fails(&mut self, status: &str, code: &str, message: &str) {
        self.described["health"] = json!({"issues": [{"code": code, "message": message}]});
        self.becomes(status);
    }

    /// With the fields that a preview shows of it.
    pub(super) fn as_shown(&self) -> Value {
        let size = &self.described["scalingConfig"];
        let mut spec = self.described.clone();
        let renamed = json!({
            "scalingConfig": null,
            "scaling": {"min": size["minSize"], "desired": size["desiredSize"], "max": size["maxSize"]},
            "nodeRepair": self.described["nodeRepairConfig"]["enabled"],
            "tags": {"eks-migrate/run": null},
        });
        json_patch::merge(&mut spec, &renamed);
        json_patch::merge(&mut spec, &self.described["updateConfig"]);
        json!({"spec": spec})
    }

    /// EKS answers a retry that has the token of an update as it did the first call.
    fn update(&mut self, call: &Call) -> Reply {
        let request = call.json();
        let is_retry = |(first, _): &&(Value, Value)| {
            first["clientRequestToken"] == request["clientRequestToken"]
        };
        if let Some((_, update)) = self.updates.iter().find(is_retry) {
            return Reply::json(&json!({"update": update}));
        } else if self.described["status"] != "ACTIVE" {
            return call.refuse(409, "ResourceInUseException", "The node group is not ACTIVE.");
        }
        let mut size = self.described["scalingConfig"].clone();
        json_patch::merge(&mut size, &request["scalingConfig"]);
        if !["minSize", "desiredSize", "maxSize"].map(|it| size[it].as_u64()).is_sorted() {
            return call.refuse(400, "InvalidParameterException", "The sizes are invalid.");
        }
        let id = format!("config-{}", self.updates.len());
        let update =
            json!({"id": id, "type": "ConfigUpdate", "status": "InProgress", "errors": []});
        self.updates.push((request, update.clone()));
        self.becomes("UPDATING");
        Reply::json(&json!({"update": update}))
    }

    fn end_update(&mut self, group: &mut Group, failure: Option<&str>) {
        let (request, update) = self.updates.last_mut().unwrap();
        update["status"] = if failure.is_some() { "Failed" } else { "Successful" }.into();
        update["errors"] = failure
            .iter()
            .map(|why| json!({"errorCode": "Unknown", "errorMessage": why}))
            .collect();
        if failure.is_none() {
            json_patch::merge(&mut self.described["scalingConfig"], &request["scalingConfig"]);
            group.resize(&request["scalingConfig"]);
        }
        self.becomes("ACTIVE");
    }
}

impl Group {
    /// Sets the sizes that are given. A lower maximum lowers the desired size too.
    pub(super) fn resize(&mut self, size: &Value) {
        let given = |name: &str| size[name].as_u64().map(|it| it as usize);
        self.min = given("minSize").unwrap_or(self.min);
        self.max = given("maxSize").unwrap_or(self.max);
        self.desired = given("desiredSize").unwrap_or(self.desired).clamp(self.min, self.max);
    }
}

impl Cloud {
    pub(super) fn answer_eks(&mut self, call: &Call, control_plane: &str) -> Reply {
        let route = call.route("eks");
        let name = match route[3..] {
            ["node-groups"] if call.is_write() => return self.create(call, control_plane),
            ["node-groups"] => return self.list(call),
            ["updates", ..] => call.field("nodegroupName"),
            _ => route[4],
        };
        let Some(nodegroup) = self.nodegroups.get_mut(name) else {
            return call.refuse(404, "ResourceNotFoundException", "No node group found.");
        };
        match (route[0], nodegroup.described["status"].as_str().unwrap()) {
            ("GET", _) if route[3] == "updates" => {
                let (_, update) =
                    nodegroup.updates.iter().find(|(_, it)| it["id"] == route[4]).unwrap();
                return Reply::json(&json!({"update": update}));
            }
            ("GET", _) | ("DELETE", "DELETING") => {}
            ("POST", _) => return nodegroup.update(call),
            (_, "UPDATING") => {
                return call.refuse(409, "ResourceInUseException", "It is being updated.");
            }
            _ => nodegroup.becomes("DELETING"),
        }
        Reply::json(&json!({"nodegroup": nodegroup.described}))
    }

    fn list(&self, call: &Call) -> Reply {
        let start = call.field("nextToken").parse().unwrap_or(0);
        let next = (start + 1 < self.nodegroups.len()).then(|| (start + 1).to_string());
        let names = Vec::from_iter(self.nodegroups.keys().nth(start));
        Reply::json(&json!({"nodegroups": names, "nextToken": next}))
    }

    fn create(&mut self, call: &Call, control_plane: &str) -> Reply {
        let mut request = call.json();
        let name = request["nodegroupName"].as_str().unwrap().to_owned();
        if self.nodegroups.contains_key(&name) {
            return call.refuse(409, "ResourceInUseException", "NodeGroup already exists.");
        } else if let Some(message) = self.refusal(&request, control_plane) {
            return call.refuse(400, "InvalidParameterException", message);
        }
        request["version"] = control_plane.into();
        self.add_nodegroup(request);
        Reply::json(&json!({"nodegroup": self.nodegroups[&name].described}))
    }

    pub(super) fn tick_nodegroups(&mut self) {
        for nodegroup in self.nodegroups.values_mut() {
            nodegroup.age += 1;
            let group = self.groups.get_mut(&nodegroup.group_name()).unwrap();
            let desired = &mut nodegroup.described["scalingConfig"]["desiredSize"];
            nodegroup.behind = if *desired == group.desired { 0 } else { nodegroup.behind + 1 };
            if nodegroup.behind == SYNC && !self.faults.never_syncs {
                *desired = group.desired.into();
            }
            match nodegroup.described["status"].as_str().unwrap() {
                _ if nodegroup.age != SLOWNESS => {}
                "CREATING" if group.failures > 0 && group.instances.is_empty() => {
                    nodegroup.fails("CREATE_FAILED", "AsgInstanceLaunchFailures", NO_SPOT);
                }
                "CREATING" if group.is_unbootable => {
                    nodegroup.fails(
                        "CREATE_FAILED",
                        "NodeCreationFailure",
                        "Instances failed to join.",
                    );
                }
                // Before any of its nodes is ready.
                "CREATING" => nodegroup.becomes("ACTIVE"),
                "UPDATING" => nodegroup.end_update(group, self.faults.update_failure),
                "DELETING" => {
                    (group.min, group.desired) = (0, 0);
                    if let Some(why) = self.faults.delete_failure {
                        nodegroup.fails("DELETE_FAILED", "Ec2SecurityGroupDeletionFailure", why);
                    }
                }
                _ => {}
            }
        }
        let is_gone = |_: &String, it: &mut Nodegroup| {
            it.described["status"] == "DELETING"
                && it.age > SLOWNESS
                && self.groups[&it.group_name()].instances.is_empty()
        };
        for (_, gone) in Vec::from_iter(self.nodegroups.extract_if(.., is_gone)) {
            self.groups.remove(&gone.group_name());
            let role = &gone.described["nodeRole"];
            if self.faults.always_unmaps
                || self.nodegroups.values().all(|it| it.described["nodeRole"] != *role)
            {
                self.unmap(role);
            }
        }
    }

    /// It reads `mapRoles` only as JSON, which is how tests of this write it.
    fn unmap(&self, role: &Value) {
        let config_map = self.client.get(AWS_AUTH).unwrap_or_default();
        let text = config_map["data"]["mapRoles"].as_str().unwrap_or_default();
        let roles: Vec<Value> = serde_json::from_str(text).unwrap_or_default();
        let (unmapped, kept): (Vec<_>, Vec<_>) =
            roles.into_iter().partition(|it| it["rolearn"] == *role);
        if !unmapped.is_empty() {
            self.client.send(
                "PATCH",
                AWS_AUTH,
                &json!({"data": {"mapRoles": json!(kept).to_string()}}),
            );
        }
    }
}
