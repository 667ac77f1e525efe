//! The one moto server, started when it is first needed.

use std::net::{TcpListener, TcpStream};
use std::sync::LazyLock;

use super::{ACCOUNT, Call, Reply};
use crate::lab::tether::Tether;
use crate::lab::{RUNTIME, eventually, tool};

struct Moto {
    address: String,
    client: kube::Client,
    _process: Tether,
}

static MOTO: LazyLock<Moto> = LazyLock::new(|| {
    // Another process can take the port between its choice and its use.
    std::iter::repeat_with(start).take(3).flatten().next().expect("moto did not start")
});

fn start() -> Option<Moto> {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut process = Tether::new();
    let program = tool("venv", "moto_server");
    let settings = "MOTO_EC2_LOAD_DEFAULT_AMIS=false AWS_EC2_METADATA_DISABLED=true";
    process.spawn(
        "env".as_ref(),
        &format!("{settings} {} -H 127.0.0.1 -p {}", program.display(), address.port()),
    );
    let is_up = eventually(|| match TcpStream::connect(address) {
        _ if process.has_lost_a_process() => Ok(false),
        connected => connected.map(|_| true).map_err(|cause| format!("moto: {cause}")),
    });
    let mut config = kube::Config::new(format!("http://{address}").parse().unwrap());
    (config.default_retry, config.disable_compression, config.proxy_url) = (false, true, None);
    let client = RUNTIME.block_on(async { kube::Client::try_from(config).unwrap() });
    is_up.then_some(Moto { address: format!("http://{address}"), client, _process: process })
}

pub fn address() -> String {
    MOTO.address.clone()
}

pub(super) fn pass(account: &str, call: &Call) -> Reply {
    let (mut head, client) = (call.head.clone(), &MOTO.client);
    head.headers.remove("host");
    head.headers.remove("content-length");
    head.headers.insert("x-moto-account-id", account.parse().unwrap());
    let request =
        http::Request::from_parts(head, call.body.replace(ACCOUNT, account).into_bytes().into());
    RUNTIME.block_on(async {
        let Ok(reply) = client.send(request).await else {
            return call.refuse(503, "ServiceUnavailable", "moto did not answer");
        };
        let (head, body) = reply.into_parts();
        let body = body.collect_bytes().await.unwrap_or_default();
        let content_type = head.headers.get("content-type").and_then(|kind| kind.to_str().ok());
        Reply {
            status: head.status.as_u16(),
            content_type: content_type.unwrap_or("text/xml").to_owned(),
            body: String::from_utf8_lossy(&body).replace(account, ACCOUNT),
        }
    })
}
