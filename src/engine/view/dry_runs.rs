//! Lets a run use the dry runs of its preview, where asking again could only repeat them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use super::View;
use crate::clients::helm::Rendered;
use crate::clients::k8s::{Request, WriteError};
use crate::model::object::{Object, ObjectRef};

/// Others may change a policy or a webhook at any time, so an answer does not last. This goes by
/// the wall clock, which also runs while the machine sleeps.
const SHELF_LIFE: Duration = Duration::from_secs(30);

/// What the server answered in a preview. That holds until the run writes what comes before it.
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
    /// That of the object which it was tried on, if there was one.
    version: Option<String>,
    at: SystemTime,
    result: Object,
}

#[derive(Clone)]
pub(super) enum Memory {
    None,
    Recording(DryRuns),
    Recalling(DryRuns),
}

impl View {
    pub fn recording(self, dry_runs: &DryRuns) -> Self {
        Self { memory: Memory::Recording(dry_runs.clone()), ..self }
    }

    /// The answers move into this view, so that no later one has them.
    pub fn recalling(&self, dry_runs: &DryRuns) -> Self {
        let moved = DryRuns(Rc::new(dry_runs.0.take().into()));
        Self { memory: Memory::Recalling(moved), ..self.clone() }
    }

    pub fn recall_render(&self) -> Option<Rc<Rendered>> {
        let Memory::Recalling(known) = &self.memory else { return None };
        known.0.borrow().render.clone().filter(|(at, _)| is_fresh(*at)).map(|(_, render)| render)
    }

    /// For a render against the cluster that began `at` that time.
    pub fn record_render(&self, at: SystemTime, rendered: &Rc<Rendered>) {
        if let Memory::Recording(known) = &self.memory {
            known.0.borrow_mut().render = Some((at, rendered.clone()));
        }
    }

    pub(super) async fn dry_run(
        &self,
        request: &Request,
        current: Option<&Object>,
    ) -> Result<Object, WriteError> {
        let version = current.map(|object| object.resource_version().to_owned());
        let fits = |answer: &&Answer| {
            (&answer.request, &answer.version) == (request, &version) && is_fresh(answer.at)
        };
        if let Memory::Recalling(known) = &self.memory
            && let Some(answer) =
                known.0.borrow().writes.get(&request.target).into_iter().flatten().find(fits)
        {
            return Ok(answer.result.clone());
        }
        let at = SystemTime::now();
        let result = self.reader.dry_run(request, current).await?;
        if let Memory::Recording(known) = &self.memory {
            let answer = Answer { request: request.clone(), version, at, result: result.clone() };
            known.0.borrow_mut().writes.entry(request.target.clone()).or_default().push(answer);
        }
        Ok(result)
    }
}

fn is_fresh(at: SystemTime) -> bool {
    at.elapsed().is_ok_and(|age| age < SHELF_LIFE)
}
