//! What the rules for Kubernetes' own kinds find, and what the general steps point out.

use crate::engine::Reversibility;
use crate::engine::testing::Harness;
use crate::features::REGISTRY;

fn cluster() -> Harness {
    Harness::new(REGISTRY, "
- {kind: ConfigMap, metadata: {name: web}, data: {color: red}}
- {kind: Job, metadata: {name: web}}
- {kind: PersistentVolumeClaim, metadata: {name: web}, spec: {resources: {requests: {storage: 1Gi}}}}
- kind: Deployment
  metadata: {name: web}
  spec: {replicas: 2, template: {metadata: {labels: {app: web}}}}
  status: {conditions: [{type: Available, status: 'True'}]}")
}

fn step(kind: &str, resource: &str, more: &str) -> String {
    format!("- {{id: a, {kind}: {{resource: {resource}, name: web, namespace: app, {more}}}}}\n")
}

#[tokio::test]
async fn a_change_is_judged_by_its_object() {
    for (kind, resource, more, expected) in [
        ("patch", "configmap", "merge: {data: {color: blue}}", "reversible"),
        ("patch", "configmap", "merge: {immutable: true}", "irreversible"),
        (
            "patch",
            "deployment",
            "merge: {spec: {template: {metadata: {labels: {a: b}}}}}",
            "compensable",
        ),
        (
            "patch",
            "persistentvolumeclaim",
            "merge: {spec: {resources: {requests: {storage: 2Gi}}}}",
            "irreversible",
        ),
        ("delete", "configmap", "", "compensable"),
        ("delete", "persistentvolumeclaim", "", "irreversible"),
        ("delete", "job", "", "irreversible"),
    ] {
        let preview = cluster().preview(&step(kind, resource, more)).await;
        let worst = preview.steps[0].actions.iter().map(|action| &action.undo).min();
        assert_eq!(worst.map(Reversibility::name), Some(expected), "{kind} {resource} {more}");
    }
}

#[tokio::test]
async fn replicas_under_an_autoscaler_that_has_not_acted_yet_block() {
    let (web, scale) = (cluster(), step("patch", "deployment", "merge: {spec: {replicas: 3}}"));
    web.findings(&scale).await.never_says("field.reconciled");
    web.cluster.put("- {kind: HorizontalPodAutoscaler, metadata: {name: grow}, spec: {scaleTargetRef: {kind: Deployment, name: web}}}");
    web.findings(&scale).await.says("blocker[field.reconciled] deployment/app/web#spec.replicas: horizontalpodautoscaler/app/grow");
}

#[tokio::test]
async fn steps_that_would_quietly_do_something_else_say_so() {
    for (step, finding, words) in [
        (
            "delete: {resource: clusterrole, selector: a=b, namespace: app}",
            "blocker[",
            "would not be limited to app",
        ),
        ("delete: {resource: configmap, name: typo, namespace: app}", "warning[", "delete.nothing"),
        ("delete: {resource: configmap, name: x}", "blocker[", "object.needs-namespace"),
        (
            "delete: {resource: deploymnets, name: x, namespace: app}",
            "blocker[",
            "did you mean `deployments`?",
        ),
        ("backup: {resources: [configmap], namespace: typo}", "blocker[", "object.missing"),
        ("backup: {resources: [secrets], namespace: app}", "warning[", "backup.empty"),
        (
            "wait: {resource: deployment, name: web, namespace: app, for: condition=Availble}",
            "warning[",
            "did you mean `Available`?",
        ),
    ] {
        let found =
            cluster().findings(&format!("- {{id: a, {step}}}")).await.says(finding).says(words);
        assert_eq!(found.0.lines().count(), 1, "{}", found.0);
    }
}

#[tokio::test]
async fn a_plan_cannot_put_a_webhook_before_its_own_lease() {
    let all = "apiGroups: ['*'], apiVersions: ['*'], operations: ['*']";
    for (fields, resources, blocks) in [
        ("failurePolicy: Fail", "'*'", true),
        ("sideEffects: None", "leases", true),
        ("failurePolicy: Ignore", "'*'", false),
        ("failurePolicy: Fail", "pods", false),
        ("namespaceSelector: {matchLabels: {guarded: 'yes'}}", "'*'", false),
    ] {
        let webhook = format!(
            "{{name: all.example.test, {fields}, rules: [{{{all}, resources: [{resources}]}}]}}"
        );
        let object = format!(
            "{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {{name: all}}, webhooks: [{webhook}]}}"
        );
        let found = cluster()
            .findings(&format!("- {{id: guard, manifest: {{objects: [{object}]}}}}"))
            .await;
        assert_eq!(
            found.0.contains("blocker[plan.locks-itself-out]"),
            blocks,
            "{fields} {resources}"
        );
    }
}
