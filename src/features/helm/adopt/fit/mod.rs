//! Fits a chart to a live component: finds the values with which it renders what is running.
//!
//! The search works on any chart. Marks in the values show which value feeds which field. Template
//! conditions show which switch hides what. A render confirms each value that is kept.

mod candidate;
mod condition;
mod found;
mod gaps;
mod landings;
mod live;
mod markers;
mod outline;
mod pattern;
mod probes;
mod renders;
mod search;
mod switches;

use super::component::Member;
use crate::clients::helm::values::CommentedValues;
use crate::clients::helm::{Capabilities, Helm, Installation};
use crate::engine::View;
use crate::error::Result;
use crate::model::object::{FieldPath, ObjectRef, Resource};
use gaps::{Gap, Wanted};
use search::Search;

pub use renders::MAX_RENDERS;

pub struct Fitting<'a> {
    pub view: &'a View,
    pub helm: &'a Helm,
    /// The chart and release to fit. The search starts from its values.
    pub what: &'a Installation,
    pub capabilities: &'a Capabilities,
    /// Objects that are known to be the component's. The rest are found from them.
    pub members: Vec<Member>,
    pub wanted: Wanted<'a>,
    /// Limits the search to the settings that these finding subjects name.
    pub focus: Option<Vec<String>>,
    /// A callback that receives the number of renders so far.
    pub progress: &'a dyn Fn(usize),
}

pub struct Fit {
    /// What to add to the given values.
    pub values: CommentedValues,
    /// Each setting that the values keep or leave out, as a finding's subject and the value's key.
    pub keeps: Vec<(String, FieldPath)>,
    /// The values that the chart requires, but that no live object shows.
    pub unknown: Vec<FieldPath>,
    /// The live workloads that the chart does not render.
    pub left_out: Vec<ObjectRef>,
    /// The live workloads that cannot be changed in place to what the chart renders.
    pub to_replace: Vec<ObjectRef>,
    /// The install hooks, as `kind/name`.
    pub hooks: Vec<String>,
    /// The kinds that this user may not list, and that were not fitted.
    pub unreadable: Vec<Resource>,
    pub renders: usize,
}

impl Fitting<'_> {
    /// Searches for the values. Fails if the chart cannot be rendered at all.
    pub async fn run(&self) -> Result<Fit> {
        let mut search = Search::start(self).await?;
        search.run().await?;
        let unknown = search.take_placeholders();
        let Search { found, state, live, renderer, .. } = search;
        let workloads = |is_meant: fn(&Gap) -> bool| {
            let gaps = state.gaps.iter().filter(|gap| is_meant(gap));
            let mut targets: Vec<_> =
                gaps.filter_map(|gap| Some(gap.pair.live.as_ref()?.target.clone())).collect();
            targets.retain(|target| target.resource.is_workload());
            targets.dedup();
            targets
        };
        let hooks =
            state.render.hooks.iter().map(|it| format!("{}/{}", it.kind.to_lowercase(), it.name));
        let keeps = found.0.iter().flat_map(|entry| {
            entry.keeps.iter().chain(&entry.omits).map(|it| (it.clone(), entry.key.clone()))
        });
        Ok(Fit {
            values: found.explained(),
            keeps: keeps.collect(),
            unknown,
            left_out: workloads(|gap| gap.place.path.0.is_empty() || gap.place.is_name()),
            to_replace: workloads(|gap| {
                let both = gap.pair.live.as_ref().zip(gap.pair.rendered.as_ref());
                both.is_some_and(|(live, new)| {
                    super::replace::immutable_field(&live.target, &live.object, &new.document.body)
                        .is_some()
                })
            }),
            hooks: hooks.collect(),
            unreadable: live.inventory.unreadable,
            renders: renderer.used(),
        })
    }
}
