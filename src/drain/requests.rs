//! Amounts of CPU, memory and the like, as the scheduler adds them up.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::object::{Object, items, quantity, text};

/// Thousandths of each resource's unit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Amounts(BTreeMap<String, i128>);

impl Amounts {
    pub fn read(list: &Value) -> Self {
        let entries = list.as_object().into_iter().flatten();
        Self(
            entries
                .filter_map(|(name, it)| Some((name.clone(), quantity::parse(text(it))?)))
                .collect(),
        )
    }

    /// Init containers run one at a time, except for sidecars, which keep running.
    pub fn requested_by(pod: &Object) -> Self {
        let requests = |holder: &Value| Self::read(&holder["resources"]["requests"]);
        let spec = &pod["spec"];
        let (sidecars, setup): (Vec<_>, Vec<_>) =
            items(&spec["initContainers"]).iter().partition(|it| it["restartPolicy"] == "Always");
        let mut total = Self(BTreeMap::from([("pods".to_owned(), 1000)]));
        for container in items(&spec["containers"]).iter().chain(sidecars) {
            total.merge(&requests(container), |sum, more| sum + more);
        }
        for holder in setup.into_iter().chain([spec]) {
            total.merge(&requests(holder), i128::max);
        }
        total.merge(&Self::read(&spec["overhead"]), |sum, more| sum + more);
        total
    }

    pub fn take(&mut self, used: &Self) {
        self.merge(used, |left, used| left - used);
    }

    /// A resource of which there is less here than `wanted`.
    pub fn short_of<'a>(&self, wanted: &'a Self) -> Option<&'a str> {
        let mut wanted = wanted.0.iter().filter(|(_, amount)| **amount > 0);
        wanted.find(|(name, amount)| self.of(name) < **amount).map(|(name, _)| name.as_str())
    }

    /// For sorting.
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
    use serde_json::json;

    use super::*;

    #[test]
    fn sidecars_add_up_and_other_init_containers_do_not() {
        let asking = |cpu: &str, restart: &str| json!({"restartPolicy": restart, "resources": {"requests": {"cpu": cpu}}});
        let cpu = |init: Value| {
            let spec =
                json!({"containers": [asking("1", ""), asking("1", "")], "initContainers": [init]});
            Amounts::requested_by(&json!({"spec": spec}).into()).of("cpu")
        };
        assert_eq!(cpu(asking("1", "")), 2000);
        assert_eq!(cpu(asking("3", "")), 3000);
        assert_eq!(cpu(asking("3", "Always")), 5000);
    }
}
