//! The clients for everything outside this process: Kubernetes, AWS, Helm, Git and other programs.

pub mod aws;
pub mod command;
pub mod git;
pub mod helm;
pub mod k8s;
pub mod process;

use std::rc::Rc;

use futures::StreamExt;

use crate::error::{Error, Result};
use crate::model::object::{Object, ObjectRef};
use crate::support::tally::Count;
use aws::Aws;
use k8s::Api;

/// Maps items to requests, `most` at a time, and keeps their order.
async fn at_once<I: IntoIterator, F: Future>(
    most: usize,
    items: I,
    request: impl FnMut(I::Item) -> F,
) -> Vec<F::Output> {
    let items = items.into_iter();
    let count = Count::start(items.size_hint().0);
    let replies = futures::stream::iter(items).map(request).buffered(most);
    replies.inspect(|_| count.add(1)).collect().await
}

/// The cluster and its AWS account.
#[derive(Clone)]
pub struct Clients {
    pub api: Api,
    /// This is `None` if the plan names no EKS cluster.
    pub aws: Option<Rc<Aws>>,
}

impl Clients {
    pub async fn get(&self, target: &ObjectRef) -> Result<Option<Object>> {
        if aws::is_aws_object(target) {
            Ok(self.aws_for(target)?.get(target).await?)
        } else if target.resource.is_in_cluster() {
            Ok(self.api.get(target).await?)
        } else {
            Ok(None)
        }
    }

    /// Returns what `get` would for each target, in fewer requests.
    pub async fn get_all(&self, targets: &[&ObjectRef]) -> Vec<Result<Option<Object>>> {
        let (inside, outside): (Vec<_>, Vec<_>) =
            targets.iter().partition(|target| target.resource.is_in_cluster());
        let mut inside = self.api.get_all(&inside).await.into_iter().map(|reply| Ok(reply?));
        let mut outside = aws::each(outside, |target| self.get(target)).await.into_iter();
        let next = |target: &&ObjectRef| {
            if target.resource.is_in_cluster() { inside.next() } else { outside.next() }
        };
        targets.iter().filter_map(next).collect()
    }

    pub fn aws_for(&self, target: &ObjectRef) -> Result<&Aws> {
        self.aws.as_deref().ok_or_else(|| {
            Error::new(format!("{target} is in AWS, which is out of reach"))
                .hint("check that the plan has `cluster.eks`, and that you are logged in to AWS")
        })
    }
}
