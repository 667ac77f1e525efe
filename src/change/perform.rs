//! Carries a change out, and reports what it really did.

use std::path::PathBuf;
use std::time::Duration;

use super::settle::{Fate, settle};
use super::{Action, Change};
use crate::backup::Save;
use crate::error::{Error, Result};
use crate::files::write_atomically;
use crate::helm::Helm;
use crate::k8s::{Api, Method, Permit, Request};

/// The means to write. Steps are never given one.
pub struct Performer<'a> {
    pub api: &'a Api,
    pub helm: &'a Helm,
    pub permit: &'a Permit,
    pub backups: PathBuf,
}

/// A change can fail and still have had effects.
#[derive(Default)]
pub struct Performed {
    pub fates: Vec<Fate>,
    /// A backup file, and how many objects went into it.
    pub saved: Option<(Save, usize)>,
    pub error: Option<Error>,
}

impl Performed {
    fn as_predicted(change: &Change) -> Self {
        let effects = change.effects.iter().enumerate();
        let fates =
            effects.map(|(index, effect)| Fate::Landed { index, after: effect.after.clone() });
        Self { fates: fates.collect(), ..Self::default() }
    }
}

impl Performer<'_> {
    /// An `Err` means that it is not known what happened. The next run finds out.
    pub async fn perform(&self, change: &Change, limit: Duration) -> Result<Performed> {
        match &change.action {
            Action::Write(request) => self.write(request, change).await,
            Action::Install(install) => {
                let failure = self.helm.install(install, limit, self.permit).await.err();
                let killed = failure.as_ref().is_some_and(|failure| failure.killed);
                let fates = settle(self.api, change.effects.iter().enumerate(), killed).await?;
                Ok(Performed { fates, saved: None, error: failure.map(|failure| failure.error) })
            }
            Action::Export(path, text) => {
                write_atomically(path, text).map(|()| Performed::default())
            }
            Action::Expect(_) => Ok(Performed::as_predicted(change)),
            Action::Save(save) => {
                let saved = save.perform(self.api, &self.backups).await?;
                Ok(Performed { saved: Some((save.clone(), saved)), ..Performed::default() })
            }
        }
    }

    async fn write(&self, request: &Request, change: &Change) -> Result<Performed> {
        let before = change.effects.first().and_then(|effect| effect.before.as_ref());
        let unwritten = match self.api.write(request, before, self.permit).await {
            Ok(reply) => {
                let after = (request.method != Method::Delete).then_some(reply);
                let landed = |index| Fate::Landed { index, after: after.clone() };
                let fates = (0..change.effects.len()).map(landed).collect();
                return Ok(Performed { fates, ..Performed::default() });
            }
            Err(unwritten) => unwritten,
        };
        let in_doubt = unwritten.in_doubt();
        let error = unwritten.into_error(&request.target);
        let fates = match in_doubt {
            true => settle(self.api, change.effects.iter().enumerate(), true)
                .await
                .map_err(|_| error.clone())?,
            false => Vec::new(),
        };
        let landed = matches!(fates.first(), Some(Fate::Landed { .. }));
        Ok(Performed { fates, saved: None, error: (!landed).then_some(error) })
    }
}
