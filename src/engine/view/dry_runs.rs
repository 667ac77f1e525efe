//! Lets a run use the dry runs of its preview, where asking again could only repeat them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use super::View;
use crate::clients::helm::Rendered;
use crate::clients::k8s::{Accepted, Request, WriteError};
use crate::model::object::{Object, ObjectRef};

/// Others may change a policy or a webhook at any time, so an answer does not last. This goes by
/// the wall clock, which also runs while the machine sleeps.
const MAX_AGE: Duration = Duration::from_secs(30);

/// The server's answers in a preview. They are valid until an earlier step of the run writes.
#[derive(Clone, Default)]
pub struct DryRuns(Rc<RefCell<Answers>>);

#[derive(Default)]
struct Answers {
    writes: HashMap<ObjectRef, Vec<Answer>>,
    /// Helm's dry run of the step's install.
    render: Option<(SystemTime, Rc<Rendered>)>,
}

struct Answer {
    request: Request,
    /// The resource version of the object that the request was tried on, if there was one.
    version: Option<String>,
    at: SystemTime,
    result: Accepted,
}

#[derive(Clone)]
pub(super) enum DryRunCache {
    None,
    Recording(DryRuns),
    Reusing(DryRuns),
}

impl View {
    pub fn recording_dry_runs(self, dry_runs: &DryRuns) -> Self {
        Self { dry_run_cache: DryRunCache::Recording(dry_runs.clone()), ..self }
    }

    /// Returns a view that reuses these answers. It takes them, so that no later view has them.
    pub fn reusing_dry_runs(&self, dry_runs: &DryRuns) -> Self {
        let moved = DryRuns(Rc::new(dry_runs.0.take().into()));
        Self { dry_run_cache: DryRunCache::Reusing(moved), ..self.clone() }
    }

    pub fn recall_render(&self) -> Option<Rc<Rendered>> {
        let DryRunCache::Reusing(known) = &self.dry_run_cache else { return None };
        known.0.borrow().render.clone().filter(|(at, _)| is_fresh(*at)).map(|(_, render)| render)
    }

    /// Records a render against the cluster. `at` is when the render began.
    pub fn record_render(&self, at: SystemTime, rendered: &Rc<Rendered>) {
        if let DryRunCache::Recording(known) = &self.dry_run_cache {
            known.0.borrow_mut().render = Some((at, rendered.clone()));
        }
    }

    pub(super) async fn dry_run(
        &self,
        request: &Request,
        current: Option<&Object>,
    ) -> Result<Accepted, WriteError> {
        let version = current.map(|object| object.resource_version().to_owned());
        let fits = |answer: &&Answer| {
            (&answer.request, &answer.version) == (request, &version) && is_fresh(answer.at)
        };
        if let DryRunCache::Reusing(known) = &self.dry_run_cache
            && let Some(answer) =
                known.0.borrow().writes.get(&request.target).into_iter().flatten().find(fits)
        {
            return Ok(answer.result.clone());
        }
        let at = SystemTime::now();
        let result = self.reader.dry_run(request, current).await?;
        if let DryRunCache::Recording(known) = &self.dry_run_cache {
            let answer = Answer { request: request.clone(), version, at, result: result.clone() };
            known
                .0
                .borrow_mut()
                .writes
                .entry(request.target.clone())
                .or_insert_with(|| Vec::with_capacity(1))
                .push(answer);
        }
        Ok(result)
    }
}

fn is_fresh(at: SystemTime) -> bool {
    at.elapsed().is_ok_and(|age| age < MAX_AGE)
}
