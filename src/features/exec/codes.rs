//! The findings of this feature. `docs/findings.md` is generated from them.

crate::model::finding::declare_codes! {
    EXEC_STILL_NEEDED Blocker "exec.still-needed"
        "`unless` still fails after the command has succeeded."
        "Make `unless` test what the command does.",
}
