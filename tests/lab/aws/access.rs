//! A stand-in for EKS's access entries and authentication modes, with their documented rules.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::capacity::Capacity;
use super::{ACCOUNT, Account, CLUSTER, Call, Reply, Service, xml_values};

pub const ADMIN_POLICY: &str = "arn:aws:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy";
const MODES: [&str; 3] = ["CONFIG_MAP", "API_AND_CONFIG_MAP", "API"];
const RESERVED: [&str; 5] = ["system:", "eks:", "aws:", "amazon:", "iam:"];
/// How often an update is described as in progress.
const POLLS: usize = 3;

#[derive(Default)]
pub struct Access(pub Mutex<State>);

#[derive(Default)]
pub struct State {
    /// By principal. Each has its policies in `policies`.
    pub entries: BTreeMap<String, Value>,
    /// The pod execution role of each Fargate profile, by the profile's name.
    pub fargate_profiles: BTreeMap<String, String>,
    /// Why updates fail, if they are to.
    pub failure: Option<&'static str>,
    /// Each with the number of times that it has been described.
    pub updates: Vec<(Value, usize)>,
}

type Refusal = (u16, &'static str, &'static str);

fn invalid(message: &'static str) -> Refusal {
    (400, "InvalidParameterException", message)
}

pub fn mode(account: &Account) -> String {
    account.cluster.lock().unwrap()["accessConfig"]["authenticationMode"].as_str().unwrap().into()
}

pub fn set_mode(account: &Account, mode: &str) {
    account.cluster.lock().unwrap()["accessConfig"]["authenticationMode"] = mode.into();
}

fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

fn names(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// The name that EKS gives an entry which has none of its own.
fn default_username(arn: &str, kind: &Value) -> String {
    match (kind.as_str().unwrap_or("STANDARD"), arn.split_once(":role/")) {
        ("EC2_LINUX" | "EC2_WINDOWS", _) => "system:node:{{EC2PrivateDNSName}}".to_owned(),
        ("STANDARD", None) => arn.to_owned(),
        ("STANDARD", Some((account, role))) => {
            let (account, name) = (account.replace(":iam:", ":sts:"), role.rsplit('/').next());
            format!("{account}:assumed-role/{}/{{{{SessionName}}}}", name.unwrap())
        }
        _ => "system:node:{{SessionName}}".to_owned(),
    }
}

/// Each managed node group's role and the type of its entry. EKS takes a custom image for Linux.
fn node_roles(account: &Account) -> Vec<(String, &'static str)> {
    let Some(capacity) = account.service::<Capacity>() else { return Vec::new() };
    let role = |group: &Value| {
        let is_windows = group["amiType"].as_str().is_some_and(|it| it.starts_with("WINDOWS"));
        let kind = if is_windows { "EC2_WINDOWS" } else { "EC2_LINUX" };
        (group["nodeRole"].as_str().unwrap().to_owned(), kind)
    };
    capacity.lock().nodegroups.values().map(|group| role(&group.described)).collect()
}

impl Access {
    /// Whether this call associates a policy that is there already, which makes no second one.
    pub fn has_policy_of(&self, call: &Call) -> bool {
        let ["POST", .., arn, "access-policies"] = call.route("eks")[..] else { return false };
        let state = self.0.lock().unwrap();
        let policies = state.entries.get(arn).and_then(|entry| entry["policies"].as_array());
        policies.into_iter().flatten().any(|policy| policy["policyArn"] == call.json()["policyArn"])
    }
}

impl Service for Access {
    fn objects(&self) -> Vec<(String, Value)> {
        let mut objects = Vec::new();
        for (arn, entry) in &self.0.lock().unwrap().entries {
            let spec: Value = ["type", "username", "kubernetesGroups"]
                .map(|field| (field, entry[field].clone()))
                .into_iter()
                .collect();
            objects.push((format!("accessentry/{arn}"), json!({"spec": spec})));
            for policy in entry["policies"].as_array().unwrap() {
                let spec = json!({"policyArn": policy["policyArn"], "accessScope": policy["accessScope"]["type"]});
                objects.push((format!("accesspolicy/{arn}"), json!({"spec": spec})));
            }
        }
        objects
    }

    fn answer(&self, account: &Account, call: &Call) -> Option<Reply> {
        let route = call.route("eks");
        let [method, "clusters", CLUSTER, rest @ ..] = &route[..] else { return None };
        // These are read first, so that no one holds both stand-ins' locks.
        let roles = if let ["updates", _] = rest { node_roles(account) } else { Vec::new() };
        let mut state = self.0.lock().unwrap();
        let result = match (*method, rest) {
            (_, ["access-entries", ..]) if mode(account) == MODES[0] => Err((
                400,
                "InvalidRequestException",
                "The cluster's authentication mode must be one of [API, API_AND_CONFIG_MAP].",
            )),
            ("GET", ["access-entries"]) => Ok(state.page(call.field("nextToken"))),
            ("POST", ["access-entries"]) => state.create(account, call.json()),
            (_, ["access-entries", arn, rest @ ..]) => state.entry(method, arn, rest, &call.json()),
            ("POST", ["update-config"]) => state.switch(account, &call.json()),
            ("GET", ["updates"]) if call.fields.keys().all(|field| !field.ends_with("Name")) => {
                let ids: Vec<_> = state.updates.iter().map(|(update, _)| &update["id"]).collect();
                Ok(json!({"updateIds": ids}))
            }
            ("GET", ["updates", id]) => Ok(state.poll(account, id, roles)?),
            ("GET", ["node-groups"]) if account.service::<Capacity>().is_none() => {
                Ok(json!({"nodegroups": []}))
            }
            ("GET", ["fargate-profiles"]) => {
                Ok(json!({"fargateProfileNames": Vec::from_iter(state.fargate_profiles.keys())}))
            }
            ("GET", ["fargate-profiles", name]) => {
                let role = state.fargate_profiles.get(*name)?;
                Ok(
                    json!({"fargateProfile": {"fargateProfileName": name, "podExecutionRoleArn": role}}),
                )
            }
            _ => return None,
        };
        Some(match result {
            Ok(body) => Reply::json(&body),
            Err((status, code, message)) => call.refuse(status, code, message),
        })
    }
}

impl State {
    /// Adds an entry unchecked, with EKS's defaults for the fields that it lacks.
    pub fn insert(&mut self, fields: &Value) -> Value {
        let arn = fields["principalArn"].as_str().unwrap();
        let is_node = fields["type"].as_str().is_some_and(|kind| kind != "STANDARD");
        let mut entry = json!({
            "type": "STANDARD",
            "username": default_username(arn, &fields["type"]),
            "kubernetesGroups": Vec::from_iter(is_node.then_some("system:nodes")),
            "createdAt": now(),
            "policies": [],
        });
        json_patch::merge(&mut entry, fields);
        json_patch::merge(&mut entry, &json!({"clientRequestToken": null}));
        self.entries.insert(arn.to_owned(), entry.clone());
        entry
    }

    /// Pages are short, so that every listing has several.
    fn page(&self, token: &str) -> Value {
        let page: Vec<_> = self.entries.keys().filter(|arn| arn.as_str() > token).take(2).collect();
        json!({"nextToken": page.get(1), "accessEntries": page})
    }

    fn create(&mut self, account: &Account, fields: Value) -> Result<Value, Refusal> {
        let arn = fields["principalArn"].as_str().unwrap_or_default();
        let name = arn.rsplit('/').next().unwrap_or_default();
        let known = if arn.contains(":role/") {
            account.try_moto("iam", "GetRole", &[("RoleName", name)])
        } else {
            account.try_moto("iam", "GetUser", &[("UserName", name)])
        };
        let exists = known.is_ok_and(|xml| xml_values(&xml, "Arn").iter().any(|it| it == arn));
        if self.entries.contains_key(arn) {
            return Err((409, "ResourceInUseException", "The access entry is already in use."));
        } else if (arn.contains(ACCOUNT) && !exists) || arn.contains("aws-service-role") {
            return Err(invalid("The specified principalArn is invalid."));
        }
        check_names(&fields["type"], &fields)?;
        Ok(json!({"accessEntry": self.insert(&fields)}))
    }

    fn entry(
        &mut self,
        method: &str,
        arn: &str,
        rest: &[&str],
        body: &Value,
    ) -> Result<Value, Refusal> {
        let missing = (404, "ResourceNotFoundException", "The principalArn could not be found.");
        let entry = self.entries.get_mut(arn).ok_or(missing)?;
        match (method, rest) {
            ("GET", []) => Ok(json!({"accessEntry": entry})),
            ("POST", []) => {
                check_names(&entry["type"], body)?;
                entry["kubernetesGroups"] = body["kubernetesGroups"].clone();
                entry["username"] = (body.get("username").cloned())
                    .unwrap_or_else(|| default_username(arn, &entry["type"]).into());
                Ok(json!({"accessEntry": entry}))
            }
            ("DELETE", []) => self.entries.remove(arn).map(|_| json!({})).ok_or(missing),
            ("GET", ["access-policies"]) => {
                Ok(json!({"associatedAccessPolicies": entry["policies"]}))
            }
            ("POST", ["access-policies"]) if entry["type"] == "STANDARD" => {
                let policies = entry["policies"].as_array_mut().unwrap();
                policies.retain(|policy| policy["policyArn"] != body["policyArn"]);
                policies.push(body.clone());
                Ok(json!({"associatedAccessPolicy": body}))
            }
            _ => Err(invalid("This operation is not allowed on this entry.")),
        }
    }

    fn switch(&mut self, account: &Account, body: &Value) -> Result<Value, Refusal> {
        let wanted = &body["accessConfig"]["authenticationMode"];
        if self.updates.iter().any(|(update, _)| update["status"] == "InProgress") {
            return Err((409, "ResourceInUseException", "Another update is in progress."));
        } else if !MODES.windows(2).any(|pair| pair[0] == mode(account) && *wanted == pair[1]) {
            return Err(invalid("Unsupported authentication mode update."));
        }
        let update = json!({
            "id": format!("access-{}", self.updates.len()),
            "type": "AccessConfigUpdate",
            "status": "InProgress",
            "params": [{"type": "AuthenticationMode", "value": wanted.to_string()}],
            "createdAt": now(),
        });
        self.updates.push((update.clone(), 0));
        Ok(json!({"update": update}))
    }

    fn poll(
        &mut self,
        account: &Account,
        id: &str,
        mut roles: Vec<(String, &str)>,
    ) -> Option<Value> {
        let (update, polls) = self.updates.iter_mut().find(|(update, _)| update["id"] == id)?;
        *polls += 1;
        if *polls <= POLLS || update["status"] != "InProgress" {
            return Some(json!({"update": update}));
        }
        update["status"] = if self.failure.is_some() { "Failed" } else { "Successful" }.into();
        update["errors"] = self.failure.iter().map(|why| json!({"errorMessage": why})).collect();
        let reply = json!({"update": update});
        if self.failure.is_none() {
            set_mode(account, update["params"][0]["value"].as_str()?.trim_matches('"'));
        }
        // The first switch gives these roles a node's entry, whatever aws-auth says of them.
        if self.failure.is_none() && mode(account) == MODES[1] {
            roles.extend(self.fargate_profiles.values().map(|it| (it.clone(), "FARGATE_LINUX")));
            for (role, kind) in roles {
                self.insert(&json!({"principalArn": role, "type": kind}));
            }
        }
        Some(reply)
    }
}

fn check_names(kind: &Value, fields: &Value) -> Result<(), Refusal> {
    let username = fields["username"].as_str().unwrap_or_default();
    let is_node = kind.as_str().is_some_and(|kind| kind != "STANDARD");
    let is_reserved = |name: &str| RESERVED.iter().any(|prefix| name.starts_with(prefix));
    if is_node && (!username.is_empty() || fields["kubernetesGroups"].is_array()) {
        Err(invalid("An entry of this type takes no username or groups."))
    } else if names(&fields["kubernetesGroups"]).any(is_reserved) {
        Err(invalid("The kubernetes group name starts with a reserved prefix."))
    } else if is_reserved(username)
        || username.find("{{Session").is_some_and(|at| !username[..at].contains(':'))
    {
        Err(invalid("The username is invalid."))
    } else {
        Ok(())
    }
}
