//! Says whether an add-on still keeps objects that have EKS's marks. The marks outlast the add-on.

use super::addon::Addon;
use super::aws::{installed, is_addon_name};
use super::names::{among, candidates};
use crate::clients::aws::{Aws, AwsError};
use crate::engine::View;
use crate::model::object::Object;

pub enum Keeper {
    Addon(String),
    /// Their add-on is released, or will be by an earlier step.
    Nothing,
    /// It could not be told, for this reason.
    Unknown(String),
}

impl Keeper {
    /// Finds what keeps the objects of one component. All of them must have EKS's marks.
    pub async fn of(view: &View, objects: &[&Object]) -> Self {
        let Some(aws) = view.aws() else {
            return Self::Unknown("the plan has no `cluster.eks`".to_owned());
        };
        // A plan that accepts the finding has to run without this right too.
        Self::ask(view, aws, objects).await.unwrap_or_else(|error| Self::Unknown(error.to_string()))
    }

    async fn ask(view: &View, aws: &Aws, objects: &[&Object]) -> Result<Self, AwsError> {
        let (released, remaining): (Vec<_>, Vec<_>) =
            installed(aws).await?.into_iter().partition(|it| view.is_foreseen(&Addon::named(it)));
        let find = |addons| objects.iter().find_map(|object| among(object, addons));
        if let Some(addon) = find(&remaining) {
            return Ok(Self::Addon(addon.clone()));
        }
        if remaining.is_empty() || find(&released).is_some() {
            return Ok(Self::Nothing);
        }
        let mut asked = Vec::new();
        for name in objects.iter().flat_map(|object| candidates(object)) {
            if !asked.contains(&name) && is_addon_name(aws, name).await? {
                return Ok(Self::Nothing);
            }
            asked.push(name);
        }
        Ok(Self::Unknown("no name or label says which add-on it is".to_owned()))
    }

    /// Says how to take the objects from EKS, or returns `None` if there is no need.
    pub fn remedy(&self) -> Option<String> {
        match self {
            Self::Addon(name) => {
                Some(format!("make this step need one with `addonRelease: {{addon: {name}}}`"))
            }
            Self::Nothing => None,
            Self::Unknown(why) => Some(format!(
                "make this step need an `addonRelease`, or accept this if the add-on is released already; that is not known, as {why}"
            )),
        }
    }
}
