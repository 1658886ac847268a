//! What the gateway reads in MCP's messages, and what it writes itself.

use crate::{
    contract::json::{Json, Parser},
    domain::audit,
};

const MAX_DEPTH: usize = 128;

#[derive(Debug, PartialEq)]
pub enum Message {
    Call(Box<Call>),
    /// Withdraws the request with this id.
    Cancel(Json),
    Other,
}

#[derive(Debug, PartialEq)]
pub struct Call {
    pub id: Json,
    pub tool: String,
    pub arguments: String,
    /// The same for calls to one tool with equal arguments.
    pub digest: String,
    /// In a later leg: what the server asked for, and the state that it gave.
    pub input: Option<Json>,
    pub state: Option<Json>,
    pub progress_token: Option<Json>,
}

impl Call {
    /// Whether it brings input for an earlier call.
    pub fn is_leg(&self) -> bool {
        self.state.is_some()
            || self.input.as_ref().is_some_and(|input| *input != Json::Object(Vec::new()))
    }
}

/// The server's answer to a request.
pub struct Reply {
    pub id: Json,
    pub wants_input: bool,
    pub state: Option<Json>,
}

/// Refuses a line that the server's parser could read otherwise than this one does.
pub fn read(line: &str) -> Result<Message, String> {
    // Some servers end a line there too.
    if line.contains('\r') {
        return Err("a message holds no carriage return".into());
    }
    let value = Parser::strict(line, MAX_DEPTH).whole().map_err(|error| error.describe(line))?;
    if value.members().is_none() {
        return Err("a message is one object, and no batch".into());
    }
    // Some servers match keys whatever their case.
    if value
        .keys()
        .any(|key| !["jsonrpc", "id", "method", "params", "result", "error"].contains(&key))
    {
        return Err("the message has a key that JSON-RPC does not".into());
    }
    let param = |key| value.get("params").and_then(|params| params.get(key));
    match value
        .get("method")
        .map(|method| method.as_str().ok_or("the method is no string"))
        .transpose()?
    {
        Some("notifications/cancelled") => {
            Ok(param("requestId").cloned().map_or(Message::Other, Message::Cancel))
        }
        Some(method) if method.trim().eq_ignore_ascii_case("tools/call") => {
            let is_lookalike = |key: &str| {
                !key.is_ascii()
                    || ["name", "arguments", "inputResponses", "requestState"]
                        .iter()
                        .any(|known| key != *known && key.eq_ignore_ascii_case(known))
            };
            if value.get("params").is_some_and(|params| params.keys().any(is_lookalike)) {
                return Err("the call has a key that looks like one of MCP's own".into());
            }
            let tool =
                param("name").and_then(Json::as_str).ok_or("a call needs its tool's name")?;
            let given = |key| param(key).filter(|value| **value != Json::Null).cloned();
            let arguments = param("arguments").cloned().unwrap_or(Json::Object(Vec::new()));
            Ok(Message::Call(Box::new(Call {
                id: value.get("id").cloned().ok_or("a call needs an id")?,
                tool: tool.to_owned(),
                arguments: arguments.to_string(),
                digest: hex::encode(audit::hash(
                    format!("{tool}\n{}", arguments.canonical()).as_bytes(),
                )),
                input: given("inputResponses"),
                state: given("requestState"),
                progress_token: value.at("params._meta.progressToken").cloned(),
            })))
        }
        _ => Ok(Message::Other),
    }
}

/// The protocol's error for a line that is refused, with its id where that can be told.
pub fn refusal(line: &str, cause: &str) -> String {
    let parsed = serde_json::from_str::<serde_json::Value>(line);
    let code = if parsed.is_ok() { -32600 } else { -32700 };
    let id = parsed.ok().and_then(|value| value.get("id").cloned());
    serde_json::json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": cause } })
        .to_string()
}

/// A tool error, which the model reads.
pub fn denial(id: Json, cause: &str) -> String {
    let text = Json::object([
        ("type", "text".into()),
        ("text", Json::String(format!("Baton denied this call: {cause}."))),
    ]);
    let result = Json::object([
        ("content", Json::Array(vec![text])),
        ("isError", Json::Bool(true)),
        ("resultType", "complete".into()),
    ]);
    Json::object([("jsonrpc", "2.0".into()), ("id", id), ("result", result)]).to_string()
}

/// Tells a client that its call still waits. Progress must rise, also once the server reports its own.
pub fn progress(token: Json, count: u32, text: &str) -> String {
    let params = Json::object([
        ("progressToken", token),
        ("progress", Json::number(f64::from(count) / 1e9)),
        ("message", text.into()),
    ]);
    Json::object([
        ("jsonrpc", "2.0".into()),
        ("method", "notifications/progress".into()),
        ("params", params),
    ])
    .to_string()
}

/// The server's line, if it answers a request.
pub fn response(line: &str) -> Option<Json> {
    Parser::strict(line, MAX_DEPTH).whole().ok().filter(|value| value.get("method").is_none())
}

pub fn reply(response: &Json) -> Option<Reply> {
    Some(Reply {
        id: response.get("id")?.clone(),
        wants_input: response.at("result.resultType").and_then(Json::as_str)
            == Some("input_required"),
        state: response.at("result.requestState").filter(|state| **state != Json::Null).cloned(),
    })
}

pub fn lists_tools(response: &Json) -> bool {
    matches!(response.at("result.tools"), Some(Json::Array(_)))
}

/// What is left holds for one lease, so nobody may keep it.
pub fn keep_tools(mut list: Json, permitted: &[String]) -> String {
    if let Json::Array(tools) = list.entry("result.tools") {
        tools.retain(|tool| {
            permitted.iter().any(|name| tool.get("name").and_then(Json::as_str) == Some(name))
        });
    }
    *list.entry("result.cacheScope") = "private".into();
    *list.entry("result.ttlMs") = Json::number(0);
    list.to_string()
}

/// The protocol's error, in place of a response.
pub fn failure(response: &Json, cause: &str) -> String {
    let error = Json::object([("code", Json::number(-32603)), ("message", cause.into())]);
    let id = response.get("id").cloned().unwrap_or(Json::Null);
    Json::object([("jsonrpc", "2.0".into()), ("id", id), ("error", error)]).to_string()
}

#[cfg(test)]
#[test]
fn a_call_that_could_be_read_in_two_ways_is_refused() {
    let call = r#"{"id":1,"method":"tools\/call","params":{"name":"a","arguments":{"n":1.10}}}"#;
    let Ok(Message::Call(plain)) = read(call) else { panic!("{call} is a call") };
    assert_eq!(
        (plain.id, &*plain.tool, &*plain.arguments),
        (Json::number(1), "a", r#"{"n":1.10}"#)
    );
    assert_eq!(read(r#"{"id":1,"result":{}}"#), Ok(Message::Other));
    for line in [
        &format!("[{call}]"),
        &format!("{{\"result\":\r{call}\r}}"),
        &format!("{{}} {call}"),
        r#"{"id":1,"method":"ping","method":"tools/call","params":{"name":"a"}}"#,
        r#"{"id":1,"method":"ping","Method":"tools/call","params":{"name":"a"}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"a","NAME":"b"}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"a","argumentſ":{}}}"#,
        r#"{"id":1,"method":"tools/call","params":["a"]}"#,
        r#"{"method":"tools/call","params":{"name":"a"}}"#,
    ] {
        assert!(read(line).is_err(), "{line}");
    }
}
