//! Makes a chart render as a later revision. `helm template` always says that it is the first.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::Installation;
use crate::error::{Error, Result};

/// `.Release.Revision`, from whichever context a template reaches it.
static REVISION: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r"[$\w.]*\.Release\.Revision\b"));

impl Installation {
    /// Returns this with the number written into the chart and the values, which `tpl` may render.
    pub fn at_revision(self, revision: u32) -> Result<Self> {
        let pattern = REVISION.as_ref().map_err(|cause| Error::new(cause.to_string()))?;
        let number = format!("(int {revision})");
        let rewrite = |text: &str| pattern.replace_all(text, &number).into_owned();
        let values: Value =
            serde_json::from_str(&rewrite(&self.values.to_string())).map_err(|cause| {
                Error::new(format!("cannot set the revision in the values: {cause}"))
            })?;
        let chart = self.chart.rewritten(rewrite)?.map_or(self.chart, Into::into);
        Ok(Self { chart, values, ..self })
    }
}
