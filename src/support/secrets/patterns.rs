//! Finds the secrets in a text, most of them by the name that stands before them.

use std::ops::Range;

use super::blocks::{Block, Holds};
use super::forms;
use super::names::{is_credential, is_secret_name, sounds_secret};

pub type Spans = Vec<Range<usize>>;

const NGINX_UPSTREAMS: [&str; 6] =
    ["proxy_pass", "fastcgi_pass", "grpc_pass", "uwsgi_pass", "scgi_pass", "memcached_pass"];

/// Who wrote a text, which decides how to read `name: words`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// In a message, the words after `secret/app/db-password:` say what went wrong.
    Message,
    /// In a file or a command's output, they are the value.
    Content,
}

/// Reads a text line by line, since a secret may follow the line that announces it.
pub struct Scanner {
    style: Style,
    is_in_private_key: bool,
    block: Option<Block>,
    /// Whether the latest `name:` was a secret's, so that the `value:` after it is one.
    is_named: bool,
    is_in_secret: bool,
}

pub fn spans(text: &str, style: Style) -> Spans {
    let mut scanner =
        Scanner { is_in_secret: text.contains("kind: Secret"), ..Scanner::new(style) };
    let mut found = Spans::new();
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        found.extend(scanner.line(line).into_iter().map(|it| it.start + start..it.end + start));
        start += line.len();
    }
    found
}

/// The length of the tag by which the stand-ins for stored secrets differ.
pub const TAG: usize = 8;

/// Finds the stand-ins for stored secrets. They count as secrets, so that a diff can compare them.
pub fn tags(text: &str) -> impl Iterator<Item = Range<usize>> {
    let spans = text.match_indices("(hidden:").map(|(at, start)| at..at + start.len() + TAG + 1);
    spans.filter(|span| text.get(span.clone()).is_some_and(|it| it.find(')') == Some(it.len() - 1)))
}

impl Scanner {
    pub fn new(style: Style) -> Self {
        Self { style, is_in_private_key: false, block: None, is_named: false, is_in_secret: false }
    }

    pub fn line(&mut self, line: &str) -> Spans {
        let line = line.trim_end();
        if (self.is_in_private_key || line.contains("PRIVATE KEY"))
            && let Some(key) = self.private_key(line)
        {
            return self.values(&line[..key.start]).into_iter().chain([key]).collect();
        }
        if line.is_empty() || self.style == Style::Message {
            return self.values(line);
        }
        self.block = self.block.filter(|block| block.has(line));
        if let Some(block) = self.block {
            let secret = block.secret_in(line);
            if secret.is_some() || block.holds == Holds::Text {
                return Vec::from_iter(secret);
            }
        }
        self.is_in_secret |= line.trim_start_matches([' ', '-']) == "kind: Secret";
        let opened = Block::opened_by(line, self.is_in_secret, self.is_named);
        self.block = opened.or(self.block);
        if opened.is_some() { Spans::new() } else { self.values(line) }
    }

    fn private_key(&mut self, line: &str) -> Option<Range<usize>> {
        let start = if self.is_in_private_key { 0 } else { line.find("-----BEGIN ")? };
        let end = line[start..].rfind("-----END ").map(|at| start + at + "-----END ".len());
        self.is_in_private_key = end.is_none();
        let end = end.and_then(|at| Some(at + line[at..].find("-----")? + "-----".len()));
        Some(start..end.unwrap_or(line.len()))
    }

    fn values(&mut self, line: &str) -> Spans {
        let mut found = Spans::new();
        let has_login = line.contains('@');
        if self.is_named || has_login || line.contains("-u") || sounds_secret(line) {
            for (at, _) in line.match_indices(['=', ':', ' ', '>', ',']) {
                if found.last().is_none_or(|last| at >= last.end) {
                    found.extend(forms::url_login(line, at).or_else(|| self.named_value(line, at)));
                }
            }
        }
        if has_login {
            found.extend(forms::mysql_logins(line));
        }
        found.extend(forms::tokens(line));
        found
    }

    /// Finds a secret value, if `at` separates it from its name.
    fn named_value(&mut self, line: &str, at: usize) -> Option<Range<usize>> {
        let before = line[..at].trim_end_matches(' ').trim_end_matches(['"', '\'', '\\']);
        let lead = before.trim_end_matches(|c: char| c.is_alphanumeric() || "_.-".contains(c));
        let name = &before[lead.len()..];
        let is_entry = matches!(name, "name" | "Name" | "value" | "Value");
        if !is_entry && !matches!(name, "-u" | "--user") && !sounds_secret(name) {
            return None;
        }
        let span = self.value_after(Assignment { line, lead, name, at })?;
        let value = &line[span.clone()];
        let is_secret = match name {
            "name" | "Name" => {
                self.is_named = is_secret_name(value);
                false
            }
            "value" | "Value" => self.is_named && is_credential("password", value),
            "-u" | "--user" => {
                let (user, password) = value.split_once(':')?;
                let is_id = password.parse::<u32>().is_ok();
                return (!is_id && is_credential("password", password))
                    .then(|| span.start + user.len() + 1..span.end);
            }
            _ => is_credential(name, value) && !self.is_placeholder(value),
        };
        (is_secret && !value.starts_with("(hidden")).then_some(span)
    }

    fn is_placeholder(&self, value: &str) -> bool {
        self.style == Style::Message && ["VALUE", "NAME", "FILE"].contains(&value)
    }

    /// Returns the value of `a=b`, `a: b`, `a => b`, `--a b`, `a b`, `('a', 'b')` or `<a>b</a>`,
    /// without its quotes.
    fn value_after(
        &self,
        Assignment { line, lead, name, at }: Assignment<'_>,
    ) -> Option<Range<usize>> {
        let separator = ["=>", ":-"].into_iter().find(|it| line[at..].starts_with(it));
        let separator =
            separator.filter(|it| *it == "=>" || lead.ends_with("${")).unwrap_or(&line[at..=at]);
        let rest = line[at + separator.len()..].trim_start_matches(' ');
        let start = line.len() - rest.len();
        let quote = ["\\\"", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote));
        let is_content = self.style == Style::Content;
        let is_spaced = start > at + 1;
        let begins_line = lead.trim_matches([' ', '\t', '-', '#', '"', '\'']).is_empty();
        let is_header = ["Bearer ", "Basic "].iter().any(|scheme| rest.starts_with(scheme));
        // `requirepass x` in a file, and `PASSWORD 'x'` in SQL.
        let is_directive = || {
            let stands_alone = (begins_line || rest.ends_with(';')) && !rest.contains(' ');
            let lower = name.to_lowercase();
            // A plain word such as `token` may begin a sentence.
            let is_setting =
                name.contains(['_', '-']) || lower.contains("pass") || lower.contains("auth");
            is_content
                && is_setting
                && !NGINX_UPSTREAMS.contains(&name)
                && (stands_alone || quote.is_some())
        };
        let ends = match separator {
            "=>" => " ,;",
            ":-" => "}",
            "," if quote.is_some() && (lead.ends_with("('") || lead.ends_with("(\"")) => "",
            ">" if lead.ends_with('<') && rest.contains("</") => "<",
            "=" if rest.starts_with('=') => return None,
            "=" | ":" if is_header => "\"'",
            "=" if is_content && begins_line && is_spaced => "",
            "=" if is_content && begins_line && !name.starts_with('-') => " ",
            "=" if is_spaced && !line[..at].ends_with(' ') => return None,
            "=" => " &;\"'`",
            ":" if quote.is_some() => "",
            ":" if is_content && is_spaced && begins_line && !lead.contains(['"', '\'']) => "",
            ":" if is_content && is_spaced && !lead.ends_with('/') => ",}\"'",
            ":" if is_content && begins_line && !rest.starts_with('/') => " ",
            // Go prints a map as `map[name:value other:value]`.
            ":" if !is_spaced && lead.contains("map[") => " ]",
            " " if rest.starts_with(['-', '=', ':']) => return None,
            " " if name.starts_with('-') || is_directive() => " ;\"'`",
            _ => return None,
        };
        let Some(quote) = quote else {
            let length = rest.find(|c| ends.contains(c)).unwrap_or(rest.len());
            let is_collection = rest.starts_with(['{', '[']) && matches!(separator, ":" | "=>");
            return (!is_collection).then_some(start..start + length);
        };
        let inside = &rest[quote.len()..];
        let mut closings = inside.match_indices(quote).map(|(at, _)| at);
        let length = closings.find(|&at| !inside[..at].ends_with('\\')).unwrap_or(inside.len());
        Some(start + quote.len()..start + quote.len() + length)
    }
}

/// A name in a line, with the text before it and the position of the separator after it.
struct Assignment<'a> {
    line: &'a str,
    lead: &'a str,
    name: &'a str,
    at: usize,
}
