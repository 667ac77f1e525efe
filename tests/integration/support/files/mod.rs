//! What people hand in: however it was saved, whatever it spells, and however large it is.

mod meaning;
mod saved;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::common::World;

/// A chart in `folder` that puts its values in the ConfigMap of the release's name, as encoded JSON.
fn mirror_chart(world: &World, folder: &str) {
    world.write(&format!("{folder}/Chart.yaml"), "{apiVersion: v2, name: mirror, version: 1.0.0}");
    world.write(
        &format!("{folder}/templates/mirror.yaml"),
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }}}\n\
         data: {values: {{ toJson .Values | b64enc }}}\n",
    );
}

fn mirrored(world: &World, release: &str) -> serde_json::Value {
    let mirror = world.get(&format!("configmaps/{release}"));
    let json = BASE64_STANDARD.decode(mirror["data"]["values"].as_str().unwrap()).unwrap();
    serde_json::from_slice(&json).unwrap()
}
