//! Reads from a chart's templates which values each line prints, and which conditions it is under.
//!
//! The result only suggests what to try. A render decides, so a misreading only costs time.

use std::collections::{BTreeMap, HashMap};
use std::iter::Peekable;
use std::ops::Range;
use std::rc::Rc;

use super::condition::TemplateCondition;
use crate::model::object::FieldPath;

/// Actions that nest deeper than this are not followed.
const MAX_DEPTH: usize = 32;

pub struct Line {
    pub text: String,
    /// The values that its actions print or pass on.
    pub uses: Vec<FieldPath>,
    /// The conditions around the line, outermost first.
    pub guards: Vec<Rc<TemplateCondition>>,
    /// The named template that it is part of, if any.
    within: Option<Rc<str>>,
    /// The named templates that it includes.
    includes: Vec<String>,
}

/// Each template's lines, by its path within the chart.
pub struct Outline {
    pub files: BTreeMap<String, Vec<Line>>,
    /// Where each named template is.
    named: HashMap<Rc<str>, (String, Range<usize>)>,
}

impl Line {
    /// Whether the line has `word` as a whole word, and is not a comment.
    pub fn mentions(&self, word: &str) -> bool {
        let mut words = self.text.split(|c: char| !c.is_alphanumeric() && !"-_./".contains(c));
        !self.text.trim_start().starts_with('#') && words.any(|it| it == word)
    }

    /// Returns the kind, if this is the `kind:` line of an object.
    pub fn kind(&self) -> Option<&str> {
        Some(self.text.strip_prefix("kind:")?.trim().trim_matches('"'))
    }

    pub fn keys(&self) -> impl Iterator<Item = &FieldPath> {
        self.uses.iter().chain(self.guards.iter().flat_map(|guard| guard.keys()))
    }
}

impl Outline {
    pub fn of(templates: &[(String, String)]) -> Self {
        let templates = templates.iter().filter(|(file, _)| !file.ends_with("NOTES.txt"));
        let files: BTreeMap<_, _> = templates
            .map(|(file, text)| (file.clone(), TemplateReader::new(file).read(text)))
            .collect();
        let mut named = HashMap::new();
        for (file, lines) in &files {
            for (at, name) in
                lines.iter().enumerate().filter_map(|(at, line)| Some((at, line.within.clone()?)))
            {
                named.entry(name).or_insert_with(|| (file.clone(), at..at)).1.end = at + 1;
            }
        }
        Self { files, named }
    }

    pub fn lines(&self) -> impl Iterator<Item = &Line> {
        self.files.values().flatten()
    }

    /// Returns the lines of a file, then those of each named template it includes, at any depth.
    pub fn with_included(&self, file: &str) -> Vec<&[Line]> {
        let mut found = Vec::from_iter(self.files.get(file).map(Vec::as_slice));
        let mut seen = Vec::new();
        let mut next = 0;
        while let Some(&lines) = found.get(next) {
            for name in lines.iter().flat_map(|line| &line.includes) {
                if let Some((file, range)) = self.named.get(name.as_str())
                    && !seen.contains(&name)
                {
                    seen.push(name);
                    found.extend(self.files.get(file).and_then(|lines| lines.get(range.clone())));
                }
            }
            next += 1;
        }
        found
    }

    /// Returns the values that a Helm error may be about, in groups, the most likely first.
    pub fn suspects<'a>(&'a self, error: &str) -> Vec<Vec<&'a FieldPath>> {
        let mut named: Vec<_> = (self.files.iter())
            .filter_map(|(file, lines)| {
                Some((error.rfind(&format!("/{file}"))? + 1 + file.len(), lines))
            })
            .collect();
        // The innermost template is named last.
        named.sort_by_key(|(end, _)| std::cmp::Reverse(*end));
        let mut groups = Vec::new();
        for (end, lines) in &named {
            let number = error[*end..].split(':').nth(1).and_then(|it| it.parse::<usize>().ok());
            let Some(line) = number.and_then(|number| lines.get(number.checked_sub(1)?)) else {
                continue;
            };
            // An error about `.name` or `$item` is about the value that the enclosing block uses.
            let is_of_block = error
                .rsplit_once(" at <")
                .is_some_and(|(_, it)| !it.split('>').next().unwrap_or(it).contains(".Values"));
            let mut near: Vec<_> =
                line.guards.iter().rev().map(|guard| guard.keys().collect()).collect();
            near.insert(usize::from(is_of_block).min(near.len()), line.uses.iter().collect());
            groups.extend(near);
        }
        groups.extend(named.iter().map(|(_, lines)| lines.iter().flat_map(Line::keys).collect()));
        groups
    }
}

/// A block that is still open.
struct Block {
    guard: Rc<TemplateCondition>,
    /// The conditions of the branches that have been read so far.
    branches: Vec<TemplateCondition>,
    /// The value that `.` stands for inside it, if it stands for one.
    dot: Vec<FieldPath>,
}

/// What an expression stands for.
#[derive(Clone)]
struct Expression {
    keys: Vec<FieldPath>,
    condition: TemplateCondition,
    literal: Option<String>,
}

struct TemplateReader {
    /// The key that holds a subchart's values. It is empty for the main chart.
    prefix: FieldPath,
    blocks: Vec<Block>,
    variables: HashMap<String, Expression>,
    /// The named template that is being defined.
    within: Option<Rc<str>>,
}

impl TemplateReader {
    fn new(file: &str) -> Self {
        let folders: Vec<_> =
            file.split("templates/").next().unwrap_or_default().split('/').collect();
        let prefix = FieldPath::of(folders.as_chunks().0.iter().map(|[_, name]| *name));
        Self { prefix, blocks: Vec::new(), variables: HashMap::new(), within: None }
    }

    fn read(mut self, text: &str) -> Vec<Line> {
        let mut lines = Vec::new();
        let mut start = 0;
        let mut read_to = 0;
        for line in text.split_inclusive('\n') {
            let end = start + line.len();
            let mut uses = Vec::new();
            let mut includes = Vec::new();
            let mut guards = self.guards();
            self.within.take_if(|_| self.blocks.is_empty());
            read_to = read_to.max(start);
            while let Some(opening) = text.get(read_to..end).and_then(|rest| rest.find("{{")) {
                let rest = &text[read_to + opening + 2..];
                let is_comment = rest.trim_start_matches(['-', ' ']).starts_with("/*");
                let skipped = if is_comment { rest.find("*/").unwrap_or(0) } else { 0 };
                let length = rest[skipped..].find("}}").map_or(rest.len(), |at| skipped + at);
                if !is_comment {
                    let words = tokens(rest[..length].trim_matches('-'));
                    for pair in words.windows(2) {
                        let name = pair[1].trim_matches('"');
                        match pair[0] {
                            "define" => self.within = Some(name.into()),
                            "include" | "template" => includes.push(name.to_owned()),
                            _ => {}
                        }
                    }
                    uses.extend(self.act(&words));
                }
                if self.blocks.len() >= guards.len() {
                    guards = self.guards();
                }
                read_to += opening + 2 + length + 2;
            }
            lines.push(Line {
                text: line.trim_end().to_owned(),
                uses,
                guards,
                within: self.within.clone(),
                includes,
            });
            start = end;
        }
        lines
    }

    fn guards(&self) -> Vec<Rc<TemplateCondition>> {
        self.blocks.iter().map(|block| block.guard.clone()).collect()
    }

    fn dot(&self) -> Vec<FieldPath> {
        self.blocks.last().map(|block| block.dot.clone()).unwrap_or_default()
    }

    /// Follows one action, and returns the values that it uses other than as a condition.
    fn act(&mut self, words: &[&str]) -> Vec<FieldPath> {
        let (branches, words) = match words {
            ["else", rest @ ..] => {
                (self.blocks.pop().map(|it| it.branches).unwrap_or_default(), rest)
            }
            all => (Vec::new(), all),
        };
        let is_block = |word: &&str| ["if", "with", "range", "define", "block"].contains(word);
        let keyword = words.first().copied().filter(is_block);
        let words = &words[usize::from(keyword.is_some())..];
        let assignment = words.iter().position(|word| [":=", "="].contains(word));
        let expression = &words[assignment.map_or(0, |at| at + 1)..];
        let meaning = self.pipeline(&mut expression.iter().copied().peekable(), 0);
        if assignment == Some(1) && keyword != Some("range") {
            self.variables.insert(words[0].to_owned(), meaning.clone());
        }
        if words == ["end"] {
            self.blocks.pop();
        } else if keyword.is_some() || !branches.is_empty() {
            let dot = match keyword {
                Some("with") => meaning.keys.clone(),
                Some("if") | None => self.dot(),
                Some(_) => Vec::new(),
            };
            let earlier = branches.iter().cloned().map(TemplateCondition::not);
            let guard =
                TemplateCondition::All(earlier.chain([meaning.condition.clone()]).collect()).into();
            let branches = [branches, vec![meaning.condition]].concat();
            self.blocks.push(Block { guard, branches, dot });
        }
        if keyword == Some("if") { Vec::new() } else { meaning.keys }
    }

    /// Reads up to a closing bracket, or to the end.
    fn pipeline<'w>(
        &self,
        words: &mut Peekable<impl Iterator<Item = &'w str>>,
        depth: usize,
    ) -> Expression {
        let mut piped = None;
        loop {
            let function = words.next_if(|word| word.starts_with(char::is_alphabetic));
            let mut arguments = Vec::new();
            while let Some(word) = words.next_if(|word| !["|", ")"].contains(word)) {
                let opens = word == "(" && depth < MAX_DEPTH;
                arguments.push(if opens {
                    self.pipeline(words, depth + 1)
                } else {
                    self.operand(word)
                });
            }
            arguments.extend(piped);
            let meaning = call(function, arguments);
            if words.next() != Some("|") {
                return meaning;
            }
            piped = Some(meaning);
        }
    }

    fn operand(&self, word: &str) -> Expression {
        let (head, fields) = word.split_once('.').unwrap_or((word, ""));
        let below = |parents: &[FieldPath], fields: &str| -> Vec<_> {
            let extended = |parent: &FieldPath| {
                fields.split_terminator('.').fold(parent.clone(), |path, name| path.child(name))
            };
            parents.iter().map(extended).collect()
        };
        let literal = word.strip_prefix('"').map(|text| text.trim_end_matches('"').to_owned());
        let keys = match (word.split_once(".Values."), self.variables.get(head)) {
            _ if literal.is_some() => Vec::new(),
            (Some((_, key)), _) if key.starts_with("global.") => {
                below(&[FieldPath::default()], key)
            }
            (Some((_, key)), _) => below(std::slice::from_ref(&self.prefix), key),
            (None, Some(variable)) if fields.is_empty() => return variable.clone(),
            (None, Some(variable)) => below(&variable.keys, fields),
            (None, None) if head.is_empty() => below(&self.dot(), fields),
            (None, None) => Vec::new(),
        };
        let condition = if keys.is_empty() {
            TemplateCondition::Unknown
        } else {
            TemplateCondition::Any(keys.iter().cloned().map(TemplateCondition::Set).collect())
        };
        Expression { keys, condition, literal }
    }
}

fn call(function: Option<&str>, mut arguments: Vec<Expression>) -> Expression {
    if function.is_none() && arguments.len() == 1 {
        return arguments.remove(0);
    }
    let mut keys: Vec<_> = arguments.iter().flat_map(|it| it.keys.clone()).collect();
    keys.truncate(MAX_DEPTH);
    let literals = || arguments.iter().filter_map(|it| it.literal.clone());
    let equals = || match literals().next() {
        Some(text) if !keys.is_empty() => TemplateCondition::Any(
            keys.iter().map(|key| TemplateCondition::Equals(key.clone(), text.clone())).collect(),
        ),
        _ => TemplateCondition::Unknown,
    };
    let parts = || arguments.iter().map(|it| it.condition.clone()).collect();
    let condition = match function.unwrap_or_default() {
        "and" => TemplateCondition::All(parts()),
        "or" | "default" | "coalesce" | "concat" | "merge" | "mergeOverwrite" => {
            TemplateCondition::Any(parts())
        }
        "not" | "empty" => TemplateCondition::Any(parts()).not(),
        "eq" => equals(),
        "ne" => equals().not(),
        "index" | "get" if keys.len() == 1 && literals().count() + 1 == arguments.len() => {
            keys = vec![literals().fold(keys[0].clone(), |path, name| path.child(&name))];
            TemplateCondition::Set(keys[0].clone())
        }
        _ => TemplateCondition::Unknown,
    };
    Expression { keys, condition, literal: None }
}

/// Splits an action into words, quoted texts, brackets and pipes.
fn tokens(action: &str) -> Vec<&str> {
    let mut found = Vec::new();
    let mut rest = action.trim_start();
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '(' | ')' | '|' | ',' => 1,
            '"' | '`' => {
                let closes = |&(at, _): &(usize, &str)| at > 0 && !rest[..at].ends_with('\\');
                rest.match_indices(first).find(closes).map_or(rest.len(), |(at, _)| at + 1)
            }
            _ => rest.find(|c: char| c.is_whitespace() || "()|,".contains(c)).unwrap_or(rest.len()),
        };
        found.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const TEMPLATE: &str = r#"{{- if and .Values.on (not .Values.external) }}
{{- /* {{ if .Values.commented }} */}}
kind: Service
{{- $probe := .Values.probe }}
{{- with .Values.tls }}
secret: {{ .name | quote }}
{{- else if eq .Values.mode "plain" }}
plain: {{ $probe.port }}
{{- end }}
{{- end }}"#;

    fn ways(line: usize, wanted: bool, values: &Value) -> Vec<String> {
        let lines = TemplateReader::new("templates/a.yaml").read(TEMPLATE);
        let guards = TemplateCondition::All(
            lines[line - 1].guards.iter().map(|it| (**it).clone()).collect(),
        );
        let words = |way: Vec<_>| {
            let each =
                way.iter().map(|(key, value): &(FieldPath, _)| format!("{key}={}", json!(value)));
            Vec::from_iter(each).join(" ")
        };
        guards.ways(wanted, values).into_iter().map(words).collect()
    }

    #[test]
    fn a_line_is_shown_or_hidden_by_the_values_in_its_conditions() {
        let values = json!({"on": false, "external": true, "tls": {"name": "a"}, "mode": "x"});
        assert_eq!(ways(3, true, &values), ["on=true external=false"]);
        assert_eq!(ways(3, false, &values), [""]);
        assert_eq!(
            ways(3, false, &json!({"on": true, "external": false})),
            ["on=false", "external=true"]
        );
        assert_eq!(ways(8, true, &values), [r#"on=true external=false tls=null mode="plain""#]);
    }

    #[test]
    fn values_are_followed_through_with_and_variables_and_into_subcharts() {
        let lines = TemplateReader::new("charts/db/templates/a.yaml").read(TEMPLATE);
        let uses = [5, 7].map(|line| lines[line].uses[0].to_string());
        assert_eq!(uses, ["db.tls.name", "db.probe.port"]);
    }

    #[test]
    fn a_broken_template_is_read_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let pieces = [
                "{{", "}}", "(", ")", "\"", "é", " end ", " else ", " if ", "$a := ", "\n", "/*",
                "|",
            ];
            let text: String = (0..20).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert_eq!(TemplateReader::new("a").read(&text).len(), text.lines().count(), "{text}");
        }
    }
}
