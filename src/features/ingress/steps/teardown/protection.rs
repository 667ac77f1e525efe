//! Checks deletion protection. In the Ingress's own attributes it hangs the delete. From anywhere
//! else the controller overrides it, so there it has to be seen before the delete.

use std::collections::BTreeMap;

use super::footprint::Footprint;
use crate::engine::View;
use crate::error::Result;
use crate::features::ingress::alb::{self, ATTRIBUTES, AlbInventory, PROTECTION, frontend};
use crate::features::ingress::aws::{AlbResource, is_deletion_protected};
use crate::features::ingress::codes::{INGRESS_DELETION_PROTECTION, INGRESS_PROTECTION_UNKNOWN};
use crate::model::finding::Finding;
use crate::model::object::{FieldPath, Object, ObjectRef};
use crate::support::text::{shell_word, some_of};

const OVERRIDDEN: &str = "the controller would switch that off and delete it all the same";

pub fn by_annotation(ingress: &Object) -> Option<Finding> {
    annotated(&alb::ingresses().reference(ingress), ingress, ATTRIBUTES)
}

pub fn annotated(target: &ObjectRef, object: &Object, annotation: &str) -> Option<Finding> {
    (alb::protection_in(object.annotation(annotation)?) == Some(true)).then(|| {
        Finding::new(
            INGRESS_DELETION_PROTECTION,
            target.field(&FieldPath::annotation(annotation)),
            "with deletion protection in this annotation, the controller never removes its finalizer",
            format!("set {PROTECTION}=false in it: `kubectl edit {}`", target.for_kubectl()),
        )
    })
}

/// Why the protection in AWS could not be seen.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Unseen {
    OtherStep,
    NoAws,
    NoLookup,
    Untagged,
    Denied(&'static str),
}

impl Unseen {
    fn finding(&self, ingresses: &[ObjectRef]) -> Option<Finding> {
        let (why, remedy) = match self {
            Self::OtherStep => (
                "this step does not look in AWS",
                "make this step need an `ingressTeardown`, which does".to_owned(),
            ),
            Self::NoAws => (
                "AWS is not consulted",
                "name the cluster in the plan: `cluster: {eks: NAME}`".to_owned(),
            ),
            Self::NoLookup => (
                "the load balancer could not be looked up",
                "allow the IAM action that `ingress.unchecked` names".to_owned(),
            ),
            Self::Untagged => (
                "no load balancer has the expected tags",
                "find it in AWS by its address, and accept this if it may go".to_owned(),
            ),
            Self::Denied(action) => {
                ("AWS refused to say", format!("allow the IAM action {action}"))
            }
        };
        let cause = format!(
            "{why}, so the load balancer of {} may have deletion protection there; {OVERRIDDEN}",
            some_of(ingresses, 8)
        );
        Some(
            Finding::new(INGRESS_PROTECTION_UNKNOWN, ingresses.first()?, cause, remedy)
                .in_group("aws"),
        )
    }
}

/// Collects the protections that the deletes of one step would override.
pub struct Overrides<'a> {
    view: &'a View,
    inventory: &'a AlbInventory,
    /// The cluster after the deletes.
    remaining: &'a AlbInventory,
    findings: Vec<Finding>,
    unseen: BTreeMap<Unseen, Vec<ObjectRef>>,
}

impl<'a> Overrides<'a> {
    pub fn new(view: &'a View, [inventory, remaining]: [&'a AlbInventory; 2]) -> Self {
        Self { view, inventory, remaining, findings: Vec::new(), unseen: BTreeMap::new() }
    }

    /// Checks the load balancers that go with an Ingress. Only a teardown has `footprints`.
    pub async fn check(&mut self, ingress: &Object, footprints: &[Footprint]) -> Result<()> {
        let mut unseen = None;
        for group in alb::finalizer_groups(ingress) {
            let footprint = footprints.iter().find(|footprint| footprint.group == group);
            let has_frontend = frontend::is_wanted_by(ingress)
                || frontend::address(ingress).is_some()
                || footprint.is_some_and(|it| it.balancers().any(AlbResource::is_frontend));
            // Where the cluster sets the protection, the value in AWS only follows that.
            if self.remaining.members(&group).is_empty() && !self.check_albs_settings(ingress) {
                unseen = unseen.or(self.check_aws(ingress, footprint, false).await?);
            }
            if has_frontend
                && frontend::scheme(self.remaining, &group).is_none()
                && !self.check_frontends_settings(ingress)
            {
                unseen = unseen.or(self.check_aws(ingress, footprint, true).await?);
            }
        }
        if let Some(unseen) = unseen {
            self.unseen.entry(unseen).or_default().push(alb::ingresses().reference(ingress));
        }
        Ok(())
    }

    pub fn into_findings(mut self) -> Vec<Finding> {
        self.findings.extend(self.unseen.iter().filter_map(|(why, all)| why.finding(all)));
        self.findings
    }

    /// Returns whether the cluster sets the ALB's protection, on or off.
    fn check_albs_settings(&mut self, ingress: &Object) -> bool {
        let params = self.inventory.params_of(ingress);
        let imposed = params.and_then(|params| alb::params_protection(params));
        if let Some(params) = params.filter(|_| imposed == Some(true)) {
            let target = alb::ingresses().reference(ingress);
            self.findings.push(Finding::new(
                INGRESS_DELETION_PROTECTION,
                alb::class_params().reference(params),
                format!("it protects the load balancer of {target} from deletion; {OVERRIDDEN}"),
                format!("if it is meant to go, accept this, or set {PROTECTION} to false there"),
            ));
        }
        alb::annotated_protection(ingress).or(imposed).is_some()
    }

    /// Returns whether the Ingress sets the frontend NLB's protection, on or off.
    fn check_frontends_settings(&mut self, ingress: &Object) -> bool {
        let annotated = ingress.annotation(frontend::ATTRIBUTES).and_then(alb::protection_in);
        if annotated == Some(true) {
            self.findings.push(Finding::new(
                INGRESS_DELETION_PROTECTION,
                alb::ingresses()
                    .reference(ingress)
                    .field(&FieldPath::annotation(frontend::ATTRIBUTES)),
                format!("it protects the frontend NLB from deletion; {OVERRIDDEN}"),
                format!("if it is meant to go, accept this, or set {PROTECTION} to false there"),
            ));
        }
        annotated.is_some()
    }

    /// Asks AWS about the ALB or the frontend NLB, or returns why that cannot be done.
    async fn check_aws(
        &mut self,
        ingress: &Object,
        footprint: Option<&Footprint>,
        is_frontend: bool,
    ) -> Result<Option<Unseen>> {
        let Some(footprint) = footprint else { return Ok(Some(Unseen::OtherStep)) };
        let Some(aws) = self.view.aws() else { return Ok(Some(Unseen::NoAws)) };
        if footprint.parts.is_none() {
            return Ok(Some(Unseen::NoLookup));
        }
        let (address, field) = if is_frontend {
            (frontend::address(ingress), "frontendNlb")
        } else {
            (alb::address(ingress), "aws")
        };
        let balancers: Vec<_> =
            footprint.balancers().filter(|it| it.is_frontend() == is_frontend).collect();
        for &balancer in &balancers {
            let is_protected = match is_deletion_protected(aws, balancer).await {
                Err(error) if error.is_denied() => return Ok(Some(Unseen::Denied(error.action))),
                answer => answer?,
            };
            self.findings.extend(is_protected.then(|| Finding::new(
                INGRESS_DELETION_PROTECTION,
                alb::ingresses().reference(ingress).field(&FieldPath::of([field])),
                format!("{balancer} has deletion protection in AWS; {OVERRIDDEN}"),
                format!(
                    "if it is meant to go, accept this, or run\n  aws elbv2 modify-load-balancer-attributes --load-balancer-arn {} --attributes Key={PROTECTION},Value=false --region {}",
                    shell_word(&balancer.arn),
                    shell_word(&aws.region),
                ),
            )));
        }
        // A terminating Ingress keeps its address after the controller has deleted the load balancer.
        let is_missed = balancers.is_empty() && address.is_some() && !ingress.is_terminating();
        Ok(is_missed.then_some(Unseen::Untagged))
    }
}
