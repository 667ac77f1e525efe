//! The files that a command names, whose content decides what it does.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use globset::Glob;

use crate::error::Result;
use crate::support::digest;
use crate::support::files::entries;

/// Returns what may be paths in a command's arguments and variables, from the plan's `folder`. It
/// looks into each too, since one may be a line for a shell.
pub fn named<'a>(
    folder: &Path,
    argv: &'a [String],
    variables: impl Iterator<Item = &'a String>,
) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for (at, argument) in argv.iter().chain(variables).enumerate() {
        // A bare program is looked for on PATH.
        found.extend((at > 0 || argument.contains('/')).then(|| argument.clone()));
        found.extend(words(argument));
        found.extend(
            ['"', '\'']
                .iter()
                .flat_map(|&quote| argument.split(quote).skip(1).step_by(2))
                .map(str::to_owned),
        );
    }
    let modules = argv.join(" ");
    let modules = modules.split(" -m ").skip(1).filter_map(|rest| rest.split_whitespace().next());
    found.extend(modules.map(|module| module.replace('.', "/") + ".py"));
    found.iter().filter_map(|word| relative(folder, word)).collect()
}

/// Returns the words of a shell's line, but for its bare programs and what it writes to.
fn words(line: &str) -> Vec<String> {
    let mut found = Vec::new();
    for command in line.split([';', '&', '|', '(', '`', '\n']) {
        for (at, part) in command.split('>').enumerate() {
            let words = part.split(|c: char| c.is_whitespace() || "<)'\"=@".contains(c));
            let mut words = words.filter(|word| !word.is_empty()).peekable();
            words.next_if(|first| at > 0 || !first.contains(['/', '.']));
            found.extend(words.map(str::to_owned));
        }
    }
    found
}

fn relative(folder: &Path, word: &str) -> Option<String> {
    let word = ["$PWD/", "${PWD}/"].iter().find_map(|here| word.strip_prefix(here)).unwrap_or(word);
    let path = Path::new(word).strip_prefix(folder).unwrap_or(Path::new(word));
    let has_name = matches!(path.components().next_back(), Some(Component::Normal(_)));
    (path.is_relative() && has_name).then(|| path.to_string_lossy().into_owned())
}

/// Returns the files and folders that these words stand for now.
pub fn present(folder: &Path, words: &BTreeSet<String>) -> BTreeSet<String> {
    let of_word = |word: &String| match word.find(['*', '?']) {
        _ if folder.join(word).exists() => vec![word.clone()],
        Some(wildcard) => matching(folder, word, wildcard).unwrap_or_default(),
        None => Vec::new(),
    };
    words.iter().flat_map(of_word).collect()
}

/// Expands a glob as far as its first part with a wildcard. A folder that matches counts whole.
fn matching(folder: &Path, glob: &str, wildcard: usize) -> Option<Vec<String>> {
    let (parent, rest) = glob.split_at(glob[..wildcard].rfind('/').map_or(0, |at| at + 1));
    // A lone `*` is more often SQL's or a schedule's than the shell's.
    let part = rest.split('/').next().filter(|part| !parent.is_empty() || *part != "*")?;
    let pattern = Glob::new(part).ok()?.compile_matcher();
    let entries = entries(&folder.join(parent)).ok()?;
    let names = entries.iter().filter_map(|entry| entry.file_name()?.to_str());
    let names = names.filter(|name| !name.starts_with('.') && pattern.is_match(name));
    Some(names.map(|name| format!("{parent}{name}")).collect())
}

/// Returns the digest of each file and folder that these words stand for now.
pub fn digests(folder: &Path, words: &BTreeSet<String>) -> Result<Vec<(String, String)>> {
    let digest = |path: String| digest::of_path(&folder.join(&path)).map(|digest| (path, digest));
    present(folder, words).into_iter().map(digest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_inside_a_shell_line_but_not_its_programs_or_its_output() {
        let line =
            "cd lib && ./a.sh --in=b.sql >> log; . ../c /d >e; test -e 'x y' $PWD/h; py -m p.q ..";
        let argv = ["sh", "-c", line, "f g", "/plan/i"].map(str::to_owned);
        let found = named(Path::new("/plan/."), &argv, ["j".to_owned()].iter());
        for word in ["lib", "./a.sh", "b.sql", "../c", "f g", "x y", "h", "i", "j", "p/q.py"] {
            assert!(found.contains(word), "{word}");
        }
        assert!(
            ["sh", "test", "log", "e", "..", ".", "/d"].iter().all(|word| !found.contains(*word))
        );
    }

    #[test]
    fn a_glob_stands_for_what_it_matches_and_a_lone_star_for_nothing() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("lib")).unwrap();
        for file in ["a.sql", "b.txt", "lib/c"] {
            std::fs::write(folder.path().join(file), "").unwrap();
        }
        let words = ["*.sql", "lib/*", "*", "*/5", "none/*"].map(str::to_owned).into();
        assert_eq!(Vec::from_iter(present(folder.path(), &words)), ["a.sql", "lib/c"]);
    }
}
