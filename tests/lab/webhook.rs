//! Admission webhooks on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::*;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use super::http::reply;
use super::{Client, RUNTIME};

pub const STAMP: &str = "example.test/stamp";

/// Stamps each write of a ConfigMap in one namespace with a new number. Returns its configuration.
pub fn stamping(namespace: &str) -> Value {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    start(namespace, "configmaps", |mut asked| {
        let mut annotations = asked["object"]["metadata"]["annotations"].take();
        annotations[STAMP] = COUNT.fetch_add(1, Ordering::SeqCst).to_string().into();
        let patch = json!([{"op": "add", "path": "/metadata/annotations", "value": annotations}]);
        json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
    })
}

/// Refuses each eviction with `code`, and deletes the pod a moment after one that is no dry run.
pub fn moving_pods(client: &Client, namespace: &str, code: u16) -> Value {
    let (client, pods) = (client.clone(), format!("/api/v1/namespaces/{namespace}/pods"));
    start(namespace, "pods/eviction", move |asked| {
        let (client, url) = (client.clone(), format!("{pods}/{}", asked["name"].as_str().unwrap()));
        if asked["dryRun"] != true {
            RUNTIME.spawn(async move {
                tokio::time::sleep(std::time::Duration::from_millis(500)).await;
                client.request("DELETE", &url, &Value::Null).await
            });
        }
        json!({"allowed": false, "status": {"code": code, "message": "its operator will move it"}})
    })
}

fn start(
    namespace: &str,
    resource: &str,
    judge: impl Fn(Value) -> Value + Clone + Send + 'static,
) -> Value {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let config = config.with_single_cert(vec![issued.cert.der().clone()], key).unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(stream) = acceptor.accept(stream).await else { continue };
            let http = hyper::server::conn::http1::Builder::new();
            let judge = judge.clone();
            let review = move |request| review(request, judge.clone());
            tokio::spawn(
                http.serve_connection(TokioIo::new(stream), hyper::service::service_fn(review)),
            );
        }
    });
    // A world takes `NS` for its name, and the server skips line ends in base64.
    let bundle = BASE64_STANDARD.encode(issued.cert.pem()).replace("NS", "N\nS");
    json!({"metadata": {"name": namespace}, "webhooks": [{
        "name": "stamp.example.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "clientConfig": {"url": url, "caBundle": bundle},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}],
    }]})
}

async fn review(
    request: http::Request<Incoming>,
    judge: impl Fn(Value) -> Value,
) -> Result<http::Response<kube::client::Body>, hyper::Error> {
    let mut review: Value = serde_json::from_slice(&request.collect().await?.to_bytes()).unwrap();
    let asked = review["request"].take();
    review["response"] = judge(asked.clone());
    review["response"]["uid"] = asked["uid"].clone();
    Ok(reply(200, "application/json", review.to_string().as_bytes()))
}
