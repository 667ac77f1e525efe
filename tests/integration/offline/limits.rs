//! Too much of anything is refused with its limit, by a program that has 1 GiB of memory.

use std::process::Command;

use tempfile::TempDir;

use crate::common::outcome::Outcome;

const SAVE: &str = "backup: {resources: [cm]}";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(self, file: &str, text: &str) -> Self {
        std::fs::write(self.0.path().join(file), text).unwrap();
        self
    }

    fn plan(self, vars: &str, steps: &str) -> Self {
        self.write(
            "plan.yaml",
            &format!("version: 1\nname: p\nvars: {{{vars}}}\nsteps:\n{steps}\n"),
        )
    }

    fn shell(&self, script: &str) -> Outcome {
        let script = format!("ulimit -d {} || exit 9; {script}", 1 << 20);
        let mut command = Command::new("/bin/sh");
        command.env_clear().env("PATH", "/usr/bin:/bin").current_dir(&self.0);
        Outcome::of(command.env("migrate", env!("CARGO_BIN_EXE_migrate")).args(["-c", &script]))
    }

    fn migrate(&self, words: &str) -> Outcome {
        self.shell(&format!("exec \"$migrate\" {words}"))
    }

    #[track_caller]
    fn is_refused(&self, words: &str) {
        let outcome = self.migrate("validate plan.yaml").exits(1).says(words);
        assert_eq!(outcome.stderr.matches("error: ").count(), 1, "{}", outcome.text());
        assert!(outcome.stderr.len() < 2000, "{}", outcome.text());
    }
}

fn with_manifest(text: &str) -> Folder {
    Folder::new().write("m.yaml", text).plan("", "- {id: a, manifest: {files: [m.yaml]}}")
}

fn with_template(text: &str) -> Folder {
    let vars = format!("list: {}", numbers(1000));
    Folder::new().write("t.yaml", text).plan(&vars, "- {id: a, manifest: {templates: [t.yaml]}}")
}

fn numbers(count: usize) -> String {
    format!("{:?}", Vec::from_iter(0..count))
}

#[test]
fn a_file_without_end() {
    let too_large = "is larger than 64 MiB";
    for kind in [
        "manifest: {files: [/dev/zero]}",
        "manifest: {templates: [/dev/zero]}",
        "helmAdopt: {release: a, namespace: a, chart: a/a, valuesFiles: [/dev/zero]}",
    ] {
        Folder::new().plan("", &format!("- {{id: a, {kind}}}")).is_refused(too_large);
    }
    let folder = Folder::new().plan("", &format!("- {{id: a, {SAVE}}}"));
    for words in [
        "validate /dev/zero",
        "validate plan.yaml --var-file /dev/zero",
        "plan plan.yaml --fleet /dev/zero",
    ] {
        folder.migrate(words).exits(1).says(too_large);
    }
    folder.shell("yes '# more' | \"$migrate\" validate /dev/stdin").exits(1).says(too_large);
}

#[test]
fn a_pipe_that_nothing_writes_to() {
    Folder::new()
        .shell("mkfifo pipe && \"$migrate\" validate pipe")
        .exits(1)
        .says("nothing writes to");
}

#[test]
fn a_writer_may_take_longer_than_the_wait_for_one() {
    let folder = Folder::new().plan("", &format!("- {{id: a, {SAVE}}}"));
    folder.shell("sleep 6 | \"$migrate\" validate plan.yaml --var-file /dev/stdin").exits(0);
}

#[test]
fn nesting() {
    let too_deep = "nested more than 100 levels deep";
    with_manifest(&"- ".repeat(100_000)).is_refused(too_deep);
    with_manifest(&"[".repeat(100_000)).is_refused(too_deep);
    with_manifest(&"{\"a\":".repeat(100_000)).is_refused(too_deep);
    let chain: String = (0..200).map(|at| format!("- &a{} [*a{at}]\n", at + 1)).collect();
    with_manifest(&format!("- &a0 x\n{chain}")).is_refused(too_deep);
    let around = |inside: &str| format!("{}{inside}{}", "[".repeat(60), "]".repeat(60));
    let step = format!("- {{id: a, manifest: {{objects: {}}}}}", around("'{{ vars.deep }}'"));
    Folder::new().plan(&format!("deep: {}", around("")), &step).is_refused(too_deep);
}

#[test]
fn aliases_and_repeated_keys() {
    let level = |at: usize| format!("- &a{} [{}]\n", at + 1, format!("*a{at}, ").repeat(9));
    let bomb = format!("- &a0 x\n{}", (0..12).map(level).collect::<String>());
    with_manifest(&bomb).is_refused("this file expands to more than 1000000 values");
    let copies = format!("- &a {}\n{}", "x".repeat(100_000), "- *a\n".repeat(100_000));
    with_manifest(&copies).is_refused("this file expands to more than 64 MiB");
    with_manifest(&"a: 1\n".repeat(100_000)).is_refused("more than 1000 keys are repeated");
}

#[test]
fn templates_that_write_too_much() {
    let lines =
        format!("{{% for i in range(end=100000) %}}{}{{% endfor %}}", "# filler\n".repeat(1000));
    with_template(&lines).is_refused("renders to more than 64 MiB");
    with_template("{% for i in range(end=1000000000000) %}x{% endfor %}")
        .is_refused("limit of 100000");
}

#[test]
fn a_template_that_loops_in_silence() {
    let (open, close) = ("{% for i in vars.list %}", "{% endfor %}");
    with_template(&(open.repeat(5) + &close.repeat(5))).is_refused("take more than 10 s");
}

#[test]
fn templates_that_fill_the_memory_or_the_stack() {
    for template in [
        "{% set s = 'x' %}{% for i in vars.list %}{% set_global s = s ~ s %}{% endfor %}",
        "{{ range(end=100000) | join(sep=range(end=100000) | join) | length }}",
        "{% set l = [] %}{% for i in range(end=100000) %}{% set_global l = [[l]] %}{% endfor %}{{ l | json }}",
        &format!("{{% if false %}}{}{{% endif %}}", "{% elif false %}".repeat(100_000)),
    ] {
        with_template(template).is_refused("rendering was cut short");
    }
    with_template(&format!("{{{{ {}1 }}}}", "(".repeat(100_000))).is_refused("too complex");
    with_template(&format!("{{{{ 1{} }}}}", " + 1".repeat(100_000))).is_refused("too complex");
    with_template(&"{% if true %}".repeat(100_000)).is_refused("too deep");
}

#[test]
fn steps_and_their_products() {
    let many = |count: usize| format!("forEach: '{{{{ range(end={count}) }}}}'");
    let refused = |steps: &str, words: &str| Folder::new().plan("", steps).is_refused(words);
    let one_too_many =
        format!("- {{id: a, {SAVE}}}\n- {{id: b, {}, {SAVE}}}\n- {{id: c, {SAVE}}}", many(100_000));
    refused(&one_too_many, "more than 100000 steps");
    let step = |fields: &str| {
        format!("- {{id: a, {}, backup: {{{fields}}}}}\n- {{id: b, {SAVE}}}", many(10_000))
    };
    refused(&step(&format!("resources: {}", numbers(1000))), "more than 4000000 values");
    refused(&step(&format!("resources: [{}]", "x".repeat(100_000))), "more than 256 MiB");
    let square =
        format!("- {{id: a, {0}, {SAVE}}}\n- {{id: b, needs: [a], {0}, {SAVE}}}", many(2500));
    refused(&square, "more than 5000000 `needs`");

    let files = format!("- {{id: a, manifest: {{files: [{}]}}}}", "m.yaml, ".repeat(1000));
    let folder = Folder::new().write("m.yaml", &"#".repeat(1 << 20)).plan("", &files);
    folder.is_refused("the plan expands to more than 256 MiB");
}

#[test]
fn ten_thousand_steps_have_room() {
    let object = "{apiVersion: v1, kind: ConfigMap, metadata: {name: 'app-{{ item }}', namespace: a}, \
                  data: {level: '{{ vars.level | upper }}'}}";
    let mut steps = format!(
        "- {{id: s0, forEach: '{{{{ vars.apps }}}}', manifest: {{objects: [{object}]}}}}\n"
    );
    steps.extend((0..5000).map(|at| format!("- {{id: s{}, needs: [s{at}], {SAVE}}}\n", at + 1)));
    let folder = Folder::new().plan(&format!("level: info, apps: {}", numbers(5000)), &steps);
    folder.migrate("validate plan.yaml").exits(0).says("10000 steps");
}
