//! Finds the secrets in a text by their form, or by the name that stands before them.

use std::ops::Range;

use super::names::{is_credential, is_reference, is_secret_name, sounds_secret};

pub type Spans = Vec<Range<usize>>;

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
    /// The indentation of a YAML key whose whole block is secret.
    block: Option<usize>,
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
        let indent = line.len() - line.trim_start().len();
        if (self.is_in_private_key || line.contains("PRIVATE KEY"))
            && let Some(key) = self.private_key(line)
        {
            return self.values(&line[..key.start]).into_iter().chain([key]).collect();
        }
        match self.block {
            _ if line.is_empty() => return Spans::new(),
            Some(opening) if indent > opening => return Vec::from_iter(Some(indent..line.len())),
            _ => self.block = self.block_opened_by(line),
        }
        if self.block.is_some() { Spans::new() } else { self.values(line) }
    }

    fn private_key(&mut self, line: &str) -> Option<Range<usize>> {
        let start = if self.is_in_private_key { 0 } else { line.find("-----BEGIN ")? };
        let end = line[start..].rfind("-----END ").map(|at| start + at + "-----END ".len());
        self.is_in_private_key = end.is_none();
        let end = end.and_then(|at| Some(at + line[at..].find("-----")? + "-----".len()));
        Some(start..end.unwrap_or(line.len()))
    }

    /// Returns the indentation of a key that ends its line, if what it holds is secret.
    fn block_opened_by(&mut self, line: &str) -> Option<usize> {
        let entry = line.trim_start_matches([' ', '-']);
        let (name, rest) = entry.split_once(':').filter(|_| self.style == Style::Content)?;
        self.is_in_secret |= entry == "kind: Secret";
        let is_secret = match rest.trim() {
            "" => name == "stringData" || (name == "data" && self.is_in_secret),
            "|" | "|-" | "|+" | ">" | ">-" | ">+" => {
                is_secret_name(name) || (name == "value" && self.is_named)
            }
            _ => false,
        };
        is_secret.then_some(line.len() - entry.len())
    }

    fn values(&mut self, line: &str) -> Spans {
        let mut found = Spans::new();
        if !self.is_named && !line.contains('@') && !line.contains("-u") && !sounds_secret(line) {
            return found;
        }
        for (at, _) in line.match_indices(['=', ':', ' ', '>']) {
            if found.last().is_none_or(|last| at >= last.end) {
                found.extend(login(line, at).or_else(|| self.named_value(line, at)));
            }
        }
        found
    }

    /// Finds a secret value, if `at` separates it from its name.
    fn named_value(&mut self, line: &str, at: usize) -> Option<Range<usize>> {
        let before = line[..at].trim_end_matches(' ').trim_end_matches(['"', '\'', '\\']);
        let lead = before.trim_end_matches(|c: char| c.is_alphanumeric() || "_.-".contains(c));
        let name = &before[lead.len()..];
        let is_entry = matches!(name, "name" | "Name" | "value" | "Value");
        if !is_entry && !matches!(name, "-u" | "--user") && !is_secret_name(name) {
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

    /// Returns the value of `a=b`, `a: b`, `--a b`, `a b` or `<a>b</a>`, without its quotes.
    fn value_after(
        &self,
        Assignment { line, lead, name, at }: Assignment<'_>,
    ) -> Option<Range<usize>> {
        let rest = line[at + 1..].trim_start_matches(' ');
        let start = line.len() - rest.len();
        let quote = ["\\\"", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote));
        let is_content = self.style == Style::Content;
        let is_spaced = start > at + 1;
        let begins_line = lead.trim_matches([' ', '\t', '-', '#', '"', '\'']).is_empty();
        let is_header = ["Bearer ", "Basic "].iter().any(|scheme| rest.starts_with(scheme));
        // `requirepass x` in a file, and `PASSWORD 'x'` in SQL.
        let is_directive = || {
            let stands_alone = begins_line && !rest.contains(' ');
            is_content && name.to_lowercase().contains("pass") && (stands_alone || quote.is_some())
        };
        let ends = match &line[at..=at] {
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
            let is_collection = rest.starts_with(['{', '[']) && &line[at..=at] == ":";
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

/// Finds the secret part of a login, if `at` is the colon of `scheme://` or of `user:pw@tcp(`.
fn login(line: &str, at: usize) -> Option<Range<usize>> {
    let after = line[at..].strip_prefix(':')?;
    let Some(address) = after.strip_prefix("//") else {
        let word = after.split([' ', '"']).next().filter(|_| line.contains("@tcp("))?;
        let password = &word[..word.rfind("@tcp(")?];
        return (!is_reference(password)).then(|| at + 1..at + 1 + password.len());
    };
    let start = line.len() - address.len();
    let address = address.split([' ', '"']).next()?;
    let authority = address.split('/').next()?;
    // People leave a `/` in a password unescaped. After a port, it begins the path.
    let login = match (authority.rfind('@'), authority.rsplit_once(':')) {
        (Some(end), _) => &address[..end],
        (None, Some((_, port))) if port.parse::<u16>().is_err() => &address[..address.find('@')?],
        (None, _) => return None,
    };
    let skipped = match login.split_once(':') {
        Some((user, _)) => user.len() + 1,
        None if line[..at].ends_with("http") || line[..at].ends_with("https") => 0,
        None => return None,
    };
    let secret = &login[skipped..];
    let is_secret = !secret.is_empty() && !is_reference(secret) && !secret.starts_with("(hidden");
    is_secret.then(|| start + skipped..start + login.len())
}
