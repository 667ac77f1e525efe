//! What the manual says about each code, built in so that the two cannot differ.

use serde::Serialize;

use super::Code;
use super::codes::Gravity;

const MANUAL: &str = include_str!("../../docs/findings.md");

#[derive(Serialize)]
pub struct Explanation {
    pub code: Code,
    /// `warning`, `blocker` or `final`.
    pub kind: &'static str,
    pub cause: String,
    pub remedy: String,
}

impl Code {
    pub fn explain(self) -> Explanation {
        let cells = rows().find(|cells| cells[0].trim_matches('`') == self.name());
        let cell =
            |at| cells.as_ref().and_then(|cells| cells.get(at)).map(|text: &&str| unlinked(text));
        let kind = match self.gravity() {
            Gravity::Warns => "warning",
            Gravity::Blocks => "blocker",
            Gravity::Stops => "final",
        };
        let [cause, remedy] = [2, 3].map(|at| cell(at).unwrap_or_default());
        Explanation { code: self, kind, cause, remedy }
    }
}

fn rows() -> impl Iterator<Item = Vec<&'static str>> {
    let rows = MANUAL.lines().filter(|line| line.starts_with("| `"));
    rows.map(|row| row.trim_matches(['|', ' ']).split(" | ").collect())
}

/// `[words](page)` becomes `words`.
fn unlinked(text: &str) -> String {
    let link = text
        .split_once("](")
        .and_then(|(head, tail)| Some((head.rsplit_once('[')?, tail.split_once(')')?.1)));
    match link {
        Some(((before, words), after)) => format!("{before}{words}{}", unlinked(after)),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_exactly_these_codes_with_their_gravity() {
        let row = |code: &Code| {
            let Explanation { kind, cause, remedy, .. } = code.explain();
            assert!(
                [cause, remedy].iter().all(|it| it.ends_with('.') && !it.contains("](")),
                "{code}"
            );
            format!("`{code}` {kind}")
        };
        let mut expected: Vec<_> = Code::ALL.iter().map(row).collect();
        let mut documented: Vec<_> = rows().map(|cells| cells[..2].join(" ")).collect();
        expected.sort();
        documented.sort();
        assert_eq!(documented, expected);
    }
}
