//! The gRPC door: translates calls to the services' methods, and its errors to statuses.

pub mod codec;
mod files;
mod gate;
mod health;
mod message;
mod services;

use std::time::Duration;

use futures_util::{Stream, StreamExt};
use tokio_util::sync::CancellationToken;
use tonic::{codec::CompressionEncoding::Gzip, service::Routes, transport::Server};
use tonic_health::pb::health_server::HealthServer;

use self::{
    gate::Gate,
    generated::{
        admin_service_server::AdminServiceServer, agent_service_server::AgentServiceServer,
        file_service_server::FileServiceServer, handoff_service_server::HandoffServiceServer,
    },
    health::Health,
    services::Binding,
};
use crate::{
    contract::{
        error::{Error, Result},
        proto::CONTRACT,
    },
    doors::ingress::{CONNECTION_WINDOW_BYTES, Connection, Door},
    service::MAX_PIECE_BYTES,
};

mod generated {
    include!(concat!(env!("OUT_DIR"), "/server/baton.v1.rs"));
}

/// Its requests only name a file or a symbol.
const MAX_REFLECTION_BYTES: usize = 4 << 10;
/// What the first message of an upload holds besides its bytes.
const MAX_HEADING_BYTES: usize = 4 << 10;
/// Each long poll holds a stream, and a proxy may put many clients on one connection.
const MAX_STREAMS_PER_CONNECTION: u32 = 20_000;

/// Serves until `stop`, and then until the calls under way have ended.
pub async fn serve(
    door: Door,
    other_doors: Routes,
    connections: impl Stream<Item = Connection>,
    max_connection_age: Duration,
    stop: CancellationToken,
) -> Result<()> {
    let services = door.services.clone();
    let health =
        HealthServer::new(Health { readiness: services.health.readiness(), stop: stop.clone() });
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(CONTRACT)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let max_bytes = services.limits.max_message_bytes;
    macro_rules! door {
        ($server:ident) => {
            $server::new(Binding(services.clone()))
                .accept_compressed(Gzip)
                .send_compressed(Gzip)
                .max_decoding_message_size(max_bytes)
        };
    }
    let incoming = connections.map(Ok::<_, std::io::Error>);

    Server::builder()
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        // With no grace period set, tonic sends a GOAWAY and lets the calls under way finish.
        .max_connection_age(max_connection_age)
        .http2_keepalive_interval(Some(Duration::from_secs(30)))
        // Long polls are often canceled, which is no sign of an attack.
        .http2_max_pending_accept_reset_streams(Some(1024))
        .layer(tower::layer::layer_fn(move |inner| Gate { door: door.clone(), inner }))
        .add_routes(other_doors)
        .add_service(health)
        .add_service(
            reflection()
                .build_v1()
                .map_err(Error::internal)?
                .max_decoding_message_size(MAX_REFLECTION_BYTES),
        )
        .add_service(
            reflection()
                .build_v1alpha()
                .map_err(Error::internal)?
                .max_decoding_message_size(MAX_REFLECTION_BYTES),
        )
        .add_service(door!(HandoffServiceServer))
        .add_service(door!(AgentServiceServer))
        .add_service(door!(AdminServiceServer))
        .add_service(
            FileServiceServer::new(Binding(services.clone()))
                .max_decoding_message_size(MAX_PIECE_BYTES + MAX_HEADING_BYTES),
        )
        .serve_with_incoming_shutdown(incoming, stop.cancelled())
        .await
        .map_err(|error| Error::local("the server failed", error))
}
