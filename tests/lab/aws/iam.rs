//! Holds calls to an IAM policy, with what each service checks on the caller's behalf.

use serde_json::Value;
use wildmatch::WildMatch;

use super::capacity::Capacity;
use super::{ACCOUNT, Account, CLUSTER, Call, REGION, Reply, xml_values};

/// An action on a resource, with a condition's key and value.
pub struct Need {
    pub action: String,
    pub resource: String,
    context: Option<(String, String)>,
}

impl Need {
    fn new(action: &str, resource: &str) -> Self {
        Self { action: action.to_owned(), resource: resource.to_owned(), context: None }
    }

    fn given(self, key: &str, value: &str) -> Self {
        Self { context: Some((key.to_owned(), value.to_owned())), ..self }
    }

    pub fn is_met_by(&self, policy: &Value) -> bool {
        let names = |patterns: &Value, name: &str| {
            let all = patterns.as_array().map_or(std::slice::from_ref(patterns), Vec::as_slice);
            all.iter().any(|pattern| WildMatch::new(pattern.as_str().unwrap()).matches(name))
        };
        policy["Statement"].as_array().into_iter().flatten().any(|statement| {
            let operators = statement["Condition"].as_object().into_iter().flatten();
            let mut conditions = operators.flat_map(|(_, keys)| keys.as_object().unwrap());
            let holds = |(key, wanted): (&String, &Value)| {
                self.context
                    .as_ref()
                    .is_some_and(|(given, value)| given == key && names(wanted, value))
            };
            names(&statement["Action"], &self.action)
                && names(&statement["Resource"], &self.resource)
                && conditions.all(holds)
        })
    }
}

fn arn(service: &str, resource: &str) -> String {
    let region = if service == "iam" { "" } else { REGION };
    format!("arn:aws:{service}:{region}:{ACCOUNT}:{resource}")
}

/// Returns all that a call needs.
pub fn needs(account: &Account, operation: &str, call: &Call) -> Vec<Need> {
    let service = if call.service == "tagging" { "tag" } else { &call.service };
    let mut more = Vec::new();
    let resource = match service {
        "sts" => return Vec::new(),
        "eks" => eks_needs(operation, call, &mut more),
        "autoscaling" if call.is_write() => {
            let capacity = account.service::<Capacity>().unwrap();
            let cloud = capacity.lock();
            let name = cloud.group_of(call).unwrap_or_default();
            if operation == "UpdateAutoScalingGroup" {
                let template =
                    call.fields.iter().find(|(field, _)| field.ends_with("LaunchTemplateId"));
                more.extend(to_launch(
                    template.map(|(_, id)| id.as_str()),
                    &cloud.groups[&name].role,
                ));
            }
            arn(service, &format!("autoScalingGroup:0a1b:autoScalingGroupName/{name}"))
        }
        "iam" => iam_resource(account, call),
        _ => "*".to_owned(),
    };
    let mut own = Need::new(&format!("{service}:{operation}"), &resource);
    if operation == "CreateAccessEntry" {
        own = own.given("eks:principalArn", call.json()["principalArn"].as_str().unwrap());
    }
    more.insert(0, own);
    more
}

fn iam_resource(account: &Account, call: &Call) -> String {
    for (kind, field) in [("Role", "RoleName"), ("User", "UserName")] {
        let name = call.field(field);
        if !name.is_empty() {
            let known = account
                .try_moto("iam", &format!("Get{kind}"), &[(field, name)])
                .unwrap_or_default();
            let pathless = || arn("iam", &format!("{}/{name}", kind.to_lowercase()));
            return xml_values(&known, "Arn").pop().unwrap_or_else(pathless);
        }
    }
    [call.field("OpenIDConnectProviderArn"), call.field("PolicySourceArn")].concat()
}

/// Returns the call's own resource, and adds what else it needs to `more`.
fn eks_needs(operation: &str, call: &Call, more: &mut Vec<Need>) -> String {
    let body = call.json();
    let text = |field: &str| body[field].as_str().unwrap_or_default();
    let part = |kind: &str, name: &str| arn("eks", &format!("{kind}/{CLUSTER}/{name}/0a1b"));
    let made = match operation {
        "CreateNodegroup" => {
            more.extend(to_launch(body["launchTemplate"]["id"].as_str(), text("nodeRole")));
            more.extend(
                ["GetRole", "ListAttachedRolePolicies"]
                    .map(|it| Need::new(&format!("iam:{it}"), text("nodeRole"))),
            );
            let reads = [
                "Subnets",
                "Vpcs",
                "SecurityGroups",
                "KeyPairs",
                "RouteTables",
                "LaunchTemplates",
                "LaunchTemplateVersions",
            ];
            more.extend(reads.map(|it| Need::new(&format!("ec2:Describe{it}"), "*")));
            part("nodegroup", text("nodegroupName"))
        }
        "CreateAccessEntry" => {
            let is_node = !["", "STANDARD"].contains(&text("type"));
            more.extend(is_node.then(|| Need::new("iam:PassRole", text("principalArn"))));
            access_entry(text("principalArn"))
        }
        "CreateAddon" => part("addon", text("addonName")),
        _ => arn("eks", &format!("cluster/{CLUSTER}")),
    };
    let associations =
        body["podIdentityAssociations"].as_array().into_iter().flatten().map(|it| &it["roleArn"]);
    let roles = associations
        .chain([&body["serviceAccountRoleArn"], &body["roleArn"]])
        .filter_map(Value::as_str);
    more.extend(roles.map(|role| {
        Need::new("iam:PassRole", role).given("iam:PassedToService", "eks.amazonaws.com")
    }));
    more.extend(body["tags"].is_object().then(|| Need::new("eks:TagResource", &made)));
    match call.route("eks")[1..] {
        ["clusters", _, "node-groups", name, ..] => part("nodegroup", name),
        ["clusters", _, "addons", name, ..] => part("addon", name),
        ["clusters", _, "fargate-profiles", name] => part("fargateprofile", name),
        ["clusters", _, "access-entries", principal, ..] => access_entry(principal),
        ["clusters", _, "pod-identity-associations", id] => {
            arn("eks", &format!("podidentityassociation/{CLUSTER}/{id}"))
        }
        ["clusters", _, "updates", ..] if !call.field("nodegroupName").is_empty() => {
            part("nodegroup", call.field("nodegroupName"))
        }
        ["clusters", name, ..] => arn("eks", &format!("cluster/{name}")),
        _ => "*".to_owned(),
    }
}

fn access_entry(principal: &str) -> String {
    let parts: Vec<_> = principal.split([':', '/']).collect();
    let [_, _, _, _, account, kind, .., name] = parts[..] else { return principal.to_owned() };
    arn("eks", &format!("access-entry/{CLUSTER}/{kind}/{account}/{name}/0a1b"))
}

fn to_launch(template: Option<&str>, role: &str) -> Vec<Need> {
    let mut needs = vec![Need::new("iam:PassRole", role)];
    if let Some(id) = template {
        let template = arn("ec2", &format!("launch-template/{id}"));
        let launched = [format!("arn:aws:ec2:{REGION}::image/ami-0a1b"), arn("ec2", "instance/*")];
        needs.extend(
            launched
                .iter()
                .map(|it| Need::new("ec2:RunInstances", it).given("ec2:LaunchTemplate", &template)),
        );
        needs.push(
            Need::new("ec2:CreateTags", &launched[1]).given("ec2:CreateAction", "RunInstances"),
        );
    }
    needs
}

/// Answers SimulatePrincipalPolicy. A caller with no policy is an administrator.
pub fn simulate(policy: Option<&Value>, call: &Call) -> Reply {
    let list = |name: &str| {
        let members = (1..).map(|at| call.field(&format!("{name}.member.{at}")));
        members.take_while(|member| !member.is_empty()).collect::<Vec<_>>()
    };
    let context = |field: &str| call.field(&format!("ContextEntries.member.1.{field}"));
    let result = |action: &str| {
        let verdict = |resource: &str| {
            let need = Need::new(action, resource)
                .given(context("ContextKeyName"), context("ContextKeyValues.member.1"));
            let decision =
                if policy.is_none_or(|it| need.is_met_by(it)) { "allowed" } else { "implicitDeny" };
            format!(
                "<member><EvalResourceName>{resource}</EvalResourceName><EvalResourceDecision>{decision}</EvalResourceDecision></member>"
            )
        };
        let each: String = list("ResourceArns").into_iter().map(verdict).collect();
        let overall = if each.contains("implicitDeny") { "implicitDeny" } else { "allowed" };
        format!(
            "<member><EvalActionName>{action}</EvalActionName><EvalDecision>{overall}</EvalDecision><ResourceSpecificResults>{each}</ResourceSpecificResults></member>"
        )
    };
    let results: String = list("ActionNames").into_iter().map(result).collect();
    call.result(&format!(
        "<IsTruncated>false</IsTruncated><EvaluationResults>{results}</EvaluationResults>"
    ))
}
