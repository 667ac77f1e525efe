//! The instance types that a step lists, checked against what EC2 says of them.

use crate::clients::aws::Aws;
use crate::engine::CompileContext;
use crate::error::{Error, Result};
use crate::features::nodes::aws::instance_type::{self, InstanceType};
use crate::features::nodes::codes::{
    NODES_TYPE_UNAVAILABLE, SPOT_ARCHITECTURE, SPOT_FEW_TYPES, SPOT_MIXED_SIZES,
};
use crate::model::finding::{Checked, Finding};
use crate::model::object::ObjectRef;
use crate::support::text::{count, some_of};

/// With fewer types, a shortage in one Spot pool can take most of a group's nodes.
const MIN_TYPES: usize = 3;

pub fn compile(names: &[String], most: usize, cx: &CompileContext<'_>) -> Result<Vec<String>> {
    if !(1..=most).contains(&names.len()) {
        let message = format!("AWS takes from 1 to {most} instance types here");
        return Err(cx.error("instanceTypes", message, "list several of the same size"));
    }
    for (index, (name, node)) in names.iter().zip(cx.field("instanceTypes").items()).enumerate() {
        let error = if !is_type(name) {
            Error::new(format!("`{name}` is not an instance type"))
                .hint("write one such as `m6i.large`")
        } else if names[..index].contains(name) {
            Error::new(format!("`{name}` is listed twice")).hint("list each type once")
        } else {
            continue;
        };
        return Err(cx.error_at(node, error));
    }
    Ok(names.to_vec())
}

/// Whether this has a series, a generation and a size, as `m7gd.large` has.
fn is_type(name: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    name.split_once('.').is_some_and(|(family, size)| {
        family.find(|c: char| c.is_ascii_digit()).is_some_and(|at| at > 0)
            && !size.is_empty()
            && family.chars().chain(size.chars()).all(is_legal)
    })
}

/// What a group is to launch.
pub struct Launch<'a> {
    pub group: &'a ObjectRef,
    pub types: &'a [String],
    /// The architecture of the image, if that is known.
    pub boots: Option<&'a str>,
    pub is_spot: bool,
}

impl Launch<'_> {
    pub async fn check(&self, aws: &Aws) -> Checked<Vec<Finding>> {
        let Self { group, is_spot, .. } = *self;
        let unavailable = |cause: String| {
            Finding::new(NODES_TYPE_UNAVAILABLE, group, cause, "correct `instanceTypes`")
        };
        let types = match instance_type::describe(aws, self.types).await {
            Err(error) if error.code.starts_with("InvalidInstanceType") => {
                return Err(
                    unavailable(format!("in {}, EC2 says: {}", aws.region, error.message)).into()
                );
            }
            types => types?,
        };
        let names = |is_such: &dyn Fn(&InstanceType) -> bool| {
            some_of(types.iter().filter(|it| is_such(it)).map(|it| &it.name), 4)
        };
        let mut findings = Vec::new();
        let Some(first) = types.first() else { return Ok(findings) };
        let unsold = names(&|it| is_spot && !it.is_sold_as_spot);
        findings.extend(
            (!unsold.is_empty())
                .then(|| unavailable(format!("EC2 sells no Spot instances of {unsold}"))),
        );
        if is_spot && types.len() < MIN_TYPES {
            let cause = format!(
                "with {}, one shortage can take most of its nodes",
                count(types.len(), "instance type")
            );
            let remedy = format!("list at least {MIN_TYPES} types of the same size");
            findings.push(Finding::new(SPOT_FEW_TYPES, group, cause, remedy));
        }
        let needed = self.boots.unwrap_or(first.architecture);
        for InstanceType { name, architecture, .. } in
            types.iter().filter(|it| it.architecture != needed)
        {
            let cause = format!("it is {architecture}, and the image of {group} is for {needed}");
            let remedy = format!(
                "list {needed} types only, or choose another image with the `amiType` of a `nodegroupReplace` step"
            );
            findings.push(Finding::new(SPOT_ARCHITECTURE, name, cause, remedy));
        }
        // Generations of one series differ a little in memory.
        let unlike = names(&|it| {
            it.cpus != first.cpus
                || (it.memory_mib - first.memory_mib).abs() * 10 > first.memory_mib
        });
        if !unlike.is_empty() {
            let cause = format!(
                "{} is not the size of {unlike}, so the check for room takes every node to be the smallest",
                first.name
            );
            let remedy = "list types with the same CPU and memory, as autoscalers also expect";
            findings.push(Finding::new(SPOT_MIXED_SIZES, group, cause, remedy));
        }
        Ok(findings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_has_a_series_a_generation_and_a_size() {
        for name in ["a1.large", "c7gn.metal", "m7i-flex.large", "u-6tb1.metal"] {
            assert!(is_type(name), "{name}");
        }
        for name in ["m5", "M5.large", "large.m5", "m5.", "5.large", "m5.large, m6i.large"] {
            assert!(!is_type(name), "{name}");
        }
    }
}
