//! A method for each unary RPC.

use std::time::{Duration, Instant};

use prost::Message;
use tonic::{Status, client::Grpc, codegen::http::uri::PathAndQuery};
use tonic_prost::ProstCodec;

use super::{Client, failure, retry::Retries};
use crate::contract::{
    error::Result,
    proto::{rpcs::for_each_service, v1::*},
};

/// A call that takes this much longer than its wait is taken for lost, and made again.
pub(super) const SILENCE: Duration = Duration::from_secs(30);

/// A call that was open for this long, and then cut by something other than Baton, met an idle timeout.
pub(super) const IDLE: Duration = Duration::from_millis(500);

/// Finds a request's wait, if it has one.
type Wait<Request> = Option<fn(&mut Request) -> &mut Option<prost_types::Duration>>;

macro_rules! methods {
    ($service:ident: unary { $($method:ident($rpc:ident, $request:ty, $response:ty) [$(key $key:ident)?] [$(wait $wait:ident)?];)* } streams $streams:tt) => {
        impl Client {$(
            #[doc = concat!("Calls `", stringify!($service), ".", stringify!($rpc), "`.")]
            pub async fn $method(&self, request: $request) -> Result<$response> {
                $(
                    let mut request = request;
                    if request.$key.is_empty() {
                        request.$key = uuid::Uuid::now_v7().to_string();
                    }
                )?
                let wait: Wait<$request> = None$(.or(Some((|request| &mut request.$wait) as fn(&mut $request) -> &mut _)))?;
                // Boxed, since a caller's future would otherwise hold several copies of large messages.
                Box::pin(self.call(concat!("/baton.v1.", stringify!($service), "/", stringify!($rpc)), request, wait)).await
            }
        )*}
    };
}

for_each_service!(methods);

impl Client {
    async fn call<Request, Response>(
        &self,
        path: &'static str,
        mut request: Request,
        wait: Wait<Request>,
    ) -> Result<Response>
    where
        Request: Message + Clone + 'static,
        Response: Message + Default + 'static,
    {
        let asked = wait
            .and_then(|wait| Duration::try_from((*wait(&mut request))?).ok())
            .unwrap_or_default();
        let (started, mut retries) = (Instant::now(), Retries::new(self));
        loop {
            let (attempted, timeout) = (Instant::now(), asked.saturating_add(SILENCE));
            let attempt = async {
                let mut grpc = self.grpc().await?;
                grpc.unary(
                    self.request(request.clone()),
                    PathAndQuery::from_static(path),
                    ProstCodec::default(),
                )
                .await
            };
            match within(timeout, attempt).await {
                Ok(response) => {
                    retries.succeeded();
                    return Ok(response.into_inner());
                }
                Err(status)
                    if started.elapsed() < asked
                        && attempted.elapsed() >= IDLE
                        && failure::from_server(&status).is_none() => {}
                Err(status) => retries.pause_after(&status).await?,
            }
            if let Some(wait) = wait.filter(|_| !asked.is_zero()) {
                *wait(&mut request) = asked.saturating_sub(started.elapsed()).try_into().ok();
            }
        }
    }

    pub(super) async fn grpc(&self) -> Result<Grpc<tonic::transport::Channel>, Status> {
        // The server bounds its responses, by a limit that its operator may raise.
        let mut grpc = Grpc::new(self.channel()).max_decoding_message_size(usize::MAX);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(grpc)
    }
}

pub(super) async fn within<T>(
    timeout: Duration,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    tokio::time::timeout(timeout, call)
        .await
        .unwrap_or_else(|_| Err(Status::unavailable("it gave no answer")))
}
