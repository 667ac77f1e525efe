//! Starts the control plane.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};

use super::tether::Tether;
use super::{Client, eventually, kubelet, tool};

/// How many users there are besides the administrator. Each test is one of them.
const USERS: usize = 10_000;

/// Logs every write of those users as it arrives, whether or not it succeeds.
const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
  - {level: Metadata, userGroups: [audited], verbs: [create, update, patch, delete, deletecollection]}
  - {level: None}
";

pub struct Cluster {
    pub admin: Client,
    pub kubeconfig: PathBuf,
    pub folder: PathBuf,
    /// Its address.
    pub etcd: String,
    kubelet: Option<kubelet::Kubelet>,
    processes: Mutex<Tether>,
    /// The API server's flags, and the process id of the first.
    api_server: (String, u32),
    /// What signs the certificates of clients.
    authority: Issuer<'static, KeyPair>,
}

impl Cluster {
    /// With two nodes that a stand-in plays.
    pub fn start() -> Self {
        let cluster = Self::awaiting_nodes();
        for name in ["node-1", "node-2"] {
            kubelet::register(&cluster.admin, json!({"metadata": {"name": name}}));
        }
        cluster
    }

    /// With no nodes yet, and a stand-in for the kubelets of those that are registered later.
    pub fn awaiting_nodes() -> Self {
        let mut cluster = Self::without_nodes();
        cluster.kubelet = Some(kubelet::Kubelet::start(&cluster.admin));
        cluster
    }

    /// A client certificate and its key, in PEM.
    pub fn certify(&self, user: &str) -> (String, String) {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, user);
        (params.signed_by(&key, &self.authority).unwrap().pem(), key.serialize_pem())
    }

    /// Starts a program in the cluster's folder, to end with the cluster.
    pub fn spawn(&mut self, program: &Path, flags: &str) {
        self.processes.get_mut().unwrap().spawn(program, flags);
    }

    /// Kills the API server, and starts it again after `outage`. It can be done once.
    pub fn restart_api_server(&self, outage: impl FnOnce()) {
        let (mut processes, (flags, id)) = (self.processes.lock().unwrap(), &self.api_server);
        processes.kill(*id);
        outage();
        eventually(|| {
            // Until it is taken again, the port may be lent to someone's outgoing connection.
            processes.spawn(&tool("cluster", "kube-apiserver"), flags);
            let is_ready = eventually(|| match self.admin.send("GET", "/readyz", &Value::Null) {
                (200, _) => Ok(true),
                _ if processes.has_lost_a_process() => Ok(false),
                (status, _) => Err(format!("/readyz answers {status}")),
            });
            is_ready.then_some(()).ok_or_else(|| {
                let failed = processes.newest();
                processes.kill(failed);
                std::fs::read_to_string(processes.log("kube-apiserver")).unwrap()
            })
        });
    }

    pub fn without_nodes() -> Self {
        // Another process can take a port between its choice and its use.
        let mut failure = String::new();
        for _ in 0..3 {
            match Self::try_start() {
                Ok(cluster) => return cluster,
                Err(log) => failure = log,
            }
        }
        panic!("the control plane did not start:\n{failure}");
    }

    fn try_start() -> Result<Self, String> {
        let mut processes = Tether::new();
        let folder = processes.folder.clone();
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [etcd, peer, api] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let token = uuid::Uuid::new_v4().to_string();
        let users: String =
            (0..USERS).map(|n| format!("{token}-w{n:04},w{n:04},w{n:04},audited\n")).collect();
        let key = KeyPair::generate().unwrap();
        let kubeconfig = folder.join("kubeconfig");
        let (mut params, signer) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        for (file, text) in [
            ("tokens.csv", format!("{token},admin,admin,system:masters\n{users}")),
            ("accounts.key", key.serialize_pem()),
            ("accounts.pub", key.public_key_pem()),
            ("clients.crt", params.self_signed(&signer).unwrap().pem()),
            ("audit.yaml", AUDIT_POLICY.to_owned()),
            ("kubeconfig", config(api, &token, &folder.join("certs/apiserver.crt")).to_string()),
        ] {
            std::fs::write(folder.join(file), text).unwrap();
        }
        processes.spawn(&tool("cluster", "etcd"), &format!(
            "--data-dir=etcd --listen-client-urls=http://127.0.0.1:{etcd} --advertise-client-urls=http://127.0.0.1:{etcd}
             --listen-peer-urls=http://127.0.0.1:{peer} --initial-advertise-peer-urls=http://127.0.0.1:{peer}
             --initial-cluster=default=http://127.0.0.1:{peer} --unsafe-no-fsync"
        ));
        // Service addresses are on loopback too, so a webhook can never lead off the machine.
        let flags = format!(
            "--etcd-servers=http://127.0.0.1:{etcd} --secure-port={api} --bind-address=127.0.0.1
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=127.96.0.0/16
             --cert-dir=certs --client-ca-file=clients.crt --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged
             --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key
             --service-account-issuer=https://lab.test --audit-policy-file=audit.yaml --audit-log-path=audit.log
             --audit-log-maxsize=10000 --kubelet-preferred-address-types=InternalIP"
        );
        processes.spawn(&tool("cluster", "kube-apiserver"), &flags);
        let api_server = (flags, processes.newest());
        let admin = eventually(|| {
            let ready = Client::connect(&kubeconfig, None)
                .filter(|client| client.send("GET", "/readyz", &Value::Null).0 == 200);
            let log = |program| std::fs::read_to_string(processes.log(program)).unwrap_or_default();
            let logs = log("etcd") + &log("kube-apiserver");
            match ready {
                Some(client) => Ok(Ok(client)),
                None if processes.has_lost_a_process() => Ok(Err(logs)),
                None => Err(logs),
            }
        })?;
        let (processes, etcd) = (processes.into(), format!("http://127.0.0.1:{etcd}"));
        let mut cluster = Self {
            admin,
            kubeconfig,
            folder,
            etcd,
            kubelet: None,
            processes,
            api_server,
            authority: Issuer::new(params, signer),
        };
        let common = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=1000";
        cluster.spawn(&tool("cluster", "kube-scheduler"), common);
        // The TTL controller would annotate every Node anew once all tests' Nodes number over 100.
        cluster.spawn(
            &tool("cluster", "kube-controller-manager"),
            &format!(
                "{common} --controllers=*,-node-lifecycle-controller,-ttl-controller
             --root-ca-file=certs/apiserver.crt --service-account-private-key-file=accounts.key"
            ),
        );
        eventually(|| {
            cluster
                .admin
                .get("/api/v1/namespaces/default/serviceaccounts/default")
                .ok_or("no controllers yet".to_owned())
        });
        Ok(cluster)
    }
}

fn config(port: u16, token: &str, authority: &Path) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "clusters": [{"name": "lab", "cluster": {"server": format!("https://127.0.0.1:{port}"), "certificate-authority": authority}}],
        "users": [{"name": "admin", "user": {"token": token}}],
    })
}
