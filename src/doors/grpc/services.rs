//! Each RPC goes to the services' method of the same name.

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
        proto::{rpcs::for_each_service, v1::*},
    },
    domain::auth::Caller,
    doors::ingress::grpc_errors::status,
    service::{Request as _, Services},
};

pub struct Binding(pub Arc<Services>);

pub fn open<M>(request: Request<M>) -> Result<(Arc<Caller>, M), Status> {
    let (_, mut extensions, message) = request.into_parts();
    let caller =
        extensions.remove().ok_or_else(|| status(Error::internal("a call passed no gate")))?;
    Ok((caller, message))
}

macro_rules! implement {
    ($service:ident:
        unary { $($method:ident($rpc:ident, $request:ty, $response:ty) $key:tt $wait:tt;)* }
        streams { $($streaming:ident($stream:ident, $opening:ty, $item:ty);)* }
    ) => {
        #[tonic::async_trait]
        impl $service for Binding {
            $(async fn $method(&self, request: Request<$request>) -> Result<Response<Box<$response>>, Status> {
                let (caller, request) = open(request)?;
                request.handle(&self.0, &caller).await.map(Box::new).map(Response::new).map_err(status)
            })*

            $(type $stream = BoxStream<'static, Result<$item, Status>>;

            async fn $streaming(&self, request: Request<$opening>) -> Result<Response<Self::$stream>, Status> {
                let (caller, request) = open(request)?;
                let stream = request.handle(&self.0, &caller).await.map_err(status)?;
                Ok(Response::new(stream.map_err(status).boxed()))
            })*
        }
    };
}

for_each_service!(implement);
