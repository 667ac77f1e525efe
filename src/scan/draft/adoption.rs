//! The plan that makes a recognised, hand-installed component a Helm release.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::{ADOPT, Draft, Var};
use crate::error::{Error, Result};
use crate::helm::{ChartSource, Helm, Release, values};
use crate::k8s::Served;
use crate::scan::Component;
use crate::scan::known::Known;
use crate::scan::workloads::Recognised;
use crate::steps::{Rehearsal, rehearse};
use crate::text::{duration, some_of};
use crate::view::View;
use crate::yaml;

/// For fetching and trying one chart. A repository that a firewall hides never answers.
const PATIENCE: Duration = Duration::from_secs(180);

/// `None` unless the component is recognised by its main image.
pub async fn draft(component: &Component, view: &View, helm: &Helm) -> Option<Draft> {
    let Component { name, namespace, members, chart, .. } = component;
    let (leader, chart) = (members.first()?, chart.as_ref()?);
    let Recognised { known, main: Some(main), instance, .. } = leader.recognised.as_ref()? else {
        return None;
    };
    // A chart puts its release's name in selectors, and those cannot change.
    let release =
        Release { name: instance.as_ref().unwrap_or(name).clone(), namespace: namespace.clone() };

    let mut vars = Vec::new();
    if known.repo.is_some() {
        let about = match &component.versions[..] {
            [] => "the version of the chart that matches what runs".to_owned(),
            versions => format!("the version of the chart that ships {}", some_of(versions, 3)),
        };
        vars.push(Var { name: "chartVersion".into(), about, default: chart.version.clone() });
    }
    let mut in_plan = json!({});
    if let Some(key) = &known.name_value {
        key.set(&mut in_plan, &leader.target.name);
    }
    let mut at_hand = in_plan.clone();
    for needed in &known.values {
        let default = needed.seen_in(main).map(str::to_owned);
        if let Some(seen) = &default {
            needed.key.set(&mut at_hand, seen);
        }
        needed.key.set(&mut in_plan, &format!("{{{{ vars.{} | str }}}}", needed.var));
        vars.push(Var { name: needed.var.clone(), about: needed.about.clone(), default });
    }

    let mut kinds: Vec<_> = members.iter().map(|it| it.target.resource.plural.as_str()).collect();
    kinds.sort_unstable();
    kinds.dedup();
    let inline = values::leaves(&in_plan).next().and_then(|_| yaml::to_string(&in_plan).ok());
    let facts = json!({
        "release": release.name,
        "namespace": namespace,
        "repo": known.repo.as_deref().unwrap_or_default(),
        "chart": known.chart,
        "values": inline.iter().flat_map(|text| text.lines()).collect::<Vec<_>>(),
        "kinds": kinds,
        "globs": served_groups(view, known).await,
        "churn": known.churn,
    });
    let purpose = format!("Move the hand-installed {name} in {namespace} to Helm");
    let mut draft =
        Draft { vars, ..Draft::new(format!("adopt-{}", release.name), purpose, (ADOPT, facts)) };
    let rehearsal = try_chart(view, helm, known, (release, chart.version.clone(), at_hand)).await;
    draft.notes = notes(component, &rehearsal);
    draft.values = Some(rehearsal.ok().and_then(|it| it.suggested).unwrap_or(json!({})));
    Some(draft)
}

/// Globs for the component's API groups that this cluster has. One that matches nothing would block.
async fn served_groups(view: &View, known: &Known) -> Vec<String> {
    let mut globs = Vec::new();
    for group in &known.groups {
        let served = view.served(|served: &Served| served.resource.group == *group).await;
        globs.extend((!served.is_ok_and(|it| it.is_empty())).then(|| format!("*.{group}")));
    }
    globs
}

async fn try_chart(
    view: &View,
    helm: &Helm,
    known: &Known,
    (release, version, values): (Release, Option<String>, Value),
) -> Result<Rehearsal> {
    let source = match &known.repo {
        None => ChartSource::local(Path::new(&known.chart))?,
        Some(_) if version.is_none() => return Err(Error::new("the chart's version is not known")),
        Some(repo) => ChartSource::in_repo(repo, &known.chart, version, false),
    };
    let rehearsal = tokio::time::timeout(PATIENCE, rehearse(view, helm, (release, source, values)));
    let slow = |_| Error::new(format!("trying the chart took over {}", duration(PATIENCE)));
    rehearsal.await.map_err(slow)?
}

fn notes(component: &Component, rehearsal: &Result<Rehearsal>) -> Vec<String> {
    let rehearsal = match rehearsal {
        Ok(rehearsal) => rehearsal,
        Err(error) => {
            let why = error.message.lines().next().unwrap_or_default();
            return vec![format!("No values are suggested yet: {why}.")];
        }
    };
    let targets = component.members.iter().map(|member| &member.target);
    let left_out = some_of(targets.filter(|target| !rehearsal.adopted.contains(target)), 5);
    let note = format!(
        "With these values the chart does not render {left_out}. Have it do so, or that stays outside the release, perhaps beside a twin."
    );
    Vec::from_iter((!left_out.is_empty()).then_some(note))
}
