//! A session that holds both locks: journal first, then write, then journal again.

use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Action;
use super::journal::Upgrade;
use crate::model::object::config::secret_hashes;

use super::change::{Performed, Performer};
use super::journal::{Journal, Record, RunHeader, RunId, Seq, StateLock};
use super::{Change, Effect, Event, Session};
use crate::clients::command::Launcher;
use crate::clients::k8s::lease::HeldLease;
use crate::error::Result;
use crate::model::finding::Finding;

use crate::support::digest::file_name;
use crate::support::secrets::mask::{self, Origin};
use crate::support::text;

pub(super) struct LockedSession<'a> {
    pub session: &'a Session,
    journal: Journal,
    lease: HeldLease,
    /// This is cancelled when work has to stop at the next checkpoint.
    pub halt: CancellationToken,
}

/// Where in a run a change belongs.
pub(super) struct ChangeContext<'a> {
    pub run: &'a RunHeader,
    pub step: &'a str,
    pub batch: String,
    pub undoing: bool,
    pub deadline: Instant,
}

impl<'a> LockedSession<'a> {
    /// Takes the Lease. `working_on` is the run that will write, and whether it is a new run.
    pub async fn begin(
        session: &'a Session,
        lock: &StateLock,
        working_on: Option<(&RunHeader, bool)>,
    ) -> Result<Self> {
        let state = &session.env.state;
        let upgrade = Upgrade::prepare(&state.journal(), &session.cluster.uid, &state.vault)?;
        if upgrade.as_ref().is_some_and(Upgrade::uses_key) {
            session.keep_keys().await?;
        }
        upgrade.map(Upgrade::run).transpose()?;
        // Journal the run before the Lease names it, or a crash could leave an unknown name there.
        let new_run = working_on.filter(|(_, is_new)| *is_new).map(|(run, _)| run);
        let journal = Journal::open(&state.journal(), &state.vault, new_run)?;
        let mark = working_on.map(|(run, _)| session.mark(run)).or_else(|| session.unfinished());
        let lease =
            session.lease.clone().acquire(&session.lease_holder(lock), &session.plan, mark).await?;
        for (run, record) in session.unrecorded.take() {
            journal.append(run, record, session.keep_keys()).await?;
        }
        let halt = session.env.stop.child_token();

        Ok(Self { session, journal, lease, halt })
    }

    /// Brings the journal and the Lease up to date after a crash, when there is nothing else to do.
    pub async fn catch_up(session: &'a Session, lock: &StateLock) -> Result<()> {
        if session.needs_catching_up(lock) {
            Self::begin(session, lock, None).await?.end().await;
        }
        Ok(())
    }

    /// Releases the Lease. A failure is only a notice, since the Lease expires by itself.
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
        let entry = self.journal.append(run, record.masked(), self.session.keep_keys()).await?;
        let seq = entry.seq;
        if let Some(run) = self.session.history.borrow_mut().run_mut(run) {
            run.apply_entry(entry);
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

    /// Performs a change, and returns the effects that it had. It is never interrupted.
    pub async fn perform(&self, change: &Change, cx: &ChangeContext<'_>) -> Result<Vec<Effect>> {
        let Session { clients, helm, env, history, .. } = self.session;
        let run = cx.run.id;
        let step = cx.step.to_owned();
        let title = change.title();
        // The key is kept before the run's first change, so that a failure to keep it harms nothing.
        if self.session.keys.is_needed.get()
            || (matches!(change.action, Action::Save(_) | Action::Run(_))
                && self.session.uses_key(change))
        {
            self.session.keep_keys().await?;
        }
        let mut intent = None;
        if change.touches_cluster() {
            let batch = cx.batch.clone();
            let effects = change.effects.clone();
            let undoing = cx.undoing;
            let states = || effects.iter().flat_map(|it| it.before.iter().chain(&it.after));
            states().flat_map(|it| secret_hashes(it)).for_each(|it| mask::learn(&it, Origin::Seen));
            let sensitive = mask::found_in(&effects, Origin::Variable);
            let others = Vec::from_iter(states().filter(|object| object["kind"] != "Secret"));
            let known = mask::found_in(&others, Origin::Seen);
            let record = Record::Intent {
                step: step.clone(),
                batch,
                title: title.clone(),
                effects,
                verdict: Some(change.reversibility.clone()),
                undoing,
                secrets: change.secrets.clone(),
                sensitive,
                known,
            };
            intent = Some(self.record(run, record).await?);
        }
        let on_line = |line: &str| {
            self.session.emit(Event::Output { step: step.clone(), line: line.to_owned() })
        };
        let performer = Performer {
            clients,
            helm,
            permit: &self.lease.permit,
            backups: env.state.backups(cx.run),
            launcher: Launcher {
                environment: &self.session.environment,
                on_line: &on_line,
                vault: &env.state.vault,
            },
            log: env.state.logs(cx.run).join(file_name(&step) + ".log"),
        };
        let limit = cx.deadline.saturating_duration_since(Instant::now());
        let Performed { outcomes, saved, error } = performer.perform(change, limit).await?;
        if let Some(intent) = intent {
            let quiet_at = Timestamp::now() + clients.api.request_timeout();
            self.record(run, Record::Settled { intent, outcomes, quiet_at }).await?;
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
            self.record(run, Record::Saved { step, save, objects }).await?;
        }
        let history = history.borrow();
        let change = intent.and_then(|intent| history.run(run)?.changes.get(&intent));
        Ok(change.map(|change| change.effects.values().cloned().collect()).unwrap_or_default())
    }
}
