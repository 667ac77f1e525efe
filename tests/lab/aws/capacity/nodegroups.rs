//! The node groups of EKS. Each has an Auto Scaling group, and the list comes one to a page.

use serde_json::{Value, json};

use super::{Cloud, Group, Mix, NO_SPOT, SLOWNESS};
use crate::lab::aws::{Call, Reply};

const AWS_AUTH: &str = "/api/v1/namespaces/kube-system/configmaps/aws-auth";

pub struct Nodegroup {
    /// What DescribeNodegroup answers.
    pub described: Value,
    /// The size that an update is on its way to. It does not show until then.
    pending: Option<Value>,
    /// The token of the latest update. EKS answers a retry that has it as it did the first call.
    token: Option<Value>,
    /// Looks since its status last changed.
    age: usize,
}

impl Nodegroup {
    pub fn group_name(&self) -> String {
        self.described["resources"]["autoScalingGroups"][0]["name"].as_str().unwrap().to_owned()
    }

    fn becomes(&mut self, status: &str) {
        (self.described["status"], self.age) = (status.into(), 0);
    }

    /// With the fields that a preview shows of it.
    pub(super) fn as_shown(&self) -> Value {
        let mut spec = self.described.as_object().unwrap().clone();
        spec.retain(|field, _| {
            !["nodegroupName", "status", "resources", "health", "clientRequestToken"]
                .contains(&field.as_str())
        });
        let size = spec.remove("scalingConfig").unwrap();
        let mut spec = Value::from(spec);
        spec["scaling"] =
            json!({"min": size["minSize"], "desired": size["desiredSize"], "max": size["maxSize"]});
        spec["tags"].as_object_mut().unwrap().remove("eks-migrate/run");
        json!({"spec": spec})
    }
}

impl Cloud {
    /// Takes the body of a CreateNodegroup request.
    pub fn add_nodegroup(&mut self, mut request: Value) {
        let name = request["nodegroupName"].as_str().unwrap().to_owned();
        let mut labels = request["labels"].clone();
        labels["eks.amazonaws.com/nodegroup"] = name.as_str().into();
        labels["eks.amazonaws.com/capacityType"] = request["capacityType"].clone();
        let taint =
            |it: &Value| json!({"key": it["key"], "value": it["value"], "effect": "NoSchedule"});
        let taints: Value = request["taints"].as_array().into_iter().flatten().map(taint).collect();
        let group = Group {
            mix: (request["capacityType"] == "SPOT").then(Mix::default),
            nodegroup: Some(name.clone()),
            node: json!({"metadata": {"labels": labels}, "spec": {"taints": taints}}),
            ..Group::on_demand(desired(&request["scalingConfig"]))
        };
        request["resources"] = json!({"autoScalingGroups": [{"name": format!("eks-{name}")}]});
        request["status"] = "CREATING".into();
        self.groups.insert(format!("eks-{name}"), group);
        self.nodegroups
            .insert(name, Nodegroup { described: request, pending: None, token: None, age: 0 });
    }

    pub(super) fn answer_eks(&mut self, call: &Call) -> Reply {
        let in_use = |message| call.refuse(409, "ResourceInUseException", message);
        let route = call.route("eks");
        let Some(name) = route.get(4) else {
            return if call.is_write() { self.create(call) } else { self.list(call) };
        };
        let Some(nodegroup) = self.nodegroups.get_mut(*name) else {
            return call.refuse(404, "ResourceNotFoundException", "No node group found.");
        };
        match (route[0], nodegroup.described["status"].as_str().unwrap()) {
            ("GET", _) | ("DELETE", "DELETING") => {}
            ("POST", _) if nodegroup.token.as_ref() == Some(&call.json()["clientRequestToken"]) => {
            }
            ("POST", "ACTIVE") => {
                let size = call.json()["scalingConfig"].take();
                let [min, desired, max] =
                    ["minSize", "desiredSize", "maxSize"].map(|it| size[it].as_u64());
                if min > desired || desired > max || max < Some(1) {
                    return call.refuse(400, "InvalidParameterException", "The sizes are invalid.");
                }
                nodegroup.pending = Some(size);
                nodegroup.token = call.json().get("clientRequestToken").cloned();
                nodegroup.becomes("UPDATING");
            }
            ("POST", _) | (_, "UPDATING") => return in_use("The node group is not ACTIVE."),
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

    fn create(&mut self, call: &Call) -> Reply {
        let request = call.json();
        let has = |field: &str| !request[field].is_null();
        if self.nodegroups.contains_key(request["nodegroupName"].as_str().unwrap()) {
            return call.refuse(409, "ResourceInUseException", "NodeGroup already exists.");
        }
        let mut tags = request["tags"].as_object().into_iter().flatten();
        if (has("launchTemplate") && (has("diskSize") || has("remoteAccess")))
            || request["amiType"] == "CUSTOM"
            || tags.any(|(key, _)| key.starts_with("aws:"))
        {
            return call.refuse(400, "InvalidParameterException", "The request is contradictory.");
        }
        self.add_nodegroup(request);
        Reply::json(&json!({}))
    }

    pub(super) fn tick_nodegroups(&mut self) {
        for nodegroup in self.nodegroups.values_mut() {
            nodegroup.age += 1;
            let group = self.groups.get_mut(&nodegroup.group_name()).unwrap();
            match nodegroup.described["status"].as_str().unwrap() {
                _ if nodegroup.age != SLOWNESS => {}
                "CREATING" if self.faults.no_spot && group.is_short_of_spot() => {
                    let issue = json!({"code": "AsgInstanceLaunchFailures", "message": NO_SPOT});
                    nodegroup.described["health"] = json!({"issues": [issue]});
                    nodegroup.becomes("CREATE_FAILED");
                }
                // Before any of its nodes is ready.
                "CREATING" => nodegroup.becomes("ACTIVE"),
                "UPDATING" => {
                    nodegroup.described["scalingConfig"] = nodegroup.pending.take().unwrap();
                    group.desired = desired(&nodegroup.described["scalingConfig"]);
                    nodegroup.becomes("ACTIVE");
                }
                "DELETING" => group.desired = 0,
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

fn desired(size: &Value) -> usize {
    serde_json::from_value(size["desiredSize"].clone()).unwrap()
}
