//! Calls to a remote A2A agent, over JSON-RPC or HTTP+JSON.

use std::time::Duration;

use a2a::*;
use a2a_pb::protojson_conv::{self, ProtoJsonPayload};
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use url::Url;

use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::ErrorReason,
        text::clip,
    },
    service::outbound::{self, replies},
};

const CARD: &str = "/.well-known/agent-card.json";
const TIMEOUT: Duration = Duration::from_secs(60);

pub type Events = BoxStream<'static, Result<StreamResponse>>;

pub struct Remote {
    /// As it was given, without what may be secret.
    pub name: String,
    endpoint: Url,
    is_jsonrpc: bool,
    tenant: Option<String>,
    can_stream: bool,
    token: Option<String>,
}

fn unreachable(error: reqwest::Error) -> Error {
    Error::unavailable(format!("the remote agent cannot be reached: {}", error.without_url()))
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::local("the remote agent's answer cannot be read", clip(&cause.to_string(), 300))
}

impl Remote {
    pub async fn discover(url: Url, token: Option<String>) -> Result<Self> {
        let name = format!("{}{}", url.origin().ascii_serialization(), url.path());
        let mut card_url = url.clone();
        if !url.path().ends_with(".json") {
            card_url.set_path(&format!("{}{CARD}", url.path().trim_end_matches('/')));
        }
        let mut remote =
            Self { name, endpoint: url, is_jsonrpc: false, tenant: None, can_stream: false, token };
        let reading = async {
            body_of(
                remote
                    .request(Method::GET, card_url)?
                    .timeout(TIMEOUT)
                    .send()
                    .await
                    .map_err(unreachable)?,
            )
            .await
        };
        let card =
            reading.await.map_err(|error| error.within(format!("the card of {}", remote.name)))?;
        let is_usable = |interface: &&Value| {
            interface["protocolVersion"]
                .as_str()
                .is_some_and(|version| version.split('.').next() == Some("1"))
                && [TRANSPORT_PROTOCOL_JSONRPC, TRANSPORT_PROTOCOL_HTTP_JSON]
                    .iter()
                    .any(|binding| interface["protocolBinding"] == *binding)
        };
        let interface =
            card["supportedInterfaces"].as_array().into_iter().flatten().find(is_usable);
        let interface = interface.ok_or_else(|| {
            Error::invalid(
                "",
                format!("{} offers A2A 1.0 over neither JSON-RPC nor HTTP+JSON", remote.name),
            )
        })?;
        let endpoint =
            Url::parse(interface["url"].as_str().unwrap_or_default()).map_err(unreadable)?;
        if remote.token.is_some() && endpoint.origin() != remote.endpoint.origin() {
            let elsewhere = endpoint.origin().ascii_serialization();
            return Err(Error::invalid(
                "",
                format!("the card leads to {elsewhere}, and the token is not sent there"),
            ));
        }
        remote.endpoint = endpoint;
        remote.is_jsonrpc = interface["protocolBinding"] == TRANSPORT_PROTOCOL_JSONRPC;
        remote.tenant =
            interface["tenant"].as_str().filter(|tenant| !tenant.is_empty()).map(Into::into);
        remote.can_stream = card["capabilities"]["streaming"] == true;
        Ok(remote)
    }

    pub async fn send(&self, message: Message) -> Result<Events> {
        let request =
            SendMessageRequest { message, configuration: None, metadata: None, tenant: None };
        let mut params = protojson_conv::to_value(&request).map_err(Error::internal)?;
        if self.can_stream {
            return self
                .stream(self.method("SendStreamingMessage", &["message:stream"], params)?)
                .await;
        }
        params["configuration"] = json!({ "returnImmediately": true });
        let first = match self.call(self.method("SendMessage", &["message:send"], params)?).await? {
            SendMessageResponse::Task(task) => StreamResponse::Task(task),
            SendMessageResponse::Message(message) => StreamResponse::Message(message),
        };
        Ok(stream::iter([Ok(first)]).boxed())
    }

    /// Nothing, if the agent does not stream.
    pub async fn subscribe(&self, id: &str) -> Result<Events> {
        if !self.can_stream {
            return Ok(stream::empty().boxed());
        }
        self.stream(self.method(
            "SubscribeToTask",
            &["tasks", &format!("{id}:subscribe")],
            json!({ "id": id }),
        )?)
        .await
    }

    pub async fn task(&self, id: &str) -> Result<Task> {
        self.call(self.method("GetTask", &["tasks", id], json!({ "id": id }))?).await
    }

    pub async fn cancel(&self, id: &str) -> Result<Task> {
        self.call(self.method(
            "CancelTask",
            &["tasks", &format!("{id}:cancel")],
            json!({ "id": id }),
        )?)
        .await
    }

    fn request(&self, method: Method, url: Url) -> Result<RequestBuilder> {
        let client = outbound::client_for(url.as_str()).map_err(Error::internal)?;
        Ok(self.token.iter().fold(
            client.request(method, url).header(SVC_PARAM_VERSION, VERSION),
            RequestBuilder::bearer_auth,
        ))
    }

    fn method(&self, name: &str, path: &[&str], mut params: Value) -> Result<RequestBuilder> {
        let mut url = self.endpoint.clone();
        if self.is_jsonrpc {
            self.tenant.iter().for_each(|tenant| params["tenant"] = tenant.as_str().into());
            params = json!({ "jsonrpc": "2.0", "id": 1, "method": name, "params": params });
        } else {
            url.path_segments_mut()
                .map_err(|()| unreadable("its URL has no path"))?
                .pop_if_empty()
                .extend(&self.tenant)
                .extend(path);
            if name == "GetTask" {
                return self.request(Method::GET, url);
            }
        }
        Ok(self
            .request(Method::POST, url)?
            .header("content-type", "application/json")
            .body(params.to_string()))
    }

    async fn call<T: ProtoJsonPayload>(&self, request: RequestBuilder) -> Result<T> {
        payload(body_of(request.timeout(TIMEOUT).send().await.map_err(unreachable)?).await?)
    }

    async fn stream(&self, request: RequestBuilder) -> Result<Events> {
        let opening =
            tokio::time::timeout(TIMEOUT, request.header("accept", "text/event-stream").send());
        let response = opening
            .await
            .map_err(|_| Error::unavailable("the remote agent gave no answer"))?
            .map_err(unreachable)?;
        if !replies::is_event_stream(&response) {
            return Ok(stream::iter([Ok(payload(body_of(response).await?)?)]).boxed());
        }
        let read =
            |data: String| async move { payload(serde_json::from_str(&data).map_err(unreadable)?) };
        Ok(replies::events(response).map_err(Error::unavailable).and_then(read).boxed())
    }
}

async fn body_of(response: Response) -> Result<Value> {
    let status = response.status();
    let bytes = replies::body(response).await.map_err(Error::unavailable)?;
    let body = serde_json::from_slice::<Value>(&bytes);
    if status.is_success() {
        return body.map_err(unreadable);
    }
    let cause = body
        .ok()
        .and_then(|body| Some(clip(body["error"]["message"].as_str()?, 500)))
        .unwrap_or_default();
    let message = format!("the remote agent answered {status}. {cause}");
    Err(match status.as_u16() {
        404 => Error::new(ErrorReason::NotFound, message),
        408 | 429 | 500.. => Error::unavailable(message),
        _ => Error::new(ErrorReason::Unspecified, message),
    })
}

fn payload<T: ProtoJsonPayload>(mut body: Value) -> Result<T> {
    if let Some(error) = body.get("error").filter(|error| !error.is_null()) {
        let is_unknown = error["code"] == error_code::TASK_NOT_FOUND;
        let message = format!(
            "the remote agent refused: {}",
            clip(error["message"].as_str().unwrap_or_default(), 500)
        );
        return Err(Error::new(
            if is_unknown { ErrorReason::NotFound } else { ErrorReason::Unspecified },
            message,
        ));
    }
    let result = body.get_mut("result").map(Value::take);
    protojson_conv::from_value(result.unwrap_or(body)).map_err(unreadable)
}
