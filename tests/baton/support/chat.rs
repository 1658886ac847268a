//! A chat endpoint that answers as a test tells it to.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    body::Body,
    http::HeaderMap,
    response::{IntoResponse, Response},
    routing::post,
};
use tokio_util::task::AbortOnDropHandle;

use super::*;

pub struct ChatServer {
    pub url: String,
    requests: Arc<Mutex<Vec<Value>>>,
    _task: AbortOnDropHandle<()>,
}

impl ChatServer {
    /// `answer` gets the number of earlier requests, and the request with its `authorization` added.
    pub async fn start(answer: impl Fn(usize, &Value) -> Response + Send + Sync + 'static) -> Self {
        let (requests, answer) = (Arc::new(Mutex::new(Vec::new())), Arc::new(answer));
        let seen = requests.clone();
        let handler = async move |headers: HeaderMap, body: String| {
            let mut request: Value = serde_json::from_str(&body).unwrap();
            request["authorization"] =
                headers.get("authorization").map(|it| it.to_str().unwrap()).into();
            let mut seen = seen.lock().unwrap();
            let response = answer(seen.len(), &request);
            seen.push(request);
            response
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let routes = Router::new().route("/v1/chat/completions", post(handler));
        let task = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, requests, _task: AbortOnDropHandle::new(task) }
    }

    pub fn requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().clone()
    }
}

pub fn delta(delta: Value) -> Value {
    json!({ "choices": [{ "delta": delta, "finish_reason": null }], "usage": null })
}

pub fn finished(reason: &str) -> Value {
    json!({ "choices": [{ "delta": {}, "finish_reason": reason }] })
}

pub fn event_stream(body: impl Into<Body>) -> Response {
    ([("content-type", "text/event-stream")], body.into()).into_response()
}

pub fn frames(chunks: &[Value]) -> String {
    chunks.iter().map(|chunk| format!("data: {chunk}\n\n")).collect()
}

/// These chunks, then a usage of 10 tokens in and 2 out, then the end.
pub fn streamed(chunks: &[Value]) -> Response {
    let usage = json!({ "choices": [], "usage": { "prompt_tokens": 10, "completion_tokens": 2 } });
    event_stream(format!(":\n\n{}{}data: [DONE]\n\n", frames(chunks), frames(&[usage])))
}

pub fn reply(text: &str) -> Response {
    streamed(&[delta(json!({ "content": text })), finished("stop")])
}

pub fn api_error(status: u16, message: &str) -> Response {
    let body = json!({ "error": { "message": message } }).to_string();
    (axum::http::StatusCode::from_u16(status).unwrap(), body).into_response()
}
