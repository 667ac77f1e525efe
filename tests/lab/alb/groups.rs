//! How the stand-in sorts Ingresses into groups.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{get, items, text};
use crate::lab::Client;

pub const NETWORKING: &str = "/apis/networking.k8s.io/v1";
const OWN_FINALIZER: &str = "ingress.k8s.aws/resources";
const GROUP_FINALIZER: &str = "group.ingress.k8s.aws/";

#[derive(Default)]
pub struct Group<'a> {
    /// Each Ingress, with the parameters of its class.
    pub members: Vec<(&'a Value, Value)>,
    /// The others that have the group's finalizer.
    pub leaving: Vec<&'a Value>,
    /// Why the group cannot be loaded.
    pub error: Option<String>,
}

enum Fault {
    /// It stops the groups whose finalizers the Ingress has.
    InvalidClass,
    /// It stops every group.
    TwoDefaults,
}

pub fn key(ingress: &Value) -> String {
    format!("{}/{}", text(&ingress["metadata"]["namespace"]), text(&ingress["metadata"]["name"]))
}

pub fn setting<'a>(ingress: &'a Value, name: &str) -> Option<&'a str> {
    ingress["metadata"]["annotations"][format!("alb.ingress.kubernetes.io/{name}")].as_str()
}

pub fn finalizer(group: &str) -> Value {
    if group.contains('/') {
        OWN_FINALIZER.into()
    } else {
        format!("{GROUP_FINALIZER}{group}").into()
    }
}

fn held_for(ingress: &Value) -> impl Iterator<Item = String> {
    items(&ingress["metadata"]["finalizers"]).iter().filter_map(|name| match text(name) {
        OWN_FINALIZER => Some(key(ingress)),
        name => name.strip_prefix(GROUP_FINALIZER).map(str::to_owned),
    })
}

/// `class` is the value of the class annotation that the controller takes.
pub fn load<'a>(
    client: &Client,
    class: &str,
    ingresses: &'a [Value],
) -> BTreeMap<String, Group<'a>> {
    let mut groups = BTreeMap::<_, Group<'_>>::new();
    let mut stops_all = None;
    for ingress in ingresses {
        let mut wanted = None;
        let mut error = None;
        match parameters(client, class, ingress) {
            Ok(None) => {}
            Ok(Some(params)) => {
                let named = params["group"]["name"].as_str().or(setting(ingress, "group.name"));
                let name = named.map_or_else(|| key(ingress), str::to_owned);
                groups.entry(name.clone()).or_default().members.push((ingress, params));
                wanted = Some(name);
            }
            Err(Fault::InvalidClass) => error = Some(format!("{}: invalid class", key(ingress))),
            Err(Fault::TwoDefaults) => stops_all = Some("multiple default IngressClasses found"),
        }
        for name in held_for(ingress).filter(|name| Some(name) != wanted.as_ref()) {
            let group = groups.entry(name).or_default();
            group.leaving.push(ingress);
            group.error = group.error.take().or(error.clone());
        }
    }
    if let Some(error) = stops_all {
        groups.values_mut().for_each(|group| group.error = Some(error.to_owned()));
    }
    groups
}

/// Returns the spec of the Ingress's IngressClassParams, or `None` if it is not to be served.
fn parameters(client: &Client, class: &str, ingress: &Value) -> Result<Option<Value>, Fault> {
    let read = |url: String| get(client, &url).ok_or(Fault::InvalidClass);
    let metadata = &ingress["metadata"];
    if metadata["deletionTimestamp"].is_string() {
        return Ok(None);
    }
    if let Some(annotated) = metadata["annotations"]["kubernetes.io/ingress.class"].as_str() {
        return Ok((annotated == class).then_some(Value::Null));
    }
    let class = match ingress["spec"]["ingressClassName"].as_str() {
        Some(name) => read(format!("{NETWORKING}/ingressclasses/{name}"))?,
        None => {
            let mut defaults =
                items(&read(format!("{NETWORKING}/ingressclasses"))?["items"]).to_vec();
            let mark = "ingressclass.kubernetes.io/is-default-class";
            defaults.retain(|class| class["metadata"]["annotations"][mark] == "true");
            if defaults.len() > 1 {
                return Err(Fault::TwoDefaults);
            }
            defaults.pop().unwrap_or_default()
        }
    };
    if class["spec"]["controller"] != "ingress.k8s.aws/alb" {
        return Ok(None);
    }
    let Some(name) = class["spec"]["parameters"]["name"].as_str() else {
        return Ok(Some(Value::Null));
    };
    let params =
        read(format!("/apis/elbv2.k8s.aws/v1beta1/ingressclassparams/{name}"))?["spec"].take();
    let namespace = read(format!("/api/v1/namespaces/{}", text(&metadata["namespace"])))?;
    let mut wanted = params["namespaceSelector"]["matchLabels"].as_object().into_iter().flatten();
    if wanted.any(|(label, value)| namespace["metadata"]["labels"][label] != *value) {
        return Err(Fault::InvalidClass);
    }
    Ok(Some(params))
}
