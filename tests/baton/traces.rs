//! Traces, as a collector on this machine receives them.

use axum::{
    Router,
    body::{Body, Bytes},
    routing::post,
};
use http_body_util::{BodyExt, Full};
use nix::sys::signal::SIGTERM;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span,
};
use prost::Message;
use tokio::sync::watch;

use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const SENDER: &str = "b7ad6b7169203331";

/// Its URL, and the spans that it has had over either protocol.
async fn collector() -> (String, watch::Receiver<Vec<Span>>) {
    let (received, spans) = watch::channel(Vec::new());
    let take = move |bytes: &[u8]| {
        let request = ExportTraceServiceRequest::decode(bytes).unwrap();
        assert!(format!("{:?}", request.resource_spans[0].resource).contains("\"baton\""));
        let scopes = request.resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        received.send_modify(|all| all.extend(scopes.flat_map(|scope| scope.spans)));
    };
    let take_frame = take.clone();
    let routes =
        Router::new().route("/v1/traces", post(async move |body: Bytes| take(&body))).route(
            "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            post(async move |body: Bytes| {
                take_frame(&body[5..]);
                let done = [("grpc-status".parse().unwrap(), 0.into())].into_iter().collect();
                let empty =
                    Full::new(Bytes::from_static(&[0; 5])).with_trailers(async { Some(Ok(done)) });
                ([("content-type", "application/grpc")], Body::new(empty))
            }),
        );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    (url, spans)
}

async fn serve(cli: &Cli, variables: &[(&str, &str)]) -> Running {
    let address = cli.url.trim_start_matches("http://");
    let mut command = cli.command(&[
        "serve",
        "--listen",
        address,
        "--log-format",
        "json",
        "--log",
        "baton=debug",
    ]);
    let mut server = Running::start(
        command.envs(variables.iter().copied()).env("OTEL_BSP_SCHEDULE_DELAY", "20"),
    );
    server.says("serving").await;
    server
}

fn new_cli(folder: &tempfile::TempDir) -> Cli {
    Cli::new(folder.path(), &format!("http://{}", own_address()))
}

#[tokio::test]
async fn a_delegation_two_levels_deep_is_one_connected_trace() {
    for protocol in ["http/protobuf", "grpc"] {
        let (folder, (url, mut spans)) = (tempfile::tempdir().unwrap(), collector().await);
        let cli = new_cli(&folder);
        let mut server = serve(
            &cli,
            &[("OTEL_EXPORTER_OTLP_ENDPOINT", &url), ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)],
        )
        .await;
        let mut workers = Vec::new();
        for (agent, script) in [
            ("lead", "baton send --to deputy --goal b --output"),
            ("deputy", "baton send --to clerk --goal c --output"),
            ("clerk", "printf %s \"$TRACEPARENT\""),
        ] {
            cli.admin().register(agent).await;
            workers.push(cli.spawn(&["work", "--once", "--as", agent, "--", "sh", "-c", script]));
        }
        let mut send =
            cli.command(&["send", "--to", "lead", "--goal", "a secret plan", "--output"]);
        let seen_by_clerk =
            finish(send.env("TRACEPARENT", format!("00-{TRACE}-{SENDER}-01")), b"").await.ok();

        let spans = soon(spans.wait_for(|spans| spans.len() == 12)).await.unwrap().clone();
        assert!(spans.iter().all(|span| hex::encode(&span.trace_id) == TRACE
            && span.start_time_unix_nano <= span.end_time_unix_nano));
        let mut parent = SENDER.to_owned();
        for agent in ["lead", "deputy", "clerk"] {
            let own = spans.iter().find(|span| span.name == format!("handoff {agent}")).unwrap();
            assert_eq!(hex::encode(&own.parent_span_id), parent);
            let stays = spans.iter().filter(|span| {
                span.parent_span_id == own.span_id && !span.name.starts_with("handoff")
            });
            assert_eq!(
                stays.map(|span| span.name.as_str()).collect::<Vec<_>>(),
                ["queued", "offered", "working"]
            );
            assert!(own.attributes.iter().any(|attribute| attribute.key == "baton.disposition"));
            parent = hex::encode(&own.span_id);
        }
        assert_eq!(seen_by_clerk, format!("00-{TRACE}-{parent}-01"));
        assert!(!format!("{spans:?}").contains("secret plan"));
        server.says("result_accepted").await;
        let log = server.log();
        let mut lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        assert!(lines.any(|line| line["message"] == "event" && line["trace_id"] == TRACE));
    }
}

#[tokio::test]
async fn a_trace_that_is_not_sampled_is_only_passed_on() {
    let (folder, (url, mut spans)) = (tempfile::tempdir().unwrap(), collector().await);
    let cli = new_cli(&folder);
    let _server = serve(&cli, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &url)]).await;
    let (admin, mut traces) = (cli.admin(), Vec::new());
    admin.register("analyst").await;
    for trace in [json!({ "traceparent": format!("00-{TRACE}-{SENDER}-00") }), json!({})] {
        let sent = admin
            .send_handoff(msg! { "envelope": envelope(json!({})), "trace": trace })
            .await
            .unwrap()
            .handoff
            .unwrap();
        admin.cancel(&sent.id).await.unwrap();
        traces.push(sent.trace.unwrap());
    }
    assert!(
        traces[0].traceparent.starts_with(&format!("00-{TRACE}"))
            && traces[0].traceparent.ends_with("-00")
    );
    let spans = soon(spans.wait_for(|spans| spans.len() >= 2)).await.unwrap();
    assert!(spans.iter().all(|span| hex::encode(&span.trace_id) == traces[1].trace_id));
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_neither_work_nor_a_stop() {
    let (folder, silent) =
        (tempfile::tempdir().unwrap(), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (cli, url) = (new_cli(&folder), format!("http://{}", silent.local_addr().unwrap()));
    let hour = ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
    let mut server = serve(
        &cli,
        &[("OTEL_EXPORTER_OTLP_ENDPOINT", &url), ("OTEL_BSP_MAX_QUEUE_SIZE", "2"), hour],
    )
    .await;
    let (admin, mut held_open) = (cli.admin(), None);
    let analyst = admin.register("analyst").await;
    for _ in 0..10 {
        admin.send(json!({})).await.unwrap();
        assert_eq!(
            analyst.take().await.submit("done").await.unwrap().state(),
            HandoffState::Completed
        );
        if held_open.is_none() {
            held_open = Some(soon(silent.accept()).await.unwrap());
        }
    }
    assert_eq!(server.end(SIGTERM).await, Some(0));
}
