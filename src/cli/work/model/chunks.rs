//! Passes a reply on to the handoff's watchers while it is being written.

use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::CancellationToken;

use crate::{cli::work::Holding, contract::proto::v1::*};

/// Each chunk is a commit, so the tokens of this long share one.
const GATHERING: Duration = Duration::from_millis(100);

/// Runs until `pieces` is closed. `is_over` ends the gathering early.
pub async fn stream(
    holding: &Holding<'_>,
    id: &str,
    mut pieces: UnboundedReceiver<String>,
    is_over: &CancellationToken,
) {
    while let Some(mut text) = pieces.recv().await {
        is_over.run_until_cancelled(tokio::time::sleep(GATHERING)).await;
        text.extend(std::iter::from_fn(|| pieces.try_recv().ok()));
        let is_last = is_over.is_cancelled() && pieces.is_empty();
        let artifact =
            Artifact { id: id.to_owned(), parts: vec![Part::text(text)], ..Artifact::default() };
        let chunk = Some(ArtifactChunk { artifact: Some(artifact), is_last });
        // The result has the text whole. After a chunk that is lost, the others would only mislead.
        if holding.report(ReportProgressRequest { chunk, ..Default::default() }).await.is_err()
            || is_last
        {
            return;
        }
    }
}
