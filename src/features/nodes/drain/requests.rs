//! Amounts of CPU, memory and the like, as the scheduler adds them up.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::model::object::quantity;

/// An amount of each resource, in thousandths of its unit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceAmounts(BTreeMap<String, i128>);

impl ResourceAmounts {
    pub fn read(list: Option<&BTreeMap<String, Quantity>>) -> Self {
        let entries = list.into_iter().flatten();
        Self(
            entries
                .filter_map(|(name, it)| Some((name.clone(), quantity::parse(&it.0)?)))
                .collect(),
        )
    }

    /// Adds up a pod's requests. Init containers run one at a time, beside the sidecars before them.
    pub fn requested_by(spec: &PodSpec) -> Self {
        let requests = |resources: &Option<ResourceRequirements>| {
            Self::read(resources.as_ref().and_then(|it| it.requests.as_ref()))
        };
        let mut total = Self(BTreeMap::from([("pods".to_owned(), 1000)]));
        let mut peak = requests(&spec.resources);
        for container in spec.init_containers.iter().flatten() {
            let mut running = total.clone();
            running.merge(&requests(&container.resources), |sum, more| sum + more);
            peak.merge(&running, i128::max);
            if container.restart_policy.as_deref() == Some("Always") {
                total = running;
            }
        }
        for container in &spec.containers {
            total.merge(&requests(&container.resources), |sum, more| sum + more);
        }
        total.merge(&peak, i128::max);
        total.merge(&Self::read(spec.overhead.as_ref()), |sum, more| sum + more);
        total
    }

    pub fn take(&mut self, used: &Self) {
        self.merge(used, |left, used| left - used);
    }

    /// Finds a resource of which there is less here than in `wanted`.
    pub fn short_of<'a>(&self, wanted: &'a Self) -> Option<&'a str> {
        let mut wanted = wanted.0.iter().filter(|(_, amount)| **amount > 0);
        wanted.find(|(name, amount)| self.of(name) < **amount).map(|(name, _)| name.as_str())
    }

    /// Returns CPU and memory, as a key for sorting.
    pub fn size(&self) -> [i128; 2] {
        [self.of("cpu"), self.of("memory")]
    }

    fn of(&self, name: &str) -> i128 {
        self.0.get(name).copied().unwrap_or_default()
    }

    fn merge(&mut self, other: &Self, combine: impl Fn(i128, i128) -> i128) {
        for (name, amount) in &other.0 {
            self.0.insert(name.clone(), combine(self.of(name), *amount));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn sidecars_add_up_and_other_init_containers_do_not() {
        let asking = |cpu: &str, restart: &str| json!({"restartPolicy": restart, "resources": {"requests": {"cpu": cpu}}});
        let cpu = |init: Value| {
            let spec =
                json!({"containers": [asking("1", ""), asking("1", "")], "initContainers": init});
            ResourceAmounts::requested_by(&serde_json::from_value(spec).unwrap()).of("cpu")
        };
        assert_eq!(cpu(json!([asking("1", "")])), 2000);
        assert_eq!(cpu(json!([asking("3", "")])), 3000);
        assert_eq!(cpu(json!([asking("3", "Always")])), 5000);
        assert_eq!(cpu(json!([asking("3", ""), asking("1", "Always")])), 3000);
        assert_eq!(cpu(json!([asking("1", "Always"), asking("3", "")])), 4000);
    }
}
