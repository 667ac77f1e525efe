//! A session that holds both locks: journal first, then write, then journal again.

use std::cell::RefCell;

use jiff::Timestamp;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::change::{Performed, Performer};
use super::journal::{Journal, JournaledChange, Record, RunHeader, RunId, Seq, StateLock, Upgrade};
use super::session::operator;
use super::{Action, Change, Effect, Event, Session};
use crate::clients::aws;
use crate::clients::command::Launcher;
use crate::clients::k8s::MAX_IN_FLIGHT;
use crate::clients::k8s::lease::{HeldLease, Notes, Reached, Unfinished};
use crate::error::{Error, ErrorKind, Result};
use crate::model::finding::Finding;
use crate::model::object::config::secret_hashes;
use crate::support::digest::file_name;
use crate::support::secrets::mask::{self, Origin};
use crate::support::text;

/// How many intents may be on their way to a bucket, so that writes never wait for its round trip.
const INTENTS_AHEAD: usize = 256;

pub(super) struct LockedSession<'a> {
    pub session: &'a Session,
    journal: Journal,
    lease: HeldLease,
    /// The run that is being worked on, as the Lease names it.
    mark: Option<Unfinished>,
    /// The newest entry, which may not be durable yet.
    newest: RefCell<Option<(Seq, Timestamp)>>,
    announced: OnceCell<()>,
    /// The turns of single requests. Those that wait for one can still be withdrawn.
    senders: Semaphore,
    aws_senders: Semaphore,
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
        let journal = Journal::open(state, &session.reading, session.writer(lock))?;
        // The Lease comes first, since a put by a command that it refuses would stop its holder.
        let lease = session.lease.clone().acquire(&session.lease_holder(lock)).await?;
        session.live.forget_shared();
        let locked = Self {
            session,
            journal,
            lease,
            mark: working_on.map(|(run, _)| session.mark(run)),
            newest: RefCell::default(),
            announced: OnceCell::new(),
            senders: Semaphore::new(session.clients.api.most_in_flight()),
            aws_senders: Semaphore::new(aws::MAX_IN_FLIGHT),
            halt: session.env.stop.child_token(),
        };
        let opening = async {
            if let Some((run, true)) = working_on {
                locked.journal.add_run(run).await?;
            }
            for (run, record) in session.unrecorded.take() {
                locked.journal.append(run, record, session.keep_keys()).await?;
            }
            Ok(())
        };
        match opening.await {
            Ok(()) => Ok(locked),
            Err(error) => locked.end().await.and(Err(error)),
        }
    }

    /// Brings the journal and the Lease up to date after a crash, when there is nothing else to do.
    pub async fn catch_up(session: &'a Session, lock: &StateLock) -> Result<()> {
        if session.needs_catching_up(lock) {
            Self::begin(session, lock, None).await?.end().await?;
        }
        Ok(())
    }

    /// Removes a redundant run, so that scheduled runs with nothing to do do not grow the journal.
    pub async fn drop_redundant_run(&self) -> Result<()> {
        let redundant = self.session.history.borrow().redundant().map(|run| run.header.id);
        let Some(run) = redundant else { return Ok(()) };
        self.journal.remove_runs(vec![run]).await
    }

    /// Closes the journal and releases the Lease, which would otherwise expire by itself.
    pub async fn end(self) -> Result<()> {
        let Self { session, journal, lease, newest, .. } = self;
        let closed = journal.close().await;
        if closed.is_ok() {
            lease.note(Notes {
                unfinished: session.unfinished(),
                reached: newest.take().map(|it| reached(session, it)),
            });
        }
        if let Err(error) = lease.release().await {
            session.emit(Event::Notice {
                message: format!("{error}; the Lease will expire by itself"),
            });
        }
        closed
    }

    /// Returns how many small changes to work on at a time, so that none waits for the journal.
    pub fn width(&self) -> usize {
        if self.journal.is_remote { INTENTS_AHEAD } else { 2 * MAX_IN_FLIGHT }
    }

    pub fn lost_lease(&self) -> Option<String> {
        self.lease.permit.lost()
    }

    pub async fn record(&self, run: RunId, record: Record) -> Result<Seq> {
        let entry = self.journal.append(run, record.masked(), self.session.keep_keys()).await?;
        let seq = entry.seq;
        self.newest.replace_with(|newest| Some((seq, entry.at)).max(*newest));
        if matches!(entry.record, Record::Intent { .. }) {
            self.lease.note(Notes {
                unfinished: self.mark.clone(),
                reached: Some(reached(self.session, (seq, entry.at))),
            });
        }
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

    /// Performs a change, if it `is_still_wanted` once its intent is durable and its turn has come.
    /// Returns the effects that it had. From then on it is never interrupted.
    pub async fn perform_if(
        &self,
        change: &Change,
        cx: &ChangeContext<'_>,
        is_still_wanted: impl FnOnce() -> bool,
    ) -> Result<Option<Vec<Effect>>> {
        let intent = self.intend(change, cx).await?;
        let _turn = match change.action {
            Action::Write(_) => self.senders.acquire().await.ok(),
            Action::Aws => self.aws_senders.acquire().await.ok(),
            _ => None,
        };
        self.journal.check()?;
        if !is_still_wanted() {
            return self.withdraw(intent, cx).await.map(|()| None);
        }
        self.carry_out(change, intent, cx).await.map(Some)
    }

    /// Journals a change that touches the cluster. It must then be carried out or withdrawn.
    async fn intend(&self, change: &Change, cx: &ChangeContext<'_>) -> Result<Option<Seq>> {
        // The key is kept before the run's first change, so that a failure to keep it harms nothing.
        if self.session.keys.is_needed.get()
            || (matches!(change.action, Action::Save(_) | Action::Run(_))
                && self.session.uses_key(change))
        {
            self.session.keep_keys().await?;
        }
        if matches!(change.action, Action::Save(_)) {
            // Only a run that the journal has can have its files pruned.
            self.journal.flush().await?;
        }
        if !change.touches_cluster() {
            return Ok(None);
        }
        let effects = change.effects.clone();
        let states = || effects.iter().flat_map(|it| it.before.iter().chain(&it.after));
        states().flat_map(|it| secret_hashes(it)).for_each(|it| mask::learn(&it, Origin::Seen));
        let sensitive = mask::found_in(&effects, Origin::Variable);
        let others = Vec::from_iter(states().filter(|object| object["kind"] != "Secret"));
        let known = mask::found_in(&others, Origin::Seen);
        let record = Record::Intent {
            step: cx.step.to_owned(),
            batch: cx.batch.clone(),
            title: change.title(),
            effects,
            verdict: Some(change.reversibility.clone()),
            undoing: cx.undoing,
            secrets: change.secrets.clone(),
            sensitive,
            known,
        };
        let intent = Some(self.record(cx.run.id, record).await?);
        // The Lease names the run once the journal has it, and before the cluster is changed.
        if let Err(error) = self.announced.get_or_try_init(|| self.lease.announce()).await {
            return self.withdraw(intent, cx).await.and(Err(error));
        }
        Ok(intent)
    }

    /// Journals that a change was never sent.
    async fn withdraw(&self, intent: Option<Seq>, cx: &ChangeContext<'_>) -> Result<()> {
        let Some(intent) = intent else { return Ok(()) };
        let record = Record::Settled { intent, outcomes: Vec::new(), quiet_at: Timestamp::now() };
        self.record(cx.run.id, record).await.map(drop)
    }

    async fn carry_out(
        &self,
        change: &Change,
        intent: Option<Seq>,
        cx: &ChangeContext<'_>,
    ) -> Result<Vec<Effect>> {
        let Session { clients, helm, env, history, .. } = self.session;
        let run = cx.run.id;
        let step = cx.step.to_owned();
        let on_line = |line: &str| {
            self.session.emit(Event::Output { step: step.clone(), line: line.to_owned() })
        };
        let performer = Performer {
            clients,
            helm,
            permit: &self.lease.permit,
            state: &env.state,
            backups: env.state.backups(cx.run),
            launcher: Launcher {
                environment: &self.session.environment,
                on_line: &on_line,
                vault: &env.state.vault,
            },
            log: env.state.logs(cx.run).join(file_name(&step) + ".log"),
        };
        let limit = cx.deadline.saturating_duration_since(Instant::now());
        let performed = performer.perform(change, limit).await;
        self.session.live.note_performed(change);
        let Performed { outcomes, saved, error } = performed?;
        if let Some(intent) = intent {
            let quiet_at = Timestamp::now() + clients.api.request_timeout();
            self.record(run, Record::Settled { intent, outcomes, quiet_at }).await?;
        }
        if matches!(change.action, Action::Run(_)) {
            // Nothing in the cluster would show how a command has ended.
            self.journal.flush().await?;
        }
        if let Some(error) = error {
            return Err(error);
        }
        let count =
            saved.as_ref().map(|(_, objects)| format!(" ({})", text::count(*objects, "object")));
        self.session.emit(Event::Changed {
            step: step.clone(),
            change: change.title() + &count.unwrap_or_default(),
        });
        if let Some((save, objects)) = saved {
            self.record(run, Record::Saved { step, save, objects }).await?;
        }
        let mut history = history.borrow_mut();
        let Some((run, intent)) = history.run_mut(run).zip(intent) else { return Ok(Vec::new()) };
        let effects = run
            .changes
            .get(&intent)
            .into_iter()
            .flat_map(JournaledChange::effects)
            .cloned()
            .collect();
        run.pack(intent);
        Ok(effects)
    }
}

/// Marks an error from a run that had the locks, so that it is not taken for a reason to wait.
pub(super) fn once_begun(error: Error) -> Error {
    if error.kind == ErrorKind::Locked { error.with_kind(ErrorKind::Overtaken) } else { error }
}

fn reached(session: &Session, (entry, at): (Seq, Timestamp)) -> Reached {
    Reached { entry, at, by: operator(), place: session.env.state.place() }
}
