//! Compiles the contract with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use heck::ToSnakeCase;
use prost::Message;
use prost_reflect::{DescriptorPool, MessageDescriptor, MethodDescriptor};
use prost_types::FileDescriptorSet;
use tonic_prost_build::Builder;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    println!("cargo:rerun-if-changed=src/domain/stored/storage.proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let mut files = Vec::new();
    for entry in fs::read_dir("proto/baton/v1")? {
        files.push(entry?.path());
    }
    files.retain(|path| path.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).include_imports(true).open_files(&files)?;
    let (contract, pool) = (compiler.file_descriptor_set(), compiler.descriptor_pool());
    let secret_bearing: Vec<_> = pool.all_messages().filter(has_secret).collect();
    fs::write(
        out.join("opaque_debug.rs"),
        secret_bearing.iter().map(opaque_debug).collect::<String>(),
    )?;
    fs::write(out.join("rpcs.rs"), rpcs(&pool))?;
    fs::write(out.join("contract.binpb"), contract.encode_to_vec())?;

    let mut messages = tonic_prost_build::Config::new();
    messages.enable_type_names().btree_map(["."]);
    messages.bytes([".baton.v1.UploadFileRequest.data", ".baton.v1.DownloadFileResponse.data"]);
    // These are large and mostly unset, in messages that are copied and moved at every step.
    for field in [
        "Handoff.envelope",
        "Handoff.result",
        "EventContent.envelope",
        "EventContent.result",
        "HandoffEvent.content",
        "SaltedContent.content",
    ] {
        messages.boxed(format!(".baton.v1.{field}"));
    }
    messages.skip_debug(secret_bearing.iter().map(|message| format!(".{}", message.full_name())));
    tonic_prost_build::configure()
        .build_server(false)
        .build_transport(false)
        .compile_fds_with_config(contract.clone(), messages)?;

    // Servers are generated apart from clients: they are private, and only they refuse unknown fields.
    compile_private(contract, boxed_responses(&pool), out.join("server"))?;
    let storage =
        protox::compile(["src/domain/stored/storage.proto"], ["src/domain/stored", "proto"])?;
    compile_private(storage, tonic_prost_build::configure(), out.join("storage"))
}

/// tonic moves a response many times on its way out, and most hold a whole handoff.
fn boxed_responses(pool: &DescriptorPool) -> Builder {
    let rpcs = pool.services().flat_map(|service| service.methods().collect::<Vec<_>>());
    let unary = rpcs.filter(|rpc| !rpc.is_client_streaming() && !rpc.is_server_streaming());
    unary.map(|rpc| rpc.output()).fold(tonic_prost_build::configure(), |builder, response| {
        let boxed = format!("::std::boxed::Box<crate::contract::proto::v1::{}>", response.name());
        builder.extern_path(format!(".{}", response.full_name()), boxed)
    })
}

fn compile_private(
    files: FileDescriptorSet,
    builder: Builder,
    out: PathBuf,
) -> Result<(), Box<dyn Error>> {
    fs::create_dir_all(&out)?;
    builder
        .build_client(false)
        .codec_path("crate::doors::grpc::codec::StrictCodec")
        .extern_path(".baton.v1", "crate::contract::proto::v1")
        .btree_map(".")
        .out_dir(out)
        .compile_fds(files)?;
    Ok(())
}

fn has_secret(message: &MessageDescriptor) -> bool {
    message.fields().any(|field| field.options().has_field_by_name("debug_redact"))
}

/// A `Debug` that prints no field.
fn opaque_debug(message: &MessageDescriptor) -> String {
    let name = message.name();
    format!(
        "impl std::fmt::Debug for {name} {{
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {{
                f.debug_struct({name:?}).finish_non_exhaustive()
            }}
        }}\n"
    )
}

/// A module with the types of each RPC, and the macro `for_each_service`. That calls
/// `callback! { Service: unary { method(Rpc, Request, Response) [key] [wait]; ... } streams { ... } }`.
fn rpcs(pool: &DescriptorPool) -> String {
    let (mut modules, mut calls) = (String::new(), String::new());
    // A service that takes a stream is bound by hand.
    for service in pool.services().filter(|it| !it.methods().any(|rpc| rpc.is_client_streaming())) {
        let (mut unary, mut streams) = (String::new(), String::new());
        for rpc in service.methods() {
            let (input, output) = (rpc.input(), rpc.output());
            let (name, request, response) = (rpc.name(), input.name(), output.name());
            let (method, mut reply) =
                (name.to_snake_case(), format!("super::super::v1::{response}"));
            if rpc.is_server_streaming() {
                streams += &format!("{method}({name}Stream, {request}, {response});\n");
                reply = format!(
                    "futures_util::stream::BoxStream<'static, crate::contract::error::Result<{reply}>>"
                );
            } else {
                let key = key_field(&rpc).map(|field| format!("key {field}")).unwrap_or_default();
                let wait = input.get_field_by_name("wait").map_or("", |_| "wait wait");
                unary += &format!("{method}({name}, {request}, {response}) [{key}] [{wait}];\n");
            }
            modules += &format!(
                "pub mod {method} {{
                    pub type Request = super::super::v1::{request};
                    pub type Response = {reply};
                }}\n"
            );
        }
        calls += &format!(
            "$callback! {{ {}: unary {{ {unary} }} streams {{ {streams} }} }}\n",
            service.name()
        );
    }
    format!(
        "{modules} macro_rules! for_each_service {{ ($callback:ident) => {{ {calls} }} }}
        pub(crate) use for_each_service;"
    )
}

/// The field that makes a repeat of a request safe.
fn key_field(rpc: &MethodDescriptor) -> Option<&'static str> {
    match rpc.name() {
        "SendHandoff" => Some("idempotency_key"),
        "AuthorizeToolCall" => Some("call_id"),
        _ => rpc.input().get_field_by_name("request_id").map(|_| "request_id"),
    }
}
