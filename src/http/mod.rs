//! The HTTP port.

use std::{pin::Pin, sync::Arc};

use axum::{Router, extract::State, http::StatusCode, routing::get, serve::Listener};
use futures_util::{Stream, StreamExt};
use tokio_util::sync::CancellationToken;

use crate::{
    broker::Broker,
    error::{Error, Result},
    transport::{Connection, Peer},
};

struct Connections(Pin<Box<dyn Stream<Item = Connection> + Send>>);

impl Listener for Connections {
    type Io = Connection;
    type Addr = Peer;

    async fn accept(&mut self) -> (Connection, Peer) {
        let Some(connection) = self.0.next().await else { return std::future::pending().await };
        let peer = connection.peer.clone();
        (connection, peer)
    }

    fn local_addr(&self) -> std::io::Result<Peer> {
        Ok(Peer::default())
    }
}

/// Serves until `stop`, and then until the requests under way have ended.
pub async fn serve(
    broker: Arc<Broker>,
    connections: impl Stream<Item = Connection> + Send + 'static,
    stop: CancellationToken,
) -> Result<()> {
    let routes = Router::new()
        .route("/livez", get("live\n"))
        .route("/readyz", get(readiness))
        .with_state(broker);
    let serving = axum::serve(Connections(Box::pin(connections)), routes)
        .with_graceful_shutdown(stop.cancelled_owned());
    serving.await.map_err(|error| Error::local("the HTTP server failed", error))
}

async fn readiness(State(broker): State<Arc<Broker>>) -> (StatusCode, &'static str) {
    if *broker.readiness().borrow() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}
