//! The real controllers: `argocd`, the three of Flux, and a `redis-server`.

use std::net::TcpStream;
use std::path::Path;

use super::{HELM_REPOSITORIES, Running};
use crate::lab::crds::Crd;
use crate::lab::tether::Tether;
use crate::lab::{Cluster, assert_loopback_only, eventually, free_ports, tool};

pub fn argocd(programs: &Path, cluster: &Cluster, namespace: &str) -> Running {
    assert_loopback_only("Argo CD's server of metrics");
    let mut processes = Tether::new();
    let folder = processes.folder.clone();
    let inside = |name: &str| folder.join(name).display().to_string();
    let helm = tool("cluster", "helm");
    let env = [
        (
            "PATH",
            format!("{}:{}:/usr/bin:/bin", helm.parent().unwrap().display(), programs.display()),
        ),
        ("HOME", inside("")),
        ("TMPDIR", inside("")),
        ("KUBECONFIG", cluster.kubeconfig.display().to_string()),
        ("AWS_EC2_METADATA_DISABLED", "true".to_owned()),
        ("ARGOCD_FAKE_IN_CLUSTER", "true".to_owned()),
        ("ARGOCD_GPG_ENABLED", "false".to_owned()),
        ("ARGOCD_ASK_PASS_SOCK", inside("ask-pass")),
        ("ARGOCD_PLUGINSOCKFILEPATH", inside("")),
    ];
    let [redis, repo, metrics, more_metrics] = free_ports();
    // From 3.5 on, it asks for clients' certificates unless this flag is empty.
    let mut help = std::process::Command::new(programs.join("argocd"));
    let help = help.arg("--help").env("ARGOCD_BINARY_NAME", "argocd-repo-server").output().unwrap();
    let has_flag = String::from_utf8_lossy(&help.stdout).contains("--client-ca-path");
    let no_clients = if has_flag { "--client-ca-path=" } else { "" };
    processes.spawn(&programs.join("redis-server"), &format!("--bind 127.0.0.1 --port {redis}"));
    // The one program takes its role from the name that it is called by.
    let mut start = |role: &str, flags: String| {
        std::os::unix::fs::symlink(programs.join("argocd"), inside(role)).unwrap();
        processes.spawn_with(
            &folder.join(role),
            &format!("{flags} --redis 127.0.0.1:{redis}"),
            &env,
        );
    };
    start(
        "argocd-repo-server",
        format!(
            "--address 127.0.0.1 --port {repo} --metrics-address 127.0.0.1 --metrics-port {metrics}   --disable-tls {no_clients}"
        ),
    );
    await_port(redis, &folder.join("redis-server.log"));
    await_port(repo, &folder.join("argocd-repo-server.log"));
    start(
        "argocd-application-controller",
        format!(
            "--namespace {namespace} --repo-server 127.0.0.1:{repo} --repo-server-plaintext --metrics-port {more_metrics}"
        ),
    );
    await_port(more_metrics, &folder.join("argocd-application-controller.log"));
    Box::new(processes)
}

pub fn flux(programs: &Path, cluster: &Cluster, namespace: &str) -> Running {
    for (kind, plural) in [
        ("Bucket", "buckets"),
        ("ExternalArtifact", "externalartifacts"),
        ("HelmChart", "helmcharts"),
        ("OCIRepository", "ocirepositories"),
    ] {
        Crd { kind, plural, ..HELM_REPOSITORIES }.install(cluster);
    }
    let mut processes = Tether::new();
    let folder = processes.folder.display().to_string();
    let env = [
        ("HOME", folder.clone()),
        ("TMPDIR", folder.clone()),
        ("KUBECONFIG", cluster.kubeconfig.display().to_string()),
        ("AWS_EC2_METADATA_DISABLED", "true".to_owned()),
        ("RUNTIME_NAMESPACE", namespace.to_owned()),
    ];
    let common = "--watch-all-namespaces=false --metrics-addr=0 --health-addr=0";
    let [port] = free_ports();
    let storage = format!(
        "--storage-path={folder} --storage-addr=127.0.0.1:{port} --storage-adv-addr=127.0.0.1:{port}"
    );
    processes.spawn_with(&programs.join("source-controller"), &format!("{common} {storage}"), &env);
    processes.spawn_with(&programs.join("helm-controller"), common, &env);
    processes.spawn_with(&programs.join("kustomize-controller"), common, &env);
    await_port(port, &processes.log("source-controller"));
    Box::new(processes)
}

fn await_port(port: u16, log: &Path) {
    let said = |_| std::fs::read_to_string(log).unwrap_or_default();
    eventually(|| TcpStream::connect(("127.0.0.1", port)).map_err(said));
}
