use serde_json::{Value, json};

use super::*;

fn compared(before: &Value, after: &Value) -> Vec<String> {
    let [before, after] = [before, after].map(|object| canonical(object, Some("web")));
    let line = |it: Difference| {
        let path = it.path.to_string().replace("spec.template.spec.", "");
        format!("{path}: {} -> {}", json!(it.before), json!(it.after)).replace('"', "")
    };
    differences(&before, &after).into_iter().map(line).collect()
}

fn running(mut container: Value) -> Value {
    json_patch::merge(&mut container, &json!({"name": "c", "image": "app:1"}));
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": {"spec": {"containers": [container]}}}})
}

fn with_args(before: &str, after: &str) -> Vec<String> {
    let [before, after] =
        [before, after].map(|args| running(json!({"args": Vec::from_iter(args.split(' '))})));
    compared(&before, &after)
}

#[test]
fn flags_are_the_same_in_any_order_and_spelling() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..200 {
        let mut spell = || {
            let mut flags =
                [["--x", "--x=true", "--x true"], ["-v=2", "--v 2", "--v=2"], ["--n -1"; 3]]
                    .map(|spellings| spellings[random.usize(..3)]);
            random.shuffle(&mut flags);
            format!("serve {}", flags.join(" "))
        };
        let before = spell();
        let after = spell();
        assert_eq!(with_args(&before, &after), [""; 0], "{before} and {after}");
    }
}

#[test]
fn the_one_flag_that_differs_is_named() {
    assert_eq!(
        with_args("--a=1 --b 2 --c", "--b=3 --a=1 --d"),
        [
            "containers[name=c].args.--b: --b 2 -> --b=3",
            "containers[name=c].args.--c: --c -> null",
            "containers[name=c].args.--d: null -> --d",
        ]
    );
}

#[test]
fn order_counts_where_it_may_matter() {
    for (before, after) in [
        ("--f=a --f=b", "--f=b --f=a"),
        ("copy a b", "copy b a"),
        ("--a=1 run --b=2", "--b=2 run --a=1"),
        ("-- --a --b", "-- --b --a"),
    ] {
        assert_ne!(with_args(before, after), [""; 0], "{before}");
    }
    let moved = compared(&running(json!({"args": ["a"]})), &running(json!({"command": ["a"]})));
    assert_eq!(moved, ["containers[name=c].command: [] -> [a]"]);
    let a = json!({"name": "A", "value": "1"});
    let b = json!({"name": "B", "value": "$(A)"});
    let swapped = compared(&running(json!({"env": [a, b]})), &running(json!({"env": [b, a]})));
    assert_eq!(swapped, ["containers[name=c].env(order): [] -> [B before A]"]);
}

#[test]
fn defaults_quantities_and_names_of_ports_and_volumes_make_no_difference() {
    let version = |cpu: Value, port: Value, volume: &str, timeout: Value| {
        let mut workload = running(json!({
            "resources": {"limits": {"cpu": cpu}},
            "ports": [{"name": "web", "containerPort": 80}],
            "livenessProbe": {"httpGet": {"port": port}, "timeoutSeconds": timeout},
            "volumeMounts": [{"name": volume, "mountPath": "/tmp"}],
        }));
        workload["spec"]["template"]["spec"]["volumes"] = json!([{"name": volume, "emptyDir": {}}]);
        workload
    };
    let before = version(json!("1000m"), json!(80), "tmp", json!(1));
    assert_eq!(
        compared(&before, &version(json!(1), json!("web"), "scratch", json!(null))),
        [""; 0]
    );
    assert_eq!(
        compared(&before, &version(json!(2), json!(81), "tmp", json!(1))),
        [
            "containers[name=c].livenessProbe.httpGet.port: 80 -> 81",
            "containers[name=c].resources.limits.cpu: 1000m -> 2",
        ]
    );
}

#[test]
fn roles_differ_by_the_permissions_that_they_lose_and_gain() {
    let role = |rules: Value| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "rules": rules});
    let rule = |resources: &[&str], verbs: &[&str]| json!({"apiGroups": [""], "resources": resources, "verbs": verbs});
    let live = role(json!([rule(&["pods", "nodes"], &["get", "list"])]));
    let split = json!([rule(&["nodes"], &["list", "get"]), rule(&["pods"], &["get", "list"])]);
    assert_eq!(compared(&live, &role(split)), [""; 0]);
    assert_eq!(
        compared(&live, &role(json!([rule(&["pods"], &["*"])]))),
        ["rules: [get, list nodes] -> null", "rules: null -> [* pods]"]
    );
    let mut named = rule(&["pods", "nodes"], &["get", "list"]);
    named["resourceNames"] = json!(["a"]);
    assert_eq!(
        compared(&live, &role(json!([named]))),
        ["rules: [get, list nodes,get, list pods] -> null"]
    );
}

#[test]
fn files_differ_by_key_or_by_line() {
    let with = |before: &str, after: &str| {
        let [before, after] = [before, after]
            .map(|text| json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"f": text}}));
        compared(&before, &after)
    };
    assert_eq!(with("a: 1\nb: [x]\n", r#"{"b": ["x"], "a": 1}"#), [""; 0]);
    assert_eq!(with("a: 1\nb: {c: 2}\n", "b: {c: 3}\na: 1\n"), ["data.f.b.c: 2 -> 3"]);
    assert_eq!(with("v: 1.10\n", "v: 1.1\n").len(), 1);
    assert_eq!(with("one\n\ntwo\nthree\n", "one\n2\nthree"), ["data.f[line 3]: two -> 2"]);
    assert_eq!(with("one\n", "one").len(), 1);
}

#[test]
fn a_null_map_hides_no_live_key() {
    let config = |data: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "data": data});
    assert_eq!(compared(&config(json!({"a": ""})), &config(json!(null))), ["data.a:  -> null"]);
}
