//! The causes of a stuck delete that lie in the cluster's objects alone.

use crate::engine::testing::Harness;
use crate::features::REGISTRY;

const TEARDOWN: &str = "- {id: down, ingressTeardown: {namespace: app, name: web}}";
const BY_CLASS_NAME: &str = "metadata: {name: web, annotations: {kubernetes.io/ingress.class: null}}, spec: {ingressClassName: alb}";

fn controller(watch: &str) -> String {
    format!("- kind: Deployment
  metadata: {{name: lbc}}
  spec:
    selector: {{matchLabels: {{app: lbc}}}}
    template: {{spec: {{containers: [{{name: c, image: 'eks/aws-load-balancer-controller:v3', args: [--cluster-name=lab, --watch-namespace={watch}]}}]}}}}
  status: {{readyReplicas: 1}}
")
}

/// A ready controller, and Ingresses that share the load balancer of the group `shop`.
fn cluster(ingresses: &[&str]) -> Harness {
    let annotations =
        "{kubernetes.io/ingress.class: alb, alb.ingress.kubernetes.io/group.name: shop}";
    let ingress = |name| {
        format!(
            "- {{kind: Ingress, metadata: {{name: {name}, annotations: {annotations}, finalizers: [group.ingress.k8s.aws/shop]}}}}\n"
        )
    };
    let account = "- {kind: ServiceAccount, metadata: {name: default}}\n";
    Harness::new(
        REGISTRY,
        &(controller("app") + account + &String::from_iter(ingresses.iter().map(ingress))),
    )
}

#[tokio::test]
async fn a_class_that_is_anothers_or_missing() {
    let web = cluster(&["api", "web"]);
    web.findings(TEARDOWN).await.never_says("blocker[");
    web.cluster.put("- {kind: Ingress, metadata: {name: web, annotations: {kubernetes.io/ingress.class: nginx}}}");
    web.findings(TEARDOWN).await.says("blocker[ingress.class-mismatch]").says("`nginx`");
    web.cluster.put(&format!("- {{kind: Ingress, {BY_CLASS_NAME}}}"));
    web.findings(TEARDOWN).await.says("blocker[ingress.class-missing]").says("does not exist");
}

#[tokio::test]
async fn a_namespace_that_is_not_watched() {
    let web = cluster(&["web"]);
    web.cluster.put(&controller("other"));
    web.findings(TEARDOWN).await.says("blocker[ingress.unwatched]").says("--watch-namespace=other");
}

#[tokio::test]
async fn deletion_protection_by_class_parameters() {
    let web = cluster(&["web"]);
    web.cluster.put(&format!("- {{kind: Ingress, {BY_CLASS_NAME}}}
- kind: IngressClass
  metadata: {{name: alb}}
  spec: {{controller: ingress.k8s.aws/alb, parameters: {{apiGroup: elbv2.k8s.aws, kind: IngressClassParams, name: guarded}}}}
- apiVersion: elbv2.k8s.aws/v1beta1
  kind: IngressClassParams
  plural: ingressclassparams
  metadata: {{name: guarded}}
  spec: {{loadBalancerAttributes: [{{key: deletion_protection.enabled, value: 'true'}}]}}"));
    web.findings(TEARDOWN)
        .await
        .says("blocker[ingress.deletion-protection] ingressclassparams/guarded");
}

#[tokio::test]
async fn a_broken_member_of_the_group() {
    let group = cluster(&["api", "web"]);
    let event = |minute: u8, kind: &str, reason: &str| {
        let about = "{namespace: app, name: api, uid: api}";
        group.cluster.put(&format!("- {{kind: Event, metadata: {{name: e{minute}}}, involvedObject: {about}, type: {kind}, reason: {reason}, lastTimestamp: '2026-01-01T00:0{minute}:00Z'}}"));
    };
    event(1, "Warning", "FailedBuildModel");
    group
        .findings(TEARDOWN)
        .await
        .says("blocker[ingress.group-broken]")
        .says("ingress/app/api")
        .says("FailedBuildModel");
    event(2, "Normal", "SuccessfullyReconciled");
    group.findings(TEARDOWN).await.never_says("blocker[");
    group.cluster.put(&format!("- {{kind: Ingress, {}}}", BY_CLASS_NAME.replace("web", "api")));
    group.findings(TEARDOWN).await.says("blocker[ingress.group-broken]").says("does not exist");
}

#[tokio::test]
async fn the_rules_hold_for_steps_of_other_features() {
    let group = cluster(&["api", "web"]);
    let delete = |kind: &str, name: &str| {
        format!("- {{id: {name}, delete: {{resource: {kind}, namespace: app, name: {name}}}}}\n")
    };
    group
        .findings(&delete("deployment", "lbc"))
        .await
        .says("blocker[ingress.stranded] ingress/app/web");
    group
        .findings(&(delete("ingress", "api") + &delete("ingress", "web")))
        .await
        .says("blocker[ingress.teardown-order] group/shop");
}

#[tokio::test]
async fn a_services_delete_is_checked_like_a_teardown() {
    let protected = "{service.beta.kubernetes.io/aws-load-balancer-attributes: deletion_protection.enabled=true}";
    let service = format!(
        "- {{kind: Service, metadata: {{name: web, annotations: {protected}, finalizers: [service.k8s.aws/resources]}}}}"
    );
    let delete = "- {id: a, delete: {resource: service, name: web, namespace: app}}";
    Harness::new(REGISTRY, &service)
        .findings(delete)
        .await
        .says("blocker[ingress.controller-absent] service/app/web")
        .says("blocker[ingress.deletion-protection]");
}
