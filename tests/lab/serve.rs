//! `lab PROGRAM [ARG]...` runs a program with `KUBECONFIG` set to a lab cluster that ends with it.
//! With `--aws` first, it gets an AWS account too, in which that cluster is called `lab`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "the lab is test code")]
#![allow(dead_code, unused_imports, reason = "the tests use more of the lab than the demo does")]

#[path = "mod.rs"]
mod lab;
mod playground;

use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let mut args = std::env::args_os().skip(1).peekable();
    let has_aws = args.next_if(|first| first == "--aws").is_some();
    let Some(program) = args.next() else {
        eprintln!("usage: lab [--aws] PROGRAM [ARG]...");
        return ExitCode::FAILURE;
    };
    let stage = lab::demo::Stage::set();
    let playground = has_aws.then(|| playground::Playground::beside(&stage.cluster));
    let mut program = Command::new(program);
    playground.iter().for_each(|playground| playground.admit(&mut program));
    let status = stage.admit(program.args(args)).status();
    // Proof that the cluster lasted as long as the program did.
    let lasted = stage.cluster.admin.get("/version").is_some();
    if status.unwrap().success() && lasted { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
