//! Where the plan's folder is now. The journal has the paths that it had when the run was made.

use std::path::{Path, PathBuf};

#[derive(Clone)]
pub enum PlanFolder {
    /// The command names the plan's file, which is in this folder.
    Named(PathBuf),
    /// It names the plan alone. This folder holds the state, and often the plan too.
    Guessed(PathBuf),
}

impl Default for PlanFolder {
    fn default() -> Self {
        Self::Guessed(PathBuf::new())
    }
}

impl PlanFolder {
    /// Returns the folder that stands for `earlier`. `files` counts those of a folder that are needed.
    pub fn instead_of(&self, earlier: &Path, files: impl Fn(&Path) -> usize) -> Option<PathBuf> {
        let now = match self {
            Self::Named(now) => Some(now).filter(|now| files(now) >= files(earlier)),
            Self::Guessed(now) => Some(now).filter(|now| !earlier.is_dir() && files(now) > 0),
        };
        now.map(PathBuf::as_path).or(earlier.is_dir().then_some(earlier)).map(Path::to_owned)
    }

    /// Returns a file's path, or the most like it in this folder if it is gone.
    pub fn find(&self, earlier: PathBuf) -> PathBuf {
        let (Self::Named(now) | Self::Guessed(now)) = self;
        let parts = Vec::from_iter(earlier.iter());
        let mut alike =
            (1..parts.len()).map(|skipped| now.join(PathBuf::from_iter(&parts[skipped..])));
        alike.find(|path| !earlier.exists() && path.is_file()).unwrap_or(earlier)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_replaced_only_by_one_that_has_what_is_needed() {
        let root = tempfile::tempdir().unwrap();
        let [full, also_full, empty, gone] =
            ["a", "b", "c", "d"].map(|name| root.path().join(name));
        for folder in [&full, &also_full, &empty] {
            std::fs::create_dir_all(folder.join("sub")).unwrap();
        }
        for folder in [&full, &also_full] {
            std::fs::write(folder.join("sub/file"), "").unwrap();
        }
        let [named, guessed] = [PlanFolder::Named, PlanFolder::Guessed];
        for (kind, now, earlier, expected) in [
            (named, &also_full, &full, Some(&also_full)),
            (named, &empty, &full, Some(&full)),
            (named, &empty, &gone, Some(&empty)),
            (guessed, &also_full, &full, Some(&full)),
            (guessed, &full, &gone, Some(&full)),
            (guessed, &empty, &gone, None),
        ] {
            let files = |folder: &Path| usize::from(folder.join("sub/file").exists());
            assert_eq!(kind(now.clone()).instead_of(earlier, files).as_ref(), expected);
        }
        let find = |earlier: &Path| named(full.clone()).find(earlier.join("sub/file"));
        assert_eq!(
            [find(&gone), find(&also_full)],
            [&full, &also_full].map(|it| it.join("sub/file"))
        );
    }
}
