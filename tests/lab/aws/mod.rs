//! An AWS account on loopback. A front plays what moto lacks, and passes the rest on to it.

pub mod access;
pub mod addons;
mod call;
pub mod capacity;
mod iam;
mod model;
pub(super) mod moto;
pub mod playground;

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use model::Model;

pub use call::{Call, Reply, xml_values};

pub const ACCOUNT: &str = "111122223333";
/// Its id, and its secret.
pub const ACCESS_KEY: [&str; 2] = ["AKIALAB", "lab"];
pub const REGION: &str = "eu-west-1";
pub const CLUSTER: &str = "lab";

/// A stand-in for some of AWS's operations. It may block.
pub trait Service: Any + Send + Sync {
    /// `None` if the call is not one of its own.
    fn answer(&self, account: &Account, call: &Call) -> Option<Reply>;

    /// What it holds, for snapshots, by the names and with the fields that a preview shows.
    fn objects(&self) -> Vec<(String, Value)> {
        Vec::new()
    }
}

/// For a test that wants one call refused.
impl<F: Fn(&Call) -> Option<Reply> + Send + Sync + 'static> Service for F {
    fn answer(&self, _: &Account, call: &Call) -> Option<Reply> {
        self(call)
    }
}

pub struct Account {
    /// What GetCallerIdentity answers.
    pub caller: Mutex<String>,
    /// What DescribeCluster answers.
    pub cluster: Mutex<Value>,
    /// The caller's IAM policy. With none, it may do anything.
    pub policy: Mutex<Option<Value>>,
    /// Each action that the policy has refused, with its resource.
    pub denied: Mutex<Vec<String>>,
    /// Every write that has arrived.
    pub writes: Mutex<Vec<String>>,
    /// Every call that has made something, whoever sent it.
    creations: Mutex<Vec<String>>,
    services: Mutex<Vec<Arc<dyn Service>>>,
    /// Its number within the one moto that all accounts share. No one else sees it.
    moto_id: String,
}

impl Account {
    /// `endpoint` is the address of the cluster's API server.
    pub fn new(endpoint: &str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let cluster = json!({
            "name": CLUSTER,
            "arn": format!("arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{CLUSTER}"),
            "endpoint": endpoint,
            "status": "ACTIVE",
            "version": "1.34",
            "accessConfig": {"authenticationMode": "CONFIG_MAP"},
            "identity": {"oidc": {"issuer": format!("https://oidc.eks.{REGION}.amazonaws.com/id/LAB")}},
        });
        Self {
            caller: format!("arn:aws:sts::{ACCOUNT}:assumed-role/ops/operator").into(),
            cluster: cluster.into(),
            policy: Mutex::default(),
            denied: Mutex::default(),
            writes: Mutex::default(),
            creations: Mutex::default(),
            services: Mutex::default(),
            moto_id: format!("7000{:08}", COUNT.fetch_add(1, Ordering::SeqCst)),
        }
    }

    /// The newest service is asked first.
    pub fn add<S: Service>(&self, service: S) -> Arc<S> {
        let service = Arc::new(service);
        self.services.lock().unwrap().insert(0, service.clone());
        service
    }

    /// The service of this type that was added last.
    pub fn service<S: Service>(&self) -> Option<Arc<S>> {
        let services = self.services.lock().unwrap().clone();
        services
            .into_iter()
            .find_map(|service| (service as Arc<dyn Any + Send + Sync>).downcast().ok())
    }

    pub fn objects(&self) -> Vec<(String, Value)> {
        let services = self.services.lock().unwrap().clone();
        services.iter().flat_map(|service| service.objects()).collect()
    }

    /// A line for each thing that was ever made here, instances included, even if it is gone.
    pub fn made(&self) -> Vec<String> {
        let launches = self.service::<capacity::Capacity>().map_or(0, |it| {
            let cloud = it.lock();
            cloud.launches - cloud.withdrawn
        });
        [self.creations.lock().unwrap().clone(), vec!["an instance".to_owned(); launches]].concat()
    }

    fn noting(&self, call: &Call, reply: Reply) -> Reply {
        if call.is_creation() && reply.status == 200 {
            self.creations.lock().unwrap().push(call.to_string());
        }
        reply
    }

    /// The variables that send an SDK to `url`, and nowhere else.
    pub fn environment(url: &str) -> [(&'static str, &str); 5] {
        [
            ("AWS_ENDPOINT_URL", url),
            ("AWS_REGION", REGION),
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY[0]),
            ("AWS_SECRET_ACCESS_KEY", ACCESS_KEY[1]),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]
    }

    /// Blocks, so it is not for the runtime's own threads.
    pub fn answer(&self, call: &Call) -> Reply {
        if call.is_write() {
            self.writes.lock().unwrap().push(call.to_string());
        }
        if let Some(refusal) = self.refusal(call) {
            return refusal;
        }
        let is_repeat = self.service::<access::Access>().is_some_and(|it| it.has_policy_of(call));
        let services = self.services.lock().unwrap().clone();
        let answer = services.iter().find_map(|service| service.answer(self, call));
        let answer = answer.or_else(|| self.basics(call));
        let answer = answer.unwrap_or_else(|| moto::pass(&self.moto_id, call));
        if is_repeat { answer } else { self.noting(call, answer) }
    }

    /// Refuses what AWS's model of the API, or the caller's policy, does not allow.
    fn refusal(&self, call: &Call) -> Option<Reply> {
        // A real controller has a role of its own, and an SDK that was made from the model.
        let agent = call.head.headers.get("user-agent").and_then(|it| it.to_str().ok());
        if agent.is_some_and(|agent| agent.contains("aws-sdk-go")) {
            return None;
        }
        let model = Model::of(&call.service);
        let Some(operation) = model.operation(call) else {
            return Some(call.refuse(400, "UnknownOperationException", &call.to_string()));
        };
        if let Err(fault) = model.check_request(&operation, call) {
            return Some(call.refuse(400, "ValidationException", &fault));
        }
        let policy = self.policy.lock().unwrap().clone()?;
        let need =
            iam::needs(self, &operation, call).into_iter().find(|need| !need.is_met_by(&policy))?;
        let what = format!("{} on resource: {}", need.action, need.resource);
        let message =
            format!("User: {} is not authorized to perform: {what}", self.caller.lock().unwrap());
        self.denied.lock().unwrap().push(what);
        Some(call.refuse(
            403,
            if call.service == "ec2" { "UnauthorizedOperation" } else { "AccessDeniedException" },
            &message,
        ))
    }

    fn basics(&self, call: &Call) -> Option<Reply> {
        Some(match call.route("eks")[..] {
            ["GET", "clusters", CLUSTER] => {
                Reply::json(&json!({"cluster": *self.cluster.lock().unwrap()}))
            }
            ["GET", "clusters", name] => call.refuse(
                404,
                "ResourceNotFoundException",
                &format!("No cluster found for name: {name}."),
            ),
            _ if call.action() == "SimulatePrincipalPolicy" => {
                iam::simulate(self.policy.lock().unwrap().as_ref(), call)
            }
            _ if call.action() == "GetCallerIdentity" => call.result(&format!(
                "<Arn>{}</Arn><Account>{ACCOUNT}</Account>",
                self.caller.lock().unwrap()
            )),
            _ => return None,
        })
    }

    /// Calls one of moto's query services (iam, ec2, elasticloadbalancing) directly.
    pub fn try_moto(
        &self,
        service: &str,
        action: &str,
        fields: &[(&str, &str)],
    ) -> Result<String, String> {
        let call = Call::query(service, action, fields);
        let reply = self.noting(&call, moto::pass(&self.moto_id, &call));
        if reply.status == 200 { Ok(reply.body) } else { Err(reply.body) }
    }

    #[track_caller]
    pub fn moto(&self, service: &str, action: &str, fields: &[(&str, &str)]) -> String {
        self.try_moto(service, action, fields).unwrap()
    }
}
