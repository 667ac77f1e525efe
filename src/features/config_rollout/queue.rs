//! What is left to roll, so that a round looks at its own workloads and not at all of them.

use std::collections::{HashMap, HashSet, VecDeque};

use super::workload::Workload;
use crate::engine::{Context, Decision, View};
use crate::error::Result;
use crate::model::object::{Object, ObjectRef, Selector};

pub struct Queue {
    /// It follows the workloads and their configuration.
    pub view: View,
    due: VecDeque<ObjectRef>,
    /// The workloads that this run has written to.
    pub started: HashSet<ObjectRef>,
    /// Those of them that the last round wrote to or waited for.
    open: Vec<ObjectRef>,
    /// The version of each ConfigMap and Secret when all workloads were last looked at.
    versions: HashMap<ObjectRef, Option<String>>,
}

impl Queue {
    pub fn new(view: &View, workloads: &[Workload], started: HashSet<ObjectRef>) -> Self {
        let versions = workloads.iter().flat_map(|workload| workload.versions.iter().cloned());
        Self {
            view: view.following(),
            due: VecDeque::new(),
            started,
            open: Vec::new(),
            versions: versions.collect(),
        }
    }

    /// Takes note of a round's decision, and of the workloads that it has left for later.
    pub fn advance(&mut self, decision: &mut Decision, put_off: Vec<ObjectRef>) {
        let written = decision.changes.iter().flat_map(|change| &change.effects);
        let awaited = decision.waits.iter().map(|wait| &wait.target);
        self.open = written.map(|effect| &effect.target).chain(awaited).cloned().collect();
        self.started.extend(self.open.iter().cloned());
        put_off.into_iter().rev().for_each(|target| self.due.push_front(target));
        decision.following = Some(self.view.clone());
    }

    pub fn is_empty(&self) -> bool {
        self.due.is_empty() && self.open.is_empty()
    }

    pub async fn follow(&self) {
        self.view.follow(self.started.iter().chain(&self.due).chain(self.versions.keys())).await;
    }

    /// Returns the next `size` workloads, and each started one that may not be rolled out. It is
    /// `None` if one is gone or no longer selected, or its configuration has changed, which may
    /// concern any other.
    pub async fn next_round(
        &mut self,
        cx: &Context<'_>,
        size: usize,
        selector: Option<&Selector>,
    ) -> Result<Option<Vec<Workload>>> {
        for target in &self.open {
            cx.last_written(target).inspect(|written| self.view.note_version(target, written));
        }
        let changed = self.view.take_changes().into_iter().filter(|it| self.started.contains(it));
        let next = self.due.drain(..size.min(self.due.len()));
        let mut seen = HashSet::new();
        let targets = self.open.drain(..).chain(changed).chain(next);
        let targets: Vec<_> = targets.filter(|target| seen.insert(target.clone())).collect();
        let mut found = Vec::new();
        for (target, object) in targets.iter().zip(self.view.get_all(&targets).await) {
            let is_meant = |it: &Object| {
                !it.is_terminating() && selector.is_none_or(|labels| labels.matches(it))
            };
            let Some(object) = object?.filter(is_meant) else { return Ok(None) };
            found.push((target.clone(), object));
        }
        let workloads = Workload::read_all(&self.view, found).await?;
        let mut versions = workloads.iter().flat_map(|workload| &workload.versions);
        let is_as_before = versions.all(|(source, now)| self.versions.get(source) == Some(now));
        Ok(is_as_before.then_some(workloads))
    }
}
