//! Recognises credentials outside Secrets by their names and their forms.
//!
//! This is a guess that prefers to hide too much: what it misses may be shown or written to a file.

use std::ops::Range;

use serde_json::Value;

use super::text;
use crate::support::secrets::mask::HIDDEN;
use crate::support::text::split_words;

/// Whether a value of this name, or any variable, flag or line inside it, looks like a credential.
pub fn holds_secret(name: &str, value: &Value) -> bool {
    let mut hidden = value.clone();
    hide_credentials(name, &mut hidden);
    hidden != *value
}

/// Hides the credentials in a value of this name, and leaves the rest of it to be read.
pub fn hide_credentials(name: &str, value: &mut Value) {
    match value {
        Value::Object(fields) => {
            let variable = fields.get("name").map(text).unwrap_or_default().to_owned();
            for (key, field) in fields {
                hide_credentials(if key == "value" { &variable } else { key }, field);
            }
        }
        Value::Array(items) => {
            let mut flag = String::new();
            for item in items {
                let word = text(item).to_owned();
                let is_flag = word.starts_with('-');
                hide_credentials(if is_flag { "" } else { &flag }, item);
                flag = if is_flag && !word.contains('=') { word } else { String::new() };
            }
        }
        Value::Number(number) if is_credential(name, &number.to_string()) => *value = HIDDEN.into(),
        Value::String(whole)
            if is_credential(name, whole) || whole.contains("PRIVATE KEY-----") =>
        {
            *value = HIDDEN.into();
        }
        Value::String(json) if let Ok(copy @ Value::Object(_)) = serde_json::from_str(json) => {
            let mut hidden = copy.clone();
            hide_credentials("", &mut hidden);
            if hidden != copy {
                *json = hidden.to_string();
            }
        }
        Value::String(lines) => *lines = lines.split_inclusive('\n').map(hide_in_line).collect(),
        _ => {}
    }
}

pub fn url_has_login(url: &str) -> bool {
    let host = url.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    host.is_some_and(|host| host.contains('@'))
}

/// Hides only the passwords in URLs, so that the rest of a script can still be reviewed.
pub fn hide_url_passwords(text: &str) -> String {
    text.split_inclusive('\n')
        .map(|line| hide_spans(line, |at| password_of_url(line, at)))
        .collect()
}

fn hide_in_line(line: &str) -> String {
    hide_spans(line, |at| password_of_url(line, at).or_else(|| named_credential(line, at)))
}

/// Hides what `find` returns for the position of each separator in a line.
fn hide_spans(line: &str, find: impl Fn(usize) -> Option<Range<usize>>) -> String {
    let mut shown = String::new();
    let mut done = 0;
    for (at, _) in line.match_indices(['=', ':', ' ']) {
        if at >= done
            && let Some(span) = find(at)
        {
            shown.extend([&line[done..span.start], HIDDEN]);
            done = span.end;
        }
    }
    shown + &line[done..]
}

/// Finds the password, if `at` is the colon that ends the scheme of a URL with a login.
fn password_of_url(line: &str, at: usize) -> Option<Range<usize>> {
    let rest = line[at..].strip_prefix("://")?;
    let (login, _) = rest.split(['/', ' ', '"']).next()?.rsplit_once('@')?;
    let (user, password) = login.split_once(':')?;
    let start = line.len() - rest.len();
    (!is_reference(password)).then_some(start + user.len() + 1..start + login.len())
}

/// Finds a credential's value, if `at` separates it from its name: `a=b`, `a: b` or `--a b`.
fn named_credential(line: &str, at: usize) -> Option<Range<usize>> {
    const QUOTES: [char; 2] = ['"', '\''];
    let before = line[..at].trim_end_matches(' ').trim_end_matches(QUOTES);
    let name = before.rsplit(|c: char| !c.is_alphanumeric() && !"_.-".contains(c)).next()?;
    let rest = line[at + 1..].trim_start_matches(' ').trim_start_matches(QUOTES);
    let is_bare = line[at..].starts_with(' ');
    if is_bare && (!name.starts_with('-') || rest.starts_with(['-', '='])) {
        return None;
    }
    let has_spaces =
        line[at..].starts_with(": ") || ["Bearer ", "Basic "].iter().any(|it| rest.starts_with(it));
    let ends = |c: char| "\"'\r\n".contains(c) || (!has_spaces && " &;,".contains(c));
    let value = rest.split(ends).next()?;
    let start = line.len() - rest.len();
    is_credential(name, value).then_some(start..start + value.len())
}

/// Whether a value is a credential. A boolean, a path or a reference never is, whatever its name.
fn is_credential(name: &str, value: &str) -> bool {
    let is_path =
        || value.starts_with('/') && !value.contains(|c: char| c.is_uppercase() || c == '+');
    is_secret_name(name)
        && !["", "true", "false"].contains(&value)
        && !is_reference(value)
        && !is_path()
}

/// Whether a value only refers to another, as `$(NAME)`, `${NAME}`, `$NAME` and `{{ ... }}` do.
fn is_reference(value: &str) -> bool {
    let opens_name = |rest: &str| rest.starts_with(|c: char| "({".contains(c) || c.is_uppercase());
    value.starts_with("{{") || value.strip_prefix('$').is_some_and(opens_name)
}

pub fn is_secret_name(name: &str) -> bool {
    const ENDINGS: &str = "password passwd passphrase token secret apikey secretkey requirepass";
    const WORDS: &str = "pass pwd credential credentials dsn authorization masterauth";
    const KEYS: &str = "secret private api access license signing encryption auth \
                        master account app client hmac jwt session shared";
    /// Before `secret`, these words mean that the value is a Secret's name.
    const NAMING: &str = "existing tls pull from ca cert";
    const QUALIFIERS: &str = "base b64 base64 hash value old new prod production staging dev test";
    let is_in = |list: &str, word: &str| list.split(' ').any(|it| it == word);
    let mut words = split_words(name);
    while words.pop_if(|it| is_in(QUALIFIERS, it) || it.parse::<u32>().is_ok()).is_some() {}
    match Vec::from_iter(words.iter().map(String::as_str))[..] {
        [.., kind, "key"] => is_in(KEYS, kind),
        [.., kind, "secret"] => !is_in(NAMING, kind),
        [.., "webhook", "url"] => true,
        [.., last] => is_in(WORDS, last) || ENDINGS.split(' ').any(|it| last.ends_with(it)),
        [] => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn credentials_are_hidden_wherever_they_stand() {
        let names = "DB_PASS PGPASSWORD SECRET_KEY_BASE DB_PASSWORD_PROD MASTER_KEY SLACK_WEBHOOK_URL JWT_SECRET";
        let variables = names.split(' ').map(|name| json!([{"name": name, "value": "hunter2"}]));
        for mut secret in variables.chain([
            json!({"AWS_SECRET_ACCESS_KEY": "/Khunter2+x"}),
            json!({"ADMIN_PASSWORD": "$2a$10$hunter2"}),
            json!(["--api-key=hunter2"]),
            json!(["--requirepass", "hunter2"]),
            json!(["--header=Authorization: Bearer hunter2"]),
            json!("Authorization=Basic hunter2"),
            json!("run --db-password hunter2 -Ddb.password='hunter2'"),
            json!("user: é\nsecretKey: x hunter2\n"),
            json!(r#"{"login": {"password": "hunter2"}}"#),
            json!("https://db/x?ssl=1&password=hunter2"),
            json!("url = pg://me:hunter2@db"),
            json!("-----BEGIN RSA PRIVATE KEY-----\nhunter2"),
        ]) {
            hide_credentials("", &mut secret);
            assert!(!secret.to_string().contains("hunter2"), "{secret}");
        }
        assert_eq!(
            hide_in_line("Host=db;Password=x;Port=1\n"),
            "Host=db;Password=(hidden);Port=1\n"
        );
    }

    #[test]
    fn settings_that_only_sound_like_credentials_are_none() {
        for setting in [
            json!({"secretName": "tls", "tokenExpirySeconds": 60, "existingSecret": "db"}),
            json!({"automountServiceAccountToken": true, "key": "zone", "bypass": "all"}),
            json!([{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}]),
            json!(["--password=$(PASSWORD)", "--private-key=/etc/tls/key", "--token", "--v=2"]),
            json!("the token is read from http://vault:8200/a@b\n"),
        ] {
            assert!(!holds_secret("", &setting), "{setting}");
        }
    }
}
