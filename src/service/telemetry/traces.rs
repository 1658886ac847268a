//! OpenTelemetry spans: one for a handoff, and under it one for each stay in a state.
//!
//! A handoff outlives processes, so no span is held open. Each is built from the stored record by
//! the replica that commits its end. Spans hold names and counts, and none of a handoff's content.

use std::time::{Duration, SystemTime};

use opentelemetry::{
    Context, InstrumentationScope, KeyValue,
    trace::{SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceState},
};
use opentelemetry_otlp::{Protocol, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{BatchSpanProcessor, Config, SamplingDecision, ShouldSample, SpanData, SpanProcessor},
};
use prost_types::Timestamp;

use crate::{
    contract::{
        envelope::Traceparent,
        proto::{
            Word,
            time::duration_ms,
            v1::{HandoffEvent, HandoffState},
            wording,
        },
    },
    domain::{lifecycle::Sampler, stored::Record},
};

/// A collector that is down holds up a stop for no longer than this.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Tracer {
    /// Exports on a thread of its own, and drops spans when its queue is full.
    processor: BatchSpanProcessor,
    sampler: Box<dyn ShouldSample>,
}

impl Sampler for Tracer {
    fn samples(&self, trace_id: u128, parent: Option<Traceparent>) -> bool {
        let parent = parent.map(|parent| {
            Context::new().with_remote_span_context(context(parent, TraceState::NONE))
        });
        let sampled = self.sampler.should_sample(
            parent.as_ref(),
            trace_id.into(),
            "handoff",
            &SpanKind::Server,
            &[],
            &[],
        );
        sampled.decision == SamplingDecision::RecordAndSample
    }
}

impl Tracer {
    /// `None` unless the `OTEL_*` variables ask for an export.
    pub fn from_environment() -> Option<Self> {
        let variable = |name| std::env::var(name).unwrap_or_default().trim().to_ascii_lowercase();
        let named = variable("OTEL_TRACES_EXPORTER");
        let (known, unknown): (Vec<_>, Vec<_>) =
            named.split(',').map(str::trim).partition(|name| ["", "otlp", "none"].contains(name));
        if !unknown.is_empty() {
            tracing::warn!(
                ?unknown,
                "OTEL_TRACES_EXPORTER names exporters that Baton lacks: it has otlp and none"
            );
        }
        let is_wanted = match known.into_iter().max().unwrap_or_default() {
            _ if variable("OTEL_SDK_DISABLED") == "true" => false,
            "" => ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
                .into_iter()
                .any(|name| !variable(name).is_empty()),
            "otlp" => true,
            _ => false,
        };
        if !is_wanted {
            return None;
        }
        let protocols = ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"]
            .map(|name| (name, variable(name)));
        let (known, unknown): (Vec<_>, Vec<_>) = protocols
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .partition(|(_, value)| ["grpc", "http/protobuf"].contains(&value.as_str()));
        for (name, value) in unknown {
            tracing::warn!(
                value,
                "{name} names a protocol that Baton lacks: it has grpc and http/protobuf"
            );
        }
        let builder = opentelemetry_otlp::SpanExporter::builder();
        let exporter = match known.first() {
            Some((_, value)) if value == "grpc" => builder.with_tonic().build(),
            _ => builder.with_http().with_protocol(Protocol::HttpBinary).build(),
        };
        let Ok(exporter) = exporter.inspect_err(
            |cause| tracing::warn!(%cause, "cannot export traces: check the OTEL_* variables"),
        ) else {
            return None;
        };
        let mut resource = Resource::builder()
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        if variable("OTEL_SERVICE_NAME").is_empty()
            && !variable("OTEL_RESOURCE_ATTRIBUTES").contains("service.name=")
        {
            resource = resource.with_service_name("baton");
        }
        let mut processor = BatchSpanProcessor::builder(exporter).build();
        processor.set_resource(&resource.build());
        Some(Self { processor, sampler: Config::default().sampler })
    }

    /// Exports what an event ends. `since` is when the handoff came into the state that it leaves.
    pub fn event(&self, record: &Record, event: &HandoffEvent, since: Option<Timestamp>) {
        let handoff = record.handoff();
        let own = Traceparent::parse(&handoff.trace().traceparent).filter(|own| own.is_sampled);
        let Some((own, parent_span_id)) = own.zip(record.parent_span_id) else { return };
        let time = |time: Option<Timestamp>| {
            time.and_then(|time| SystemTime::try_from(time).ok()).unwrap_or(SystemTime::UNIX_EPOCH)
        };
        let state = handoff.trace().tracestate.parse().unwrap_or(TraceState::NONE);
        let stay = SpanData {
            span_context: context(
                Traceparent { span_id: rand::random_range(1..=u64::MAX), ..own },
                state.clone(),
            ),
            parent_span_id: own.span_id.into(),
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: event.previous_state().word().into(),
            start_time: time(since),
            end_time: time(event.time),
            attributes: vec![
                KeyValue::new("baton.agent", event.agent.clone()),
                KeyValue::new("baton.attempt", i64::from(event.attempt)),
                KeyValue::new("baton.reason", event.reason().word()),
            ],
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: if event.content().failures.is_empty() {
                Status::Unset
            } else {
                Status::error(event.reason().word())
            },
            instrumentation_scope: InstrumentationScope::builder("baton").build(),
        };
        if event.state().is_final() {
            self.processor.on_end(SpanData {
                span_context: context(own, state),
                parent_span_id: SpanId::from(parent_span_id),
                parent_span_is_remote: parent_span_id != 0,
                span_kind: SpanKind::Server,
                name: format!("handoff {}", handoff.agent).trim_end().to_owned().into(),
                start_time: time(handoff.create_time),
                attributes: attributes(record),
                status: if event.state() == HandoffState::Failed {
                    Status::error(event.reason().word())
                } else {
                    Status::Unset
                },
                ..stay.clone()
            });
        }
        self.processor.on_end(stay);
    }

    /// Blocks while it exports what is left.
    pub fn close(&self) {
        _ = self.processor.shutdown_with_timeout(FLUSH_TIMEOUT);
    }
}

fn context(span: Traceparent, state: TraceState) -> SpanContext {
    SpanContext::new(
        span.trace_id.into(),
        span.span_id.into(),
        TraceFlags::default().with_sampled(span.is_sampled),
        true,
        state,
    )
}

fn attributes(record: &Record) -> Vec<KeyValue> {
    let (handoff, telemetry) = (record.handoff(), record.handoff().telemetry());
    let texts = [
        ("baton.handoff.id", handoff.id.clone()),
        ("baton.namespace", record.namespace.clone()),
        ("baton.sender", handoff.sender.clone()),
        ("baton.agent", handoff.agent.clone()),
        ("baton.task.type", handoff.task_type.clone()),
        ("baton.protocol_version", telemetry.protocol_version.clone()),
        ("baton.output_schema", telemetry.output_schema.clone()),
        ("baton.state", record.state().word()),
        ("baton.reason", handoff.reason().word()),
        ("baton.disposition", handoff.disposition().word()),
        ("baton.retry_reasons", wording::retries(telemetry)),
    ];
    let usage = telemetry.usage();
    let counts = [
        ("baton.time_queued_ms", telemetry.time_queued.map_or(0, duration_ms)),
        ("baton.time_working_ms", telemetry.time_working.map_or(0, duration_ms)),
        ("baton.input_tokens", usage.input_tokens.try_into().unwrap_or(i64::MAX)),
        ("baton.output_tokens", usage.output_tokens.try_into().unwrap_or(i64::MAX)),
        ("baton.tool_calls", usage.tool_calls.into()),
        ("baton.repairs", telemetry.repairs.into()),
        ("baton.retries", telemetry.retry_count().into()),
    ];
    let scores = [
        ("baton.confidence", telemetry.confidence),
        ("baton.review_score", telemetry.review_score),
    ];
    let texts = texts
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(key, text)| KeyValue::new(key, text));
    let scores = scores.into_iter().filter_map(|(key, score)| Some(KeyValue::new(key, score?)));
    texts.chain(counts.map(|(key, count)| KeyValue::new(key, count))).chain(scores).collect()
}
