//! Compiles the contract with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;
use prost_types::FileDescriptorSet;

/// Messages with a secret in them. `src/contract/proto/mod.rs` gives each a `Debug` that prints no field.
const SECRET_BEARING: [&str; 18] = [
    ".baton.v1.BeginOnceRequest",
    ".baton.v1.FinishOnceRequest",
    ".baton.v1.AddUsageRequest",
    ".baton.v1.CreateConsoleLinkResponse",
    ".baton.v1.ListPermittedToolsRequest",
    ".baton.v1.GetWebhookSecretResponse",
    ".baton.v1.SendHandoffRequest",
    ".baton.v1.ProvideInputRequest",
    ".baton.v1.RedriveHandoffRequest",
    ".baton.v1.TransferHandoffRequest",
    ".baton.v1.AuthorizeToolCallRequest",
    ".baton.v1.Lease",
    ".baton.v1.AcknowledgeHandoffRequest",
    ".baton.v1.ReportProgressRequest",
    ".baton.v1.SubmitResultRequest",
    ".baton.v1.ReleaseHandoffRequest",
    ".baton.v1.CreateAgentResponse",
    ".baton.v1.CreateTokenResponse",
];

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
    let contract = protox::compile(&files, ["proto"])?;
    fs::write(out.join("contract.binpb"), contract.encode_to_vec())?;

    let mut messages = tonic_prost_build::Config::new();
    messages.enable_type_names().btree_map(["."]).skip_debug(SECRET_BEARING);
    tonic_prost_build::configure()
        .build_server(false)
        .build_transport(false)
        .compile_fds_with_config(contract.clone(), messages)?;

    // Servers are generated apart from clients: they are private, and only they refuse unknown fields.
    compile_private(contract, out.join("server"))?;
    let storage =
        protox::compile(["src/domain/stored/storage.proto"], ["src/domain/stored", "proto"])?;
    compile_private(storage, out.join("storage"))
}

fn compile_private(files: FileDescriptorSet, out: PathBuf) -> Result<(), Box<dyn Error>> {
    fs::create_dir_all(&out)?;
    tonic_prost_build::configure()
        .build_client(false)
        .codec_path("crate::doors::grpc::codec::StrictCodec")
        .extern_path(".baton.v1", "crate::contract::proto::v1")
        .btree_map(".")
        .out_dir(out)
        .compile_fds(files)?;
    Ok(())
}
