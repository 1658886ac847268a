//! Runs a command in a process group of its own, so that stopping it stops all that it started.

use std::{
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use futures_util::future::maybe_done;
use nix::{
    errno::Errno,
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
    time::timeout,
};

use super::{
    reporter::Reporter,
    stderr::{LastLines, relay},
};
use crate::{
    cli::Exit,
    contract::{
        error::{Error, Result},
        proto::v1::TaskFailure,
        text::decode,
    },
};

/// More than a server takes, whatever its limit on results.
const MAX_OUTPUT_BYTES: u64 = 32 << 20;

pub enum Ending<I> {
    Exited(Exited),
    Interrupted(I),
}

pub struct Exited {
    /// Empty if it is no text that could be taken.
    pub output: String,
    pub failure: Option<TaskFailure>,
}

struct Group(Option<Pid>);

impl Group {
    fn signal(&self, signal: Signal) {
        // It fails only when the group has no members left.
        _ = self.0.map(|group| killpg(group, signal));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}

pub async fn run<I>(
    mut command: Command,
    input: String,
    reporter: &Reporter,
    interruption: impl Future<Output = I>,
    grace: Duration,
) -> Result<Ending<I>> {
    let program = command.as_std().get_program().to_owned();
    let cannot_run = |error| cannot(&format!("run {program:?}"), &error);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().map_err(cannot_run)?;
    let group = Group(child.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw));
    let (Some(mut stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(Error::internal("the command has no pipes"));
    };
    // A command need not read its input.
    let _feeding = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        stdin.write_all(input.as_bytes()).await
    }));

    let (mut output, mut last_lines) = (Vec::new(), LastLines::default());
    let status = {
        let reading = async {
            tokio::join!(collect(stdout, &mut output), relay(stderr, reporter, &mut last_lines));
        };
        let mut reading = pin!(maybe_done(reading));
        let finishing = async {
            let status = tokio::select! {
                status = child.wait() => status,
                () = &mut reading => child.wait().await,
            };
            // What the command left running may still be writing its output, or may never close it.
            if timeout(grace, &mut reading).await.is_err() {
                reporter.report("what the command left running is killed after --grace, and its output ends here".into()).await;
            }
            status
        };
        let ended = tokio::select! {
            status = finishing => Ok(status),
            why = interruption => Err(why),
        };
        match ended {
            Ok(status) => status.map_err(cannot_run)?,
            Err(why) => {
                group.signal(Signal::SIGTERM);
                // The pipes close when the last process in the group has ended.
                _ = timeout(grace, async { tokio::join!(child.wait(), reading) }).await;
                return Ok(Ending::Interrupted(why));
            }
        }
    };
    Ok(Ending::Exited(judge(status, &output, last_lines)))
}

/// An error with a time to retry, if this machine is only short of something for now.
pub fn cannot(doing: &str, error: &std::io::Error) -> Error {
    let shortages = [Errno::EMFILE, Errno::ENFILE, Errno::EAGAIN, Errno::ENOMEM];
    let failure = Error::local(format!("cannot {doing}"), error);
    match error.raw_os_error().is_some_and(|code| shortages.contains(&Errno::from_raw(code))) {
        true => failure.with_retry_after(Duration::from_secs(1)),
        false => failure,
    }
}

/// Dropping the pipe at the limit stops a command that writes without end.
async fn collect(stdout: impl AsyncRead + Unpin, output: &mut Vec<u8>) {
    let mut stdout = stdout.take(MAX_OUTPUT_BYTES + 1);
    while stdout.read_buf(output).await.is_ok_and(|count| count > 0) {}
}

fn judge(status: ExitStatus, output: &[u8], last_lines: LastLines) -> Exited {
    let failed = |code: &str, message, retryable| {
        Some(TaskFailure { code: code.into(), message, retryable })
    };
    let not_taken =
        |cause| failed("result_not_taken", format!("the command's output {cause}"), Some(false));
    if output.len() as u64 > MAX_OUTPUT_BYTES {
        return Exited {
            output: String::new(),
            failure: not_taken("is far past the limit max_result_bytes"),
        };
    }
    let text = decode(output);
    let failure = if status.success() {
        not_taken("is not UTF-8 text").filter(|_| text.is_none())
    } else {
        let lines = std::iter::once(format!("the command ended with {status}"))
            .chain(last_lines.into_lines());
        let retryable = (status.code() == Some(Exit::NOT_RETRYABLE.into())).then_some(false);
        failed("command_failed", lines.collect::<Vec<_>>().join("\n"), retryable)
    };
    Exited { output: text.unwrap_or_default(), failure }
}
