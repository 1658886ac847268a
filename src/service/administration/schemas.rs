//! Named schemas.

use std::sync::Arc;

use super::Administration;
use crate::{
    contract::{
        error::{Error, Result},
        packet,
        proto::v1::*,
        results::schema::{Direction, breaks, is_schema_name, version_before},
    },
    domain::{
        auth::Caller,
        registry::{Entry, kind},
    },
    service::{handler::serves, paging::Page},
};

const PATH: &str = "schema.schema_json";

serves!(administration: create_schema, get_schema, list_schemas);

impl Administration {
    pub async fn create_schema(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: CreateSchemaRequest,
    ) -> Result<CreateSchemaResponse> {
        self.registry.catch_up().await?;
        let schema = request.schema.unwrap_or_default();
        let act = self.registry.act(caller, "create schema", &schema.name, &request.request_id)?;
        if !is_schema_name(&schema.name) {
            return Err(Error::invalid(
                "schema.name",
                "must be like `report@1`: a name, `@` and a version",
            ));
        }
        let namespace_state = self.registry.namespace(caller)?;
        let compiled = self
            .checker
            .schema(&schema.schema_json, PATH, Direction::Output, &namespace_state)
            .await?;
        let mut response = CreateSchemaResponse::default();
        if !namespace_state.schemas.contains_key(&schema.name) {
            compiled.vet(PATH)?;
            let known = namespace_state.schemas.keys().map(String::as_str);
            if let Some(name) = version_before(&schema.name, known) {
                let text = &namespace_state.schema(name)?.schema_json;
                let old =
                    self.checker.schema(text, PATH, Direction::Output, &namespace_state).await?;
                let bytes = old.text_bytes() + compiled.text_bytes();
                let compare =
                    move |limits: &_| Ok(breaks(&old, &compiled, Direction::Output, limits));
                response.breaks = self.checker.apart(bytes, compare).await?;
                response.previous_name = name.to_owned();
            }
        }
        let namespace = caller.namespace.clone();
        let changed = self
            .registry
            .administer(caller, act, move |registry, _| {
                let meaning = |schema: &NamedSchema| {
                    packet::parse(&schema.schema_json).map(|value| value.canonical())
                };
                match registry.namespace(&namespace)?.schemas.get(&schema.name) {
                    None => Ok(vec![Entry::put(&namespace, kind::SCHEMA, &schema.name, &schema)]),
                    Some(stored) if meaning(stored) == meaning(&schema) => Ok(Vec::new()),
                    Some(_) => {
                        let cause = format!(
                            "{} is another schema, and never changes: use a new version",
                            schema.name
                        );
                        Err(Error::at(ErrorReason::AlreadyExists, "schema.name", cause))
                    }
                }
            })
            .await?;
        Ok(CreateSchemaResponse { changed, ..response })
    }

    pub async fn get_schema(
        &self,
        caller: &Arc<Caller>,
        request: GetSchemaRequest,
    ) -> Result<GetSchemaResponse> {
        self.registry.catch_up().await?;
        self.records.require_live(caller).await?;
        Ok(GetSchemaResponse {
            schema: Some(self.registry.namespace(caller)?.schema(&request.name)?.clone()),
        })
    }

    pub async fn list_schemas(
        &self,
        caller: &Arc<Caller>,
        request: ListSchemasRequest,
    ) -> Result<ListSchemasResponse> {
        self.registry.catch_up().await?;
        self.records.require_live(caller).await?;
        let named = |name: &String| NamedSchema { name: name.clone(), ..NamedSchema::default() };
        let names: Vec<_> = self.registry.namespace(caller)?.schemas.keys().map(named).collect();
        let (schemas, next_page_token) = Page::of(
            names.iter(),
            |schema| &schema.name,
            (request.page_size, &request.page_token),
            &self.limits,
        );
        Ok(ListSchemasResponse { schemas, next_page_token })
    }
}
