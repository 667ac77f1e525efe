//! One destructive change gets one verdict, whichever step or rollback makes it.

use serde_json::{Value, json};

use crate::common::World;
use crate::common::objects::{applying, database, gadget_kind, service};
use crate::common::outcome::{Outcome, each};
use crate::features::helm::{adopt, chart};
use crate::features::ingress::{self, OWN_NAMESPACE, with_controller};

struct Case<'a> {
    /// The object while it holds something.
    holding: Value,
    /// The merge patch that destroys that.
    patch: Value,
    /// Plays whoever fills the object.
    fill: &'a dyn Fn(&World),
    loss: &'a str,
    /// What is lost by deleting the object instead.
    lost_with_it: &'a str,
}

/// Returns the reasons of a preview's irreversible changes.
fn verdict(preview: &Outcome) -> String {
    let preview = preview.json();
    let undos = each(&preview["steps"])
        .flat_map(|step| each(&step["actions"]))
        .map(|action| &action["undo"]);
    let losses = undos.filter(|undo| undo["kind"] == "irreversible");
    Vec::from_iter(losses.map(|undo| undo["reason"].as_str().unwrap())).join("; ")
}

impl Case<'_> {
    fn prove(&self, world: &World) {
        let Self { holding, patch, loss, .. } = self;
        let mut emptied = holding.clone();
        json_patch::merge(&mut emptied, patch);
        let (kind, name) = (holding["kind"].as_str().unwrap(), &holding["metadata"]["name"]);
        let is_namespaced = holding["metadata"]["namespace"].is_string();
        let place = format!(
            "resource: {kind}, name: {name}{}",
            if is_namespaced { ", namespace: NS" } else { "" }
        );
        // One plan creates it empty, and another saves it and then lets it hold something.
        let first =
            format!("version: 1\nname: first\nsteps:\n{}", applying("make", &[&emptied], ""));
        world.write("first.yaml", &first).migrate("apply first.yaml --yes").exits(0);
        let save =
            format!("- {{id: save, backup: {{resources: [{kind}], selector: 'case=NS'}}}}\n");
        world.plan(&(save + &applying("fill", &[holding], "needs: [save]")));
        world.migrate("apply plan.yaml --yes --allow-irreversible fill").exits(0);
        (self.fill)(world);

        world.without_changes(|| {
            let preview = |steps: &str| {
                world.write("other.yaml", &format!("version: 1\nname: other\nsteps:\n{steps}"));
                verdict(&world.migrate("plan other.yaml -o json"))
            };
            let by_patch = preview(&format!("- {{id: a, patch: {{{place}, merge: {patch}}}}}"));
            assert!(by_patch.contains(loss), "{by_patch}");
            assert_eq!(preview(&applying("a", &[&emptied], "")), by_patch, "manifest");
            // A restore never changes a CRD that is there.
            let by_restore = if kind == "CustomResourceDefinition" { "" } else { &by_patch };
            assert_eq!(
                verdict(&world.migrate("restore state/backups --dry-run -o json")),
                by_restore,
                "restore"
            );
            let left =
                world.migrate("rollback test --dry-run -o json").says("rollback.destructive");
            assert!(left.stdout.contains(&by_patch), "rollback: {}", left.stdout);
            chart(world, &emptied.to_string());
            adopt(world, "", "");
            assert_eq!(verdict(&world.migrate("plan plan.yaml -o json")), by_patch, "helmAdopt");
            let by_delete = preview(&format!("- {{id: a, delete: {{{place}}}}}"));
            assert!(by_delete.contains(self.lost_with_it), "{by_delete}");
        });
        let state = || {
            world
                .kubectl(&[
                    "get",
                    kind,
                    name.as_str().unwrap(),
                    "-o",
                    "jsonpath={.metadata.uid} {.spec}",
                ])
                .stdout
        };
        let kept = state();
        world.migrate("rollback test --yes").exits(5).says("--allow-irreversible fill");
        assert_eq!(state(), kept);
    }
}

fn labelled(mut object: Value) -> Value {
    object["metadata"]["labels"]["case"] = "NS".into();
    object
}

#[test]
fn scaling_down_deletes_claims() {
    Case {
        holding: labelled(database(2)),
        patch: json!({"spec": {"replicas": 0}}),
        fill: &|world| _ = world.bind_claims(2),
        loss: "persistentvolumeclaim/NS/data-db-0, persistentvolumeclaim/NS/data-db-1: its data may be deleted",
        lost_with_it: "persistentvolumeclaim/NS/data-db-1: its data",
    }
    .prove(&World::new());
}

#[test]
fn another_type_or_scheme_takes_a_services_load_balancer() {
    let scheme = |scheme| json!({"metadata": {"annotations": {"service.beta.kubernetes.io/aws-load-balancer-scheme": scheme}}});
    let mut holding = labelled(service(&json!({"type": "LoadBalancer"})));
    json_patch::merge(&mut holding, &scheme("internet-facing"));
    for (patch, loss) in [
        (
            json!({"spec": {"type": "ClusterIP"}}),
            "its load balancer is deleted, and the address, web.elb.test,",
        ),
        (scheme("internal"), "its load balancer is replaced"),
    ] {
        let fill = &|world: &World| _ = world.balance_service();
        Case { holding: holding.clone(), patch, fill, loss, lost_with_it: "web.elb.test" }
            .prove(&World::new());
    }
}

#[test]
fn another_group_or_scheme_takes_an_ingresss_load_balancer() {
    for (setting, [held, other], loss) in [
        ("group.name", ["NS-a", "NS-b"], "its group would change from `NS-a` to `NS-b`"),
        (
            "scheme",
            ["internet-facing", "internal"],
            "its scheme would change from `internet-facing`",
        ),
    ] {
        let key = format!("alb.ingress.kubernetes.io/{setting}");
        let metadata = json!({"name": "web", "namespace": "NS", "annotations": {"kubernetes.io/ingress.class": "NS", &key: held}});
        let spec = json!({"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}});
        let fill = &|world: &World| {
            ingress::address(world, &ingress::at("web"));
            let held = |found: &Value| !found["metadata"]["finalizers"].to_string().contains("-b");
            crate::lab::eventually(|| {
                held(&world.get(&ingress::at("web"))).then_some(()).ok_or("in its old group".into())
            });
        };
        Case {
            holding: labelled(json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": metadata, "spec": spec})),
            patch: json!({"metadata": {"annotations": {&key: other}}}),
            fill,
            loss,
            lost_with_it: "AWS loses the load balancer",
        }
        .prove(&with_controller(OWN_NAMESPACE));
    }
}

#[test]
fn a_narrower_schema_erases_values() {
    let world = World::new();
    let kind = |fields| labelled(gadget_kind(fields, &[("v1", true)]));
    Case {
        holding: kind(&["size", "tint"]),
        patch: json!({"spec": {"versions": kind(&["size"])["spec"]["versions"]}}),
        fill: &|world| _ = world.add_gadget(&json!({"size": "1", "tint": "red"})),
        loss: "gadget/NS/one: its new schema erases spec.tint",
        lost_with_it: "every object of its kind is deleted with it",
    }
    .prove(&world);
    world.clear_away();
}
