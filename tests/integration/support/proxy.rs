//! Stands between `migrate` (and its Helm) and the API server, to crash it and to lie to it.

use std::process::Command;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use kube::client::Body;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::lab::http::{reply, serve};
use crate::lab::{Client, RUNTIME};

pub struct Seen {
    pub url: String,
    pub body: String,
    pub from_helm: bool,
    /// Its number among the real writes since the rule was set, from one.
    pub write: Option<usize>,
}

impl Seen {
    pub fn writes(&self, path: &str) -> bool {
        self.write.is_some() && self.url.contains(path)
    }
}

pub enum Fate {
    Pass,
    KillBefore,
    KillAfter,
    /// Kills, and passes the request on only when told to.
    KillAndDelay(Arc<Notify>),
    /// Passes it on, and closes the connection in place of the reply.
    LoseReply,
    Reply(u16, &'static str),
    Hang,
}

type Rule = Arc<dyn Fn(&Seen) -> Fate + Send + Sync>;

struct State {
    upstream: Client,
    rule: Mutex<Rule>,
    writes: AtomicUsize,
    victim: AtomicU32,
}

pub struct Proxy {
    pub url: String,
    state: Arc<State>,
    server: JoinHandle<()>,
}

impl Proxy {
    pub fn start(upstream: Client) -> Self {
        let rule: Rule = Arc::new(|_| Fate::Pass);
        let state =
            Arc::new(State { upstream, rule: rule.into(), writes: 0.into(), victim: 0.into() });
        let shared = state.clone();
        let (url, server) = serve(move |request| shared.clone().handle(request));
        Self { url, state, server }
    }

    /// The rule may block, and so may act as another writer in the middle of a request.
    pub fn rule(&self, rule: impl Fn(&Seen) -> Fate + Send + Sync + 'static) {
        *self.state.rule.lock().unwrap() = Arc::new(rule);
        self.state.writes.store(0, Ordering::SeqCst);
    }

    /// Applies `act` to the first request that `wanted` picks, and passes all others.
    pub fn once(
        &self,
        wanted: impl Fn(&Seen) -> bool + Send + Sync + 'static,
        act: impl FnOnce() -> Fate + Send + 'static,
    ) {
        let act = Mutex::new(Some(act));
        self.rule(move |seen| {
            let act = act.lock().unwrap().take_if(|_| wanted(seen));
            act.map_or(Fate::Pass, |act| act())
        });
    }

    pub fn behave(&self) {
        self.rule(|_| Fate::Pass);
    }

    pub fn writes(&self) -> usize {
        self.state.writes.load(Ordering::SeqCst)
    }

    /// The process that a kill is for, or zero for none.
    pub fn aim_at(&self, process: u32) {
        self.state.victim.store(process, Ordering::SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl State {
    async fn handle(
        self: Arc<Self>,
        request: http::Request<Incoming>,
    ) -> Result<http::Response<Body>, String> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await.map_err(|cause| cause.to_string())?.to_bytes();
        let (method, url) = (head.method.to_string(), head.uri.to_string());
        let is_write = method != "GET" && !url.contains("dryRun=All");
        let write = is_write.then(|| self.writes.fetch_add(1, Ordering::SeqCst) + 1);
        let from_helm = head
            .headers
            .get("user-agent")
            .is_some_and(|agent| agent.as_bytes().to_ascii_lowercase().starts_with(b"helm"));
        let rule = self.rule.lock().unwrap().clone();
        let seen =
            Seen { url, body: String::from_utf8_lossy(&body).into_owned(), from_helm, write };
        let fate = tokio::task::spawn_blocking(move || rule(&seen)).await.unwrap();

        head.headers.remove("host");
        head.headers.remove("authorization");
        let request = http::Request::from_parts(head, Body::from(body));
        let upstream = self.upstream.0.clone();
        let pass = async move { upstream.send(request).await.map_err(|cause| cause.to_string()) };
        match fate {
            Fate::Pass => return pass.await,
            Fate::Reply(status, body) => {
                return Ok(reply(status, "application/json", body.as_bytes()));
            }
            Fate::Hang => std::future::pending::<()>().await,
            Fate::LoseReply => drop(pass.await),
            Fate::KillBefore => self.kill(),
            Fate::KillAfter => {
                drop(pass.await);
                self.kill();
            }
            Fate::KillAndDelay(go) => {
                tokio::spawn(async move {
                    go.notified().await;
                    drop(pass.await);
                });
                self.kill();
            }
        }
        Err("no reply".to_owned())
    }

    fn kill(&self) {
        match self.victim.swap(0, Ordering::SeqCst) {
            0 => {}
            process => signal(process, "KILL"),
        }
    }
}

pub fn signal(process: u32, name: &str) {
    Command::new("sh")
        .args(["-c", r#"kill -s "$1" "$2""#, "sh", name, &process.to_string()])
        .status()
        .unwrap();
}
