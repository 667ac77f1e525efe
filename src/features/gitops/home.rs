//! Reads the cluster that the controller runs in: this one, or a hub.

use crate::clients::k8s::Query;
use crate::engine::{Remote, RemoteView, View};
use crate::error::{Error, ErrorKind, Result};
use crate::model::object::{Object, ObjectRef, Resource};

pub enum Home<'a> {
    Here(&'a View),
    Hub(&'a Remote, Box<RemoteView>),
}

impl<'a> Home<'a> {
    /// Fails if a hub does not answer, or lacks the kind `app`: its objects would only seem gone.
    pub async fn open(view: &'a View, hub: Option<&'a Remote>, app: &Resource) -> Result<Self> {
        let Some(hub) = hub else { return Ok(Self::Here(view)) };
        let remote = view.remote(hub).await.map_err(|error| about(hub, error))?;
        if !remote.serves(app).await.map_err(|error| about(hub, error))? {
            return Err(Error::new(format!("the hub {hub} has no {app}"))
                .hint("`hub` has to name the cluster that Argo CD runs in"));
        }
        Ok(Self::Hub(hub, Box::new(remote)))
    }

    /// Whether this is the cluster with that UID.
    pub fn is_cluster(&self, uid: &str) -> bool {
        match self {
            Self::Here(_) => true,
            Self::Hub(_, remote) => remote.uid == uid,
        }
    }

    pub async fn get(&self, target: &ObjectRef) -> Result<Option<Object>> {
        match self {
            Self::Here(view) => view.get(target).await,
            Self::Hub(hub, remote) => remote.get(target).await.map_err(|error| about(hub, error)),
        }
    }

    /// Returns `None` if the user may not list these.
    pub async fn list(&self, query: &Query) -> Result<Option<Vec<Object>>> {
        let listed = match self {
            Self::Here(view) => view.list(query).await,
            Self::Hub(_, remote) => remote.list(query).await,
        };
        match (listed, self) {
            (Err(error), _) if error.kind == ErrorKind::Forbidden => Ok(None),
            (Err(error), Self::Hub(hub, _)) => Err(about(hub, error)),
            (listed, _) => listed.map(Some),
        }
    }
}

/// Names the hub in an error, and drops its kind, which the engine would read as this cluster's.
fn about(hub: &Remote, error: Error) -> Error {
    let hint = match error.kind {
        ErrorKind::Forbidden => {
            "on the hub, grant `get` on applications, appprojects and `argocd-cm`"
        }
        _ => "check the step's `hub`, and that kubectl reaches that cluster from here",
    };
    let suggestion = error.hint.filter(|hint| hint.starts_with("did you mean"));
    Error::new(format!("cannot read the hub {hub}: {}", error.message))
        .hint(suggestion.unwrap_or_else(|| hint.to_owned()))
}
