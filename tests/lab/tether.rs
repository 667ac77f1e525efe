//! A process group and a folder that go away with this process, however it ends.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

pub struct Tether {
    pub folder: PathBuf,
    children: Vec<Child>,
    watchdog: Child,
}

impl Tether {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("migrate-lab-").tempdir().unwrap().keep();
        // The leader only holds the group's id. The watchdog is outside, so it survives to clean up.
        let leader = Command::new("sleep")
            .arg("2147483647")
            .process_group(0)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let watchdog = Command::new("sh")
            .args(["-c", r#"read -r _; kill -s KILL -- "-$1"; sleep 0.2; rm -rf -- "$2""#, "sh"])
            .arg(leader.id().to_string())
            .arg(&folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        Self { folder, children: vec![leader], watchdog }
    }

    pub fn spawn(&mut self, program: &Path, flags: &str) {
        self.spawn_with(program, flags, &[]);
    }

    pub fn spawn_with(&mut self, program: &Path, flags: &str, env: &[(&str, String)]) {
        let log = File::create(self.log(&program.file_name().unwrap().to_string_lossy())).unwrap();
        let child = Command::new(program)
            .args(flags.split_whitespace())
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .envs(env.iter().cloned())
            .current_dir(&self.folder)
            .process_group(self.children[0].id().try_into().unwrap())
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        self.children.push(child.unwrap());
    }

    /// Kills the one program that was started with this process id.
    pub fn kill(&mut self, id: u32) {
        for mut child in self.children.extract_if(.., |child| child.id() == id) {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }

    /// The process id of the program that was started last.
    pub fn newest(&self) -> u32 {
        self.children.last().unwrap().id()
    }

    pub fn log(&self, program: &str) -> PathBuf {
        self.folder.join(format!("{program}.log"))
    }

    pub fn has_lost_a_process(&mut self) -> bool {
        self.children.iter_mut().any(|child| child.try_wait().unwrap().is_some())
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        // Waiting closes the watchdog's stdin first, which is its signal.
        for child in [&mut self.watchdog].into_iter().chain(&mut self.children) {
            child.wait().ok();
        }
    }
}
