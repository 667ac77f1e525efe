//! Carries a change out, and reports what it really did.

use std::path::PathBuf;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::settle::{WriteOutcome, settle};
use super::{Action, Change};
use crate::clients::Clients;
use crate::clients::command::{self, Command, Launcher};
use crate::clients::helm::Helm;
use crate::clients::k8s::{Method, Permit, Request, WriteError};
use crate::engine::backup_file::Save;
use crate::engine::journal::StateDir;
use crate::error::{Error, Result};
use crate::support::files::write_atomically;

const LOG_INTERVAL: Duration = Duration::from_secs(2);

/// Holds the clients and the permit that writes need. Steps are never given one.
pub struct Performer<'a> {
    pub clients: &'a Clients,
    pub helm: &'a Helm,
    pub permit: &'a Permit,
    pub state: &'a StateDir,
    pub backups: PathBuf,
    pub launcher: Launcher<'a>,
    /// Where a command's output is kept.
    pub log: PathBuf,
}

/// The result of a change. A change can fail and still have had effects.
#[derive(Default)]
pub struct Performed {
    pub outcomes: Vec<WriteOutcome>,
    /// A backup file, and how many objects went into it.
    pub saved: Option<(Save, usize)>,
    pub error: Option<Error>,
}

impl Performed {
    fn as_predicted(change: &Change) -> Self {
        let effects = change.effects.iter().enumerate();
        let outcomes = effects
            .map(|(index, effect)| WriteOutcome::Landed { index, after: effect.after.clone() });
        Self { outcomes: outcomes.collect(), ..Self::default() }
    }
}

impl Performer<'_> {
    /// Performs a change. After an `Err` the result is unknown, and the next run finds it out.
    pub async fn perform(&self, change: &Change, limit: Duration) -> Result<Performed> {
        match &change.action {
            Action::Write(request) => self.write(request, change).await,
            Action::Install(install) => {
                let failure = self.helm.install(install, limit, self.permit).await.err();
                let killed = failure.as_ref().is_some_and(|failure| failure.killed);
                let outcomes =
                    settle(self.clients, change.effects.iter().enumerate(), killed).await?;
                Ok(Performed { outcomes, saved: None, error: failure.map(|failure| failure.error) })
            }
            Action::Aws => self.call_aws(change).await,
            Action::Run(command) => Ok(self.run(command, change, limit).await),
            Action::Export(path, text) => {
                write_atomically(path, text).map(|()| Performed::default())
            }
            Action::Expect(_) => Ok(Performed::as_predicted(change)),
            Action::Save(save) => {
                let perform =
                    || save.perform(&self.clients.api, &self.backups, self.launcher.vault);
                let mut saved = perform().await?;
                if !self.state.publish_once(&self.backups.join(&save.file)).await? {
                    // An earlier attempt has saved it, and its copy counts.
                    saved = perform().await?;
                }
                Ok(Performed { saved: Some((save.clone(), saved)), ..Performed::default() })
            }
        }
    }

    async fn run(&self, command: &Command, change: &Change, limit: Duration) -> Performed {
        let running = async {
            self.state.fetch(&self.log).await?;
            self.permit.confirm().await.map_err(Error::new)?;
            let ended = CancellationToken::new();
            let running = async {
                let _ends = ended.clone().drop_guard();
                self.launcher.run(command, limit, Some(&self.log)).await
            };
            let (result, ()) = tokio::join!(running, self.publish_log_until(&ended));
            result
        };
        let (ending, error) = match running.await {
            Ok(ended) => ended,
            Err(error) => return Performed { error: Some(error), ..Performed::default() },
        };
        let error = error
            .map(|error| error.hint(format!("its output is in {}", self.state.shown(&self.log))));
        let error = error.or(self.state.publish(&self.log).await.err());
        let record = change.effects.first().and_then(|effect| effect.after.as_ref());
        let after = record.map(|record| command::ended(record, ending));
        Performed { outcomes: vec![WriteOutcome::Landed { index: 0, after }], saved: None, error }
    }

    /// The machine may go away during a command, and its output says how far it had got.
    async fn publish_log_until(&self, ended: &CancellationToken) {
        let mut published = 0;
        while ended.run_until_cancelled(tokio::time::sleep(LOG_INTERVAL)).await.is_some() {
            let size = self.log.metadata().map_or(0, |file| file.len());
            if size != published && self.state.publish(&self.log).await.is_ok() {
                published = size;
            }
        }
    }

    async fn call_aws(&self, change: &Change) -> Result<Performed> {
        let Some(effect) = change.effects.first() else { return Ok(Performed::default()) };
        let target = &effect.target;
        let states = [effect.before.as_ref(), effect.after.as_ref()];
        let Err(refusal) = self.clients.aws_for(target)?.write(target, states, self.permit).await
        else {
            return Ok(Performed::as_predicted(change));
        };
        // The SDK retries by itself, so AWS may have refused the retry of a call that succeeded.
        let is_unconfirmed = refusal.is_unconfirmed;
        let error = Error::from(refusal);
        let live = self.clients.get(target).await.map_err(|_| error.clone())?;
        if effect.shows_in_aws(live.as_ref()) {
            return Ok(Performed::as_predicted(change));
        }
        let unconfirmed =
            (0..change.effects.len()).map(|index| WriteOutcome::Unconfirmed { index });
        Ok(Performed {
            outcomes: unconfirmed.filter(|_| is_unconfirmed).collect(),
            saved: None,
            error: Some(error),
        })
    }

    async fn write(&self, request: &Request, change: &Change) -> Result<Performed> {
        let before = change.effects.first().and_then(|effect| effect.before.as_ref());
        let failure = match self.clients.api.write(request, before, self.permit).await {
            Ok(reply) => {
                let mut performed = Performed::as_predicted(change);
                if let Some(own) = performed.outcomes.first_mut() {
                    *own = WriteOutcome::Landed {
                        index: 0,
                        after: (!request.method.removes()).then_some(reply),
                    };
                }
                return Ok(performed);
            }
            // The webhook's operator may now move the pod itself, so the request is journalled.
            Err(WriteError::Failed(error))
                if request.method == Method::Evict && error.is_put_off_by_webhook() =>
            {
                let outcomes = vec![WriteOutcome::Landed { index: 0, after: before.cloned() }];
                return Ok(Performed { outcomes, ..Performed::default() });
            }
            Err(failure) => failure,
        };
        let is_unconfirmed = failure.is_unconfirmed();
        let error = failure.into_error(&request.target);
        let outcomes = if is_unconfirmed {
            settle(self.clients, change.effects.iter().enumerate(), true)
                .await
                .map_err(|_| error.clone())?
        } else {
            Vec::new()
        };
        let landed = matches!(outcomes.first(), Some(WriteOutcome::Landed { .. }));
        Ok(Performed { outcomes, saved: None, error: (!landed).then_some(error) })
    }
}
