//! `lab PROGRAM [ARG]...` runs a program with `KUBECONFIG` set to a lab cluster that ends with it.
//! With `--aws` first, it gets an AWS account too, in which that cluster is called `lab`.
//! With `--bucket` before all, `LAB_STATE` is a prefix on SeaweedFS.
//! With `--bare` it gets the control plane alone. With `--flux`, Flux runs beside Argo CD.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "the lab is test code")]
#![allow(dead_code, unused_imports, reason = "the tests use more of the lab than the demo does")]

#[path = "mod.rs"]
mod lab;

use std::process::{Command, ExitCode};

use lab::Cluster;
use lab::aws::Account;
use lab::aws::playground::Playground;
use lab::bucket::{Bucket, Server};
use lab::gitops::Tool;

fn main() -> ExitCode {
    let mut args = std::env::args_os().skip(1).peekable();
    let has_bucket = args.next_if(|first| first == "--bucket").is_some();
    let has_aws = args.next_if(|first| first == "--aws").is_some();
    let is_bare = !has_aws && args.next_if(|first| first == "--bare").is_some();
    let has_flux = !has_aws && !is_bare && args.next_if(|first| first == "--flux").is_some();
    let Some(program) = args.next() else {
        eprintln!("usage: lab [--bucket] [--aws | --bare | --flux] PROGRAM [ARG]...");
        return ExitCode::FAILURE;
    };
    let mut program = Command::new(program);
    program.args(args);
    if has_bucket {
        let bucket = Bucket::on(Server::Seaweed);
        program
            .envs(Account::environment(&bucket.endpoint))
            .env("AWS_ENDPOINT_URL_S3", &bucket.endpoint);
        program.env("LAB_STATE", bucket.url());
    }
    if is_bare {
        return run(&mut program, &Cluster::without_nodes());
    }
    let stage =
        lab::demo::Stage::on(if has_aws { Cluster::awaiting_nodes() } else { Cluster::start() });
    let _flux = has_flux.then(|| {
        let namespace = serde_json::json!({"metadata": {"name": "flux-system"}});
        stage.cluster.admin.must("POST", "/api/v1/namespaces", &namespace);
        Tool::Flux.install(&stage.cluster, "flux-system");
        Tool::Flux.start(&stage.cluster, "flux-system")
    });
    let playground = has_aws.then(|| Playground::beside(&stage.cluster));
    playground.iter().for_each(|playground| playground.admit(&mut program));
    run(stage.admit(&mut program), &stage.cluster)
}

fn run(program: &mut Command, cluster: &Cluster) -> ExitCode {
    let status =
        program.env("KUBECONFIG", &cluster.kubeconfig).env("LAB", &cluster.folder).status();
    // Proof that the cluster lasted as long as the program did.
    let lasted = cluster.admin.get("/version").is_some();
    if status.unwrap().success() && lasted { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
