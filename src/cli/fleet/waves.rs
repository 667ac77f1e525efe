//! Plans, applies and rolls back a fleet: all are previewed first, and then it goes wave by wave.

use std::collections::HashMap;

use futures::StreamExt;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{MemberArgs, one_at_a_time};
use crate::cli::args::{
    ApplyArgs, ClusterArgs, Format, PlanArgs, PreviewArgs, RollbackArgs, StateArgs,
};
use crate::cli::commands::{apply, compile, identify, plan, rollback, when_unlocked};
use crate::cli::conclusion::{Conclusion, RunResult};
use crate::cli::render::report::summary_line;
use crate::cli::terminal::Terminal;
use crate::cli::{Exit, signals};
use crate::engine::Report;
use crate::engine::journal::{Claim, StateDir};
use crate::engine::report::FORMAT_VERSION;
use crate::error::{Error, Result};
use crate::ops::expected::Expected;
use crate::ops::fleet::rollout::FleetRollout;
use crate::ops::fleet::{Fleet, Member};
use crate::support::text::count;

/// The flags that the preview of one member needs.
type MemberFlags = (PlanArgs, ClusterArgs, StateArgs);

impl Fleet {
    pub(super) async fn each<'m, T>(
        &self,
        members: &'m [Member],
        work: impl AsyncFn(&'m Member) -> T,
    ) -> Vec<T> {
        futures::stream::iter(members)
            .map(|member| work(member))
            .buffered(self.parallelism)
            .collect()
            .await
    }

    async fn preview(
        &self,
        flags_of: impl Fn(&Member) -> MemberFlags,
        targets: &[String],
        terminal: &Terminal,
    ) -> (Vec<Conclusion>, Vec<Option<Report>>) {
        let preview = async |member: &Member| {
            let (args, cluster, state) = flags_of(member);
            plan::preview(
                &compile(&args)?,
                (targets, false),
                (&cluster, &state),
                &terminal.labelled(&member.name),
            )
            .await
        };
        let mut seen = HashMap::new();
        let mut all = (Vec::new(), Vec::new());
        for (member, report) in self.members.iter().zip(self.each(&self.members, preview).await) {
            let report = report.and_then(|report| {
                match seen.insert(report.cluster.uid.clone(), &member.name) {
                    Some(other) => {
                        Err(Error::new(format!("this is the same cluster as `{other}`"))
                            .hint("correct the fleet file"))
                    }
                    None => Ok(report),
                }
            });
            let conclusion = report.as_ref().map_err(Error::clone).map(|report| {
                let (exit, result) = match plan::exit(report, true) {
                    Exit::Done => (Exit::Done, RunResult::NothingToDo),
                    Exit::ChangesPending => (Exit::ChangesPending, RunResult::Pending),
                    exit => (exit, RunResult::Failed),
                };
                if terminal.format == Format::Text && !(terminal.quiet && exit == Exit::Done) {
                    terminal.out(&format!("\n## {}, in wave {}\n\n", member.name, member.wave));
                    plan::print(report, terminal);
                }
                Conclusion::new(exit, result, summary_line(&report.summary))
            });
            // In JSON, the error goes with the rest of the result.
            let text = terminal.labelled(&member.name).in_text();
            all.0.push(Conclusion::or_print_error(conclusion, &text).on(&member.name));
            all.1.push(report.ok());
        }
        all
    }

    pub(in crate::cli) async fn plan(
        &self,
        args: &PreviewArgs,
        terminal: &Terminal,
    ) -> Result<Exit> {
        if args.out.is_some() || args.suggest_values.is_some() {
            return Err(one_at_a_time("saving a preview or its values"));
        }
        let flags_of = |member: &Member| {
            let PreviewArgs { plan, cluster, state, .. } = args.clone().at(member);
            (plan, cluster, state)
        };
        let (all, reports) = self.preview(flags_of, &args.targets.target, terminal).await;
        match terminal.format {
            Format::Json => terminal.document(
                &json!({"formatVersion": FORMAT_VERSION, "clusters": all, "previews": reports}),
            ),
            Format::Text => self.print_summary(&all, terminal),
        }
        let exit = Conclusion::worst(&all);
        Ok(if exit == Exit::ChangesPending && !args.detailed_exitcode { Exit::Done } else { exit })
    }

    pub(in crate::cli) async fn apply(
        &self,
        args: &ApplyArgs,
        terminal: &Terminal,
    ) -> Result<Vec<Conclusion>> {
        if args.expect.is_some() {
            return Err(one_at_a_time("--expect"));
        }
        let name = self.plan_name(&args.plan)?;
        let state = args.run.state.dir();
        let claim = claim(&state, &name, &args.run.cluster, terminal).await?;
        let flags_of = |member: &Member| {
            let ApplyArgs { plan, run, .. } = args.clone().at(member);
            (plan, run.cluster, run.state)
        };
        let (mut all, reports) = self.preview(flags_of, &args.targets.target, terminal).await;
        if Conclusion::worst(&all) == Exit::Failed {
            for one in all.iter_mut().filter(|one| one.exit != Exit::Failed) {
                *one = not_started(&one.cluster, "another cluster is blocked");
            }
            self.print_summary(&all, terminal);
            return Ok(all);
        }
        let writing = reports.iter().flatten().filter(|report| report.writes()).count();
        if !args.run.yes && writing > 0 {
            terminal.confirm(&format!("Apply this to {}?", count(writing, "cluster"))).await?;
        }
        let reports: HashMap<_, _> = self
            .members
            .iter()
            .zip(reports)
            .filter_map(|(member, report)| Some((&member.name, report?)))
            .collect();

        let mut rollout =
            FleetRollout::read(&state, &name).await?.unwrap_or_default().resume_or_next();
        for member in self
            .members
            .iter()
            .filter(|member| reports.get(&member.name).is_some_and(Report::writes))
        {
            let next = flags_of(member)
                .2
                .dir()
                .read()
                .await?
                .store
                .map(|store| store.next_run_id())
                .transpose()?;
            let first = reports[&member.name].resumes.or(next).unwrap_or(1);
            rollout.first_runs.entry(member.name.clone()).or_insert(first);
        }
        // A pass that changes nothing is not saved, so a rollback still finds the last change.
        let is_change = all.iter().any(|one| one.result == RunResult::Pending)
            || reports.values().any(|report| report.resumes.is_some());
        if is_change {
            rollout.save((&state, &claim), &name).await?;
        }
        let apply = async |member: &Member, terminal: &Terminal| {
            let mut own = args.clone().at(member);
            own.run.yes = true;
            // Only the preview that a person confirmed may run, however long earlier waves took.
            let expected =
                if args.run.yes { None } else { reports.get(&member.name).map(Expected::of) };
            apply::on_one(&own, expected, terminal).await
        };
        let all = self.in_waves(self.waves(), apply, terminal).await?;
        if is_change && Conclusion::worst(&all) == Exit::Done {
            FleetRollout { is_over: true, ..rollout }.save((&state, &claim), &name).await?;
        }
        self.print_summary(&all, terminal);
        Ok(all)
    }

    pub(in crate::cli) async fn roll_back(
        &self,
        args: &RollbackArgs,
        terminal: &Terminal,
    ) -> Result<Exit> {
        if args.run.is_some() {
            return Err(one_at_a_time("--run"));
        }
        let name =
            self.plan_name(&PlanArgs { plan: args.plan.clone(), vars: args.vars.clone() })?;
        let state = args.state.dir();
        let claim = if args.dry_run {
            None
        } else {
            Some(claim(&state, &name, &args.cluster, terminal).await?)
        };
        let rollout = FleetRollout::read(&state, &name).await?.ok_or_else(|| {
            Error::new(format!(
                "no `apply --fleet` of `{name}` has changed anything from {state}"))
            .hint(
                "pass the --state or --state-dir that it used, or roll clusters back one by one with --member",
            )
        })?;
        let mut has_begun = false;
        for member in &self.members {
            has_begun |= rollout
                .run_of(&member.name, &args.clone().at(member).state.dir(), &name)
                .await?
                .is_some();
        }
        let rollout = match rollout.earlier.clone() {
            Some(earlier) if !has_begun => *earlier,
            _ => rollout,
        };

        let undo = |dry_run| {
            let rollout = &rollout;
            let name = &name;
            async move |member: &Member, terminal: &Terminal| {
                let own = args.clone().at(member);
                let Some(run) = rollout.run_of(&member.name, &own.state.dir(), name).await? else {
                    return Ok(Conclusion::new(
                        Exit::Done,
                        RunResult::NothingToDo,
                        "the change has not reached it",
                    ));
                };
                rollback::on_one(
                    &RollbackArgs { run: Some(run), yes: true, dry_run, ..own },
                    terminal,
                )
                .await
            }
        };
        let mut all = Vec::new();
        if args.dry_run || !args.yes {
            all = self.in_waves(self.waves().rev(), undo(true), terminal).await?;
        }
        if let Some(claim) = &claim
            && Conclusion::worst(&all) == Exit::Done
        {
            if all.iter().any(|one| one.result == RunResult::Pending) {
                terminal.confirm("Roll this back, last wave first?").await?;
            }
            all = self.in_waves(self.waves().rev(), undo(false), terminal).await?;
            if Conclusion::worst(&all) == Exit::Done && args.step.is_none() {
                FleetRollout { is_over: true, ..rollout.clone() }
                    .save((&state, claim), &name)
                    .await?;
            }
        }
        self.print_summary(&all, terminal);
        Ok(Conclusion::worst(&all))
    }

    /// Runs waves until one is not fully done. Returns the results in the members' order.
    async fn in_waves<'m>(
        &self,
        waves: impl Iterator<Item = &'m [Member]>,
        work: impl AsyncFn(&Member, &Terminal) -> Result<Conclusion>,
        terminal: &Terminal,
    ) -> Result<Vec<Conclusion>> {
        let stop = signals::pause_on_signal(terminal)?;
        let mut ended = HashMap::new();
        for wave in waves {
            let one = async |member: &Member| {
                let terminal = terminal.labelled(&member.name);
                if stop.is_cancelled() {
                    Conclusion { exit: Exit::Paused, ..not_started(&member.name, "it was stopped") }
                } else {
                    Conclusion::or_print_error(work(member, &terminal).await, &terminal)
                        .on(&member.name)
                }
            };
            let results = self.each(wave, one).await;
            let exit = Conclusion::worst(&results);
            ended.extend(results.into_iter().map(|one| (one.cluster.clone(), one)));
            if exit != Exit::Done {
                break;
            }
        }
        let result = |member: &Member| {
            ended
                .remove(&member.name)
                .unwrap_or_else(|| not_started(&member.name, "a wave before it is not done"))
        };
        Ok(self.members.iter().map(result).collect())
    }

    /// Returns the plan's name. It may depend on variables, so the first member's are used.
    fn plan_name(&self, PlanArgs { plan, vars }: &PlanArgs) -> Result<String> {
        let mut vars = vars.clone();
        let mut state = StateArgs::at(Default::default());
        if let Some(member) = self.members.first() {
            super::adapt(member, &mut vars, &mut state, None);
        }
        Ok(identify(plan, &vars)?.0)
    }
}

/// Takes the fleet's lock. Nothing has been changed yet, so a signal may still end the process.
async fn claim(
    state: &StateDir,
    plan: &str,
    cluster: &ClusterArgs,
    terminal: &Terminal,
) -> Result<Claim> {
    when_unlocked(cluster, terminal, &CancellationToken::new(), async || state.claim(plan).await)
        .await
}

fn not_started(member: &str, reason: &str) -> Conclusion {
    Conclusion::new(Exit::Done, RunResult::NotStarted, reason).on(member)
}
