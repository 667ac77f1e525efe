//! The findings of this feature. `docs/findings.md` is generated from them.

use super::alb;
use crate::model::finding::{EarlierSteps, Finding};

crate::model::finding::declare_codes! {
    INGRESS_ALB_STAYS Warning "ingress.alb-stays"
        "Other Ingresses share the load balancer, so it stays."
        "Tear them down too if it should go.",
    INGRESS_CLASS_MISMATCH Blocker "ingress.class-mismatch"
        "The Ingress's class is not one that the AWS Load Balancer Controller serves."
        "Correct the class, or use `delete` for another controller's Ingress.",
    INGRESS_CLASS_MISSING Blocker "ingress.class-missing"
        "The IngressClass or its parameters do not exist, or there are two default classes."
        "Create the class again, or leave one default."
        deferred_if |_, earlier| earlier.await_controllers(),
    INGRESS_CONTROLLER_ABSENT Blocker "ingress.controller-absent"
        "No AWS Load Balancer Controller was found to remove the finalizer."
        "Install it in an earlier step."
        deferred_if |_, earlier| earlier.await_controllers(),
    INGRESS_CONTROLLER_UNREADY Blocker "ingress.controller-unready"
        "The controller has no ready pod."
        "Repair it in an earlier step."
        deferred_if controller_may_recover,
    INGRESS_CREDENTIALS Blocker "ingress.credentials"
        "The controller cannot assume its IAM role. Where no role is found, this is a warning."
        "Correct the trust policy, the annotation or the Pod Identity association."
        deferred_if |_, earlier| earlier.await_controllers(),
    INGRESS_DELETION_PROTECTION Blocker "ingress.deletion-protection"
        "Deletion protection is on, by annotation, by IngressClassParams or in AWS."
        "Turn it off where it is set.",
    INGRESS_GROUP_BROKEN Blocker "ingress.group-broken"
        "Another member of the group does not deploy, which holds every member's finalizer."
        "Repair or remove that member."
        deferred_if |_, earlier| earlier.change_anything(),
    INGRESS_LAST_RESORT Warning "ingress.last-resort"
        "`removeFinalizer` will strip the controller's finalizer if the wait runs out."
        "Repair the controller instead, if you can.",
    INGRESS_LEAKED Blocker "ingress.leaked"
        "The Ingress is gone or going, and AWS resources of its group are left with nothing to remove them. After `removeFinalizer` this is a warning."
        "Run the commands that it lists.",
    INGRESS_NEW_ADDRESS Warning "ingress.new-address"
        "A restored Ingress gets a new load balancer, with a new DNS name."
        "Point DNS records at the new address.",
    INGRESS_OLD_CLASS Warning "ingress.old-class"
        "`scan` found an Ingress that names its class by annotation."
        "Use `ingressClass`.",
    INGRESS_PROTECTION_UNKNOWN Blocker "ingress.protection-unknown"
        "A load balancer would be deleted, and its deletion protection in AWS, which the controller overrides, could not be looked at."
        "Use `ingressTeardown` with `cluster.eks`, and grant the permission that is named.",
    INGRESS_REPLACES_ALB Blocker "ingress.replaces-alb"
        "The new class would change the group or the scheme, which replaces the load balancer."
        "Use a class whose parameters match the Ingress.",
    INGRESS_STRANDED Blocker "ingress.stranded"
        "A step removes the controller or a class while Ingresses still need it."
        "Make it need an `ingressTeardown` of those Ingresses."
        deferred_if |finding, earlier| earlier.remove(&finding.subject),
    INGRESS_STUCK Warning "ingress.stuck"
        "An Ingress is terminating, and is not let go."
        "Fix the cause that is named. Do not strip the finalizer.",
    INGRESS_TEARDOWN_ORDER Final "ingress.teardown-order"
        "Two steps that may run in either order tear down members of one group, so neither can tell whether the load balancer goes."
        "Make one need the other, or use one step with a `selector`.",
    INGRESS_UNCHECKED Warning "ingress.unchecked"
        "Something could not be looked at, and is not assumed to be fine."
        "Give `cluster.eks`, or grant the permission that is named.",
    INGRESS_UNWATCHED Blocker "ingress.unwatched"
        "The namespace is outside the controller's `--watch-namespace`."
        "Change or remove the flag.",
    INGRESS_WEBHOOK Blocker "ingress.webhook"
        "An admission webhook would refuse the removal of the finalizer."
        "Repair the webhook, or exempt this Ingress from it."
        deferred_if controller_may_recover,
}

fn controller_may_recover(_: &Finding, earlier: &dyn EarlierSteps) -> bool {
    earlier.await_controllers() || earlier.change(|kind| *kind != alb::ingresses())
}
