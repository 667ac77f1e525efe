//! The findings of this feature. `docs/findings.md` is generated from them.

crate::model::finding::declare_codes! {
    DELETE_DEPENDENTS_UNCHECKED Warning "delete.dependents-unchecked"
        "Some kinds could not be searched for dependents."
        "Grant `list`, or repair the API.",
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
    WAIT_DOUBTFUL Warning "wait.doubtful"
        "The object or its condition does not exist, and no step makes it."
        "Check the name.",
}
