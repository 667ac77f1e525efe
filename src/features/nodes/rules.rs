//! What changes to nodes, and to Karpenter's descriptions of them, do to running pods.

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{NodeSpec, Taint};

use super::drain::together;
use crate::engine::{Effect, PreviewedPlan, Reversibility, Rules, Scene, Verb};
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::{FieldPath, Object, Resource};

pub struct NodeRules;

#[async_trait(?Send)]
impl Rules for NodeRules {
    fn reversibility(&self, effect: &Effect) -> Result<Option<Reversibility>> {
        if effect.target.resource == Resource::nodes() && effect.verb() == Verb::Delete {
            let loss = "its pods are deleted, and only its kubelet can register it again";
            return Ok(Some(Reversibility::Irreversible(loss.to_owned())));
        }
        let cost = "Karpenter replaces the nodes that no longer match, and again after a rollback";
        Ok(makes_nodes_drift(effect).then(|| Reversibility::Compensable(cost.to_owned())))
    }

    async fn check_plan(&self, plan: &PreviewedPlan<'_>) -> Result<Vec<(usize, Finding)>> {
        together::check(plan).await
    }

    async fn loss(&self, _: &Scene<'_>, effect: &Effect) -> Result<Option<String>> {
        let (Some(before), Some(after)) = (&effect.before, &effect.after) else { return Ok(None) };
        if effect.target.resource != Resource::nodes() {
            return Ok(None);
        }
        let had = evicting_taints(before)?;
        let is_new =
            |new: &Taint| had.iter().all(|old| (&old.key, &old.value) != (&new.key, &new.value));
        Ok(evicting_taints(after)?.into_iter().find(is_new).map(|Taint { key, .. }| {
            format!("pods that do not tolerate the taint {key} are deleted at once, whatever their budgets; `drain` moves them safely")
        }))
    }
}

fn evicting_taints(node: &Object) -> Result<Vec<Taint>> {
    let taints = node.spec::<NodeSpec>()?.taints.into_iter().flatten();
    Ok(taints.filter(|taint| taint.effect == "NoExecute").collect())
}

fn makes_nodes_drift(effect: &Effect) -> bool {
    let resource = &effect.target.resource;
    let template: &[_] = if resource.is("karpenter.sh", &["NodePool"]) {
        &["spec", "template"]
    } else if resource.is("karpenter.k8s.aws", &["EC2NodeClass"]) {
        &["spec"]
    } else {
        return false;
    };
    effect.paths().iter().any(|path: &FieldPath| path.is_under(template))
}
