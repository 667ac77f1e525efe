//! What rules out, or endangers, a change of an Auto Scaling group's purchase options.

use crate::clients::k8s::Query;
use crate::engine::View;
use crate::error::Result;
use crate::features::nodes::aws::scaling_group::ScalingGroup;
use crate::features::nodes::codes::{
    SPOT_MAX_PRICE, SPOT_NO_HANDLER, SPOT_SUSPENDED, SPOT_WARM_POOL,
};
use crate::model::finding::Finding;
use crate::model::object::{Object, Resource, items, text};
use crate::support::text::shell_word;

/// Reports the suspended processes without which an instance is not replaced.
pub fn suspended(group: &ScalingGroup) -> Option<Finding> {
    let needed = ["Launch", "Terminate"].into_iter();
    let names: Vec<_> =
        needed.filter(|name| group.status.suspended.iter().any(|it| it == name)).collect();
    let cause = format!(
        "it has {} suspended, so a drained instance would not be replaced",
        names.join(" and ")
    );
    let remedy = format!(
        "find out why, and then `aws autoscaling resume-processes --auto-scaling-group-name {} --scaling-processes {}`",
        shell_word(&group.name),
        names.join(" ")
    );
    (!names.is_empty()).then(|| Finding::new(SPOT_SUSPENDED, group.target(), cause, remedy))
}

pub fn settings(group: &ScalingGroup) -> impl Iterator<Item = Finding> {
    let warm_pool = group.status.has_warm_pool.then(|| {
        let cause = "it has a warm pool, and AWS refuses Spot instances in such a group";
        Finding::new(SPOT_WARM_POOL, group.target(), cause, "delete the warm pool first")
            .into_final()
    });
    let price = group.status.spot_max_price.as_ref().map(|price| {
        let cause = format!("it pays at most {price} an hour for Spot, which stays in force, so dearer types never launch");
        Finding::new(SPOT_MAX_PRICE, group.target(), cause, "clear its `SpotMaxPrice`, or accept this")
    });
    warm_pool.into_iter().chain(price)
}

/// Reports a cluster in which nothing drains a self-managed node that AWS takes back.
pub async fn termination_handler(view: &View, group: &ScalingGroup) -> Result<Option<Finding>> {
    let is_handler = |pod: &Object| {
        items(&pod["spec"]["containers"])
            .iter()
            .any(|it| text(&it["image"]).contains("termination-handler"))
    };
    let look = |found: &mut bool, pod: Object| *found |= is_handler(&pod);
    let is_running = view.fold(&Query::new(&Resource::pods(), None), look).await?;
    let cause = "Spot interruptions and capacity rebalancing end its instances undrained, and no termination handler runs in this cluster";
    let remedy = "install the AWS Node Termination Handler first, or accept this if something else drains them";
    Ok((!is_running).then(|| Finding::new(SPOT_NO_HANDLER, group.target(), cause, remedy)))
}
