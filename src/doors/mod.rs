//! A door for each protocol, over one ingress. A door translates, and holds no rule.

pub mod a2a;
pub mod console;
pub mod grpc;
pub mod http;
pub mod ingress;
pub mod mcp;
