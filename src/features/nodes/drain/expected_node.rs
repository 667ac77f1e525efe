//! Nodes that a preview expects, so that it can tell whether pods will fit on them.

use serde_json::json;

use crate::model::object::{FieldPath, Object, items, text};

pub struct ExpectedNode {
    pub node: Object,
    /// The real node whose DaemonSet pods it will have too.
    pub like: String,
}

impl ExpectedNode {
    /// Makes `number` nodes, cycling through `models` and `types`, and sets `labels` on each.
    pub fn like(
        models: &[Object],
        number: usize,
        types: &[String],
        labels: &[(&str, &str)],
    ) -> Vec<Self> {
        let mut types = types.iter().cycle();
        let copy = |(index, model): (usize, &Object)| {
            let name = format!("coming-{index}");
            let mut taints = items(&model["spec"]["taints"]).to_vec();
            // These taints describe the node's current state, so a new node will not have them.
            taints.retain(|taint| {
                let key = text(&taint["key"]);
                !key.starts_with("node.kubernetes.io/") && !key.ends_with("ClusterAutoscaler")
            });
            let mut node = json!({
                "metadata": {"name": name, "labels": model["metadata"]["labels"]},
                "spec": {"taints": taints},
                "status": {"allocatable": model["status"]["allocatable"]},
            });
            let of_type = types.next().map(|it| ("node.kubernetes.io/instance-type", it.as_str()));
            let own = [("kubernetes.io/hostname", name.as_str())].into_iter().chain(of_type);
            for (key, value) in own.chain(labels.iter().copied()) {
                FieldPath::label(key).set(&mut node, Some(value.into()));
            }
            Self { node: node.into(), like: model.name().to_owned() }
        };
        models.iter().cycle().take(number).enumerate().map(copy).collect()
    }
}
