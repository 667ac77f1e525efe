//! Serves a packaged chart on loopback, both as a chart repository and as an OCI registry.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::http::{reply, serve};

/// The address, as `http://host:port`. For OCI, the chart is under `charts/`.
pub fn publish(chart: &str, versions: &[(&str, Vec<u8>)]) -> String {
    let versions = versions.iter().map(|(version, archive)| (*version, "", archive.clone()));
    publish_shipping(chart, &Vec::from_iter(versions))
}

/// With the version of the program that each ships.
pub fn publish_shipping(chart: &str, versions: &[(&str, &str, Vec<u8>)]) -> String {
    publish_privately(chart, versions, None)
}

/// For those alone who give this `USER:PASSWORD`, if there is one.
pub fn publish_privately(
    chart: &str,
    versions: &[(&str, &str, Vec<u8>)],
    login: Option<&str>,
) -> String {
    let login = login.map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)));
    let digest = |bytes: &[u8]| format!("sha256:{}", hex::encode(Sha256::digest(bytes)));
    let blob = |kind: &str, bytes: &[u8]| json!({"mediaType": kind, "digest": digest(bytes), "size": bytes.len()});
    let (bytes, manifest_type) =
        ("application/octet-stream", "application/vnd.oci.image.manifest.v1+json");
    let (mut files, mut entries) = (Vec::new(), Vec::new());
    for (version, app, archive) in versions {
        let metadata = json!({"apiVersion": "v2", "name": chart, "version": version, "appVersion": app, "urls": [format!("{version}.tgz")]});
        let config = metadata.to_string().into_bytes();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": manifest_type,
            "config": blob("application/vnd.cncf.helm.config.v1+json", &config),
            "layers": [blob("application/vnd.cncf.helm.chart.content.v1.tar+gzip", archive)],
        });
        let (manifest, repository) =
            (manifest.to_string().into_bytes(), format!("/v2/charts/{chart}"));
        entries.push(metadata);
        files.extend([
            (format!("/{version}.tgz"), bytes, archive.clone()),
            (format!("{repository}/manifests/{version}"), manifest_type, manifest.clone()),
            (format!("{repository}/manifests/{}", digest(&manifest)), manifest_type, manifest),
            (format!("{repository}/blobs/{}", digest(&config)), bytes, config),
            (format!("{repository}/blobs/{}", digest(archive)), bytes, archive.clone()),
        ]);
    }
    let index = json!({"apiVersion": "v1", "entries": {chart: entries}});
    files.push(("/index.yaml".to_owned(), bytes, index.to_string().into_bytes()));
    let answer = move |request: http::Request<_>| {
        if login.as_ref().is_some_and(|login| {
            request.headers().get("authorization").is_none_or(|it| it != login)
        }) {
            return std::future::ready(Ok(reply(401, bytes, b"")));
        }
        let Some((_, kind, body)) = files.iter().find(|(path, ..)| path == request.uri().path())
        else {
            return std::future::ready(Ok(reply(404, bytes, b"")));
        };
        let mut reply = reply(200, kind, body);
        reply.headers_mut().insert("docker-content-digest", digest(body).parse().unwrap());
        reply.headers_mut().insert("content-length", body.len().into());
        std::future::ready(Ok(reply))
    };
    serve(answer).0
}
