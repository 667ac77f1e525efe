//! A stand-in for Cluster Autoscaler. It writes to Auto Scaling, so EKS learns of it late.

use serde_json::Value;

use super::{Cloud, SLOWNESS};

impl Cloud {
    pub(super) fn autoscale(&mut self) {
        let list = |path: &str| {
            self.client.must("GET", path, &Value::Null)["items"].as_array().unwrap().clone()
        };
        let nodes = list(&format!("/api/v1/nodes?labelSelector=world={}", self.world));
        let pods = list(&format!("/api/v1/namespaces/{}/pods", self.world));
        let is_spent = |id: &str| {
            nodes
                .iter()
                .any(|node| node["metadata"]["name"] == id && node["spec"]["unschedulable"] == true)
                && pods.iter().all(|pod| pod["spec"]["nodeName"] != id)
        };
        let is_stuck = |pod: &Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
        let is_growing = self.groups.values().any(|it| it.count(|it| it.has_booted()) < it.desired);
        let mut needs_room = !is_growing && pods.iter().any(is_stuck);
        for group in self.groups.values_mut() {
            let running = group.count(|_| true);
            let spent = group.instances.iter_mut().find(|it| it.lasts() && is_spent(&it.id));
            if group.failures > 2 * SLOWNESS && running < group.desired {
                // It gives up on the instances that have not come.
                group.desired = running.max(group.min);
            } else if needs_room && group.desired < group.max && group.failures == 0 {
                (group.desired, needs_room) = (group.desired + 1, false);
            } else if let Some(instance) =
                spent.filter(|_| group.nodegroup.is_some() && group.desired > group.min)
            {
                instance.terminate();
                group.desired -= 1;
            }
        }
    }
}
