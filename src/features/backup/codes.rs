//! The findings of this feature. `docs/findings.md` is generated from them.

crate::model::finding::declare_codes! {
    BACKUP_CHANGED Blocker "backup.changed"
        "An object differs from its backup."
        "Roll back, or `exclude` kinds that change by themselves.",
    BACKUP_DAMAGED Blocker "backup.damaged"
        "A file that the resumed run has saved is gone or altered."
        "Put back a copy, or roll back and start afresh.",
    BACKUP_EMPTY Blocker "backup.empty"
        "There is no object to save. It only warns if the step has no selector, or has run before."
        "Check `resources`, `namespace` and `selector`."
        deferred_if |_, earlier| earlier.await_controllers(),
    BACKUP_MISSING Blocker "backup.missing"
        "An object in the backup is gone."
        "Roll back, or `migrate restore` it.",
    BACKUP_NOTHING_MATCHES Blocker "backup.nothing-matches"
        "A glob matches no CRD."
        "Check it against `kubectl get crds`."
        deferred_if |_, earlier| earlier.await_controllers(),
    BACKUP_REPLACED Blocker "backup.replaced"
        "An object has a new UID."
        "Find out what deleted it.",
    RESTORE_FIELD_DROPPED Blocker "restore.field-dropped"
        "A saved custom resource has a field that its live CRD lacks."
        "Apply the saved CRD first, or accept restoring it without that field.",
    RESTORE_OWNER_MISSING Warning "restore.owner-missing"
        "An object's owner is neither live nor in the backup."
        "Restore the owner first, if it should have one.",
    RESTORE_SKIPPED Warning "restore.skipped"
        "A volume, a Job or Pod that has run, or the token of a missing account is not restored."
        "Make it again by hand.",
}
