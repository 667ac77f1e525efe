//! A namespace whose deletion hangs on an API that has nothing to do with it.

use super::*;
use crate::common::private_cluster;
use crate::common::proxy::Fate;
use crate::lab::Cluster;

const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const RETIRED: &str = "/api/v1/namespaces/NS-retired";

/// Breaks discovery until it is dropped, so that a failure here fails no other test.
struct DeadApi(Arc<Cluster>);

impl DeadApi {
    fn add(world: &World) -> Self {
        let spec = json!({"group": "gone.test", "version": "v1", "service": {"name": "none", "namespace": "NS"},
            "insecureSkipTLSVerify": true, "groupPriorityMinimum": 100, "versionPriority": 1});
        world.send(
            "POST",
            API_SERVICES,
            &json!({"metadata": {"name": "v1.gone.test"}, "spec": spec}),
        );
        Self(world.cluster.clone())
    }
}

impl Drop for DeadApi {
    fn drop(&mut self) {
        self.0.admin.send("DELETE", &format!("{API_SERVICES}/v1.gone.test"), &Value::Null);
    }
}

#[test]
fn a_dead_api_that_holds_a_namespace_is_named_and_no_finalizer_is_cleared() {
    let cluster = private_cluster();
    let world = World::on(&cluster);
    world.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": "NS-retired"}}));
    world.send("POST", &format!("{RETIRED}/configmaps"), &json!({"metadata": {"name": "old"}}));
    let dead = DeadApi::add(&world);
    let step = "- {id: down, delete: {resource: ns, name: NS-retired}}";
    world.plan(step);
    eventually(|| {
        let text = world.preview().text();
        text.contains("gone.test/v1").then_some(()).ok_or(text)
    });

    world.proxy.once(|seen| seen.writes("-retired"), || Fate::KillAfter);
    assert_eq!(apply_with_consent(&world).code, None);
    eventually(|| {
        let status = world.get(RETIRED)["status"].to_string();
        (status.contains("gone.test/v1") && status.contains("ContentRemoved"))
            .then_some(())
            .ok_or(status)
    });
    world.plan(&step.replace("id: down", "id: down, timeout: 1s"));
    world.without_changes(|| {
        apply_with_consent(&world).exits(1).says("held by").says("gone.test/v1")
    });
    assert_eq!(world.get(RETIRED)["spec"]["finalizers"], json!(["kubernetes"]));
    let scan = world.migrate("scan -n NS-retired").exits(0);
    scan.says("warning[namespace.stuck]").says("gone.test/v1").says("kubectl get apiservices");

    drop(dead);
    apply_with_consent(world.plan(step)).exits(0);
    assert_eq!(world.find(RETIRED), None);
}
