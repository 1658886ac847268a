//! Calls to an OpenAI-compatible chat endpoint.

use std::{pin::pin, time::Duration};

use futures_util::TryStreamExt;
use reqwest::{Method, RequestBuilder, Response, header::HeaderValue};
use serde_json::Value;
use url::Url;

use super::{
    completion::Completion,
    faults::{Fault, status_in},
};
use crate::{
    contract::{
        error::{Error, Result},
        json::Json,
    },
    service::outbound::{self, replies},
};

const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Endpoint {
    /// The model and its address, without what may be secret.
    pub name: String,
    pub model: String,
    base: Url,
    key: String,
    options: Vec<(String, Json)>,
    timeout: Duration,
}

pub enum Reply {
    /// Dropping it closes the request, which stops the model.
    Streamed(Response),
    Whole(Value),
}

pub fn message(role: &str, content: &str) -> Json {
    Json::object([("role", role.into()), ("content", content.into())])
}

impl Endpoint {
    pub fn new(
        model: String,
        url: &str,
        key: String,
        options: Vec<(String, Json)>,
        timeout: Duration,
    ) -> Result<Self> {
        let mut base = Url::parse(url)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or_else(|| {
                Error::invalid("--model-url", "must be a URL such as http://127.0.0.1:8080/v1")
            })?;
        let path =
            base.path().trim_end_matches('/').trim_end_matches("/chat/completions").to_owned();
        base.set_path(&path);
        if HeaderValue::from_str(&key).is_err() {
            return Err(Error::invalid("the model's key", "must be one line of text"));
        }
        let name = format!("the model {model} at {}{path}", base.origin().ascii_serialization());
        Ok(Self { name, model, base, key, options, timeout })
    }

    /// Finds out for free whether anything answers, and takes the key. Servers differ too much in
    /// their lists of models for a name to be checked here.
    pub async fn check(&self) -> Result<()> {
        let listing = async {
            let sent = self.request(Method::GET, "models")?.timeout(CHECK_TIMEOUT).send().await;
            match sent {
                Ok(response) if response.status() == 401 => Err(self.fault_in(response).await),
                Err(error) if error.is_connect() => Err(Fault::Setup(unreachable(error))),
                _ => Ok(()),
            }
        };
        match listing.await {
            // A key may be good for chat, and lack the right to list.
            Err(Fault::Setup(cause)) if !cause.contains("scope") => {
                Err(Error::local(&self.name, cause))
            }
            _ => Ok(()),
        }
    }

    /// Whether the endpoint takes the smallest request that has this worker's settings.
    pub async fn probe(&self) -> Result<(), Fault> {
        self.open(&[message("user", "Say OK.")], None).await.map(drop)
    }

    pub async fn open(&self, messages: &[Json], schema: Option<&Json>) -> Result<Reply, Fault> {
        let request = self.request(Method::POST, "chat/completions")?;
        let request =
            request.header("content-type", "application/json").body(self.body(messages, schema));
        match self.in_time(request.send()).await? {
            Ok(response) if !response.status().is_success() => Err(self.fault_in(response).await),
            Ok(response) if replies::is_event_stream(&response) => Ok(Reply::Streamed(response)),
            Ok(response) => {
                let body =
                    self.in_time(replies::body(response)).await?.map_err(Fault::of_endpoint)?;
                let whole = serde_json::from_slice(&body).unwrap_or_default();
                self.check_for_error(&whole, 400)?;
                match whole["choices"].is_array() {
                    true => Ok(Reply::Whole(whole)),
                    false => Err(Fault::Setup(
                        "the answer is no chat completion (check --model-url)".into(),
                    )),
                }
            }
            Err(error) if error.is_connect() => Err(Fault::Unreachable(unreachable(error))),
            Err(error) => Err(Fault::of_endpoint(unreachable(error))),
        }
    }

    /// Reads a reply to its end. What it used is in `completion` even if this fails.
    pub async fn read(
        &self,
        reply: Reply,
        completion: &mut Completion,
        on_text: impl Fn(&str),
    ) -> Result<(), Fault> {
        let mut take = |chunk: Value| {
            self.check_for_error(&chunk, 500)?;
            on_text(completion.add(&chunk));
            if completion.text.len() > replies::MAX_BYTES {
                let cause = "the reply is far past the limit max_result_bytes";
                return Err(Fault::task("result_not_taken", cause, Some(false)));
            }
            Ok(completion.finish_reason.is_some())
        };
        let response = match reply {
            Reply::Whole(whole) => return take(whole).map(drop),
            Reply::Streamed(response) => response,
        };
        let unreadable =
            |error| Fault::of_endpoint(format!("the endpoint's reply cannot be read: {error}"));
        let (mut events, mut is_finished) = (pin!(replies::events(response)), false);
        loop {
            match self
                .in_time(events.try_next())
                .await
                .and_then(|next| next.map_err(Fault::of_endpoint))
            {
                Ok(Some(data)) if data.trim() == "[DONE]" => return Ok(()),
                Ok(Some(data)) => {
                    is_finished = take(serde_json::from_str(&data).map_err(unreadable)?)?
                }
                _ if is_finished => return Ok(()),
                // This is also how Ollama reports an error.
                Ok(None) => {
                    return Err(Fault::of_endpoint("the stream ended before the reply did"));
                }
                Err(fault) => return Err(fault),
            }
        }
    }

    /// `status` is what an error stands for that names none.
    fn check_for_error(&self, body: &Value, status: u16) -> Result<(), Fault> {
        match &body["error"] {
            Value::Null => Ok(()),
            error => Err(Fault::of_status(
                status_in(error, status),
                &self.redacted(&body.to_string()),
                None,
            )),
        }
    }

    fn body(&self, messages: &[Json], schema: Option<&Json>) -> String {
        let mut fields = vec![
            ("model", self.model.as_str().into()),
            ("messages", Json::Array(messages.to_vec())),
            ("stream", Json::Bool(true)),
            ("stream_options", Json::object([("include_usage", Json::Bool(true))])),
        ];
        // Without `strict`, OpenAI takes the schema as a hint only.
        fields.extend(schema.map(|schema| {
            let named = [
                ("name", "result".into()),
                ("strict", Json::Bool(true)),
                ("schema", schema.clone()),
            ];
            let format = [("type", "json_schema".into()), ("json_schema", Json::object(named))];
            ("response_format", Json::object(format))
        }));
        for (key, value) in &self.options {
            fields.retain(|(given, _)| given != key);
            fields.extend((*value != Json::Null).then(|| (key.as_str(), value.clone())));
        }
        Json::object(fields).to_string()
    }

    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder, Fault> {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path().trim_end_matches('/')));
        let client =
            outbound::client_for(url.as_str()).map_err(|cause| Fault::Setup(cause.into()))?;
        let request = client.request(method, url);
        Ok(if self.key.is_empty() { request } else { request.bearer_auth(&self.key) })
    }

    async fn fault_in(&self, response: Response) -> Fault {
        let (status, pause) = (response.status().as_u16(), replies::pause(&response));
        let body = self.in_time(replies::body(response)).await.ok().and_then(Result::ok);
        Fault::of_status(
            status,
            &self.redacted(&String::from_utf8_lossy(&body.unwrap_or_default())),
            pause,
        )
    }

    /// An endpoint may quote the key in an error, or the URL's query, which can hold one.
    fn redacted(&self, text: &str) -> String {
        // Written anew, JSON has no escapes that hide one.
        let text =
            serde_json::from_str::<Value>(text).map_or(text.to_owned(), |json| json.to_string());
        let in_query = self.base.query_pairs().map(|(_, value)| value);
        let secrets = in_query
            .chain([self.key.as_str(), self.base.password().unwrap_or_default()].map(Into::into));
        secrets
            .filter(|secret| secret.len() >= 4)
            .fold(text, |text, secret| text.replace(&*secret, "[key]"))
    }

    async fn in_time<T>(&self, waiting: impl Future<Output = T>) -> Result<T, Fault> {
        tokio::time::timeout(self.timeout, waiting).await.map_err(|_| {
            let limit = humantime::format_duration(self.timeout);
            Fault::of_endpoint(format!("the endpoint was silent past --model-timeout of {limit}"))
        })
    }
}

fn unreachable(error: reqwest::Error) -> String {
    format!("the endpoint cannot be reached: {}", replies::cause(error))
}
