//! Every kind of file, saved in every way, gives the same result or says why not.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{mirror_chart, mirrored};
use crate::common::outcome::Outcome;
use crate::common::{World, config_map, deployment};

const FOLDER: &str = "our plans/移行 계획";

const PLAN: &str = "\
version: 1
name: saved
vars:
  city: none
  site: none
steps:
  - id: objects
    manifest:
      namespace: &here NS
      files: [my manifest.yaml]
      templates: [my template.yaml]
  - id: chart
    helmAdopt:
      <<: {release: mirror, namespace: *here}
      chart: ./my chart
      valuesFiles: [my values.yaml]
";
const VARS: &str = "<<:\n  site: &city 서울\ncity: *city\n";
const FLEET: &str = "\
clusters:
  - name: &name only
    kubeconfig: ../../kubeconfig
    varFiles: [my vars.yaml]
    <<: {vars: {site: 東京　本社}}
";
const MANIFEST: &str = "\
apiVersion: v1
kind: ConfigMap
metadata:
  name: plain
  labels: &labels {team: a}
data:
  <<: *labels
  note: |
    첫 줄 🚀
    二行目
";
const TEMPLATE: &str = "\
apiVersion: v1
kind: ConfigMap
metadata:
  name: rendered
  annotations: &where
    place: '{{ vars.city }}/{{ vars.site | trim }}'
data:
  <<: *where
";
const VALUES: &str = "base: &base\n  名前: 값\nuse:\n  <<: *base\n  size: 2\nscript: |\n  a\n  b\n";

const FILES: [(&str, &str); 6] = [
    ("my plan.yaml", PLAN),
    ("my vars.yaml", VARS),
    ("my fleet.yaml", FLEET),
    ("my manifest.yaml", MANIFEST),
    ("my template.yaml", TEMPLATE),
    ("my values.yaml", VALUES),
];

type Saving = fn(&str) -> Vec<u8>;

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

fn crlf(text: &str) -> String {
    text.replace('\n', "\r\n")
}

/// Without anchors or merge keys.
fn json(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// As Python and PHP write it.
fn ascii_json(text: &str) -> Vec<u8> {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(b'/') => r"\/".to_owned(),
        Ok(byte @ ..0x80) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json(text).to_string().encode_utf16().map(escape).collect::<String>().into()
}

const HARMLESS: [(&str, Saving); 14] = [
    ("a BOM", |text| format!("\u{feff}{text}").into()),
    ("CRLF", |text| crlf(text).into()),
    ("CR", |text| text.replace('\n', "\r").into()),
    ("mixed line ends", |text| text.replacen('\n', "\r\n", 2).into()),
    ("UTF-16LE", |text| utf16(&format!("\u{feff}{}", crlf(text)), u16::to_le_bytes)),
    ("UTF-16BE", |text| utf16(&format!("\u{feff}{text}"), u16::to_be_bytes)),
    ("no final newline", |text| text.trim_end().into()),
    ("markers", |text| format!("%YAML 1.1\n--- # 始め\n{text}...\n").into()),
    ("empty documents", |text| format!("---\n---\n# 없음\n---\n{text}---\n\n---").into()),
    ("joined to a file with a BOM", |text| format!("# one\n\u{feff}---\n{text}").into()),
    ("long comments", |text| {
        text.replacen(":\n", &format!(":\n{}", "# x\n".repeat(2000)), 1).into()
    }),
    ("JSON", |text| json(text).to_string().into()),
    ("JSON with tabs", |text| crlf(&format!("{:#}", json(text))).replace("  ", "\t").into()),
    ("JSON in ASCII", ascii_json),
];

const HARMFUL: [(&str, Saving); 10] = [
    // 日本 in Shift JIS, and 한글 in EUC-KR.
    ("save it as UTF-8", |text| [b"# \x93\xfa\x96\x7b\n", text.as_bytes()].concat()),
    ("save it as UTF-8", |text| [b"# \xc7\xd1\xb1\xdb\n", text.as_bytes()].concat()),
    ("save it as UTF-8", |text| utf16(text, u16::to_le_bytes)),
    ("tabs disallowed", |text| text.replace("\n  ", "\n\t").into()),
    ("full-width spaces", |text| text.replace("\n  ", "\n\u{3000}").into()),
    ("no-break", |text| text.replace("\n  ", "\n\u{a0}\u{a0}").into()),
    ("full-width spaces", |text| text.replacen(": ", ":\u{3000}", 1).into()),
    ("U+2028", |text| format!("# pasted\u{2028}\n{text}").into()),
    ("Markdown fences", |text| format!("```yaml\n{text}```\n").into()),
    ("merge conflict", |text| format!("<<<<<<< HEAD\n{text}=======\n>>>>>>> main\n").into()),
];

fn project() -> World {
    let world = World::new();
    mirror_chart(&world, &format!("{FOLDER}/my chart"));
    FILES.into_iter().for_each(|file| save(&world, file, |text| text.into()));
    world
}

fn save(world: &World, (name, text): (&str, &str), saving: Saving) {
    std::fs::write(world.path(FOLDER).join(name), saving(&world.expand(text))).unwrap();
}

fn on_fleet(world: &World, words: &str) -> Outcome {
    let [plan, fleet] = ["my plan.yaml", "my fleet.yaml"].map(|name| world.path(FOLDER).join(name));
    let mut command = world.migrate_command(words);
    Outcome::of(command.arg(plan).arg("--fleet").arg(fleet).args(["--state-dir", "my state"]))
}

#[test]
fn every_kind_of_file_reads_the_same_however_it_was_saved() {
    let world = project();
    on_fleet(&world, "apply --yes").exits(0);
    let data = |name: &str| world.get(&format!("configmaps/{name}"))["data"].clone();
    assert_eq!(data("plain"), json!({"team": "a", "note": "첫 줄 🚀\n二行目\n"}));
    assert_eq!(data("rendered"), json!({"place": "서울/東京　本社"}));
    assert_eq!(
        mirrored(&world, "mirror"),
        json!({"base": {"名前": "값"}, "use": {"名前": "값", "size": 2}, "script": "a\nb\n"})
    );
    let pending = || on_fleet(&world, "plan --detailed-exitcode");
    for (way, saving) in HARMLESS {
        FILES.into_iter().for_each(|file| save(&world, file, saving));
        let outcome = pending();
        assert_eq!(outcome.code, Some(0), "{way}: {}", outcome.text());
    }
    // One character that was read differently would have shown.
    save(&world, FILES[5], |text| text.replace('값', "갑").into());
    assert_ne!(pending().code, Some(0));
    save(&world, FILES[5], |text| text.into());
    save(&world, FILES[1], |text| text.replace('울', "을").into());
    pending().exits(2);
}

#[test]
fn a_file_that_cannot_be_trusted_is_refused_by_name_and_cause() {
    let world = project();
    for file in FILES {
        for (cause, saving) in HARMFUL {
            save(&world, file, saving);
            let outcome = on_fleet(&world, "plan").exits(1);
            let words = outcome.text().split_whitespace().collect::<Vec<_>>().join(" ");
            assert!(
                words.contains(cause) && words.contains(file.0),
                "{cause}, {}: {words}",
                file.0
            );
        }
        save(&world, file, |text| text.into());
    }
}

#[test]
fn a_dump_from_kubectl_is_a_manifest() {
    let world = World::new();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {a: b}}";
    let service =
        "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}";
    let (settings, pods) = (config_map("web", "{'on': '0644'}"), deployment("web", "web:1"));
    world.by_hand(&format!("---\n{settings}\n---\n{secret}\n---\n{service}\n---\n{pods}"));
    let all = ["configmaps/web", "secrets/web", "services/web", "deployments/web"];
    let dump = |format| {
        world.kubectl(&[&["get", "--show-managed-fields", "-o", format], &all[..]].concat()).stdout
    };
    let (as_yaml, as_json) = (dump("yaml"), dump("json"));
    let items = serde_json::from_str::<Value>(&as_json).unwrap()["items"].take();
    let one_by_one: String =
        items.as_array().unwrap().iter().map(|item| format!("{item:#}\n")).collect();
    let nested = format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{as_json}]}}"#);
    let typed = world.get("configmaps?fieldSelector=metadata.name%3Dweb").to_string();

    world.kubectl(&["delete", "configmaps/web", "secrets/web", "deployments/web"]);
    world.plan("- {id: a, manifest: {files: [dump.yaml]}}").write("dump.yaml", &as_yaml);
    world.apply().exits(0);
    for (what, before) in all.into_iter().zip(items.as_array().unwrap()) {
        let now = world.get(what);
        assert_eq!([&now["spec"], &now["data"]], [&before["spec"], &before["data"]], "{what}");
    }
    assert_eq!(world.get("secrets/web")["metadata"]["annotations"].get(LAST_APPLIED), None);
    for dump in [as_json, one_by_one, nested, typed] {
        world.write("dump.yaml", &dump).migrate("plan plan.yaml --detailed-exitcode").exits(0);
    }
}

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[test]
fn a_pipe_gives_the_same_each_time_that_it_is_read() {
    let world = World::new();
    let step =
        format!("- {{id: a, manifest: {{objects: [{}]}}}}", config_map("a", "{a: '{{ vars.a }}'}"));
    world.plan(&format!("{step}\nvars: {{a: default}}")).write("between.yaml", "a: stale");
    let words =
        "apply plan.yaml --yes --var-file /dev/stdin --var-file between.yaml --var-file /dev/stdin";
    let mut child = world.migrate_command(words).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"a: piped").unwrap();
    world.finish(child).exits(0);
    assert_eq!(world.get("configmaps/a")["data"]["a"], "piped");
}
