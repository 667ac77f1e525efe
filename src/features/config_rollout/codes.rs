//! The findings of this feature. `docs/findings.md` is generated from them.

crate::model::finding::declare_codes! {
    CONFIG_ALREADY_FAILING Warning "config.already-failing"
        "The workload is failing before the restart."
        "Repair it first, unless the new configuration is the repair.",
    CONFIG_ANNOTATION_OWNED Blocker "config.annotation-owned"
        "A Helm chart renders the checksum annotation too. For any other writer this is a warning."
        "Choose another `annotation`, or take it out of the chart.",
    CONFIG_CHECKSUM_UNKEYED Warning "config.checksum-unkeyed"
        "A checksum that covers a Secret has no key, so a reader can test guesses against it."
        "The next restart replaces it. `restart: true` does so now.",
    CONFIG_KEY_MISSING Blocker "config.key-missing"
        "The pod template requires a key that its ConfigMap or Secret lacks, so new pods could not start."
        "Add the key, or mark the reference optional.",
    CONFIG_KEY_UNKNOWN Blocker "config.key-unknown"
        "The checksum was made with a key that this user lacks."
        "Get access to the key, or accept one restart.",
    CONFIG_MAYBE_STALE Warning "config.maybe-stale"
        "`scan` found pods older than a write to their configuration, and cannot tell whether they missed anything."
        "Look at the pods, or roll them.",
    CONFIG_NONE Warning "config.none"
        "A named workload uses no ConfigMap or Secret."
        "Check the name; `restart: true` restarts it all the same.",
    CONFIG_PODS_KEPT Blocker "config.pods-kept"
        "The workload would not replace all its pods: it is paused, set to OnDelete, partitioned, or a StatefulSet with a pod that cannot start."
        "Lift that, or accept it and delete the pods yourself.",
    CONFIG_STALE Warning "config.stale"
        "`scan` found pods that took their environment from configuration which has changed since."
        "Roll them with `configRollout`.",
}
