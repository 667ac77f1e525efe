//! Tells from the name of a key, a flag or a variable whether its value is a secret.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::text::split_words;

/// Whether a name has any part that the names of secrets have. This is quick, and often wrong.
pub fn sounds_secret(name: &str) -> bool {
    // This is asked of every word of every file, so it takes one pass and allocates nothing.
    let name = name.as_bytes();
    (0..name.len()).any(|at| {
        let stems: &[&str] = match name[at].to_ascii_lowercase() {
            b'a' => &["auth"],
            b'c' => &["cred"],
            b'd' => &["dsn"],
            b'k' => &["key"],
            b'p' => &["pass", "pw", "private"],
            b's' => &["secret"],
            b't' => &["token"],
            b'w' => &["webhook"],
            _ => &[],
        };
        let is_next = |stem: &&str| {
            name[at..].get(..stem.len()).is_some_and(|it| it.eq_ignore_ascii_case(stem.as_bytes()))
        };
        stems.iter().any(is_next)
    })
}

const ENDINGS: &str = "password passwords passwd passphrase passcode token secret apikey apikeys \
                       secretkey accesskey privatekey requirepass pgpass";
const WORDS: &str = "pass pw pwd credential credentials dsn authorization masterauth";
/// Before `key`, these words mean that it is a secret one.
const SECRET_KEYS: &str = "secret private api access license signing encryption auth tls ssh \
                           master account app client hmac jwt session shared";
/// Before `KEY` in an environment variable, only these words mean that it is no secret one.
const PLAIN_KEYS: &str = "public pub host topology label annotation tag taint selector kms cache \
                          partition sort primary foreign routing object s3 config map lock";
/// Before `secret`, these words mean that the value is a Secret's name.
const NAMING: &str = "existing tls pull from ca cert certificate ssl password credentials";
/// These words say which secret it is, or in which form.
const QUALIFIERS: &str = "base b64 base64 data pem hash value old new prod production staging dev \
                          test admin root primary replica readonly ro rw";

/// In a group of secrets, a key that ends in one of these words says where they are, or how to use them.
const SETTINGS: &str = "name names namespace key ref kind type path file dir id user username provider \
                        source region url host endpoint version mode class store backend secret policy";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

/// Whether a map of this name is one of secrets, as `passwords: {admin: x}` is.
pub fn is_secret_group(name: &str) -> bool {
    sounds_secret(name)
        && match &split_words(name)[..] {
            [.., kind, last] if last == "secrets" => !is_in(NAMING, kind) && kind != "external",
            [.., last] => is_in("secrets passwords tokens credentials", last),
            [] => false,
        }
}

/// Whether this entry of such a map is a secret.
pub fn is_secret_member(name: &str, value: &str) -> bool {
    !split_words(name).last().is_some_and(|last| is_in(SETTINGS, last))
        && is_credential("password", value)
}

pub fn is_secret_name(name: &str) -> bool {
    if !sounds_secret(name) {
        return false;
    }
    let is_variable = !name.contains(char::is_lowercase);
    let words = split_words(name);
    let mut words: Vec<_> = words.iter().map(String::as_str).collect();
    while words.pop_if(|it| is_in(QUALIFIERS, it) || it.parse::<u32>().is_ok()).is_some() {}
    if let Some(last) = words.last_mut() {
        *last = last.trim_end_matches(|c: char| c.is_ascii_digit());
    }
    match words[..] {
        [.., kind, "key"] => is_in(SECRET_KEYS, kind) || (is_variable && !is_in(PLAIN_KEYS, kind)),
        [.., kind, "secret"] => !is_in(NAMING, kind),
        [.., "webhook", "url"] | [.., "api", "keys"] => true,
        [.., last] => is_in(WORDS, last) || ENDINGS.split(' ').any(|it| last.ends_with(it)),
        [] => false,
    }
}

/// Whether `value` is a secret under this name. A switch, a path or a reference never is.
pub fn is_credential(name: &str, value: &str) -> bool {
    const NO_SECRETS: [&str; 9] = ["", "true", "false", "null", "none", "~", "{}", "[]", "..."];
    let is_path = || {
        value.starts_with('/')
            && value[1..].contains('/')
            && !value.contains(|c: char| c.is_uppercase() || "+=".contains(c))
    };
    (is_secret_name(name) || is_secret_by_both(name, value))
        && !NO_SECRETS.contains(&value.trim())
        && !value.starts_with("arn:aws")
        && !is_reference(value)
        && !is_path()
}

/// Whether a name that says too little, such as `routing_key` or `auth`, has a value that says the rest.
fn is_secret_by_both(name: &str, value: &str) -> bool {
    if name == "auth" {
        return decoded(value).is_some_and(|login| login.contains(':'));
    }
    let has = |class: fn(&u8) -> bool| value.as_bytes().iter().any(class);
    let is_random = || {
        value.bytes().all(|it| it.is_ascii_alphanumeric())
            && has(u8::is_ascii_digit)
            && has(u8::is_ascii_alphabetic)
    };
    value.len() >= 32
        && is_random()
        && matches!(&split_words(name)[..], [.., kind, last] if last == "key" && (kind == "routing" || !is_in(PLAIN_KEYS, kind)))
}

/// Returns the text that this is the base64 of, if it is.
pub fn decoded(value: &str) -> Option<String> {
    let text = String::from_utf8(BASE64_STANDARD.decode(value).ok()?).ok()?;
    (!text.contains(|c: char| c.is_control() && !c.is_whitespace())).then_some(text)
}

/// Whether a value only refers to another, as `$(NAME)`, `${NAME}`, `$NAME` and `{{ ... }}` do.
pub fn is_reference(value: &str) -> bool {
    let is_name = |rest: &str| {
        rest.starts_with(char::is_uppercase)
            && rest.trim_end().chars().all(|c| c.is_uppercase() || c.is_numeric() || c == '_')
    };
    let has_default = value.split_once(":-").is_some_and(|(_, it)| !it.starts_with(['}', '$']));
    let is_variable = |rest: &str| {
        rest.starts_with('(') || (rest.starts_with('{') && !has_default) || is_name(rest)
    };
    value.starts_with("{{")
        || value.starts_with('`')
        || value.strip_prefix('$').is_some_and(is_variable)
}
