//! Lets a step that is being compiled point errors at its fields, and read its files.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use crate::error::{Error, Result, Source};
use crate::support::digest::digest;
use crate::support::input::Inputs;
use crate::support::limits::Size;
use crate::support::secrets::mask;
use crate::support::template::Variables;
use crate::support::yaml::{self, Node, Parsed};

pub struct CompileContext<'a> {
    /// The mapping under the step's kind, already rendered.
    pub node: &'a Node,
    pub source: &'a Arc<Source>,
    pub scope: &'a Variables,
    folder: &'a Path,
    files: &'a Inputs,
    inputs: RefCell<Vec<Value>>,
    named: RefCell<Vec<PathBuf>>,
    holds_secret: Cell<bool>,
}

impl<'a> CompileContext<'a> {
    pub fn new(
        node: &'a Node,
        source: &'a Arc<Source>,
        scope: &'a Variables,
        folder: &'a Path,
        files: &'a Inputs,
    ) -> Self {
        let (inputs, named, holds_secret) = Default::default();
        let cx = Self { node, source, scope, folder, files, inputs, named, holds_secret };
        cx.depend_on(node.to_lossless_value());
        cx
    }

    /// Returns a digest that changes whenever the step's fields or files do.
    pub fn fingerprint(&self, kind: &str) -> String {
        digest(&(kind, &self.inputs))
    }

    /// Makes something that was read from a file part of the fingerprint.
    pub fn depend_on(&self, input: Value) {
        self.learn_secrets(&input);
        self.inputs.borrow_mut().push(input);
    }

    /// Has the secrets in one of the step's inputs masked from now on.
    pub fn learn_secrets(&self, input: &Value) {
        if mask::holds_secret("", input) {
            mask::learn_from("", input);
            self.holds_secret.set(true);
        }
    }

    pub fn holds_secret(&self) -> bool {
        self.holds_secret.get()
    }

    /// Returns a field's node, or the whole step if the field is not given.
    pub fn field(&self, name: &str) -> &'a Node {
        self.node.get(name).unwrap_or(self.node)
    }

    pub fn error_at(&self, node: &Node, error: Error) -> Error {
        error.at(self.source, node.span.clone())
    }

    pub fn error(&self, field: &str, message: impl Into<String>, hint: &str) -> Error {
        self.error_at(self.field(field), Error::new(message).hint(hint))
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.named.borrow_mut().push(self.folder.join(relative));
        self.folder.join(relative)
    }

    pub fn folder(&self) -> &Path {
        self.folder
    }

    /// Returns the paths that the step has asked for, if they exist.
    pub fn files(&self) -> Vec<PathBuf> {
        self.named.borrow().iter().filter(|path| path.exists()).cloned().collect()
    }

    /// Reads the files that a list field names. A folder stands for its YAML and JSON files.
    pub fn read_files(&self, field: &str, names: &[String]) -> Result<Vec<Arc<Source>>> {
        let mut sources = Vec::new();
        for (name, node) in names.iter().zip(self.field(field).items()) {
            let path = self.path(name);
            let blame = |error: Error| {
                if path.exists() {
                    self.error_at(node, error)
                } else {
                    self.error_at(node, error.hint("paths are relative to the plan file"))
                }
            };
            for file in files_at(&path).map_err(blame)? {
                let source = self.files.read(&file).map_err(blame)?;
                self.scope.allowance().spend(Size::of_text(&source.text)).map_err(blame)?;
                sources.push(source);
            }
        }
        Ok(sources)
    }

    /// Parses manifests or values, which count towards the plan's size.
    pub fn parse(&self, source: &Arc<Source>) -> Result<Parsed> {
        let parsed = yaml::parse_manifest(source)?;
        // Its own text was counted when it was read, but not what its aliases add.
        let size =
            Size { bytes: parsed.size.bytes.saturating_sub(source.text.len()), ..parsed.size };
        self.scope.allowance().spend(size).map_err(|error| self.error_at(self.node, error))?;
        Ok(parsed)
    }
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = crate::support::files::entries(path)?;
    files.retain(|file| {
        // macOS and Emacs leave these beside a file, with its extension.
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        !(name.starts_with("._") || name.starts_with(".#"))
            && file
                .extension()
                .is_some_and(|kind| kind == "yaml" || kind == "yml" || kind == "json")
    });
    if files.is_empty() {
        return Err(Error::new(format!("{} has no .yaml, .yml or .json file", path.display())));
    }
    Ok(files)
}
