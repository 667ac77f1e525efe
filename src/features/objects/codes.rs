//! The findings of this feature. `docs/findings.md` is generated from them.

crate::model::finding::declare_codes! {

    DELETE_NOTHING Warning "delete.nothing"
        "There is nothing to delete, and the step has never run."
        "Check the name and the namespace.",
    DELETE_RECREATED Blocker "delete.recreated"
        "A controller owns the object and will make it again."
        "Delete or change the owner.",
    FIELD_RECONCILED Blocker "field.reconciled"
        "An autoscaler, the object's owner, or a field manager named like a controller sets this field."
        "Change it through that controller, or `cede` it.",
    NAMESPACE_STUCK Warning "namespace.stuck"
        "`scan` found a namespace that is terminating, and is not let go."
        "Fix the cause that is named. Do not clear `spec.finalizers`.",
    OBJECT_SELECTS_NOTHING Blocker "object.selects-nothing"
        "The plan leaves a Service, budget or network policy selecting no pod, where it had some. Scaling to zero does not count."
        "Keep the labels, or change or delete that object too.",
    PATCH_DROPS_LIST_CONTENT Blocker "patch.drops-list-content"
        "A merge patch would erase part of a list."
        "Use `append` or `manifest`.",
    PATCH_IGNORED Blocker "patch.ignored"
        "The server would accept the patch and leave a field as it is."
        "Look for a subresource or a webhook that sets it.",
    QUOTA_EXCEEDED Blocker "quota.exceeded"
        "The plan's changes together take more than a ResourceQuota has left."
        "Raise it, or free some of it in an earlier step.",
    SERVICE_ADDRESS_TAKEN Blocker "service.address-taken"
        "A Service asks for an IP or a node port that another has, or that the plan gives to another."
        "Choose another, or need the step that frees it.",
    TOKEN_RENEWED Warning "token.renewed"
        "A restored token Secret belongs to a new ServiceAccount, so it gets a new token."
        "Give it to whoever used the old one.",
    WAIT_DOUBTFUL Warning "wait.doubtful"
        "The object or its condition does not exist, and no step makes it."
        "Check the name.",
}
