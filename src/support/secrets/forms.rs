//! Finds the secrets that their form gives away, whatever their name.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::names::is_reference;

/// The group of each is the secret.
const FORMS: [&str; 6] = [
    r"\b((?:gh[pousr]_|github_pat_|glpat-|xox[abpr]-|[sr]k_live_|hvs\.)[\w-]{16,})",
    r"hooks\.slack\.com/services/([\w/]+)",
    r"Bearer ([\w.~+/=-]{16,})",
    r"IDENTIFIED (?:WITH \w+ )?BY '([^']+)'",
    r#"(?:mysql|mysqldump|mysqladmin|mariadb) (?:[^;|&]*? )?-p["']?([^ "']+)"#,
    r#"redis-cli (?:[^;|&]*? )?-a ["']?([^ "']+)"#,
];
const SHORTEST: usize = "mysql -pX".len();

static ANY_FORM: LazyLock<Option<Regex>> =
    LazyLock::new(|| RegexBuilder::new(&FORMS.join("|")).unicode(false).build().ok());

/// Finds the tokens of well-known services, and the passwords in database clients' commands.
pub fn tokens(line: &str) -> impl Iterator<Item = Range<usize>> {
    let forms =
        ANY_FORM.as_ref().filter(|form| line.len() >= SHORTEST && form.is_match(line.as_bytes()));
    let found = forms.into_iter().flat_map(|form| form.captures_iter(line.as_bytes()));
    let spans = found.filter_map(|groups| Some(groups.iter().skip(1).flatten().next()?.range()));
    spans.filter(|span| line.get(span.clone()).is_some_and(is_literal))
}

/// Finds the password of `user:password@tcp(`, as Go's MySQL driver takes it.
pub fn mysql_logins(line: &str) -> impl Iterator<Item = Range<usize>> {
    line.match_indices("@tcp(").filter_map(|(end, _)| {
        let word = line[..end].rsplit([' ', '"']).next()?;
        let (_, password) = word.split_once(':')?;
        is_literal(password).then(|| end - password.len()..end)
    })
}

/// Finds the secret part of a URL's login, if `at` is the colon of its `scheme://`.
pub fn url_login(line: &str, at: usize) -> Option<Range<usize>> {
    let address = line[at..].strip_prefix("://")?;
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
    is_literal(&login[skipped..]).then(|| start + skipped..start + login.len())
}

fn is_literal(secret: &str) -> bool {
    !secret.is_empty() && !is_reference(secret) && !secret.starts_with("(hidden")
}
