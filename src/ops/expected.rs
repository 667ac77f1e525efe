//! `plan --out` and `apply --expect`: the preview that was reviewed is the one that runs.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::clients::k8s::Cluster;
use crate::engine::report::{Report, StepReport};
use crate::error::{Error, IoContext, Result};
use crate::support::input;
use crate::support::text::some_of;

const RETRY_HINT: &str = "review a new `migrate plan --out FILE`";

#[derive(Deserialize)]
pub struct Expected {
    plan: String,
    cluster: Cluster,
    #[serde(default, rename = "readOnly")]
    is_read_only: bool,
    steps: Vec<ExpectedStep>,
}

#[derive(Deserialize)]
struct ExpectedStep {
    id: String,
    digest: String,
    /// A released preview lacks it, and `plan --out` must still know that as its own to overwrite.
    #[serde(default)]
    definition: String,
}

/// Saves `document`, the preview as JSON. It refuses to overwrite any other kind of file.
pub fn save(document: &str, path: &Path) -> Result<()> {
    if path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
        && Expected::read(path).is_err()
    {
        return Err(Error::new(format!(
            "{} exists and is not a saved preview, so it is not overwritten",
            path.display()
        ))
        .hint("name a new file"));
    }
    std::fs::write(path, document).doing("write", path)
}

impl Expected {
    pub fn of(report: &Report) -> Self {
        let step = |step: &StepReport| ExpectedStep {
            id: step.id.clone(),
            digest: step.digest.text().to_owned(),
            definition: step.definition.text().to_owned(),
        };
        Self {
            plan: report.plan.clone(),
            cluster: report.cluster.clone(),
            is_read_only: report.read_only,
            steps: report.steps.iter().map(step).collect(),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        serde_json::from_str(&input::read(path)?.text).map_err(|_| {
            Error::new(format!("{} is not a saved preview", path.display())).hint(RETRY_HINT)
        })
    }

    pub fn check(&self, report: &Report) -> Result<()> {
        if self.is_read_only {
            return Err(Error::new("the saved preview is read-only, so it does not show all that would happen; nothing was changed").hint("review one from `migrate plan --out FILE` without --read-only"));
        }
        let mut saved: BTreeMap<_, _> = self.steps.iter().map(|step| (&step.id, step)).collect();
        let (mut edited, mut differing) = (Vec::new(), Vec::new());
        for step in &report.steps {
            match saved.remove(&step.id) {
                Some(then) if step.digest.matches(&then.digest) => {}
                Some(then) if step.definition.matches(&then.definition) => {
                    differing.extend((!step.is_done).then(|| format!("`{}`", step.id)));
                }
                _ => edited.push(format!("`{}`", step.id)),
            }
        }
        edited.extend(saved.keys().map(|id| format!("`{id}`")));
        let difference = if self.plan != report.plan {
            format!("it is of the plan `{}`", self.plan)
        } else if self.cluster.uid != report.cluster.uid {
            format!("it is of another cluster, `{}`", self.cluster.context)
        } else if !edited.is_empty() {
            format!(
                "the plan has changed for {}, in its fields, files, local chart, variables or `needs`",
                some_of(edited, 5)
            )
        } else if !differing.is_empty() {
            format!("the cluster, a script or a chart has changed for {}", some_of(differing, 5))
        } else {
            return Ok(());
        };
        Err(Error::new(format!(
            "the saved preview no longer matches: {difference}; nothing was changed"
        ))
        .hint(RETRY_HINT))
    }
}
