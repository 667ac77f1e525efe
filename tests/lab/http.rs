//! Small HTTP servers on loopback.

use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::RUNTIME;

pub fn reply(status: u16, content_type: &str, body: &[u8]) -> http::Response<Body> {
    http::Response::builder()
        .status(status)
        .header("content-type", content_type)
        .body(body.to_vec().into())
        .unwrap()
}

/// An HTTP server on loopback. An `Err` from `handle` closes the connection.
pub fn serve<F, B>(
    handle: impl Fn(http::Request<Incoming>) -> F + Clone + Send + 'static,
) -> (String, JoinHandle<()>)
where
    F: Future<Output = Result<http::Response<B>, String>> + Send + 'static,
    B: hyper::body::Body<Data: Send, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let accept = async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let service = hyper::service::service_fn(handle.clone());
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service),
            );
        }
    };
    (url, RUNTIME.spawn(accept))
}
