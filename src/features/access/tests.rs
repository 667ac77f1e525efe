//! What keeps an `awsAuth` step from starting, and how any step's edit of aws-auth is read.

use serde_json::json;

use crate::engine::testing::Harness;
use crate::features::REGISTRY;

const OPS: &str = "- {rolearn: R/ops, username: ops, groups: [system:masters]}\n";

fn arns(text: &str) -> String {
    text.replace("R/", "arn:aws:iam::111122223333:role/")
        .replace("U/", "arn:aws:iam::111122223333:user/")
}

fn cluster(users: &str) -> Harness {
    let metadata = json!({"name": "aws-auth", "namespace": "kube-system"});
    let object = json!({"kind": "ConfigMap", "metadata": metadata, "data": {"mapRoles": OPS, "mapUsers": users}});
    Harness::new(REGISTRY, &arns(&json!([object]).to_string()))
}

fn step(fields: &str) -> String {
    arns(&format!("- id: auth\n  awsAuth: {{{fields}}}"))
}

#[tokio::test]
async fn a_key_that_does_not_parse_blocks_the_whole_plan() {
    let (broken, step) =
        (cluster("- userarn: U/ann\n    username: ann\n"), step("mapRoles: [{rolearn: R/ci}]"));
    broken.findings(&step).await.says("blocker[awsauth.unreadable]").says("line 2 of mapUsers");
    broken.mistake(&format!("{step}\n  accept: [awsauth.unreadable]")).says("cannot be accepted");
}

#[test]
fn mappings_that_cannot_work_are_explained() {
    for (fields, words) in [
        ("mapRoles: [{rolearn: 'arn:aws:iam::aws:policy/x'}]", "can never match"),
        ("mapRoles: [{rolearn: R/a}, {rolearn: R/path/A}]", "mapped twice"),
        ("mapRoles: [{rolearn: R/a}], remove: [R/a]", "both mapped and removed"),
        ("mapUsers: [{userarn: R/a}]", "under `mapRoles`"),
        ("mapAccounts: [12345]", "12 digits"),
        ("", "changes nothing"),
    ] {
        cluster("").mistake(&step(fields)).says(words);
    }
}

#[tokio::test]
async fn a_patch_of_its_text_is_shown_entry_by_entry() {
    let merge = json!({"data": {"mapRoles": format!("{OPS}- rolearn: R/ci\n")}});
    let patch = format!(
        "- {{id: a, patch: {{resource: configmap, name: aws-auth, namespace: kube-system, merge: {merge}}}}}"
    );
    let preview = cluster("").preview(&arns(&patch)).await;
    let fields = &preview.steps[0].actions[0].objects[0].fields;
    assert_eq!(
        Vec::from_iter(fields.iter().map(|field| field.path.clone())),
        [arns("data.mapRoles[rolearn=R/ci]")]
    );
}
