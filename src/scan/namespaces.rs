//! Namespaces that are stuck in deletion.

use super::ingresses::is_overdue;
use super::reader::Reader;
use crate::features::ingress::alb;
use crate::features::objects::codes::NAMESPACE_STUCK;
use crate::model::finding::Finding;
use crate::model::object::health::find_condition;
use crate::model::object::{Object, Resource, text};
use crate::support::text::{age, some_of};

const PURPOSE: &str = "stuck namespaces";

/// The failures that the namespace controller reports, the most telling first, with the remedy.
const FAILURES: [(&str, &str); 3] = [
    (
        "NamespaceDeletionDiscoveryFailure",
        "one API that does not answer holds every namespace; repair or delete it, as listed by `kubectl get apiservices`",
    ),
    ("NamespaceDeletionGroupVersionParsingFailure", "see `kubectl get apiservices`"),
    ("NamespaceDeletionContentFailure", "fix what stops those objects from being deleted"),
];
const FREE_FINALIZERS: &str = "repair the controllers that those finalizers belong to; clearing `spec.finalizers` would leave what they guard behind";

/// Finds the stuck namespaces. `stuck` has the Ingresses that were found to be stuck.
pub async fn check(reader: &Reader<'_>, stuck: &[&Object]) -> Vec<Finding> {
    let resource = Resource::namespaces();
    let terminating = |namespace: Object| namespace.is_terminating().then_some(namespace);
    let namespaces = match reader.namespace {
        None => reader.keep(PURPOSE, reader.query(&resource), terminating).await,
        Some(name) => {
            let own = reader.attempt(PURPOSE, reader.view.get(&resource.named(None, name)).await);
            own.map(Vec::from_iter)
        }
    };
    namespaces.iter().flatten().filter_map(|namespace| judge(namespace, stuck)).collect()
}

fn judge(namespace: &Object, stuck: &[&Object]) -> Option<Finding> {
    let since = namespace.deleted_at()?;
    let inside = stuck.iter().filter(|it| it.namespace() == Some(namespace.name()));
    let inside = some_of(inside.map(|it| alb::ingresses().reference(it)), 3);
    let reported = |kind| {
        let condition = find_condition(namespace, kind).filter(|it| it["status"] == "True")?;
        Some(text(&condition["message"]).to_owned())
    };
    let failure = FAILURES.iter().find_map(|(kind, remedy)| Some((reported(kind)?, *remedy)));
    let finalizers = || {
        let own = Some(some_of(namespace.finalizers(), 3)).filter(|names| !names.is_empty());
        let own = own.map(|names| format!("it is held by {names}"));
        Some((reported("NamespaceFinalizersRemaining").or(own)?, FREE_FINALIZERS))
    };
    let left = || {
        let left =
            reported("NamespaceContentRemaining").unwrap_or("it reports no cause".to_owned());
        (left, "see why what is left in it does not go")
    };
    // Every deletion starts with finalizers remaining, so those alone are not a problem yet.
    if failure.is_none() && inside.is_empty() && !is_overdue(namespace) {
        return None;
    }
    let (why, remedy) = failure.or_else(finalizers).unwrap_or_else(left);
    let mut cause = format!("it has been terminating for {}\n{why}", age(since));
    if !inside.is_empty() {
        cause += &format!("\nit waits for {inside}");
    }
    Some(Finding::new(NAMESPACE_STUCK, Resource::namespaces().reference(namespace), cause, remedy))
}
