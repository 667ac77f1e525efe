//! Which blockers a preview puts off, because an earlier step may cure them.

use std::collections::BTreeMap;

use super::Runner;
use super::preview::{StepPreview, Work};
use crate::change::{Effect, Verb};
use crate::finding::{Code, Severity};
use crate::object::{Resource, alb};

impl Runner<'_> {
    /// Puts off the blockers that the step's prerequisites may yet cure.
    pub(super) fn defer(&self, preview: &mut StepPreview, done: &BTreeMap<usize, StepPreview>) {
        let earlier =
            || self.lineage.ancestors(preview.position).ones().filter_map(|step| done.get(&step));
        for finding in preview.findings.iter_mut().filter(|finding| finding.blocks()) {
            let changes = |relevant: fn(&Resource) -> bool| {
                earlier()
                    .flat_map(StepPreview::effects)
                    .any(|effect| relevant(&effect.target.resource) && !effect.transient)
            };
            let awaits_controllers = || earlier().any(StepPreview::awaits_controllers);
            let may_be_cured = match finding.code {
                // An operator may bring its own kinds, and those have a group with a dot.
                Code::KindUnknown => finding.subject.contains('.') && awaits_controllers(),
                Code::ObjectMissing | Code::BackupNothingMatches | Code::ObjectTerminating => {
                    awaits_controllers()
                }
                Code::WebhookDown => {
                    awaits_controllers()
                        || changes(|kind| {
                            kind.is_webhook() || kind.is_workload() || kind.kind == "Service"
                        })
                }
                Code::ObjectRefused | Code::PermissionMissing => changes(governs_admission),
                Code::IngressControllerAbsent
                | Code::IngressClassMissing
                | Code::IngressCredentials => awaits_controllers(),
                Code::IngressControllerUnready | Code::IngressWebhook => {
                    awaits_controllers() || changes(|kind| *kind != alb::ingresses())
                }
                Code::IngressGroupBroken => awaits_controllers() || changes(|_| true),
                // It is terminating, and an earlier step waits for it to go.
                Code::IngressStranded => {
                    earlier().flat_map(|step| &step.claims).any(|(target, field)| {
                        field.0.is_empty() && target.to_string() == finding.subject
                    })
                }
                Code::WaitHopeless => awaits_controllers() || changes(|_| true),
                _ => false,
            };
            if may_be_cured {
                finding.severity = Severity::Deferred;
            }
        }
    }
}

impl StepPreview {
    /// Whether controllers may make objects, unforeseen, before this step ends.
    fn awaits_controllers(&self) -> bool {
        let starts_pods = |effect: &Effect| {
            effect.restarts_pods()
                || (effect.verb() == Verb::Create && effect.target.resource.is_workload())
        };
        let waits = self.work.iter().any(|work| matches!(work, Work::Wait(_) | Work::Hold(_)));
        self.is_deferred()
            || (!self.is_gate && self.work.iter().any(|work| matches!(work, Work::Pause(_))))
            || (waits && (self.changes().next().is_none() || self.effects().any(starts_pods)))
    }
}

/// Whether objects of this kind decide what others are allowed.
fn governs_admission(resource: &Resource) -> bool {
    let groups = [
        "rbac.authorization.k8s.io",
        "admissionregistration.k8s.io",
        "kyverno.io",
        "constraints.gatekeeper.sh",
    ];
    groups.contains(&resource.group.as_str())
        || resource.is("", &["Namespace", "ResourceQuota", "LimitRange", "ServiceAccount"])
        || resource.is("scheduling.k8s.io", &["PriorityClass"])
}
