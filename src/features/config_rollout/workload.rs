//! A workload together with the configuration that it reads.

use std::collections::{HashMap, HashSet};

use super::checksum::ConfigContents;
use super::codes::CONFIG_KEY_MISSING;
use crate::engine::View;
use crate::engine::codes::OBJECT_MISSING;
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::config::{Use, used_by};
use crate::model::object::health::{Condition, Progress};
use crate::model::object::{Object, ObjectRef};
use crate::support::text::some_of;

pub struct Workload {
    pub target: ObjectRef,
    pub object: Object,
    pub sources: Vec<ObjectRef>,
    /// The resource version of each source, if it exists.
    pub versions: Vec<(ObjectRef, Option<String>)>,
    pub contents: ConfigContents,
    /// A finding for each missing object or key that new pods need in order to start.
    pub missing_config: Vec<Finding>,
}

impl Workload {
    /// Reads the configuration of workloads in one namespace, each object once.
    pub async fn read_all(view: &View, found: Vec<(ObjectRef, Object)>) -> Result<Vec<Self>> {
        let used = found.iter().flat_map(|(_, object)| used_by(object));
        let config = read_config(view, used.map(|used| used.source).collect()).await?;
        Ok(found.into_iter().map(|(target, object)| Self::new(target, object, &config)).collect())
    }

    fn new(target: ObjectRef, object: Object, config: &HashMap<ObjectRef, Object>) -> Self {
        let mut sources = Vec::new();
        let mut versions = Vec::new();
        let mut contents = ConfigContents::default();
        let mut missing_config = Vec::new();
        for used in used_by(&object) {
            let found = config.get(&used.source);
            if let Some(found) = found {
                contents.add(&used.source, found);
            }
            missing_config.extend(find_missing(&target, &used, found));
            versions.push((used.source.clone(), found.map(|it| it.resource_version().to_owned())));
            sources.push(used.source);
        }
        Self { target, object, sources, versions, contents, missing_config }
    }

    pub fn template_annotation(&self, key: &str) -> Option<&str> {
        self.object["spec"]["template"]["metadata"]["annotations"][key].as_str()
    }

    pub fn progress(&self) -> Progress {
        Condition::Rollout.check(Some(&self.object))
    }

    pub fn is_scaled_to_zero(&self) -> bool {
        self.object["spec"]["replicas"] == 0
    }
}

async fn read_config(
    view: &View,
    wanted: HashSet<ObjectRef>,
) -> Result<HashMap<ObjectRef, Object>> {
    let found = wanted.iter().zip(view.get_all(&wanted).await);
    found
        .filter_map(|(source, found)| Some(found.transpose()?.map(|it| (source.clone(), it))))
        .collect()
}

fn find_missing(workload: &ObjectRef, used: &Use, found: Option<&Object>) -> Option<Finding> {
    let Some(found) = found else {
        let cause =
            format!("it does not exist, and new pods of {workload} cannot start without it");
        let remedy = "create it in an earlier step, or mark the reference optional";
        return used.required.then(|| Finding::new(OBJECT_MISSING, &used.source, cause, remedy));
    };
    let is_absent =
        |key: &&String| found["data"][key].is_null() && found["binaryData"][key].is_null();
    let absent: Vec<_> = used.keys.iter().filter(is_absent).collect();
    (!absent.is_empty()).then(|| {
        let cause = format!("it lacks {}, which new pods of {workload} need", some_of(absent, 4));
        let remedy = "add the key, or mark the reference optional";
        Finding::new(CONFIG_KEY_MISSING, &used.source, cause, remedy)
    })
}
