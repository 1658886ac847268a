//! Passes a reply on to the handoff's watchers while it is being written.

use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::CancellationToken;

use crate::{cli::work::Holding, contract::proto::v1::*};

/// Each report is a commit, so the tokens of this long share one.
const GATHERING: Duration = Duration::from_millis(100);

/// Runs until `pieces` is closed. `is_over` ends the gathering early.
pub async fn stream(
    holding: &Holding<'_>,

    mut pieces: UnboundedReceiver<String>,
    is_over: &CancellationToken,
) {
    while let Some(mut text) = pieces.recv().await {
        is_over.run_until_cancelled(tokio::time::sleep(GATHERING)).await;
        text.extend(std::iter::from_fn(|| pieces.try_recv().ok()));
        // The result has the text whole. After a piece that is lost, the others would only mislead.
        if holding.report(ReportProgressRequest { text, ..Default::default() }).await.is_err() {
            return;
        }
    }
}
