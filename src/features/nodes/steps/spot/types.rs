//! Instance types, judged by their names. EC2 is never asked.

use crate::engine::CompileContext;
use crate::error::{Error, Result};
use crate::features::nodes::codes::{SPOT_ARCHITECTURE, SPOT_FEW_TYPES, SPOT_MIXED_SIZES};
use crate::model::finding::Finding;
use crate::model::object::{Object, ObjectRef};
use crate::support::text::{count, some_of};

/// With fewer types, a shortage in one Spot pool can take most of a group's nodes.
const MIN_TYPES: usize = 3;

pub struct InstanceTypes(pub Vec<String>);

/// What the group's instances are like now.
pub struct CurrentInstances<'a> {
    pub ami_type: Option<&'a str>,
    pub types: &'a [String],
    pub nodes: &'a [Object],
}

impl InstanceTypes {
    pub fn compile(names: &[String], most: usize, cx: &CompileContext<'_>) -> Result<Self> {
        if !(1..=most).contains(&names.len()) {
            let message = format!("AWS takes from 1 to {most} instance types here");
            return Err(cx.error("instanceTypes", message, "list several of the same size"));
        }
        for (index, (name, node)) in names.iter().zip(cx.field("instanceTypes").items()).enumerate()
        {
            let error = if parts(name).is_none() {
                Error::new(format!("`{name}` is not an instance type"))
                    .hint("write one such as `m6i.large`")
            } else if names[..index].contains(name) {
                Error::new(format!("`{name}` is listed twice")).hint("list each type once")
            } else {
                continue;
            };
            return Err(cx.error_at(node, error));
        }
        Ok(Self(names.to_vec()))
    }

    pub fn check(&self, group: &ObjectRef, present: &CurrentInstances<'_>) -> Vec<Finding> {
        let mut findings = Vec::new();
        if self.0.len() < MIN_TYPES {
            let cause = format!(
                "with {}, one shortage can take most of its nodes",
                count(self.0.len(), "instance type")
            );
            let remedy = format!("list at least {MIN_TYPES} types of the same size");
            findings.push(Finding::new(SPOT_FEW_TYPES, group, cause, remedy));
        }
        let needed = present.architecture().or(self.0.first().map(|name| architecture(name)));
        for name in &self.0 {
            let actual = architecture(name);
            findings.extend(needed.filter(|needed| *needed != actual).map(|needed| {
                let cause = format!("it is {actual} going by its name, and {group} boots {needed}");
                Finding::new(SPOT_ARCHITECTURE, name, cause, format!("list {needed} types only"))
            }));
        }
        if let Some(model) = present.instance_type() {
            let unlike = some_of(self.0.iter().filter(|name| shape(name) != shape(model)), 4);
            let cause = format!("the check for room takes {unlike} to be as large as {model}");
            let remedy = "list types with the same CPU and memory, as autoscalers also expect";
            let finding = Finding::new(SPOT_MIXED_SIZES, group, cause, remedy);
            findings.extend((!unlike.is_empty()).then_some(finding));
        }
        findings
    }
}

impl CurrentInstances<'_> {
    fn label(&self, key: &str) -> Option<&str> {
        self.nodes.iter().find_map(|node| node.label(key))
    }

    fn instance_type(&self) -> Option<&str> {
        self.label("node.kubernetes.io/instance-type").or(self.types.first().map(String::as_str))
    }

    fn architecture(&self) -> Option<&str> {
        match self.ami_type {
            Some(image) if image.contains("ARM_64") => Some("arm64"),
            Some(image) if image.contains("x86_64") => Some("amd64"),
            _ => self.label("kubernetes.io/arch").or(self.instance_type().map(architecture)),
        }
    }
}

/// Splits a type into series, options and size: `m7gd.large` is `m`, `gd` and `large`.
fn parts(name: &str) -> Option<(&str, &str, &str)> {
    let is_legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let (family, size) = name.split_once('.')?;
    let (series, options) = family.split_once(|c: char| c.is_ascii_digit())?;
    let is_type =
        !series.is_empty() && !size.is_empty() && family.chars().chain(size.chars()).all(is_legal);
    is_type.then(|| (series, options.trim_start_matches(|c: char| c.is_ascii_digit()), size))
}

/// Returns `arm64` or `amd64`. Graviton types have `g` as their first option, except for `a1`.
fn architecture(name: &str) -> &'static str {
    let is_graviton =
        parts(name).is_some_and(|(series, options, _)| series == "a" || options.starts_with('g'));
    if is_graviton { "arm64" } else { "amd64" }
}

/// Returns the series and the size. Types that share both have about the same CPU and memory.
fn shape(name: &str) -> Option<(&str, &str)> {
    parts(name).map(|(series, _, size)| (series, size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn graviton_is_known_by_its_name() {
        for name in
            ["a1.large", "t4g.nano", "c7gn.metal", "g5g.xlarge", "im4gn.large", "hpc7g.4xlarge"]
        {
            assert_eq!(architecture(name), "arm64", "{name}");
        }
        for name in ["m5.large", "g4dn.xlarge", "m7i-flex.large", "c6a.large", "u-6tb1.metal"] {
            assert_eq!((parts(name).is_some(), architecture(name)), (true, "amd64"), "{name}");
        }
        for name in ["m5", "M5.large", "large.m5", "m5.", "m5.large, m6i.large"] {
            assert_eq!(parts(name), None, "{name}");
        }
    }
}
