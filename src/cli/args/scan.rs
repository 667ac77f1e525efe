//! The flags of `migrate scan`.

use std::path::PathBuf;

use clap::Args;
use clap::builder::FalseyValueParser;

use super::ClusterArgs;
use crate::model::object::Name;

#[derive(Args, Clone)]
#[command(
    mut_arg("lock_namespace", |flag| flag.hide(true)),
    mut_arg("parallelism", |flag| flag.hide(true)),
    mut_arg("context", |flag| flag.help("The kubeconfig context, in place of the current one")),
    mut_arg("eks", |flag| flag.help("The EKS cluster; AWS is called only if this is given")),
    mut_arg("region", |flag| flag.help("The AWS region")),
)]
pub struct ScanArgs {
    /// Only this namespace
    #[arg(short, long, env = "MIGRATE_NAMESPACE", value_name = "NAME")]
    pub namespace: Option<Name>,
    /// Write plans for what is found into this folder
    #[arg(long, value_name = "DIR")]
    pub draft: Option<PathBuf>,
    /// More components to recognise, or other places for their charts
    #[arg(long, env = "MIGRATE_KNOWN", value_name = "FILE")]
    pub known: Option<PathBuf>,
    /// Exit with 2 if something is wrong, or could not be checked
    #[arg(long, env = "MIGRATE_DETAILED_EXITCODE", value_parser = FalseyValueParser::new())]
    pub detailed_exitcode: bool,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}
