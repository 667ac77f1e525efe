//! An add-on, and the object that the engine knows it as.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::clients::aws;
use crate::engine::{Hold, Key};
use crate::model::object::{FieldPath, Object, ObjectRef, Resource};

#[derive(Clone)]
pub struct Addon {
    pub name: String,
    pub spec: AddonSpec,
    pub status: AddonStatus,
}

/// What CreateAddon takes.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AddonSpec {
    pub version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_role: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pod_identities: Vec<PodIdentity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub configuration_values: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    /// This is set only in a write, since EKS does not keep it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolve_conflicts: Option<String>,
}

/// A Pod Identity association that an add-on owns.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodIdentity {
    pub namespace: String,
    pub service_account: String,
    pub role: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AddonStatus {
    /// It ends in an id that is new each time that the add-on is created.
    pub arn: String,
    /// `CREATING`, `ACTIVE`, `DELETE_FAILED` and so on.
    pub state: String,
    pub modified: String,
    pub issues: Vec<String>,
    /// The workloads that EKS kept for it. This and the next field are recorded only for a release.
    pub workloads: Vec<ObjectRef>,
    /// Whether EKS left the role unused in favour of Pod Identity.
    pub ignores_role: bool,
}

impl Addon {
    pub fn resource() -> Resource {
        aws::resource("Addon", "addons")
    }

    pub fn named(name: &str) -> ObjectRef {
        Self::resource().named(None, name)
    }

    pub fn target(&self) -> ObjectRef {
        Self::named(&self.name)
    }

    pub fn object(&self) -> Object {
        // AWS does not say when the deletion began.
        let since = self.is("DELETING").then(|| "unknown".into());
        aws::object(&self.target(), json!(self.spec), json!(self.status))
            .with(&FieldPath::of(["metadata", "deletionTimestamp"]), since)
    }

    pub fn is(&self, state: &str) -> bool {
        self.status.state == state
    }

    /// Whether EKS is applying its objects, and so refuses any other change.
    pub fn is_busy(&self) -> bool {
        self.is("CREATING") || self.is("UPDATING")
    }

    /// Whether both are states of one add-on, which has not been created anew in between.
    pub fn is_same(&self, other: &Self) -> bool {
        self.status.arn == other.status.arn
    }

    /// Whether this may be a read from before the write that was made on `written`.
    pub fn lags_behind(&self, written: &Self) -> bool {
        self.is_same(written)
            && self.is(&written.status.state)
            && self.status.modified == written.status.modified
    }

    /// Describes its state, with the health issues that AWS reports.
    pub fn condition(&self) -> String {
        let state = format!("EKS reports it {}", self.status.state);
        self.status.issues.iter().fold(state, |text, issue| format!("{text}; {issue}"))
    }

    pub fn await_release(&self) -> Hold {
        self.hold("addon-gone", "EKS to let go of")
    }

    pub fn await_rest(&self) -> Hold {
        self.hold("addon-settled", "EKS to finish applying")
    }

    fn hold(&self, key: &'static str, what: &str) -> Hold {
        let target = self.target();
        let hint = "see `aws eks describe-addon`, and run the same command again";
        Hold::new(Key::of(key, &target), format!("{what} {target}"), self.condition(), hint)
    }
}

impl From<&Object> for Addon {
    fn from(object: &Object) -> Self {
        Self {
            name: object.name().to_owned(),
            spec: AddonSpec::deserialize(&object["spec"]).unwrap_or_default(),
            status: AddonStatus::deserialize(&object["status"]).unwrap_or_default(),
        }
    }
}
