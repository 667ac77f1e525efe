//! Several drains in one run.

use super::*;

const EACH: &str = "- {id: empty, forEach: [a, b], drain: {nodes: ['NS-{{ item }}']}}";

/// One pod of `web`, which has no budget, on each of `a` and `b`.
fn world(extra: &Value) -> World {
    let world = World::without_nodes();
    let room =
        json!({"metadata": {"labels": {"pool": "old"}}, "status": {"allocatable": {"cpu": "4"}}});
    world.add_node("a", &room).run_service("web", 1, extra).add_node("b", &room);
    world.edit("deployments/web", &json!({"spec": {"replicas": 2}})).settle();
    assert_eq!(world.nodes_of("web"), ["NS-a", "NS-b"]);
    world.plan(EACH);
    world
}

fn asking(cpu: &str) -> Value {
    json!({"containers": [{"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu}}}]})
}

#[test]
fn two_steps_never_take_both_replicas_even_through_a_kill() {
    for is_killed in [false, true] {
        let world = world(&asking("1"));
        world.add_node("spare", &json!({}));
        let fewest = world.fewest_ready("web", || {
            if is_killed {
                world.proxy.once(is_eviction, || Fate::KillAfter);
                assert_eq!(world.apply().code, None);
            }
            world.apply().exits(0);
        });
        assert_eq!((fewest, evictions(&world)), (1, 2));
        assert_eq!(world.nodes_of("web"), ["NS-spare"; 2]);
    }
}

#[test]
fn no_step_counts_on_room_that_another_takes_away() {
    let world = world(&asking("2"));
    world.without_changes(|| {
        world
            .apply()
            .exits(1)
            .says("once all of the plan's drains have run")
            .says("drain.fits-nowhere")
    });
    world.add_node("spare", &json!({"status": {"allocatable": {"cpu": "3"}}}));
    world.without_changes(|| world.apply().exits(1).says("drain.no-room"));
    world.add_node("more", &json!({})).apply().exits(0);
}
