//! Release records: the Secrets in which Helm keeps each revision.

use std::fmt;
use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Install, Recipe};
use crate::clients::k8s::Query;
use crate::error::{Error, Result};
use crate::model::finding::Subject;
use crate::model::object::{FieldPath, Object, ObjectRef, Resource, Selector, text};

const RECORD_PREFIX: &str = "sh.helm.release.v1.";

/// The label on a record that names the run which installed it. Helm copies it to later revisions.
pub const RUN_LABEL: &str = "eks-migrate/run";
/// The label on a record that holds a digest of the chart reference and the values.
pub const INPUTS_LABEL: &str = "eks-migrate/inputs";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Release {
    pub name: String,
    pub namespace: String,
}

impl Release {
    pub fn records(&self) -> Query {
        Query::new(&Resource::secrets(), Some(&self.namespace))
            .selecting(Selector::equals([("owner", "helm"), ("name", &self.name)]))
    }

    /// Returns the query for the records that Helm keeps under `HELM_DRIVER=configmap`.
    pub fn config_map_records(&self) -> Query {
        self.records().of(Resource::config_maps())
    }

    pub fn first_record(&self) -> ObjectRef {
        self.record(1)
    }

    pub fn record(&self, revision: u32) -> ObjectRef {
        let name = format!("{RECORD_PREFIX}{}.v{revision}", self.name);
        Resource::secrets().named(Some(&self.namespace), &name)
    }
}

impl From<&Release> for Subject {
    fn from(release: &Release) -> Self {
        Self::name(release)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "release/{}/{}", self.namespace, self.name)
    }
}

pub struct ReleaseRecord(pub Object);

/// What a revision was made from, and what it rendered.
pub struct Contents {
    pub chart: String,
    pub version: String,
    pub values: Value,
    pub manifest: String,
    pub recipe: Recipe,
}

impl ReleaseRecord {
    pub fn is_at(target: &ObjectRef) -> bool {
        target.resource == Resource::secrets() && target.name.starts_with(RECORD_PREFIX)
    }

    pub fn latest(secrets: Vec<Object>) -> Option<Self> {
        secrets.into_iter().map(Self).max_by_key(Self::revision)
    }

    pub fn revision(&self) -> u32 {
        self.0.label("version").and_then(|number| number.parse().ok()).unwrap_or_default()
    }

    pub fn status(&self) -> &str {
        self.0.label("status").unwrap_or("unknown")
    }

    /// Returns the run that wrote this revision. Later revisions only inherit the label.
    pub fn installed_by(&self) -> Option<&str> {
        self.0.label(RUN_LABEL).filter(|_| self.revision() == 1)
    }

    pub fn contents(&self) -> Result<Contents> {
        let release = self.decode().ok_or_else(|| {
            Error::new(format!("the Helm record {} is damaged", self.0.name()))
                .hint("`helm get all` on the release shows what Helm makes of it")
        })?;
        let chart = &release["chart"]["metadata"];
        Ok(Contents {
            chart: text(&chart["name"]).to_owned(),
            version: text(&chart["version"]).to_owned(),
            values: release["config"].as_object().cloned().unwrap_or_default().into(),
            manifest: text(&release["manifest"]).to_owned(),
            recipe: if release["apply_method"] == "ssa" {
                Recipe::ServerSide
            } else {
                Recipe::ClientSide
            },
        })
    }

    /// Returns this record and the next one, as they are after an upgrade that changes nothing.
    pub fn upgraded(&self, release: &Release) -> [Object; 2] {
        let set = |record: &Object, path, value: String| record.with(&path, Some(value.into()));
        let revision = self.revision() + 1;
        let next = set(&self.0.content().into(), FieldPath::label("version"), revision.to_string());
        let next = set(&next, FieldPath::of(["metadata", "name"]), release.record(revision).name);
        let next = set(&next, FieldPath::of(["metadata", "uid"]), uuid::Uuid::new_v4().to_string());
        [set(&self.0, FieldPath::label("status"), "superseded".to_owned()), next]
    }

    fn decode(&self) -> Option<Value> {
        let stored = BASE64_STANDARD.decode(text(&self.0["data"]["release"])).ok()?;
        let mut json = Vec::new();
        GzDecoder::new(BASE64_STANDARD.decode(stored).ok()?.as_slice())
            .read_to_end(&mut json)
            .ok()?;
        serde_json::from_slice(&json).ok()
    }

    /// Predicts the record that an install will leave, with only the fields that later steps read.
    pub fn foreseen(install: &Install, objects: &[Value], recipe: Recipe) -> Result<Self> {
        let super::Installation { release, chart, values, .. } = &install.what;
        let manifest: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
        let contents = json!({
            "chart": {"metadata": {"name": chart.name, "version": chart.version}},
            "config": values,
            "manifest": manifest,
            "apply_method": if recipe == Recipe::ServerSide { "ssa" } else { "csa" },
        });
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        let packed =
            packer.write_all(contents.to_string().as_bytes()).and_then(|()| packer.finish());
        let packed =
            packed.map_err(|cause| Error::new(format!("cannot compress a release: {cause}")))?;
        let system =
            [("owner", "helm"), ("name", &release.name), ("status", "deployed"), ("version", "1")];
        let own = install.labels.iter().map(|(key, value)| (*key, value.as_str()));
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "helm.sh/release.v1",
            "metadata": {
                "name": release.first_record().name,
                "namespace": release.namespace,
                "labels": Value::from_iter(system.into_iter().chain(own)),
            },
            "data": {"release": BASE64_STANDARD.encode(BASE64_STANDARD.encode(packed))},
        });
        Ok(Self(secret.into()))
    }
}
