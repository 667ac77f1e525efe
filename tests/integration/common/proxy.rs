//! Stands between `migrate` (and its Helm) and both the API server and AWS, to crash it and to lie to it.

use std::process::Command;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use futures::StreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use kube::client::Body;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::aws_auth::{disguise, redirect};
use crate::lab::aws::{Account, Call, Reply};
use crate::lab::http::{reply, serve};
use crate::lab::{Client, RUNTIME};

pub struct Seen {
    pub method: String,
    /// The token that it came with, if any.
    pub bearer: Option<String>,
    pub url: String,
    pub body: String,
    pub from_helm: bool,
    /// The request as AWS reads it, if it is for AWS.
    pub aws: Option<Call>,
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
    /// Passes it on, and closes the connection halfway through the reply.
    CutReply,
    /// Closes the connection, and passes nothing on.
    Cut,
    /// An error with this status and code, as AWS words it.
    AwsRefusal(u16, &'static str),
    Reply(u16, &'static str),
    /// What S3 answers in the wrong region.
    InRegion(&'static str),
    Hang,
}

type Rule = Arc<dyn Fn(&Seen) -> Fate + Send + Sync>;

struct State {
    upstream: Client,
    account: Arc<Account>,
    rule: Mutex<Rule>,
    writes: AtomicUsize,
    victim: AtomicU32,
    bearer: Mutex<String>,
    /// The namespace that stands in for kube-system where aws-auth is concerned.
    aws_auth_home: OnceLock<String>,
    /// The server that gets the calls for S3.
    buckets: OnceLock<kube::Client>,
}

pub struct Proxy {
    pub url: String,
    pub account: Arc<Account>,
    state: Arc<State>,
    server: JoinHandle<()>,
}

impl Proxy {
    pub fn start(upstream: Client) -> Self {
        let rule: Rule = Arc::new(|_| Fate::Pass);
        let account = Arc::new(Account::new(""));
        let (writes, victim, bearer) = Default::default();
        let state = Arc::new(State {
            upstream,
            account: account.clone(),
            rule: rule.into(),
            writes,
            victim,
            bearer,
            aws_auth_home: OnceLock::new(),
            buckets: OnceLock::new(),
        });
        let shared = state.clone();
        let (url, server) = serve(move |request| shared.clone().handle(request));
        account.cluster.lock().unwrap()["endpoint"] = url.as_str().into();
        Self { url, account, state, server }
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

    /// Returns the method and URL of each request that `work` makes.
    pub fn record<T>(&self, work: impl FnOnce() -> T) -> Vec<String> {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let shared = requests.clone();
        self.rule(move |seen| {
            shared.lock().unwrap().push(format!("{} {}", seen.method, seen.url));
            Fate::Pass
        });
        work();
        self.behave();
        requests.lock().unwrap().clone()
    }

    pub fn keep_aws_auth_in(&self, namespace: &str) {
        self.state.aws_auth_home.get_or_init(|| namespace.to_owned());
    }

    pub fn keep_buckets_at(&self, endpoint: &str) {
        let mut config = kube::Config::new(endpoint.parse().unwrap());
        (config.default_retry, config.disable_compression, config.proxy_url) = (false, true, None);
        self.state.buckets.get_or_init(|| RUNTIME.block_on(async { config.try_into().unwrap() }));
    }

    pub fn behave(&self) {
        self.rule(|_| Fate::Pass);
    }

    pub fn writes(&self) -> usize {
        self.state.writes.load(Ordering::SeqCst)
    }

    /// The token of the latest request that had one.
    pub fn last_bearer(&self) -> String {
        self.state.bearer.lock().unwrap().clone()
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
    ) -> Result<http::Response<UnsyncBoxBody<Bytes, kube::Error>>, String> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await.map_err(|cause| cause.to_string())?.to_bytes();
        let (method, url) = (head.method.to_string(), head.uri.to_string());
        let aws = Call::read(&head, &body);
        let is_write =
            aws.as_ref().map_or(method != "GET" && !url.contains("dryRun=All"), Call::is_write);
        let write = is_write.then(|| self.writes.fetch_add(1, Ordering::SeqCst) + 1);
        let from_helm = head
            .headers
            .get("user-agent")
            .is_some_and(|agent| agent.as_bytes().to_ascii_lowercase().starts_with(b"helm"));
        let rule = self.rule.lock().unwrap().clone();
        let login = head.headers.remove("authorization");
        let bearer = login.as_ref().and_then(|login| login.to_str().ok()?.strip_prefix("Bearer "));
        let seen = Seen {
            method,
            bearer: bearer.map(str::to_owned),
            url,
            body: String::from_utf8_lossy(&body).into_owned(),
            from_helm,
            aws: aws.clone(),
            write,
        };
        let buckets = self.buckets.get().filter(|_| seen.is_for_bucket()).cloned();
        let fate = tokio::task::spawn_blocking(move || rule(&seen)).await.unwrap();

        let is_eviction = head.uri.path().ends_with("/eviction");
        // A bucket's server checks the signature, which covers the host.
        match login.clone().filter(|_| buckets.is_some()) {
            Some(signature) => head.headers.insert("authorization", signature),
            None => head.headers.remove("host"),
        };
        if let Some(token) = bearer {
            token.clone_into(&mut self.bearer.lock().unwrap());
        }
        let mut body = body.to_vec();
        let is_redirected =
            self.aws_auth_home.get().is_some_and(|home| redirect(&mut head, &mut body, home));
        let request = http::Request::from_parts(head, Body::from(body));
        let (upstream, account) = (self.upstream.0.clone(), self.account.clone());
        let refusal = match (&fate, &aws) {
            (Fate::AwsRefusal(status, code), Some(call)) => Some(call.refuse(*status, code, "no")),
            _ => None,
        };
        let whole = |reply: http::Response<Body>| reply.map(BodyExt::boxed_unsync);
        let pass = async move {
            if let Some(buckets) = buckets {
                return buckets.send(request).await.map_err(|cause| cause.to_string());
            }
            let Some(call) = aws else {
                let reply = upstream.send(request).await.map_err(|cause| cause.to_string())?;
                return if is_redirected { disguise(reply).await } else { Ok(reply) };
            };
            let reply = tokio::task::spawn_blocking(move || account.answer(&call)).await;
            reply.map(Reply::into_response).map_err(|cause| cause.to_string())
        };
        match fate {
            // An eviction that is cut off halfway holds its budget for two minutes, which tests would sit out.
            Fate::Pass if is_eviction => return tokio::spawn(pass).await.unwrap().map(whole),
            Fate::Pass => return pass.await.map(whole),
            Fate::Reply(status, body) => {
                return Ok(whole(reply(status, "application/json", body.as_bytes())));
            }
            Fate::AwsRefusal(..) => return Ok(whole(refusal.unwrap().into_response())),
            Fate::InRegion(region) => {
                let mut moved =
                    reply(301, "text/xml", b"<Error><Code>PermanentRedirect</Code></Error>");
                moved.headers_mut().insert("x-amz-bucket-region", region.parse().unwrap());
                return Ok(whole(moved));
            }
            Fate::CutReply => return halved(pass.await?).await,
            Fate::Cut => {}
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

/// Promises the whole body, and ends after half of it.
async fn halved(
    reply: http::Response<Body>,
) -> Result<http::Response<UnsyncBoxBody<Bytes, kube::Error>>, String> {
    let (mut head, body) = reply.into_parts();
    let body = body.collect_bytes().await.map_err(|cause| cause.to_string())?;
    head.headers.remove("transfer-encoding");
    head.headers.insert("content-length", body.len().into());
    let half = futures::stream::iter([Ok(Frame::data(body.slice(..body.len() / 2)))]);
    // The server sends what it has when the body makes it wait.
    let pause = futures::stream::once(tokio::task::yield_now()).filter_map(async |()| None);
    let body = StreamBody::new(half.chain(pause));
    Ok(http::Response::from_parts(head, body.boxed_unsync()))
}

pub fn signal(process: u32, name: &str) {
    Command::new("sh")
        .args(["-c", r#"kill -s "$1" "$2""#, "sh", name, &process.to_string()])
        .status()
        .unwrap();
}
