//! `migrate report` and `plan -o markdown`.

use std::process::Command;

use serde_json::{Value, json};

use crate::common::outcome::Outcome;
use crate::common::{World, making};

const HOSTILE: &str = "<img src=x onerror=alert(1)>|```";

/// A run that was approved, changed things, warned, and failed before its last step.
fn eventful() -> World {
    let world = World::new();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: NS}, stringData: {a: hunter22}}";
    world.plan(&format!(
        "- {{id: gate, approval: {{}}}}
{}- {{id: secret, needs: [gate], forEach: ['{HOSTILE}'], manifest: {{objects: [{secret}]}}}}
- {{id: tidy, needs: [gate], delete: {{resource: cm, name: none, namespace: NS}}}}
- {{id: check, needs: [a, secret, tidy], exec: {{command: ['false']}}}}
{}",
        making("a", HOSTILE, "needs: [gate]"),
        making("last", "1", "needs: [check]"),
    ));
    world.migrate("approve plan.yaml gate").exits(0);
    world
}

fn failed() -> World {
    let world = eventful();
    world.migrate("apply plan.yaml --yes --allow-irreversible check").exits(1);
    world
}

#[test]
fn the_page_tells_the_whole_run_and_gives_nothing_away() {
    let world = failed();
    let mut page = world.migrate("report").exits(0);
    for words in [
        "approved by NS",
        "delete.nothing",
        "exited with 1",
        "(hidden)",
        "&lt;img",
        "migrate rollback test --run 1",
    ] {
        page = page.says(words);
    }
    for words in ["hunter22", "aHVudGVyMjI", "<img", "<script", "href="] {
        page = page.never_says(words);
    }
    world.rollback().exits(5);
    world.migrate("report 1").says(r#"data-state="undone">undone"#).says("rollback began");
    world.migrate("report 2").exits(1).says("there is no run 2");
    world.migrate("report --out plan.yaml").exits(1).says("not overwritten");
}

#[test]
fn markdown_cannot_be_broken_out_of() {
    let world = eventful();
    let markdown =
        world.migrate("plan plan.yaml -o markdown").exits(0).never_says("hunter22").stdout;
    let (outside, inside) = markdown.split_once("\n````text\n").unwrap();
    assert!(inside.contains(HOSTILE) && !outside.contains("<img"), "{markdown}");
    assert!(outside.contains("| check | exec | a command | irreversible |"), "{outside}");
    assert!(
        outside
            .lines()
            .filter(|line| line.starts_with('|'))
            .all(|row| row.matches('|').count() == 5)
    );
    world.migrate("status -o markdown").exits(1).says("only `plan`");
}

const MEASURE: &str = "<script>
const boxes = [...document.querySelectorAll('#graph g')].map(g => ({
  id: g.querySelector('title').textContent, box: g.querySelector('rect').getBoundingClientRect(),
  color: getComputedStyle(g.querySelector('rect')).stroke }));
const apart = (a, b) => a.right <= b.left || b.right <= a.left || a.bottom <= b.top || b.bottom <= a.top;
const seen = {
  ids: boxes.map(b => b.id), colors: new Set(boxes.map(b => b.color)).size,
  overlaps: boxes.some(a => boxes.some(b => a !== b && !apart(a.box, b.box))),
  edges: document.querySelectorAll('#graph path').length, images: document.images.length,
  overflows: document.documentElement.scrollWidth > innerWidth,
  requests: performance.getEntriesByType('resource').length };
document.body.textContent = encodeURIComponent(JSON.stringify(seen));
</script>";

#[test]
#[ignore = "needs Chromium; run scripts/test --browser"]
fn in_a_browser_the_graph_is_drawn_and_names_stay_text() {
    let world = failed();
    // The page allows no script, so the one that measures it needs a copy that does.
    let page =
        world.migrate("report").stdout.replace("default-src 'none'", "script-src 'unsafe-inline'");
    std::fs::write(world.path("page.html"), page + MEASURE).unwrap();
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    browser.args([
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    let is_root =
        std::os::unix::fs::MetadataExt::uid(&world.path("page.html").metadata().unwrap()) == 0;
    browser
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", world.path("browser").display()));
    let output = browser
        .args(["--window-size=1000,800", "--dump-dom"])
        .arg(world.path("page.html"))
        .output();
    let dom = Outcome::from(output.expect("install Chromium, as `chromium`")).exits(0).stdout;
    let seen = dom.split_once("<body>").unwrap().1.split(['<', '\n']).next().unwrap();
    let seen: Value =
        percent_encoding::percent_decode_str(seen).decode_utf8_lossy().parse().unwrap();
    let ids = ["gate", "a", &format!("secret[{HOSTILE}]"), "tidy", "check", "last"];
    let expected = json!({"ids": ids, "colors": 3, "overlaps": false, "edges": 7, "images": 0, "overflows": false, "requests": 0});
    assert_eq!(seen, expected);
}
