//! One plan on many clusters. Each has its own variables, journal and Lease.

mod summary;
mod waves;

use super::args::{
    ApplyArgs, ApproveArgs, ClusterArgs, FleetArgs, PreviewArgs, RollbackArgs, StateArgs,
    StatusArgs, VarArgs,
};
use crate::error::{Error, Result};
use crate::ops::fleet::ClusterEntry;
use crate::ops::fleet::{Fleet, Member};

type Parts<'a> =
    (&'a mut FleetArgs, &'a mut VarArgs, &'a mut StateArgs, Option<&'a mut ClusterArgs>);

/// A command's flags, which can be changed to point at one member of a fleet.
pub trait MemberArgs: Sized {
    fn parts(&mut self) -> Parts<'_>;

    fn at(mut self, member: &Member) -> Self {
        let (_, vars, state, cluster) = self.parts();
        adapt(member, vars, state, cluster);
        self
    }
}

/// Points the flags at `member`. Its variables win over variable files, and `--var` wins over both.
pub fn adapt(
    member: &Member,
    vars: &mut VarArgs,
    state: &mut StateArgs,
    cluster: Option<&mut ClusterArgs>,
) {
    vars.var.splice(..0, member.vars.iter().cloned());
    vars.var_file.extend(member.entry.var_files.iter().map(|file| member.folder.join(file)));
    *state = state.of_member(&member.name);
    let (Some(cluster), ClusterEntry { context, kubeconfig, eks, region, profile, .. }) =
        (cluster, &member.entry)
    else {
        return;
    };
    cluster.kubeconfig =
        kubeconfig.as_ref().map(|file| member.folder.join(file)).or(cluster.kubeconfig.take());
    // Without this, the current context would be used, and that could be any cluster.
    cluster.ignores_kubeconfig = context.is_none() && kubeconfig.is_none();
    cluster.context = context.clone();
    cluster.eks = eks.clone();
    cluster.region = region.clone().or(cluster.region.take());
    cluster.profile = profile.clone().or(cluster.profile.take());
}

pub enum Selection<A> {
    One(A),
    Fleet(Fleet, A),
}

pub fn select<A: MemberArgs>(mut args: A) -> Result<Selection<A>> {
    let (fleet, vars, _, cluster) = args.parts();
    let FleetArgs { fleet: Some(path), member } = std::mem::take(fleet) else {
        return Ok(Selection::One(args));
    };
    if cluster.is_some_and(|cluster| {
        cluster.context.is_some() || cluster.eks.is_some() || cluster.in_cluster
    }) {
        return Err(Error::new(
            "--context, --eks and --in-cluster name one cluster, and --fleet names others",
        )
        .hint("choose one of the fleet's with --member"));
    }
    let fleet = Fleet::read(&path, &vars.inputs)?;
    Ok(match member {
        Some(member) => Selection::One(args.at(fleet.member(&member)?)),
        None => Selection::Fleet(fleet, args),
    })
}

impl<A> Selection<A> {
    pub fn one(self, command: &str) -> Result<A> {
        match self {
            Self::One(args) => Ok(args),
            Self::Fleet(..) => Err(one_at_a_time(&format!("`{command}`"))),
        }
    }
}

fn one_at_a_time(what: &str) -> Error {
    Error::new(format!("{what} is for one cluster at a time")).hint("choose it with --member")
}

impl MemberArgs for PreviewArgs {
    fn parts(&mut self) -> Parts<'_> {
        (&mut self.fleet, &mut self.plan.vars, &mut self.state, Some(&mut self.cluster))
    }
}

impl MemberArgs for ApproveArgs {
    fn parts(&mut self) -> Parts<'_> {
        (&mut self.fleet, &mut self.plan.vars, &mut self.state, Some(&mut self.cluster))
    }
}

impl MemberArgs for ApplyArgs {
    fn parts(&mut self) -> Parts<'_> {
        (&mut self.fleet, &mut self.plan.vars, &mut self.run.state, Some(&mut self.run.cluster))
    }
}

impl MemberArgs for RollbackArgs {
    fn parts(&mut self) -> Parts<'_> {
        (&mut self.fleet, &mut self.vars, &mut self.state, Some(&mut self.cluster))
    }
}

impl MemberArgs for StatusArgs {
    fn parts(&mut self) -> Parts<'_> {
        (&mut self.fleet, &mut self.vars, &mut self.state, None)
    }
}
