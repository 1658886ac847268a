//! Each RPC goes to the broker's method of the same name.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response, Status};

use super::generated::{
    admin_service_server::AdminService, agent_service_server::AgentService,
    handoff_service_server::HandoffService,
};
use crate::{
    contract::{
        error::Error,
        proto::{rpcs::unary_rpcs, v1::*},
    },
    domain::auth::Caller,
    doors::ingress::grpc_errors::status,
    service::Broker,
};

pub struct Binding(pub Arc<Broker>);

fn open<M>(request: Request<M>) -> Result<(Arc<Caller>, M), Status> {
    let (_, mut extensions, message) = request.into_parts();
    let caller =
        extensions.remove().ok_or_else(|| status(Error::internal("a call passed no gate")))?;
    Ok((caller, message))
}

macro_rules! implement {
    (HandoffService: $($rpcs:tt)*) => {
        implement! { HandoffService stream_progress(StreamProgressStream, StreamProgressRequest, StreamProgressResponse) $($rpcs)* }
    };
    (AdminService: $($rpcs:tt)*) => {
        implement! { AdminService export_audit(ExportAuditStream, ExportAuditRequest, ExportAuditResponse) $($rpcs)* }
    };
    ($service:ident $method:ident($stream:ident, $request:ty, $response:ty) $($rpcs:tt)*) => {
        implement! { @ $service {
            type $stream = BoxStream<'static, Result<$response, Status>>;

            async fn $method(&self, request: Request<$request>) -> Result<Response<Self::$stream>, Status> {
                let (caller, request) = open(request)?;
                let stream = self.0.$method(&caller, request).await.map_err(status)?;
                Ok(Response::new(stream.map_err(status).boxed()))
            }
        } $($rpcs)* }
    };
($service:ident: $($rpcs:tt)*) => { implement! { @ $service {} $($rpcs)* } };
    (@ $service:ident { $($streams:tt)* } $($method:ident($rpc:ident, $request:ty, $response:ty) $key:tt $wait:tt;)*) => {
        #[tonic::async_trait]
        impl $service for Binding {
            $($streams)*
            $(async fn $method(&self, request: Request<$request>) -> Result<Response<$response>, Status> {
                let (caller, request) = open(request)?;
                self.0.$method(&caller, request).await.map(Response::new).map_err(status)
            })*
        }
    };
}

unary_rpcs!(HandoffService, implement);
unary_rpcs!(AgentService, implement);
unary_rpcs!(AdminService, implement);
