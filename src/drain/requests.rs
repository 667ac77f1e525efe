//! Amounts of CPU, memory and the like, as the scheduler adds them up.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::object::{Object, items, text};

/// Thousandths of each resource's unit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Amounts(BTreeMap<String, i128>);

impl Amounts {
    pub fn read(list: &Value) -> Self {
        let entries = list.as_object().into_iter().flatten();
        Self(entries.filter_map(|(name, it)| Some((name.clone(), parse(text(it))?))).collect())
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

fn parse(quantity: &str) -> Option<i128> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let number = quantity.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = &quantity[number.len()..];
    let decimal = DECIMAL.into_iter().zip((-2..).map(|power| 1000_f64.powi(power)));
    let binary = BINARY.into_iter().zip((1..).map(|power| 1000.0 * 1024_f64.powi(power)));
    let (_, scale) = decimal.chain(binary).find(|(known, _)| *known == suffix)?;
    Some((number.parse::<f64>().ok()? * scale).round() as i128)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_are_read_in_thousandths() {
        let read = ["250m", "1.5", "2k", "1Ki", "12e2", "1Mb", ""].map(parse);
        let expected = [250, 1500, 2_000_000, 1_024_000, 1_200_000].map(Some);
        assert_eq!((&read[..5], &read[5..]), (&expected[..], &[None, None][..]));
    }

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
