//! The one error type that reaches the operator: what went wrong, where, and what to do next.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kinds of error that some caller handles differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ErrorKind {
    #[default]
    Failed,
    /// Another run holds the state directory or the cluster.
    Locked,
    /// Another run has taken over from one that had begun. To try again unasked could undo its work.
    Overtaken,
    /// The user lacks a permission in the cluster.
    Forbidden,
    /// The cluster has no such thing, or has it no longer.
    NotFound,
    /// A blocker prevents a complete rollback.
    RollbackBlocked,
    /// An object changed between a read and the request built on it. Reading it again fixes that.
    Stale,
    /// Stored secrets need a key that has not been found.
    KeyMissing,
}

#[derive(Clone, Debug, Default)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<String>,
    pub excerpt: Option<Box<Excerpt>>,
    /// Independent errors found in the same pass.
    pub others: Vec<Error>,
}

/// A file as it was read.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
    /// Whether its lines may be printed. Manifests and values can hold secrets.
    pub quotable: bool,
}

/// A range of bytes in a [`Source`].
pub type Span = Range<usize>;

/// The place in a file that an error is about.
#[derive(Clone, Debug)]
pub struct Excerpt {
    pub source: Arc<Source>,
    pub span: Span,
    pub related: Option<(Span, String)>,
}

impl Source {
    pub fn unquotable(name: &str, text: &str) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), text: text.to_owned(), quotable: false })
    }

    /// Returns the line and column of a byte offset, both counted from one.
    pub fn position(&self, offset: usize) -> (usize, usize) {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let last_line = before.rsplit('\n').next().unwrap_or_default();
        (before.matches('\n').count() + 1, last_line.chars().count() + 1)
    }

    pub fn locate(&self, span: &Span) -> String {
        let (line, column) = self.position(span.start);
        format!("{}:{line}:{column}", self.name)
    }
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    pub fn io(action: &str, path: &Path, cause: &std::io::Error) -> Self {
        use std::io::ErrorKind::{
            FileTooLarge, IsADirectory, NotFound, PermissionDenied, QuotaExceeded, StorageFull,
        };
        let hint = match cause.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => {
                Some("check the free space there, then run the same command again")
            }
            NotFound => Some("check the path"),
            IsADirectory => Some("name a file in it"),
            PermissionDenied => Some("check its owner and its mode"),
            _ => None,
        };
        let hint = hint.map(str::to_owned);
        let cause = cause.to_string();
        let cause = cause.split(" (os error").next().unwrap_or_default();
        Self { hint, ..Self::new(format!("cannot {action} {}: {cause}", path.display())) }
    }

    /// Combines `errors` into one, or returns `Ok` if there are none.
    pub fn gather(errors: Vec<Self>) -> Result<()> {
        let mut errors = errors.into_iter();
        errors.next().map_or(Ok(()), |first| Err(Self { others: errors.collect(), ..first }))
    }

    /// Has an error about a temporary copy of a file name the original.
    pub fn about(self, copy: &Path, original: &Path) -> Self {
        let message = self.message.replace(&*copy.to_string_lossy(), &original.to_string_lossy());
        Self { message, ..self }
    }

    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Points at `span`, unless the error already has a more exact place.
    pub fn at(mut self, source: &Arc<Source>, span: Span) -> Self {
        let excerpt = || Box::new(Excerpt { source: source.clone(), span, related: None });
        self.excerpt.get_or_insert_with(excerpt);
        self
    }

    pub fn related(mut self, span: Span, label: &str) -> Self {
        if let Some(excerpt) = &mut self.excerpt {
            excerpt.related = Some((span, label.to_owned()));
        }
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(excerpt) = &self.excerpt {
            write!(f, "{}: ", excerpt.source.locate(&excerpt.span))?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Returns the last error in a chain, which is the one that says what happened.
pub fn innermost_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// Names the file and the action in an I/O error.
pub trait IoContext<T> {
    fn doing(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for std::io::Result<T> {
    fn doing(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::io(action, path, &cause))
    }
}
