//! Calls to a remote A2A agent, over JSON-RPC or HTTP+JSON.

use std::{convert::identity, time::Duration};

use a2a::*;
use a2a_pb::protojson_conv::{self, ProtoJsonPayload};
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use url::Url;

use super::tolerance::essentials;
use crate::{
    contract::{
        error::{Error, Result},
        packet::a2a::v03,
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
    is_v03: bool,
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
        let mut remote = Self {
            name,
            endpoint: url,
            is_jsonrpc: false,
            is_v03: false,
            tenant: None,
            can_stream: false,
            token,
        };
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
        let interface = interface_in(&card).ok_or_else(|| {
            let cause = "offers neither A2A 1.0 over JSON-RPC or HTTP+JSON, nor 0.3 over JSON-RPC";
            Error::invalid("", format!("{} {cause}", remote.name))
        })?;
        remote.is_v03 = is_version(&interface, "0.");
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
        params["configuration"] = if self.is_v03 {
            json!({ "blocking": false })
        } else {
            json!({ "returnImmediately": true })
        };
        let first = match self
            .call(self.method("SendMessage", &["message:send"], params)?, v03::keyed)
            .await?
        {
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
        self.call(self.method("GetTask", &["tasks", id], json!({ "id": id }))?, identity).await
    }

    pub async fn cancel(&self, id: &str) -> Result<Task> {
        self.call(
            self.method("CancelTask", &["tasks", &format!("{id}:cancel")], json!({ "id": id }))?,
            identity,
        )
        .await
    }

    fn request(&self, method: Method, url: Url) -> Result<RequestBuilder> {
        let client = outbound::client_for(url.as_str()).map_err(Error::internal)?;
        Ok(self.token.iter().fold(
            client
                .request(method, url)
                .header(SVC_PARAM_VERSION, if self.is_v03 { "0.3" } else { VERSION }),
            RequestBuilder::bearer_auth,
        ))
    }

    fn method(&self, name: &str, path: &[&str], mut params: Value) -> Result<RequestBuilder> {
        let mut url = self.endpoint.clone();
        let old = v03::METHODS.iter().find(|(_, new)| self.is_v03 && *new == name);
        let name = old.map_or(name, |(old, _)| old);
        params.as_object_mut().into_iter().filter(|_| self.is_v03).for_each(v03::lower);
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

    async fn call<T: ProtoJsonPayload>(
        &self,
        request: RequestBuilder,
        shape: fn(Value) -> Value,
    ) -> Result<T> {
        payload(body_of(request.timeout(TIMEOUT).send().await.map_err(unreachable)?).await?, shape)
    }

    async fn stream(&self, request: RequestBuilder) -> Result<Events> {
        let opening =
            tokio::time::timeout(TIMEOUT, request.header("accept", "text/event-stream").send());
        let response = opening
            .await
            .map_err(|_| Error::unavailable("the remote agent gave no answer"))?
            .map_err(unreachable)?;
        if !replies::is_event_stream(&response) {
            return Ok(stream::iter([Ok(payload(body_of(response).await?, v03::keyed)?)]).boxed());
        }
        let read = |data: String| async move {
            payload(serde_json::from_str(&data).map_err(unreadable)?, v03::keyed)
        };
        Ok(replies::events(response).map_err(Error::unavailable).and_then(read).boxed())
    }
}

fn is_version(interface: &Value, prefix: &str) -> bool {
    interface["protocolVersion"]
        .as_str()
        .is_some_and(|version| format!("{version}.").starts_with(prefix))
}

/// The first that the bridge speaks, 1.0 before 0.3, in the shape that 1.0 gives it.
fn interface_in(card: &Value) -> Option<Value> {
    let listed = |key: &str| card[key].as_array().cloned().unwrap_or_default();
    let main = json!({ "url": card["url"], "transport": card["preferredTransport"].as_str().unwrap_or(TRANSPORT_PROTOCOL_JSONRPC) });
    let old =
        [main].into_iter().chain(listed("additionalInterfaces")).filter(|it| it["url"].is_string());
    let old = old.map(|it| json!({ "url": it["url"], "protocolBinding": it["transport"], "protocolVersion": "0.3" }));
    let all = Vec::from_iter(listed("supportedInterfaces").into_iter().chain(old));
    let is_jsonrpc = |it: &Value| it["protocolBinding"] == TRANSPORT_PROTOCOL_JSONRPC;
    let current = all.iter().find(|it| {
        is_version(it, "1.")
            && (is_jsonrpc(it) || it["protocolBinding"] == TRANSPORT_PROTOCOL_HTTP_JSON)
    });
    current.or_else(|| all.iter().find(|it| is_version(it, "0.3.") && is_jsonrpc(it))).cloned()
}

/// Only the agent's own error says so. A proxy in front of it gives a 404 for other causes.
fn says_task_is_unknown(error: &Value) -> bool {
    let mut details = error["details"].as_array().into_iter().flatten();
    error["code"] == error_code::TASK_NOT_FOUND
        || details.any(|detail| detail["reason"] == "TASK_NOT_FOUND")
}

async fn body_of(response: Response) -> Result<Value> {
    let status = response.status();
    let bytes = replies::body(response).await.map_err(Error::unavailable)?;
    let body = serde_json::from_slice::<Value>(&bytes);
    if status.is_success() {
        return body.map_err(unreadable);
    }
    let error = body.map(|body| body["error"].clone()).unwrap_or_default();
    let cause = clip(error["message"].as_str().unwrap_or_default(), 500);
    let message = format!("the remote agent answered {status}. {cause}");
    Err(match status.as_u16() {
        _ if says_task_is_unknown(&error) => Error::new(ErrorReason::NotFound, message),
        404 | 408 | 429 | 500.. => Error::unavailable(message),
        _ => Error::new(ErrorReason::Unspecified, message),
    })
}

/// `shape` puts a result of 0.3 where 1.0 has it.
fn payload<T: ProtoJsonPayload>(mut body: Value, shape: fn(Value) -> Value) -> Result<T> {
    if let Some(error) = body.get("error").filter(|error| !error.is_null()) {
        let is_unknown = says_task_is_unknown(error);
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
    protojson_conv::from_value(essentials(shape(result.unwrap_or(body)))).map_err(unreadable)
}
