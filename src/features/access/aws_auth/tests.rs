//! Tests the forms that people write, and that an edit touches only its own entries.

use fastrand::Rng;
use serde_json::{Value, json};

use super::changes::{diff, replay};
use super::diagnose::diagnose;
use super::*;
use crate::features::access::codes::{AWSAUTH_MISSPELT, AWSAUTH_NEVER_MATCHES};
use crate::model::object::merge::Prefer;
use crate::model::object::text;

const R: &str = "arn:aws:iam::111122223333:role/";

/// Ways to write one mapping.
const FORMS: [&str; 9] = [
    "- rolearn: R/a\n  username: u:{{SessionName}}\n  groups:\n  - g\n",
    "  - groups:\n      - g\n    username: u:{{SessionName}}  \n    rolearn: R/a",
    "- \"groups\":\n  - \"g\"\n  \"rolearn\": \"R/a\"\n  \"username\": \"u:{{SessionName}}\"\n",
    r#"[{"rolearn":"R/a","username":"u:{{SessionName}}","groups":["g"]}]"#,
    "[\n\t{\"x\": \"]]\",\n\t\"roleARN\": \"R/a\", \"userName\": \"u:{{SessionName}}\", \"Groups\": [\"g\"]}\n]\n",
    "[{rolearn: R/a, username: 'u:{{SessionName}}', groups: [g]}, # é\n]",
    "---\n# é\n- rolearn: R/a # why\n# inside\n  team: x\n  username: u:{{SessionName}}\n  groups: [g]\n# end\n",
    "-\r\n  rolearn: R/a\r\n  username: u:{{SessionName}}\r\n  groups: [g]\r\n",
    "- &a {rolearn: R/A, groups: [dead]}\n- {<<: *a, rolearn: R/a, username: 'u:{{SessionName}}', groups: [g]}\n",
];

fn roles(text: &str) -> Value {
    json!({"data": {"mapRoles": text.replace("R/", R)}})
}

fn role(name: &str, username: &str, groups: &[&str]) -> Mapping {
    let groups = groups.iter().map(|group| (*group).to_owned()).collect();
    Mapping { key: ListName::Roles, arn: format!("{R}{name}"), username: username.into(), groups }
}

fn read(content: &Value) -> AuthMap {
    AuthMap::read(Some(content)).unwrap_or_else(|findings| panic!("{findings:?} in {content}"))
}

fn edited(content: &Value, edit: impl FnOnce(&mut AuthMap) -> Result<(), Finding>) -> Value {
    let before = read(content);
    let mut result = content.clone();
    let mut map = before.clone();
    edit(&mut map).unwrap_or_else(|finding| panic!("{finding:?} in {content}"));
    json_patch::merge(&mut result, &json!({"data": map.data_since(&before)}));
    result
}

#[test]
fn every_valid_form_is_read_and_kept_as_written() {
    let old = role("a", "u:{{SessionName}}", &["g"]);
    let new = role("new", "{{SessionName}}", &["on"]);
    for text in FORMS {
        let before = roles(text);
        assert_eq!(read(&before).effective().collect::<Vec<_>>(), [&old], "{text}");
        let after = edited(&before, |map| map.put([&new]));
        assert_eq!(read(&after).effective().collect::<Vec<_>>(), [&old, &new], "{text}");
        let cut = edited(&after, |map| map.remove(&[&new.arn]));
        let [cut, before] =
            [&cut, &before].map(|content| read(content).list(ListName::Roles).text.clone());
        assert_eq!(cut.trim_end(), before.trim_end());
    }
}

#[test]
fn every_way_to_write_nothing_takes_an_entry() {
    let bare = role("a", "", &[]);
    for text in ["", " \n", "\"\"", "''", "``", "[]", "[]\n", "[{}]", "null", "# none", "[] # none"]
    {
        assert_eq!(diagnose(&roles(text)), [], "{text}");
        let after = edited(&roles(text), |map| map.put([&bare]));
        assert_eq!(read(&after).effective().collect::<Vec<_>>(), [&bare], "{text}");
        assert_eq!(after.to_string().contains("# none"), text.contains("# none"));
    }
}

#[test]
fn accounts_keep_their_zeros_and_other_partitions_match() {
    let content = json!({"data": {
        "mapAccounts": "- 012345678901\n- \"000000000007\"\n- 111122223333",
        "mapUsers": "- userarn: arn:aws-cn:iam::012345678901:user/a/b\n- userarn: arn:aws-us-gov:iam::012345678901:user/c",
    }});
    assert_eq!(diagnose(&content), []);
    assert_eq!(read(&content).effective().count(), 5);
    assert!(read(&content).lookup("012345678901").is_some());
}

#[test]
fn every_mistake_is_named() {
    for (text, code, words) in [
        ("- rolearn: R/x/a", "never-matches", "IAM path"),
        ("- rolearn: R/aws-reserved/sso.amazonaws.com/a", "never-matches", "SSO"),
        ("- rolearn: arn:aws:sts::111122223333:assumed-role/a/b", "never-matches", "session"),
        ("- rolearn: arn:aws:iam::aws:policy/a", "never-matches", "no role or user"),
        ("- rolearn: arn:aws:iam::11112222333:role/a", "never-matches", "12 digits"),
        ("- rolearn: <R/a>", "never-matches", "brackets"),
        ("- rolearn: R/a\n- username: u", "never-matches", "no `rolearn`"),
        ("- rolearn: >\n    R/a\n    R/b", "never-matches", "folded"),
        ("- rolearn: R/a\n  username: {{SessionName}}", "unreadable", "line 2 of mapRoles"),
        ("- rolearn: R/a username: a - rolearn: R/b", "unreadable", "folded"),
        ("- rolearn: R/a\n    username: u", "unreadable", "line 2"),
        ("- rolearn: R/a\n  username: 7", "unreadable", "must be text"),
        ("- rolearn: R/a\n  groups: g", "unreadable", "list of text"),
        ("- rolearn: R/a\n  groups: [no]", "unreadable", "list of text"),
        ("- rolearn: R/a\n\t# why", "unreadable", "tab"),
        ("[{\"role\narn\": \"R/a\"}]", "unreadable", "two lines"),
        ("rolearn: R/a", "unreadable", "not a list"),
        ("- R/a", "unreadable", "needs fields"),
        ("- rolearn: R/a\n---\n- rolearn: R/b", "unreadable", "line 3"),
        ("- rolearn: R/a\n  groups:\n  - g\n    - h", "suspect-name", "joined"),
        ("- rolearn: R/a\n  username: <name>", "suspect-name", "brackets"),
        ("- rolearn: R/a\n  username: a:{{Sessionname}}", "suspect-name", "brackets"),
        ("- rolearn: R/a\n  group: [g]", "misspelt", "`group`"),
        ("- {rolearn: R/a, groups: [g]}\n- {rolearn: R/A}", "duplicate", "line 2"),
    ] {
        let findings = diagnose(&roles(text));
        let [finding] = &findings[..] else { panic!("{text}: {findings:?}") };
        assert_eq!(finding.code.name, format!("awsauth.{code}"), "{text}");
        assert!(finding.cause.contains(words), "{text}: {}", finding.cause);
    }
    let findings = diagnose(&json!({"data": {"maproles": "", "mapAccounts": "- 1234"}}));
    let codes: Vec<_> = findings.iter().map(|finding| finding.code).collect();
    assert_eq!(codes, [AWSAUTH_MISSPELT, AWSAUTH_NEVER_MATCHES]);
}

#[test]
fn an_edit_that_would_change_another_entry_is_refused() {
    let mut map = read(&roles("- {rolearn: R/a, groups: &g [x]}\n- {rolearn: R/b, groups: *g}"));
    assert_eq!(map.remove(&[&format!("{R}a")]).unwrap_err().code, AWSAUTH_NOT_EDITABLE);
}

fn any_role(random: &mut Rng, name: &str) -> Mapping {
    const NAMES: [&str; 14] = [
        "ops",
        "system:masters",
        "{{SessionName}}",
        "a:{{AccountID}}",
        "on",
        "007",
        "1e3",
        "a: b",
        "# c",
        "it's \"q\"",
        "한글",
        "null",
        "a,b]",
        "2001-01-01",
    ];
    let groups: Vec<_> =
        (0..random.usize(..3)).map(|_| NAMES[random.usize(..NAMES.len())]).collect();
    role(name, NAMES[random.usize(..NAMES.len())], &groups)
}

/// Returns a list in a random style. Names repeat, and every entry has an extra field.
fn any_text(random: &mut Rng) -> String {
    let style = random.usize(..4);
    let pad = " ".repeat(random.usize(..3));
    let entries = (0..random.usize(..6)).map(|index| {
        let name = ["a", "A", "b", "c", "d", "e"][random.usize(..6)];
        let mut value = any_role(random, name).to_value();
        value["note"] = index.into();
        match style {
            0 => format!("# about {index}\n{pad}- {value} # beside\n"),
            1 => layout::block_item(&value).lines().map(|line| format!("{pad}{line}\n")).collect(),
            _ => value.to_string(),
        }
    });
    let entries: Vec<String> = entries.collect();
    match style {
        0 | 1 => entries.concat(),
        2 => format!("[{}]", entries.join(",")),
        _ => format!("[ # all\n  {}\n]\n", entries.join(", # next\n  ")),
    }
}

#[test]
fn edits_made_together_give_the_text_that_they_would_one_by_one() {
    for seed in 0..400 {
        let random = &mut Rng::with_seed(seed);
        let before = roles(&any_text(random));
        let wanted = ["new", "a", "other", "c"].map(|name| any_role(random, name));
        let unwanted = ["b", "d", "e"].map(|name| format!("{R}{name}"));
        let unwanted = unwanted.each_ref().map(String::as_str);
        let together = edited(&before, |map| map.remove(&unwanted).and_then(|()| map.put(&wanted)));
        let singly = edited(&before, |map| {
            unwanted.iter().try_for_each(|arn| map.remove(&[arn]))?;
            wanted.iter().try_for_each(|mapping| map.put([mapping]))
        });
        let [together, singly] =
            [together, singly].map(|it| text(&it["data"]["mapRoles"]).replace(' ', ""));
        assert_eq!(together, singly, "{seed}");
    }
}

#[test]
fn a_merge_and_its_undo_preserve_every_other_mapping() {
    for seed in 0..400 {
        let random = &mut Rng::with_seed(seed);
        let before = roles(&any_text(random));
        let ours = [any_role(random, "A"), any_role(random, "new")];
        let after = edited(&before, |map| {
            map.put(&ours)?;
            map.remove(&[&format!("{R}b")])
        });
        let others = |content: &Value| -> Vec<String> {
            let is_other = |arn: &str| ["c", "d", "e"].contains(&&arn[R.len()..]);
            let entries = read(content).list(ListName::Roles).entries.clone().into_iter();
            entries
                .filter(|entry| entry.arn().is_some_and(is_other))
                .map(|entry| entry.block)
                .collect()
        };
        let comments = |content: &Value| {
            ["# about", "# next", "# all"].map(|mark| content.to_string().matches(mark).count())
        };
        assert_eq!(
            (others(&after), comments(&after)),
            (others(&before), comments(&before)),
            "{seed}"
        );
        let map = read(&after);
        assert!(ours.iter().all(|ours| map.lookup(&ours.arn).unwrap().grants_the_same(ours)));
        assert_eq!(map.lookup(&format!("{R}b")), None);
        assert_eq!(replay([&after, &before, &after], Prefer::Current, &[]).value, before);

        let theirs = any_role(random, "theirs");
        let since = edited(&after, |map| map.put([&theirs]));
        let undone = replay([&after, &before, &since], Prefer::Current, &[]);
        assert_eq!(undone.conflicts, [], "{seed}");
        let left: Vec<_> =
            diff(&before, &undone.value).into_iter().map(|field| field.path).collect();
        assert_eq!((left, others(&undone.value)), (vec![theirs.path()], others(&before)), "{seed}");
    }
}

/// Checks that each edit of `text` is refused, or leaves every other entry as it was.
fn check_edits(text: &str) -> bool {
    let before = roles(text);
    diagnose(&before);
    let Ok(original) = AuthMap::read(Some(&before)) else { return false };
    let mut is_editable = true;
    for (name, is_put) in [("new", true), ("a", true), ("a", false), ("b", false)] {
        let ours = role(name, "{{SessionName}}", &["on"]);
        let mut map = original.clone();
        let result = if is_put { map.put([&ours]) } else { map.remove(&[&ours.arn]) };
        if result.is_err() {
            is_editable = false;
            continue;
        }
        let mut after = before.clone();
        json_patch::merge(&mut after, &json!({"data": map.data_since(&original)}));
        let others = |map: &AuthMap| -> Vec<Value> {
            let entries = map.list(ListName::Roles).entries.iter();
            let is_ours = |arn: &str| arn.to_lowercase() == ours.arn;
            entries.filter(|e| !e.arn().is_some_and(is_ours)).map(|e| e.value.clone()).collect()
        };
        assert_eq!(others(&read(&after)), others(&original));
        assert_eq!(read(&after).lookup(&ours.arn), is_put.then_some(&ours));
        assert_eq!(replay([&after, &before, &after], Prefer::Current, &[]).value, before);
        assert!(diff(&before, &after).iter().all(|field| field.path.overlaps(&ours.path())));
    }
    is_editable
}

#[test]
fn fuzzed_lists_are_refused_or_edited_without_harm() {
    let random = &mut Rng::with_seed(0);
    let generated = (0..20).map(|_| any_text(random).replace(R, "R/"));
    let corpus: Vec<_> = generated.chain(FORMS.map(str::to_owned)).collect();
    crate::support::fuzz::run(&corpus, 1000, check_edits);
}
