//! Problems that the demo's cluster does not have.

use serde_json::{Value, json};

use super::{add_deployment, let_a_second_begin, problems, scan};
use crate::common::proxy::Fate;
use crate::common::{World, config_map, workload};

#[test]
fn a_guess_is_called_one_and_no_secret_is_read_or_shown() {
    let world = World::new();
    let secret = |value: &str| {
        format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: db}}, stringData: {{pw: {value}}}}}"
        )
    };
    world.by_hand(&secret("marker-one"));
    let reading = |container: Value, volumes: Value| json!({"spec": {"template": {"spec": {"containers": [container], "volumes": volumes}}}});
    let by_variable = json!({"name": "main", "image": "app:1", "envFrom": [{"secretRef": {"name": "db"}}], "env": [{"name": "X", "value": "marker-env"}]});
    let volumes = json!([{"name": "db", "secret": {"secretName": "db"}}]);
    add_deployment(&world, "env", "", "kubectl", &reading(by_variable, Value::Null));
    add_deployment(
        &world,
        "files",
        "",
        "kubectl",
        &reading(json!({"name": "main", "image": "app:1"}), volumes),
    );
    world.settle();
    let_a_second_begin();
    world.kubectl(&["label", "secret/db", "team=db"]);
    assert_eq!(problems(&scan(&world, "-n NS")), [""; 0], "a label is no setting");

    world.by_hand(&secret("marker-two"));
    assert_eq!(
        problems(&scan(&world, "-n NS")),
        ["config.maybe-stale deployment/NS/files", "config.stale deployment/NS/env"]
    );
    for flags in ["-vv", "-vv -o json"] {
        (world.migrate(&format!("scan -n NS --draft drafts {flags}")).exits(0))
            .says("this is a guess, as they have it as files")
            .never_says("marker")
            .never_says("bWFya2Vy");
    }

    world.migrate("apply drafts/roll-config.yaml --yes").exits(0);
    assert_eq!(
        problems(&scan(world.settle(), "-n NS")),
        ["config.maybe-stale deployment/NS/files"]
    );
    world.migrate("scan -n NS --detailed-exitcode").exits(0).says("and 1 suspicion");
    world.send("DELETE", "secrets/db", &Value::Null);
    assert_eq!(problems(&scan(&world, "-n NS")), ["object.missing secret/NS/db"]);
}

#[test]
fn a_budget_for_one_pod_of_several_is_judged_by_that_pod() {
    let world = World::new();
    let budget = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: primary}, \
        spec: {minAvailable: 1, selector: {matchLabels: {statefulset.kubernetes.io/pod-name: db-1}}}}";
    world.by_hand(
        &[&config_map("db", "{}"), &workload("StatefulSet", "db", "db:1"), budget].join("\n---\n"),
    );
    world.kubectl(&["wait", "--for=jsonpath={.status.currentHealthy}=1", "pdb/primary"]);
    assert_eq!(
        problems(&scan(&world, "-n NS")),
        ["drain.budget-never poddisruptionbudget/NS/primary"]
    );
    world.kubectl(&["delete", "pdb,statefulset", "--all"]);
}

#[test]
fn a_first_install_that_failed_is_not_to_be_uninstalled() {
    let world = World::new();
    world.write("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
    world.write(
        "chart/templates/all.yaml",
        "{apiVersion: v1, kind: Service, metadata: {name: no-ports}}",
    );
    world.helm("install app ./chart").exits(1);
    (world.migrate("scan -n NS").exits(0))
        .says("revision 1 has been failed for")
        .says("try again with `helm upgrade`");
}

#[test]
fn an_aws_auth_that_does_not_parse_and_one_in_the_wrong_place_are_reported() {
    let world = World::new();
    world.send("POST", "configmaps", &json!({"metadata": {"name": "aws-auth"}}));
    assert_eq!(problems(&scan(&world, "-n NS")), ["awsauth.misplaced configmap/NS/aws-auth"]);
    world.send("DELETE", "configmaps/aws-auth", &Value::Null);
    let broken = json!({"kind": "ConfigMap", "metadata": {"name": "aws-auth"}, "data": {"mapRoles": "- a: b\n c: d"}});
    let broken = &*broken.to_string().leak();
    world.proxy.rule(move |seen| {
        if seen.url.contains("/aws-auth") { Fate::Reply(200, broken) } else { Fate::Pass }
    });
    world
        .migrate("scan -n kube-system")
        .exits(0)
        .says("warning[awsauth.unreadable]")
        .says("line 2 of mapRoles");
}

#[test]
fn an_ingress_that_another_finalizer_holds_names_it() {
    let world = World::new();
    let ingresses = "/apis/networking.k8s.io/v1/namespaces/NS/ingresses";
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let metadata = json!({"name": "web", "finalizers": ["example.test/audit"]});
    world.send(
        "POST",
        ingresses,
        &json!({"metadata": metadata, "spec": {"defaultBackend": backend}}),
    );
    world.send("DELETE", &format!("{ingresses}/web"), &Value::Null);
    assert_eq!(problems(&scan(&world, "-n NS")), [""; 0], "its controller may be at work");

    let mut list = world.get(ingresses);
    list["items"][0]["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z".into();
    let list = &*list.to_string().leak();
    world.proxy.rule(move |seen| {
        if seen.url.contains("/ingresses") { Fate::Reply(200, list) } else { Fate::Pass }
    });
    world
        .migrate("scan -n NS")
        .exits(0)
        .says("held by example.test/audit")
        .never_says("load balancer in AWS");
}
