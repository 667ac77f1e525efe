//! `argocdHandover` and `fluxHandover`: a Helm release passes to a GitOps controller.
//!
//! Both steps predict the controller's first sync. They journal that prediction, with every
//! object's prior state, before the controller learns of the release. So whatever the controller
//! does, at any time, can be undone.

pub mod argocd;
mod delivery;
mod deployed;
mod exposure;
mod first_sync;
pub mod flux;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use crate::clients::helm::Release;
use crate::engine::CompileContext;
use crate::error::{Error, Result};
use crate::model::object::ObjectRef;
use crate::model::object::provenance::{ARGO_MANAGER, FLUX_MANAGER};
use crate::support::text::url_has_login;
use deployed::Rendering;

/// What the two steps have in common.
struct Handover {
    tool: Tool,
    release: Release,
    repo: Option<String>,
    chart: Option<String>,
    version: Option<String>,
    plain_http: bool,
    /// The Argo CD Application or the Flux HelmRelease.
    app: ObjectRef,
    write_to: Option<PathBuf>,
    create: bool,
    /// A cache of renders, keyed by a digest of the chart's origin and its values.
    renderings: RefCell<HashMap<String, Rc<Rendering>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tool {
    ArgoCd,
    Flux,
}

impl Tool {
    fn name(self) -> &'static str {
        match self {
            Self::ArgoCd => "Argo CD",
            Self::Flux => "Flux",
        }
    }

    fn manager(self) -> &'static str {
        match self {
            Self::ArgoCd => ARGO_MANAGER,
            Self::Flux => FLUX_MANAGER,
        }
    }
}

impl Handover {
    fn checked(self, cx: &CompileContext<'_>) -> Result<Self> {
        if let Some(repo) = &self.repo {
            if !repo.contains("://") {
                return Err(cx.error(
                    "repo",
                    "`repo` is not a URL",
                    "it starts with https:// or oci://",
                ));
            }
            if url_has_login(repo) {
                let hint = format!("give the login to {} in a Secret", self.tool.name());
                return Err(Error::new("`repo` has credentials in its URL").hint(hint));
            }
        }
        if self.version.as_deref().is_some_and(is_range) {
            let message = "with a range of versions, each new chart would be deployed unseen";
            return Err(cx.error("version", message, "name one version, or leave it out"));
        }
        if !self.create && self.write_to.is_none() {
            let message = "with `create: false`, nothing would tell Git what to deliver";
            return Err(cx.error("create", message, "add `writeTo: FILE`"));
        }
        Ok(self)
    }
}

fn is_range(version: &str) -> bool {
    let numbers = version.split(['-', '+']).next().unwrap_or_default();
    version.contains(|c| "<>=*^~|, ".contains(c)) || numbers.contains(['x', 'X'])
}
