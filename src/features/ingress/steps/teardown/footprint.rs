//! What an Ingress has in AWS, and which of that must go with it.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Look, if_allowed, unchecked};
use crate::error::Result;
use crate::features::ingress::alb;
use crate::features::ingress::aws::{Part, PartKind, group_parts, removals};
use crate::features::ingress::codes::INGRESS_LEAKED;
use crate::model::finding::Finding;
use crate::model::object::{FieldPath, Object};
use crate::support::text::some_of;

/// An Ingress's stake in one group. It has two only while it moves between groups.
#[derive(Clone, Serialize, Deserialize)]
pub struct Footprint {
    /// The Ingress, as `namespace/name`.
    pub ingress: String,
    pub group: String,
    /// The controller's `--cluster-name`, by which it tags.
    pub cluster: Option<String>,
    /// All of the group's resources. `None` if they could not be looked up.
    pub parts: Option<Vec<Part>>,
}

/// The saved copy of an Ingress carries them in its status, so they are journalled with the delete.
const RECORD: [&str; 2] = ["status", "awsResources"];

impl Footprint {
    pub fn record(footprints: &[Self], ingress: &Object) -> Object {
        ingress.with(&FieldPath::of(RECORD), Some(json!(footprints)))
    }

    pub fn recorded(saved: &Object) -> Vec<Self> {
        let record = FieldPath::of(RECORD).get(saved).cloned().unwrap_or_default();
        serde_json::from_value(record).unwrap_or_default()
    }

    pub fn subject(&self) -> String {
        format!("ingress/{}", self.ingress)
    }

    pub fn balancer(&self) -> Option<&Part> {
        self.parts.iter().flatten().find(|part| part.kind == PartKind::LoadBalancer)
    }

    /// Everything if no member stays, and otherwise the Ingress's own target groups.
    pub fn doomed(&self, staying: &[&Object]) -> Vec<&Part> {
        let names = |part: &Part, ingress: &str| part.role.starts_with(&format!("{ingress}-"));
        // `web` and `web-api` both begin the name of a target group of `web-api`.
        let rivals = staying.iter().map(|member| alb::own_group(member));
        let rivals: Vec<_> = rivals.filter(|rival| rival.len() >= self.ingress.len()).collect();
        let is_own = |part: &Part| {
            names(part, &self.ingress) && !rivals.iter().any(|rival| names(part, rival))
        };
        self.parts.iter().flatten().filter(|part| staying.is_empty() || is_own(part)).collect()
    }
}

impl Look<'_> {
    pub(super) async fn footprints(
        &self,
        ingress: &Object,
        findings: &mut Vec<Finding>,
    ) -> Result<Vec<Footprint>> {
        let mut groups = alb::held_for(ingress);
        if groups.is_empty() {
            groups
                .push(self.inventory.group_of(ingress).unwrap_or_else(|| alb::own_group(ingress)));
        }
        let cluster =
            self.inventory.controller_for(ingress).and_then(|each| each.flag("cluster-name"));
        // The kubelet expands `$(NAME)`, so that is not what the tags say.
        let cluster = cluster.filter(|name| !name.contains("$("));
        let mut footprints = Vec::new();
        for group in groups {
            let ingress = alb::own_group(ingress);
            let cluster = cluster.map(str::to_owned);
            footprints.push(
                self.look_up(&Footprint { ingress, group, cluster, parts: None }, findings).await?,
            );
        }
        Ok(footprints)
    }

    /// The same footprint as AWS has it now.
    pub(super) async fn look_up(
        &self,
        known: &Footprint,
        findings: &mut Vec<Finding>,
    ) -> Result<Footprint> {
        let parts = match self.cx.view.aws() {
            Some(aws) => {
                let cluster = known.cluster.as_deref().unwrap_or(&aws.cluster);
                let recorded = known.parts.as_deref().unwrap_or_default();
                let lookup = group_parts(aws, cluster, &known.group, recorded).await;
                if_allowed(lookup, known.subject(), "what it has in AWS", findings)?
            }
            None => {
                let cause = "AWS is not consulted: the controller's role, deletion protection there, and what is left afterwards are not checked";
                let remedy = "name the cluster in the plan: `cluster: {eks: NAME}`";
                findings.push(unchecked(self.step.choice.subject(), "aws", cause, remedy));
                None
            }
        };
        Ok(Footprint { parts, ..known.clone() })
    }

    pub(super) fn doomed<'f>(&self, footprint: &'f Footprint) -> Vec<&'f Part> {
        footprint.doomed(&self.remaining.members(&footprint.group))
    }

    /// A warning about Ingresses that keep nothing in being for the controller, as it does not see
    /// them as members, and may yet get their traffic through the group's load balancer.
    pub(super) fn bystanders(&self, footprint: &Footprint) -> Option<String> {
        let mut names = Vec::new();
        for other in &self.remaining.ingresses {
            if !other.is_terminating() && alb::held_for(other).contains(&footprint.group) {
                names.push(alb::ingresses().reference(other));
            }
        }
        (!names.is_empty() && self.remaining.members(&footprint.group).is_empty())
            .then(|| format!("; this load balancer may still serve {}", some_of(names, 8)))
    }

    /// Resources that nothing is going to remove, with the commands that do.
    pub(super) fn leak(&self, footprint: &Footprint, why: &str) -> Option<Finding> {
        let parts = Some(self.doomed(footprint)).filter(|parts| !parts.is_empty())?;
        let region = &self.cx.view.aws()?.region;
        let caveat = match self.remaining.members(&footprint.group)[..] {
            [] => "",
            _ => "; a target group goes only when no listener rule names it",
        };
        let remedy = removals(parts.iter().copied(), caveat, region);
        let mut cause = format!("{why}; left in AWS: {}", some_of(parts, 12));
        cause.extend(self.bystanders(footprint));
        Some(Finding::new(INGRESS_LEAKED, footprint.subject(), cause, remedy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_a_group_that_stays_only_the_ingresss_own_target_groups_must_go() {
        let roles = ["LoadBalancer", "n/web-svc:80", "n/web-api-svc:80"];
        let part = |role: &str| Part {
            kind: PartKind::TargetGroup,
            arn: String::new(),
            role: role.into(),
        };
        let doomed = |ingress: &str, staying: Option<&str>| {
            let parts = Some(roles.map(part).to_vec());
            let footprint = Footprint {
                ingress: format!("n/{ingress}"),
                group: "g".into(),
                cluster: None,
                parts,
            };
            let member = staying
                .map(|name| Object::from(json!({"metadata": {"namespace": "n", "name": name}})));
            let doomed = footprint.doomed(&Vec::from_iter(&member));
            doomed.iter().map(|part| part.role.clone()).collect::<Vec<_>>()
        };
        assert_eq!(doomed("web", Some("web-api")), [roles[1]]);
        assert_eq!(doomed("web-api", Some("web")), [roles[2]]);
        assert_eq!(doomed("web", None), roles);
    }
}
