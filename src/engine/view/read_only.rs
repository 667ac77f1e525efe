//! The cluster with a reviewer's rights: no dry run is sent, and what may not be read is as the
//! journal has last seen it, or else absent.
//!
//! Each refusal is in the log of rights, from which the preview says what it could not verify.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::authentication::v1::{SelfSubjectReview, UserInfo};

use super::{ClusterReader, View};
use crate::clients::k8s::{
    Accepted, ApiError, Catalog, Chunk, LogTail, Page, Query, Request, Right, RightsLog, WriteError,
};
use crate::engine::journal::History;
use crate::error::{ErrorKind, Result};
use crate::model::object::{Object, ObjectRef, Resource};

struct ReadOnly {
    reader: Rc<dyn ClusterReader>,
    rights: RightsLog,
    remembered: Rc<HashMap<ObjectRef, Option<Object>>>,
}

impl View {
    pub(in crate::engine) fn read_only(self, history: &History) -> Self {
        // Without the key, the journal has only stand-ins for a Secret's data.
        let effects =
            history.confirmed_effects().filter(|it| it.target.resource != Resource::secrets());
        let remembered = Rc::new(effects.map(|it| (it.target.clone(), it.after.clone())).collect());
        let reader =
            Rc::new(ReadOnly { reader: self.reader, rights: RightsLog::default(), remembered });
        Self { reader, is_read_only: true, ..self }
    }

    /// Whether this is for `plan --read-only`, which has no dry run and no key.
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }
}

fn or_nothing<T: Default>(read: Result<T>) -> Result<T> {
    read.or_else(
        |error| if error.kind == ErrorKind::Forbidden { Ok(T::default()) } else { Err(error) },
    )
}

#[async_trait(?Send)]
impl ClusterReader for ReadOnly {
    async fn get_all(&self, targets: &[&ObjectRef]) -> Vec<Result<Option<Object>>> {
        let or_remembered = |(read, target): (Result<_>, &&ObjectRef)| match read {
            Err(error) if error.kind == ErrorKind::Forbidden => {
                Ok(self.remembered.get(target).cloned().flatten())
            }
            read => read,
        };
        self.reader.get_all(targets).await.into_iter().zip(targets).map(or_remembered).collect()
    }

    async fn pages(&self, query: &Query, take: &mut dyn FnMut(Page)) -> Result<()> {
        or_nothing(self.reader.pages(query, take).await)
    }

    async fn first(&self, query: &Query, size: usize) -> Result<Chunk> {
        self.reader.first(query, size).await
    }

    async fn catalog(
        &self,
        is_enough: &dyn for<'c> Fn(&'c Catalog) -> bool,
    ) -> Result<Arc<Catalog>> {
        self.reader.catalog(is_enough).await
    }

    async fn server_version(&self) -> Result<String> {
        self.reader.server_version().await
    }

    async fn logs(&self, pod: &ObjectRef, container: &str, tail: LogTail) -> Result<String> {
        or_nothing(self.reader.logs(pod, container, tail).await)
    }

    async fn dry_run(&self, request: &Request, _: Option<&Object>) -> Result<Accepted, WriteError> {
        Err(WriteError::Failed(ApiError::without_dry_run(
            &request.target,
            "this preview is read-only",
        )))
    }

    /// The reviewer is not the one who will run the plan.
    async fn user(&self) -> Result<UserInfo> {
        self.rights
            .add(vec![Right::on_all("get", &Resource::of::<SelfSubjectReview>(), None)], true);
        Ok(UserInfo::default())
    }

    fn clock_skew(&self) -> i64 {
        self.reader.clock_skew()
    }

    fn logging_rights(&self, log: &RightsLog) -> Rc<dyn ClusterReader> {
        Rc::new(Self {
            reader: self.reader.logging_rights(log),
            rights: log.clone(),
            remembered: self.remembered.clone(),
        })
    }
}
