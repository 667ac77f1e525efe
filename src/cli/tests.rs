//! Whatever a plan says, it compiles or gives an error that can be shown.

use std::path::Path;

use super::render;
use crate::engine::plan::{Overrides, Plan, PlanFile};
use crate::error::Result;
use crate::features::REGISTRY;
use crate::support::files::entries;
use crate::support::fuzz;
use crate::support::input::Inputs;

/// Compiles `text` beside the files of the sample plans.
struct PlanFolder(tempfile::TempDir);

fn repository(folder: &str) -> Vec<std::path::PathBuf> {
    entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap()
}

impl PlanFolder {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for files in repository("plans").iter().filter(|path| path.is_dir()) {
            std::os::unix::fs::symlink(files, folder.path().join(files.file_name().unwrap()))
                .unwrap();
        }
        Self(folder)
    }

    fn compile(&self, text: &str) -> Result<Plan> {
        let path = self.0.path().join("plan.yaml");
        std::fs::write(&path, text).unwrap();
        PlanFile::read(&path, &Inputs::default(), REGISTRY)?.compile(&Overrides::default())
    }

    fn check(&self, text: &str) -> bool {
        let outcome = self.compile(text);
        match &outcome {
            Ok(plan) => {
                let mut steps = plan.steps.iter().enumerate();
                assert!(steps.all(|(at, step)| step.needs.iter().all(|&need| need < at)));
            }
            Err(error) => {
                assert!(!error.message.is_empty() && render::error::text(error).contains("error"));
                assert!(render::error::json(error, 1)["errors"][0]["message"].is_string());
            }
        }
        outcome.is_ok()
    }
}

/// Returns the sample plans, and the steps that the manual shows.
fn corpus() -> Vec<String> {
    let texts = |folder| {
        repository(folder).into_iter().filter_map(|path| std::fs::read_to_string(path).ok())
    };
    let mut corpus: Vec<_> = texts("plans").map(|plan| plan.replace(": null", ": given")).collect();
    for page in texts("docs") {
        let blocks = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
        let steps = blocks.filter(|block| block.starts_with("- id:"));
        corpus.extend(steps.map(|steps| format!("version: 1\nname: manual\nsteps:\n{steps}")));
    }
    corpus
}

#[test]
fn fuzzed_plans_compile_or_say_why_not() {
    let folder = PlanFolder::new();
    fuzz::run(&corpus(), 1000, |text| folder.check(text));
}
