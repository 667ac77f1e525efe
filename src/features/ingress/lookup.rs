//! Reads the controllers, classes and Ingresses of a cluster.

use super::alb::{self, AlbInventory, Controller};
use crate::clients::k8s::{self, ApiError, Method, Query, Request, Right, WriteError};
use crate::engine::View;
use crate::error::Result;
use crate::model::object::{Object, ObjectRef, Resource};

/// Reads the inventory from all namespaces, because a group can span them.
pub async fn read_inventory(view: &View) -> Result<AlbInventory> {
    let all = async |resource| view.list(&Query::new(&resource, None)).await;
    let (deployments, classes, ingresses) = futures::try_join!(
        all(Controller::resource()),
        all(alb::classes()),
        all(alb::ingresses())
    )?;
    let params = alb_params(view, &classes).await?;
    let namespaces = alb_namespaces(view, &params).await?;
    Ok(AlbInventory::new(&deployments, classes, params, namespaces, ingresses))
}

/// Lists the namespaces, if any of these IngressClassParams selects among them.
pub async fn alb_namespaces(view: &View, params: &[Object]) -> Result<Vec<Object>> {
    if params.iter().all(|params| alb::namespace_selector(params).is_none()) {
        return Ok(Vec::new());
    }
    view.list(&Query::new(&Resource::namespaces(), None)).await
}

/// Reads the IngressClassParams that the controller's classes name.
pub async fn alb_params(view: &View, classes: &[Object]) -> Result<Vec<Object>> {
    // A class that is added later may name any of them.
    view.log_right(|| Right::on_all("get", &alb::class_params(), None));
    let served = classes.iter().filter(|class| alb::is_controllers_class(class));
    let names = served.filter_map(|class| class["spec"]["parameters"]["name"].as_str());
    let params =
        k8s::each(names, async |name| view.get(&alb::class_params().named(None, name)).await);
    params.await.into_iter().filter_map(Result::transpose).collect()
}

/// Tries removing the controller's finalizers in a dry run, and returns the refusal, if any.
pub async fn refusal_to_release(
    view: &View,
    target: &ObjectRef,
    manager: &str,
) -> Result<Option<ApiError>> {
    let Some(live) = view.get_live(target).await? else { return Ok(None) };
    let request = Request::new(Method::Merge, target, alb::release_patch(&live), manager);
    Ok(match view.try_write(&request, &live).await {
        Err(WriteError::Failed(error)) if error.is_refusal() => Some(error),
        Err(WriteError::Failed(error)) => return Err(error.into()),
        Err(stale) => return Err(stale.into_error(target)),
        Ok(_) => None,
    })
}
