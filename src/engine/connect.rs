//! Connects to the cluster and its AWS account, and checks that the two belong together.

use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::LocalBoxFuture;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::Environment;
use super::codes::CLUSTER_EKS_MISMATCH;
use crate::clients::Clients;
use crate::clients::aws::{Aws, AwsOptions, EksCluster};
use crate::clients::k8s::{self, Cluster, ConnectOptions, Eks, Endpoint};
use crate::error::{Error, IoContext, Result};
use crate::model::finding::Finding;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Connection {
    pub clients: Clients,
    pub cluster: Cluster,
    pub endpoint: Endpoint,
    pub account_problem: Option<AccountProblem>,
    /// Kubeconfigs made for this run, which other programs read too. They hold no credential.
    pub files: Vec<NamedTempFile>,
}

/// Why `cluster.eks` could not be confirmed as the connected cluster.
pub enum AccountProblem {
    Mismatch(Finding),
    Unreachable(String, Error),
}

type Account = (Aws, EksCluster);

/// How a cluster and its account are found.
pub(super) struct Route<'a> {
    pub connect: &'a ConnectOptions,
    pub aws: &'a AwsOptions,
    pub eks: Option<&'a str>,
    pub in_cluster: bool,
    pub ignores_kubeconfig: bool,
}

pub async fn connect(env: &Environment) -> Result<Connection> {
    let Environment { connect, aws, eks, in_cluster, ignores_kubeconfig, .. } = env;
    let (in_cluster, ignores_kubeconfig) = (*in_cluster, *ignores_kubeconfig);
    let route = Route { connect, aws, eks: eks.as_deref(), in_cluster, ignores_kubeconfig };
    // The AWS SDK's futures are nested too deeply for the compiler to lay them out in their callers.
    let connecting: LocalBoxFuture<'_, _> = Box::pin(connect_by(route));
    connecting.await
}

pub(super) async fn connect_by(route: Route<'_>) -> Result<Connection> {
    let account = match route.eks {
        Some(name) => Some(account(name, route.aws).await),
        None => None,
    };
    let made = match &account {
        _ if route.in_cluster => Some(in_cluster()?),
        Some(found) if route.ignores_kubeconfig || route.connect.lacks_kubeconfig() => {
            Some(from_eks(found.as_ref().map_err(Error::clone)?, route.aws)?)
        }
        None if route.ignores_kubeconfig => {
            return Err(Error::new("with --no-kubeconfig, nothing names the cluster")
                .hint("add `cluster.eks` to the plan, or pass --eks"));
        }
        _ => None,
    };
    let options = match &made {
        Some(file) => ConnectOptions {
            kubeconfig: Some(file.path().into()),
            context: None,
            ..route.connect.clone()
        },
        None => route.connect.clone(),
    };
    let (api, cluster, endpoint) = k8s::connect(&options).await?;
    let clients = Clients { api, aws: None };
    let mut connection = Connection {
        clients,
        cluster,
        endpoint,
        account_problem: None,
        files: Vec::from_iter(made),
    };
    match account.zip(route.eks.map(str::to_owned)) {
        Some((Ok(found), _)) => connection.attach(found),
        Some((Err(error), name)) => {
            connection.account_problem = Some(AccountProblem::Unreachable(name, error))
        }
        None => {}
    }
    Ok(connection)
}

async fn account(name: &str, options: &AwsOptions) -> Result<Account> {
    let aws = Aws::connect(name, options).await?;
    match aws.locate().await {
        Ok(located) => Ok((aws, located)),
        Err(error) if error.is_not_found() => {
            Err(Error::new(format!("there is no EKS cluster `{name}` in {}", aws.region))
                .hint("check `cluster.eks`, the region and the AWS account"))
        }
        Err(error) => Err(error.into()),
    }
}

impl Connection {
    fn attach(&mut self, (aws, located): Account) {
        let Endpoint { context, server, authorities, .. } = &self.endpoint;
        // A tunnel or a pod uses another address for the cluster, but the same CA certificate.
        let pem = located.authority.and_then(|authority| BASE64_STANDARD.decode(authority).ok());
        let pem: String =
            String::from_utf8_lossy(&pem.unwrap_or_default()).split_whitespace().collect();
        let is_same = server.eq_ignore_ascii_case(located.endpoint.trim_end_matches('/'))
            || authorities.iter().any(|authority| pem.contains(&BASE64_STANDARD.encode(authority)));
        if !is_same {
            let cause = format!(
                "it is at {}, but the context `{context}` reaches {server}",
                located.endpoint
            );
            let remedy = "correct `cluster.eks` or the context, or steps would act on two clusters";
            self.account_problem = Some(AccountProblem::Mismatch(Finding::new(
                CLUSTER_EKS_MISMATCH,
                &aws.cluster,
                cause,
                remedy,
            )));
        }
        self.cluster.eks = Some(located.identity);
        self.clients.aws = Some(Rc::new(aws));
    }

    /// Switches to the AWS account that a run acted in, whatever the plan says now.
    pub async fn switch_account(
        &mut self,
        Eks { name, region, arn }: &Eks,
        options: &AwsOptions,
    ) -> Result<()> {
        if self.cluster.eks.as_ref().is_none_or(|known| known.arn != *arn) {
            let found =
                account(name, &AwsOptions { region: Some(region.clone()), ..options.clone() })
                    .await?;
            if found.1.identity.arn != *arn {
                let message = format!(
                    "the run acted on {arn}, but this login reaches {}",
                    found.1.identity.arn
                );
                return Err(Error::new(message).hint("use a --profile of that account"));
            }
            self.attach(found);
        }
        Ok(())
    }
}

/// Writes a kubeconfig that gets tokens from this program. Helm can renew them without the AWS CLI.
fn from_eks((aws, located): &Account, options: &AwsOptions) -> Result<NamedTempFile> {
    let program = std::env::current_exe().doing("find", "this program".as_ref())?;
    let mut args = vec![
        "token".to_owned(),
        format!("--cluster={}", aws.cluster),
        format!("--region={}", aws.region),
    ];
    args.extend(options.profile.iter().map(|profile| format!("--profile={profile}")));
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": program.to_string_lossy(),
        "args": args,
        "interactiveMode": "Never",
    });
    let cluster =
        json!({"server": located.endpoint, "certificate-authority-data": located.authority});
    kubeconfig(&aws.cluster, &cluster, &json!({"exec": exec}))
}

fn in_cluster() -> Result<NamedTempFile> {
    let (Ok(host), Ok(port)) =
        (std::env::var("KUBERNETES_SERVICE_HOST"), std::env::var("KUBERNETES_SERVICE_PORT"))
    else {
        return Err(Error::new("--in-cluster is given, but this is not a pod")
            .hint("leave it out, and use a kubeconfig"));
    };
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let authority = format!("{SERVICE_ACCOUNT}/ca.crt");
    let cluster =
        json!({"server": format!("https://{host}:{port}"), "certificate-authority": authority});
    kubeconfig("in-cluster", &cluster, &json!({"tokenFile": format!("{SERVICE_ACCOUNT}/token")}))
}

fn kubeconfig(name: &str, cluster: &Value, user: &Value) -> Result<NamedTempFile> {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
    });
    temporary(&config)
}

/// Returns the variables that point a command at this cluster. With `files`, it also pins kubectl's
/// context, which comes from the first kubeconfig that sets one.
pub(super) fn command_environment(
    endpoint: &Endpoint,
    files: Option<&mut Vec<NamedTempFile>>,
) -> Result<Vec<(&'static str, String)>> {
    let mut kubeconfig = endpoint.kubeconfig.display().to_string();
    if let Some(files) = files {
        let pin = temporary(
            &json!({"apiVersion": "v1", "kind": "Config", "current-context": endpoint.context}),
        )?;
        kubeconfig = format!("{}:{kubeconfig}", files.push_mut(pin).path().display());
    }
    let own = [("KUBECONFIG", kubeconfig), ("HELM_KUBECONTEXT", endpoint.context.clone())];
    Ok(endpoint.credential_env.iter().cloned().chain(own).collect())
}

fn temporary(config: &Value) -> Result<NamedTempFile> {
    let file = NamedTempFile::new().doing("make a file in", &std::env::temp_dir())?;
    std::fs::write(file.path(), config.to_string()).doing("write", file.path())?;
    Ok(file)
}
