//! `spotConversion`: on-demand nodes become Spot nodes, with every pod moved within its budget.

mod grants;
mod in_place;
mod replace;
mod role;
mod types;

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::engine::{Compile, CompileContext, Step};
use crate::error::Result;
use crate::model::object::Name;
use in_place::{Group, InPlace};
use replace::Replace;
use types::InstanceTypes;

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
        let new =
            self.new_nodegroup.as_deref().map_or_else(|| format!("{old}-spot"), str::to_owned);
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        if new == old || new.len() > 63 || !new.chars().all(is_legal) {
            let hint = "give `newNodegroup` a name of its own: up to 63 letters, digits, - and _";
            return Err(cx.error("newNodegroup", format!("the new group cannot be `{new}`"), hint));
        }
        Ok(Box::new(Replace {
            old: old.to_owned(),
            new,
            types: InstanceTypes::compile(&self.instance_types, 20, cx)?,
            template_version: self.launch_template_version.clone(),
            delete_old: self.delete_old,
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
            types: InstanceTypes::compile(&self.instance_types, 40, cx)?,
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
