//! Two steps that may run in either order must not write the same field.

use std::collections::HashMap;

use super::StepPreview;
use crate::engine::Runner;
use crate::engine::codes::PLAN_WRITE_CONFLICT;
use crate::model::finding::Finding;
use crate::model::object::{FieldPath, ObjectRef};

struct Claim {
    step: usize,
    path: FieldPath,
    /// Whether the step changes the field now. If not, it would still set it back on the next run.
    changes_it: bool,
}

impl Runner<'_> {
    /// Finds the conflicts. Each comes with the position of the step that it is reported under.
    pub(super) fn write_conflicts(&self, steps: &[StepPreview]) -> Vec<(usize, Finding)> {
        // Only an object that several steps have to do with can be fought over.
        let mut owners: HashMap<&ObjectRef, Option<usize>> = HashMap::new();
        for preview in steps {
            for target in preview.targets() {
                let sole = owners.entry(target).or_insert(Some(preview.position));
                sole.take_if(|step| *step != preview.position);
            }
        }
        let is_shared = |target| owners[target].is_none();
        let mut claims: HashMap<&ObjectRef, Vec<Claim>> = HashMap::new();
        for preview in steps {
            let step = preview.position;
            for effect in preview.effects().filter(|effect| is_shared(&effect.target)) {
                let changed = effect.paths().into_iter().map(|mut path| {
                    // Two steps that each take one owner from an object may delete it together.
                    if effect.is_consequence() && path.is_under(&["metadata", "ownerReferences"]) {
                        path.0.truncate(2);
                    }
                    Claim { step, path, changes_it: true }
                });
                claims.entry(&effect.target).or_default().extend(changed);
            }
            for (target, paths) in preview.claims.iter().filter(|(target, _)| is_shared(target)) {
                let kept =
                    paths.iter().map(|path| Claim { step, path: path.clone(), changes_it: false });
                claims.entry(target).or_default().extend(kept);
            }
        }
        let mut findings: Vec<_> = claims
            .iter()
            .filter_map(|(target, claims)| self.first_conflict(target, claims))
            .collect();
        findings.sort_by_cached_key(|(_, finding)| finding.subject.to_string());
        findings
    }

    fn first_conflict(&self, target: &ObjectRef, claims: &[Claim]) -> Option<(usize, Finding)> {
        let by_step: Vec<_> = claims.chunk_by(|a, b| a.step == b.step).collect();
        let pairs = by_step
            .iter()
            .enumerate()
            .flat_map(|(at, later)| by_step[..at].iter().map(move |earlier| (earlier, later)));
        let (earlier, later) = pairs
            .filter(|(earlier, later)| !self.ancestry.precedes(earlier[0].step, later[0].step))
            .flat_map(|(earlier, later)| {
                earlier.iter().flat_map(|a| later.iter().map(move |b| (a, b)))
            })
            .find(|(a, b)| (a.changes_it || b.changes_it) && a.path.overlaps(&b.path))?;
        let [first, second] = [earlier, later].map(|claim| &self.plan.steps[claim.step].id);
        let path = std::cmp::max_by_key(&earlier.path, &later.path, |path| path.0.len());
        let subject = target.field(path);
        let cause = format!(
            "the steps `{first}` and `{second}` both write this, and either could go first"
        );
        let remedy =
            format!("add `{first}` to the `needs` of `{second}`, or write it in one step only");
        Some((later.step, Finding::new(PLAN_WRITE_CONFLICT, subject, cause, remedy)))
    }
}
