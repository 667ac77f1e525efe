//! `spotConversion`: on-demand nodes become Spot nodes, with every pod moved within its budget.

mod checks;
pub mod in_place;

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::instance_types;
use super::replace::{self, Replace, Wanted};
use crate::engine::{Compile, CompileContext, Step};
use crate::error::Result;
use crate::features::nodes::aws::nodegroup::SPOT;
use crate::model::object::Name;
use in_place::{Group, InPlace};

/// Moves a node group or an Auto Scaling group to Spot instances.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    /// A managed node group.
    nodegroup: Option<Name>,
    /// A self-managed Auto Scaling group.
    auto_scaling_group: Option<String>,
    /// `replace` or `inPlace`. The default is `replace` for a node group, and `inPlace` for an Auto Scaling group.
    strategy: Option<Strategy>,
    /// The types that Spot instances may have.
    instance_types: Vec<String>,
    /// For `replace`: the Spot group's name. The default is the old name and `-spot`.
    new_nodegroup: Option<Name>,
    /// For `replace`: another version of the old group's launch template.
    launch_template_version: Option<String>,
    /// For `replace`: delete the old group once it is empty. That cannot be undone.
    #[serde(default)]
    delete_old: bool,
    /// For `inPlace`: how many instances stay on-demand. The default is none.
    #[serde(default)]
    on_demand_base_capacity: u16,
    /// For `inPlace`: the percentage of the others that stay on-demand. The default is none.
    #[serde(default)]
    on_demand_percentage: u16,
    /// Give a Deployment of one pod a second before that pod is evicted.
    #[serde(default)]
    surge: bool,
}

#[derive(Clone, Copy)]
enum Strategy {
    /// A new node group takes over from the old one.
    Replace,
    /// The group stays, and its instances are replaced.
    InPlace,
}

impl FromStr for Strategy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "replace" => Ok(Self::Replace),
            "inPlace" => Ok(Self::InPlace),
            _ => Err(format!("`{text}` is not a strategy; choose `replace` or `inPlace`")),
        }
    }
}

crate::support::yaml::text_field!(Strategy);

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        match (&self.nodegroup, &self.auto_scaling_group, self.strategy) {
            (Some(name), None, None | Some(Strategy::Replace)) => self.replacing(name, cx),
            (Some(name), None, Some(Strategy::InPlace)) => {
                self.in_place(Group::Nodegroup(name.to_string()), cx)
            }
            (None, Some(name), None | Some(Strategy::InPlace)) if !name.trim().is_empty() => {
                self.in_place(Group::ScalingGroup(name.clone()), cx)
            }
            (None, Some(_), Some(Strategy::Replace)) => {
                let message = "only a managed node group can be replaced";
                Err(cx.error("strategy", message, "leave `strategy` out"))
            }
            _ => Err(cx.error(
                "autoScalingGroup",
                "give exactly one of `nodegroup` and `autoScalingGroup`",
                "`nodegroup` names a managed group, `autoScalingGroup` a self-managed one",
            )),
        }
    }
}

impl Spec {
    fn replacing(&self, old: &str, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        let hint = "a managed group is all Spot or all on-demand; keep a second group for the base";
        refuse(cx, &["onDemandBaseCapacity", "onDemandPercentage"], "inPlace", hint)?;
        let wanted = Wanted {
            capacity_type: Some(SPOT.to_owned()),
            instance_types: Some(instance_types::compile(
                &self.instance_types,
                replace::MAX_TYPES,
                cx,
            )?),
            template_version: replace::template_version(self.launch_template_version.clone(), cx)?,
            ..Wanted::default()
        };
        Ok(Box::new(Replace {
            old: old.to_owned(),
            new: replace::new_name(old, self.new_nodegroup.as_deref(), "spot", cx)?,
            wanted,
            delete_old: self.delete_old,
            surge: self.surge,
            is_spot_conversion: true,
        }))
    }

    fn in_place(&self, subject: Group, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        let fields = ["newNodegroup", "launchTemplateVersion", "deleteOld"];
        refuse(cx, &fields, "replace", "leave it out")?;
        if self.on_demand_percentage > 100 {
            let message = format!("{} is not a percentage", self.on_demand_percentage);
            return Err(cx.error("onDemandPercentage", message, "give a number from 0 to 100"));
        }
        Ok(Box::new(InPlace {
            subject,
            types: instance_types::compile(&self.instance_types, 40, cx)?,
            surge: self.surge,
            on_demand_base_capacity: self.on_demand_base_capacity.into(),
            on_demand_percentage: self.on_demand_percentage.into(),
        }))
    }
}

/// Fails if any of these fields of the other strategy is given.
fn refuse(cx: &CompileContext<'_>, fields: &[&str], strategy: &str, hint: &str) -> Result<()> {
    match fields.iter().find(|field| cx.node.get(field).is_some()) {
        Some(field) => {
            Err(cx.error(field, format!("`{field}` is only for `strategy: {strategy}`"), hint))
        }
        None => Ok(()),
    }
}
