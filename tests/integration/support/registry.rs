//! Serves one packaged chart on loopback, both as a chart repository and as an OCI registry.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::proxy::{reply, serve};

/// The address, as `http://host:port`. The chart is `beacon` 1.0.0, under `charts/` for OCI.
pub fn publish(archive: Vec<u8>) -> String {
    let digest = |bytes: &[u8]| format!("sha256:{}", hex::encode(Sha256::digest(bytes)));
    let metadata = json!({"apiVersion": "v2", "name": "beacon", "version": "1.0.0", "urls": ["beacon-1.0.0.tgz"]});
    let index =
        json!({"apiVersion": "v1", "entries": {"beacon": [metadata]}}).to_string().into_bytes();
    let config = metadata.to_string().into_bytes();
    let blob = |kind: &str, bytes: &[u8]| json!({"mediaType": kind, "digest": digest(bytes), "size": bytes.len()});
    let manifest_type = "application/vnd.oci.image.manifest.v1+json";
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": manifest_type,
        "config": blob("application/vnd.cncf.helm.config.v1+json", &config),
        "layers": [blob("application/vnd.cncf.helm.chart.content.v1.tar+gzip", &archive)],
    });
    let manifest = manifest.to_string().into_bytes();
    let (bytes, repository) = ("application/octet-stream", "/v2/charts/beacon");
    let files = [
        ("/index.yaml".to_owned(), bytes, index),
        ("/beacon-1.0.0.tgz".to_owned(), bytes, archive.clone()),
        (format!("{repository}/manifests/1.0.0"), manifest_type, manifest.clone()),
        (format!("{repository}/manifests/{}", digest(&manifest)), manifest_type, manifest),
        (format!("{repository}/blobs/{}", digest(&config)), bytes, config),
        (format!("{repository}/blobs/{}", digest(&archive)), bytes, archive),
    ];
    let answer = move |request: http::Request<_>| {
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
