//! The ports of its node that a pod takes.

use k8s_openapi::api::core::v1::{ContainerPort, PodSpec};

#[derive(Default)]
pub struct HostPorts(Vec<ContainerPort>);

impl HostPorts {
    pub fn of(spec: &PodSpec) -> Self {
        let sidecars = spec.init_containers.iter().flatten();
        let sidecars = sidecars.filter(|it| it.restart_policy.as_deref() == Some("Always"));
        let ports = spec.containers.iter().chain(sidecars).flat_map(|it| it.ports.iter().flatten());
        Self(ports.filter(|port| port.host_port > Some(0)).cloned().collect())
    }

    pub fn add(&mut self, more: &Self) {
        self.0.extend(more.0.iter().cloned());
    }

    /// Finds a port of `wanted` that is taken here.
    pub fn clash(&self, wanted: &Self) -> Option<i32> {
        fn address(port: &ContainerPort) -> Option<&str> {
            port.host_ip.as_deref().filter(|address| !["", "0.0.0.0"].contains(address))
        }
        fn protocol(port: &ContainerPort) -> &str {
            port.protocol.as_deref().unwrap_or("TCP")
        }
        let is_taken = |new: &&ContainerPort| {
            self.0.iter().any(|old| {
                (old.host_port, protocol(old)) == (new.host_port, protocol(new))
                    && address(old).zip(address(new)).is_none_or(|(old, new)| old == new)
            })
        };
        wanted.0.iter().find(is_taken)?.host_port
    }
}
