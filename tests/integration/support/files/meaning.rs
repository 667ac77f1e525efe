//! Manifests and values mean what they mean to kubectl and Helm, which are asked each time.

use serde_json::Value;

use super::{mirror_chart, mirrored};
use crate::common::outcome::each;
use crate::common::{Helm, World, on_both_helms};

/// Each is tried as a value and as a key.
const WORDS: &str = "y Y yes Yes YES yEs n N no No NO on On ON oN off Off OFF true True TRUE tRUE \
    false False FALSE nil None nULL 0644 0o644 0O17 0X1F 0xdeadBEEF 0B11 012345678901 012345670123 \
    1.20 1.10 3.10 1e3 1E+3 1e-7 12e03456 1e400 1e-400 1_000 1_000.5 .5_0 .1e1_0 1,000 0x1p3 1:30 \
    190:20:30.15 1.2.3 10.0.0.1 100m 1Gi 50% 0.00001 0.0001 100000.0 1234567.0 3.14159265358979 \
    1e15 1e16 1e18 1e19 1e21 1.5e300 9007199254740993 9223372036854775807 -9223372036854775808 \
    -9223372036854775809 18446744073709551616 1234567890123456789.0 0xFFFFFFFFFFFFFFFFF inf NaN \
    -.nan 2001-01-01 2001-12-14t21:59:43.10-05:00 = a:b a#b http://a:1/b?c １２ 한글 はい 🚀";

const VALUES: &[&str] = &[
    "[~, null, Null, NULL, '', '~', 'null', \"on\", '0644', <<]",
    "[9223372036854775808, 18446744073709551615]",
    "[!!str 1, !!str , !!int '3', !!int 0644, !!float '3', !!bool 'yes', !!null '', ! 12, !own on]",
    "[!!binary aGk=, !!timestamp 2001-01-01, !!set {a, b}, !!omap [a: 1], !own [1]]",
    "!!binary |\n  aGVs\n  bG8=",
    "{on: 1, 'on': 2, '<<': 3, .inf: 4, -.INF: 5, .NaN: 6}",
    "{? a : 1, b: , c, \"d\":2}",
    r#""\e \_ \N \L \x41 \u00e9 \U0001F680 \t \" \\""#,
    "'it''s'",
    "\"a\\\n  b\n\n  c\"",
    "a\n  b\n\n  c # d",
    "a:\tb",
    "a: [\n    1,\n  ]",
    "|\n  a\n\n   b  \n",
    "|+\n  a\n",
    "|-\n  a\n  # b\n  ---",
    "|2\n    a\n  b",
    ">\n  a\n  b\n\n    c\n  d",
    ">-\n  a\n  \tb",
    "[&one {a: 1, b: 1}, &two {b: 2, c: 2}, &word on, *word, {*word : 1}]",
    "{<<: *one, a: 0}",
    "{a: 0, <<: *one}",
    "{<<: [*one, *two]}",
    "{<<: *one, <<: *two}",
    "{c: 0, <<: [*one, *two], a: 0}",
    "{<<: {<<: *two, yes: 1}, on: 2}",
];

/// Helm refuses each of these too.
const REFUSED: [(&str, &str); 8] = [
    (".inf", "no such number"),
    ("[-.Inf, .NaN]", "no such number"),
    ("{~: 1}", "empty or null"),
    ("{null: 1}", "empty or null"),
    ("{[a]: 1}", "a key must be text"),
    ("!!int x", "cannot be read as `!!int`"),
    ("{<<: 1}", "takes a mapping"),
    ("*nowhere", "anchor"),
];

/// The table, and every spelling of up to four of the characters that numbers are made of.
fn cases() -> Vec<String> {
    let mut words: Vec<_> = WORDS.split_whitespace().map(str::to_owned).collect();
    let mut spellings = vec![String::new()];
    for _ in 0..4 {
        let longer = |start: &String| {
            "018_.exbo+-".chars().map(|c| format!("{start}{c}")).collect::<Vec<_>>()
        };
        spellings = spellings.iter().flat_map(longer).collect();
        words.extend(spellings.clone());
    }
    let keyed = words.iter().map(|word| format!("{word}: {word}"));
    // A lone dash can be a key, but not a value.
    let keyed = keyed.filter(|case| case != "-: -");
    keyed.chain(VALUES.iter().map(|&case| case.to_owned())).collect()
}

fn as_list(cases: &[String]) -> String {
    cases.iter().map(|case| format!("- {case}\n")).collect()
}

#[track_caller]
fn assert_same(cases: &[String], ours: &Value, theirs: &Value) {
    assert_eq!([each(ours).count(), each(theirs).count()], [cases.len(); 2]);
    let differences: Vec<_> = (cases.iter().zip(each(ours).zip(each(theirs))))
        .filter(|(_, (ours, theirs))| ours != theirs)
        .map(|(case, (ours, theirs))| format!("{case:?} is {ours}, and should be {theirs}"))
        .collect();
    assert!(differences.is_empty(), "of {} cases:\n{}", cases.len(), differences.join("\n"));
}

/// A built-in kind that keeps any data.
fn revision(name: &str, list: &str) -> String {
    let indented: String = list.lines().map(|line| format!("  {line}\n")).collect();
    format!(
        "apiVersion: apps/v1\nkind: ControllerRevision\nmetadata: {{name: {name}, namespace: NS}}\n\
         revision: 1\ndata:\n  cases:\n{indented}"
    )
}

#[test]
fn a_manifest_means_what_it_means_to_kubectl() {
    let (world, cases) = (World::new(), cases());
    world.write("theirs.yaml", &revision("theirs", &as_list(&cases)));
    world.kubectl(&["create", "-f", "theirs.yaml"]);
    world.write("ours.yaml", &revision("ours", &as_list(&cases)));
    world.plan("- {id: a, manifest: {files: [ours.yaml]}}").apply().exits(0);
    let [ours, theirs] = ["ours", "theirs"].map(|name| {
        world.get(&format!("/apis/apps/v1/namespaces/NS/controllerrevisions/{name}"))["data"].take()
    });
    assert_same(&cases, &ours["cases"], &theirs["cases"]);
}

/// As Helm holds all numbers, and so that 0 and -0 are equal.
fn with_floats(value: Value) -> Value {
    match value {
        Value::Number(number) => number.as_f64().into(),
        Value::Array(items) => items.into_iter().map(with_floats).collect(),
        Value::Object(map) => map.into_iter().map(|(key, item)| (key, with_floats(item))).collect(),
        other => other,
    }
}

on_both_helms! {
    fn values_mean_what_they_mean_to_helm(helm) {
        let (world, cases) = (World::with_helm(helm), cases());
        mirror_chart(&world, "chart");
        world.write("values.yaml", &format!("cases:\n{}over: {{a: 1, b: [1], c: 1}}", as_list(&cases)));
        world.write("later.yaml", "over: {a: null, b: [2], d: 2}");
        world.helm("install theirs chart -f values.yaml -f later.yaml").exits(0);
        let files = "valuesFiles: [values.yaml, later.yaml]";
        world.plan(&format!("- {{id: a, helmAdopt: {{release: ours, namespace: NS, chart: chart, {files}}}}}"));
        world.apply().exits(0);
        let [ours, theirs] = ["ours", "theirs"].map(|release| with_floats(mirrored(&world, release)));
        assert_same(&cases, &ours["cases"], &theirs["cases"]);
        assert_eq!(ours["over"], theirs["over"]);
    }
}

#[test]
fn what_helm_refuses_is_refused_and_what_could_be_read_two_ways_too() {
    let world = World::with_helm(Helm::V4);
    mirror_chart(&world, "chart");
    world.plan("- {id: a, manifest: {files: [ours.yaml]}}");
    let refuse = |case: &str, cause: &str| {
        world.write("ours.yaml", &revision("ours", &format!("- {case}")));
        world.migrate("validate plan.yaml").exits(1).says(cause).says("ours.yaml:7:");
    };
    for (case, cause) in REFUSED {
        world.write("values.yaml", &format!("a: {case}"));
        world.helm("template chart -f values.yaml").exits(1).says("values.yaml");
        refuse(case, cause);
    }
    refuse("{on: 1, yes: 2}", "duplicate key `true`");
    refuse("[0.0.0.0:, a]", "this colon");
    refuse("\"a\u{85}b\"", "U+0085");
}
