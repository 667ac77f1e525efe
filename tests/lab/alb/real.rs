//! Starts and stops the real controller as its Deployment says, and gives it a way to moto.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;

use http_body_util::BodyExt;
use tokio::task::JoinHandle;

use super::{CLASS_PARAMS, Circumstances, flags_if_ready, repeat};
use crate::lab::aws::{Account, Call, REGION, xml_values};
use crate::lab::crds::Crd;
use crate::lab::tether::Tether;
use crate::lab::{Cluster, assert_loopback_only, free_ports, http};

const BINDINGS: Crd = Crd {
    kind: "TargetGroupBinding",
    plural: "targetgroupbindings",
    namespaced: true,
    has_status: true,
    ..CLASS_PARAMS
};

/// The lab has no instances to be targets, and none of the services that guard a load balancer.
const FLAGS: &str =
    "--enable-leader-election=false --metrics-bind-addr=0 --health-probe-bind-addr=0
    --enable-shield=false --enable-waf=false --enable-wafv2=false --default-target-type=ip
    --feature-gates=EnableServiceController=false
    --webhook-cert-dir=. --webhook-cert-file=tls.crt --webhook-key-file=tls.key";

struct Supervisor {
    program: PathBuf,
    /// The flags that the lab adds to those of the Deployment.
    own_flags: String,
    aws: (String, JoinHandle<()>),
    circumstances: Arc<Circumstances>,
    processes: Tether,
    /// The Deployment's flags, and the id of the process that has them.
    running: Option<(Vec<String>, u32)>,
}

pub fn start(
    program: PathBuf,
    cluster: &Cluster,
    account: &Arc<Account>,
    deployment: String,
) -> Sender<()> {
    assert_loopback_only("the controller's webhook");
    assert!(program.is_absolute() && program.is_file(), "LAB_ALB must be a program's full path");
    CLASS_PARAMS.install(cluster);
    BINDINGS.install(cluster);
    let processes = Tether::new();
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(processes.folder.join("tls.crt"), issued.cert.pem()).unwrap();
    std::fs::write(processes.folder.join("tls.key"), issued.signing_key.serialize_pem()).unwrap();
    let circumstances = account.add(Circumstances::default());
    let mut supervisor = Supervisor {
        program,
        own_flags: format!(
            "{FLAGS} --aws-region={REGION} --aws-vpc-id={} --kubeconfig={}",
            offer_subnets(account),
            cluster.kubeconfig.display()
        ),
        aws: serve_aws(account.clone(), circumstances.clone()),
        circumstances,
        processes,
        running: None,
    };
    let client = cluster.admin.clone();
    repeat(move || supervisor.follow(flags_if_ready(&client, &deployment)))
}

impl Supervisor {
    fn follow(&mut self, wanted: Option<Vec<String>>) {
        if let Some((_, id)) = self.running.take_if(|(flags, _)| Some(&*flags) != wanted.as_ref()) {
            self.processes.kill(id);
        }
        self.circumstances.has_process.store(wanted.is_some(), Ordering::SeqCst);
        if let Some(flags) = wanted.filter(|_| self.running.is_none()) {
            let [port] = free_ports();
            let all = format!("{} --webhook-bind-port={port} {}", self.own_flags, flags.join(" "));
            let env = Account::environment(&self.aws.0).map(|(name, it)| (name, it.to_owned()));
            self.processes.spawn_with(&self.program, &all, &env);
            self.running = Some((flags, self.processes.newest()));
        }
        let log = self.processes.log(&self.program.file_name().unwrap().to_string_lossy());
        *self.circumstances.log.lock().unwrap() = std::fs::read_to_string(log).unwrap_or_default();
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.aws.1.abort();
    }
}

/// Tags the subnets of moto's default VPC for load balancers of both schemes, and returns the VPC.
fn offer_subnets(account: &Account) -> String {
    let subnets = account.moto("ec2", "DescribeSubnets", &[]);
    for subnet in xml_values(&subnets, "subnetId") {
        let fields = [
            ("ResourceId.1", &*subnet),
            ("Tag.1.Key", "kubernetes.io/role/elb"),
            ("Tag.1.Value", "1"),
            ("Tag.2.Key", "kubernetes.io/role/internal-elb"),
            ("Tag.2.Value", "1"),
        ];
        account.moto("ec2", "CreateTags", &fields);
    }
    xml_values(&subnets, "vpcId").remove(0)
}

/// The controller has an address of its own for AWS, so that its calls never count as `migrate`'s.
fn serve_aws(account: Arc<Account>, circumstances: Arc<Circumstances>) -> (String, JoinHandle<()>) {
    http::serve(move |request| {
        let (account, circumstances) = (account.clone(), circumstances.clone());
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map_err(|cause| cause.to_string())?.to_bytes();
            // Go writes a space in a form as a plus.
            let form = String::from_utf8_lossy(&body).replace('+', "%20");
            let call = Call::read(&head, form.as_bytes()).ok_or("it is not signed")?;
            let answer = tokio::task::spawn_blocking(move || {
                let fields = call.fields.iter().map(|(name, it)| (name.as_str(), it.as_str()));
                let fields = fields.filter(|(name, _)| !["Action", "Version"].contains(name));
                circumstances.call(&account, &call.service, call.action(), &Vec::from_iter(fields))
            });
            Ok(match answer.await.map_err(|cause| cause.to_string())? {
                Ok(xml) => http::reply(200, "text/xml", xml.as_bytes()),
                Err(xml) => http::reply(400, "text/xml", xml.as_bytes()),
            })
        }
    })
}
