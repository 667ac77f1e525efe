//! Gets the GitOps objects to the cluster: directly, or through a file and Git.

use serde_json::Value;

use super::Handover;
use crate::clients::k8s::{Method, Request};
use crate::engine::{Action, Change, Context};
use crate::features::gitops::codes::{GITOPS_FILE_EXISTS, GITOPS_MISMATCH};
use crate::model::finding::{Checked, Finding, Subject};
use crate::model::object::ObjectRef;
use crate::support::yaml;

impl Handover {
    /// Writes `objects` to `writeTo`, unless they are there. It never overwrites a file of someone
    /// else or of another handover: Git would prune the object in that file, and its workload too.
    pub(super) fn export(&self, cx: &Context<'_>, objects: &[Value]) -> Checked<Option<Change>> {
        let Some(path) = &self.write_to else { return Ok(None) };
        let heading = format!("# Written by `migrate` for the handover to {}.\n", self.app);
        let mut text = format!("{heading}# Once that is done, it is yours to edit.\n");
        for object in objects {
            text += &format!("---\n{}", yaml::to_string(object)?);
        }
        match cx.view.export(path)? {
            Some(present) if present == text => Ok(None),
            Some(present)
                if !present.starts_with(heading.as_str()) && !present.trim().is_empty() =>
            {
                let cause = "this handover did not write it, and would overwrite it";
                let remedy = "name a new file";
                Err(Finding::new(GITOPS_FILE_EXISTS, Subject::name(path.display()), cause, remedy)
                    .into())
            }
            _ => Ok(Some(Change::new(Action::Export(path.clone(), text), Vec::new()))),
        }
    }

    pub(super) fn awaiting_git(&self) -> String {
        let file = self.write_to.as_deref().map(|path| path.display().to_string());
        format!(
            "commit {}, and apply again once Git has delivered {}",
            file.unwrap_or_default(),
            self.app
        )
    }
}

pub(super) async fn propose_creation(
    cx: &Context<'_>,
    target: &ObjectRef,
    body: &Value,
    secrets: &[String],
) -> Checked<Change> {
    let request = Request::new(Method::Post, target, body.clone(), cx.manager());
    Ok(Change { secrets: secrets.to_vec(), ..cx.view.predict(request, None).await? })
}

/// Fails if an existing object differs in `fields`: it is for another release, or not as predicted.
pub(super) fn require_match(
    target: &ObjectRef,
    live: &Value,
    wanted: &Value,
    fields: &[&str],
) -> Result<(), Finding> {
    let at = |object: &Value, field: &str| {
        let value = object["spec"].pointer(&format!("/{}", field.replace('.', "/")));
        value.filter(|value| value.as_object().is_none_or(|map| !map.is_empty())).cloned()
    };
    let differing: Vec<_> =
        fields.iter().filter(|field| at(live, field) != at(wanted, field)).collect();
    if differing.is_empty() {
        return Ok(());
    }
    let differing =
        crate::support::text::some_of(differing.iter().map(|field| format!("spec.{field}")), 5);
    let cause = format!("it exists, and differs from this handover in {differing}");
    let remedy = "choose another name, or make the two agree; if an earlier attempt made it, roll back first";
    Err(Finding::new(GITOPS_MISMATCH, target, cause, remedy))
}
