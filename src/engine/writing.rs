//! A session that holds both locks: journal first, then write, then journal again.

use std::cell::Cell;
use std::path::Path;

use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Event, Session};
use crate::backup::Subject;
use crate::change::{Change, Effect, Performed, Performer};
use crate::command::Launcher;
use crate::digest::file_name;
use crate::error::Result;
use crate::finding::Finding;
use crate::journal::{Journal, Record, RunHeader, RunId, Seq, StateLock};
use crate::k8s::lease::Held;
use crate::object::Resource;
use crate::{mask, text, vault};

pub(super) struct Writing<'a> {
    pub session: &'a Session,
    journal: Journal,
    lease: Held,
    /// Cancelled when work has to stop at the next checkpoint.
    pub halt: CancellationToken,
    has_warned: Cell<bool>,
}

/// Where in a run a change belongs.
pub(super) struct Place<'a> {
    pub run: &'a RunHeader,
    pub step: &'a str,
    pub batch: String,
    pub undoing: bool,
    pub deadline: Instant,
}

impl<'a> Writing<'a> {
    /// `working_on` is the run that will write, and whether it is new to the journal.
    pub async fn begin(
        session: &'a Session,
        lock: &StateLock,
        working_on: Option<(&RunHeader, bool)>,
    ) -> Result<Self> {
        // The journal must know a run before the Lease names it, or a crash would orphan the name.
        let new_run = working_on.filter(|(_, is_new)| *is_new).map(|(run, _)| run);
        let journal = Journal::open(&session.env.state.journal(), new_run)?;
        let mark = working_on.map(|(run, _)| session.mark(run)).or_else(|| session.unfinished());
        let lease =
            session.lease.clone().acquire(&session.claimant(lock), &session.plan, mark).await?;
        for (run, record) in session.unrecorded.take() {
            journal.append(run, record).await?;
        }
        let (halt, has_warned) = (session.env.stop.child_token(), Cell::new(false));
        Ok(Self { session, journal, lease, halt, has_warned })
    }

    /// Brings the journal and the Lease up to date after a crash, when there is nothing else to do.
    pub async fn tidy(session: &'a Session, lock: &StateLock) -> Result<()> {
        if session.needs_tidying(lock) {
            Self::begin(session, lock, None).await?.end().await;
        }
        Ok(())
    }

    /// Releases the Lease. If that fails it expires by itself, so the run's result stands.
    pub async fn end(self) {
        if let Err(error) = self.lease.release(self.session.unfinished()).await {
            self.session.emit(Event::Notice {
                message: format!("{error}; the Lease will expire by itself"),
            });
        }
    }

    pub fn lost_lease(&self) -> Option<String> {
        self.lease.permit.lost()
    }

    pub async fn record(&self, run: RunId, record: Record) -> Result<Seq> {
        let entry = self.journal.append(run, record.masked()).await?;
        let seq = entry.seq;
        if let Some(run) = self.session.history.borrow_mut().run_mut(run) {
            run.absorb(entry);
        }
        Ok(seq)
    }

    pub async fn record_findings(
        &self,
        run: RunId,
        step: Option<&str>,
        findings: &[Finding],
    ) -> Result<()> {
        if !findings.is_empty() {
            let findings = findings.iter().map(|finding| serde_json::json!(finding)).collect();
            self.record(run, Record::Found { step: step.map(str::to_owned), findings }).await?;
        }
        Ok(())
    }

    fn warn_of_secret_in(&self, file: &Path) {
        if !vault::is_on() && !self.has_warned.replace(true) {
            let state = self.session.env.state.path();
            let message = format!(
                "secrets are saved in clear in {}, first in its {}; set {} to encrypt them",
                state.display(),
                file.strip_prefix(state).unwrap_or(file).display(),
                vault::PASSPHRASE
            );
            self.session.emit(Event::Notice { message });
        }
    }

    /// Performs a change, and returns the effects that it had. It is never cut off midway.
    pub async fn perform(&self, change: &Change, place: &Place<'_>) -> Result<Vec<Effect>> {
        let Session { reach, helm, env, history, .. } = self.session;
        let (run, step, title) = (place.run.id, place.step.to_owned(), change.title());
        let mut intent = None;
        if change.touches_cluster() {
            let (batch, effects, undoing) =
                (place.batch.clone(), change.effects.clone(), place.undoing);
            let sensitive = mask::found_in(&effects);
            let saves_secret = !sensitive.is_empty()
                || effects.iter().any(|effect| effect.target.resource == Resource::secrets());
            let record = Record::Intent {
                step: step.clone(),
                batch,
                title: title.clone(),
                effects,
                undoing,
                secrets: change.secrets.clone(),
                sensitive,
            };
            intent = Some(self.record(run, record).await?);
            if saves_secret {
                self.warn_of_secret_in(&env.state.journal());
            }
        }
        let on_line = |line: &str| {
            self.session.emit(Event::Output { step: step.clone(), line: line.to_owned() })
        };
        let performer = Performer {
            reach,
            helm,
            permit: &self.lease.permit,
            backups: env.state.backups(place.run),
            launcher: Launcher { environment: &self.session.environment, on_line: &on_line },
            log: env.state.logs(place.run).join(file_name(&step) + ".log"),
        };
        let limit = place.deadline.saturating_duration_since(Instant::now());
        let Performed { fates, saved, error } = performer.perform(change, limit).await?;
        if let Some(intent) = intent {
            let quiet_at = Timestamp::now() + reach.api.request_timeout();
            self.record(run, Record::Settled { intent, fates, quiet_at }).await?;
        }
        if let Some(error) = error {
            return Err(error);
        }
        let count =
            saved.as_ref().map(|(_, objects)| format!(" ({})", text::count(*objects, "object")));
        self.session.emit(Event::Changed {
            step: step.clone(),
            change: title + &count.unwrap_or_default(),
        });
        if let Some((save, objects)) = saved {
            if let Subject::Objects(query) = &save.subject
                && query.resource == Resource::secrets()
                && objects > 0
            {
                self.warn_of_secret_in(&performer.backups.join(&save.file));
            }
            self.record(run, Record::Saved { step, save, objects }).await?;
        }
        let history = history.borrow();
        let deed = intent.and_then(|intent| history.run(run)?.deeds.get(&intent));
        Ok(deed.map(|deed| deed.effects.values().cloned().collect()).unwrap_or_default())
    }
}
