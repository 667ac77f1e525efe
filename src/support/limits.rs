//! Limits on the size of input. Each is far above real use, and is listed in docs/reliability.md.

use std::cell::Cell;
use std::iter::Sum;
use std::ops::{Add, Mul};

use serde_json::Value;

use crate::error::{Error, Result};

/// The limit for one file with its aliases expanded, or for one template's output.
pub const FILE: Size = Size { values: 1_000_000, bytes: 64 << 20 };
/// The limit for all steps together, with their expressions rendered and their files read.
pub const PLAN: Size = Size { values: 4_000_000, bytes: 256 << 20 };
const DEPTH: usize = 100;
pub const REPEATED_KEYS: usize = 1000;
pub const STEPS: usize = 100_000;
/// The most dependencies between steps in one plan.
pub const NEEDS: usize = 5_000_000;
/// The CPU time for all the expressions of a plan together.
pub const RENDER_SECONDS: u64 = 10;
pub const RENDER_MEMORY: u64 = 512 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    /// The number of scalars, keys, lists and mappings.
    pub values: usize,
    pub bytes: usize,
}

impl Size {
    pub fn of_text(text: &str) -> Self {
        Self { values: 1, bytes: text.len() }
    }

    pub fn of(value: &Value) -> Self {
        let inside = match value {
            Value::Array(items) => items.iter().map(Self::of).sum(),
            Value::Object(map) => {
                map.iter().map(|(key, value)| Self::of_text(key) + Self::of(value)).sum()
            }
            _ => Self::default(),
        };
        inside + Self::of_text(value.as_str().unwrap_or_default())
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            values: self.values.saturating_add(other.values),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }
}

impl Mul<usize> for Size {
    type Output = Self;

    fn mul(self, times: usize) -> Self {
        Self { values: self.values.saturating_mul(times), bytes: self.bytes.saturating_mul(times) }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Add::add)
    }
}

/// Counts what is built, so that it can be refused before it fills the memory.
pub struct Allowance {
    subject: &'static str,
    hint: &'static str,
    most: Size,
    used: Cell<Size>,
}

impl Allowance {
    pub fn for_file() -> Self {
        let hint = "split it, or look for aliases that repeat other aliases";
        Self { subject: "this file", hint, most: FILE, used: Cell::default() }
    }

    pub fn for_plan() -> Self {
        let hint = "split it; each item of a `forEach` counts its whole step again";
        Self { subject: "the plan", hint, most: PLAN, used: Cell::default() }
    }

    pub fn spend(&self, size: Size) -> Result<()> {
        self.used.update(|used| used + size);
        let Some(limit) = self.exceeded() else { return Ok(()) };
        Err(Error::new(format!("{} expands to more than {limit}", self.subject)).hint(self.hint))
    }

    pub fn used(&self) -> Size {
        self.used.get()
    }

    pub fn exceeded(&self) -> Option<String> {
        if self.used().values > self.most.values {
            Some(format!("{} values", self.most.values))
        } else {
            (self.used().bytes > self.most.bytes).then(|| format!("{} MiB", self.most.bytes >> 20))
        }
    }
}

pub fn check_depth(depth: usize) -> Result<()> {
    if depth > DEPTH { Err(too_deep()) } else { Ok(()) }
}

pub fn too_deep() -> Error {
    Error::new(format!("nested more than {DEPTH} levels deep"))
}
