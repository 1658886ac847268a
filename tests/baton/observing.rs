//! Telemetry, statistics and metrics, against the counts of a known workload.

use crate::support::*;

/// Five handoffs end: three with the analyst, one that falls back from it, and one that is canceled.
/// Gives the id of the one that was repaired and retried.
async fn workload(w: &World) -> String {
    w.admin
        .create_schema(msg! { "schema": { "name": "count@1", "schemaJson": SCHEMA } })
        .await
        .unwrap();
    let standby = w.admin.register("standby").await;
    let counting = json!({
        "task": { "type": "count" },
        "metadata": { "protocolVersion": "1.2" },
        "policy": { "allowedTools": { "values": ["grep"] } },
        "returnContract": { "outputSchemaJson": r#"{"$ref": "count@1"}"# },
    });
    let id = w.send(counting.clone()).await;
    w.clock.advance(seconds(200));
    let first = w.analyst.take().await;
    first
        .report(
            json!({ "usage": { "inputTokens": 100, "outputTokens": 10 }, "leasePeriod": "900s" }),
        )
        .await
        .unwrap();
    first.authorize("grep", "{}", "1").await;
    first.authorize("rm", "{}", "2").await;
    w.clock.advance(seconds(300));
    first.fail("no").await;
    let second = w.analyst.take().await;
    second.submit(r#"{"n": "1"}"#).await.unwrap();
    second.give(json!({ "outputJson": r#"{"n": 1}"#, "confidence": 0.75 })).await;

    w.begin(counting).await.submit(r#"{"n": 2}"#).await.unwrap();
    let once = json!({ "delivery": { "retry": { "maxAttempts": 1 } } });
    w.begin(once.clone()).await.fail("no").await;
    let routes = in_steps(json!([[{ "agent": "analyst" }, { "agent": "standby" }]]));
    w.begin(and(routes, once)).await.fail("no").await;
    standby.take().await.give(json!({ "outputText": "done", "usage": { "inputTokens": 7 } })).await;
    w.supervisor.cancel(&w.send(json!({})).await).await.unwrap();
    id
}

async fn scrape(w: &World, token: &str) -> (u16, String) {
    let response = web().get(w.http_url("/metrics")).bearer_auth(token).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

/// The sum of a metric's series that have all of these labels.
fn sum(metrics: &str, name: &str, labels: &[&str]) -> f64 {
    let series = metrics.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
    let series = series.filter(|line| labels.iter().all(|label| line.contains(label)));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[tokio::test]
async fn a_handoff_tells_what_it_took() {
    let w = World::new().await;
    let telemetry = w.status(&workload(&w).await).await.telemetry.unwrap();
    let (queued, working) = (telemetry.time_queued.unwrap(), telemetry.time_working.unwrap());
    assert!(
        (200..300).contains(&queued.seconds) && (300..400).contains(&working.seconds),
        "{telemetry:?}"
    );
    let expected: Telemetry = msg! {
        "protocolVersion": "1.2", "outputSchema": "count@1", "confidence": 0.75,
        "usageByAgent": { "analyst": { "inputTokens": 100, "outputTokens": 10, "toolCalls": 1 } },
        "resultsChecked": 2, "resultsRefused": 1, "repairs": 1, "retries": { "work_failed": 1 },
    };
    assert_eq!(Telemetry { time_queued: None, time_working: None, ..telemetry }, expected);
}

async fn read(w: &World, window: &str) -> GetStatisticsResponse {
    w.admin.get_statistics(msg! { "window": window }).await.unwrap()
}

async fn until_folded(w: &World) {
    until(async || w.count("SELECT COUNT(*) FROM rollups WHERE period = 0").await == 0).await;
}

#[tokio::test]
async fn statistics_equal_the_workload() {
    let w = World::new().await;
    workload(&w).await;
    let all = read(&w, "3600s").await;
    let counts = |group: &Statistics| Statistics { p50: None, p95: None, ..group.clone() };
    let total: Statistics = msg! {
        "handoffs": 5, "completed": 3, "failed": 1, "canceled": 1, "fallbacks": 1, "retries": 2,
        "resultsChecked": 3, "resultsRefused": 1, "inputTokens": 107, "outputTokens": 10, "toolCalls": 1,
        "schemaFailureRate": 1.0 / 3.0, "fallbackRate": 0.2, "meanRetries": 0.4,
    };
    assert_eq!(all.total.as_ref().map(counts), Some(total));
    let agents: Vec<_> = all
        .agents
        .iter()
        .map(|a| (a.name.as_str(), a.handoffs, a.completed, a.fallback_rate, a.input_tokens))
        .collect();
    assert_eq!(agents, [("analyst", 5, 2, 0.2, 100), ("standby", 1, 1, 0.0, 7)]);
    assert!(
        all.agents[0].p50.unwrap().seconds < 100
            && (500..600).contains(&all.agents[0].p95.unwrap().seconds)
    );
    let schemas: Vec<_> = all
        .schemas
        .iter()
        .map(|s| (s.name.as_str(), s.protocol_version.as_str(), s.schema_failure_rate))
        .collect();
    assert_eq!(schemas, [("count@1", "1.2", 1.0 / 3.0)]);
    let types: Vec<_> = all.task_types.iter().map(|t| (t.name.as_str(), t.mean_retries)).collect();
    assert_eq!(types, [("", 1.0 / 3.0), ("count", 0.5)]);
    assert_eq!((all.trend.len(), all.trend.iter().map(|point| point.handoffs).sum()), (61, 5));
}

#[tokio::test]
async fn folded_statistics_are_the_same_on_any_server() {
    let mut w = World::new().await;
    workload(&w).await;
    let all = read(&w, "3600s").await;
    until_folded(&w).await;
    w.stop().await;
    w.start_again().await;
    for window in ["3600s", "86400s", "2592000s"] {
        let again = read(&w, window).await;
        assert_eq!(
            (&again.total, &again.agents, &again.schemas),
            (&all.total, &all.agents, &all.schemas)
        );
    }
    if w.database.is_some() {
        let (_replica, admin) = w.replica(&[]).await;
        assert_eq!(admin.get_statistics(msg! {}).await.unwrap().total, all.total);
    }
}

#[tokio::test]
async fn the_stats_command_prints_the_statistics() {
    let w = World::new().await;
    workload(&w).await;
    let printed = w.cli().run(&["stats"]).await.ok();
    assert!(
        printed.contains("5 handoffs ended: 3 completed") && printed.contains("33.3%"),
        "{printed}"
    );
    assert_eq!(w.cli().run(&["stats", "--json"]).await.json()["total"]["retries"], "2");
}

#[tokio::test]
async fn a_window_of_over_a_year_is_refused() {
    let w = World::new().await;
    w.cli().run(&["stats", "--window", "2y"]).await.fails_with("366 days");
}

#[tokio::test]
async fn a_window_leaves_out_what_ended_before_it() {
    let w = World::new().await;
    workload(&w).await;
    let all = read(&w, "3600s").await;
    until_folded(&w).await;
    w.clock.advance(seconds(2 * 3600));
    assert_eq!(read(&w, "3600s").await.total.unwrap().handoffs, 0);
    assert_eq!(read(&w, "86400s").await.total, all.total);
}

/// Registers an observer, and an agent in another namespace. Gives the observer's token.
async fn observer_token(w: &World) -> String {
    w.admin.with_role("watcher", json!({ "rights": ["RIGHT_OBSERVE"] })).await;
    w.admin.put_namespace(msg! { "namespace": { "name": "other" } }).await.unwrap();
    w.admin.in_namespace("other").unwrap().register("secret-agent").await;
    w.token_of("watcher").await
}

#[tokio::test]
async fn metrics_equal_the_workload() {
    let w = World::new().await;
    let token = observer_token(&w).await;
    workload(&w).await;
    w.begin(json!({})).await;
    for _ in 0..2 {
        w.send(json!({ "route": { "agent": "standby" } })).await;
    }
    w.clock.advance(seconds(30));
    web().get(w.http_url("/made/up")).send().await.unwrap();

    let (status, metrics) = scrape(&w, &token).await;
    assert_eq!(status, 200);
    let expected: [(&str, &[&str], f64); 16] = [
        ("baton_calls_total", &[r#"method="SendHandoff""#, r#"code="Ok""#], 8.0),
        ("baton_calls_total", &[r#"method="other""#, r#"code="404""#], 1.0),
        ("baton_call_duration_seconds_count", &[r#"method="SubmitResult""#], 7.0),
        ("baton_handoffs_sent_total", &[], 8.0),
        ("baton_handoffs_ended_total", &[r#"state="completed""#], 3.0),
        ("baton_handoffs_ended_total", &[r#"agent="standby""#, r#"disposition="fallback""#], 1.0),
        ("baton_handoffs_ended_total", &[r#"state="failed""#], 1.0),
        ("baton_handoff_duration_seconds_count", &[], 5.0),
        ("baton_retries_total", &[r#"agent="analyst""#, r#"reason="work_failed""#], 2.0),
        ("baton_results_refused_total", &[r#"kind="schema""#], 1.0),
        ("baton_tokens_total", &[r#"direction="input""#], 107.0),
        ("baton_tool_calls_total", &[r#"decision="deny""#], 1.0),
        ("baton_queue_depth", &[r#"agent="standby""#], 2.0),
        ("baton_leases", &[r#"agent="analyst""#], 1.0),
        ("baton_breaker_open", &[], 0.0),
        ("baton_ready", &[], 1.0),
    ];
    for (name, labels, count) in expected {
        assert_eq!(sum(&metrics, name, labels), count, "{name} {labels:?} in\n{metrics}");
    }
    assert!(sum(&metrics, "baton_queue_age_seconds", &[r#"agent="standby""#]) >= 30.0);
    assert_eq!(
        sum(&metrics, "baton_batch_size_count", &[]),
        sum(&metrics, "baton_commit_duration_seconds_count", &[])
    );
    assert!(sum(&metrics, "baton_batch_size_sum", &[]) >= 20.0);
    assert!(!metrics.contains("made/up"));
}

#[tokio::test]
async fn an_observer_sees_the_metrics_of_its_namespace_only() {
    let w = World::new().await;
    let token = observer_token(&w).await;
    let (status, metrics) = scrape(&w, &token).await;
    assert_eq!(status, 200);
    assert!(!metrics.contains("secret-agent"));
    assert!(scrape(&w, &w.admin_token).await.1.contains("secret-agent"));
}

#[tokio::test]
async fn metrics_need_the_right_to_observe() {
    let w = World::new().await;
    assert_eq!(
        (scrape(&w, &w.token_of("analyst").await).await.0, scrape(&w, "none").await.0),
        (403, 401)
    );
}

#[tokio::test]
async fn an_open_breaker_shows_in_the_metrics() {
    let w = World::with(&["--breaker-failures", "1"]).await;
    w.begin(json!({})).await.fail("no").await;
    assert_eq!(
        sum(&scrape(&w, &w.admin_token).await.1, "baton_breaker_open", &[r#"agent="analyst""#]),
        1.0
    );
}

#[tokio::test]
async fn the_schema_failure_rate_leaves_out_results_that_had_no_schema() {
    let w = World::new().await;
    let held = w.begin(with_schema()).await;
    held.submit("no").await.unwrap();
    held.submit(r#"{"n": 1}"#).await.unwrap();
    w.begin(json!({})).await.submit("text").await.unwrap();
    assert_eq!(
        w.admin.get_statistics(msg! {}).await.unwrap().total.unwrap().schema_failure_rate,
        0.5
    );
}

#[tokio::test]
async fn statistics_name_nothing_above_the_readers_clearance() {
    let w = World::new().await;
    w.admin.with_role("vault", json!({ "clearance": "CLASSIFICATION_RESTRICTED" })).await;
    for (kind, level) in
        [("merger", "CLASSIFICATION_RESTRICTED"), ("lunch", "CLASSIFICATION_INTERNAL")]
    {
        let fields = json!({ "route": { "agent": "vault" }, "task": { "type": kind }, "policy": { "classification": level } });
        w.supervisor.cancel(&w.send(fields).await).await.unwrap();
    }
    let observer = w.admin.with_role("watcher", json!({ "rights": ["RIGHT_OBSERVE"] })).await;
    for (reader, expected) in [(&observer, &["lunch"][..]), (&w.admin, &["lunch", "merger"])] {
        let seen = reader.get_statistics(msg! {}).await.unwrap();
        assert_eq!(
            seen.task_types.iter().map(|row| row.name.as_str()).collect::<Vec<_>>(),
            expected
        );
        assert_eq!(seen.total.unwrap().handoffs, expected.len() as u64);
    }
}
