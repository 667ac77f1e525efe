//! What the install would take away.

use crate::change::Effect;
use crate::finding::{Code, Finding};
use crate::helm::Release;
use crate::helm::recipe::stamps;
use crate::object::ownership::owners;
use crate::object::secret;
use crate::steps::Context;

pub(super) fn report(cx: &Context<'_>, release: &Release, effects: &[Effect]) -> Vec<Finding> {
    let own = cx.own_effects();
    let mut findings = Vec::new();
    let mut adopts = false;
    for effect in effects {
        // What an earlier attempt of this run wrote is not a setting to be kept.
        let earlier = own.iter().filter(|(_, earlier)| earlier.target == effect.target);
        let original =
            earlier.rfold(effect.before.clone(), |object, (_, earlier)| earlier.backward(object));
        let (Some(original), Some(live)) = (original, &effect.before) else { continue };
        adopts = true;
        if let Some(other) = Release::claiming(&original).filter(|other| other != release) {
            let cause = format!(
                "it belongs to {other}, which would still delete it on an upgrade or uninstall"
            );
            let remedy = "take it out of that release first, or out of this chart";
            findings.push(Finding::new(Code::HelmOtherRelease, &effect.target, cause, remedy));
        }
        for field in effect.fields() {
            let had = field.path.get(&original);
            if had.is_none()
                || had == field.after.as_ref()
                || field.path.is_order()
                || stamps().contains(&field.path)
            {
                continue;
            }
            let show = |value| secret::show(&effect.target.resource, &field.path, value);
            let set_by = owners(live, &field.path)
                .first()
                .map(|owner| format!(", set by {owner}"))
                .unwrap_or_default();
            let cause = format!(
                "{} -> {}{set_by}",
                show(field.before.as_ref()),
                show(field.after.as_ref())
            );
            let remedy = "set the chart's values so that it keeps the live setting";
            findings.push(Finding::new(
                Code::HelmSettingLost,
                effect.target.field(&field.path),
                cause,
                remedy,
            ));
        }
    }
    if !adopts {
        let cause = "none of the chart's objects is there, so this installs and adopts nothing";
        findings.push(Finding::new(
            Code::HelmFreshInstall,
            release,
            cause,
            "if that is a surprise, check `release` and `namespace`",
        ));
    }
    findings
}
