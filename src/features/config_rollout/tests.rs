//! What keeps a `configRollout` from starting.

use crate::engine::testing::Harness;
use crate::features::REGISTRY;

fn app(container: &str) -> Harness {
    Harness::new(REGISTRY, &format!("- {{kind: ConfigMap, metadata: {{name: app}}, data: {{level: old}}}}
- {{kind: Deployment, metadata: {{name: app}}, spec: {{replicas: 2, template: {{spec: {{containers: [{{name: app, {container}}}]}}}}}}}}"))
}

fn roll(fields: &str) -> String {
    format!("- {{id: roll, configRollout: {{namespace: app, {fields}}}}}")
}

#[tokio::test]
async fn what_new_pods_could_not_start_without_blocks() {
    let app = app(
        "env: [{name: K, valueFrom: {configMapKeyRef: {name: app, key: nope}}}], envFrom: [{secretRef: {name: gone}}]",
    );
    let found = async |fields| app.findings(&roll(fields)).await.says("blocker[");
    found("workloads: [deployment/app]")
        .await
        .says("blocker[config.key-missing]")
        .says("blocker[object.missing]")
        .says("secret/app/gone");
    found("workloads: [deployment/typo, configmap/app]")
        .await
        .says("deployment/app/typo")
        .says("only Deployments");
    found("selector: a=b").await.says("own labels");
}

#[test]
fn mistakes_in_the_step_are_caught_offline() {
    for (fields, words) in [
        ("workloads: []", "exactly one of"),
        ("workloads: [app]", "`deployment/NAME`"),
        ("selector: a=b, baseline: true, restart: true", "give one of them"),
        ("selector: a=b, annotation: 'a b'", "not an annotation key"),
        ("selector: a=b, atOnce: 0", "nonzero"),
    ] {
        app("").mistake(&roll(fields)).says(words);
    }
}
