//! The verdicts on changes that controllers act on, and on their harmless neighbours.

use super::REGISTRY;
use crate::engine::testing::Harness;

const APPLICATION: &str =
    "apiVersion: argoproj.io/v1alpha1, kind: Application, plural: applications";
const RELEASE: &str =
    "apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, plural: helmreleases";
const KUSTOMIZATION: &str =
    "apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, plural: kustomizations";
const NODE_POOL: &str = "apiVersion: karpenter.sh/v1, kind: NodePool, plural: nodepools";
const DELETE: &str = "";

/// Previews a merge patch or a deletion of the object `it`, which has this type and these fields.
async fn verdict(kind: &str, finalizer: &str, fields: &str, patch: &str) -> String {
    let object =
        format!("- {{{kind}, metadata: {{name: it, finalizers: [{finalizer}]}}, {fields}}}");
    let resource = kind.split(", ").find_map(|it| it.strip_prefix("kind: ")).unwrap();
    let is_namespaced =
        !kind.contains("plural") && !["Node", "PersistentVolume"].contains(&resource);
    let place = format!(
        "resource: {resource}, name: it{}",
        if is_namespaced { ", namespace: app" } else { "" }
    );
    let step = match patch {
        DELETE => format!("- {{id: a, delete: {{{place}}}}}"),
        patch => format!("- {{id: a, patch: {{{place}, merge: {patch}}}}}"),
    };
    let preview = Harness::new(REGISTRY, &object).preview(&step).await;
    format!("{:?}", preview.steps[0].actions.iter().map(|action| &action.undo).min().unwrap())
}

#[tokio::test]
async fn what_a_controller_would_destroy_is_irreversible() {
    let cascade = "resources-finalizer.argocd.argoproj.io/background";
    let flux = "finalizers.fluxcd.io";
    let pruning = "spec: {syncPolicy: {automated: {prune: true}}}";
    let other_path = "{spec: {source: {path: b}}}";
    let taint = |effect| format!("{{spec: {{taints: [{{key: k, effect: {effect}}}]}}}}");
    let reclaim = "{spec: {persistentVolumeReclaimPolicy: Delete}}";
    for (kind, finalizer, fields, patch, expected) in [
        (
            APPLICATION,
            cascade,
            "",
            DELETE,
            "Irreversible(\"application/it: its finalizer has Argo CD delete",
        ),
        (APPLICATION, "", "", DELETE, "Compensable"),
        (APPLICATION, "", pruning, other_path, "Argo CD prunes"),
        (APPLICATION, "", "", other_path, "Reversible"),
        (RELEASE, flux, "", DELETE, "Flux uninstalls"),
        (RELEASE, flux, "spec: {suspend: true}", DELETE, "Compensable"),
        (RELEASE, flux, "", "{spec: {releaseName: other}}", "Flux uninstalls"),
        (RELEASE, flux, "", "{spec: {interval: 1m}}", "Reversible"),
        (RELEASE, flux, "", "{spec: {releaseName: it}}", "Reversible"),
        (
            RELEASE,
            flux,
            "spec: {chartRef: {name: a}}",
            "{spec: {chartRef: {name: b}}}",
            "Flux uninstalls",
        ),
        ("kind: Job", "", "", "{spec: {ttlSecondsAfterFinished: 1}}", "with a TTL"),
        (KUSTOMIZATION, flux, "spec: {prune: true}", DELETE, "Flux deletes everything"),
        (KUSTOMIZATION, flux, "spec: {prune: true, deletionPolicy: Orphan}", DELETE, "Compensable"),
        (KUSTOMIZATION, flux, "spec: {prune: true}", "{spec: {path: b}}", "Flux prunes"),
        (NODE_POOL, "", "", "{spec: {template: {spec: {expireAfter: 1h}}}}", "Karpenter replaces"),
        (NODE_POOL, "", "", "{spec: {weight: 1}}", "Reversible"),
        (
            "kind: ConfigMap",
            "example.test/bucket",
            "",
            DELETE,
            "its finalizer example.test/bucket guards",
        ),
        ("kind: ConfigMap", "foregroundDeletion", "", DELETE, "Compensable"),
        (
            "kind: ConfigMap",
            "",
            "",
            "{metadata: {ownerReferences: [{apiVersion: v1, kind: Secret, name: gone, uid: x}]}}",
            "owners do not exist",
        ),
        ("kind: Node", "", "", &taint("NoExecute"), "deleted at once"),
        ("kind: Node", "", "", &taint("NoSchedule"), "Reversible"),
        (
            "kind: PersistentVolume",
            "",
            "status: {phase: Released}",
            reclaim,
            "deletes its data at once",
        ),
        ("kind: PersistentVolume", "", "status: {phase: Bound}", reclaim, "Reversible"),
        (
            "kind: Service",
            "",
            "spec: {type: LoadBalancer}",
            "{metadata: {labels: {a: b}}}",
            "Reversible",
        ),
        ("kind: StatefulSet", "", "spec: {replicas: 2}", "{spec: {replicas: 0}}", "Reversible"),
        (
            "kind: Ingress",
            "ingress.eks.amazonaws.com/resources",
            "",
            "{spec: {ingressClassName: b}}",
            "Auto Mode",
        ),
    ] {
        let found = verdict(kind, finalizer, fields, patch).await;
        assert!(found.contains(expected), "{kind} {fields} {patch}: {found}");
    }
}

#[tokio::test]
async fn claims_and_tokens_are_not_lost_by_a_detour() {
    let cluster = Harness::new(REGISTRY, "
- {kind: StatefulSet, metadata: {name: db}, spec: {replicas: 2, selector: {}, template: {}, volumeClaimTemplates: [{metadata: {name: data}}]}}
- {kind: Pod, metadata: {name: db-1}}
- {kind: PersistentVolumeClaim, metadata: {name: data-db-1}}
- {kind: HorizontalPodAutoscaler, metadata: {name: db}, spec: {minReplicas: 2, maxReplicas: 4, scaleTargetRef: {kind: StatefulSet, name: db}}}
- {kind: Secret, metadata: {name: db, annotations: {kubernetes.io/service-account.name: a}}, type: kubernetes.io/service-account-token}");
    let patch = |id: &str, kind: &str, merge: &str| {
        format!(
            "- {{id: {id}, patch: {{resource: {kind}, name: db, namespace: app, merge: {merge}}}}}\n"
        )
    };
    let scale = patch("a", "statefulset", "{spec: {replicas: 1}}");
    let policy = |id| {
        patch(
            id,
            "statefulset",
            "{spec: {persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}}}",
        )
    };
    let last_loss = async |steps: String| {
        cluster.preview(&steps).await.steps.last().unwrap().actions[0]
            .undo
            .loss()
            .map(str::to_owned)
    };
    let bounds = |spec| policy("a") + &patch("b, needs: [a]", "horizontalpodautoscaler", spec);
    assert!(
        last_loss(scale.clone() + &policy("b, needs: [a]")).await.unwrap().contains("data-db-1")
    );
    assert!(last_loss(bounds("{spec: {minReplicas: 1}}")).await.unwrap().contains("data-db-1"));
    assert_eq!(last_loss(bounds("{spec: {maxReplicas: 3}}")).await, None);
    let repoint =
        patch("a", "secret", "{metadata: {annotations: {kubernetes.io/service-account.name: b}}}");
    assert!(last_loss(repoint).await.unwrap().contains("names another account"));
    cluster.findings(&(scale + &policy("b"))).await.says("blocker[plan.write-conflict]");
}

#[tokio::test]
async fn a_field_that_git_or_an_add_on_keeps_blocks_and_a_new_one_does_not() {
    let owned_by = |manager| {
        format!("managedFields: [{{manager: {manager}, fieldsV1: {{'f:data': {{'f:a': {{}}}}}}}}]")
    };
    for (marks, on_new_field) in [
        (owned_by("argocd-controller"), "warning[gitops.reverted]"),
        ("labels: {kustomize.toolkit.fluxcd.io/name: apps}".to_owned(), "warning[gitops.reverted]"),
        (owned_by("eks"), ""),
    ] {
        let cluster = Harness::new(
            REGISTRY,
            &format!("- {{kind: ConfigMap, metadata: {{name: it, {marks}}}, data: {{a: old}}}}"),
        );
        let set = |key| {
            format!(
                "- {{id: a, patch: {{resource: configmap, name: it, namespace: app, merge: {{data: {{{key}: new}}}}}}}}"
            )
        };
        cluster.findings(&set("a")).await.says("blocker[gitops.reverted]");
        cluster.findings(&set("b")).await.says(on_new_field).never_says("blocker");
    }
}

#[tokio::test]
async fn a_backup_whose_selector_finds_nothing_blocks_on_its_first_run() {
    let step = "- {id: a, backup: {resources: [secrets], selector: app=typo}}";
    Harness::new(REGISTRY, "").findings(step).await.says("blocker[backup.empty]");
}
