//! Mistakes in a plan, each with its line and the next move. None of this needs a cluster.

use std::process::Command;

use crate::common::outcome::Outcome;

pub fn offline(plan: &[u8], args: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("plan.yaml"), plan).unwrap();
    std::fs::write(folder.path().join("twice.yaml"), "password: hunter2\npassword: hunter2\n")
        .unwrap();
    Outcome::of(
        Command::new(env!("CARGO_BIN_EXE_migrate"))
            .env_clear()
            .env("HOME", folder.path())
            .current_dir(&folder)
            .args(args.split_whitespace()),
    )
}

const HEAD: &str = "version: 1\nname: p\nvars: {size: 1}\nsteps:\n";
const SAVE: &str = "backup: {resources: [cm]}";

fn validate(steps: &str) -> Outcome {
    offline(format!("{HEAD}{}", steps.replace("SAVE", SAVE)).as_bytes(), "validate plan.yaml")
}

#[test]
fn an_error_quotes_its_line() {
    let outcome = validate("  - id: a\n    backup:\n      resorces: [cm]\n").exits(1);
    let expected = "\
error: unknown field `resorces`
 --> plan.yaml:7:7
  |
7 |       resorces: [cm]
  |       ^^^^^^^^
  |
  = help: did you mean `resources`?
";
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("", expected));
}

#[test]
fn each_mistake_is_named_with_its_line_and_a_way_out() {
    for (steps, line, words) in [
        ("- {id: a, bakup: {}}", 5, "did you mean `backup`?"),
        ("- {id: a}", 5, "this step has no kind"),
        ("- {SAVE}", 5, "this step has no `id`"),
        ("- {id: a, SAVE, wait: {}}", 5, "exactly one kind"),
        ("- {id: a, SAVE}\n- {id: a, SAVE}", 6, "first used here"),
        ("- id: a\n  SAVE\n  id: b", 7, "duplicate key `id`"),
        ("- {id: save, SAVE}\n- {id: b, needs: [sav], SAVE}", 6, "did you mean `save`?"),
        ("- {id: a, needs: b, SAVE}", 5, "expected a list"),
        ("- {id: a, needs: [b], SAVE}\n- {id: b, needs: [a], SAVE}", 5, "cycle: a -> b -> a"),
        ("- {id: a, needs: [a], SAVE}", 5, "cycle: a -> a"),
        ("- {id: a, timeout: 5, SAVE}", 5, "such as `90s`"),
        ("- {id: a, when: 'yes', SAVE}", 5, "expected `true` or `false`"),
        ("- {id: a, when: '{{ vars.size }}', SAVE}", 5, "found a number"),
        ("- {id: a, when: false, backup: {resorces: []}}", 5, "did you mean `resources`?"),
        ("- {id: a, backup: {resources: ['{{ vars.sise }}']}}", 5, "did you mean `size`?"),
        (
            "- {id: a, backup: {resources: ['{% if vars.big %}a{% endif %}']}}",
            5,
            "unknown variable `vars.big`",
        ),
        ("- {id: a, backup: {resources: ['{{ item }}']}}", 5, "only in a step that has `forEach`"),
        ("- {id: a, backup: {resources: ['{{ .Values.x }}']}}", 5, "{% raw %}"),
        ("- id: a\n  backup:\n    namespace: {{ vars.size }}", 7, "needs quotes"),
        ("- {id: a, forEach: [x, x], SAVE}", 5, "duplicate `forEach` key `x`"),
        ("- {id: a, forEach: [{a: b}], SAVE}", 5, "has no key"),
        ("- {id: a, accept: [helm.setting-lots], SAVE}", 5, "did you mean `helm.setting-lost`?"),
        ("- {id: a, accept: [object.invalid], SAVE}", 5, "cannot be accepted"),
        ("- {id: a, delete: {resource: cm, selector: ''}}", 5, "an empty selector"),
        (
            "- id: a\n  backup:\n    resources: [cm]\n    selector:\n",
            8,
            "expected text, found nothing",
        ),
        ("- {id: a, delete: {resource: cm}}", 5, "exactly one of `name` and `selector`"),
        ("- {id: a, delete: {resource: cm, name: ../x}}", 5, "not a Kubernetes name"),
        (
            "- {id: a, patch: {resource: cm, name: x, merge: {status: {a: b}}}}",
            5,
            "belongs to the server",
        ),
        ("- {id: a, wait: {resource: cm, name: x, for: ready}}", 5, "`condition=NAME`"),
        ("- {id: a, manifest: {files: [none.yaml]}}", 5, "relative to the plan file"),
        ("- {id: a, manifest: {objects: [{kind: Secret}]}}", 5, "`apiVersion` is missing"),
        ("- {id: a, SAVE}\n- {id: b, verifyBackup: {backup: a}}", 6, "add `a` to its `needs`"),
        (
            "- {id: a, helmAdopt: {release: --wait, namespace: n, chart: c}}",
            5,
            "not a release name",
        ),
        ("- {id: a, helmAdopt: {release: r, namespace: n, chart: c}}", 5, "needs `repo`"),
        ("- {id: a, SAVE\n", 5, "invalid YAML"),
    ] {
        validate(steps).exits(1).says(&format!("plan.yaml:{line}:")).says(words);
    }
}

#[test]
fn mistakes_in_several_steps_are_reported_together() {
    validate("- {id: a, bakup: {}}\n- {id: b, wiat: {}}")
        .exits(1)
        .says("`backup`?")
        .says("`wait`?");
}

#[test]
fn files_that_may_hold_secrets_are_pointed_at_but_not_quoted() {
    validate("- {id: a, manifest: {files: [twice.yaml]}}")
        .exits(1)
        .says("twice.yaml:2:1")
        .says("twice.yaml:1:1")
        .never_says("hunter2");
}

#[test]
fn a_plan_that_may_hold_a_secret_is_not_quoted_either() {
    let secret = "{apiVersion: v1, kind: Secret, stringData: {pw: hunter2}}";
    for (plan, words) in [
        (format!("{HEAD}- {{id: a, manifest: {{objects: [{secret}]}}}}"), "`metadata.name`"),
        ("vars: {pw: hunter2, a: 1, a: 2}\nsensitive: [pw]".to_owned(), "duplicate key"),
        ("vars:\n  pw: !hunter2\nsensitive: [pw]".to_owned(), "put the value in quotes"),
    ] {
        offline(plan.as_bytes(), "validate plan.yaml").exits(1).says(words).never_says("hunter2");
    }
}

#[test]
fn variables_are_declared_typed_and_given() {
    let plan =
        format!("version: 1\nname: p\nvars: {{size: 1, must: null}}\nsteps: [{{id: a, {SAVE}}}]");
    let with = |flags: &str| offline(plan.as_bytes(), &format!("validate plan.yaml {flags}"));
    with("").exits(1).says("pass `--var must=VALUE`");
    with("--var must=x --var size=big").exits(1).says("must be a number");
    with("--var must=x --var sise=2").exits(1).says("did you mean `size`?");
    with("--var must=x --var size=2").exits(0);
}

#[test]
fn a_command_that_needs_only_the_header_asks_only_for_its_variables() {
    let plan =
        "version: 1\nname: p\nvars: {prod: null, repo: null}\ncluster: {eks: '{{ vars.prod }}'}";
    let status = |flags: &str| offline(plan.as_bytes(), &format!("status plan.yaml {flags}"));
    status("").exits(1).says("--var prod=VALUE").says("plan's name works").never_says("`repo`");
    status("--var prod=lab").exits(0);
}

#[test]
fn a_plan_reads_the_same_however_it_was_saved() {
    let plan = format!("{HEAD}- id: a\n  forEach: [서울, 1.20, 012345678901, no]\n  {SAVE}");
    let expected = "p\n  1. a[서울] (backup)\n  1. a[1.20] (backup)\n  1. a[012345678901] (backup)\n  1. a[no] (backup)\n";
    let utf16 = format!("\u{feff}{plan}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        plan.clone().into_bytes(),
        format!("\u{feff}---\n{plan}\n---\n").replace('\n', "\r\n").into_bytes(),
        utf16,
    ] {
        assert_eq!(offline(&bytes, "graph plan.yaml").exits(0).stdout, expected);
    }
    offline(b"name: caf\xe9", "validate plan.yaml").exits(1).says("save it as UTF-8");
}

#[test]
fn a_teardown_whose_fields_contradict_each_other_is_refused() {
    for (fields, words) in [
        ("name: a, selector: a=b", "exactly one of"),
        ("name: a, removeFinalizerAfter: 1m", "no effect"),
    ] {
        validate(&format!("- {{id: down, ingressTeardown: {{namespace: n, {fields}}}}}"))
            .exits(1)
            .says(words);
    }
}

#[test]
fn a_wrong_day_time_or_zone_is_named() {
    for (fields, words) in [
        ("days: [caturday], start: '01:00', end: '02:00'", "`caturday` is not a day"),
        ("start: '25:00', end: '02:00'", "`25:00` is not a time"),
        ("start: 01:00, end: 02:00, timezone: Mars/Base", "`Mars/Base` is not a time zone"),
    ] {
        let plan =
            format!("version: 1\nname: a\nwindow: {{{fields}}}\nsteps:\n- {{id: a, {SAVE}}}");
        offline(plan.as_bytes(), "validate plan.yaml").exits(1).says(words).says("plan.yaml:3");
    }
}

#[test]
fn what_cannot_be_hidden_is_refused() {
    let validate = |fields: &str| {
        let steps = "steps: [{id: a, backup: {resources: [cm]}}]";
        offline(
            format!("{{version: 1, name: p, {steps}, {fields}}}").as_bytes(),
            "validate plan.yaml",
        )
    };
    validate("vars: {pin: ''}, sensitive: [pin]").exits(0);
    validate("vars: {pin: ''}, sensitive: [pim]").exits(1).says("did you mean `pin`?");
    validate("vars: {pin: ''}, sensitive: pin").exits(1).says("must be a list");
    validate("vars: {db: {pin: 4711}}, sensitive: [db]").exits(1).says("too short to hide");
    validate("vars: {pin: hunter2}, sensitive: [pin], nmae: p").exits(1).never_says("hunter2");
}
