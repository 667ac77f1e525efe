//! What checks report: a stable code, a subject, a cause and a remedy.

mod code;
mod subject;

use std::str::FromStr;

use serde::Serialize;

use crate::error::Error;
use crate::support::text::nearest;

pub(crate) use code::declare_codes;
pub use code::{Code, DefaultSeverity, EarlierSteps, FindingSpec};
pub use subject::Subject;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Blocker,
    /// A blocker that an earlier step may fix. It is checked again before its step writes.
    Deferred,
    /// What a read-only preview could not check. It may be a blocker.
    Unverified,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub subject: Subject,
    pub cause: String,
    pub remedy: String,
    /// The entry for `accept` that would make this blocker a warning.
    pub accept: Option<String>,
    pub accepted: bool,
    /// A name for findings with the same code and reason, so that `accept` can cover them all.
    pub group: Option<&'static str>,
}

impl Finding {
    pub fn new(
        code: Code,
        subject: impl Into<Subject>,
        cause: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        let subject = subject.into();
        let warns = code.severity == DefaultSeverity::Warning;
        Self {
            code,
            severity: if warns { Severity::Warning } else { Severity::Blocker },
            accept: (code.severity == DefaultSeverity::Blocker)
                .then(|| format!("{code}:{subject}")),
            subject,
            cause: cause.into(),
            remedy: remedy.into(),
            accepted: false,
            group: None,
        }
    }

    pub fn in_group(self, group: &'static str) -> Self {
        Self { group: Some(group), accept: Some(format!("{}:{group}", self.code)), ..self }
    }

    /// Makes this a blocker that cannot be accepted, for a case that is worse than usual.
    pub fn into_final(self) -> Self {
        Self { accept: None, ..self }
    }

    /// Makes this a warning, for a case that is milder than usual.
    pub fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, accept: None, ..self }
    }

    /// Returns a key that stays the same when a step reports this finding again in other words.
    pub fn identity(&self) -> (&'static str, Option<&'static str>, Subject) {
        (self.code.name, self.group, self.subject.clone())
    }

    pub fn blocks(&self) -> bool {
        self.severity == Severity::Blocker
    }

    pub fn is_accepted_by(&self, accepted: &[Acceptance]) -> bool {
        (self.accept.is_some() || self.severity == Severity::Warning)
            && accepted.iter().any(|acceptance| acceptance.covers(self))
    }

    pub fn apply_accept(&mut self, accepted: &[Acceptance]) {
        if self.is_accepted_by(accepted) {
            self.severity = Severity::Warning;
            self.accept = None;
            self.accepted = true;
        }
    }
}

/// An entry of `accept`: a code, and optionally the subjects that it is limited to.
#[derive(Clone, Debug, Serialize)]
pub struct Acceptance {
    code: String,
    subject: Option<String>,
    /// The only group that it covers, where it stands for a finding that was accepted earlier.
    #[serde(skip)]
    group: Option<String>,
}

impl Acceptance {
    pub fn of(code: &str, group: Option<&str>, subject: &str) -> Self {
        Self {
            code: code.to_owned(),
            subject: Some(subject.to_owned()),
            group: group.map(str::to_owned),
        }
    }

    /// Fails unless it names one of the `known` codes that can be accepted.
    pub fn check(&self, known: impl Iterator<Item = Code> + Clone) -> Result<(), Error> {
        let name = &self.code;
        match known.clone().find(|code| code.name == name) {
            Some(code) if code.severity == DefaultSeverity::Final => {
                Err(Error::new(format!("`{code}` cannot be accepted; follow its remedy instead")))
            }
            Some(_) => Ok(()),
            None => {
                let nearest = nearest(name, known.map(|code| code.name));
                let hint =
                    nearest.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
                Err(Error::new(format!("unknown finding code `{name}`{hint}")))
            }
        }
    }

    fn covers(&self, finding: &Finding) -> bool {
        self.code == finding.code.name
            && self.group.as_deref().is_none_or(|group| Some(group) == finding.group)
            && self.subject.as_ref().is_none_or(|subject| {
                Some(subject.as_str()) == finding.group || finding.subject.matches(subject)
            })
    }
}

impl FromStr for Acceptance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, subject) = text.split_once(':').map_or((text, None), |(n, s)| (n, Some(s)));
        Ok(Self { code: name.to_owned(), subject: subject.map(str::to_owned), group: None })
    }
}

crate::support::yaml::text_field!(Acceptance);

/// Why a check stopped: it has a finding to report, or it could not run at all.
#[derive(Debug)]
pub enum CheckError {
    Finding(Box<Finding>),
    Error(Error),
}

pub type Checked<T> = Result<T, CheckError>;

impl From<Finding> for CheckError {
    fn from(finding: Finding) -> Self {
        Self::Finding(Box::new(finding))
    }
}

impl<E: Into<Error>> From<E> for CheckError {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELM_SETTING_LOST: Code = Code(&FindingSpec {
        name: "helm.setting-lost",
        severity: DefaultSeverity::Blocker,
        cause: "",
        remedy: "",
        deferred_if: |_, _| false,
    });

    #[test]
    fn an_acceptance_covers_its_subject_and_what_is_inside_it() {
        let finding =
            Finding::new(HELM_SETTING_LOST, Subject::name("configmap/a/b.c#data.debug"), "", "");
        let covers = |text: &str| text.parse::<Acceptance>().unwrap().covers(&finding);
        assert!(covers("helm.setting-lost") && covers(finding.accept.as_ref().unwrap()));
        for subject in ["configmap/a/b.c", "configmap/a/b.c#data", "configmap/*"] {
            assert!(covers(&format!("helm.setting-lost:{subject}")), "{subject}");
        }
        for subject in ["configmap/a/b", "configmap/a/b.c#data.de", "configmap/a", ""] {
            assert!(!covers(&format!("helm.setting-lost:{subject}")), "{subject}");
        }
        assert!(!covers("field.reconciled"));
        let earlier = |group| Acceptance::of("helm.setting-lost", Some(group), "configmap/a/b.c");
        let finding = finding.in_group("one");
        assert!(earlier("one").covers(&finding) && !earlier("other").covers(&finding));
    }
}
