//! `replaceWorkloads` with real servers, which are sent requests all the while.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::{BY_CHART, assert_adopted, stage, there_and_back};
use crate::common::World;
use crate::common::node::{self, IMAGE};
use crate::common::outcome::each;

/// Asks each ready endpoint of the Service, since this node has no kube-proxy to choose one.
fn request(world: &World) -> Result<(), String> {
    let slices = world.get("/apis/discovery.k8s.io/v1/namespaces/NS/endpointslices");
    let ready = each(&slices["items"])
        .flat_map(|slice| each(&slice["endpoints"]))
        .filter(|endpoint| endpoint["conditions"]["ready"] == true);
    let fetch = |endpoint: &Value| {
        let mut stream = TcpStream::connect((endpoint["addresses"][0].as_str().unwrap(), 8080))?;
        let mut reply = String::new();
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut reply).map(|_| reply)
    };
    let replies: Vec<_> = ready.map(fetch).collect();
    let is_served =
        |reply: &std::io::Result<String>| reply.as_ref().is_ok_and(|it| it.contains("hello"));
    (!replies.is_empty() && replies.iter().all(is_served))
        .then_some(())
        .ok_or(format!("{replies:?}"))
}

#[test]
#[ignore = "needs root; run scripts/test --real-node"]
fn no_request_fails_there_or_back() {
    // As process 1, the server ignores the signal to stop, and so serves out its grace period.
    let serve = "echo hello >/tmp/index.html; exec httpd -f -p 8080 -h /tmp";
    let container = json!({
        "name": "web",
        "image": IMAGE,
        "command": ["sh", "-c", serve],
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1},
    });
    let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 3});
    let world = stage(node::world(), "Deployment", BY_CHART, &json!({"template": {"spec": pod}}));
    crate::lab::eventually(|| request(&world));

    let is_over = AtomicBool::new(false);
    let results = std::thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            let mut results = Vec::new();
            while !is_over.load(Ordering::SeqCst) {
                results.push(request(&world));
                std::thread::sleep(Duration::from_millis(20));
            }
            results
        });
        let work = scope.spawn(|| there_and_back(&world, || assert_adopted(&world, "deployments")));
        let outcome = work.join();
        is_over.store(true, Ordering::SeqCst);
        outcome.unwrap();
        traffic.join().unwrap()
    });
    let failures: Vec<_> = results.iter().filter(|result| result.is_err()).collect();
    assert!(!results.is_empty() && failures.is_empty(), "of {}: {failures:?}", results.len());
    println!("{} rounds of requests", results.len());
    world.send("DELETE", "deployments/web", &Value::Null);
}
