//! AWS as the controller meets it: moto, and the habits of the real services that moto lacks.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::items;
use crate::lab::aws::{ACCOUNT, Account, Call, REGION, Reply, Service, xml_values};

pub const ELB: &str = "elasticloadbalancing";

/// Marks a call that is passed on to moto's own index of tags.
const PASSED_ON: &str = "x-lab-passed-on";

/// What a test can do to the controller's AWS account, and see of the controller.
/// It also plays EKS's Pod Identity calls.
#[derive(Default)]
pub struct Circumstances {
    /// Another group's rule names the security group, so it cannot be deleted.
    pub security_group_in_use: AtomicBool,
    pub pod_identity_role: Mutex<Option<String>>,
    /// What the controller has printed.
    pub log: Mutex<String>,
    /// Whether the real controller runs. It stops a moment after its pod.
    pub has_process: AtomicBool,
    /// The deleted security groups, which the index of tags goes on listing.
    ghosts: Mutex<Vec<Value>>,
    /// How many load balancers have had each name.
    generations: Mutex<HashMap<String, usize>>,
}

impl Service for Circumstances {
    fn answer(&self, account: &Account, call: &Call) -> Option<Reply> {
        if call.action() == "GetResources" && !call.head.headers.contains_key(PASSED_ON) {
            return Some(self.index_with_ghosts(account, call));
        }
        let role = self.pod_identity_role.lock().unwrap().clone();
        let association = role.map(|role| json!({"associationId": "a-1", "roleArn": role}));
        Some(Reply::json(&match call.route("eks")[..] {
            ["GET", _, _, "pod-identity-associations"] => {
                json!({"associations": Vec::from_iter(association)})
            }
            ["GET", _, _, "pod-identity-associations", _] => json!({"association": association}),
            _ => return None,
        }))
    }
}

impl Circumstances {
    /// Makes one of the controller's calls. Both results are XML.
    pub fn call(
        &self,
        account: &Account,
        service: &str,
        action: &str,
        fields: &[(&str, &str)],
    ) -> Result<String, String> {
        let field = |name| fields.iter().find(|it| it.0 == name).map_or("", |it| it.1);
        match action {
            "DeleteSecurityGroup" => return self.delete_security_group(account, field("GroupId")),
            "DeleteLoadBalancer" => refuse_if_protected(account, fields)?,
            "SetRulePriorities" => move_rules_aside(account, fields)?,
            "CreateLoadBalancer" => {
                *self.generations.lock().unwrap().entry(field("Name").into()).or_default() += 1;
            }
            _ => {}
        }
        // moto makes a DNS name from the load balancer's name alone, and AWS never repeats one.
        let mut reply = account.try_moto(service, action, fields)?;
        for (name, generation) in self.generations.lock().unwrap().iter() {
            reply = reply.replace(&format!(">{name}-1."), &format!(">{name}-{generation}."));
        }
        Ok(reply)
    }

    fn delete_security_group(&self, account: &Account, id: &str) -> Result<String, String> {
        if self.security_group_in_use.load(Ordering::SeqCst) {
            let error = error("DependencyViolation", &format!("{id} has a dependent object"));
            return Err(format!("<Response><Errors>{error}</Errors></Response>"));
        }
        let described = account.try_moto("ec2", "DescribeSecurityGroups", &[("GroupId.1", id)])?;
        let tags = xml_values(&described, "key").into_iter().zip(xml_values(&described, "value"));
        self.ghosts.lock().unwrap().push(json!({
            "ResourceARN": format!("arn:aws:ec2:{REGION}:{ACCOUNT}:security-group/{id}"),
            "Tags": Vec::from_iter(tags.map(|(key, value)| json!({"Key": key, "Value": value}))),
        }));
        account.try_moto("ec2", "DeleteSecurityGroup", &[("GroupId", id)])
    }

    fn index_with_ghosts(&self, account: &Account, call: &Call) -> Reply {
        let mut passed_on = call.clone();
        passed_on.head.headers.insert(PASSED_ON, 1.into());
        let reply = account.answer(&passed_on);
        let mut index: Value = reply.body.parse().unwrap_or_default();
        let Some(Value::Array(listed)) = index.get_mut("ResourceTagMappingList") else {
            return reply;
        };
        let fits = |tag: &Value, filter: &Value| {
            let values = items(&filter["Values"]);
            tag["Key"] == filter["Key"] && (values.is_empty() || values.contains(&tag["Value"]))
        };
        let request = call.json();
        let is_wanted = |ghost: &&Value| {
            let has = |filter| items(&ghost["Tags"]).iter().any(|tag| fits(tag, filter));
            items(&request["TagFilters"]).iter().all(has)
        };
        listed.extend(self.ghosts.lock().unwrap().iter().filter(is_wanted).cloned());
        Reply { body: index.to_string(), ..reply }
    }
}

fn error(code: &str, message: &str) -> String {
    format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>")
}

fn refuse_if_protected(account: &Account, balancer: &[(&str, &str)]) -> Result<(), String> {
    let described = account.try_moto(ELB, "DescribeLoadBalancerAttributes", balancer)?;
    let is_on = |attribute: &String| {
        attribute.contains(">deletion_protection.enabled<") && attribute.contains(">true<")
    };
    if xml_values(&described, "member").iter().any(is_on) {
        let error = error("OperationNotPermitted", "deletion protection is enabled");
        return Err(format!("<ErrorResponse>{error}</ErrorResponse>"));
    }
    Ok(())
}

/// AWS sets all the priorities at once, but moto refuses one that a rule is just giving up.
fn move_rules_aside(account: &Account, fields: &[(&str, &str)]) -> Result<(), String> {
    for (at, (_, rule)) in fields.iter().filter(|it| it.0.ends_with(".RuleArn")).enumerate() {
        let aside = [
            ("RulePriorities.member.1.RuleArn", *rule),
            ("RulePriorities.member.1.Priority", &(30_000 + at).to_string()),
        ];
        account.try_moto(ELB, "SetRulePriorities", &aside)?;
    }
    Ok(())
}
