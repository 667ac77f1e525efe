//! `plan --suggest-values`: writes the suggested Helm values as a values file.

use std::path::Path;

use crate::cli::terminal::Terminal;
use crate::clients::helm::values::CommentedValues;
use crate::engine::Report;
use crate::error::{Error, Result};
use crate::support::files::write_shared;
use crate::support::input;
use crate::support::text::{printable, some_of};

const FILE_HEADER: &str = "# Suggested by `migrate";

/// Returns the text of a values file that [`save`] can add to later.
pub fn file_text(values: &CommentedValues) -> Result<String> {
    Ok(format!(
        "{FILE_HEADER}` to keep live settings. List this file last in `valuesFiles`.\n\n{}",
        values.to_yaml()?
    ))
}

/// Adds the suggested values to a file. Earlier ones stay, because the plan may now use them.
pub fn save(report: &Report, path: &Path, terminal: &Terminal) -> Result<()> {
    let suggesting: Vec<_> = report
        .steps
        .iter()
        .filter_map(|step| Some((&step.id, step.suggested_values.as_ref()?)))
        .collect();
    let suggested = match suggesting.as_slice() {
        [] => {
            terminal.err(&printable(&format!(
                "No values are suggested, so {} is not written.\n",
                path.display()
            )));
            return Ok(());
        }
        [(_, suggested)] => CommentedValues::clone(suggested),
        several => {
            let message = format!(
                "the steps {} each have suggested values",
                some_of(several.iter().map(|(id, _)| id), 5)
            );
            return Err(
                Error::new(message).hint("choose one with --target, or copy them from the preview")
            );
        }
    };
    let mut all = CommentedValues::default();
    if path.exists() {
        let earlier = input::read(path)?;
        if !earlier.text.starts_with(FILE_HEADER) && !earlier.text.trim().is_empty() {
            return Err(Error::new(format!("{} exists, and would be overwritten", path.display()))
                .hint("name a new file"));
        }
        all = CommentedValues::read(&earlier)?;
    }
    all.extend(suggested);
    write_shared(path, &file_text(&all)?)?;
    terminal.err(&printable(&format!("The suggested values are in {}.\n", path.display())));
    Ok(())
}
