//! The secrets that this process has come across, so that any text which quotes one can be masked.

use std::collections::{BTreeMap, HashSet};
use std::ops::{Bound, Range};
use std::sync::{Arc, LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use fixedbitset::FixedBitSet;

use super::mask::SHORTEST;
use super::spellings::spellings;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Origin {
    /// A plan has declared it, so it is hidden wherever it stands.
    Variable,
    /// It was in a Secret, or under a secret's name. It may also be the name of something.
    Seen,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret {
    pub value: Arc<str>,
    pub origin: Origin,
}

/// An ordered map can be added to between searches, which a compiled automaton cannot.
pub struct Known {
    secrets: HashSet<Secret>,
    spellings: BTreeMap<Box<[u8]>, Secret>,
    /// The hashes of the spellings' first bytes, which rule out most positions of a text.
    starts: FixedBitSet,
    /// The names of things, which people have to read even if a Secret holds the same word.
    names: HashSet<String>,
    pub longest: usize,
}

const START_BITS: u32 = 20;
/// A message that cuts a secret off after this many bytes still has it hidden.
const SHORTEST_CUT: usize = 8;

static KNOWN: LazyLock<RwLock<Known>> = LazyLock::new(|| {
    RwLock::new(Known {
        secrets: HashSet::new(),
        spellings: BTreeMap::new(),
        starts: FixedBitSet::with_capacity(1 << START_BITS),
        names: HashSet::new(),
        longest: 0,
    })
});

pub fn read() -> RwLockReadGuard<'static, Known> {
    KNOWN.read().unwrap_or_else(PoisonError::into_inner)
}

pub fn write() -> RwLockWriteGuard<'static, Known> {
    KNOWN.write().unwrap_or_else(PoisonError::into_inner)
}

impl Known {
    pub fn add(&mut self, value: &str, origin: Origin) {
        let secret = Secret { value: value.into(), origin };
        if !self.secrets.insert(secret.clone()) {
            return;
        }
        // A file in a Secret has ordinary settings too. Only a line of one long word is telling.
        let is_telling = |line: &&str| {
            origin == Origin::Variable || (line.len() >= 20 && !line.contains([' ', '"']))
        };
        for spelling in spellings(value, value.lines().map(str::trim).filter(is_telling)) {
            self.starts.insert(start_hash(spelling.as_bytes()));
            self.longest = self.longest.max(spelling.len());
            let entry =
                self.spellings.entry(spelling.into_bytes().into()).or_insert(secret.clone());
            if origin == Origin::Variable {
                *entry = secret.clone();
            }
        }
    }

    pub fn add_name(&mut self, name: &str) {
        if !self.names.contains(name) {
            self.names.insert(name.to_owned());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// Returns each place where `text` has a secret. They may overlap.
    pub fn find(&self, text: &str) -> Vec<(Range<usize>, &Secret)> {
        let mut found = Vec::new();
        let windows = text.as_bytes().windows(SHORTEST).enumerate();
        for (at, window) in windows.take_while(|_| !self.is_empty()) {
            if self.starts.contains(start_hash(window)) {
                let rest = &text.as_bytes()[at..];
                let matches = self.whole(rest).into_iter().chain(self.cut(rest));
                found.extend(matches.map(|(length, secret)| (at..at + length, secret)));
            }
        }
        found.retain(|(span, secret)| {
            secret.origin == Origin::Variable || !self.is_name(text, span)
        });
        found
    }

    /// Returns the length of each spelling that `text` starts with.
    fn whole(&self, mut text: &[u8]) -> Vec<(usize, &Secret)> {
        let mut found = Vec::new();
        while let Some((spelling, secret)) = self.before(text).filter(|_| text.len() >= SHORTEST) {
            let shared = shared_length(spelling, text);
            let is_whole = shared == spelling.len();
            found.extend(is_whole.then_some((shared, secret)));
            text = &text[..shared - usize::from(is_whole)];
        }
        found
    }

    /// Finds the start of a spelling that is followed by `...`.
    fn cut(&self, text: &[u8]) -> Option<(usize, &Secret)> {
        let after =
            self.spellings.range::<[u8], _>((Bound::Excluded(text), Bound::Unbounded)).next();
        let neighbours = self.before(text).into_iter().chain(after.map(|(key, it)| (&**key, it)));
        neighbours.map(|(spelling, secret)| (shared_length(spelling, text), secret)).find(
            |(shared, _)| {
                *shared >= SHORTEST_CUT && text[*shared..].trim_ascii_start().starts_with(b"...")
            },
        )
    }

    fn before(&self, text: &[u8]) -> Option<(&[u8], &Secret)> {
        let mut earlier =
            self.spellings.range::<[u8], _>((Bound::Unbounded, Bound::Included(text)));
        earlier.next_back().map(|(spelling, secret)| (&**spelling, secret))
    }

    /// Whether this is a part of a name, as `postgres` is in `statefulset/db/postgres-0`.
    fn is_name(&self, text: &str, span: &Range<usize>) -> bool {
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let (Some(before), Some(found)) = (text.get(..span.start), text.get(span.clone())) else {
            return false;
        };
        let start = before.trim_end_matches(in_name).len();
        let end = text.len() - text[span.end..].trim_start_matches(in_name).len();
        let name = text[start..end].trim_end_matches('.');
        let is_in_reference = (text[..start].ends_with('/') || text[end..].starts_with('/'))
            && !found.contains(char::is_uppercase);
        self.names.contains(name) || (is_word(found) && (name != found || is_in_reference))
    }
}

/// Whether a text is as short and as plain as the words of any message are.
pub fn is_word(text: &str) -> bool {
    text.len() < 12 && text.chars().all(|c| c.is_ascii_alphabetic() || "-_.".contains(c))
}

fn start_hash(bytes: &[u8]) -> usize {
    let start = bytes[..SHORTEST].iter().fold(0, |all, byte| all << 8 | u64::from(*byte));
    (start.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - START_BITS)) as usize
}

fn shared_length(first: &[u8], second: &[u8]) -> usize {
    first.iter().zip(second).take_while(|(a, b)| a == b).count()
}
