//! Keeps what is slow to find out, since a step is asked again after each change and wait.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use serde::Serialize;
use serde_json::json;

use crate::engine::Context;
use crate::support::digest::digest;

pub(super) struct Memo<T>(RefCell<HashMap<String, Rc<T>>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T> Memo<T> {
    /// Returns the value for `key`. The preview, the run and each retry make their own.
    pub async fn get<E>(
        &self,
        cx: &Context<'_>,
        key: &impl Serialize,
        make: impl Future<Output = Result<T, E>>,
    ) -> Result<Rc<T>, E> {
        let key = attempt_key(cx, key);
        if let Some(known) = self.0.borrow().get(&key) {
            return Ok(known.clone());
        }
        let made = Rc::new(make.await?);
        self.0.borrow_mut().insert(key, made.clone());
        Ok(made)
    }

    pub fn forget(&self) {
        self.0.borrow_mut().clear();
    }
}

/// Returns a digest of `key` that holds for this attempt at the step alone.
pub(super) fn attempt_key(cx: &Context<'_>, key: &impl Serialize) -> String {
    digest(&json!([cx.attempt.started, cx.view.is_preview(), key]))
}
