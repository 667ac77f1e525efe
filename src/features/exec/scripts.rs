//! The files that a command names, whose content decides what it does.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use crate::error::Result;
use crate::support::digest;

/// Returns the words of a command that may be paths from the plan's folder. It looks into the
/// arguments too, since one may be a line for a shell.
pub fn named(argv: &[String]) -> BTreeSet<&str> {
    let lines = argv.iter().flat_map(|argument| {
        // What follows `>` is the command's own output.
        let mut parts = argument.split('>').map(str::trim_start);
        let first = parts.next();
        first.into_iter().chain(parts.filter_map(|part| Some(part.split_once([' ', ';', '\n'])?.1)))
    });
    let words = lines
        .flat_map(|line| line.split(|c: char| c.is_whitespace() || ";&|<()'\"`=@".contains(c)));
    let has_name = |word: &&str| {
        let path = Path::new(word);
        path.is_relative() && matches!(path.components().next_back(), Some(Component::Normal(_)))
    };
    words.chain(argv.iter().map(String::as_str)).filter(has_name).collect()
}

/// Whether a word stands for a file or a folder. A bare word such as `test` may be a program.
pub fn exists(folder: &Path, word: &str) -> bool {
    let path = folder.join(word);
    path.is_file() || (word.contains('/') && path.is_dir())
}

/// Returns the digest of each of these that exists now.
pub fn digests(folder: &Path, words: &BTreeSet<String>) -> Result<Vec<(String, String)>> {
    let present = words.iter().filter(|word| exists(folder, word));
    present.map(|word| Ok((word.clone(), digest::of_path(&folder.join(word))?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_inside_a_shell_line_but_not_its_output() {
        let argv = ["sh", "-c", "cd .. && ./a.sh --in=b.sql >> log; . ../c /d >e", "f g"];
        let argv = argv.map(str::to_owned);
        let found = named(&argv);
        assert!(["./a.sh", "b.sql", "../c", "f g"].iter().all(|word| found.contains(word)));
        assert!(["log", "e", "..", ".", "/d"].iter().all(|word| !found.contains(word)));
    }
}
