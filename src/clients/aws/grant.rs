//! The statements of an IAM policy, and the ARNs that they name.

use serde::Serialize;
use serde_json::{Value, json};

use crate::clients::k8s::Eks;

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Grant {
    effect: &'static str,
    pub(super) action: Vec<&'static str>,
    pub(super) resource: Vec<String>,
    #[serde(skip_serializing_if = "Value::is_null")]
    condition: Value,
}

impl Grant {
    pub fn on(actions: &[&'static str], resources: impl IntoIterator<Item = String>) -> Self {
        let resource = resources.into_iter().collect();
        Self { effect: "Allow", action: actions.into(), resource, condition: Value::Null }
    }

    /// This is for reads that IAM cannot limit to a resource.
    pub fn reads(actions: &[&'static str]) -> Self {
        Self::on(actions, ["*".to_owned()])
    }

    pub fn only_if(self, operator: &str, key: &str, value: impl Serialize) -> Self {
        Self { condition: json!({operator: {key: value}}), ..self }
    }

    /// Returns a key and a value that meet its condition, if it has one.
    pub(super) fn context(&self) -> Option<(&str, &str)> {
        let (key, value) =
            self.condition.as_object()?.values().next()?.as_object()?.iter().next()?;
        Some((key, value.as_str().or(value[0].as_str())?))
    }

    pub fn is_empty(&self) -> bool {
        self.resource.is_empty()
    }
}

impl Eks {
    /// Returns the ARN of a part of this cluster, such as a `nodegroup`.
    pub fn part(&self, kind: &str, path: &str) -> String {
        format!("{}/{path}", self.arn.replace(":cluster/", &format!(":{kind}/")))
    }

    /// Returns the ARN of a resource in this cluster's account and region.
    pub fn sibling(&self, service: &str, resource: &str) -> String {
        let field = |at| self.arn.split(':').nth(at).unwrap_or_default();
        let region = if service == "iam" { "" } else { &self.region };
        format!("arn:{}:{service}:{region}:{}:{resource}", field(1), field(4))
    }

    /// Returns a pattern for all of EC2 in this region, since an image is in no account.
    pub fn ec2_resources(&self) -> String {
        format!("arn:{}:ec2:{}:*:*", self.arn.split(':').nth(1).unwrap_or_default(), self.region)
    }
}
