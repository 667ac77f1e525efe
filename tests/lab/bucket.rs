//! Buckets on two servers that others wrote: moto, and SeaweedFS, which also checks signatures.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::{BehaviorVersion, Credentials, Region};
use serde_json::json;

use super::aws::{ACCESS_KEY, moto};
use super::tether::Tether;
use super::{RUNTIME, THRIFT, eventually, free_ports, tool};

/// Each server has one bucket of this name, and each user of it a prefix.
pub const NAME: &str = "team-state";

#[derive(Clone, Copy, Debug)]
pub enum Server {
    Moto,
    Seaweed,
}

#[derive(Clone)]
pub struct Bucket {
    pub endpoint: String,
    client: aws_sdk_s3::Client,
    prefix: String,
}

static MOTO: LazyLock<Bucket> = LazyLock::new(|| {
    let bucket = Bucket::at(moto::address());
    bucket.create().unwrap();
    bucket
});

static SEAWEED: LazyLock<(Bucket, Tether)> = LazyLock::new(|| {
    // Another process can take a port between its choice and its use.
    std::iter::repeat_with(start_seaweed).take(3).flatten().next().expect("SeaweedFS did not start")
});

fn start_seaweed() -> Option<(Bucket, Tether)> {
    let mut process = Tether::new();
    let login = json!({"accessKey": ACCESS_KEY[0], "secretKey": ACCESS_KEY[1]});
    let users = json!({"identities": [{"name": "lab", "credentials": [login], "actions": ["Admin", "Read", "Write", "List"]}]});
    std::fs::write(process.folder.join("users.json"), users.to_string()).unwrap();
    let ports = free_ports::<8>();
    let services = ["s3", "master", "volume", "filer"].iter().zip(ports.chunks(2));
    let listeners = services
        .map(|(name, ports)| format!(" -{name}.port={} -{name}.port.grpc={}", ports[0], ports[1]));
    let flags = "server -ip=127.0.0.1 -dir=. -s3 -s3.config=users.json -s3.port.iceberg=0 -master.telemetry=false
        -master.volumeSizeLimitMB=256 -volume.max=64 -volume.minFreeSpace=16MiB -master.electionTimeout=1s
        -filer.localSocket=filer.sock -s3.localSocket=s3.sock";
    let mut env = Vec::from(THRIFT.map(|(name, value)| (name, value.to_owned())));
    env.push(("TMPDIR", process.folder.display().to_string()));
    process.spawn_with(
        &tool("pipeline", "weed"),
        &(flags.to_owned() + &String::from_iter(listeners)),
        &env,
    );
    let bucket = Bucket::at(format!("http://127.0.0.1:{}", ports[0]));
    let is_up = eventually(|| {
        if process.has_lost_a_process() {
            return Ok(false);
        }
        bucket.create().ok();
        bucket.try_put("ready", &[0; 4096])?;
        // Until the bucket has all its volumes, puts that come together can stall for many seconds.
        let log = std::fs::read_to_string(process.log("weed")).unwrap();
        log.contains("add volume 7").then_some(true).ok_or(log)
    });
    is_up.then_some((bucket, process))
}

impl Bucket {
    /// A new prefix.
    pub fn on(server: Server) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let whole = match server {
            Server::Moto => &MOTO,
            Server::Seaweed => &SEAWEED.0,
        };
        Self { prefix: format!("p{:04}/", COUNT.fetch_add(1, Ordering::SeqCst)), ..whole.clone() }
    }

    fn at(endpoint: String) -> Self {
        let config = aws_sdk_s3::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .endpoint_url(&endpoint)
            .region(Region::from_static("us-east-1"))
            .retry_config(RetryConfig::disabled())
            .credentials_provider(Credentials::new(
                ACCESS_KEY[0],
                ACCESS_KEY[1],
                None,
                None,
                "lab",
            ));
        Self {
            endpoint,
            client: aws_sdk_s3::Client::from_conf(config.build()),
            prefix: String::new(),
        }
    }

    fn create(&self) -> Result<(), String> {
        let created = RUNTIME.block_on(self.client.create_bucket().bucket(NAME).send());
        created.map(drop).map_err(|cause| format!("{cause:?}"))
    }

    pub fn url(&self) -> String {
        format!("s3://{NAME}/{}", self.prefix.trim_end_matches('/'))
    }

    /// Without the prefix, and sorted.
    pub fn names(&self, start: &str) -> Vec<String> {
        let request =
            self.client.list_objects_v2().bucket(NAME).prefix(self.prefix.clone() + start);
        let listed = RUNTIME.block_on(request.send()).unwrap();
        let keys = listed.contents().iter().filter_map(|it| it.key()?.strip_prefix(&self.prefix));
        keys.filter(|key| !key.ends_with('/')).map(str::to_owned).collect()
    }

    pub fn get(&self, name: &str) -> Vec<u8> {
        let request = self.client.get_object().bucket(NAME).key(self.prefix.clone() + name);
        RUNTIME.block_on(async {
            request.send().await.unwrap().body.collect().await.unwrap().to_vec()
        })
    }

    pub fn put(&self, name: &str, bytes: &[u8]) {
        self.try_put(name, bytes).unwrap();
    }

    fn try_put(&self, name: &str, bytes: &[u8]) -> Result<(), String> {
        let request = self.client.put_object().bucket(NAME).key(self.prefix.clone() + name);
        let put = RUNTIME.block_on(request.body(bytes.to_vec().into()).send());
        put.map(drop).map_err(|cause| format!("{cause:?}"))
    }

    pub fn delete(&self, name: &str) {
        let request = self.client.delete_object().bucket(NAME).key(self.prefix.clone() + name);
        RUNTIME.block_on(request.send()).unwrap();
    }
}
