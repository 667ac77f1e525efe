//! The findings of this feature. `docs/findings.md` is generated from them.

crate::model::finding::declare_codes! {
    CILIUM_CONFIG_DORMANT Warning "cilium.config-dormant"
        "The configuration changes, but the agents do not restart."
        "Set `rollOutCiliumPods: true`.",
    CILIUM_NODE_CONFIG_CLASH Blocker "cilium.node-config-clash"
        "On some nodes, BPF masquerading meets a setting that stops the agent."
        "Remove the override in an earlier step.",
    CILIUM_UPGRADE_COMPATIBILITY Blocker "cilium.upgrade-compatibility"
        "It is unset or newer than what runs. A warning if no default moves, and final if it is not text."
        "Set it, quoted, to the version first installed.",
    HELM_CRD_IN_RELEASE Warning "helm.crd-in-release"
        "A CRD becomes part of the release, so an uninstall would delete it."
        "Look for a value that keeps CRDs.",
    HELM_DUPLICATE_CONTAINER Blocker "helm.duplicate-container"
        "The chart names a container otherwise, so both would run."
        "Give the two the same name, or set `replaceWorkloads: true`.",
    HELM_DUPLICATE_VALUE Blocker "helm.duplicate-value"
        "A values file has a key twice."
        "Merge the two.",
    HELM_EKS_ADD_ON Blocker "helm.eks-add-on"
        "An EKS add-on keeps the object."
        "Put an `addonRelease` before the step. If the add-on is released already, name `cluster.eks`.",
    HELM_FRESH_INSTALL Warning "helm.fresh-install"
        "None of the chart's objects exists."
        "Check `release` and `namespace`.",
    HELM_GITOPS_OWNED Blocker "helm.gitops-owned"
        "Argo CD or Flux keeps the object."
        "Take it out of that tool without pruning, then accept.",
    HELM_HOOK_REPLACES Blocker "helm.hook-replaces"
        "A hook would delete a live object of its name."
        "Set `hooks: false`.",
    HELM_HOOK_RUNS Warning "helm.hook-runs"
        "Install hooks will run."
        "Set `hooks: false` to skip them.",
    HELM_LEFTOVER Warning "helm.leftover"
        "Old objects of the component end in no release."
        "Keep their manifests, or set `leftovers: delete`.",
    HELM_LIVE_ONLY Warning "helm.live-only"
        "Live fields that the chart lacks survive now, and can vanish later."
        "Put them in the values.",
    HELM_OBJECT_ADDED Warning "helm.object-added"
        "The chart adds an object."
        "Check that it is not a live one under another name.",
    HELM_ORPHANED Warning "helm.orphaned"
        "An earlier install had an object that this one lacks."
        "Add a `delete` step.",
    HELM_OTHER_RELEASE Blocker "helm.other-release"
        "An object belongs to another release."
        "Take it out of one of the two.",
    HELM_PERMISSIONS_GAINED Warning "helm.permissions-gained"
        "A role would allow more than it does."
        "Check that it may.",
    HELM_RELEASE_BUSY Final "helm.release-busy"
        "Someone else's release is pending or failed."
        "Let them finish. Do not uninstall.",
    HELM_RELEASE_EXISTS Blocker "helm.release-exists"
        "A different release has this name. Accepted, it is left alone."
        "Choose another name, or use `helm upgrade`.",
    HELM_RELEASE_MOVED_ON Warning "helm.release-moved-on"
        "The adopted release has been upgraded since."
        "Manage it with Helm.",
    HELM_RELEASE_STUCK Warning "helm.release-stuck"
        "`scan` found a release whose latest revision is pending, failed or uninstalling."
        "Roll it back or upgrade it. If a first install is pending, delete that record alone.",
    HELM_RENDERED_TWICE Blocker "helm.rendered-twice"
        "The chart renders a key twice, with different values."
        "Set it through its own value only.",
    HELM_RESTART Warning "helm.restart"
        "A workload's pods will be replaced."
        "Make the pod template the same, if that is unwanted.",
    HELM_SECOND_COPY Blocker "helm.second-copy"
        "The chart would add an object beside a live one that does the same job."
        "Give it the live name, mostly with `fullnameOverride`.",
    HELM_SECRET_REGENERATED Blocker "helm.secret-regenerated"
        "The chart would replace a live value with a random one."
        "Give the live value through the chart's values.",
    HELM_SERVICE_GAP Blocker "helm.service-gap"
        "A Service would lead to no pod until the first new one is ready."
        "Keep its selector and its target port with the chart's values.",
    HELM_SETTING_LOST Blocker "helm.setting-lost"
        "Adoption would change or drop a live value."
        "Use the values that `plan --suggest-values FILE` writes, or accept the one setting or its group.",
    HELM_STILL_LISTED Warning "helm.still-listed"
        "The release that an object is taken from still lists it."
        "Upgrade that release without it before any uninstall.",
    HELM_UNUSED_VALUE Warning "helm.unused-value"
        "A value has no effect on the render."
        "Check its spelling, and that its feature is on.",
    HELM_VERSION_UNPINNED Warning "helm.version-unpinned"
        "A remote chart has no `version`."
        "Add the one that is shown.",
    HELM_WOULD_DELETE Blocker "helm.would-delete"
        "A hook would delete an object for good, or a CRD would lose a version. Final for a hook on a CRD, Namespace or volume."
        "Set `hooks: false`, or keep CRDs out of the release.",
}
