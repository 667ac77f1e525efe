//! Fits a chart to a live component: finds the values with which it renders what is running.
//!
//! It knows nothing of any chart. Marks in the values show which value feeds which field, the
//! templates' conditions show which switch hides what, and a render proves each value that is kept.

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
use crate::clients::helm::values::Explained;
use crate::clients::helm::{Capabilities, Helm, Installation};
use crate::engine::View;
use crate::error::Result;
use crate::model::object::{FieldPath, ObjectRef, Resource};
use gaps::{Gap, Wanted};
use search::Search;

pub use renders::MOST_RENDERS;

pub struct Fitting<'a> {
    pub view: &'a View,
    pub helm: &'a Helm,
    /// Its values are where the search starts.
    pub what: &'a Installation,
    pub capabilities: &'a Capabilities,
    /// Objects that are known to be the component's. The rest are found from them.
    pub members: Vec<Member>,
    pub wanted: Wanted<'a>,
    /// If only some settings are to be searched for, the subjects of their findings.
    pub focus: Option<Vec<String>>,
    /// Is told how many renders there have been.
    pub progress: &'a dyn Fn(usize),
}

pub struct Fit {
    /// What to add to the given values.
    pub values: Explained,
    /// What they keep or leave out, each as a finding names it and with its value's key.
    pub keeps: Vec<(String, FieldPath)>,
    /// The values that the chart cannot do without, and that nothing live shows.
    pub unknown: Vec<FieldPath>,
    /// The live workloads that the chart does not render.
    pub left_out: Vec<ObjectRef>,
    /// Those that it renders in a way to which they cannot be changed.
    pub to_replace: Vec<ObjectRef>,
    /// The install hooks, as `kind/name`.
    pub hooks: Vec<String>,
    /// The kinds that this user may not list, and that were not fitted.
    pub unreadable: Vec<Resource>,
    pub renders: usize,
}

impl Fitting<'_> {
    /// Fails if the chart cannot be rendered at all.
    pub async fn run(&self) -> Result<Fit> {
        let mut search = Search::start(self).await?;
        search.run().await?;
        let unknown = search.take_invented();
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
                    super::replace::obstacle(&live.target, &live.object, &new.document.body)
                        .is_some()
                })
            }),
            hooks: hooks.collect(),
            unreadable: live.inventory.unreadable,
            renders: renderer.used(),
        })
    }
}
