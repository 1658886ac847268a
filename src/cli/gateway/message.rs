//! What the gateway reads in MCP's messages, and what it writes itself.

use crate::contract::json::{Json, Parser};

const MAX_DEPTH: usize = 128;

#[derive(Debug, PartialEq)]
pub enum Message {
    Call(Call),
    /// Withdraws the request with this id.
    Cancel(Json),
    Other,
}

#[derive(Debug, PartialEq)]
pub struct Call {
    pub id: Json,
    pub tool: String,
    pub arguments: String,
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
                    || ["name", "arguments"]
                        .iter()
                        .any(|known| key != *known && key.eq_ignore_ascii_case(known))
            };
            if value.get("params").is_some_and(|params| params.keys().any(is_lookalike)) {
                return Err("the call has a key that looks like `name` or `arguments`".into());
            }
            Ok(Message::Call(Call {
                id: value.get("id").cloned().ok_or("a call needs an id")?,
                tool: param("name")
                    .and_then(Json::as_str)
                    .ok_or("a call needs its tool's name")?
                    .to_owned(),
                arguments: param("arguments").map_or("{}".into(), Json::to_string),
            }))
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

/// The server's line, if it is a list of tools.
pub fn tool_list(line: &str) -> Option<Json> {
    let value =
        line.contains("\"tools\"").then(|| Parser::strict(line, MAX_DEPTH).whole().ok())??;
    matches!(value.get("result")?.get("tools")?, Json::Array(_)).then_some(value)
}

pub fn keep_tools(mut list: Json, permitted: &[String]) -> String {
    if let Json::Array(tools) = list.entry("result.tools") {
        tools.retain(|tool| {
            permitted.iter().any(|name| tool.get("name").and_then(Json::as_str) == Some(name))
        });
    }
    list.to_string()
}

#[cfg(test)]
#[test]
fn a_call_that_could_be_read_in_two_ways_is_refused() {
    let call = r#"{"id":1,"method":"tools\/call","params":{"name":"a","arguments":{"n":1.10}}}"#;
    assert_eq!(
        read(call),
        Ok(Message::Call(Call {
            id: Json::number(1),
            tool: "a".into(),
            arguments: r#"{"n":1.10}"#.into()
        }))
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
