//! The cluster and its AWS account, as one place to read objects from.

use std::rc::Rc;

use crate::aws::{self, Aws};
use crate::error::{Error, Result};
use crate::k8s::Api;
use crate::object::{Object, ObjectRef};

#[derive(Clone)]
pub struct Reach {
    pub api: Api,
    /// `None` if the plan names no EKS cluster.
    pub aws: Option<Rc<Aws>>,
}

impl Reach {
    pub async fn get(&self, target: &ObjectRef) -> Result<Option<Object>> {
        match aws::holds(target) {
            true => Ok(self.aws_for(target)?.get(target).await?),
            false if !target.resource.is_in_cluster() => Ok(None),
            false => Ok(self.api.get(target).await?),
        }
    }

    pub fn aws_for(&self, target: &ObjectRef) -> Result<&Aws> {
        self.aws.as_deref().ok_or_else(|| {
            Error::new(format!("{target} is in AWS, which is out of reach"))
                .hint("check that the plan has `cluster.eks`, and that you are logged in to AWS")
        })
    }
}
