//! What bears on Ingresses, read in one go.

use super::View;
use crate::error::Result;
use crate::k8s::{self, ApiError, Method, Query, Request, Unwritten};
use crate::object::alb::{self, Controller, Estate};
use crate::object::{Object, ObjectRef};

impl View {
    /// From all namespaces, since groups span them.
    pub async fn alb_estate(&self) -> Result<Estate> {
        let all = async |resource| self.list(&Query::new(&resource, None)).await;
        let (deployments, classes, ingresses) = futures::try_join!(
            all(Controller::resource()),
            all(alb::classes()),
            all(alb::ingresses())
        )?;
        let params = self.alb_params(&classes).await?;
        let controllers = deployments.iter().filter_map(Controller::recognise).collect();
        Ok(Estate { controllers, classes, params, ingresses })
    }

    /// The parameters that the controller's classes name.
    pub async fn alb_params(&self, classes: &[Object]) -> Result<Vec<Object>> {
        let served = classes.iter().filter(|class| class["spec"]["controller"] == alb::CONTROLLER);
        let names = served.filter_map(|class| class["spec"]["parameters"]["name"].as_str());
        let params =
            k8s::each(names, async |name| self.get(&alb::class_params().named(None, name)).await);
        params.await.into_iter().filter_map(Result::transpose).collect()
    }

    /// What the server says against taking the controller's finalizers off, by a dry run.
    pub async fn refusal_to_release(
        &self,
        target: &ObjectRef,
        manager: &str,
    ) -> Result<Option<ApiError>> {
        let Some(live) = self.reach.api.get(target).await? else { return Ok(None) };
        let request = Request::new(Method::Merge, target, alb::release_patch(&live), manager);
        Ok(match self.reach.api.dry_run(&request, Some(&live)).await {
            Err(Unwritten::Failed(error)) if error.is_refusal() => Some(error),
            Err(Unwritten::Failed(error)) => return Err(error.into()),
            Err(stale) => return Err(stale.into_error(target)),
            Ok(_) => None,
        })
    }
}
