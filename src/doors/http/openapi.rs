//! A route with its description, so that the router and the OpenAPI file come from one table.

use axum::{
    handler::Handler,
    routing::{self, MethodRouter},
};
use serde_json::{Value, json};

use crate::{
    contract::{
        packet::json_schema::{self, closed},
        proto::v1::{Handoff, Lease, Rollback},
        reflection::descriptor,
    },
    doors::ingress::Door,
};

pub struct Route {
    pub path: &'static str,
    pub handler: MethodRouter<Door>,
    pub is_probe: bool,
    method: &'static str,
    operation: Value,
}

impl Route {
    pub fn get<T: 'static>(path: &'static str, id: &str, handler: impl Handler<T, Door>) -> Self {
        Self::new("get", path, id, routing::get(handler))
    }

    pub fn post<T: 'static>(path: &'static str, id: &str, handler: impl Handler<T, Door>) -> Self {
        Self::new("post", path, id, routing::post(handler))
    }

    fn new(
        method: &'static str,
        path: &'static str,
        id: &str,
        handler: MethodRouter<Door>,
    ) -> Self {
        let responses = json!({ "default": { "$ref": "#/components/responses/Error" } });
        let operation = json!({ "operationId": id, "parameters": [], "responses": responses });
        let route = Self { path, handler, is_probe: false, method, operation };
        route.takes(if path.contains("{id}") { &["id"] } else { &[] })
    }

    pub fn summary(mut self, text: &str) -> Self {
        self.operation["summary"] = text.into();
        self
    }

    /// Parameters that many routes share, by their names in [`components`].
    pub fn takes(self, names: &[&str]) -> Self {
        names.iter().fold(self, |route, name| {
            route.add(json!({ "$ref": format!("#/components/parameters/{name}") }))
        })
    }

    pub fn parameter(self, place: &str, name: &str, kind: &str, description: &str) -> Self {
        self.add(parameter(place, name, kind, description))
    }

    fn add(mut self, parameter: Value) -> Self {
        self.operation["parameters"]
            .as_array_mut()
            .into_iter()
            .for_each(|all| all.push(parameter.clone()));
        self
    }

    pub fn body(mut self, media_type: &str, schema: Value) -> Self {
        self.operation["requestBody"]["content"][media_type] = json!({ "schema": schema });
        self
    }

    pub fn needs_body(mut self) -> Self {
        self.operation["requestBody"]["required"] = true.into();
        self
    }

    pub fn answers(
        mut self,
        status: u16,
        description: &str,
        content: Option<(&str, Value)>,
    ) -> Self {
        let response = &mut self.operation["responses"][status.to_string()];
        response["description"] = description.into();
        if let Some((media_type, schema)) = content {
            response["content"][media_type] = json!({ "schema": schema });
        }
        self
    }

    /// It needs no credential.
    pub fn open(mut self) -> Self {
        self.operation["security"] = json!([]);
        self
    }

    pub fn probe(self) -> Self {
        Self { is_probe: true, ..self.open() }
    }
}

pub fn document(routes: Vec<Route>) -> String {
    let mut paths = json!({});
    for route in routes {
        paths[route.path][route.method] = route.operation;
    }
    let description = "Hand tasks between agents, and get checked results back. A duration is like 30s or 2h; in a \
        query, a bare number is seconds. An administrator may add the headers baton-as and baton-namespace.";
    let document = json!({
        "openapi": "3.1.0",
        "info": { "title": "Baton", "version": "1.0", "description": description },
        "security": [{ "bearer": [] }],
        "paths": paths,
        "components": components(),
    });
    format!("{document:#}\n").replace("#/$defs/", "#/components/schemas/")
}

/// A message of the contract, without the fields that the path and the headers give.
pub fn message<M: prost::Name>() -> Value {
    let mut schema =
        descriptor::<M>().map(|message| json_schema::of_message(&message)).unwrap_or_default();
    for key in ["handoff_id", "lease_token", "request_id"] {
        schema["properties"].as_object_mut().map(|properties| properties.remove(key));
    }
    schema
}

pub fn object(properties: Value, required: &[&str]) -> Value {
    let mut schema = closed(properties);
    schema["required"] = required.into();
    schema
}

pub fn named(schema: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{schema}") })
}

fn parameter(place: &str, name: &str, kind: &str, description: &str) -> Value {
    json!({ "name": name, "in": place, "required": place == "path", "description": description, "schema": { "type": kind } })
}

fn components() -> Value {
    let (text, flag, count) =
        (json!({ "type": "string" }), json!({ "type": "boolean" }), json!({ "type": "integer" }));
    let state = descriptor::<Handoff>().ok().and_then(|handoff| handoff.get_field_by_name("state"));
    let mut schemas = json_schema::definitions();
    schemas["State"] = state.map(|state| json_schema::of_kind(&state.kind())).unwrap_or_default();
    schemas["Lease"] = message::<Lease>();
    schemas["Brief"] =
        object(json!({ "handoff_id": text, "status": named("State") }), &["handoff_id", "status"]);
    let status = json!({
        "handoff_id": text, "status": named("State"), "is_final": flag, "reason": text,
        "sender_agent_id": text, "receiver_agent_id": text, "attempt": count,
        "fraction": { "type": "number" }, "question_number": count,
        "earliest_start": { "type": "string", "format": "date-time" },
        "result": {
            "type": "object",
            "description": "Once it has ended or has a question: a handoff-result/v1 packet; its schema is schemas/handoff-result-v1.json.",
        },
        "checkpoint": {}, "rollback": message::<Rollback>(),
        "is_repeat": flag, "warnings": { "type": "array", "items": text },
    });
    schemas["Status"] = object(status, &["handoff_id", "status"]);
    let error = json!({
        "type": { "const": "handoff_error" },
        "handoff_id": { "type": ["string", "null"] },
        "error_code": { "type": "string", "description": "An ErrorReason of the contract, or RESULT_ and a refusal's name." },
        "error_message": text,
        "rollback_required": { "type": "boolean", "description": "The task stays with the caller, in the state given." },
        "original_task_state": {},
        "fields": { "type": "array", "items": object(json!({ "field": text, "cause": text }), &["field", "cause"]) },
        "metadata": { "type": "object", "additionalProperties": text },
        "status": named("State"),
    });
    let required = [
        "type",
        "handoff_id",
        "error_code",
        "error_message",
        "rollback_required",
        "original_task_state",
    ];
    schemas["Error"] = object(error, &required);
    json!({
        "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer" } },
        "parameters": {
            "id": parameter("path", "id", "string", "The handoff's id."),
            "wait": parameter("query", "wait", "string", "How long to wait: 60s at most."),
            "key": parameter("header", "Idempotency-Key", "string", "Makes the call safe to repeat."),
            "lease": parameter("header", "Baton-Lease", "string", "The lease token, unless that is the bearer token."),
        },
        "responses": { "Error": {
            "description": "The call changed nothing, unless the status is 503. After 429 or 503, repeat it as Retry-After says.",
            "content": { "application/json": { "schema": named("Error") } },
        } },
        "schemas": schemas,
    })
}
