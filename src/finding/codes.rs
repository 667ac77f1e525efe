//! Every finding code, and how grave it is.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Gravity {
    Warns,
    Blocks,
    /// Going on could only fail or do harm, so no one can accept it.
    Stops,
}

macro_rules! codes {
    ($($variant:ident $name:literal $gravity:ident,)*) => {
        /// Each of these is described in docs/findings.md.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        pub enum Code { $(#[serde(rename = $name)] $variant,)* }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub(super) fn gravity(self) -> Gravity {
                match self { $(Self::$variant => Gravity::$gravity,)* }
            }
        }
    };
}

codes! {
    AccessCaller "access.caller" Blocks,
    AccessEntryDiffers "access.entry-differs" Blocks,
    AccessEntryStale "access.entry-stale" Warns,
    AccessNoEquivalent "access.no-equivalent" Warns,
    AccessNotMigrated "access.not-migrated" Warns,
    AccessUncovered "access.uncovered" Stops,
    AccessUsernameChanged "access.username-changed" Warns,
    ArgoCollision "argocd.collision" Blocks,
    ArgoCommitAutomation "argocd.commit-automation" Warns,
    ArgoDestructive "argocd.destructive" Blocks,
    ArgoExcluded "argocd.excluded" Blocks,
    ArgoLabelRewritten "argocd.label-rewritten" Blocks,
    ArgoLastApplied "argocd.last-applied" Warns,
    ArgoProject "argocd.project" Stops,
    ArgoSyncOption "argocd.sync-option" Blocks,
    ArgoTrackingUnknown "argocd.tracking-unknown" Warns,
    AwsAuthArnRewritten "awsauth.arn-rewritten" Warns,
    AwsAuthCaller "awsauth.caller" Blocks,
    AwsAuthCallerUnknown "awsauth.caller-unknown" Blocks,
    AwsAuthDuplicate "awsauth.duplicate" Warns,
    AwsAuthLastAdmin "awsauth.last-admin" Blocks,
    AwsAuthMisplaced "awsauth.misplaced" Warns,
    AwsAuthMisspelt "awsauth.misspelt" Warns,
    AwsAuthNeverMatches "awsauth.never-matches" Warns,
    AwsAuthNodeRole "awsauth.node-role" Blocks,
    AwsAuthNotEditable "awsauth.not-editable" Stops,
    AwsAuthOverridden "awsauth.overridden" Warns,
    AwsAuthSuspectName "awsauth.suspect-name" Warns,
    AwsAuthUnreadable "awsauth.unreadable" Stops,
    AwsAuthWeakened "awsauth.weakened" Blocks,
    BackupChanged "backup.changed" Blocks,
    BackupDamaged "backup.damaged" Blocks,
    BackupEmpty "backup.empty" Warns,
    BackupMissing "backup.missing" Blocks,
    BackupNothingMatches "backup.nothing-matches" Blocks,
    BackupReplaced "backup.replaced" Blocks,
    CiliumConfigDormant "cilium.config-dormant" Warns,
    CiliumNodeConfigClash "cilium.node-config-clash" Blocks,
    CiliumUpgradeCompatibility "cilium.upgrade-compatibility" Blocks,
    ClusterEksMismatch "cluster.eks-mismatch" Blocks,
    ClusterEksNeeded "cluster.eks-needed" Stops,
    ClusterEksUnchecked "cluster.eks-unchecked" Warns,
    ConfigAlreadyFailing "config.already-failing" Warns,
    ConfigAnnotationOwned "config.annotation-owned" Blocks,
    ConfigKeyMissing "config.key-missing" Blocks,
    ConfigMaybeStale "config.maybe-stale" Warns,
    ConfigNone "config.none" Warns,
    ConfigPodsKept "config.pods-kept" Blocks,
    ConfigStale "config.stale" Warns,
    DeleteDependentsUnchecked "delete.dependents-unchecked" Warns,
    DeleteNothing "delete.nothing" Warns,
    DeleteRecreated "delete.recreated" Blocks,
    DrainBarePod "drain.bare-pod" Blocks,
    DrainBudgetExhausted "drain.budget-exhausted" Warns,
    DrainBudgetNever "drain.budget-never" Blocks,
    DrainBudgetOverlap "drain.budget-overlap" Blocks,
    DrainFitsNowhere "drain.fits-nowhere" Blocks,
    DrainLocalData "drain.local-data" Blocks,
    DrainNoNodes "drain.no-nodes" Warns,
    DrainNoRoom "drain.no-room" Blocks,
    DrainSingleReplica "drain.single-replica" Blocks,
    DrainToleratesCordon "drain.tolerates-cordon" Blocks,
    ExecStillNeeded "exec.still-needed" Warns,
    FieldReconciled "field.reconciled" Blocks,
    GitOpsAlreadyManaged "gitops.already-managed" Blocks,
    GitOpsChartUnavailable "gitops.chart-unavailable" Blocks,
    GitOpsFileExists "gitops.file-exists" Stops,
    GitOpsFirstSync "gitops.first-sync" Blocks,
    GitOpsHookReplaces "gitops.hook-replaces" Blocks,
    GitOpsHookRuns "gitops.hook-runs" Warns,
    GitOpsLeftOut "gitops.left-out" Blocks,
    GitOpsLiveOnly "gitops.live-only" Warns,
    GitOpsMismatch "gitops.mismatch" Stops,
    GitOpsNoRepo "gitops.no-repo" Stops,
    GitOpsNotTakenOver "gitops.not-taken-over" Blocks,
    GitOpsRandomValue "gitops.random-value" Blocks,
    GitOpsRendersOtherwise "gitops.renders-otherwise" Warns,
    GitOpsReverted "gitops.reverted" Warns,
    GitOpsSecretInClear "gitops.secret-in-clear" Blocks,
    HelmCrdInRelease "helm.crd-in-release" Warns,
    HelmDuplicateContainer "helm.duplicate-container" Blocks,
    HelmDuplicateValue "helm.duplicate-value" Blocks,
    HelmEksAddOn "helm.eks-add-on" Blocks,
    HelmFreshInstall "helm.fresh-install" Warns,
    HelmGitOpsOwned "helm.gitops-owned" Blocks,
    HelmHookReplaces "helm.hook-replaces" Blocks,
    HelmHookRuns "helm.hook-runs" Warns,
    HelmLiveOnly "helm.live-only" Warns,
    HelmObjectAdded "helm.object-added" Warns,
    HelmOrphaned "helm.orphaned" Warns,
    HelmOtherRelease "helm.other-release" Blocks,
    HelmReleaseBusy "helm.release-busy" Stops,
    HelmReleaseExists "helm.release-exists" Blocks,
    HelmReleaseMovedOn "helm.release-moved-on" Warns,
    HelmReleaseStuck "helm.release-stuck" Warns,
    HelmRenderedTwice "helm.rendered-twice" Blocks,
    HelmRestart "helm.restart" Warns,
    HelmSecretRegenerated "helm.secret-regenerated" Blocks,
    HelmSettingLost "helm.setting-lost" Blocks,
    HelmStillListed "helm.still-listed" Warns,
    HelmUnusedValue "helm.unused-value" Warns,
    HelmVersionUnpinned "helm.version-unpinned" Warns,
    HelmWouldDelete "helm.would-delete" Blocks,
    IngressAlbStays "ingress.alb-stays" Warns,
    IngressClassMismatch "ingress.class-mismatch" Blocks,
    IngressClassMissing "ingress.class-missing" Blocks,
    IngressControllerAbsent "ingress.controller-absent" Blocks,
    IngressControllerUnready "ingress.controller-unready" Blocks,
    IngressCredentials "ingress.credentials" Blocks,
    IngressDeletionProtection "ingress.deletion-protection" Blocks,
    IngressGroupBroken "ingress.group-broken" Blocks,
    IngressLastResort "ingress.last-resort" Warns,
    IngressLeaked "ingress.leaked" Blocks,
    IngressNewAddress "ingress.new-address" Warns,
    IngressOldClass "ingress.old-class" Warns,
    IngressReplacesAlb "ingress.replaces-alb" Blocks,
    IngressStranded "ingress.stranded" Blocks,
    IngressStuck "ingress.stuck" Warns,
    IngressTeardownOrder "ingress.teardown-order" Stops,
    IngressUnchecked "ingress.unchecked" Warns,
    IngressUnwatched "ingress.unwatched" Blocks,
    IngressWebhook "ingress.webhook" Blocks,
    KindUnknown "kind.unknown" Stops,
    NamespaceStuck "namespace.stuck" Warns,
    ObjectImmutable "object.immutable" Stops,
    ObjectInvalid "object.invalid" Stops,
    ObjectMissing "object.missing" Stops,
    ObjectNeedsNamespace "object.needs-namespace" Stops,
    ObjectRefused "object.refused" Stops,
    ObjectTerminating "object.terminating" Stops,
    PatchDropsListContent "patch.drops-list-content" Blocks,
    PatchIgnored "patch.ignored" Blocks,
    PermissionMissing "permission.missing" Stops,
    PermissionUndoMissing "permission.undo-missing" Blocks,
    PlanLocksItselfOut "plan.locks-itself-out" Blocks,
    PlanWriteConflict "plan.write-conflict" Blocks,
    ProbeFailed "probe.failed" Blocks,
    ProbeNeverRan "probe.never-ran" Blocks,
    ProbeNoNodes "probe.no-nodes" Blocks,
    RestoreOwnerMissing "restore.owner-missing" Warns,
    RestoreSkipped "restore.skipped" Warns,
    RollbackChanged "rollback.changed" Warns,
    RollbackFailed "rollback.failed" Warns,
    RollbackGitOps "rollback.gitops" Stops,
    RollbackInUse "rollback.in-use" Warns,
    RollbackIrreversible "rollback.irreversible" Warns,
    RollbackUnhealthy "rollback.unhealthy" Warns,
    ServiceNewAddress "service.new-address" Warns,
    SpotAlreadySpot "spot.already-spot" Blocks,
    SpotArchitecture "spot.architecture" Blocks,
    SpotAwsReplaces "spot.aws-replaces" Warns,
    SpotFewTypes "spot.few-types" Warns,
    SpotGroupMissing "spot.group-missing" Stops,
    SpotLaunchTemplate "spot.launch-template" Stops,
    SpotManagedGroup "spot.managed-group" Blocks,
    SpotMixedSizes "spot.mixed-sizes" Warns,
    SpotNameTaken "spot.name-taken" Stops,
    SpotNoCapacity "spot.no-capacity" Stops,
    SpotNotANode "spot.not-a-node" Blocks,
    SpotRefreshRunning "spot.refresh-running" Stops,
    SpotRoleUnmapped "spot.role-unmapped" Blocks,
    SpotSharedRole "spot.shared-role" Blocks,
    SpotTypesDiffer "spot.types-differ" Warns,
    StateMissing "state.missing" Blocks,
    StateOtherCluster "state.other-cluster" Stops,
    StateRollbackUnfinished "state.rollback-unfinished" Blocks,
    StateStepEdited "state.step-edited" Warns,
    WaitDoubtful "wait.doubtful" Warns,
    WaitHopeless "wait.hopeless" Stops,
    WebhookDown "webhook.down" Stops,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_exactly_these_codes_with_their_gravity() {
        let row = |code: &Code| {
            let gravity = match code.gravity() {
                Gravity::Warns => "warning",
                Gravity::Blocks => "blocker",
                Gravity::Stops => "final",
            };
            format!("`{code}` | {gravity}")
        };
        let mut expected: Vec<_> = Code::ALL.iter().map(row).collect();
        let mut documented: Vec<_> = include_str!("../../docs/findings.md")
            .lines()
            .filter_map(|line| line.strip_prefix("| `"))
            .map(|line| format!("`{}", line.split(" | ").take(2).collect::<Vec<_>>().join(" | ")))
            .collect();
        expected.sort();
        documented.sort();
        assert_eq!(documented, expected);
    }
}
