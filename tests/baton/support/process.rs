//! The real binary.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    sync::watch,
};

use super::*;

const BINARY: &str = env!("CARGO_BIN_EXE_baton");

#[derive(Clone)]
pub struct Cli {
    pub data: PathBuf,
    pub url: String,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    /// The stdout of a command that succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.out.trim_end().to_owned()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts that it failed with nothing on stdout, and one line that holds `text` on stderr.
    #[track_caller]
    pub fn fails_with(self, text: &str) {
        assert_eq!(
            (self.code, self.out.as_str(), self.err.lines().count()),
            (Some(1), "", 1),
            "{self:?}"
        );
        assert!(self.err.contains(text), "{self:?} lacks {text:?}");
    }
}

impl Cli {
    pub fn new(data: &Path, url: &str) -> Self {
        Self { data: data.to_owned(), url: url.to_owned() }
    }

    /// A program that finds `baton` on its PATH, and none of the developer's settings.
    pub fn program(&self, program: &str) -> Command {
        let path = format!(
            "{}:{}",
            Path::new(BINARY).parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let mut command = Command::new(program);
        command.env_clear().env("PATH", path).env("HOME", &self.data).env("BATON_ADDR", &self.url);
        command.env("BATON_DATA", &self.data).current_dir(root()).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(BINARY);
        command.args(arguments);
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Ran {
        self.feed(arguments, b"").await
    }

    pub async fn feed(&self, arguments: &[&str], input: &[u8]) -> Ran {
        finish(&mut self.command(arguments), input).await
    }

    pub fn spawn(&self, arguments: &[&str]) -> Running {
        Running::start(&mut self.command(arguments))
    }

    /// Runs `baton serve` at this address, and waits until it serves.
    pub async fn serve(&self, flags: &[&str]) -> Running {
        let listen = ["serve", "--listen", self.url.trim_start_matches("http://")];
        let mut server = self.spawn(&[&listen, flags].concat());
        server.says("serving").await;
        server
    }

    pub fn admin(&self) -> Client {
        Client::new(&self.url, &std::fs::read_to_string(self.data.join("admin.token")).unwrap())
            .unwrap()
    }
}

pub async fn finish(command: &mut Command, input: &[u8]) -> Ran {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let feed = async move { stdin.write_all(input).await };
    let output = soon(async { tokio::join!(child.wait_with_output(), feed).0 }).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
}

/// A process that is killed when this is dropped.
pub struct Running {
    child: Child,
    stderr: watch::Receiver<String>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let (log, stderr) = watch::channel(String::new());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                log.send_modify(|log| *log += &format!("{line}\n"));
            }
        });
        Self { child, stderr }
    }

    /// Waits until its stderr holds `text`.
    pub async fn says(&mut self, text: &str) {
        let found = soon(self.stderr.wait_for(|log| log.contains(text))).await.is_ok();
        assert!(found, "it ended without saying {text:?}:\n{}", self.log());
    }

    pub fn log(&self) -> String {
        self.stderr.borrow().clone()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        soon(self.child.wait()).await.unwrap().code()
    }

    pub async fn end(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.exit_code().await
    }
}
