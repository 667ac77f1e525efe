//! A seeded mutation fuzzer for unit tests. `scripts/test --fuzz N` gives each test N cases.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "", " ", "\n", "\r\n", "\r", "\t", "- ", "-", ": ", ":", "? ", ",", "#", " # c", "[", "]", "{", "}",
    "[]", "{}", "[{}]", "[[]]", "'", "\"", "''", "\\", "|", ">", "|+\n", "---\n", "...\n", "&a ", "*a",
    "<<: ", "<<: *a", "!!str ", "!!int ", "!!binary ", "~", "null", "true", "on", "0", "-1", "0644",
    "1e3", ".inf", "4294967295", "18446744073709551616", "365d", "1ns", "24:00", "100%", "/", "..", ".",
    "*", "=", "!=", "a[b]", "a[b=c].d", "a in (b", "é", "İ", "한글", "🚀", "\u{3000}", "\u{85}",
    "\u{feff}", "\u{e000}", "\u{1b}", "{{", "}}", "{%", "%}", "{#", "{% raw %}", "'{{ item }}'",
    "'{{ vars }}'", "'{{ [1, {\"a\": none}] }}'", "'{{ 1 / 0 }}'", "'{{ 2 ** 100 }}'", "'{{ \"é\"[1:] }}'",
    "'{% for a in \"한글\" %}{{ a }}{% endfor %}'", " | json", " | first", "\n    forEach: [a, b]\n",
    "\n    when: false\n", "\n    needs: [save]\n",
];

/// Runs `check` on mutants of `corpus`. `check` returns whether the mutant was accepted as valid.
pub fn run(corpus: &[String], usual_cases: u64, check: impl Fn(&str) -> bool) {
    let setting = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let cases = setting("LAB_FUZZ").unwrap_or(usual_cases);
    let seed = setting("LAB_SEED").unwrap_or(0);
    let random = &mut Rng::with_seed(seed);
    let mut accepted = 0;
    for case in 0..cases {
        let mut text = random.choice(corpus).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            mutate(&mut text, corpus, random);
        }
        match catch_unwind(AssertUnwindSafe(|| check(&text))) {
            Ok(true) => accepted += 1,
            Ok(false) => {}
            Err(_) => panic!("case {case} of seed {seed}: {text:?}"),
        }
    }
    println!("{cases} cases, of which {accepted} were accepted");
    assert!(accepted > cases / 20, "only {accepted} of {cases} mutants got anywhere");
}

/// Puts a piece, or a part of another sample, in place of a part of `text`.
fn mutate(text: &mut String, corpus: &[String], random: &mut Rng) {
    let grain = random.usize(..5);
    let donor = random.choice(corpus).unwrap();
    let mut place = part(text, grain, random);
    if random.u8(..3) == 0 {
        place.end = place.start;
    }
    let new = if random.bool() {
        &donor[part(donor, grain, random)]
    } else {
        random.choice(PIECES).unwrap()
    };
    text.replace_range(place, new);
}

/// Picks a random part of `text`: a few characters, a name, a word, a value or a line.
fn part(text: &str, grain: usize, random: &mut Rng) -> std::ops::Range<usize> {
    let at = text.floor_char_boundary(random.usize(..=text.len()));
    let between = |before: &str, after: &str| {
        let start = text[..at].rfind(|c| before.contains(c)).map_or(0, |found| found + 1);
        start..text[at..].find(|c| after.contains(c)).map_or(text.len(), |found| at + found)
    };
    match grain {
        0 => at..text.floor_char_boundary(at + random.usize(..4)),
        1 => between(" \n[{\"'./:", " \n]},\"'./:"),
        2 => between(" \n[{", " \n]},"),
        3 => between(" ", "\n"),
        _ => between("\n", "\n"),
    }
}
