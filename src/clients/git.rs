//! The real `git` program, with the user's own logins. It only reads.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use tokio::process::Command;

use super::process::run_supervised;
use crate::error::{Error, IoContext, Result};
use crate::support::secrets::mask;

/// A server behind a firewall may never answer.
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const FETCH_TIMEOUT: Duration = Duration::from_secs(300);

/// A Git hook sets these, and they would point our commands at the user's own repository.
const CLEARED: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];

const SETTINGS: [(&str, &str); 6] = [
    // A URL may come from the cluster, and other protocols run commands or read local files.
    ("GIT_ALLOW_PROTOCOL", "https:http:ssh:git"),
    ("GIT_LITERAL_PATHSPECS", "1"),
    ("GIT_LFS_SKIP_SMUDGE", "1"),
    // No one could answer a prompt, since the program does not have the terminal.
    ("GIT_TERMINAL_PROMPT", "0"),
    ("SSH_ASKPASS_REQUIRE", "force"),
    ("SSH_ASKPASS", "false"),
];

/// What a revision turned out to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    Branch(String),
    Tag(String),
    Commit(String),
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Branch(name) => write!(f, "the branch {name}"),
            Self::Tag(name) => write!(f, "the tag {name}"),
            Self::Commit(hash) => write!(f, "the commit {hash}"),
        }
    }
}

/// One file or folder of a repository, as it is at one commit.
pub struct Checkout {
    pub reference: Reference,
    pub commit: String,
    /// Where the file or folder is on this machine. Nothing is there if the commit lacks it.
    pub path: PathBuf,
    _clone: TempDir,
}

/// Fetches `path` at `revision`, which is a branch, a tag, a whole commit hash or `HEAD`.
pub async fn checkout(url: &str, revision: &str, path: &str) -> Result<Checkout> {
    if !stays_inside(path) {
        return Err(Error::new(format!("`{path}` leads out of the repository {url}")));
    }
    let clone = TempDir::new().doing("make a folder in", &std::env::temp_dir())?;
    let git = async |args: &[&str], limit| run(clone.path(), url, args, limit).await;
    let [branch, tag] = ["heads", "tags"].map(|kind| format!("refs/{kind}/{revision}"));
    let listed =
        git(&["ls-remote", "--symref", "--", url, "HEAD", &branch, &tag], LIST_TIMEOUT).await?;
    let reference = resolve(&listed, revision).ok_or_else(|| {
        Error::new(format!("the repository {url} has no branch or tag `{revision}`"))
            .hint("push it, or correct the revision; a commit needs its whole hash")
    })?;
    let wanted = match &reference {
        Reference::Branch(name) => format!("refs/heads/{name}"),
        Reference::Tag(_) => tag,
        Reference::Commit(hash) => hash.clone(),
    };
    git(&["init", "--quiet", "--template="], LIST_TIMEOUT).await?;
    git(&["remote", "add", "--", "origin", url], LIST_TIMEOUT).await?;
    // Only the files under `path` are downloaded, however large the repository is.
    git(&["fetch", "--depth=1", "--filter=blob:none", "origin", &wanted], FETCH_TIMEOUT).await?;
    let commit = git(&["rev-parse", "FETCH_HEAD^{commit}"], LIST_TIMEOUT).await?.trim().to_owned();
    if !git(&["ls-tree", &commit, "--", path], LIST_TIMEOUT).await?.is_empty() {
        // A checkout asks the server for one file at a time. Counting lines gets them all at once.
        let count = ["diff-tree", "-r", "--root", "--shortstat", &commit, "--", path];
        git(&count, FETCH_TIMEOUT).await?;
        // A link could lead to any file on this machine.
        git(&["-c", "core.symlinks=false", "checkout", &commit, "--", path], FETCH_TIMEOUT).await?;
    }
    Ok(Checkout { reference, commit, path: clone.path().join(path), _clone: clone })
}

/// Whether a path is relative, and never goes up.
pub fn stays_inside(path: &str) -> bool {
    Path::new(path).components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
}

/// Whether two URLs name one repository. Case, `.git` and a last slash are ignored.
pub fn is_same_repository(first: &str, second: &str) -> bool {
    let plain = |url: &str| url.trim_end_matches('/').trim_end_matches(".git").to_lowercase();
    plain(first) == plain(second)
}

/// Finds `revision` in the output of `git ls-remote --symref`.
fn resolve(listed: &str, revision: &str) -> Option<Reference> {
    let has = |kind| listed.lines().any(|it| it.ends_with(&format!("\trefs/{kind}/{revision}")));
    let is_hash = revision.len() == 40 && revision.chars().all(|c| c.is_ascii_hexdigit());
    if revision == "HEAD" {
        let head = |line: &'_ str| {
            Some(line.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD")?.to_owned())
        };
        listed.lines().find_map(head).map(Reference::Branch)
    } else if has("heads") {
        Some(Reference::Branch(revision.to_owned()))
    } else if has("tags") {
        Some(Reference::Tag(revision.to_owned()))
    } else {
        is_hash.then(|| Reference::Commit(revision.to_owned()))
    }
}

async fn run(folder: &Path, url: &str, args: &[&str], limit: Duration) -> Result<String> {
    if mask::holds_variable(&args) {
        return Err(Error::new("Git's arguments would hold a sensitive variable, for all to read")
            .hint("give Git the login through a credential helper or an SSH agent"));
    }
    tracing::info!("running git {}", args.join(" "));
    let mut command = Command::new("git");
    command.current_dir(folder).args(["-c", "core.hooksPath=/dev/null"]).args(args).envs(SETTINGS);
    for name in CLEARED {
        command.env_remove(name);
    }
    let failed = |cause: &str| {
        Error::new(format!("cannot read the repository {url}: {cause}"))
            .hint("check the URL, and that `git ls-remote URL` works here without a prompt")
    };
    let Ok(output) = tokio::time::timeout(limit, run_supervised(command, b"")).await else {
        return Err(failed(&format!("no answer in {}", crate::support::text::duration(limit))));
    };
    let output =
        output.map_err(|cause| Error::io("run", "git".as_ref(), &cause).hint("install Git"))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let said = stderr.lines().find(|line| !line.to_lowercase().starts_with("warning:"));
    Err(failed(said.unwrap_or_default().trim_start_matches("fatal: ").trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_is_a_branch_before_it_is_a_tag_or_a_commit() {
        let listed = "ref: refs/heads/trunk\tHEAD\n1\tHEAD\n2\trefs/heads/a\n3\trefs/tags/a\n4\trefs/tags/v1\n";
        let hash = "c".repeat(40);
        for (revision, expected) in [
            ("HEAD", Some(Reference::Branch("trunk".into()))),
            ("a", Some(Reference::Branch("a".into()))),
            ("v1", Some(Reference::Tag("v1".into()))),
            (&hash, Some(Reference::Commit(hash.clone()))),
            ("ccccccc", None),
        ] {
            assert_eq!(resolve(listed, revision), expected, "{revision}");
        }
        assert_eq!(resolve("", "HEAD"), None);
    }

    #[test]
    fn a_path_must_not_leave_the_repository() {
        assert!(["a/b", "./a/", "."].into_iter().all(stays_inside));
        assert!(!["/etc", "a/../../b", ".."].into_iter().any(stays_inside));
    }
}
