//! Checks that hold for one chart only. To add a chart, give it a file like `cilium.rs`, and a line
//! in [`CHARTS`].

mod cilium;

use async_trait::async_trait;

use super::loss::Review;
use crate::clients::helm::Installation;
use crate::error::Result;
use crate::model::finding::Finding;

/// The charts with their own checks, by the `name` in Chart.yaml.
const CHARTS: &[(&str, &dyn KnownChart)] = &[("cilium", &cilium::Cilium)];

#[async_trait(?Send)]
trait KnownChart {
    /// Runs before the chart is rendered, so it can explain values that would stop that.
    fn check_values(&self, what: &Installation) -> Option<Finding>;

    /// Runs on the predicted install, with the live objects and trial renders at hand.
    async fn check(&self, review: &Review<'_>) -> Result<Vec<Finding>>;
}

fn find(what: &Installation) -> Option<&'static dyn KnownChart> {
    CHARTS.iter().find(|(name, _)| *name == what.chart.name).map(|(_, chart)| *chart)
}

pub(super) fn check_values(what: &Installation) -> Option<Finding> {
    find(what)?.check_values(what)
}

pub(super) async fn check(review: &Review<'_>) -> Result<Vec<Finding>> {
    match find(review.trials.what) {
        Some(chart) => chart.check(review).await,
        None => Ok(Vec::new()),
    }
}
