//! The one table that ends every command on a fleet.

use serde_json::json;

use super::MemberArgs;
use crate::cli::args::{Format, StatusArgs};
use crate::cli::commands::status;
use crate::cli::conclusion::Conclusion;
use crate::cli::render::page::{Page, outcome_style};
use crate::cli::terminal::Terminal;
use crate::engine::report::FORMAT_VERSION;
use crate::error::Result;
use crate::ops::fleet::{Fleet, Member};

impl Fleet {
    /// Prints the table. `rows` has a status and a detail for each member, in order.
    fn table<'a>(&self, rows: impl Iterator<Item = (&'a str, String)>, terminal: &Terminal) {
        let row = |(member, (status, detail)): (&Member, (&str, String))| {
            vec![member.name.clone(), member.wave.to_string(), status.to_owned(), detail]
        };
        let mut page = Page::default();
        page.table(
            &["CLUSTER", "WAVE", "RESULT", ""],
            self.members.iter().zip(rows).map(row),
            (2, outcome_style),
        );
        let table = page.finish();
        terminal.out(&if terminal.is_markdown {
            format!("~~~text\n{table}~~~\n")
        } else {
            format!("\n{table}")
        });
    }

    pub(super) fn print_summary(&self, all: &[Conclusion], terminal: &Terminal) {
        let exit = Conclusion::worst(all) as u8;
        match terminal.format {
            Format::Json => {
                terminal.event(&json!({"event": "fleetEnded", "exitCode": exit, "clusters": all}))
            }
            Format::Text if terminal.quiet && exit == 0 => {}
            Format::Text => self
                .table(all.iter().map(|one| (one.result.words(), one.message.clone())), terminal),
        }
    }

    pub(in crate::cli) async fn status(
        &self,
        args: &StatusArgs,
        terminal: &Terminal,
    ) -> Result<()> {
        let latest = async |member: &Member| {
            Ok(status::Runs::read(&args.clone().at(member), true).await?.runs.into_iter().next())
        };
        let runs =
            self.each(&self.members, latest).await.into_iter().collect::<Result<Vec<_>>>()?;
        if terminal.format == Format::Json {
            let each =
                self.members.iter().zip(&runs).map(
                    |(member, run)| json!({"name": member.name, "wave": member.wave, "run": run}),
                );
            terminal.document(
                &json!({"formatVersion": FORMAT_VERSION, "clusters": each.collect::<Vec<_>>()}),
            );
            return Ok(());
        }
        let rows = runs.iter().map(|run| match run {
            None => ("not started", String::new()),
            Some(run) => (
                run.status,
                format!("run {} of {}, {} UTC", run.run, run.plan, run.updated.strftime("%F %R")),
            ),
        });
        self.table(rows, terminal);
        Ok(())
    }
}
