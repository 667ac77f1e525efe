//! `--metrics-file`: gauges for the node exporter's textfile collector.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use jiff::Timestamp;

use crate::cli::conclusion::{Conclusion, RunResult};
use crate::error::{IoContext, Result};

pub fn text(plan: &str, all: &[Conclusion], started: Timestamp) -> String {
    type Gauge<'a> = (&'a str, &'a str, &'a dyn Fn(&Conclusion) -> i64);
    let now = Timestamp::now();
    let gauges: [Gauge<'_>; 4] = [
        ("exit_code", "The exit code of the last apply.", &|one| one.exit as i64),
        ("success", "Whether the last apply left nothing to do.", &|one| {
            [RunResult::Done, RunResult::NothingToDo].contains(&one.result).into()
        }),
        ("timestamp_seconds", "When the last apply ended.", &|_| now.as_second()),
        ("duration_seconds", "How long the last apply took.", &|_| {
            now.as_second() - started.as_second()
        }),
    ];
    let quoted =
        |value: &str| value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    let mut text = String::new();
    for (name, help, value) in gauges {
        let name = format!("migrate_last_apply_{name}");
        text += &format!("# HELP {name} {help}\n# TYPE {name} gauge\n");
        for one in all {
            text += &format!(
                "{name}{{plan=\"{}\",cluster=\"{}\"}} {}\n",
                quoted(plan),
                quoted(&one.cluster),
                value(one)
            );
        }
    }
    text
}

/// Writes the file atomically and readable by all, because the collector runs as another user.
pub fn publish(path: &Path, text: &str) -> Result<()> {
    let partial = path.with_added_extension("partial");
    std::fs::write(&partial, text)
        .and_then(|()| std::fs::set_permissions(&partial, std::fs::Permissions::from_mode(0o644)))
        .and_then(|()| std::fs::rename(&partial, path))
        .doing("write", path)
}
