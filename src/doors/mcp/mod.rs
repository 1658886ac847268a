//! The MCP door: a few tools with which an assistant delegates and takes work.

mod arguments;
mod backend;
mod receiving;
mod sending;

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    http::request::Parts,
    routing::any,
};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    handler::server::common::schema_for_input,
    model::*,
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};

use self::backend::Backend;
use crate::{
    client::Client,
    contract::{
        error::{Error, Result},
        proto::Word,
    },
    domain::{audit, auth::Caller},
    doors::ingress::{Door, http_errors},
};

const INSTRUCTIONS: &str = "Baton hands tasks between agents, durably, and checks their results. To delegate: \
    find_agents, hand_off, then wait. To do work for others: take_work, report now and then, and submit.";

#[derive(Clone)]
enum Tools {
    /// Each request has its own caller.
    Served(Door),
    Local(Arc<Backend>),
}

pub fn routes(door: &Door) -> Router<Door> {
    // The HTTP port has checked the host and the size already.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .disable_allowed_hosts()
        .with_max_request_body_bytes(door.services.limits.max_message_bytes);
    let tools = Tools::Served(door.clone());
    let service = StreamableHttpService::new(
        move || Ok(tools.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    let enter = move |State(door): State<Door>, request: Request| async move {
        let (mut head, body) = request.into_parts();
        let answering = async {
            let caller = door.caller(&head).await?;
            head.extensions.insert(caller.clone());
            door.with_body(Some(&caller), (head, body), false, |head, body| async move {
                Ok(service.handle(Request::from_parts(head, Body::from(body))).await.map(Body::new))
            })
            .await
        };
        answering.await.unwrap_or_else(|error| http_errors::response(error, "", None))
    };
    Router::new().route("/mcp", any(enter))
}

/// Serves until stdin ends or `stop`, and then gives back the work that it holds.
pub async fn serve_stdio(client: Client, stop: impl Future<Output = ()>) -> Result<()> {
    let backend = Arc::new(Backend::Remote(client, Default::default()));
    let serving = async {
        let running = Tools::Local(backend.clone()).serve(rmcp::transport::stdio()).await;
        running
            .map_err(|error| Error::local("no MCP client began", error))?
            .waiting()
            .await
            .map(drop)
            .map_err(Error::internal)
    };
    let served = tokio::select! {
        served = serving => served,
        () = stop => Ok(()),
    };
    backend.release_all().await;
    served
}

/// A tool is its arguments, whose doc comments are what the model reads.
trait Arguments: serde::de::DeserializeOwned + schemars::JsonSchema + 'static {
    /// Gives the texts of the answer.
    fn run(self, backend: &Backend) -> impl Future<Output = Result<Vec<String>>> + Send;

    /// Takes note of the trace that the call belongs to.
    fn follow(&mut self, _meta: &RequestMetaObject) {}
}

#[derive(PartialEq)]
enum Effect {
    None,
    /// Each call adds something.
    Adds,
    /// A repeat adds nothing more.
    AddsOnce,
    /// It ends work for good.
    Ends,
    /// It has another agent act, which may do whatever its tools allow.
    SetsOff,
}

fn describe<A: Arguments>(name: &'static str, effect: Effect) -> Result<Tool, ErrorData> {
    let schema = schemars::schema_for!(A);
    let description = schema
        .get("description")
        .and_then(|text| text.as_str())
        .unwrap_or_default()
        .replace('\n', " ");
    let input = schema_for_input::<A>().map_err(|cause| ErrorData::internal_error(cause, None))?;
    let hints = ToolAnnotations::new()
        .read_only(effect == Effect::None)
        .destructive(matches!(effect, Effect::Ends | Effect::SetsOff))
        .idempotent(effect != Effect::Adds)
        .open_world(effect == Effect::SetsOff);
    Ok(Tool::new(name, description, input).annotate(hints))
}

async fn run<A: Arguments>(
    given: JsonObject,
    meta: &RequestMetaObject,
    backend: &Backend,
) -> Result<Vec<String>> {
    let mut arguments: A = arguments::read(given)?;
    arguments.follow(meta);
    arguments.run(backend).await
}

macro_rules! tools {
    ($($name:literal, $arguments:ty, $effect:ident;)*) => {
        fn all() -> Result<Vec<Tool>, ErrorData> {
            [$(describe::<$arguments>($name, Effect::$effect)),*].into_iter().collect()
        }

        async fn call(name: &str, given: JsonObject, meta: &RequestMetaObject, backend: &Backend) -> Option<Result<Vec<String>>> {
            match name {
                $($name => Some(Box::pin(run::<$arguments>(given, meta, backend)).await),)*
                _ => None,
            }
        }
    };
}

tools! {
    "find_agents", sending::FindAgents, None;
    "hand_off", sending::HandOff, SetsOff;
    "wait", sending::Wait, None;
    "answer", sending::Answer, SetsOff;
    "cancel", sending::Cancel, Ends;
    "take_work", receiving::TakeWork, Adds;
    "report", receiving::Report, Adds;
    "submit", receiving::Submit, AddsOnce;
    "release", receiving::Release, AddsOnce;
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("baton", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        all().map(ListToolsResult::with_all_items)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let backend = match self {
            Self::Local(backend) => backend.clone(),
            Self::Served(door) => {
                let caller = context
                    .extensions
                    .get::<Parts>()
                    .and_then(|head| head.extensions.get::<Arc<Caller>>());
                let caller = caller
                    .ok_or_else(|| ErrorData::internal_error("a call passed no door", None))?;
                Arc::new(Backend::Services(door.services.clone(), caller.clone()))
            }
        };
        let calling =
            call(&request.name, request.arguments.unwrap_or_default(), &context.meta, &backend);
        let result = match context.ct.run_until_cancelled(calling).await {
            None => return Err(ErrorData::internal_error("the call was canceled", None)),
            Some(None) => return Err(ErrorData::invalid_params("there is no such tool", None)),
            Some(Some(Ok(texts))) => {
                CallToolResult::success(texts.into_iter().map(ContentBlock::text).collect())
            }
            Some(Some(Err(error))) => {
                let error =
                    if matches!(self, Self::Served(_)) { error.for_caller() } else { error };
                let shown = http_errors::shape(&error.reason().word(), &error.to_string(), "");
                CallToolResult::error(vec![ContentBlock::text(shown.to_string())])
            }
        };
        Ok(result.into())
    }
}

/// A wait within what MCP clients allow a call by default.
fn wait_of(seconds: Option<u32>, usual: u32) -> Option<prost_types::Duration> {
    Some(prost_types::Duration { seconds: seconds.unwrap_or(usual).min(50).into(), nanos: 0 })
}

/// A client repeats a call whose reply it lost under another id, so a repeat is known by its content.
fn digest_of(content: &impl prost::Message) -> String {
    hex::encode(audit::hash(&content.encode_to_vec()).get(..16).unwrap_or_default())
}

/// JSON as text. A string is taken to be that text already.
fn json_text(value: Option<serde_json::Value>, path: &str) -> Result<String> {
    match value {
        None => Ok(String::new()),
        Some(serde_json::Value::String(text)) => Ok(text),
        Some(value) => crate::contract::packet::a2a::exact_text(&value, path),
    }
}
