//! A plain client that shares no code with the product.

use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;

use super::RUNTIME;

#[derive(Clone)]
pub struct Client(pub kube::Client);

impl Client {
    /// As the administrator, or as an audited user such as `w0001`. `None` before there is a certificate.
    pub fn connect(kubeconfig: &Path, user: Option<&str>) -> Option<Self> {
        RUNTIME.block_on(async {
            let text = std::fs::read_to_string(kubeconfig).ok()?;
            let token = serde_json::from_str::<Value>(&text).ok()?["users"][0]["user"]["token"]
                .as_str()?
                .to_owned();
            let kubeconfig = Kubeconfig::read_from(kubeconfig).ok()?;
            let mut config =
                kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                    .await
                    .ok()?;
            (config.default_retry, config.disable_compression, config.proxy_url) =
                (false, true, None);
            if let Some(user) = user {
                config.auth_info.token = Some(format!("{token}-{user}").into());
            }
            kube::Client::try_from(config).ok().map(Self)
        })
    }

    /// The status, or zero if there was no answer, and the body. A PATCH is a merge patch.
    pub async fn request(&self, method: &str, url: &str, body: &Value) -> (u16, Value) {
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            http::Request::builder().method(method).uri(url).header("content-type", content_type);
        let Ok(reply) =
            self.0.send(request.header("user-agent", "someone").body(body.into()).unwrap()).await
        else {
            return (0, Value::Null);
        };
        let status = reply.status().as_u16();
        let body = reply.into_body().collect_bytes().await.unwrap_or_default();
        (status, serde_json::from_slice(&body).unwrap_or_default())
    }

    pub fn send(&self, method: &str, url: &str, body: &Value) -> (u16, Value) {
        RUNTIME.block_on(self.request(method, url, body))
    }

    #[track_caller]
    pub fn must(&self, method: &str, url: &str, body: &Value) -> Value {
        let (status, reply) = self.send(method, url, body);
        assert!((200..300).contains(&status), "{method} {url}: {status} {reply}");
        reply
    }

    #[track_caller]
    pub fn get(&self, url: &str) -> Option<Value> {
        let (status, reply) = self.send("GET", url, &Value::Null);
        assert!([200, 404].contains(&status), "GET {url}: {status} {reply}");
        (status == 200).then_some(reply)
    }
}
