//! `migrate job`.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use crate::common::node::{self, IMAGE};
use crate::common::outcome::{Outcome, each};
use crate::common::proxy::{Fate, Seen};
use crate::common::rights::{self, await_right};
use crate::common::snapshot::Snapshot;
use crate::common::{World, making};
use crate::features::objects::web;
use crate::lab::bucket::Server;
use crate::lab::eventually;

/// Into `job.yaml`, and as printed: its base64 may well hold the letters that stand for a world's name.
pub fn print(world: &World, flags: &str) -> Outcome {
    let printed =
        Outcome::of(&mut world.migrate_command(&format!("job plan.yaml --namespace NS {flags}")))
            .exits(0);
    std::fs::write(world.path("job.yaml"), &printed.stdout).unwrap();
    printed
}

fn render(world: &World, flags: &str) -> Value {
    print(world, &format!("-o json {flags}")).json()
}

fn of_kind<'a>(rendered: &'a Value, kind: &str) -> &'a Value {
    each(&rendered["objects"]).find(|object| object["kind"] == kind).unwrap()
}

fn create(world: &World, objects: &[Value]) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    std::fs::write(world.path("objects.json"), list.to_string()).unwrap();
    world.kubectl(&["create", "--validate=strict", "-f", "objects.json"]);
}

/// Leaves the world's user the rendered roles alone, and gives the Job's command for its own files.
fn become_job(world: &World) -> String {
    let rendered = rights::become_job(world, "plan.yaml");
    let secret = world
        .kubectl(&["create", "--dry-run=client", "-f", "job-secret.yaml", "-o", "json"])
        .json();
    let pod = &of_kind(&rendered, "Job")["spec"]["template"]["spec"];
    for item in each(&pod["volumes"][0]["secret"]["items"]) {
        let data = &secret["data"][item["key"].as_str().unwrap()];
        let text =
            String::from_utf8(BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap();
        world.write(&format!("pod/plan/{}", item["path"].as_str().unwrap()), &text);
    }
    let words = each(&pod["containers"][0]["args"])
        .map(|word| word.as_str().unwrap())
        .filter(|word| *word != "--in-cluster");
    words
        .collect::<Vec<_>>()
        .join(" ")
        .replace(" /plan/", " pod/plan/")
        .replace("=/state/migrate", "=state")
}

fn runs_and_rolls_back(world: &World) {
    let command = become_job(world);
    let before = Snapshot::of(world).without_identity();
    world.migrate(&command).exits(0).says("is done");
    world.migrate(&command).exits(0);
    world.rollback().exits(0);
    before.assert_same(&Snapshot::of(world).without_identity(), "after rollback");
    await_right(world, &json!({"verb": "delete", "resource": "nodes"}), false);
}

#[test]
fn its_command_succeeds_and_rolls_back_with_only_the_rendered_rights() {
    let world = web();
    world.write("more/b.yaml", &crate::common::config_map("b", "{c: d}")).plan(
        "- {id: save, backup: {resources: [configmaps], namespace: NS}}
- {id: files, needs: [save], manifest: {files: [more]}}
- {id: color, needs: [files], patch: {resource: cm, name: web, namespace: NS, merge: {data: {color: blue}}}}
- {id: roll, needs: [color], configRollout: {namespace: NS, workloads: [deployment/web]}}
- {id: check, needs: [roll], probe: {image: fine, command: ['true'], namespace: NS}}",
    );
    runs_and_rolls_back(&world);
    await_right(
        &world,
        &json!({"verb": "patch", "resource": "configmaps", "namespace": "NS", "name": "other"}),
        false,
    );
    await_right(&world, &json!({"verb": "get", "resource": "secrets", "namespace": "NS"}), false);
}

#[test]
fn with_a_bucket_it_has_no_volume_and_a_new_pod_waits_for_the_lease_of_the_last() {
    let world = World::new();
    let bucket = world.bucket(Server::Seaweed);
    world.plan(&(making("a", "1", "") + &making("b", "1", "needs: [a]")));
    let flags = format!("--state {} --env-secret s3", bucket.url());
    print(&world, &flags)
        .never_says("PersistentVolumeClaim")
        .never_says("mountPath: /state")
        .never_says("warning");
    world.kubectl(&["create", "--dry-run=server", "--validate=strict", "-f", "job.yaml"]);
    world
        .migrate(&format!("job plan.yaml -- --state {}", bucket.url()))
        .exits(1)
        .says("put it before");
    let rendered = render(&world, &flags);
    let container = &of_kind(&rendered, "Job")["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["envFrom"], json!([{"secretRef": {"name": "s3"}}]));
    let words = Vec::from_iter(each(&container["args"]).map(|word| word.as_str().unwrap()));
    let command =
        words.join(" ").replace(" --in-cluster", "").replace("/plan/", "").replace("=/tmp/", "=");

    let policy = rendered["iamPolicy"].clone();
    let is_allowed = move |seen: &Seen| {
        let path = seen.url.split('?').next().unwrap().trim_end_matches('/');
        let action = match &*seen.method {
            "GET" if seen.url.contains("list-type") => "s3:ListBucket",
            "GET" => "s3:GetObject",
            "PUT" => "s3:PutObject",
            _ => "s3:DeleteObject",
        };
        each(&policy["Statement"]).any(|it| {
            let resource = WildMatch::new(it["Resource"][0].as_str().unwrap());
            each(&it["Action"]).any(|it| it == action)
                && resource.matches(&format!("arn:aws:s3:::{}", &path[1..]))
        })
    };
    let is_first = AtomicBool::new(true);
    world.proxy.rule(move |seen| match seen {
        _ if seen.is_for_bucket() && !is_allowed(seen) => Fate::AwsRefusal(403, "AccessDenied"),
        _ if seen.writes("/configmaps/a") && is_first.swap(false, Ordering::SeqCst) => {
            Fate::KillAfter
        }
        _ => Fate::Pass,
    });
    assert_eq!(world.runner(&bucket).migrate(&command).code, None);
    let replacement = world.runner(&bucket);
    let mut pod = replacement.start(&command);
    let mut said = BufReader::new(pod.stderr.take().unwrap()).lines();
    assert!(said.next().unwrap().unwrap().contains("the cluster is locked by"));
    world.expire_lease();
    world.finish(pod).exits(0).says("This resumes run 1");
    assert_eq!(bucket.names("journal").len(), 1);
}

#[test]
fn an_approved_plan_needs_only_the_rendered_rights() {
    let world = World::new();
    world.plan(&("- {id: gate, approval: {}}\n".to_owned() + &making("a", "1", "needs: [gate]")));
    world.migrate("approve plan.yaml gate").exits(0);
    runs_and_rolls_back(&world);
}

#[test]
fn it_may_bind_and_write_the_plans_roles_and_no_others() {
    let world = World::new();
    let object = |kind: &str, name: &str, fields: &str| {
        format!(
            "{{apiVersion: rbac.authorization.k8s.io/v1, kind: {kind}, metadata: {{name: {name}}}, {fields}}}"
        )
    };
    let binding = |kind, name| {
        object(
            "RoleBinding",
            name,
            &format!(
                "roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: {kind}, name: {name}}}, subjects: [{{kind: User, name: u}}]"
            ),
        )
    };
    let role =
        object("Role", "own", "rules: [{apiGroups: [batch], resources: [jobs], verbs: [watch]}]");
    let objects = [role, binding("Role", "own"), binding("ClusterRole", "view")].join(", ");
    runs_and_rolls_back(
        world.plan(&format!("- {{id: a, manifest: {{namespace: NS, objects: [{objects}]}}}}")),
    );
    for (verb, resource, name) in [
        ("bind", "clusterroles", "cluster-admin"),
        ("bind", "roles", "other"),
        ("escalate", "roles", "own"),
    ] {
        let right = json!({"verb": verb, "group": "rbac.authorization.k8s.io", "resource": resource, "name": name, "namespace": "NS"});
        await_right(&world, &right, false);
    }
}

#[test]
fn it_prints_no_secret_and_the_plan_only_if_that_has_none() {
    let world = World::new();
    print(world.plan(&making("a", "1", "")), "").says("kind: ConfigMap").never_says("kind: Secret");
    world.kubectl(&["create", "--dry-run=server", "--validate=strict", "-f", "job.yaml"]);
    world.write("run.sh", "psql postgres://u:hunter22@db").write("vars.yaml", "{}");
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: NS}, stringData: {a: hunter22}}";
    for (steps, flags) in [
        (format!("- {{id: a, manifest: {{objects: [{secret}]}}}}"), ""),
        ("- {id: a, exec: {command: [sh, run.sh]}}".to_owned(), ""),
        (making("a", "1", ""), "--var-file vars.yaml"),
        (making("a", "1", ""), "-- --notify http://127.0.0.1:1/hunter22"),
    ] {
        let refused = world.plan(&steps).migrate(&format!("job plan.yaml {flags}")).exits(1);
        assert_eq!(refused.says("pass `--secret-out FILE`").never_says("hunter22").stdout, "");
        print(&world, &format!("--secret-out s.yaml {flags}"))
            .never_says("kind: Secret")
            .never_says("hunter22");
        world.kubectl(&[
            "create",
            "--dry-run=server",
            "--validate=strict",
            "-f",
            "job.yaml",
            "-f",
            "s.yaml",
        ]);
    }
}

#[test]
fn it_says_when_its_claim_could_not_bind() {
    let world = World::new();
    print(world.plan(&making("a", "1", "")), "")
        .says("would not bind")
        .says("no default StorageClass");
    print(&world, "--storage-class typo").says("no StorageClass `typo`");
    for (name, provisioner) in [("NS-ebs", "kubernetes.io/aws-ebs"), ("NS-nfs", "example.test/nfs")]
    {
        let class = json!({"metadata": {"name": name}, "provisioner": provisioner});
        world.send("POST", "/apis/storage.k8s.io/v1/storageclasses", &class);
    }
    print(&world, "--storage-class NS-ebs").says("needs the EBS CSI driver");
    print(&world, "--storage-class NS-nfs").never_says("would not bind");
}

#[test]
fn its_pod_avoids_a_node_that_it_drains_and_does_not_block_on_one() {
    let world = World::without_nodes();
    world.add_node("a", &json!({})).plan("- {id: empty, drain: {nodes: [NS-a]}}");
    let mut objects = Vec::from_iter(each(&render(&world, "")["objects"]).cloned());
    let pod = &mut objects.last_mut().unwrap()["spec"]["template"]["spec"];
    let wish =
        &pod["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"][0];
    assert_eq!(wish["preference"]["matchFields"][0]["values"], json!([world.expand("NS-a")]));

    // No claim binds in the lab.
    pod["volumes"][1] = json!({"name": "state", "downwardAPI": {}});
    pod["nodeSelector"] = json!({"world": world.name});
    pod["containers"][0]["image"] = "busy-migrate".into();
    create(&world, &objects);
    let is_placed = || world.get("pods")["items"][0]["spec"]["nodeName"].is_string();
    eventually(|| is_placed().then_some(()).ok_or("no pod is on a node".to_owned()));
    world.add_node("spare", &json!({}));
    world.preview().exits(0).says("evict").says("migrate-test");
}

#[test]
fn a_cron_job_is_valid_retries_only_crashes_and_comes_with_its_iam_policy() {
    let world = World::new();
    world
        .eks_plan(&(making("a", "1", "") + "vars: {password: x, note: y}"))
        .write("vars.yaml", "password: hunter22");
    let flags = "--schedule @daily --secret-out s.yaml --var-file vars.yaml --var note=$(HOME) --role-arn arn:role -- --rollback-on-failure";
    print(&world, flags).says("eks:DescribeCluster").never_says("hunter22");
    world.kubectl(&["create", "--dry-run=server", "--validate=strict", "-f", "job.yaml"]);

    let rendered = render(&world, flags);
    assert_eq!(
        rendered["iamPolicy"]["Statement"][0]["Resource"][0],
        "arn:aws:eks:eu-west-1:111122223333:cluster/lab"
    );
    let job = &of_kind(&rendered, "CronJob")["spec"]["jobTemplate"]["spec"];
    assert_eq!(
        job["podFailurePolicy"]["rules"][1],
        json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [1, 3, 4, 5]}})
    );
    let words = job["template"]["spec"]["containers"][0]["args"].to_string();
    assert!(
        ["--var=note=$$(HOME)", "--eks=lab", "--rollback-on-failure"]
            .iter()
            .all(|word| words.contains(word)),
        "{words}"
    );

    world
        .migrate("job plan.yaml --secret-out s.yaml --var password=hunter22")
        .exits(1)
        .says("--var-file")
        .never_says("hunter22");
    world.migrate("job plan.yaml --schedule nightly").exits(1).says("not a cron schedule");
    world.migrate("job plan.yaml -- --no-such-flag").exits(1).says("after `--`");
    assert_eq!(world.audited_writes(), [""; 0]);
}

#[test]
#[ignore = "needs root; run scripts/test --real-node"]
fn as_a_real_pod_it_is_killed_and_resumes_from_its_volume() {
    let world = node::world();
    world.send("POST", "configmaps", &json!({"metadata": {"name": "hold"}}));
    let held =
        "- {id: held, needs: [a], wait: {resource: cm, name: hold, namespace: NS, for: deleted}}\n";
    world.plan(&[&making("a", "1", ""), held, &making("b", "1", "needs: [held]")].concat());
    let mut objects: Vec<_> =
        each(&render(&world, &format!("--image {IMAGE}"))["objects"]).cloned().collect();
    lend_this_build(&world, &mut objects.last_mut().unwrap()["spec"]["template"]["spec"]);
    std::fs::create_dir(world.path("volume")).unwrap();
    std::fs::set_permissions(world.path("volume"), std::fs::Permissions::from_mode(0o777)).unwrap();
    let volume = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": world.path("volume")}});
    world.send(
        "POST",
        "/api/v1/persistentvolumes",
        &json!({"metadata": {"name": "NS"}, "spec": volume}),
    );
    create(&world, &objects);

    let pods = || world.get("pods")["items"].clone();
    let container = eventually(|| {
        let id =
            pods()[0]["status"]["containerStatuses"][0]["containerID"].as_str().map(str::to_owned);
        id.filter(|_| world.find("configmaps/a").is_some()).ok_or_else(|| pods().to_string())
    });
    let id = container.trim_start_matches("containerd://");
    Outcome::of(Command::new("ctr").args([
        "-n",
        "k8s.io",
        "tasks",
        "kill",
        "--signal=SIGKILL",
        id,
    ]))
    .exits(0);
    world.send("DELETE", "configmaps/hold", &Value::Null);
    world.kubectl(&["wait", "--for=condition=Complete", "--timeout=5m", "job/migrate-test"]);
    let logs = world.kubectl(&["logs", "--selector=job-name=migrate-test", "--tail=100"]);
    logs.says("Resuming run 1").says("Run 1 is done");
    assert!(world.find("configmaps/b").is_some());
}

/// No image can be built here, and no proxy serves the cluster's own Service.
fn lend_this_build(world: &World, pod: &mut Value) {
    let config: Value =
        std::fs::read_to_string(&world.cluster.kubeconfig).unwrap().parse().unwrap();
    let port =
        config["clusters"][0]["cluster"]["server"].as_str().unwrap().rsplit(':').next().unwrap();
    pod["hostNetwork"] = true.into();
    for (name, value) in
        [("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", port)]
    {
        pod["containers"][0]["env"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": name, "value": value}));
    }
    let lent = [
        ("program", env!("CARGO_BIN_EXE_migrate"), "/bin/migrate"),
        ("lib", "/lib", "/lib"),
        ("lib64", "/lib64", "/lib64"),
    ];
    for (name, path, place) in
        lent.into_iter().filter(|(_, path, _)| std::fs::exists(path).unwrap())
    {
        pod["volumes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": name, "hostPath": {"path": path}}));
        let mount = json!({"name": name, "mountPath": place, "readOnly": true});
        pod["containers"][0]["volumeMounts"].as_array_mut().unwrap().push(mount);
    }
}
