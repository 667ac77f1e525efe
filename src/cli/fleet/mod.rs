//! One plan on many clusters. Each has its own variables, journal and Lease.

mod campaign;
mod file;
mod summary;
mod waves;

use super::args::{
    ApplyArgs, ApproveArgs, ClusterArgs, FleetArgs, PreviewArgs, RollbackArgs, StateArgs,
    StatusArgs, VarArgs,
};
use crate::error::{Error, Result};

pub use file::{Fleet, Member};

type Parts<'a> =
    (&'a mut FleetArgs, &'a mut VarArgs, &'a mut StateArgs, Option<&'a mut ClusterArgs>);

/// A command's flags, which a member can point at its own cluster.
pub trait Aimed: Sized {
    fn parts(&mut self) -> Parts<'_>;

    fn at(mut self, member: &Member) -> Self {
        let (_, vars, state, cluster) = self.parts();
        member.adapt(vars, state, cluster);
        self
    }
}

pub enum Selection<A> {
    One(A),
    Fleet(Fleet, A),
}

pub fn select<A: Aimed>(mut args: A) -> Result<Selection<A>> {
    let (fleet, _, _, cluster) = args.parts();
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
    let fleet = Fleet::read(&path)?;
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

impl Aimed for PreviewArgs {
    fn parts(&mut self) -> Parts<'_> {
        (&mut self.fleet, &mut self.plan.vars, &mut self.state, Some(&mut self.cluster))
    }
}

impl Aimed for ApproveArgs {
    fn parts(&mut self) -> Parts<'_> {
        (&mut self.fleet, &mut self.plan.vars, &mut self.state, Some(&mut self.cluster))
    }
}

impl Aimed for ApplyArgs {
    fn parts(&mut self) -> Parts<'_> {
        (&mut self.fleet, &mut self.plan.vars, &mut self.run.state, Some(&mut self.run.cluster))
    }
}

impl Aimed for RollbackArgs {
    fn parts(&mut self) -> Parts<'_> {
        (&mut self.fleet, &mut self.vars, &mut self.state, Some(&mut self.cluster))
    }
}

impl Aimed for StatusArgs {
    fn parts(&mut self) -> Parts<'_> {
        (&mut self.fleet, &mut self.vars, &mut self.state, None)
    }
}
