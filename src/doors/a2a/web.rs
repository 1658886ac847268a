//! The JSON-RPC and HTTP+JSON bindings, and the public card.

use std::sync::{Arc, OnceLock};

use a2a::*;
use a2a_server::{RequestHandler, ServiceParams, jsonrpc::jsonrpc_router, rest::rest_router};
use axum::{
    Json, Router,
    extract::{Path, Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use tower::ServiceExt;

use super::{
    Call, card,
    fault::{self, Answer, Fault},
    methods::Events,
    v03, version,
};
use crate::{
    contract::{
        error::{self, Error},
        packet::a2a::v03::for_both,
    },
    domain::auth::secret_hash,
    doors::ingress::Door,
};

tokio::task_local! {
    /// The library's handlers pass on only headers. This has the call, and what HTTP is to refuse it with.
    static CURRENT: (Arc<Call>, Arc<OnceLock<Error>>);
}

pub fn routes() -> Router<Door> {
    let bindings = jsonrpc_router(Arc::new(Handler))
        .merge(rest_router(Arc::new(Handler)))
        .fallback(async || fault::no_method(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(async || fault::no_method(StatusCode::METHOD_NOT_ALLOWED));
    let enter = any(move |State(door): State<Door>, request: Request| async move {
        pass(door, bindings, request).await.unwrap_or_else(fault::response)
    });
    let card =
        get(async |State(door): State<Door>, Path(agent): Path<String>, request: Request| {
            public_card(door, agent, request).await.unwrap_or_else(fault::response)
        });
    Router::new()
        .route("/a2a/{agent}/.well-known/agent-card.json", card)
        .route("/a2a/{agent}", enter.clone())
        .route("/a2a/{agent}/", enter.clone())
        .route("/a2a/{agent}/{*method}", enter)
}

async fn public_card(door: Door, name: String, request: Request) -> error::Result<Response> {
    let (head, _) = request.into_parts();
    let caller = match door.caller(&head).await {
        Err(_)
            if !head.headers.contains_key(header::AUTHORIZATION)
                && !door.trust.needs_certificate =>
        {
            None
        }
        caller => Some(caller?),
    };
    let agent = door.services.queries.agent_on_card(caller.as_deref(), &name).await?;
    let card = card::of(&agent, &door, &door.site.url_for(&head), false)?;
    let card = for_both(a2a_pb::protojson_conv::to_value(&card).map_err(Error::internal)?);
    let tag = format!("\"{}\"", hex::encode(&secret_hash(&card.to_string())[..12]));
    let is_known = head
        .headers
        .get(header::IF_NONE_MATCH)
        .and_then(|known| known.to_str().ok())
        .is_some_and(|known| known.contains(&tag));
    let headers = [(header::ETAG, tag), (header::CACHE_CONTROL, "private, max-age=60".into())];
    Ok(if is_known {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else {
        (headers, Json(card)).into_response()
    })
}

async fn pass(door: Door, bindings: Router, request: Request) -> error::Result<Response> {
    let (mut head, body) = request.into_parts();
    let caller = door.caller(&head).await?;
    let path = head.uri.path().trim_start_matches("/a2a/");
    let (agent, method) = path.split_once('/').unwrap_or((path, ""));
    let agent = door.services.queries.agent_on_card(Some(&caller), agent).await?.name.clone();
    let is_new_work = head.method == Method::POST && !method.starts_with("tasks");
    let inner = format!("/{method}?{}", head.uri.query().unwrap_or_default());
    let call = Call {
        url: door.site.url_for(&head),
        door: door.clone(),
        caller: caller.clone(),
        agent,
        headers: head.headers.clone(),
        is_v03: false,
        version: String::new(),
        page_size: None,
        warning: Default::default(),
    };
    head.uri = inner.parse().map_err(Error::internal)?;
    door.with_body(Some(&caller), (head, body), is_new_work, |mut head, mut body| async move {
        let old_method = v03::raise(&mut head, &mut body);
        let call = Call {
            is_v03: old_method.is_some(),
            version: version::asked(&head.headers, head.uri.query()),
            page_size: page_size_in(&body),
            ..call
        };
        // The routers in the library would take this one's path parameters for their own.
        head.extensions.clear();
        let refusal = Arc::new(OnceLock::new());
        let answering = bindings.oneshot(Request::from_parts(head, axum::body::Body::from(body)));
        let Ok(mut response) = CURRENT.scope((Arc::new(call), refusal.clone()), answering).await;
        // A task and the extended card are their caller's alone.
        response
            .headers_mut()
            .entry(header::CACHE_CONTROL)
            .or_insert(HeaderValue::from_static("private, no-cache"));
        match (refusal.get().cloned(), old_method) {
            (Some(refusal), _) => Err(refusal),
            (None, Some(method)) => v03::lower(method, response).await,
            (None, None) => Ok(response),
        }
    })
    .await
}

/// In a JSON-RPC request for a list, which is small.
fn page_size_in(body: &[u8]) -> Option<i32> {
    let request: serde_json::Value =
        serde_json::from_slice(Some(body).filter(|body| body.len() < 4096)?).ok()?;
    request["params"]["pageSize"].as_i64()?.try_into().ok()
}

async fn answer<T, Method: Future<Output = Answer<T>>>(
    tenant: Option<String>,
    method: impl FnOnce(Arc<Call>) -> Method,
) -> Result<T, A2AError> {
    let (call, refusal) =
        CURRENT.try_with(Clone::clone).map_err(|_| A2AError::internal("a call passed no door"))?;
    if tenant.is_some_and(|tenant| !tenant.is_empty() && tenant != call.agent) {
        return Err(A2AError::invalid_params("the tenant is not the agent in the URL"));
    }
    let answering = async {
        version::require_current(&call.version)?;
        method(call).await
    };
    answering.await.map_err(|fault| match fault {
        Fault::Protocol(error) => error,
        Fault::Transport(error) => A2AError::internal(refusal.get_or_init(|| error).to_string()),
    })
}

fn in_protocol(events: Events) -> BoxStream<'static, Result<StreamResponse, A2AError>> {
    let error = |fault| match fault {
        Fault::Protocol(error) => error,
        Fault::Transport(error) => A2AError::internal(error.for_caller().to_string()),
    };
    events.map_err(error).boxed()
}

struct Handler;

macro_rules! handle {
    ($($method:ident($request:ty) -> $response:ty, $finish:expr;)*) => {
        #[tonic::async_trait]
        impl RequestHandler for Handler {$(
            async fn $method(&self, _: &ServiceParams, request: $request) -> Result<$response, A2AError> {
                answer(request.tenant.clone(), |call| call.$method(request)).await.map($finish)
            }
        )*}
    };
}

handle! {
    send_message(SendMessageRequest) -> SendMessageResponse, Into::into;
    send_streaming_message(SendMessageRequest) -> BoxStream<'static, Result<StreamResponse, A2AError>>, in_protocol;
    get_task(GetTaskRequest) -> Task, Into::into;
    list_tasks(ListTasksRequest) -> ListTasksResponse, Into::into;
    cancel_task(CancelTaskRequest) -> Task, Into::into;
    subscribe_to_task(SubscribeToTaskRequest) -> BoxStream<'static, Result<StreamResponse, A2AError>>, in_protocol;
    create_push_config(TaskPushNotificationConfig) -> TaskPushNotificationConfig, Into::into;
    get_push_config(GetTaskPushNotificationConfigRequest) -> TaskPushNotificationConfig, Into::into;
    list_push_configs(ListTaskPushNotificationConfigsRequest) -> ListTaskPushNotificationConfigsResponse, Into::into;
    delete_push_config(DeleteTaskPushNotificationConfigRequest) -> (), Into::into;
    get_extended_agent_card(GetExtendedAgentCardRequest) -> AgentCard, Into::into;
}
