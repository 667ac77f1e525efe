//! Builds styled text. Styles come only from here, and never from the text itself.

use std::io::IsTerminal;
use std::sync::LazyLock;

use anstyle::{AnsiColor, Style};
use textwrap::core::display_width;

use crate::support::text::printable;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

pub fn outcome_style(status: &str) -> Style {
    match status {
        "done" | "rolled back" => GREEN,
        "failed" | "rollback incomplete" | "not undone" => RED,
        "skipped" | "not started" | "nothing to do" => DIM,
        _ => YELLOW,
    }
}

/// Returns the width to wrap at. A log or a pipe has none, unless `COLUMNS` is set.
fn terminal_width() -> Option<usize> {
    static WIDTH: LazyLock<Option<usize>> = LazyLock::new(|| {
        let given = || std::env::var("COLUMNS").ok()?.parse().ok().filter(|&width| width > 0);
        let width = std::io::stdout().is_terminal().then(textwrap::termwidth).or_else(given);
        width.map(|width| width.min(110))
    });
    *WIDTH
}

pub fn fits(parts: &[(Style, &str)]) -> bool {
    let width: usize = parts.iter().map(|(_, text)| display_width(text)).sum();
    terminal_width().is_none_or(|most| width <= most)
}

fn trimmed<'a>(parts: &[(Style, &'a str)]) -> Vec<(Style, &'a str)> {
    let mut parts = parts.to_vec();
    if let Some((_, text)) = parts.last_mut() {
        *text = text.trim_end();
    }
    parts
}

#[derive(Default)]
pub struct Page(String);

impl Page {
    /// Adds one line and never wraps it, so that it can be searched for and pasted.
    pub fn line(&mut self, indent: usize, parts: &[(Style, &str)]) -> &mut Self {
        self.0 += &" ".repeat(indent);
        for (style, text) in parts.iter().filter(|(_, text)| !text.is_empty()) {
            self.0 += &format!("{style}{}{style:#}", printable(text).replace('\n', "\\n"));
        }
        self.blank()
    }

    /// Adds a line that is broken between its parts on a narrow terminal, but never in a log.
    pub fn folded(&mut self, indent: usize, parts: &[(Style, &str)]) -> &mut Self {
        let most = terminal_width().unwrap_or(usize::MAX);
        let mut indent = indent;
        let hang = indent + 4;
        let mut used = 0;
        let mut line = Vec::new();
        for &(style, text) in parts.iter().filter(|(_, text)| !text.is_empty()) {
            // Do not break after a very short part, such as `+ `.
            if used > 4 && indent + used + display_width(text) > most {
                self.line(indent, &trimmed(&line));
                indent = hang;
                used = 0;
                line = Vec::new();
            }
            let text = if line.is_empty() { text.trim_start() } else { text };
            used += display_width(text);
            line.push((style, text));
        }
        self.line(indent, &line)
    }

    pub fn blank(&mut self) -> &mut Self {
        self.0.push('\n');
        self
    }

    pub fn wrapped(&mut self, indent: usize, prose: &str) -> &mut Self {
        self.labelled(indent, (PLAIN, ""), prose)
    }

    /// Adds text after a label. It is wrapped for a terminal, and left whole for a log.
    pub fn labelled(&mut self, indent: usize, label: (Style, &str), prose: &str) -> &mut Self {
        let hang = indent + label.1.len();
        let width =
            terminal_width().map_or(u16::MAX.into(), |all| all.saturating_sub(hang).max(30));
        let options = textwrap::Options::new(width)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        // An indented line is a command, which has to stay whole to be pasted.
        // Wrapping could part a value, which would then not be known.
        let prose = crate::support::secrets::mask::for_terminal(prose);
        let lines = prose.split('\n').flat_map(|line| {
            if line.starts_with("  ") { vec![line.into()] } else { textwrap::wrap(line, &options) }
        });
        for (index, line) in lines.collect::<Vec<_>>().iter().enumerate() {
            match index {
                0 => self.line(indent, &[label, (PLAIN, line)]),
                _ => self.line(hang, &[(PLAIN, line)]),
            };
        }
        self
    }

    /// Adds aligned columns, one of which is styled by its content. A last column that has no
    /// heading holds prose, which goes below its row if the terminal is too narrow.
    pub fn table(
        &mut self,
        headings: &[&str],
        rows: impl Iterator<Item = Vec<String>>,
        styled: (usize, fn(&str) -> Style),
    ) {
        let rows: Vec<_> = [headings.iter().map(|heading| (*heading).to_owned()).collect()]
            .into_iter()
            .chain(rows)
            .collect();
        let width =
            |column: usize| rows.iter().map(|row: &Vec<String>| display_width(&row[column])).max();
        let widths: Vec<_> = (0..headings.len()).map(|column| width(column).unwrap_or(0)).collect();
        for (index, row) in rows.iter().enumerate() {
            let last = row.iter().rposition(|cell| !cell.is_empty()).unwrap_or(0);
            let cell = |(column, text): (usize, &String)| {
                let style = if index == 0 {
                    BOLD
                } else if column == styled.0 {
                    styled.1(text)
                } else {
                    PLAIN
                };
                let padding =
                    if column < last { widths[column] + 2 - display_width(text) } else { 0 };
                (
                    style,
                    format!("{}{}", text.lines().next().unwrap_or_default(), " ".repeat(padding)),
                )
            };
            let cells: Vec<_> = row.iter().enumerate().map(cell).collect();
            let cells: Vec<_> = cells.iter().map(|(style, text)| (*style, text.as_str())).collect();
            match cells.split_last() {
                Some(((_, prose), rest)) if headings.last() == Some(&"") && !fits(&cells) => {
                    self.line(0, &trimmed(rest)).wrapped(4, prose)
                }
                _ => self.line(0, &cells),
            };
        }
    }

    pub fn finish(self) -> String {
        self.0
    }
}
