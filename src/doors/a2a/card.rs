//! What an agent's card says.

use a2a::AgentCard;
use serde_json::json;

use crate::{
    contract::{
        error::{Error, Result},
        packet::a2a::EXTENSION,
        proto::v1::Agent,
    },
    doors::ingress::Door,
};

/// `url` is where the reader reaches the HTTP port. The extended card adds the input schemas.
pub fn of(agent: &Agent, door: &Door, url: &str, is_extended: bool) -> Result<AgentCard> {
    let (name, description) = (&agent.name, agent.description());
    let summary = match description.summary.as_str() {
        "" => format!("The agent {name}, reached through Baton."),
        summary => summary.to_owned(),
    };
    let mut skills: Vec<_> =
        agent.capabilities.iter().filter(|capability| agent.can(capability)).collect();
    if skills.is_empty() {
        skills.push(name);
    }
    let skill =
        |id: &&String| json!({ "id": id, "name": id, "description": summary, "tags": [id] });
    let interface = |binding, url| json!({ "protocolBinding": binding, "url": url, "protocolVersion": a2a::VERSION });
    let mut grpc = interface(a2a::TRANSPORT_PROTOCOL_GRPC, door.site.grpc_beside(url));
    grpc["tenant"] = name.as_str().into();
    let mut card = json!({
        "name": name,
        "description": summary,
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [
            interface(a2a::TRANSPORT_PROTOCOL_JSONRPC, format!("{url}/a2a/{name}")),
            interface(a2a::TRANSPORT_PROTOCOL_HTTP_JSON, format!("{url}/a2a/{name}")),
            grpc,
        ],
        "capabilities": {
            "streaming": true,
            "pushNotifications": door.services.outbox.can_push(),
            "extendedAgentCard": true,
            "extensions": [{
                "uri": EXTENSION,
                "description": "A part may hold a handoff/v1 packet, with a deadline, a policy and a schema for the result.",
                "params": is_extended.then(|| json!({ "inputSchemas": description.input_schemas })),
            }],
        },
        "defaultInputModes": ["text/plain", "application/json", "*/*"],
        "defaultOutputModes": ["text/plain", "application/json", "*/*"],
        "skills": skills.iter().map(skill).collect::<Vec<_>>(),
        "securitySchemes": { "bearer": { "httpAuthSecurityScheme": { "scheme": "Bearer" } } },
    });
    if door.trust.anonymous.is_none() {
        card["securityRequirements"] = json!([{ "schemes": { "bearer": {} } }]);
    }
    a2a_pb::protojson_conv::from_value(card).map_err(Error::internal)
}
