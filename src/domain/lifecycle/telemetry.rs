//! What a handoff measures of itself, as its events happen.

use rand::RngExt;

use super::transition::Transition;
use crate::{
    contract::{
        envelope::Traceparent,
        proto::{
            Word,
            time::{duration, duration_ms},
            v1::{
                BuildTelemetry, EventContent, EventReason, HandoffEvent, HandoffState, ResultStatus,
            },
        },
    },
    domain::routing::went_well,
};

const MAX_BUILDS: usize = 16;

pub trait Sampler: Sync {
    /// Says whether a trace is recorded, given its id and the span that it is entered from, if any.
    fn samples(&self, trace_id: u128, parent: Option<Traceparent>) -> bool;
}

impl Transition<'_> {
    /// Takes note of an event, before it is applied.
    pub(super) fn measure(
        &mut self,
        state: HandoffState,
        reason: EventReason,
        content: &EventContent,
    ) {
        let (left, handoff) = (self.record.state(), self.record.handoff_mut());
        let stay_ms = handoff.stay_ms(self.env.now_ms);
        // Steps before the last have no contract.
        let has_schema = !handoff.telemetry().output_schema.is_empty() && handoff.steps_left == 0;
        let mut results = (0, 0);
        let telemetry = handoff.telemetry_mut();
        let clock = match left {
            _ if state == left => None,
            HandoffState::Queued | HandoffState::Offered => Some(&mut telemetry.time_queued),
            HandoffState::Working => Some(&mut telemetry.time_working),
            _ => None,
        };
        if let Some(clock) = clock {
            *clock = Some(duration(clock.map_or(0, duration_ms) + stay_ms));
        }
        if let Some(result) = content.result.as_ref().filter(|_| left == HandoffState::Working) {
            let is_refused = content.refusal.is_some();
            let is_checked = is_refused || result.status() == ResultStatus::Completed;
            results = (u32::from(has_schema && is_checked), u32::from(has_schema && is_refused));
            telemetry.results_checked += results.0;
            telemetry.results_refused += results.1;
            telemetry.repairs += u32::from(reason == EventReason::ResultRefused);
            if !is_refused {
                telemetry.confidence = result.confidence;
            }
        }
        if let Some(review) = &content.review {
            telemetry.review_score = review.score;
        }
        if let Some(build) = self.build_telemetry().filter(|_| results != (0, 0)) {
            build.results_checked += results.0;
            build.results_refused += results.1;
        }
    }

    /// Takes note of what an event says of the build that held the work.
    pub(super) fn measure_build(&mut self, event: &HandoffEvent) {
        if let Some(build) = self.build_telemetry().filter(|_| !event.build.is_empty()) {
            let has_failed =
                event.reason() == EventReason::WorkFailed || went_well(event) == Some(false);
            build.deliveries += u32::from(event.reason() == EventReason::Accepted);
            build.failed_attempts += u32::from(has_failed);
        }
    }

    /// The telemetry of the last holder's build, if the holder has named one.
    pub(super) fn build_telemetry(&mut self) -> Option<&mut BuildTelemetry> {
        let name = self.record.build_name()?;
        let builds = &mut self.record.handoff_mut().telemetry_mut().builds;
        (builds.len() < MAX_BUILDS || builds.contains_key(&name))
            .then(|| builds.entry(name).or_default())
    }

    pub(super) fn count_retry(&mut self, reason: EventReason) {
        *self.record.handoff_mut().telemetry_mut().retries.entry(reason.word()).or_default() += 1;
    }

    pub(super) fn count_fallback(&mut self) {
        self.record.fell_back = true;
        let handoff = self.record.handoff_mut();
        let agent = handoff.agent.clone();
        let left = &mut handoff.telemetry_mut().fell_back_from;
        left.extend((!agent.is_empty() && !left.contains(&agent)).then_some(agent));
    }

    /// Gives the handoff a trace id, and a span between its sender's and its receiver's. Where no
    /// span would be exported, the sender's context passes through, so that the trace has no hole.
    pub(super) fn open_span(&mut self) {
        let trace = self.record.handoff_mut().trace_mut();
        let parent = Traceparent::parse(&trace.traceparent);
        let trace_id =
            parent.map(|parent| parent.trace_id).or(Traceparent::trace_id(&trace.trace_id));
        let trace_id = trace_id.unwrap_or_else(|| self.random.random_range(1..=u128::MAX));
        if trace.trace_id.is_empty() {
            trace.trace_id = format!("{trace_id:032x}");
        }
        if let Some(sampler) = self.env.sampler {
            let (span_id, is_sampled) =
                (self.random.random_range(1..=u64::MAX), sampler.samples(trace_id, parent));
            trace.traceparent = Traceparent { trace_id, span_id, is_sampled }.to_string();
            self.record.parent_span_id = Some(parent.map_or(0, |parent| parent.span_id));
        }
    }
}
