//! The delete itself: what it will cost, and the record that goes into the journal with it.

use super::footprint::Footprint;
use super::protection::Overrides;
use super::{TeardownContext, unchecked};
use crate::engine::{Decision, Reversibility};
use crate::error::Result;
use crate::features::ingress::alb;
use crate::features::ingress::codes::INGRESS_ALB_STAYS;
use crate::model::finding::Finding;
use crate::model::object::Object;
use crate::support::text::some_of;

impl TeardownContext<'_> {
    /// Proposes the deletes. A terminating Ingress is deleted again, so that it is journalled too.
    pub(super) async fn delete(
        &self,
        ingresses: &[&Object],
        decision: &mut Decision,
    ) -> Result<()> {
        let cx = self.cx;
        let mut findings = Vec::new();
        let mut all = Vec::new();
        let mut overrides = Overrides::new(cx.view, [self.inventory, self.remaining]);
        for &ingress in ingresses {
            let footprints = self.footprints(ingress, &mut findings).await?;
            overrides.check(ingress, &footprints).await?;
            all.push((ingress, footprints));
        }
        findings.extend(self.diagnose(ingresses).await?);
        findings.extend(overrides.into_findings());
        for (ingress, footprints) in all {
            let target = alb::ingresses().reference(ingress);
            findings.extend(footprints.iter().flat_map(|each| self.consequences(ingress, each)));
            let proposed = cx.view.propose_delete(&target, ingress, cx.manager()).await;
            let Some(mut change) = decision.collect_finding(proposed)? else { continue };
            if let Some(deletion) = change.effects.first_mut() {
                deletion.before = Some(Footprint::record(&footprints, ingress));
            }
            if ingress.is_terminating() && alb::has_finalizer(ingress) {
                let cost = "it is terminating already, so what it has in AWS goes in any case";
                change.reversibility = Reversibility::Compensable(cost.to_owned());
            }
            decision.changes.push(change);
        }
        decision.findings.append(&mut findings);
        Ok(())
    }

    fn consequences(&self, ingress: &Object, footprint: &Footprint) -> Vec<Finding> {
        let subject = footprint.subject();
        let mut findings = Vec::new();
        let staying = self.remaining.members(&footprint.group);
        if !staying.is_empty() {
            let names = staying.iter().map(|member| alb::ingresses().reference(member));
            let mut cause = format!(
                "the load balancer stays, as the group `{}` also has {}",
                footprint.group,
                some_of(names, 8)
            );
            let to_delete = self.to_delete(footprint);
            cause.extend(
                (!to_delete.is_empty()).then(|| format!("; AWS loses {}", some_of(to_delete, 8))),
            );
            let remedy = "if it should go, tear those down too";
            findings.push(Finding::new(INGRESS_ALB_STAYS, &subject, cause, remedy));
        }
        if !alb::has_finalizer(ingress) {
            let why = "it has no finalizer, so the controller will not clean up after it";
            findings.extend(self.leak(footprint, why));
        }
        let has_no_balancer = footprint.parts.is_some() && footprint.balancers().next().is_none();
        if has_no_balancer && let Some(address) = alb::address(ingress) {
            let cause = format!(
                "its address is {address}, but no load balancer is tagged as that of {}",
                footprint.group
            );
            let remedy = "unless it is gone already, look for it by that name afterwards";
            findings.push(unchecked(&subject, "address", cause, remedy));
        }
        let others: Vec<_> = ingress.finalizers().filter(|name| !alb::is_finalizer(name)).collect();
        if !others.is_empty() {
            let cause = format!("it will also wait for the finalizer {}", some_of(others, 3));
            let remedy = "make sure that its owner is running; `removeFinalizer` does not touch it";
            findings.push(unchecked(&subject, "finalizers", cause, remedy));
        }
        findings
    }
}
