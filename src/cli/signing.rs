//! `baton signing-key` and `baton sign`, and the signing of what other commands send.

use std::path::{Path, PathBuf};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use clap::{Args, Subcommand};
use tokio_rustls::rustls::pki_types::{PrivatePkcs8KeyDer, pem::PemObject};

use super::{files, offline::read_packet, output::print};
use crate::{
    contract::{
        error::{Error, Result},
        json::Json,
        packet::{self, Form},
        proto::v1::{ResultPacket, SendHandoffRequest},
    },
    domain::signing,
    server::write_secret,
};

#[derive(Args)]
pub struct SigningKey {
    #[command(subcommand)]
    command: KeyCommand,
}

#[derive(Subcommand)]
enum KeyCommand {
    /// Write a new private key to a file, and print its public key
    New { file: PathBuf },
    /// Print the public key of a private one
    Show { file: PathBuf },
}

impl SigningKey {
    pub fn run(self) -> Result<()> {
        if let KeyCommand::New { file } = &self.command {
            let der = Ed25519KeyPair::generate()
                .and_then(|key| key.to_pkcs8v1())
                .map_err(Error::internal)?;
            let pem = format!(
                "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----",
                BASE64.encode(der)
            );
            write_secret(file, &pem, false)?;
        }
        let (KeyCommand::New { file } | KeyCommand::Show { file }) = &self.command;
        print(hex::encode(Signer::read(file)?.0.public_key()))
    }
}

#[derive(Args)]
pub struct Signing {
    /// Sign with the private key in this file
    #[arg(long, env = "BATON_SIGNING_KEY", value_name = "FILE")]
    pub signing_key: Option<PathBuf>,
}

impl Signing {
    pub fn signer(&self) -> Result<Option<Signer>> {
        self.signing_key.as_deref().map(Signer::read).transpose()
    }
}

pub struct Signer(Ed25519KeyPair);

impl Signer {
    fn read(path: &Path) -> Result<Self> {
        let der = PrivatePkcs8KeyDer::from_pem_slice(files::read(path)?.as_bytes()).ok();
        let key = der.and_then(|der| {
            Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der()).ok()
        });
        key.map(Self).ok_or_else(|| {
            Error::local(
                files::name(path),
                "it holds no Ed25519 private key in PEM, as `baton signing-key new` writes it",
            )
        })
    }

    fn packet_of(&self, send: &SendHandoffRequest) -> Result<Json> {
        Ok(signing::sign(packet::write_handoff(send)?, &self.0))
    }

    pub fn send(&self, send: SendHandoffRequest) -> Result<SendHandoffRequest> {
        Ok(SendHandoffRequest {
            envelope: Form::Baton.read(self.packet_of(&send)?)?.envelope,
            ..send
        })
    }

    pub fn result(&self, result: ResultPacket, handoff_id: &str) -> Result<ResultPacket> {
        let result = ResultPacket { in_reply_to: handoff_id.into(), ..result };
        packet::read_result(signing::sign(packet::write_result(&result)?, &self.0))
    }
}

#[derive(Args)]
pub struct Sign {
    /// A packet or a result packet, or `-` for stdin
    file: PathBuf,
    /// The file with the private key
    #[arg(long, env = "BATON_SIGNING_KEY", value_name = "FILE")]
    signing_key: PathBuf,
}

impl Sign {
    pub fn run(self) -> Result<()> {
        let (signer, value) = (Signer::read(&self.signing_key)?, files::read_json(&self.file)?);
        let within = |error: Error| error.within(files::name(&self.file));
        if packet::is_result(&value) {
            if packet::read_result(value.clone()).map_err(within)?.in_reply_to.is_empty() {
                return Err(within(Error::invalid("in_reply_to", "must be the handoff's id")));
            }
            return print(format!("{:#}", signing::sign(value, &signer.0)));
        }
        let (_, send) = read_packet(value, &self.file)?;
        if !send.user_token.is_empty() {
            return Err(within(Error::invalid(
                "",
                "a signed packet is stored whole, so give the end user's token at the send",
            )));
        }
        print(format!("{:#}", signer.packet_of(&send)?))
    }
}
