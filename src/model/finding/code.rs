//! Finding codes. Each feature declares its own with [`declare_codes`].

use std::cmp::Ordering;
use std::fmt;
use std::ops::Deref;

use serde::{Serialize, Serializer};

use super::{Finding, Subject};
use crate::model::object::Resource;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefaultSeverity {
    Warning,
    Blocker,
    /// Going on could only fail or do harm, so `accept` cannot override this blocker.
    Final,
}

impl DefaultSeverity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Warning => "warning",
            Self::Blocker => "blocker",
            Self::Final => "final",
        }
    }
}

/// What a step's dependencies will have done by the time that it runs.
pub trait EarlierSteps {
    /// Whether they wait for controllers, which may make objects that no preview can foresee.
    fn await_controllers(&self) -> bool;
    fn change(&self, is_relevant: fn(&Resource) -> bool) -> bool;
    /// Whether they delete this object, or wait for it to go.
    fn remove(&self, subject: &Subject) -> bool;

    fn change_anything(&self) -> bool {
        self.await_controllers() || self.change(|_| true)
    }
}

#[derive(Debug)]
pub struct FindingSpec {
    pub name: &'static str,
    pub severity: DefaultSeverity,
    pub cause: &'static str,
    pub remedy: &'static str,
    /// A preview defers the blocker if this says that earlier steps may fix it.
    pub deferred_if: fn(&Finding, &dyn EarlierSteps) -> bool,
}

/// A code is compared and shown by its name.
#[derive(Clone, Copy, Debug)]
pub struct Code(pub &'static FindingSpec);

/// Makes a constant for each code, and the list `ALL` for the feature to register.
macro_rules! declare_codes {
    ($($id:ident $severity:ident $name:literal $cause:literal $remedy:literal $(deferred_if $test:expr)?,)*) => {
        use $crate::model::finding::{Code, DefaultSeverity, FindingSpec};
        $(pub const $id: Code = Code(&FindingSpec {
            name: $name,
            severity: DefaultSeverity::$severity,
            cause: $cause,
            remedy: $remedy,
            deferred_if: $crate::model::finding::declare_codes!(@test $($test)?),
        });)*
        pub const ALL: &[Code] = &[$($id),*];
    };
    (@test) => { |_, _| false };
    (@test $test:expr) => { $test };
}
pub(crate) use declare_codes;

impl Deref for Code {
    type Target = FindingSpec;

    fn deref(&self) -> &FindingSpec {
        self.0
    }
}

impl PartialEq for Code {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Code {}

impl PartialOrd for Code {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Code {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name.cmp(other.name)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.name)
    }
}
