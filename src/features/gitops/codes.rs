//! The findings of this feature. `docs/findings.md` is generated from them.

crate::model::finding::declare_codes! {
    ARGOCD_COLLISION Blocker "argocd.collision"
        "Argo CD tracks by label, and an object outside the release has this Application's."
        "Choose another `application`, or track by annotation.",
    ARGOCD_COMMIT_AUTOMATION Warning "argocd.commit-automation"
        "The sync is verified, and the file for Git now turns automation on."
        "Commit it again.",
    ARGOCD_DELETE_HOOK Warning "argocd.delete-hook"
        "Argo CD runs a hook whenever the Application is deleted, even without cascading."
        "Take the Application's finalizers off first, as a rollback does.",
    ARGOCD_DESTINATION Blocker "argocd.destination"
        "Argo CD does not know the destination, or that may be another cluster."
        "Register this cluster, or correct `destination`.",
    ARGOCD_DESTRUCTIVE Blocker "argocd.destructive"
        "The Application that Git delivered prunes, or has the cascade finalizer."
        "Take that out until the handover is done.",
    ARGOCD_EXCLUDED Blocker "argocd.excluded"
        "Argo CD is set to ignore a kind that the release has."
        "Change `resource.exclusions` or `resource.inclusions`.",
    ARGOCD_LABEL_REWRITTEN Blocker "argocd.label-rewritten"
        "Argo CD would change the instance label."
        "Name the Application like the label, or track by annotation.",
    ARGOCD_PROJECT Final "argocd.project"
        "The AppProject refuses the repository, a namespace or a kind."
        "Allow it there. `allowRepo: true` appends the repository.",
    ARGOCD_SYNC_OPTION Blocker "argocd.sync-option"
        "An object or the Application has a sync option that replaces it or applies it otherwise."
        "Remove the option for the handover.",
    ARGOCD_TRACKING_UNKNOWN Warning "argocd.tracking-unknown"
        "The tracking method is not set, and the version is not known, so both methods are checked."
        "Set it in `argocd-cm`.",
    FLUX_COMMIT_RESUMED Warning "flux.commit-resumed"
        "Git has the HelmRelease or Kustomization suspended, so later commits would not sync."
        "Commit it without `suspend: true`.",
    FLUX_DESTRUCTIVE Blocker "flux.destructive"
        "What Git delivered prunes, replaces objects, or uninstalls after a failure."
        "Take that out until the handover is done.",
    FLUX_SECRET_VALUES Warning "flux.secret-values"
        "Secret values go to a Secret in the cluster, and are not in Git."
        "Have your secret store keep that Secret.",
    FLUX_SERVICE_ACCOUNT Blocker "flux.service-account"
        "Flux acts as a ServiceAccount that may lack the rights, or does not exist."
        "Name one that has them in `serviceAccountName`.",
    GITOPS_ALREADY_MANAGED Blocker "gitops.already-managed"
        "Another Application, HelmRelease or add-on keeps the object."
        "Take it out of there, without pruning.",
    GITOPS_CHART_UNAVAILABLE Blocker "gitops.chart-unavailable"
        "The chart cannot be fetched from here, so the sync cannot be predicted."
        "Check `repo`, `chart`, `version` and Helm's login.",
    GITOPS_FILE_EXISTS Final "gitops.file-exists"
        "`writeTo` or `git.writeTo` leads to someone else's file."
        "Name a new one.",
    GITOPS_FIRST_SYNC Blocker "gitops.first-sync"
        "The first sync would change a field or create an object."
        "Make the values, or the files in Git, say what is live.",
    GITOPS_HOOK_REPLACES Blocker "gitops.hook-replaces"
        "A live object is a hook, and would be deleted and made again."
        "Make it an ordinary object first.",
    GITOPS_HOOK_RUNS Warning "gitops.hook-runs"
        "A hook will run again."
        "Check that it is safe to repeat.",
    GITOPS_LEFT_OUT Blocker "gitops.left-out"
        "The controller would not get one of the component's objects."
        "Upgrade the release with values that render it, or keep it some other way.",
    GITOPS_LIVE_ONLY Warning "gitops.live-only"
        "Some live fields will not be in Git."
        "Put them in the values or the manifest.",
    GITOPS_MISMATCH Final "gitops.mismatch"
        "An Application, HelmRelease or source of this name exists, and is for something else."
        "Choose another name, or make them agree.",
    GITOPS_NO_REPO Final "gitops.no-repo"
        "Nothing says where the chart came from."
        "Add `repo`.",
    GITOPS_NOT_AS_PREDICTED Blocker "gitops.not-as-predicted"
        "The controller has changed a field or applied an object that was not predicted."
        "Correct it in Git. A rollback leaves it.",
    GITOPS_NOT_TAKEN_OVER Blocker "gitops.not-taken-over"
        "After the sync, an object is gone, replaced or not tracked."
        "Look at the controller, or roll back.",
    GITOPS_RANDOM_VALUE Blocker "gitops.random-value"
        "The chart renders a new value each time."
        "Pin it in the values, or use `ignoreDifferences`.",
    GITOPS_RENDERS_OTHERWISE Warning "gitops.renders-otherwise"
        "The chart uses `lookup`, which finds nothing under Argo CD."
        "Pin what depends on it.",
    GITOPS_REVERTED Blocker "gitops.reverted"
        "A step changes what Argo CD, Flux or an EKS add-on keeps in place. A new field only warns."
        "Make the change in Git, or in the add-on's configuration.",
    GITOPS_SECRET_IN_CLEAR Blocker "gitops.secret-in-clear"
        "A secret would be written out in clear. One that is certain cannot be accepted for Git."
        "Have the component take it from a Secret that exists.",
    GITOPS_UNPREDICTABLE Blocker "gitops.unpredictable"
        "The Application or the folder in Git uses something that cannot be rendered here."
        "Add that after the handover. If you accept, only the result of the sync is checked.",
    ROLLBACK_GITOPS Final "rollback.gitops"
        "Git or a parent app delivers the Application, HelmRelease or Kustomization, so the rollback does not start."
        "Disarm it as the message says, and only then remove it there; otherwise it may take the workload with it.",
    ROLLBACK_GITOPS_STAYS Warning "rollback.gitops-stays"
        "Fields have changed in ways that the handover did not predict, and the rollback leaves them."
        "Set them back, if you want that too.",
}
