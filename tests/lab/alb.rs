//! A stand-in for the AWS Load Balancer Controller. It makes and deletes real resources in moto.
//!
//! Like the real one, it works only while its Deployment has a ready pod, keeps its finalizer until
//! AWS is clean, hangs on deletion protection by annotation, and overrides it from elsewhere.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use serde_json::{Value, json};

use super::Client;
use super::aws::{Account, CLUSTER, Call, Reply, Service, xml_values};
use super::crds::Crd;

pub const CLASS_PARAMS: Crd = Crd {
    group: "elbv2.k8s.aws",
    version: "v1beta1",
    kind: "IngressClassParams",
    plural: "ingressclassparams",
    namespaced: false,
    has_status: false,
};

pub const ELB: &str = "elasticloadbalancing";
const NETWORKING: &str = "/apis/networking.k8s.io/v1";
const OWN_FINALIZER: &str = "ingress.k8s.aws/resources";
const GROUP_FINALIZER: &str = "group.ingress.k8s.aws/";

/// What a test can do to the controller's AWS account. It also plays EKS's Pod Identity calls.
#[derive(Default)]
pub struct Circumstances {
    /// Another group's rule names the security group, so it cannot be deleted.
    pub security_group_in_use: AtomicBool,
    pub pod_identity_role: std::sync::Mutex<Option<String>>,
}

impl Service for Circumstances {
    fn answer(&self, _: &Account, call: &Call) -> Option<Reply> {
        let role = self.pod_identity_role.lock().unwrap().clone();
        let association = role.map(|role| json!({"associationId": "a-1", "roleArn": role}));
        Some(Reply::json(&match call.route("eks")[..] {
            ["GET", _, _, "pod-identity-associations"] => {
                json!({"associations": Vec::from_iter(association)})
            }
            ["GET", _, _, "pod-identity-associations", _] => json!({"association": association}),
            _ => return None,
        }))
    }
}

struct Stack {
    balancer: Option<String>,
    address: String,
    security_group: String,
    /// By `namespace/name` of the Ingress.
    target_groups: BTreeMap<String, String>,
}

/// Where a controller runs, and what it serves.
struct Post {
    deployment: String,
    /// How the names of its namespaces begin.
    namespaces: String,
    /// The value of the class annotation that it takes.
    class: String,
}

pub struct Controller {
    client: Client,
    account: Arc<Account>,
    circumstances: Arc<Circumstances>,
    post: Post,
    stacks: BTreeMap<String, Stack>,
    made: usize,
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn key(ingress: &Value) -> String {
    format!("{}/{}", text(&ingress["metadata"]["namespace"]), text(&ingress["metadata"]["name"]))
}

fn finalizer(group: &str) -> Value {
    json!(if group.contains('/') {
        OWN_FINALIZER.to_owned()
    } else {
        format!("{GROUP_FINALIZER}{group}")
    })
}

fn held_for(ingress: &Value) -> Option<String> {
    items(&ingress["metadata"]["finalizers"]).iter().find_map(|name| match text(name) {
        OWN_FINALIZER => Some(key(ingress)),
        name => name.strip_prefix(GROUP_FINALIZER).map(str::to_owned),
    })
}

/// Makes something in moto with the controller's tags.
pub fn create(
    account: &Account,
    action: &str,
    group: &str,
    role: &str,
    fields: &[(&str, &str)],
) -> Option<String> {
    let (service, prefix, mut fields) = match action {
        "CreateSecurityGroup" => (
            "ec2",
            "TagSpecification.1.Tag",
            [fields, &[("TagSpecification.1.ResourceType", "security-group")]].concat(),
        ),
        _ => (ELB, "Tags.member", fields.to_vec()),
    };
    let tags = [
        ("elbv2.k8s.aws/cluster", CLUSTER),
        ("ingress.k8s.aws/stack", group),
        ("ingress.k8s.aws/resource", role),
    ];
    let names = [1, 2, 3].map(|at| ["Key", "Value"].map(|part| format!("{prefix}.{at}.{part}")));
    for ([key_field, value_field], (key, value)) in names.iter().zip(tags) {
        fields.extend([(key_field.as_str(), key), (value_field.as_str(), value)]);
    }
    account.try_moto(service, action, &fields).ok()
}

impl Controller {
    /// For one world, whose `name` is its namespace and its class. It runs until the result is dropped.
    pub fn start(client: &Client, account: &Arc<Account>, name: &str) -> Sender<()> {
        let deployment = format!("{name}/deployments/lbc");
        Self::run(client, account, Post { deployment, namespaces: name.into(), class: name.into() })
    }

    /// As it is usually installed.
    pub fn start_for_all(client: &Client, account: &Arc<Account>) -> Sender<()> {
        let deployment = "kube-system/deployments/aws-load-balancer-controller".into();
        Self::run(
            client,
            account,
            Post { deployment, namespaces: String::new(), class: "alb".into() },
        )
    }

    fn run(client: &Client, account: &Arc<Account>, post: Post) -> Sender<()> {
        let mut controller = Self {
            client: client.clone(),
            account: account.clone(),
            circumstances: account.add(Circumstances::default()),
            post,
            stacks: BTreeMap::new(),
            made: 0,
        };
        let (alive, ended) = channel();
        std::thread::spawn(move || {
            while ended.recv_timeout(Duration::from_millis(150)) == Err(RecvTimeoutError::Timeout) {
                controller.reconcile_all();
            }
        });
        alive
    }

    fn get(&self, url: &str) -> Option<Value> {
        let (status, object) = self.client.send("GET", url, &Value::Null);
        (status == 200).then_some(object)
    }

    fn reconcile_all(&mut self) -> Option<()> {
        let mut ingresses = items(&self.get(&format!("{NETWORKING}/ingresses"))?["items"]).to_vec();
        // Read second, so that it never acts on a change that was made after it was stopped.
        let own = self.get(&format!("/apis/apps/v1/namespaces/{}", self.post.deployment))?;
        (own["spec"]["replicas"] != 0 && own["status"]["readyReplicas"].as_i64() > Some(0))
            .then_some(())?;
        ingresses.retain(|ingress| key(ingress).starts_with(&self.post.namespaces));
        let wanted =
            ingresses.iter().map(|ingress| self.group_of(ingress)).collect::<Option<Vec<_>>>()?;
        let groups: BTreeSet<_> =
            wanted.iter().flatten().cloned().chain(ingresses.iter().filter_map(held_for)).collect();
        for group in &groups {
            let (members, others): (Vec<_>, Vec<_>) = ingresses
                .iter()
                .zip(&wanted)
                .partition(|(_, wanted)| wanted.as_ref() == Some(group));
            let members: Vec<_> = members.into_iter().map(|(ingress, _)| ingress).collect();
            let leaving = others
                .into_iter()
                .map(|(ingress, _)| ingress)
                .filter(|ingress| held_for(ingress).as_ref() == Some(group));
            self.reconcile(group, &members, &leaving.collect::<Vec<_>>());
        }
        Some(())
    }

    /// `None` if its class cannot be loaded, and `Some(None)` if it is in no group.
    fn group_of(&self, ingress: &Value) -> Option<Option<String>> {
        let annotations = &ingress["metadata"]["annotations"];
        let params = match annotations["kubernetes.io/ingress.class"].as_str() {
            _ if ingress["metadata"]["deletionTimestamp"].is_string() => return Some(None),
            Some(class) if class == self.post.class => Value::Null,
            Some(_) => return Some(None),
            None => {
                let class = self.get(&format!(
                    "{NETWORKING}/ingressclasses/{}",
                    text(&ingress["spec"]["ingressClassName"])
                ))?;
                match class["spec"]["parameters"]["name"].as_str() {
                    _ if class["spec"]["controller"] != "ingress.k8s.aws/alb" => return Some(None),
                    Some(name) => {
                        self.get(&format!("/apis/elbv2.k8s.aws/v1beta1/ingressclassparams/{name}"))?
                    }
                    None => Value::Null,
                }
            }
        };
        let named = params["spec"]["group"]["name"]
            .as_str()
            .or(annotations["alb.ingress.kubernetes.io/group.name"].as_str());
        Some(Some(named.map_or_else(|| key(ingress), str::to_owned)))
    }

    fn reconcile(&mut self, group: &str, members: &[&Value], leaving: &[&Value]) -> Option<()> {
        let is_protected = |ingress: &&Value| {
            ingress["metadata"]["annotations"]["alb.ingress.kubernetes.io/load-balancer-attributes"]
                == "deletion_protection.enabled=true"
        };
        (!leaving.iter().any(is_protected)).then_some(())?;
        for member in members {
            self.deploy(group, member)?;
        }
        self.prune(group, members)?;
        for ingress in leaving {
            let mut finalizers = items(&ingress["metadata"]["finalizers"]).to_vec();
            finalizers.retain(|name| *name != finalizer(group));
            self.patch(ingress, "", json!({"metadata": {"finalizers": finalizers}}))?;
        }
        Some(())
    }

    fn deploy(&mut self, group: &str, ingress: &Value) -> Option<()> {
        let finalizers = items(&ingress["metadata"]["finalizers"]);
        if !finalizers.contains(&finalizer(group)) {
            let finalizers = [finalizers, &[finalizer(group)]].concat();
            return self.patch(ingress, "", json!({"metadata": {"finalizers": finalizers}}));
        }
        self.made += 1;
        // moto makes the DNS name from this one, and no two worlds may share an address.
        let (account, name) = (
            &self.account,
            format!("k8s-{}-{}", self.post.class.trim_start_matches('w'), self.made),
        );
        let first = |xml: String, element| xml_values(&xml, element).into_iter().next();
        if !self.stacks.contains_key(group) {
            let subnets =
                xml_values(&account.try_moto("ec2", "DescribeSubnets", &[]).ok()?, "subnetId");
            let security_group = create(
                account,
                "CreateSecurityGroup",
                group,
                "ManagedLBSecurityGroup",
                &[("GroupName", &name), ("GroupDescription", "managed")],
            )?;
            let balancer = create(
                account,
                "CreateLoadBalancer",
                group,
                "LoadBalancer",
                &[("Name", &name), ("Subnets.member.1", subnets.first()?)],
            )?;
            let stack = Stack {
                address: first(balancer.clone(), "DNSName")?,
                balancer: first(balancer, "LoadBalancerArn"),
                security_group: first(security_group, "groupId")?,
                target_groups: BTreeMap::new(),
            };
            self.stacks.insert(group.to_owned(), stack);
        }
        let stack = self.stacks.get_mut(group)?;
        if let Entry::Vacant(slot) = stack.target_groups.entry(key(ingress)) {
            let role = format!("{}-web:80", key(ingress));
            let made = create(
                account,
                "CreateTargetGroup",
                group,
                &role,
                &[("Name", &name), ("TargetType", "lambda")],
            )?;
            slot.insert(first(made, "TargetGroupArn")?);
        }
        let status = json!({"loadBalancer": {"ingress": [{"hostname": stack.address}]}});
        if ingress["status"] != status {
            self.patch(ingress, "/status", json!({"status": status}))?;
        }
        Some(())
    }

    /// Deletes what `members` do not need.
    fn prune(&mut self, group: &str, members: &[&Value]) -> Option<()> {
        let Some(stack) = self.stacks.get_mut(group) else { return Some(()) };
        let elb =
            |action, fields: &[(&str, &str)]| self.account.try_moto(ELB, action, fields).is_ok();
        if let Some(arn) = stack.balancer.clone().filter(|_| members.is_empty()) {
            let off = [
                ("LoadBalancerArn", &*arn),
                ("Attributes.member.1.Key", "deletion_protection.enabled"),
                ("Attributes.member.1.Value", "false"),
            ];
            (elb("ModifyLoadBalancerAttributes", &off) && elb("DeleteLoadBalancer", &off[..1]))
                .then_some(())?;
            stack.balancer = None;
        }
        stack.target_groups.retain(|owner, arn| {
            members.iter().any(|member| key(member) == *owner)
                || self
                    .account
                    .try_moto(ELB, "DeleteTargetGroup", &[("TargetGroupArn", arn)])
                    .is_err()
        });
        if members.is_empty() {
            (!self.circumstances.security_group_in_use.load(Ordering::SeqCst)).then_some(())?;
            self.account
                .try_moto("ec2", "DeleteSecurityGroup", &[("GroupId", &stack.security_group)])
                .ok()?;
            self.stacks.remove(group);
        }
        Some(())
    }

    fn patch(&self, seen: &Value, subresource: &str, mut patch: Value) -> Option<()> {
        patch["metadata"]["resourceVersion"] = seen["metadata"]["resourceVersion"].clone();
        let place = key(seen).replace('/', "/ingresses/");
        let url = format!("{NETWORKING}/namespaces/{place}{subresource}?fieldManager=controller");
        (self.client.send("PATCH", &url, &patch).0 == 200).then_some(())
    }
}
