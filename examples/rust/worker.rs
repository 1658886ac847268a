//! Counts the errors in a log.

use baton::{Client, Job, Worker};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Log {
    lines: Vec<String>,
}

#[derive(Serialize)]
struct Count {
    errors: usize,
}

#[tokio::main]
async fn main() -> Result<(), baton::Error> {
    let analyst = |log: Log, job: Job| async move {
        job.progress(&format!("reading {} lines", log.lines.len()), None).await?;
        Ok(Count { errors: log.lines.iter().filter(|line| line.contains("ERROR")).count() })
    };
    Worker::new(Client::from_env()?, analyst).concurrency(4).run().await
}
