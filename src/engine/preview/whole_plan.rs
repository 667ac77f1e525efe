//! The checks that need the previews of all steps at once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::StepPreview;
use crate::clients::k8s::RightsLog;
use crate::engine::view::Forecast;
use crate::engine::{Change, Effect, Runner, View};
use crate::error::Result;

/// What a whole plan is predicted to do. Steps are known by their positions in the plan.
pub struct PreviewedPlan<'a> {
    runner: &'a Runner<'a>,
    steps: &'a [StepPreview],
    forecast: &'a Rc<Forecast>,
    rights: RefCell<HashMap<usize, RightsLog>>,
}

impl PreviewedPlan<'_> {
    pub fn changes(&self) -> impl Iterator<Item = (usize, &Change)> {
        self.steps.iter().flat_map(|step| step.changes().map(|change| (step.position, change)))
    }

    pub fn effects(&self) -> impl Iterator<Item = (usize, &Effect)> {
        self.steps.iter().flat_map(|step| step.effects().map(|effect| (step.position, effect)))
    }

    pub fn id(&self, step: usize) -> &str {
        &self.runner.plan.steps[step].id
    }

    pub fn precedes(&self, earlier: usize, later: usize) -> bool {
        self.runner.ancestry.precedes(earlier, later)
    }

    /// Returns the cluster before and after the plan. Reads count towards the rights of `step`.
    pub fn views(&self, step: usize) -> [View; 2] {
        let log = self.rights.borrow_mut().entry(step).or_default().clone();
        let now = self.runner.session.live.clone().logging_rights(&log);
        [now.clone(), now.after(self.forecast, self.runner.selected.clone())]
    }
}

impl Runner<'_> {
    /// Adds each finding to the step that it is reported under.
    pub(super) async fn check_whole_plan(
        &self,
        steps: &mut [StepPreview],
        forecast: &Rc<Forecast>,
    ) -> Result<()> {
        let mut findings = self.write_conflicts(steps);
        findings.extend(self.bypassed(steps).await?);
        let plan = PreviewedPlan { runner: self, steps, forecast, rights: RefCell::default() };
        for rules in self.session.env.registry.rules() {
            findings.extend(rules.check_plan(&plan).await?);
        }
        let rights = plan.rights.take();
        for step in &mut *steps {
            step.used.extend(rights.get(&step.position).map(RightsLog::take).unwrap_or_default());
        }
        for (position, mut finding) in findings {
            finding.apply_accept(&self.plan.steps[position].accept);
            if let Ok(at) = steps.binary_search_by_key(&position, |step| step.position)
                && steps[at].findings.iter().all(|known| known.identity() != finding.identity())
            {
                steps[at].findings.push(finding);
            }
        }
        Ok(())
    }
}
