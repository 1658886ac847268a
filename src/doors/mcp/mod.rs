//! The MCP door: a few tools with which an assistant delegates and takes work.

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
    domain::auth::Caller,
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
}

fn describe<A: Arguments>(name: &'static str, is_read_only: bool) -> Result<Tool, ErrorData> {
    let schema = schemars::schema_for!(A);
    let description = schema
        .get("description")
        .and_then(|text| text.as_str())
        .unwrap_or_default()
        .replace('\n', " ");
    let input = schema_for_input::<A>().map_err(|cause| ErrorData::internal_error(cause, None))?;
    Ok(Tool::new(name, description, input).annotate(ToolAnnotations::new().read_only(is_read_only)))
}

async fn run<A: Arguments>(arguments: JsonObject, backend: &Backend) -> Result<Vec<String>> {
    let arguments: A =
        serde_json::from_value(arguments.into()).map_err(|error| Error::invalid("", error))?;
    arguments.run(backend).await
}

macro_rules! tools {
    ($($name:literal, $arguments:ty, $is_read_only:literal;)*) => {
        fn all() -> Result<Vec<Tool>, ErrorData> {
            [$(describe::<$arguments>($name, $is_read_only)),*].into_iter().collect()
        }

        async fn call(name: &str, arguments: JsonObject, backend: &Backend) -> Option<Result<Vec<String>>> {
            match name {
                $($name => Some(Box::pin(run::<$arguments>(arguments, backend)).await),)*
                _ => None,
            }
        }
    };
}

tools! {
    "find_agents", sending::FindAgents, true;
    "hand_off", sending::HandOff, false;
    "wait", sending::Wait, true;
    "answer", sending::Answer, false;
    "cancel", sending::Cancel, false;
    "take_work", receiving::TakeWork, false;
    "report", receiving::Report, false;
    "submit", receiving::Submit, false;
    "release", receiving::Release, false;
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
        let calling = call(&request.name, request.arguments.unwrap_or_default(), &backend);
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

/// JSON as text. A string is taken to be that text already.
fn json_text(value: Option<serde_json::Value>, path: &str) -> Result<String> {
    match value {
        None => Ok(String::new()),
        Some(serde_json::Value::String(text)) => Ok(text),
        Some(value) => crate::contract::packet::a2a::exact_text(&value, path),
    }
}
