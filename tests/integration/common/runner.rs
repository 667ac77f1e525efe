//! A machine that has a checkout of the plan and a login, and shares nothing else with others.

use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::json;
use tempfile::TempDir;

use super::World;
use super::outcome::Outcome;
use super::proxy::Seen;
use crate::lab::bucket::{Bucket, Server};

pub struct Runner<'a> {
    world: &'a World,
    state: String,
    home: TempDir,
}

impl World {
    /// A new prefix, which this world's proxy leads to.
    pub fn bucket(&self, server: Server) -> Bucket {
        let bucket = Bucket::on(server);
        self.proxy.keep_buckets_at(&bucket.endpoint);
        bucket
    }

    /// It gets the world's plans and scripts as they are now.
    pub fn runner(&self, bucket: &Bucket) -> Runner<'_> {
        let home = TempDir::new().unwrap();
        for file in std::fs::read_dir(self.path("")).unwrap().map(Result::unwrap) {
            if file.path().extension().is_some_and(|kind| kind == "yaml" || kind == "sh") {
                std::fs::copy(file.path(), home.path().join(file.file_name())).unwrap();
            }
        }
        Runner { world: self, state: bucket.url(), home }
    }

    /// Spares a test the wait that follows the death of another machine.
    pub fn expire_lease(&self) {
        if self.find("leases/eks-migrate").is_some() {
            self.edit(
                "leases/eks-migrate",
                &json!({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}),
            );
        }
    }
}

impl Runner<'_> {
    pub fn path(&self, file: &str) -> PathBuf {
        self.home.path().join(file)
    }

    pub fn command(&self, args: &str) -> Command {
        let mut command = self.world.migrate_command(args);
        command.current_dir(self.path("")).env("HOME", self.path("")).env("CI", "true");
        command.env("MIGRATE_STATE", &self.state);
        command
    }

    pub fn start(&self, args: &str) -> Child {
        let child = self.command(args).spawn().unwrap();
        self.world.proxy.aim_at(child.id());
        child
    }

    pub fn migrate(&self, args: &str) -> Outcome {
        self.world.finish(self.start(args))
    }

    pub fn apply(&self) -> Outcome {
        self.migrate("apply plan.yaml --yes")
    }

    pub fn rollback(&self) -> Outcome {
        self.migrate("rollback plan.yaml --yes")
    }
}

impl Seen {
    pub fn is_for_bucket(&self) -> bool {
        self.aws.as_ref().is_some_and(|call| call.service == "s3")
    }

    pub fn puts(&self, path: &str) -> bool {
        self.is_for_bucket() && self.method == "PUT" && self.url.contains(path)
    }
}

/// All that a thief of the bucket would read.
pub fn unpacked(bucket: &Bucket) -> String {
    let read = |name: &String| {
        let bytes = bucket.get(name);
        if !name.contains("journal/") {
            return String::from_utf8(bytes).unwrap();
        }
        let (mut text, start) = (String::new(), bytes.iter().position(|it| *it == b'\n').unwrap());
        flate2::read::GzDecoder::new(&bytes[start + 1..]).read_to_string(&mut text).unwrap();
        text
    };
    bucket.names("").iter().map(read).collect()
}

/// Makes a test of `body` for each server.
macro_rules! on_both_servers {
    ($(fn $name:ident($server:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn run($server: crate::lab::bucket::Server) $body

            #[test]
            fn moto() {
                run(crate::lab::bucket::Server::Moto);
            }

            #[test]
            fn seaweed() {
                run(crate::lab::bucket::Server::Seaweed);
            }
        }
    )*};
}
pub(crate) use on_both_servers;
