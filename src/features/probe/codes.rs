//! The findings of this feature. `docs/findings.md` is generated from them.

crate::model::finding::declare_codes! {
    PROBE_FAILED Blocker "probe.failed"
        "A check's command did not end as expected."
        "Repair it and apply again, or roll back.",
    PROBE_NEVER_RAN Blocker "probe.never-ran"
        "A check's command did not start, or did not finish."
        "Check the image, command, host paths and `podTimeout`.",
    PROBE_NO_NODES Blocker "probe.no-nodes"
        "No node matches an `everyNode` probe."
        "Correct `nodeSelector`.",
}
