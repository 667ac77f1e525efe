//! Where a HelmRelease gets its values: secret ones from a Secret, and the rest from Git or inline.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Flux;
use crate::clients::helm::values;
use crate::clients::k8s::{Method, Request};
use crate::engine::{Change, Context, Decision};
use crate::error::Result;
use crate::features::gitops::codes::{FLUX_SECRET_VALUES, GITOPS_SECRET_IN_CLEAR};
use crate::features::gitops::handover::delivery::mismatch;
use crate::features::gitops::handover::exposure::SecretValue;
use crate::features::gitops::handover::folder::{
    File, Files, KUSTOMIZATION, VALUES, kustomization,
};
use crate::model::finding::{Checked, Finding};
use crate::model::object::ownership::Ownership;
use crate::model::object::{FieldPath, ObjectRef, Resource};
use crate::support::text::some_of;
use crate::support::yaml;

/// With this label on a ConfigMap or a Secret, Flux acts on a change at once.
const WATCH: &str = "reconcile.fluxcd.io/watch";

pub(super) struct SplitValues {
    pub public: Value,
    secret: Value,
    keys: Vec<FieldPath>,
}

impl SplitValues {
    pub fn new(given: &Value, secrets: &[SecretValue]) -> Self {
        let mut split = Self { public: given.clone(), secret: json!({}), keys: Vec::new() };
        for SecretValue { key, .. } in secrets {
            key.copy(given, &mut split.secret);
            key.set(&mut split.public, None);
            split.keys.push(key.clone());
        }
        split
    }

    pub fn has_secrets(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Reports the secret values that someone has put into the file for Git.
    pub fn exposed_in(&self, public: &Value, is_committed: bool) -> Vec<Finding> {
        let exposed = self.keys.iter().filter(|key| key.get(public) == key.get(&self.secret));
        let finding = |key| {
            let cause = format!("it is secret, and {VALUES} has it in clear");
            let finding = |remedy| {
                Finding::new(GITOPS_SECRET_IN_CLEAR, format!("values#{key}"), cause, remedy)
            };
            if is_committed {
                finding("Git has it now, so take it out of the file, and change the secret")
                    .into_warning()
            } else {
                finding("take it out before you commit; Flux gets it from a Secret")
            }
        };
        exposed.map(finding).collect()
    }

    /// Returns all values, if `public` takes the place of the public ones.
    pub fn with_public(&self, public: Value) -> Value {
        let mut all = self.secret.clone();
        values::merge(&mut all, public);
        all
    }
}

impl Flux {
    pub(super) fn values_config_map(&self) -> ObjectRef {
        Resource::config_maps()
            .named(Some(self.home()), &format!("{}-values", self.handover.app.name))
    }

    pub(super) fn values_secret(&self) -> ObjectRef {
        Resource::secrets()
            .named(Some(self.home()), &format!("{}-secret-values", self.handover.app.name))
    }

    /// A HelmRelease cannot read a file in Git, so a kustomization makes a ConfigMap of it.
    fn generator(&self) -> Value {
        let options = json!({"disableNameSuffixHash": true, "labels": {WATCH: "Enabled"}});
        let name = self.values_config_map().name;
        json!([{"name": name, "namespace": self.home(), "files": [VALUES], "options": options}])
    }

    pub(super) fn values_files(&self, split: &SplitValues) -> Result<Vec<File>> {
        let values = (VALUES.to_owned(), yaml::to_string(&split.public)?);
        Ok(vec![values, kustomization(json!({"configMapGenerator": self.generator()}))?])
    }

    /// Returns the values in the folder. It must deliver those and nothing else.
    pub(super) fn read_values(&self, cx: &Context<'_>, files: &Files) -> Checked<Value> {
        let mut found = files.documents(cx.view, KUSTOMIZATION)?.pop().unwrap_or_default();
        for field in ["apiVersion", "kind"] {
            FieldPath::of([field]).set(&mut found, None);
        }
        if found != json!({"configMapGenerator": self.generator()}) {
            let cause = format!("it does not just make {} of {VALUES}", self.values_config_map());
            return Err(files.unpredictable(KUSTOMIZATION, &cause).into());
        }
        files.values(cx.view, VALUES)
    }

    /// Proposes the Secret with the secret values, if any. It is made here even if Git delivers the rest.
    pub(super) async fn propose_secret(
        &self,
        cx: &Context<'_>,
        values: Option<&SplitValues>,
        decision: &mut Decision,
    ) -> Checked<()> {
        let Some(split) = values.filter(|split| split.has_secrets()) else { return Ok(()) };
        let target = &self.values_secret();
        let live = cx.view.get(target).await?;
        let data = json!({VALUES: BASE64_STANDARD.encode(yaml::to_string(&split.secret)?)});
        if live.as_ref().is_some_and(|live| live["data"] == data) {
            return Ok(());
        } else if live.as_ref().is_some_and(|live| !Ownership::of(live).has(cx.manager())) {
            return Err(mismatch(target, "data").into());
        }
        let metadata = json!({"name": target.name, "namespace": target.namespace, "labels": {WATCH: "Enabled"}});
        let body =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
        let change = cx
            .view
            .propose(Request::new(Method::Apply, target, body, cx.manager()), live.as_ref())
            .await?;
        let reason = Some("the HelmRelease takes its secret values from it".to_owned());
        decision.changes.extend(change.map(|change| Change { reason, ..change }));
        let cause =
            format!("it holds the values {}, which stay out of Git", some_of(&split.keys, 8));
        let remedy = "a new cluster would lack it, so have your secret store keep it";
        decision.findings.push(Finding::new(FLUX_SECRET_VALUES, target, cause, remedy));
        Ok(())
    }
}
