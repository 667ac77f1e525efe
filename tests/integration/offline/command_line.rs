//! Commands that read only their arguments and a plan.

use super::plan_errors::offline;

pub const DIAMOND: &[u8] = br#"{version: 1, name: p, steps: [
  {id: last, needs: [each], backup: {resources: [cm]}},
  {id: each, forEach: [a, 'q"<\'], backup: {resources: [cm]}}]}"#;

#[test]
fn wrong_usage_exits_with_one_because_two_means_changes() {
    offline(b"", "plan").exits(1).says("Usage:");
    offline(b"", "apply plan.yaml --force").exits(1);
    offline(b"", "--help").exits(0).says("Exit codes:");
}

#[test]
fn graphs_escape_what_they_are_given() {
    offline(DIAMOND, "graph plan.yaml --format dot")
        .exits(0)
        .says(r#"[label="each[q\"<\\]\nbackup"];"#)
        .says("s0 -> s2;");
    offline(DIAMOND, "graph plan.yaml --format mermaid")
        .exits(0)
        .says(r#"["each[q#quot;#lt;\]<br>backup"]"#)
        .says("s1 --> s2");
    assert_eq!(offline(DIAMOND, "graph plan.yaml -o json").exits(0).json()["steps"][2]["stage"], 2);
}

#[test]
fn schema_and_completions_need_no_plan() {
    let schema = offline(b"", "schema").exits(0).json();
    let adopt = &schema["properties"]["steps"]["items"]["properties"]["helmAdopt"];
    assert_eq!(adopt["required"], serde_json::json!(["release", "namespace", "chart"]));
    offline(b"", "completions bash").exits(0).says("--allow-irreversible");
    offline(b"", "status").exits(0).says("There is no run");
}
