//! What checks report: a stable code, a subject, a cause and a remedy.

mod codes;
mod manual;

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use wildmatch::WildMatch;

use crate::error::Error;
use crate::text::nearest;
use codes::Gravity;

pub use codes::Code;
pub use manual::Explanation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Blocker,
    /// A blocker that an earlier step may cure. It is checked again before its step writes.
    Deferred,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub subject: String,
    pub cause: String,
    pub remedy: String,
    /// The entry for `accept` that would make this blocker a warning.
    pub accept: Option<String>,
    pub accepted: bool,
    /// A name for findings of one code and one reason, by which `accept` can take them together.
    pub group: Option<&'static str>,
}

impl Finding {
    pub fn new(
        code: Code,
        subject: impl fmt::Display,
        cause: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        let warns = code.gravity() == Gravity::Warns;
        Self {
            code,
            severity: if warns { Severity::Warning } else { Severity::Blocker },
            accept: (code.gravity() == Gravity::Blocks).then(|| format!("{code}:{subject}")),
            subject: subject.to_string(),
            cause: cause.into(),
            remedy: remedy.into(),
            accepted: false,
            group: None,
        }
    }

    pub fn in_group(self, group: &'static str) -> Self {
        Self { group: Some(group), accept: Some(format!("{}:{group}", self.code)), ..self }
    }

    /// For a case that is worse than its code's usual one, and cannot be accepted.
    pub fn without_appeal(self) -> Self {
        Self { accept: None, ..self }
    }

    /// For a case that is milder than its code's usual one.
    pub fn harmless(self) -> Self {
        Self { severity: Severity::Warning, accept: None, ..self }
    }

    /// The same for a finding that a step reports again, whatever its wording.
    pub fn identity(&self) -> (&'static str, String) {
        (self.code.name(), self.subject.clone())
    }

    pub fn blocks(&self) -> bool {
        self.severity == Severity::Blocker
    }

    pub fn is_accepted_by(&self, accepted: &[Acceptance]) -> bool {
        (self.accept.is_some() || self.severity == Severity::Warning)
            && accepted.iter().any(|acceptance| acceptance.covers(self))
    }

    pub fn weigh(&mut self, accepted: &[Acceptance]) {
        if self.is_accepted_by(accepted) {
            (self.severity, self.accept, self.accepted) = (Severity::Warning, None, true);
        }
    }
}

/// An entry of `accept`: a code, and optionally the subjects that it is limited to.
#[derive(Clone, Debug, Serialize)]
pub struct Acceptance {
    code: Code,
    subject: Option<String>,
}

impl Acceptance {
    fn covers(&self, finding: &Finding) -> bool {
        let within = |pattern: &String| {
            // Names may contain dots, so a dot separates parts only within a field path.
            let separators = if pattern.contains('#') { ".[(" } else { "#" };
            let subject = finding.subject.as_str();
            let parents =
                subject.match_indices(|c| separators.contains(c)).map(|(at, _)| &subject[..at]);
            let pattern = WildMatch::new(pattern);
            parents.chain([subject]).any(|part| pattern.matches(part))
        };
        self.code == finding.code
            && self
                .subject
                .as_ref()
                .is_none_or(|subject| Some(subject.as_str()) == finding.group || within(subject))
    }
}

impl FromStr for Acceptance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, subject) = text.split_once(':').map_or((text, None), |(n, s)| (n, Some(s)));
        let Some(&code) = Code::ALL.iter().find(|code| code.name() == name) else {
            let nearest = nearest(name, Code::ALL.iter().map(|code| code.name()));
            let hint = nearest.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            return Err(format!("unknown finding code `{name}`{hint}"));
        };
        if code.gravity() == Gravity::Stops {
            return Err(format!("`{code}` cannot be accepted; follow its remedy instead"));
        }
        Ok(Self { code, subject: subject.map(str::to_owned) })
    }
}

crate::yaml::text_field!(Acceptance);

/// Why a check could not go on: something to report, or a failure to look at all.
#[derive(Debug)]
pub enum Obstacle {
    Finding(Box<Finding>),
    Error(Error),
}

pub type Checked<T> = Result<T, Obstacle>;

impl From<Finding> for Obstacle {
    fn from(finding: Finding) -> Self {
        Self::Finding(Box::new(finding))
    }
}

impl<E: Into<Error>> From<E> for Obstacle {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acceptance_covers_its_subject_and_what_is_inside_it() {
        let finding = Finding::new(Code::HelmSettingLost, "configmap/a/b.c#data.debug", "", "");
        let covers = |text: &str| text.parse::<Acceptance>().unwrap().covers(&finding);
        assert!(covers("helm.setting-lost") && covers(finding.accept.as_ref().unwrap()));
        for subject in ["configmap/a/b.c", "configmap/a/b.c#data", "configmap/*"] {
            assert!(covers(&format!("helm.setting-lost:{subject}")), "{subject}");
        }
        for subject in ["configmap/a/b", "configmap/a/b.c#data.de", "configmap/a", ""] {
            assert!(!covers(&format!("helm.setting-lost:{subject}")), "{subject}");
        }
        assert!(!covers("field.reconciled"));
    }
}
