//! A listing that a watch keeps up to date, so that looking at it again costs no request.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::RemoteHandle;
use futures::{AsyncBufRead, AsyncBufReadExt, FutureExt, StreamExt};
use serde::Deserialize;
use tokio::sync::Notify;

use super::bulk::MAX_PER_WANTED;
use super::{Api, PAGE_SIZE, Query};
use crate::model::object::{Object, secret};

/// The server ends each watch after this time. One that goes on for longer has lost its connection.
const WATCH_LENGTH: Duration = Duration::from_secs(20);
const GRACE: Duration = Duration::from_secs(5);

/// The objects of one kind in one namespace. The watch ends when this is dropped.
pub struct Mirror {
    content: Shared,
    _watching: RemoteHandle<()>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Content>>);

#[derive(Default)]
struct Content {
    objects: HashMap<String, Object>,
    /// The names of the objects that have changed since someone last asked.
    changed: HashSet<String>,
    /// The resource version up to which every change is known.
    version: u64,
    is_broken: bool,
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
enum WatchEvent {
    Added(Object),
    Modified(Object),
    Deleted(Object),
    Bookmark(Object),
}

impl Api {
    /// Lists and watches a query for the sake of `wanted` objects, and wakes `on_change` at each
    /// change. Returns `None` if that is refused or fails, or if the listing is far larger than that.
    pub async fn mirror(
        &self,
        query: &Query,
        wanted: usize,
        on_change: &Arc<Notify>,
    ) -> Option<Mirror> {
        let api = Self { rights_log: None, ..self.clone() };
        let mut content = Content::default();
        let mut token = String::new();
        let most = MAX_PER_WANTED * wanted;
        loop {
            let chunk = api.chunk(query, &token, most.min(PAGE_SIZE)).await.ok()?;
            content.objects.extend(chunk.objects.into_iter().map(|it| (it.name().to_owned(), it)));
            content.version = chunk.version.parse().ok()?;
            token = chunk.next;
            if token.is_empty() {
                break;
            } else if content.objects.len() + chunk.remaining.max(1) > most {
                return None;
            }
        }
        let mut events = api.watch(query, content.version).await?;
        let content = Shared(Arc::new(content.into()));
        let (query, shared, on_change) = (query.clone(), content.clone(), on_change.clone());
        let watching = async move {
            while shared.follow(events, &on_change).await.is_some() {
                let version = shared.lock().version;
                let Some(renewed) = api.watch(&query, version).await else { break };
                events = renewed;
            }
            shared.lock().is_broken = true;
            on_change.notify_one();
        };
        let (task, _watching) = watching.remote_handle();
        tokio::spawn(task);
        Some(Mirror { content, _watching })
    }

    async fn watch(&self, query: &Query, version: u64) -> Option<impl AsyncBufRead + use<>> {
        let call = (query.call("watch").param("watch", "true"))
            .param("resourceVersion", &version.to_string())
            .param("allowWatchBookmarks", "true")
            .param("timeoutSeconds", &WATCH_LENGTH.as_secs().to_string());
        self.transport.stream(&call).await
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Content> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the events of one watch. Returns `None` unless it ends as it was asked to.
    async fn follow(&self, events: impl AsyncBufRead, on_change: &Notify) -> Option<()> {
        let started = tokio::time::Instant::now();
        let deadline = started + WATCH_LENGTH + GRACE;
        let mut lines = std::pin::pin!(events.lines());
        while let Some(line) = tokio::time::timeout_at(deadline, lines.next()).await.ok()? {
            let event = serde_json::from_str(&line.ok()?).ok()?;
            self.lock().take(event)?;
            on_change.notify_one();
        }
        // To renew one that a proxy ends at once would be polling without a pause.
        (started.elapsed() > GRACE).then_some(())
    }
}

impl Content {
    fn take(&mut self, event: WatchEvent) -> Option<()> {
        use WatchEvent::{Added, Bookmark, Deleted, Modified};
        let (Added(object) | Modified(object) | Deleted(object) | Bookmark(object)) = &event;
        self.version = object.resource_version().parse().ok()?;
        let name = object.name().to_owned();
        match event {
            Bookmark(_) => return Some(()),
            Added(object) | Modified(object) => self.keep_newer(object),
            Deleted(object) if self.has_newer(&object) => {}
            Deleted(_) => drop(self.objects.remove(&name)),
        }
        self.changed.insert(name);
        Some(())
    }

    fn has_newer(&self, object: &Object) -> bool {
        self.objects.get(object.name()).is_some_and(|known| object.is_older_version_than(known))
    }

    fn keep_newer(&mut self, object: Object) {
        if !self.has_newer(&object) {
            secret::learn_if_secret(&object);
            self.objects.insert(object.name().to_owned(), object);
        }
    }

    fn note(&mut self, object: &Object) {
        if object.resource_version().parse().is_ok_and(|version: u64| version > self.version) {
            self.keep_newer(object.clone());
        }
    }
}

impl Mirror {
    pub fn is_current(&self) -> bool {
        !self.content.lock().is_broken
    }

    pub fn get(&self, name: &str) -> Option<Object> {
        self.content.lock().objects.get(name).cloned()
    }

    /// Takes an object that the server has just returned, since the watch may not have come to it.
    pub fn note(&self, object: &Object) {
        self.content.lock().note(object);
    }

    /// Returns the names of the objects that have changed since the last call.
    pub fn take_changes(&self) -> HashSet<String> {
        std::mem::take(&mut self.content.lock().changed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(version: usize) -> Object {
        json!({"metadata": {"name": "a", "resourceVersion": version.to_string()}}).into()
    }

    #[test]
    fn it_is_never_behind_the_watch_or_a_reply_whichever_comes_first() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            // Each version of the object, or `None` where it was deleted.
            let life: Vec<_> = (0..12).map(|it| (random.u8(..4) > 0).then(|| at(it + 1))).collect();
            let (mut content, mut watched, mut newest) = (Content::default(), 0, 0);
            while watched < life.len() {
                let replied = random.usize(..life.len());
                if let Some(reply) = life[replied].as_ref().filter(|_| random.bool()) {
                    content.note(reply);
                    newest = newest.max(replied);
                } else {
                    let gone = WatchEvent::Deleted(at(watched + 1));
                    content.take(life[watched].clone().map_or(gone, WatchEvent::Modified)).unwrap();
                    newest = newest.max(watched);
                    watched += 1;
                }
                assert_eq!(content.objects.get("a"), life[newest].as_ref(), "seed {seed}");
            }
        }
    }
}
