//! Asks the server whether a pod may be evicted.

use super::View;
use super::predict::rejection;
use crate::finding::Checked;
use crate::k8s::{Request, Unwritten};
use crate::object::Object;

impl View {
    /// Why the pod may not be evicted just now, if it may not.
    pub async fn try_eviction(&self, pod: &Object, manager: &str) -> Checked<Option<String>> {
        let request = Request::eviction(pod, manager);
        match self.reach.api.dry_run(&request, Some(pod)).await {
            Ok(_) => Ok(None),
            Err(Unwritten::Stale { .. }) => Ok(Some("it has just changed".to_owned())),
            Err(Unwritten::Failed(error)) if error.puts_eviction_off() => Ok(Some(error.message)),
            Err(Unwritten::Failed(error)) if error.lacks_dry_run() => Ok(None),
            Err(Unwritten::Failed(error)) => Err(rejection(&request.target, error)),
        }
    }
}
