//! Judges what a receiver submits against the return contract.

mod reading;
mod refusal;
mod reply;
pub mod schema;
pub mod transcript;

use prost::Message;

pub use self::refusal::refuse;
use self::{
    reading::{Reading, Target},
    schema::{Schema, within_budget},
};
use crate::contract::{
    envelope::Checks,
    error::{Error, Result},
    json::{Decimal, Json, Liberties, Parser},
    limits::Limits,
    packet,
    proto::v1::{
        Artifact, ErrorReason, Refusal, RefusalKind, ResultPacket, ResultStatus, ReturnContract,
        Violation, fixed_result, result_packet::Output, submit_result_request::Submission,
    },
};

/// A return contract, with its schema compiled.
#[derive(Clone, Copy)]
pub struct Contract<'a> {
    pub goal: &'a str,
    pub terms: &'a ReturnContract,
    pub schema: Option<&'a Schema>,
    pub limits: &'a Limits,
}

impl<'a> Contract<'a> {
    fn target(&self) -> Target<'a> {
        Target {
            schema: self.schema,
            aligns: self.terms.align,
            max_depth: self.limits.max_json_depth,
        }
    }
}

/// A submission that has been read and checked. Only [`judge`] makes one.
#[derive(Debug, Clone)]
pub struct Judged {
    packet: ResultPacket,
    refusal: Option<Refusal>,
    is_confident: bool,
}

impl Judged {
    /// Its status is never unspecified.
    pub fn packet(&self) -> &ResultPacket {
        &self.packet
    }

    /// Why the output does not fit the contract, whatever the packet's status.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.refusal.as_ref()
    }

    pub fn with_artifacts(mut self, artifacts: impl IntoIterator<Item = Artifact>) -> Self {
        self.packet.artifacts.extend(artifacts);
        self
    }

    pub fn unsigned(mut self) -> Self {
        self.packet.signed_packet.clear();
        self
    }

    pub fn is_confident(&self) -> bool {
        self.is_confident
    }
}

/// Fails only for a malformed request. An output that does not fit is a judgment, not an error.
pub fn judge(submission: Submission, contract: Contract<'_>) -> Result<Judged> {
    let limits = contract.limits;
    let mut packet = match submission {
        Submission::Result(packet) => {
            check_packet(&packet, limits)?;
            ResultPacket {
                raw_text: String::new(),
                recovery: Vec::new(),
                review_score: None,
                ..packet
            }
        }
        Submission::RawText(text) if text.len() > limits.max_result_bytes => {
            return Err(Error::limit("raw_text", "max_result_bytes", limits.max_result_bytes));
        }
        Submission::RawText(text) => {
            match reply::read(&text, contract.goal).or_else(|| packet_in(&text, contract)) {
                None => {
                    match contract.terms.min_confidence.and_then(|_| reply::split_confidence(&text))
                    {
                        Some((answer, confidence)) => ResultPacket {
                            output: Some(Output::OutputText(answer.to_owned())),
                            confidence: Some(confidence),
                            raw_text: text,
                            ..Default::default()
                        },
                        None => ResultPacket {
                            output: Some(Output::OutputText(text)),
                            ..Default::default()
                        },
                    }
                }
                Some(Ok(packet)) => ResultPacket { raw_text: text, ..packet },
                Some(Err(refusal)) => {
                    let status = ResultStatus::Completed.into();
                    let packet = ResultPacket { status, raw_text: text, ..Default::default() };
                    return Ok(Judged { packet, refusal: Some(refusal), is_confident: false });
                }
            }
        }
    };
    if packet.status() == ResultStatus::Unspecified {
        packet.set_status(ResultStatus::Completed);
    }
    let checked = bounded(limits, || {
        let value = check_output(&mut packet, contract)?;
        check_confidence(&mut packet, value.as_ref(), contract)
    });
    Ok(Judged { packet, is_confident: checked == Ok(true), refusal: checked.err() })
}

/// The one safe reading of a text. Without a schema, any JSON value fits.
pub fn extract(
    text: &str,
    schema: Option<&Schema>,
    aligns: bool,
    limits: &Limits,
) -> Result<Reading, Refusal> {
    if let Some(reply) = reply::read(text, "") {
        return Err(reply.err().unwrap_or_else(|| {
            refuse(RefusalKind::NoJson, "", "it asks a question, or declines the task")
        }));
    }
    bounded(limits, || {
        reading::read(text, Target { schema, aligns, max_depth: limits.max_json_depth })
    })
}

/// A model's reply as a text result. `None` if it holds none, or none that can be told from its reasoning.
pub fn text_in_reply(reply: &str) -> Option<String> {
    let reply = reading::without_codes(reply);
    let said = reading::after_reasoning(&reply)?.replace('\x1b', "");
    Some(said).filter(|said| !said.trim().is_empty())
}

/// A payload is a program's JSON, so it must fit as it stands.
pub fn check_payload(payload: &str, schema: &Schema, limits: &Limits) -> Result<()> {
    const PATH: &str = "envelope.payload_json";
    let parsed = Parser::strict(payload, limits.max_json_depth).whole();
    let value = parsed.unwrap_or(Json::Null);
    let violations = bounded(limits, || {
        Ok(if schema.accepts(&value) { Vec::new() } else { schema.violations(&value) })
    });
    let errors = violations.unwrap_or_else(|refusal| refusal.violations).into_iter().map(
        |Violation { pointer, message }| {
            Error::at(ErrorReason::InvalidPayload, &format!("{PATH}{pointer}"), message)
        },
    );
    errors.reduce(Error::and).map_or(Ok(()), Err)
}

/// The sender's fixed result must fit as it stands.
pub fn check_fixed(output: &fixed_result::Output, contract: Contract<'_>) -> Result<()> {
    let refuse = |cause: &str| Err(Error::invalid("envelope.delivery.fallback_result", cause));
    let text = match output {
        fixed_result::Output::OutputText(_) if contract.terms.wants_json() => {
            return refuse("must be JSON, as the return contract asks");
        }
        fixed_result::Output::OutputText(_) => return Ok(()),
        fixed_result::Output::OutputJson(text) => text,
    };
    match bounded(contract.limits, || {
        reading::read_json(text, Target { aligns: false, ..contract.target() })
    }) {
        Ok(reading) if reading.liberties == Liberties::default() => Ok(()),
        Ok(_) => refuse("fits the output schema only once it is unwrapped"),
        Err(refusal) => {
            let faults: Vec<_> = refusal
                .violations
                .iter()
                .map(|fault| format!("{} {}", fault.pointer, fault.message))
                .collect();
            refuse(&format!("does not fit the return contract: {}", faults.join("; ").trim()))
        }
    }
}

fn bounded<T>(limits: &Limits, check: impl FnOnce() -> Result<T, Refusal>) -> Result<T, Refusal> {
    within_budget(*limits.max_check_time, check)
        .unwrap_or_else(|cause| Err(refuse(RefusalKind::TooCostly, "", cause.0)))
}

pub fn check_packet(packet: &ResultPacket, limits: &Limits) -> Result<()> {
    if packet.encoded_len() > limits.max_result_bytes {
        return Err(Error::limit("result", "max_result_bytes", limits.max_result_bytes));
    }
    let mut checks = Checks::new(limits);
    checks.key("result.id", &packet.id);
    checks.fraction("result.confidence", packet.confidence);
    checks.artifacts("result.artifacts", &packet.artifacts);
    checks.finish()
}

/// The result packet that a text holds, if it holds one.
fn packet_in(text: &str, contract: Contract<'_>) -> Option<Result<ResultPacket, Refusal>> {
    let limits = contract.limits;
    let reading = bounded(limits, || {
        reading::read_packet(text, contract.target(), !contract.terms.wants_json()).transpose()
    });
    let as_packet = |Reading { value, liberties }| {
        let packet = ResultPacket {
            recovery: liberties.steps(),
            review_score: None,
            ..packet::read_result(value)?
        };
        check_packet(&packet, limits).map(|()| packet)
    };
    Some(reading.transpose()?.and_then(|reading| {
        as_packet(reading).map_err(|error| {
            refuse(RefusalKind::Schema, "", format!("in the result packet, {error}"))
        })
    }))
}

/// Leaves the packet with the output in the contract's form, and gives its value if that is JSON.
fn check_output(
    packet: &mut ResultPacket,
    contract: Contract<'_>,
) -> Result<Option<Json>, Refusal> {
    let (wants_json, target) = (contract.terms.wants_json(), contract.target());
    let Reading { value, liberties } = match &packet.output {
        None if wants_json => {
            return Err(refuse(RefusalKind::NoJson, "", "the result has no output"));
        }
        Some(Output::OutputJson(text)) => match reading::read_json(text, target)? {
            plain if plain.liberties == Liberties::default() => return Ok(Some(plain.value)),
            unwrapped => unwrapped,
        },
        Some(Output::OutputText(text)) if wants_json => reading::read(text, target)?,
        Some(Output::OutputText(text)) => {
            return reading::check_text(text, target.max_depth).map(|()| None);
        }
        None => return Ok(None),
    };
    packet.recovery.extend(liberties.steps());
    packet.recovery.sort_unstable();
    packet.recovery.dedup();
    let written = packet.output.replace(Output::OutputJson(value.to_string()));
    if let Some(Output::OutputText(text) | Output::OutputJson(text)) =
        written.filter(|_| packet.raw_text.is_empty())
    {
        packet.raw_text = text;
    }
    Ok(Some(value))
}

/// Whether the result is as confident as the contract asks.
fn check_confidence(
    packet: &mut ResultPacket,
    output: Option<&Json>,
    contract: Contract<'_>,
) -> Result<bool, Refusal> {
    let exact = |number: f64| Decimal::parse(&number.to_string());
    let mut stated = packet.confidence.and_then(exact);
    if let (None, Some(Json::Number(text))) = (&stated, output.and_then(|o| o.get("confidence"))) {
        stated =
            Decimal::parse(text).filter(|n| (exact(0.0)..=exact(1.0)).contains(&Some(n.clone())));
        packet.confidence = stated.as_ref().and_then(|_| text.parse().ok());
    }
    match contract.terms.min_confidence {
        None => Ok(true),
        Some(minimum) if stated.is_some() => Ok(stated >= exact(minimum)),
        // A draft is the sender's to judge, so only a claim of completion needs a confidence.
        Some(_) if packet.status() != ResultStatus::Completed => Ok(false),
        Some(_) => {
            let cause = "a confidence from 0 to 1 is required, in the result packet or the output";
            Err(refuse(RefusalKind::Schema, "/confidence", cause))
        }
    }
}
