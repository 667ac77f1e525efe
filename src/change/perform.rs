//! Carries a change out, and reports what it really did.

use std::path::PathBuf;
use std::time::Duration;

use super::settle::{Fate, settle};
use super::{Action, Change};
use crate::backup::Save;
use crate::command::{self, Command, Launcher};
use crate::error::{Error, Result};
use crate::files::write_atomically;
use crate::helm::Helm;
use crate::k8s::{Permit, Request};
use crate::reach::Reach;

/// The means to write. Steps are never given one.
pub struct Performer<'a> {
    pub reach: &'a Reach,
    pub helm: &'a Helm,
    pub permit: &'a Permit,
    pub backups: PathBuf,
    pub launcher: Launcher<'a>,
    /// Where a command's output is kept.
    pub log: PathBuf,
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
                let fates = settle(self.reach, change.effects.iter().enumerate(), killed).await?;
                Ok(Performed { fates, saved: None, error: failure.map(|failure| failure.error) })
            }
            Action::Aws => self.call_aws(change).await,
            Action::Run(command) => Ok(self.run(command, change, limit).await),
            Action::Export(path, text) => {
                write_atomically(path, text).map(|()| Performed::default())
            }
            Action::Expect(_) => Ok(Performed::as_predicted(change)),
            Action::Save(save) => {
                let saved = save.perform(&self.reach.api, &self.backups).await?;
                Ok(Performed { saved: Some((save.clone(), saved)), ..Performed::default() })
            }
        }
    }

    async fn run(&self, command: &Command, change: &Change, limit: Duration) -> Performed {
        let running = async {
            self.permit.confirm().await.map_err(Error::new)?;
            self.launcher.run(command, limit, Some(&self.log)).await
        };
        let (ending, error) = match running.await {
            Ok(ended) => ended,
            Err(error) => return Performed { error: Some(error), ..Performed::default() },
        };
        let record = change.effects.first().and_then(|effect| effect.after.as_ref());
        let after = record.map(|record| command::ended(record, ending));
        Performed { fates: vec![Fate::Landed { index: 0, after }], saved: None, error }
    }

    async fn call_aws(&self, change: &Change) -> Result<Performed> {
        let Some(effect) = change.effects.first() else { return Ok(Performed::default()) };
        let (target, states) = (&effect.target, [effect.before.as_ref(), effect.after.as_ref()]);
        let Err(refusal) = self.reach.aws_for(target)?.write(target, states, self.permit).await
        else {
            return Ok(Performed::as_predicted(change));
        };
        // The SDK retries by itself, so a refusal may be of a repeat of a call that went through.
        let (in_doubt, error) = (refusal.in_doubt, Error::from(refusal));
        let live = self.reach.get(target).await.map_err(|_| error.clone())?;
        if effect.shows_in_aws(live.as_ref()) {
            return Ok(Performed::as_predicted(change));
        }
        let doubts = (0..change.effects.len()).map(|index| Fate::InDoubt { index });
        Ok(Performed {
            fates: doubts.filter(|_| in_doubt).collect(),
            saved: None,
            error: Some(error),
        })
    }

    async fn write(&self, request: &Request, change: &Change) -> Result<Performed> {
        let before = change.effects.first().and_then(|effect| effect.before.as_ref());
        let unwritten = match self.reach.api.write(request, before, self.permit).await {
            Ok(reply) => {
                let after = (!request.method.removes()).then_some(reply);
                let landed = |index| Fate::Landed { index, after: after.clone() };
                let fates = (0..change.effects.len()).map(landed).collect();
                return Ok(Performed { fates, ..Performed::default() });
            }
            Err(unwritten) => unwritten,
        };
        let in_doubt = unwritten.in_doubt();
        let error = unwritten.into_error(&request.target);
        let fates = match in_doubt {
            true => settle(self.reach, change.effects.iter().enumerate(), true)
                .await
                .map_err(|_| error.clone())?,
            false => Vec::new(),
        };
        let landed = matches!(fates.first(), Some(Fate::Landed { .. }));
        Ok(Performed { fates, saved: None, error: (!landed).then_some(error) })
    }
}
