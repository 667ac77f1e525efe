//! What an Ingress has in AWS, and which of that must go with it.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{TeardownContext, if_allowed, unchecked};
use crate::error::Result;
use crate::features::ingress::alb::{self, Controller, frontend};
use crate::features::ingress::aws::{AlbResource, AlbResourceKind, group_parts, removal_advice};
use crate::features::ingress::codes::INGRESS_LEAKED;
use crate::model::finding::Finding;
use crate::model::object::{FieldPath, Object};
use crate::support::text::some_of;

/// An Ingress's AWS resources in one group. It has two footprints only while it changes group.
#[derive(Clone, Serialize, Deserialize)]
pub struct Footprint {
    /// The Ingress, as `namespace/name`.
    pub ingress: String,
    pub group: String,
    /// The controller's `--cluster-name`, which it puts in its tags.
    pub cluster: Option<String>,
    /// All of the group's resources. `None` if they could not be looked up.
    pub parts: Option<Vec<AlbResource>>,
}

/// Where the saved copy of an Ingress keeps its footprints, so they are journalled with the delete.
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

    pub fn balancers(&self) -> impl Iterator<Item = &AlbResource> {
        self.parts.iter().flatten().filter(|part| part.kind == AlbResourceKind::LoadBalancer)
    }

    /// Returns what must go: everything if no member stays, or else the Ingress's target groups,
    /// and a frontend NLB that no other member asks for.
    pub fn to_delete(&self, staying: &[&Object]) -> Vec<&AlbResource> {
        let names =
            |part: &AlbResource, ingress: &str| part.role.starts_with(&format!("{ingress}-"));
        // The name of a target group of `web-api` starts with both `web-` and `web-api-`.
        let others = staying.iter().map(|member| alb::own_group(member));
        let others: Vec<_> = others.filter(|other| other.len() >= self.ingress.len()).collect();
        let is_own = |part: &AlbResource| {
            names(part, &self.ingress) && !others.iter().any(|other| names(part, other))
        };
        let keeps_frontend = staying.iter().any(|member| frontend::is_wanted_by(member));
        let goes = |part: &&AlbResource| {
            staying.is_empty() || is_own(part) || (part.is_frontend() && !keeps_frontend)
        };
        self.parts.iter().flatten().filter(goes).collect()
    }
}

impl TeardownContext<'_> {
    pub(super) async fn footprints(
        &self,
        ingress: &Object,
        findings: &mut Vec<Finding>,
    ) -> Result<Vec<Footprint>> {
        let mut groups = alb::finalizer_groups(ingress);
        if groups.is_empty() {
            groups
                .push(self.inventory.group_of(ingress).unwrap_or_else(|| alb::own_group(ingress)));
        }
        let cluster = self.inventory.controller_for(ingress).and_then(Controller::cluster_name);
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

    /// Returns the footprint with the resources that AWS has now.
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
                let cause = "AWS is not consulted: the controller's role and what is left afterwards are not checked";
                let remedy = "name the cluster in the plan: `cluster: {eks: NAME}`";
                findings.push(unchecked(self.step.selection.subject(), "aws", cause, remedy));
                None
            }
        };
        Ok(Footprint { parts, ..known.clone() })
    }

    pub(super) fn to_delete<'f>(&self, footprint: &'f Footprint) -> Vec<&'f AlbResource> {
        footprint.to_delete(&self.remaining.members(&footprint.group))
    }

    /// Reports the resources that nothing will remove, with the commands that delete them.
    pub(super) fn leak(&self, footprint: &Footprint, why: &str) -> Option<Finding> {
        let parts = Some(self.to_delete(footprint)).filter(|parts| !parts.is_empty())?;
        let region = &self.cx.view.aws()?.region;
        let caveat = match self.remaining.members(&footprint.group)[..] {
            [] => "",
            _ => "; a target group goes only when no listener rule names it",
        };
        let remedy = removal_advice(parts.iter().copied(), caveat, region);
        let mut cause = format!("{why}; left in AWS: {}", some_of(parts, 12));
        cause.extend(self.remaining.non_member_warning(&footprint.group));
        Some(Finding::new(INGRESS_LEAKED, footprint.subject(), cause, remedy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_a_group_that_stays_only_the_ingresss_own_target_groups_must_go() {
        let roles = ["LoadBalancer", "n/web-svc:80", "n/web-api-svc:80"];
        let part = |role: &str| AlbResource {
            kind: AlbResourceKind::TargetGroup,
            arn: String::new(),
            role: role.into(),
        };
        let to_delete = |ingress: &str, staying: Option<&str>| {
            let parts = Some(roles.map(part).to_vec());
            let footprint = Footprint {
                ingress: format!("n/{ingress}"),
                group: "g".into(),
                cluster: None,
                parts,
            };
            let member = staying
                .map(|name| Object::from(json!({"metadata": {"namespace": "n", "name": name}})));
            let to_delete = footprint.to_delete(&Vec::from_iter(&member));
            to_delete.iter().map(|part| part.role.clone()).collect::<Vec<_>>()
        };
        assert_eq!(to_delete("web", Some("web-api")), [roles[1]]);
        assert_eq!(to_delete("web-api", Some("web")), [roles[2]]);
        assert_eq!(to_delete("web", None), roles);
    }
}
