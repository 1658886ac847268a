//! `baton signing-key` and `baton sign`, and the signing of what other commands send.

use std::path::{Path, PathBuf};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use clap::{Args, Subcommand};
use tokio_rustls::rustls::pki_types::{PrivatePkcs8KeyDer, pem::PemObject};

use super::{files, offline::read_packet, output::print};
use crate::{
    contract::{
        envelope::SCHEMA_PATH,
        error::{Error, Result},
        json::Json,
        limits::Limits,
        packet::{self, Form, as_delivered},
        proto::{
            Word,
            v1::{submit_result_request::Submission, *},
        },
        results::{
            Contract, judge,
            schema::{Direction, Schema},
        },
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
        // To sign a signed packet anew would hide that it was changed.
        if !send.envelope().signed_packet.is_empty() {
            return Ok(send);
        }
        Ok(SendHandoffRequest {
            envelope: Form::Baton.read(self.packet_of(&send)?)?.envelope,
            ..send
        })
    }

    /// Baton takes a signed result only as written, so the worker reads its own text first, as Baton would.
    pub fn submission(
        &self,
        mut request: SubmitResultRequest,
        delivery: &Delivery,
    ) -> Result<SubmitResultRequest> {
        let Some(submission) = request.submission.take() else { return Ok(request) };
        let send = as_delivered(delivery);
        // The server holds the result to its own limits.
        let limits = Limits { max_result_bytes: usize::MAX, ..Limits::default() };
        let terms = send.envelope().return_contract();
        let compile = |text| {
            Schema::compile(
                text,
                SCHEMA_PATH,
                Direction::Output,
                &|name| Err(name.to_owned()),
                &limits,
            )
        };
        let schema = Some(terms.output_schema_json.as_str())
            .filter(|text| !text.is_empty())
            .map(compile)
            .transpose()?;
        let contract = Contract {
            goal: &send.envelope().task().goal,
            terms,
            schema: schema.as_ref(),
            limits: &limits,
        };
        let judged = judge(submission, contract)?
            .with_artifacts(request.files.drain(..).map(Artifact::from));
        let mut result = match judged.refusal() {
            // There is no output that Baton could refuse in its turn.
            Some(refusal)
                if judged.packet().output.is_none()
                    && judged.packet().status() == ResultStatus::Completed =>
            {
                ResultPacket::failed(&refusal.kind().word(), &refusal.repair_text, None)
            }
            _ => judged.packet().clone(),
        };
        let handoff = delivery.handoff();
        if !["", &handoff.id, handoff.packet_id()].contains(&result.in_reply_to.as_str()) {
            result = ResultPacket::failed(
                "misaddressed",
                "the result is in reply to another handoff",
                None,
            );
        }
        result.in_reply_to.clone_from(&handoff.id);
        let signed = packet::read_result(signing::sign(packet::write_result(&result)?, &self.0))?;
        Ok(SubmitResultRequest { submission: Some(Submission::Result(signed)), ..request })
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
