//! Nodes that a preview expects, so that it can tell whether pods will fit on them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::engine::View;
use crate::error::Result;
use crate::features::nodes::aws::instance_type::{self, InstanceType};
use crate::model::object::{FieldPath, Object, items, text};

const TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";

pub struct ExpectedNode {
    pub node: Object,
    /// The real node whose DaemonSet pods it will have too.
    pub like: String,
}

impl ExpectedNode {
    /// Makes `number` nodes, cycling through `models` and `types`, and sets `labels` on each. Any
    /// of the types may come, so each node has the room of the smallest.
    pub async fn many(
        view: &View,
        models: &[Object],
        number: usize,
        types: &[String],
        labels: &[(&str, &str)],
    ) -> Result<Vec<Self>> {
        let Some(aws) = view.aws().filter(|_| number > 0 && !models.is_empty()) else {
            return Ok(Vec::new());
        };
        let present = models.iter().filter_map(|model| model.label(TYPE_LABEL)).map(str::to_owned);
        let names = Vec::from_iter(BTreeSet::from_iter(present.chain(types.iter().cloned())));
        let known = match instance_type::describe(aws, &names).await {
            // The step reports a type that does not exist.
            Err(error) if error.code.starts_with("InvalidInstanceType") => Vec::new(),
            known => known?,
        };
        let named = |name: &str| known.iter().find(|it| it.name == name);
        let smallest =
            types.iter().filter_map(|name| named(name)).min_by_key(|it| (it.cpus, it.memory_mib));
        let mut types = types.iter().cycle();
        let copy = |(index, model): (usize, &Object)| {
            let mut labels = labels.to_vec();
            labels.extend(types.next().map(|name| (TYPE_LABEL, name.as_str())));
            labels.extend(smallest.map(|it| (ARCHITECTURE_LABEL, it.architecture)));
            let mut node = like(model, &format!("coming-{index}"), &labels);
            if let Some((old, new)) = model.label(TYPE_LABEL).and_then(named).zip(smallest) {
                resize(&mut node["status"]["allocatable"], old, new);
            }
            Self { node: node.into(), like: model.name().to_owned() }
        };
        Ok(models.iter().cycle().take(number).enumerate().map(copy).collect())
    }
}

/// Returns a new node with the labels, taints and room of `model`, and with `labels` on top.
pub fn like(model: &Object, name: &str, labels: &[(&str, &str)]) -> Value {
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
    for (key, value) in [("kubernetes.io/hostname", name)].iter().chain(labels) {
        FieldPath::label(key).set(&mut node, Some((*value).into()));
    }
    node
}

/// Changes the room of a node of the type `old` to that of one of the type `new`, by the rules of
/// EKS's images. What the two types have in common stays as the real node reports it.
fn resize(room: &mut Value, old: &InstanceType, new: &InstanceType) {
    let usual_pods = |it: &InstanceType| it.addresses.min(if it.cpus < 30 { 110 } else { 250 });
    // Any other limit was set by hand or comes from prefixes, and the new nodes will have it too.
    if text(&room["pods"])
        .parse()
        .is_ok_and(|pods| [usual_pods(old), old.addresses].contains(&pods))
    {
        room["pods"] = usual_pods(new).to_string().into();
    }
    if new.cpus != old.cpus {
        let reserved = 60
            + 10 * (new.cpus - 1).min(1)
            + 5 * (new.cpus - 2).clamp(0, 2)
            + 5 * (new.cpus - 4).max(0) / 2;
        room["cpu"] = format!("{}m", new.cpus * 1000 - reserved).into();
    }
    if new.memory_mib != old.memory_mib {
        // The hypervisor and the kernel take up to 7.5%, and the kubelet evicts below 100 MiB.
        let reserved = 255 + 11 * usual_pods(new) + 100;
        room["memory"] = format!("{}Mi", (new.memory_mib * 925 / 1000 - reserved).max(0)).into();
    }
    if new.nvidia_gpus != old.nvidia_gpus {
        room["nvidia.com/gpu"] = new.nvidia_gpus.to_string().into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_type_has_the_room_that_eks_leaves_on_it() {
        let of = |cpus, memory_mib, addresses| InstanceType {
            cpus,
            memory_mib,
            addresses,
            ..InstanceType::default()
        };
        let resized = |pods: &str, new| {
            let mut room = json!({"cpu": "3900m", "memory": "14Gi", "pods": pods});
            resize(&mut room, &of(4, 16384, 58), &new);
            room
        };
        assert_eq!(
            resized("58", of(2, 8192, 29)),
            json!({"cpu": "1930m", "memory": "6903Mi", "pods": "29"})
        );
        assert_eq!(
            resized("58", of(16, 16384, 234)),
            json!({"cpu": "15890m", "memory": "14Gi", "pods": "110"})
        );
        assert_eq!(
            resized("110", of(4, 16384, 29)),
            json!({"cpu": "3900m", "memory": "14Gi", "pods": "110"})
        );
    }
}
