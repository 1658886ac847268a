//! The standard health service, which follows the replica's readiness.

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus, health_server,
};

/// It is serving for as long as the process can answer, whatever the database does.
const LIVENESS: &str = "liveness";
/// These follow readiness. The empty name stands for the whole server.
const SERVICES: [&str; 6] = [
    "",
    "readiness",
    "baton.v1.HandoffService",
    "baton.v1.AgentService",
    "baton.v1.AdminService",
    "lf.a2a.v1.A2AService",
];

pub struct Health {
    pub readiness: watch::Receiver<bool>,
    /// Ends the streams that watch, which would otherwise hold up the drain.
    pub stop: CancellationToken,
}

fn status_of(service: &str, is_ready: bool) -> ServingStatus {
    match service {
        LIVENESS => ServingStatus::Serving,
        _ if !SERVICES.contains(&service) => ServingStatus::ServiceUnknown,
        _ if is_ready => ServingStatus::Serving,
        _ => ServingStatus::NotServing,
    }
}

#[tonic::async_trait]
impl health_server::Health for Health {
    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match status_of(&request.get_ref().service, *self.readiness.borrow()) {
            ServingStatus::ServiceUnknown => Err(Status::not_found("there is no such service")),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let start = (request.into_inner().service, self.readiness.clone(), self.stop.clone(), None);
        let changes = stream::unfold(start, async |(service, mut readiness, stop, told)| {
            let status = tokio::select! {
                biased;
                is_ready = readiness.wait_for(|is_ready| Some(status_of(&service, *is_ready)) != told) => status_of(&service, *is_ready.ok()?),
                () = stop.cancelled() => return None,
            };
            Some((
                Ok(HealthCheckResponse { status: status.into() }),
                (service, readiness, stop, Some(status)),
            ))
        });
        Ok(Response::new(changes.boxed()))
    }
}
