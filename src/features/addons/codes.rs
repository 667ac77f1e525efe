//! The findings of this feature. `docs/findings.md` is generated from them.

crate::model::finding::declare_codes! {
    ADDON_BEING_DELETED Final "addon.being-deleted"
        "Someone else is deleting the add-on, and EKS does not say whether its objects will stay."
        "Wait until it is gone, look at its objects, and plan again.",
    ADDON_IDENTITY_LOST Blocker "addon.identity-lost"
        "A Pod Identity association has gone with its add-on, so new pods would have no AWS credentials."
        "Create it again with the command that is shown, or roll back.",
    ADDON_IDENTITY_UNOWNED Warning "addon.identity-unowned"
        "A Pod Identity association has outlasted its add-on, and the restored add-on cannot own it."
        "Declare it apart from the add-on. Or, at a quiet time, delete it and add it to the add-on.",
    ADDON_UNKNOWN Final "addon.unknown"
        "The cluster has no add-on of this name, and EKS offers none."
        "Correct the name.",
}
