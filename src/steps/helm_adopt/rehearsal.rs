//! The search for values, for someone who may only read: no plan, no journal and no dry run.

use serde_json::Value;
use tokio::sync::OnceCell;

use super::loss::{Review, lost};
use super::trials::Trials;
use super::{HelmAdopt, suggest};
use crate::change::Effect;
use crate::error::Result;
use crate::helm::{ChartSource, Helm, MANAGER, Release};
use crate::k8s;
use crate::object::ObjectRef;
use crate::object::document::Document;
use crate::object::merge::overlay;
use crate::view::View;

pub struct Rehearsal {
    /// The values that would keep live settings.
    pub suggested: Option<Value>,
    /// The live objects that the chart renders, of those that can be read.
    pub adopted: Vec<ObjectRef>,
}

/// Lays the chart over the live objects locally. Only a preview asks the server, and has the last word.
pub async fn rehearse(
    view: &View,
    helm: &Helm,
    (release, source, values): (Release, ChartSource, Value),
) -> Result<Rehearsal> {
    let step = HelmAdopt {
        release,
        source,
        values,
        hooks: false,
        wait: false,
        inputs: String::new(),
        upgrade_from: None,
        lints: Vec::new(),
        chart: OnceCell::new(),
        running_chart: OnceCell::from(None),
        trials: Default::default(),
    };
    let (what, capabilities) = (step.installation(helm).await?, view.capabilities().await?);
    let rendered = helm.render(&what, Some(&capabilities)).await?;
    let lay_over = async |document: &Document| {
        let target = view.locate(document, Some(&step.release.namespace)).await.ok()?;
        let live = view.get(&target).await.ok()??;
        let content = overlay(&live.content(), &step.release.stamp(document.body_for(&target)));
        Some(Effect::new(&target, Some(live.clone()), Some(live.with_content(content)), MANAGER))
    };
    let effects: Vec<_> =
        k8s::each(&rendered.objects, lay_over).await.into_iter().flatten().collect();
    let trials = Trials { helm, what: &what, capabilities, cache: &step.trials };
    let review = Review::new((view, &[]), &step, trials, &rendered, &effects, &[]);
    Ok(Rehearsal {
        suggested: suggest::values(&review, &mut lost(&review).await).await?,
        adopted: effects.iter().map(|effect| effect.target.clone()).collect(),
    })
}
