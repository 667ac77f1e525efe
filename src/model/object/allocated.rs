//! Fields whose values the server hands out when an object is created.

use serde_json::Value;

use super::{FieldPath, Resource, Segment, items};

/// Returns the paths where this object has, or would get, such a value. A dry run invents them.
pub fn fields(resource: &Resource, object: &Value) -> Vec<FieldPath> {
    if resource.is("", &["Service"]) {
        let ports = items(&object["spec"]["ports"]).iter().map(|port| {
            let key = if port["name"].is_string() { "name" } else { "port" };
            FieldPath::of(["spec", "ports"])
                .join(Segment::item(key, port))
                .join(Segment::Field("nodePort".into()))
        });
        let addresses = ["clusterIP", "clusterIPs"]
            .into_iter()
            .filter(|_| object["spec"]["clusterIP"] != "None");
        addresses
            .chain(["healthCheckNodePort"])
            .map(|field| FieldPath::of(["spec", field]))
            .chain(ports)
            .collect()
    } else if resource.is("batch", &["Job"]) {
        let labels =
            ["controller-uid", "batch.kubernetes.io/controller-uid"].into_iter().flat_map(|key| {
                [
                    FieldPath::label(key),
                    FieldPath::of(["spec", "template", "metadata", "labels", key]),
                ]
            });
        labels.chain([FieldPath::of(["spec", "selector"])]).collect()
    } else {
        Vec::new()
    }
}
