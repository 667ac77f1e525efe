//! Secret values never reach Git.

use serde_json::json;

use super::{FOLDER, Site};
use crate::common::snapshot::Snapshot;
use crate::features::helm::loss::findings;
use crate::lab::gitops::Tool;

/// Each value reaches its place in another way. Only the last two are public.
const CHART: [&str; 3] = [
    r#"apiVersion: v1
kind: Secret
metadata: {name: login}
data:
  password: {{ .Values.db.password | b64enc }}
  hash: {{ .Values.phrase | sha256sum | b64enc }}
  nested: {{ printf "me:%s" .Values.pull | b64enc | b64enc }}"#,
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata: {level: {{ .Values.level }}, API_TOKEN: {{ .Values.greeting | b64enc }} }",
    r#"apiVersion: v1
kind: PodTemplate
metadata: {name: app}
template: {spec: {containers: [{name: a, image: a, env: [{name: DB_PASS, value: {{ .Values.inEnv }} }]}]}}"#,
];
const VALUES: &str = "--set db.password=hunter2-direct,phrase=hunter2-hashed,pull=hunter2-nested,\
                      inEnv=hunter2-in-env,greeting=hunter2-encoded,level=warning,unused=for-later-use";

#[test]
fn under_argo_cd_they_block_and_a_certain_one_cannot_be_accepted_for_git() {
    let site = Site::released(Tool::ArgoCd, &CHART, VALUES).running();
    let quietly = |command: &str, code| site.migrate(command).exits(code).never_says("hunter2");
    let keys = ["db.password", "greeting", "inEnv", "phrase", "pull"];
    assert_eq!(
        findings(&site),
        keys.map(|key| format!("blocker gitops.secret-in-clear values#{key}"))
    );
    for place in ["writeTo: out.yaml", &site.git_field()] {
        site.hand_over("accept: [gitops.secret-in-clear]", place);
        quietly("plan plan.yaml -o json", 1);
        quietly("apply plan.yaml --yes -v", 1)
            .says("blocker[gitops.secret-in-clear]")
            .says("existingSecret");
    }
    assert!(
        site.audited_writes().is_empty()
            && !site.path("out.yaml").exists()
            && !site.path(FOLDER).exists()
    );

    site.hand_over("accept: [gitops.secret-in-clear]", "");
    for command in [
        "apply plan.yaml --yes -v",
        "status",
        "rollback plan.yaml --dry-run -v",
        "rollback plan.yaml --yes -o json",
    ] {
        quietly(command, 0);
    }
}

#[test]
fn an_application_that_is_there_already_does_not_let_them_into_the_file() {
    let site = Site::released(Tool::ArgoCd, &CHART, VALUES);
    site.hand_over("accept: [gitops.secret-in-clear], timeout: 2s", "")
        .apply()
        .exits(1)
        .says("to be synced");
    site.start_controller();
    site.hand_over("accept: [gitops.secret-in-clear]", "writeTo: out.yaml");
    site.apply().exits(1).says("blocker[gitops.secret-in-clear]");
    assert!(!site.path("out.yaml").exists());
}

#[test]
fn one_that_is_encoded_is_found_in_a_chart_that_has_no_secret() {
    let site =
        Site::released(Tool::ArgoCd, &CHART[1..2], "--set level=warning,greeting=hunter2-encoded");
    assert_eq!(findings(&site), ["blocker gitops.secret-in-clear values#greeting"]);
}

#[test]
fn one_that_is_short_or_salted_is_kept_out_of_git_too() {
    let secret = r#"apiVersion: v1
kind: Secret
metadata: {name: login}
stringData:
  hash: {{ .Values.short | sha256sum }}
  line: door={{ .Values.door }}
  users: {{ htpasswd "me" .Values.salted | quote }}
  twice: {{ .Values.number | toString | bcrypt | quote }}
  sealed: {{ encryptAES "fixed" .Values.sealed | quote }}"#;
    let values = "--set short=zq8,door=4711,salted=hunter2-salted,number=90210,sealed=hunter2-sealed,\
                  level=info,greeting=,unused=for-later-use,idle=no";
    let site = Site::released(Tool::Flux, &[secret, CHART[1]], values).running();
    site.hand_over("accept: [gitops.random-value]", &site.git_field());
    site.apply().exits(3).never_says("hunter2");
    let written = site.read(&format!("{FOLDER}/values.yaml"));
    let keys = written.lines().filter(|line| !line.starts_with('#'));
    let keys = Vec::from_iter(keys.filter_map(|line| Some(line.split_once(':')?.0)));
    assert_eq!(keys, ["greeting", "idle", "level", "unused"], "{written}");
}

#[test]
fn flux_takes_them_from_a_secret() {
    let site = Site::released(Tool::Flux, &CHART, VALUES).running();
    let (before, login) = (Snapshot::of(&site), site.get("secrets/login"));
    site.hand_over("", &format!("writeTo: out.yaml, {}", site.git_field()));
    site.migrate("apply plan.yaml --yes -v")
        .exits(3)
        .says("flux.secret-values")
        .never_says("hunter2");
    let values = site.read(&format!("{FOLDER}/values.yaml"));
    assert!(
        values.contains("level: warning") && values.contains("unused: for-later-use"),
        "{values}"
    );
    assert!(![&*values, &site.read("out.yaml")].concat().contains("hunter2"));
    let file = format!("{FOLDER}/values.yaml");
    site.write(&file, &site.helm("get values beacon -o yaml").exits(0).stdout);
    site.apply().exits(1).says("blocker[gitops.secret-in-clear]").never_says("hunter2");
    site.write(&file, &values);
    site.commit();
    site.migrate("apply plan.yaml --yes -v").exits(0).never_says("hunter2");
    assert_eq!(site.get("secrets/login")["data"], login["data"]);
    site.assert_rolls_back_to(&before);

    site.hand_over("", "").apply().exits(0);
    let spec = &site.get(&site.agent())["spec"];
    assert_eq!(spec["valuesFrom"], json!([{"kind": "Secret", "name": "beacon-secret-values"}]));
    assert!(!spec.to_string().contains("hunter2") && spec["values"]["level"] == "warning");
    assert_eq!(site.get("secrets/login")["data"], login["data"]);
}
