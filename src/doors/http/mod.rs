//! The HTTP door: JSON packets in, the services' calls, JSON out. `routes` lists what it serves.

mod call;
mod files;
mod openapi;
mod routes;
mod streams;
mod watchers;

mod receiver;
mod sender;

use std::time::Instant;

use axum::{
    Router,
    body::HttpBody,
    extract::{MatchedPath, Request, State},
    http::{HeaderValue, StatusCode, header::CONNECTION},
    middleware::{self, Next},
    response::Response,
};
use futures_util::{Stream, StreamExt, TryFutureExt};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::{conn::auto, graceful::GracefulShutdown},
    service::TowerToHyperService,
};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use self::openapi::Route;

use crate::{
    contract::error::Result,
    doors::ingress::{CONNECTION_WINDOW_BYTES, Connection, Door, http_errors, replies::Keeping},
};

/// A connection holds this much of a head while it arrives.
const MAX_HEAD_BYTES: usize = 32 << 10;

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
    let (mut server, graceful) =
        (auto::Builder::new(TokioExecutor::new()), GracefulShutdown::new());
    server.http1().max_buf_size(MAX_HEAD_BYTES);
    server
        .http2()
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    let mut connections = Box::pin(connections.take_until(stop.cancelled()));
    while let Some(connection) = connections.next().await {
        let (peer, routes) = (connection.peer.clone(), routes.clone());
        let service = tower::service_fn(move |mut request: Request<_>| {
            let call = peer.activity.begin_call();
            request.extensions_mut().insert(peer.clone());
            routes
                .clone()
                .oneshot(request)
                .map_ok(|response| response.map(|body| Keeping(body, call)))
        });
        let serving =
            server.serve_connection(TokioIo::new(connection), TowerToHyperService::new(service));
        tokio::spawn(graceful.watch(serving.into_owned()));
    }
    drop(connections);
    graceful.shutdown().await;
    Ok(())
}

async fn check_site(State(door): State<Door>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let admitted = match watchers::token_in(&head) {
        Some(_) => watchers::admit(&door.site, Request::from_parts(head, body), next).await,
        None => match door.site.check(&head) {
            Ok(()) => Ok(next.run(Request::from_parts(head, body)).await),
            Err(error) => Err(error),
        },
    };
    admitted.unwrap_or_else(|error| http_errors::response(error, "", None))
}

async fn count(State(door): State<Door>, request: Request, next: Next) -> Response {
    let (route, started) = (request.extensions().get::<MatchedPath>().cloned(), Instant::now());
    let has_body = !request.body().is_end_stream();
    let mut response = next.run(request).await;
    // These can come before the body is read, and then the connection cannot be used again.
    if has_body && [400, 401, 403, 404, 405, 413, 429, 503].contains(&response.status().as_u16()) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    door.services.metrics.call("http", route, response.status().as_str().into(), started.elapsed());
    response
}
