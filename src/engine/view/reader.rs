//! All that a view can ask of the cluster. None of it writes.

use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::authentication::v1::UserInfo;
use tokio::sync::Notify;

use crate::clients::Clients;
use crate::clients::k8s::{
    Accepted, Catalog, Chunk, LogTail, Mirror, Page, Query, Request, RightsLog, WriteError,
};
use crate::error::Result;
use crate::model::object::{Object, ObjectRef};

#[async_trait(?Send)]
pub trait ClusterReader {
    async fn get_all(&self, targets: &[&ObjectRef]) -> Vec<Result<Option<Object>>>;
    async fn pages(&self, query: &Query, take: &mut dyn FnMut(Page)) -> Result<()>;
    /// Returns the start of a listing.
    async fn first(&self, query: &Query, size: usize) -> Result<Chunk>;
    /// Returns a listing that stays up to date, if that can be had and is worth it for `wanted` objects.
    async fn mirror(
        &self,
        _query: &Query,
        _wanted: usize,
        _on_change: &Arc<Notify>,
    ) -> Option<Mirror> {
        None
    }
    /// Returns the kinds that the cluster serves. They are read again unless `is_enough` holds.
    async fn catalog(
        &self,
        is_enough: &dyn for<'c> Fn(&'c Catalog) -> bool,
    ) -> Result<Arc<Catalog>>;
    async fn server_version(&self) -> Result<String>;
    async fn logs(&self, pod: &ObjectRef, container: &str, tail: LogTail) -> Result<String>;
    async fn dry_run(
        &self,
        request: &Request,
        current: Option<&Object>,
    ) -> Result<Accepted, WriteError>;
    /// Returns who the cluster takes this run for.
    async fn user(&self) -> Result<UserInfo> {
        Ok(UserInfo::default())
    }
    /// Returns the seconds by which the cluster's clock is ahead of this machine's.
    fn clock_skew(&self) -> i64 {
        0
    }
    /// Returns the same reader, which notes the rights that its requests use.
    fn logging_rights(&self, log: &RightsLog) -> Rc<dyn ClusterReader>;
}

#[async_trait(?Send)]
impl ClusterReader for Clients {
    async fn get_all(&self, targets: &[&ObjectRef]) -> Vec<Result<Option<Object>>> {
        self.get_all(targets).await
    }

    async fn pages(&self, query: &Query, take: &mut dyn FnMut(Page)) -> Result<()> {
        self.api
            .pages(query, |page| {
                take(page);
                Ok(())
            })
            .await
    }

    async fn first(&self, query: &Query, size: usize) -> Result<Chunk> {
        Ok(self.api.chunk(query, "", size).await?)
    }

    async fn mirror(
        &self,
        query: &Query,
        wanted: usize,
        on_change: &Arc<Notify>,
    ) -> Option<Mirror> {
        self.api.mirror(query, wanted, on_change).await
    }

    async fn catalog(
        &self,
        is_enough: &dyn for<'c> Fn(&'c Catalog) -> bool,
    ) -> Result<Arc<Catalog>> {
        Ok(self.api.catalog(is_enough).await?)
    }

    async fn server_version(&self) -> Result<String> {
        Ok(self.api.server_version().await?)
    }

    async fn logs(&self, pod: &ObjectRef, container: &str, tail: LogTail) -> Result<String> {
        Ok(self.api.logs(pod, container, tail).await?)
    }

    async fn dry_run(
        &self,
        request: &Request,
        current: Option<&Object>,
    ) -> Result<Accepted, WriteError> {
        self.api.dry_run(request, current).await
    }

    async fn user(&self) -> Result<UserInfo> {
        Ok(self.api.user().await?)
    }

    fn clock_skew(&self) -> i64 {
        self.api.clock_skew()
    }

    fn logging_rights(&self, log: &RightsLog) -> Rc<dyn ClusterReader> {
        Rc::new(Self { api: self.api.logging_rights(log), aws: self.aws.clone() })
    }
}
