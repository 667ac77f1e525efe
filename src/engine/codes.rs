//! The findings that any step or rollback can have. `docs/findings.md` is generated from them.

use crate::model::finding::{EarlierSteps, Finding};
use crate::model::object::Resource;

crate::model::finding::declare_codes! {
    APPROVAL_BYPASSED Blocker "approval.bypassed"
        "A step that was approved behind a gate no longer needs that gate."
        "Put the need back, or approve the gate anew.",
    CLUSTER_EKS_MISMATCH Blocker "cluster.eks-mismatch"
        "`cluster.eks` is not the cluster that the kubeconfig reaches."
        "Correct one of the two. Accept it only if a proxy hides the cluster's address and certificate.",
    CLUSTER_EKS_NEEDED Final "cluster.eks-needed"
        "The step calls AWS, and the plan names no EKS cluster."
        "Add `cluster.eks`.",
    CLUSTER_EKS_UNCHECKED Blocker "cluster.eks-unchecked"
        "AWS could not be asked about `cluster.eks`, and no earlier run ties that name to this cluster."
        "Log in to AWS. Accept it, at the top of the plan, only if `cluster.context` pins the cluster.",
    KIND_UNKNOWN Final "kind.unknown"
        "The cluster has no such kind, or several."
        "Correct it, add its group, or add its CRD earlier."
        deferred_if kind_may_come,
    OBJECT_IMMUTABLE Final "object.immutable"
        "The field cannot change on a live object."
        "Give it its live value. In an adoption, `replaceWorkloads` may do.",
    OBJECT_INVALID Final "object.invalid"
        "The server finds the object invalid."
        "Correct the field that it names.",
    OBJECT_MISSING Final "object.missing"
        "An object or its namespace does not exist."
        "Correct the name, or need the step that creates it."
        deferred_if |_, earlier| earlier.await_controllers(),
    OBJECT_NEEDS_NAMESPACE Final "object.needs-namespace"
        "A namespaced object has no namespace."
        "Add `namespace`.",
    OBJECT_REFUSED Final "object.refused"
        "Permissions, a quota or a policy refuse the write."
        "Grant or satisfy it."
        deferred_if admission_may_change,
    OBJECT_TERMINATING Final "object.terminating"
        "The object is being deleted."
        "Wait `for: deleted` first."
        deferred_if |_, earlier| earlier.await_controllers(),
    PERMISSION_IAM_MISSING Blocker "permission.iam-missing"
        "IAM's simulator denies an action that the step or its rollback needs."
        "Allow it, or accept it if the simulator is wrong.",
    PERMISSION_IAM_UNCHECKED Warning "permission.iam-unchecked"
        "IAM's simulator could not be asked about the actions, or could not tell."
        "Allow `iam:SimulatePrincipalPolicy`, or compare with what `migrate job` prints.",
    PERMISSION_MISSING Final "permission.missing"
        "The plan needs a right that this user lacks."
        "Grant it. `migrate job` renders the roles."
        deferred_if admission_may_change,
    PERMISSION_UNDO_MISSING Blocker "permission.undo-missing"
        "The step could run, but its rollback could not."
        "Grant it, or accept that someone else would roll back.",
    PLAN_LOCKS_ITSELF_OUT Blocker "plan.locks-itself-out"
        "A change endangers the Lease, which rollback needs."
        "Exempt Leases from the webhook.",
    PLAN_WRITE_CONFLICT Blocker "plan.write-conflict"
        "Two steps with no order write one field."
        "Add `needs`.",
    POD_REFUSED Blocker "pod.refused"
        "Pods would be restarted or evicted, and the server would refuse their replacements."
        "Make the template satisfy the policy or the quota. Accept it if the refusal is only for this user."
        deferred_if pods_may_be_admitted,
    POD_UNCHECKED Blocker "pod.unchecked"
        "Pods would be restarted or evicted, and this user may not try their replacements."
        "Grant `create` on pods, for the dry run."
        deferred_if admission_may_change,
    PREVIEW_UNVERIFIED Warning "preview.unverified"
        "A read-only preview was refused a read that the step depends on."
        "Grant the reviewer that read, or leave the check to `apply`.",
    ROLLBACK_CHANGED Warning "rollback.changed"
        "Someone has changed it since."
        "Keep that with `--keep`, or restore it from the saved copy.",
    ROLLBACK_DESTRUCTIVE Warning "rollback.destructive"
        "Undoing it would destroy something, or leave a workload without pods."
        "Keep it with `--keep`. To have it destroyed, pass `--allow-irreversible STEP`.",
    ROLLBACK_FAILED Warning "rollback.failed"
        "A write of the rollback failed."
        "Remove the cause and roll back again.",
    ROLLBACK_IN_USE Warning "rollback.in-use"
        "Others need an object that the run created, or theirs would go with it."
        "Keep it with `--keep`, or delete it by hand.",
    ROLLBACK_IRREVERSIBLE Warning "rollback.irreversible"
        "The change cannot be undone."
        "Rebuild it from the saved copy.",
    ROLLBACK_UNHEALTHY Warning "rollback.unhealthy"
        "A restored workload has not rolled out."
        "Look at its pods. Delete a StatefulSet's broken one.",
    SERVER_WARNING Warning "server.warning"
        "The API server accepts a write, and warns of something in it."
        "Do what it says.",
    SERVICE_NEW_ADDRESS Warning "service.new-address"
        "A restored Service's IP or node port was taken, or its load balancer is a new one."
        "Update what reaches it by address.",
    STATE_BEHIND Blocker "state.behind"
        "The cluster has seen later entries of this state: it is an old copy, or its bucket has lost some."
        "Use the state that has them. Accept it, at the top of the plan or with `rollback --accept`, only if that is lost.",
    STATE_KEY_UNKEPT Final "state.key-unkept"
        "The run would store secrets, and their key could be kept neither in the cluster nor in a lasting folder."
        "Grant the rights on the Secret `eks-migrate-key`, or set `MIGRATE_KEY_DIR` or a passphrase.",
    STATE_MISSING Blocker "state.missing"
        "The cluster has an unfinished run that this journal lacks."
        "Use that run's state. Accept it, at the top of the plan, only if that is lost.",
    STATE_OTHER_CLUSTER Final "state.other-cluster"
        "The unfinished run here belongs to another cluster."
        "Switch context, or use another state directory.",
    STATE_OTHER_PLAN Warning "state.other-plan"
        "This state directory has an unfinished run under another plan name."
        "Resume it or roll it back. If the plan was renamed, give it its old name.",
    STATE_ROLLBACK_UNFINISHED Blocker "state.rollback-unfinished"
        "A rollback was cut off or met errors."
        "Run `migrate rollback` again.",
    STATE_STEP_EDITED Warning "state.step-edited"
        "A step that the unfinished run has acted on is edited or gone."
        "Roll back first, if its changes should not stay.",
    WAIT_HOPELESS Final "wait.hopeless"
        "The rollout is stalled, paused or set to OnDelete."
        "Repair it first."
        deferred_if |_, earlier| earlier.change_anything(),
    WEBHOOK_DOWN Final "webhook.down"
        "A webhook that must approve the write does not answer."
        "Repair its service, or exempt the object."
        deferred_if webhook_may_recover,
}

/// An operator may bring its own kinds, and those have a group with a dot.
fn kind_may_come(finding: &Finding, earlier: &dyn EarlierSteps) -> bool {
    finding.subject.to_string().contains('.') && earlier.await_controllers()
}

fn webhook_may_recover(_: &Finding, earlier: &dyn EarlierSteps) -> bool {
    earlier.await_controllers()
        || earlier.change(|kind| kind.is_webhook() || kind.is_workload() || kind.kind == "Service")
}

/// A finding in a group is about the very level that an earlier step sets.
fn pods_may_be_admitted(finding: &Finding, earlier: &dyn EarlierSteps) -> bool {
    let may_get_room = finding.cause.contains("exceeded quota")
        && earlier.change(|kind| kind.pod_spec().is_some() || *kind == Resource::pods());
    finding.group.is_none() && (may_get_room || admission_may_change(finding, earlier))
}

fn admission_may_change(_: &Finding, earlier: &dyn EarlierSteps) -> bool {
    earlier.change(governs_admission)
}

/// Whether objects of this kind decide what others are allowed.
fn governs_admission(resource: &Resource) -> bool {
    resource.governs_pods()
        || resource.group == "rbac.authorization.k8s.io"
        || *resource == Resource::service_accounts()
        || resource.is("scheduling.k8s.io", &["PriorityClass"])
}
