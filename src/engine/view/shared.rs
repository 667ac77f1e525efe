//! Lets steps share the reads that cover a whole namespace or the whole cluster.
//!
//! Without this, a plan that deletes many objects would list every kind for each of them.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use tokio::sync::Mutex;

use super::View;
use super::addresses::Addresses;
use super::inventory::{Inventory, Overview};
use crate::clients::k8s::{Method, Request};
use crate::engine::{Action, Change};
use crate::error::Result;

/// A read is shared for this long, or for as long as it took if that is longer. This goes by the
/// wall clock, which also runs while the machine sleeps.
const MAX_AGE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct SharedReads {
    /// By namespace, or `None` for the cluster.
    pub inventories: RefCell<HashMap<Option<String>, Recent<Inventory>>>,
    pub overview: RefCell<Recent<Overview>>,
    /// Every namespace that has been surveyed.
    pub namespaces: RefCell<HashSet<String>>,
    pub addresses: RefCell<Recent<Addresses>>,
}

/// The result of a read, until it is too old. Those who ask at the same time wait for one read.
pub(super) struct Recent<T>(Rc<Mutex<Option<Entry<T>>>>);

struct Entry<T> {
    value: Rc<T>,
    at: SystemTime,
    lasts: Duration,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Rc::default())
    }
}

impl<T> Clone for Recent<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Recent<T> {
    pub async fn or_read(self, read: impl Future<Output = Result<T>>) -> Result<Rc<T>> {
        let mut entry = self.0.lock().await;
        if let Some(known) =
            entry.as_ref().filter(|it| it.at.elapsed().is_ok_and(|age| age < it.lasts))
        {
            return Ok(known.value.clone());
        }
        let began = SystemTime::now();
        let value = Rc::new(read.await?);
        let lasts = began.elapsed().unwrap_or_default().clamp(MAX_AGE, 5 * MAX_AGE);
        *entry = Some(Entry { value: value.clone(), at: SystemTime::now(), lasts });
        Ok(value)
    }

    /// Returns the result, however old, unless it is being read.
    pub fn peek(&self) -> Option<Rc<T>> {
        Some(self.0.try_lock().ok()?.as_ref()?.value.clone())
    }
}

impl View {
    /// Makes the next step that needs a shared read make its own.
    pub(in crate::engine) fn forget_shared(&self) {
        self.forget_inventories();
        self.shared.addresses.take();
    }

    fn forget_inventories(&self) {
        self.shared.inventories.take();
        self.shared.overview.take();
    }

    /// Keeps the shared reads true to a change that has been made, or may have been.
    pub(in crate::engine) fn note_performed(&self, change: &Change) {
        // An object that is listed and gone does no harm, since it is read before it is saved.
        if !matches!(change.action, Action::Write(Request { method: Method::Delete, .. })) {
            self.forget_inventories();
        }
        let addresses = self.shared.addresses.borrow().peek();
        match addresses.filter(|_| matches!(change.action, Action::Write(_))) {
            Some(addresses) => change.effects.iter().for_each(|effect| addresses.note(effect)),
            None => drop(self.shared.addresses.take()),
        }
    }
}
