//! The routes that a receiver calls.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};

use super::call::{Call, period};
use crate::{
    contract::{
        envelope::Checks,
        error::{Error, Result},
        json::Json,
        packet::{self, Acknowledged},
        proto::{
            Word,
            v1::{acknowledgment::Answer, submit_result_request::Submission, *},
        },
    },
    doors::ingress::{
        http_errors,
        json_views::{self, ok, reply},
    },
    service::check_acknowledgment,
};

pub async fn receive(call: Call) -> Result<Response> {
    let [wait, lease, accept, instance, build] =
        call.parameters(["wait", "lease", "accept", "instance", "build"])?;
    if !["", "{}"].contains(&call.body.trim()) {
        return Err(Error::invalid(
            "",
            "this route takes no body: give wait, lease and accept in the query",
        ));
    }
    let request = ReceiveHandoffRequest {
        wait: period("wait", wait)?,
        instance: instance.unwrap_or_default(),
        build: build.unwrap_or_default(),
        lease_period: period("lease", lease)?,
        accept: accept
            .map_or(Ok(true), |text| text.parse())
            .map_err(|_| Error::invalid("accept", "must be true or false"))?,
        request_id: call.idempotency_key()?,
        ..Default::default()
    };
    match call.services.receiving.receive_handoff(&call.caller, request).await?.delivery {
        Some(delivery) => ok(&json_views::delivery(&delivery)?),
        None => Ok(StatusCode::NO_CONTENT.into_response()),
    }
}

pub async fn acknowledge(mut call: Call) -> Result<Response> {
    call.parameters([])?;
    let Acknowledged { answer, receiver, handoff_id } =
        call.read(|body| packet::read_acknowledgment(&packet::parse(&body)?))?;
    if handoff_id.is_some_and(|id| !id.eq_ignore_ascii_case(&call.id)) {
        return Err(Error::invalid("handoff_id", "is not the one in the path"));
    }
    if receiver.is_some_and(|receiver| receiver != call.caller.name) {
        return Err(Error::at(
            ErrorReason::PermissionDenied,
            "receiver_agent_id",
            format!("is not the caller, {}", call.caller.name),
        ));
    }
    let (services, caller, request_id) = (&call.services, &call.caller, call.idempotency_key()?);
    let (estimate, is_rejection) = match &answer {
        Answer::Accept(acceptance) => (acceptance.estimated_completion_time, false),
        Answer::Reject(_) => (None, true),
    };
    let rejected = || {
        ok(&Json::object([("handoff_id", call.id.as_str().into()), ("status", "rejected".into())]))
    };
    // Before the receive, which would leave an offer open that nobody knows of.
    let acknowledgment = Acknowledgment { answer: Some(answer) };
    check_acknowledgment(&acknowledgment, Checks::new(&services.limits))?;
    let mut offer = None;
    let lease_token = if caller.lease().is_some() || !call.header("Baton-Lease")?.is_empty() {
        call.lease_token()?
    } else {
        // Receives share one space of keys, so this one's is made the handoff's own.
        let request_id =
            if request_id.is_empty() { String::new() } else { format!("{}/{request_id}", call.id) };
        let received = services.receiving.receive_handoff(
            caller,
            ReceiveHandoffRequest { handoff_id: call.id.clone(), request_id, ..Default::default() },
        );
        match received.await?.delivery {
            Some(delivery) => offer.insert(delivery).lease().token.clone(),
            None if is_rejection => return rejected(),
            None => {
                return Err(Error::new(
                    ErrorReason::LeaseLost,
                    "this was acknowledged before, and that lease has ended",
                ));
            }
        }
    };
    let acknowledgment = Some(acknowledgment);
    let answered = services.holding.acknowledge_handoff(
        caller,
        AcknowledgeHandoffRequest { lease_token: lease_token.clone(), acknowledgment, request_id },
    );
    if answered.await?.lease.is_none() {
        return rejected();
    }

    let lease = services.holding.renew_unattended(caller, lease_token, estimate).await?;
    let handoff = call.handoff(None).await?;
    let mut body =
        Json::object([("handoff_id", handoff.id.as_str().into()), ("status", "accepted".into())]);
    let user_token =
        offer.as_ref().map(|offer| offer.lease().user_token.clone()).unwrap_or_default();
    *body.entry("lease") = packet::write_message(&Lease { user_token, ..lease })?;
    if let Some(offer) = offer {
        *body.entry("packet") =
            packet::write_delivery(&Delivery { handoff: Some(handoff), ..offer }, None)?;
    }
    ok(&body)
}

pub async fn progress(mut call: Call) -> Result<Response> {
    let request = ReportProgressRequest {
        lease_token: call.lease_token()?,
        request_id: call.idempotency_key()?,
        ..call.request(|_| ())?
    };
    let response = call.services.holding.report_progress(&call.caller, request).await?;
    let mut body = packet::write_message(&response)?;
    *body.entry("stop") = Json::Bool(response.stop);
    ok(&body)
}

pub async fn result(mut call: Call) -> Result<Response> {
    call.parameters([])?;
    let (lease_token, request_id) = (call.lease_token()?, call.idempotency_key()?);
    let reading = call.read(|body| {
        // A failure that is badly written must not pass for a result in plain text.
        let names_error = body.match_indices("handoff_error").any(|(at, _)| {
            body[..at]
                .trim_end_matches(|c: char| c.is_whitespace() || "\"':".contains(c))
                .ends_with("type")
                && body[..at].ends_with(['"', '\''])
        });
        let error = names_error
            .then(|| packet::parse(&body))
            .transpose()?
            .and_then(|value| packet::read_error(&value));
        error.unwrap_or(Ok(SubmitResultRequest {
            submission: Some(Submission::RawText(body)),
            ..Default::default()
        }))
    });
    let request = SubmitResultRequest { lease_token, request_id, ..reading? };
    let response = call.services.holding.submit_result(&call.caller, request).await?;
    let Some(refusal) = &response.refusal else {
        let mut body = json_views::in_brief(&call.id, response.state());
        json_views::note_unchecked(&mut body, &response.warnings);
        return ok(&body);
    };
    let mut body = http_errors::shape(
        &format!("result_{}", refusal.kind().word()),
        &refusal.repair_text,
        &call.id,
    );
    *body.entry("fields") = http_errors::fields(
        refusal.violations.iter().map(|fault| (fault.pointer.as_str(), fault.message.as_str())),
    );
    *body.entry("status") = Json::String(response.state().word());
    Ok(reply(StatusCode::UNPROCESSABLE_ENTITY, &body))
}

pub async fn release(mut call: Call) -> Result<Response> {
    let request = ReleaseHandoffRequest {
        lease_token: call.lease_token()?,
        request_id: call.idempotency_key()?,
        ..call.request(|_| ())?
    };
    ok(&json_views::in_brief(
        &call.id,
        call.services.holding.release_handoff(&call.caller, request).await?.state(),
    ))
}

pub async fn usage(mut call: Call) -> Result<Response> {
    let request = AddUsageRequest {
        lease_token: call.lease_token()?,
        request_id: call.idempotency_key()?,
        ..call.request(|_| ())?
    };
    ok(&packet::write_message(&call.services.holding.add_usage(&call.caller, request).await?)?)
}

pub async fn begin_once(mut call: Call) -> Result<Response> {
    let request = BeginOnceRequest {
        lease_token: call.lease_token()?,
        request_id: call.idempotency_key()?,
        ..call.request(|_| ())?
    };
    let response = call.services.holding.begin_once(&call.caller, request).await?;
    let mut body = packet::write_message(&response)?;
    *body.entry("is_saved") = Json::Bool(!response.value_json.is_empty());
    ok(&body)
}

pub async fn finish_once(mut call: Call) -> Result<Response> {
    let request = FinishOnceRequest {
        lease_token: call.lease_token()?,
        request_id: call.idempotency_key()?,
        ..call.request(|_| ())?
    };
    ok(&packet::write_message(&call.services.holding.finish_once(&call.caller, request).await?)?)
}
