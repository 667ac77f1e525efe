//! Predicts the deletion of an object. What goes with it is added when the change is judged.

use serde_json::Value;

use super::View;
use super::predict::rejection;
use crate::clients::k8s::{Method, Request, WriteError};
use crate::engine::{Action, Change, Effect, Reversibility};
use crate::error::Result;
use crate::model::finding::Checked;
use crate::model::object::{Object, ObjectRef};

impl View {
    /// Fails with a finding if the server would refuse this deletion.
    pub async fn try_removal(&self, request: &Request, object: &Object) -> Checked<()> {
        if self.is_foreseen(&request.target) {
            return Ok(());
        }
        match self.dry_run_latest(&mut request.clone(), &mut Some(object.clone())).await? {
            Ok(_) => Ok(()),
            Err(WriteError::Failed(error)) if error.lacks_dry_run() => Ok(()),
            Err(WriteError::Failed(error)) => Err(rejection(&request.target, error)),
            Err(stale) => Err(stale.into_error(&request.target).into()),
        }
    }

    /// Says why a saved copy would not undo deleting an object, by the rules of all features.
    pub fn lost_by_deleting(&self, target: &ObjectRef, object: &Object) -> Result<Option<String>> {
        let deletion = Effect::new(target, Some(object.clone()), None, "");
        let worst = self.registry.reversibility_by_rules(&deletion)?;
        Ok(if let Some(Reversibility::Irreversible(loss)) = worst { Some(loss) } else { None })
    }

    pub async fn propose_delete(
        &self,
        target: &ObjectRef,
        object: &Object,
        manager: &str,
    ) -> Checked<Change> {
        let request = Request::new(Method::Delete, target, Value::Null, manager);
        self.try_removal(&request, object).await?;
        let deletion = Effect::new(target, Some(object.clone()), None, manager);
        Ok(Change::new(Action::Write(request), vec![deletion]))
    }
}
