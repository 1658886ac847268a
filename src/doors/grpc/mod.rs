//! The gRPC door: translates calls to the services' methods, and its errors to statuses.

pub mod codec;
mod gate;
mod services;

use std::time::Duration;

use futures_util::{Stream, StreamExt};
use tokio_util::sync::CancellationToken;
use tonic::{codec::CompressionEncoding::Gzip, service::Routes, transport::Server};
use tonic_health::{ServingStatus, server::HealthReporter};

use self::{
    gate::Gate,
    generated::{
        admin_service_server::{self, AdminServiceServer},
        agent_service_server::{self, AgentServiceServer},
        handoff_service_server::{self, HandoffServiceServer},
    },
    services::Binding,
};
use crate::{
    contract::{
        error::{Error, Result},
        proto::CONTRACT,
    },
    doors::ingress::{Connection, Door},
    service::Services,
};

mod generated {
    include!(concat!(env!("OUT_DIR"), "/server/baton.v1.rs"));
}

/// It is serving for as long as the process can answer, whatever the database does.
const LIVENESS: &str = "liveness";
/// These follow readiness. The empty name stands for the whole server.
const SERVICES: [&str; 5] = [
    "",
    "readiness",
    handoff_service_server::SERVICE_NAME,
    agent_service_server::SERVICE_NAME,
    admin_service_server::SERVICE_NAME,
];

/// Each long poll holds a stream, and a proxy may put many clients on one connection.
const MAX_STREAMS_PER_CONNECTION: u32 = 20_000;

/// Serves until `stop`, and then until the calls under way have ended.
pub async fn serve(
    Door { services, trust, .. }: Door,
    other_doors: Routes,
    connections: impl Stream<Item = Connection>,
    max_connection_age: Duration,
    stop: CancellationToken,
) -> Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status(LIVENESS, ServingStatus::Serving).await;
    report(&reporter, true).await;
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
    let gated = services.clone();
    Server::builder()
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        // With no grace period set, tonic sends a GOAWAY and lets the calls under way finish.
        .max_connection_age(max_connection_age)
        .http2_keepalive_interval(Some(Duration::from_secs(30)))
        // Long polls are often canceled, which is no sign of an attack.
        .http2_max_pending_accept_reset_streams(Some(1024))
        .layer(tower::layer::layer_fn(move |inner| Gate {
            services: gated.clone(),
            trust: trust.clone(),
            inner,
        }))
        .add_routes(other_doors)
        .add_service(health)
        .add_service(reflection().build_v1().map_err(Error::internal)?)
        .add_service(reflection().build_v1alpha().map_err(Error::internal)?)
        .add_service(door!(HandoffServiceServer))
        .add_service(door!(AgentServiceServer))
        .add_service(door!(AdminServiceServer))
        .serve_with_incoming_shutdown(incoming, follow_health(&services, reporter, &stop))
        .await
        .map_err(|error| Error::local("the server failed", error))
}

/// Keeps the health service in step with the services until `stop`.
async fn follow_health(
    services: &Services,
    mut reporter: HealthReporter,
    stop: &CancellationToken,
) {
    let mut health = services.health.readiness();
    while let Some(Ok(())) = stop.run_until_cancelled(health.changed()).await {
        let is_healthy = *health.borrow_and_update();
        report(&reporter, is_healthy).await;
    }
    report(&reporter, false).await;
    // This ends the streams that watch health, which would otherwise hold up the drain.
    for service in SERVICES.into_iter().chain([LIVENESS]) {
        reporter.clear_service_status(service).await;
    }
}

async fn report(reporter: &HealthReporter, is_healthy: bool) {
    let status = if is_healthy { ServingStatus::Serving } else { ServingStatus::NotServing };
    for service in SERVICES {
        reporter.set_service_status(service, status).await;
    }
}
