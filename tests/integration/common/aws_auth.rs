//! An aws-auth for each world. There is one kube-system, so its proxy leads to a stand-in instead.
//!
//! In the text of these helpers, `R/` and `U/` stand for the start of a role's and a user's ARN.

use kube::client::Body;
use serde_json::{Value, json};

use super::World;
use super::outcome::each;
use super::snapshot::{Fields, flatten};
use crate::lab::aws::ACCOUNT;

const NAME: &str = "own-aws-auth";
/// For `World::find` and the like.
pub const AWS_AUTH: &str = "configmaps/own-aws-auth";
const REAL: &str = "/namespaces/kube-system/configmaps";

pub fn arns(text: &str) -> String {
    let start = |kind| format!("arn:aws:iam::{ACCOUNT}:{kind}/");
    text.replace("R/", &start("role")).replace("U/", &start("user"))
}

/// The entries of a key, by another YAML reader than the product's own.
fn entries(text: &Value) -> Value {
    serde_saphyr::from_str(text.as_str().unwrap_or("[]")).unwrap_or_default()
}

impl World {
    /// Gives `migrate` an aws-auth of this world's own, which is absent at first.
    pub fn without_aws_auth(&self) -> &Self {
        self.proxy.keep_aws_auth_in(&self.name);
        self
    }

    /// Sets a key of that aws-auth as someone else would, creating it if need be.
    pub fn aws_auth(&self, key: &str, text: &str) -> &Self {
        let object = json!({"metadata": {"name": NAME}, "data": {key: arns(text)}});
        match self.without_aws_auth().find(AWS_AUTH) {
            Some(_) => self.send("PATCH", AWS_AUTH, &object),
            None => self.send("POST", "configmaps", &object),
        };
        self
    }

    /// The text of `mapRoles`, with its ARNs shortened.
    pub fn map_roles(&self) -> String {
        let object = self.find(AWS_AUTH).unwrap_or_default();
        object["data"]["mapRoles"].as_str().unwrap_or_default().replace(&arns("R/"), "R/")
    }

    /// The names of the roles in `mapRoles`, in order.
    pub fn mapped_roles(&self) -> Vec<String> {
        let name = |entry: &Value| entry["rolearn"].as_str().unwrap().replace("R/", "");
        each(&entries(&self.map_roles().into())).map(name).collect()
    }
}

/// Points a request for kube-system/aws-auth at the stand-in, and says whether it was one.
pub(super) fn redirect(
    head: &mut http::request::Parts,
    body: &mut Vec<u8>,
    namespace: &str,
) -> bool {
    let (url, own) = (head.uri.to_string(), format!("/namespaces/{namespace}/configmaps"));
    let mut object: Value = serde_json::from_slice(body).unwrap_or_default();
    let is_named = object["metadata"]["name"] == "aws-auth";
    let is_meant = url.contains(REAL) && (is_named || url.contains("/aws-auth"));
    if !is_meant {
        return false;
    }
    head.uri = url.replace(REAL, &own).replace("/aws-auth", &format!("/{NAME}")).parse().unwrap();
    if is_named {
        json_patch::merge(
            &mut object,
            &json!({"metadata": {"name": NAME, "namespace": namespace}}),
        );
        *body = object.to_string().into_bytes();
    }
    head.headers.remove("content-length");
    head.headers.remove("accept-encoding");
    true
}

/// The reply to a redirected request, as if it were about the real one.
pub(super) async fn disguise(reply: http::Response<Body>) -> Result<http::Response<Body>, String> {
    let (head, body) = reply.into_parts();
    let body = body.collect_bytes().await.map_err(|cause| cause.to_string())?;
    let mut object: Value = serde_json::from_slice(&body).unwrap_or_default();
    if object["kind"] == "ConfigMap" {
        let names = json!({"metadata": {"name": "aws-auth", "namespace": "kube-system"}});
        json_patch::merge(&mut object, &names);
    }
    Ok(crate::lab::http::reply(
        head.status.as_u16(),
        "application/json",
        object.to_string().as_bytes(),
    ))
}

/// Files a snapshot's stand-in under the real name, with the fields of each entry beside the text.
pub(super) fn spell_out(objects: &mut std::collections::BTreeMap<String, Fields>) {
    let Some(mut fields) = objects.remove(&format!("configmap/NS/{NAME}")) else { return };
    for (key, id) in [("mapRoles", "rolearn"), ("mapUsers", "userarn"), ("mapAccounts", "account")]
    {
        let Some(text) = fields.remove(&format!("data.{key}")) else { continue };
        for entry in each(&entries(&text)) {
            let name = entry.get(id).unwrap_or(entry).as_str().unwrap_or_default().to_lowercase();
            flatten(&format!("data.{key}[{id}={name}]"), entry, &mut fields);
        }
        fields.insert(format!("text of {key}"), text);
    }
    objects.insert("configmap/kube-system/aws-auth".to_owned(), fields);
}
