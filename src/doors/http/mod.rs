//! The HTTP door: JSON packets in, the services' calls, JSON out. `routes` lists what it serves.

mod call;
mod openapi;
mod routes;

mod receiver;
mod sender;

use std::{pin::Pin, time::Instant};

use axum::{
    Router,
    body::HttpBody,
    extract::{MatchedPath, Request, State, connect_info::Connected},
    http::{HeaderValue, StatusCode, header::CONNECTION},
    middleware::{self, Next},
    response::Response,
    serve::{IncomingStream, Listener},
};
use futures_util::{Stream, StreamExt};
use tokio_util::sync::CancellationToken;

use self::openapi::Route;

use crate::{
    contract::error::{Error, Result},
    doors::ingress::{Connection, Door, Peer, http_errors},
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

impl Connected<IncomingStream<'_, Connections>> for Peer {
    fn connect_info(stream: IncomingStream<'_, Connections>) -> Self {
        stream.remote_addr().clone()
    }
}

/// Serves until `stop`, and then until the requests under way have ended.
pub async fn serve(
    door: Door,
    other_doors: Router<Door>,
    connections: impl Stream<Item = Connection> + Send + 'static,
    stop: CancellationToken,
) -> Result<()> {
    let (probes, others): (Vec<_>, Vec<_>) =
        routes::all().into_iter().partition(|route| route.is_probe);
    let mount = |router: Router<Door>, route: Route| router.route(route.path, route.handler);
    let routes = others
        .into_iter()
        .fold(Router::new(), mount)
        .fallback(async || http_errors::no_route(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(async || http_errors::no_route(StatusCode::METHOD_NOT_ALLOWED))
        .merge(other_doors)
        .layer(middleware::from_fn_with_state(door.clone(), check_site))
        .layer(middleware::from_fn_with_state(door.clone(), count));
    // Probes come under any name, and learn nothing.
    let routes = probes.into_iter().fold(routes, mount).with_state(door);
    let service = routes.into_make_service_with_connect_info::<Peer>();
    let serving = axum::serve(Connections(Box::pin(connections)), service)
        .with_graceful_shutdown(stop.cancelled_owned());
    serving.await.map_err(|error| Error::local("the HTTP server failed", error))
}

async fn check_site(State(door): State<Door>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    match door.site.check(&head) {
        Ok(()) => next.run(Request::from_parts(head, body)).await,
        Err(error) => http_errors::response(error, "", None),
    }
}

async fn count(State(door): State<Door>, request: Request, next: Next) -> Response {
    let (route, started) = (request.extensions().get::<MatchedPath>().cloned(), Instant::now());
    let has_body = !request.body().is_end_stream();
    let mut response = next.run(request).await;
    // These can come before the body is read, and then the connection cannot be used again.
    if has_body && [401, 403, 413, 429].contains(&response.status().as_u16()) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    door.services.metrics.call("http", route, response.status().as_str().into(), started.elapsed());
    response
}
