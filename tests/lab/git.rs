//! A Git repository on loopback, served by Git's own HTTP program.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use kube::client::Body;
use tempfile::TempDir;

use super::http::{reply, serve};

#[derive(Clone)]
pub struct Repository {
    pub url: String,
    root: Arc<TempDir>,
    requests: Arc<AtomicUsize>,
}

/// Git, with none of this machine's settings.
pub fn git(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .current_dir(folder);
    git.args(["-c", "user.name=lab", "-c", "user.email=lab@example.test"]);
    git
}

impl Repository {
    /// With one commit on the branch `main`.
    pub fn serve() -> Self {
        let root = Arc::new(TempDir::new().unwrap());
        let served = root.path().to_owned();
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = requests.clone();
        let (address, _) = serve(move |request| {
            counter.fetch_add(1, Ordering::Relaxed);
            answer(served.clone(), request)
        });
        let repository = Self { url: format!("{address}/fleet.git"), root, requests };
        std::fs::create_dir(repository.path("")).unwrap();
        repository.run(&["init", "--initial-branch=main"]);
        repository.run(&["config", "uploadpack.allowFilter", "true"]);
        repository.run(&["config", "uploadpack.allowAnySHA1InWant", "true"]);
        repository.commit("README.md", "The fleet.");
        repository
    }

    /// How many requests it has answered.
    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }

    fn path(&self, file: &str) -> PathBuf {
        self.root.path().join("fleet.git").join(file)
    }

    pub fn run(&self, args: &[&str]) {
        let output = git(&self.path("")).args(args).output().expect("the lab needs `git`");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.path(file)).unwrap()
    }

    pub fn commit(&self, file: &str, text: &str) {
        std::fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        std::fs::write(self.path(file), text).unwrap();
        self.commit_all();
    }

    /// Commits the files of a local folder under `path`.
    pub fn commit_folder(&self, local: &Path, path: &str) {
        std::fs::create_dir_all(self.path(path)).unwrap();
        for file in std::fs::read_dir(local).unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), self.path(path).join(file.file_name())).unwrap();
        }
        self.commit_all();
    }

    fn commit_all(&self) {
        self.run(&["add", "--all"]);
        self.run(&["commit", "--allow-empty", "--message=Change"]);
    }
}

async fn answer(
    root: PathBuf,
    request: http::Request<Incoming>,
) -> Result<http::Response<Body>, String> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(|cause| cause.to_string())?.to_bytes();
    let run = move || {
        let header = |name| head.headers.get(name).map_or("", |it| it.to_str().unwrap());
        let mut backend = git(&root);
        backend.arg("http-backend").env("GIT_PROJECT_ROOT", &root).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("PATH_INFO", head.uri.path()),
            ("QUERY_STRING", head.uri.query().unwrap_or_default()),
            ("REQUEST_METHOD", head.method.as_str()),
            ("CONTENT_TYPE", header("content-type")),
            ("HTTP_CONTENT_ENCODING", header("content-encoding")),
            ("GIT_PROTOCOL", header("git-protocol")),
        ]);
        let mut child =
            backend.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        child.stdin.take().unwrap().write_all(&body)?;
        child.wait_with_output()
    };
    let output = tokio::task::spawn_blocking(run).await.map_err(|cause| cause.to_string())?;
    let output = output.map_err(|cause| cause.to_string())?.stdout;
    let end = output.windows(4).position(|it| it == b"\r\n\r\n").ok_or("no headers")?;
    let headers = String::from_utf8_lossy(&output[..end]);
    let header = |name| headers.lines().find_map(|line| line.strip_prefix(name));
    let status = header("Status: ").map_or(200, |it| it[..3].parse().unwrap());
    Ok(reply(status, header("Content-Type: ").unwrap_or("text/plain"), &output[end + 4..]))
}
