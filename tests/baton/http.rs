//! The HTTP door. Every response here is also checked against the OpenAPI description.

use tokio::sync::OnceCell;

use crate::support::*;

struct Http {
    url: String,
    token: String,
    headers: Vec<(&'static str, String)>,
}

impl Http {
    async fn of(w: &World, agent: &str) -> Self {
        Self { url: w.http_url(""), token: w.token_of(agent).await, headers: Vec::new() }
    }

    fn with(&self, name: &'static str, value: &str) -> Self {
        Self {
            url: self.url.clone(),
            token: self.token.clone(),
            headers: [&self.headers[..], &[(name, value.to_owned())]].concat(),
        }
    }

    fn under(&self, answer: &Value) -> Self {
        self.with("baton-lease", answer["lease"]["token"].as_str().unwrap())
    }

    async fn open(&self, method: &str, path: &str, body: Vec<u8>) -> reqwest::Response {
        let request = web()
            .request(method.to_uppercase().parse().unwrap(), format!("{}{path}", self.url))
            .bearer_auth(&self.token)
            .body(body);
        soon(
            self.headers
                .iter()
                .fold(request, |request, (name, value)| request.header(*name, value))
                .send(),
        )
        .await
        .unwrap()
    }

    async fn description(&self) -> &'static Value {
        static DESCRIPTION: OnceCell<Value> = OnceCell::const_new();
        let reading = async || {
            let response = web().get(format!("{}/v1/openapi.json", self.url)).send().await.unwrap();
            serde_json::from_str(&response.text().await.unwrap()).unwrap()
        };
        DESCRIPTION.get_or_init(reading).await
    }

    async fn call(&self, method: &str, path: &str, body: Vec<u8>) -> (u16, Value) {
        let response = self.open(method, path, body).await;
        let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
        let route: Vec<_> = path.split('?').next().unwrap().split('/').collect();
        let route: Vec<_> = route
            .iter()
            .enumerate()
            .map(|(index, part)| if index == 3 && route[2] == "handoff" { "{id}" } else { part })
            .collect();
        let description = self.description().await;
        let described = match description["paths"][route.join("/")][method]["responses"]
            .get(status.to_string())
        {
            None if status >= 400 => &description["components"]["responses"]["Error"],
            described => {
                described.unwrap_or_else(|| panic!("{status} from {path} is not described"))
            }
        };
        let Some(schema) = described.pointer("/content/application~1json/schema") else {
            return (status, text.into());
        };
        let schema = and(schema.clone(), json!({ "components": description["components"] }));
        let body = serde_json::from_str(&text).unwrap();
        jsonschema::validate(&schema, &body)
            .unwrap_or_else(|error| panic!("{path}: {error} in {text}"));
        (status, body)
    }

    async fn get(&self, path: &str) -> (u16, Value) {
        self.call("get", path, Vec::new()).await
    }

    async fn post(&self, path: &str, body: impl ToString) -> (u16, Value) {
        self.call("post", path, body.to_string().into_bytes()).await
    }

    async fn send(&self, query: &str, packet: impl ToString) -> String {
        let (status, body) = self.post(&format!("/v1/handoff{query}"), packet).await;
        assert_eq!(status, 202, "{body}");
        format!("/v1/handoff/{}", body["handoff_id"].as_str().unwrap())
    }
}

fn sample(name: &str) -> Value {
    serde_json::from_slice(
        &std::fs::read(root().join(format!("examples/packets/{name}.json"))).unwrap(),
    )
    .unwrap()
}

#[track_caller]
fn is_error((status, body): (u16, Value), expected: u16, code: &str, text: &str) -> Value {
    assert_eq!((status, body["error_code"].as_str()), (expected, Some(code)), "{body}");
    assert!(body["error_message"].as_str().unwrap().contains(text), "{body}");
    body
}

#[tokio::test]
async fn agentpubs_routes_work_as_its_users_write_them() {
    let w = World::new().await;
    w.admin
        .put_agent(msg! { "agent": { "name": "analyst", "capabilities": ["tax"] } })
        .await
        .unwrap();
    let (supervisor, analyst) = (Http::of(&w, "supervisor").await, Http::of(&w, "analyst").await);
    let agents = supervisor.get("/v1/agents/capable?task_type=tax").await.1;
    assert_eq!(
        (agents["agents"].as_array().unwrap().len(), &agents["agents"][0]["agent_id"]),
        (1, &json!("analyst"))
    );
    let keyed = supervisor.with("idempotency-key", "\"k\"");
    let handoff = keyed.send("", sample("request")).await;
    assert_eq!(keyed.send("", sample("request")).await, handoff);
    let conflict = is_error(
        supervisor.post("/v1/handoff", sample("request")).await,
        409,
        "HANDOFF_STATE_CONFLICT",
        "is held",
    );
    assert_eq!(
        (&conflict["rollback_required"], &conflict["original_task_state"]),
        (&json!(true), &sample("request")["task_payload"])
    );

    let (id, estimate) =
        (handoff.rsplit('/').next().unwrap(), jiff::Timestamp::from_second(in_hours(2)).unwrap());
    let accepting = json!({
        "type": "handoff_acknowledgment", "handoff_id": id, "status": "accepted", "receiver_agent_id": "analyst", "estimated_completion_time": estimate.to_string(),
    });
    let acknowledge = format!("{handoff}/acknowledge");
    is_error(
        supervisor.post(&acknowledge, &accepting).await,
        403,
        "PERMISSION_DENIED",
        "receiver_agent_id",
    );
    let (status, accepted) =
        analyst.with("idempotency-key", "a").post(&acknowledge, &accepting).await;
    assert_eq!((status, &accepted["packet"]["payload"]), (200, &sample("request")["task_payload"]));
    assert_eq!(
        analyst.with("idempotency-key", "a").post(&acknowledge, &accepting).await.1["lease"]["token"],
        accepted["lease"]["token"]
    );
    is_error(analyst.post(&acknowledge, &accepting).await, 409, "WRONG_STATE", "working");
    let expiry: jiff::Timestamp =
        accepted["lease"]["expire_time"].as_str().unwrap().parse().unwrap();
    assert!((expiry.as_second() - estimate.as_second()).abs() < 60);

    let passing = json!({ "task_id": "invoices-2026-11", "current_agent": "analyst", "target_agent": "supervisor", "handoff_reason": "yours" });
    for _ in 0..2 {
        assert_eq!(analyst.with("idempotency-key", "t").send("", &passing).await, handoff);
    }
    let accepted = supervisor.post(&acknowledge, json!({ "status": "accepted" })).await.1;
    let expiry: jiff::Timestamp =
        accepted["lease"]["expire_time"].as_str().unwrap().parse().unwrap();
    let half_way =
        jiff::Timestamp::now().as_second().midpoint(w.status(id).await.deadline.unwrap().seconds);
    assert!((expiry.as_second() - half_way).abs() < 60);
    let malformed = r#"{"type": "handoff_error", "error_code": "X", "error_message": "a "b""}"#;
    is_error(
        supervisor.under(&accepted).post(&format!("{handoff}/result"), malformed).await,
        400,
        "INVALID_REQUEST",
        "column",
    );
    let future = json!({ "packet_schema": "handoff-result/v2", "status": "failed" });
    is_error(
        supervisor.under(&accepted).post(&format!("{handoff}/result"), future).await,
        422,
        "RESULT_SCHEMA",
        "handoff-result/v1",
    );
    let error = json!({ "type": "handoff_error", "handoff_id": id, "error_code": "NO_RULES", "error_message": "none", "rollback_required": true, "original_task_state": { "step": 2 } });
    assert_eq!(
        supervisor.under(&accepted).post(&format!("{handoff}/result"), error).await.1["status"],
        "failed"
    );
    let ended = supervisor.get(&handoff).await.1;
    assert_eq!(
        (
            &ended["result"]["error"]["code"],
            &ended["checkpoint"]["step"],
            &ended["rollback"]["work_began"]
        ),
        (&json!("NO_RULES"), &json!(2), &json!(true))
    );

    let rejected =
        supervisor.with("traceparent", "junk").send("?to=analyst", sample("contract")).await;
    let (acknowledge, keyed) =
        (format!("{rejected}/acknowledge"), analyst.with("idempotency-key", "r"));
    let wordy = json!({ "status": "rejected", "message": "x".repeat(20_000) });
    assert_eq!(analyst.post(&acknowledge, wordy).await.1["fields"][0]["field"], "message");
    for _ in 0..2 {
        assert_eq!(
            keyed.post(&acknowledge, json!({ "status": "rejected" })).await.1["status"],
            "rejected"
        );
    }
    assert_eq!(supervisor.get(&rejected).await.1["reason"], "rejected");
}

fn event_ids(text: &str) -> Vec<u32> {
    text.lines().filter_map(|line| line.strip_prefix("id: ")?.parse().ok()).collect()
}

#[tokio::test]
async fn a_whole_handoff_goes_over_http() {
    let w = World::new().await;
    let (supervisor, analyst) = (Http::of(&w, "supervisor").await, Http::of(&w, "analyst").await);
    let handoff = supervisor.send("?to=analyst", format!("\u{feff}{}", sample("packet"))).await;
    let to = |route: &str| format!("{handoff}/{route}");
    let mut live = supervisor.open("get", &to("events"), Vec::new()).await;
    assert!(
        String::from_utf8_lossy(&soon(live.chunk()).await.unwrap().unwrap())
            .starts_with("id: 1\ndata: {")
    );

    let holder = analyst.under(&analyst.post("/v1/receive?wait=30s", "").await.1);
    assert_eq!(
        holder
            .post(
                &to("progress"),
                json!({ "fraction": 0.5, "note": "a\n\ndata: b", "checkpoint": [1] })
            )
            .await
            .1["stop"],
        false
    );
    holder.post(&to("result"), json!({ "packet_schema": "handoff-result/v1", "status": "needs_input", "result": { "question": "Which?" } })).await;
    assert_eq!(
        supervisor.get(&format!("{handoff}?wait=30s")).await.1["result"]["result"]["question"],
        "Which?"
    );
    assert_eq!(
        supervisor.post(&to("input"), json!({ "answer": "Tuesday" })).await.1["status"],
        "queued"
    );
    is_error(holder.post(&to("result"), "late").await, 409, "LEASE_LOST", "queued");
    assert_eq!(
        analyst.under(&analyst.post("/v1/receive", "").await.1).post(&to("release"), "").await.1["status"],
        "queued"
    );

    let taken = analyst.post("/v1/receive", "").await.1;
    assert_eq!(taken["packet"]["attempt"]["dialogue"][1]["parts"][0]["content"], "Tuesday");
    let refusal = is_error(
        analyst.under(&taken).post(&to("result"), "So: {cause: 1}").await,
        422,
        "RESULT_SCHEMA",
        "/cause",
    );
    assert_eq!(refusal["status"], "working");
    assert_eq!(
        analyst.under(&taken).post(&to("result"), sample("result")).await.1["status"],
        "completed"
    );
    assert_eq!(
        supervisor.get(&handoff).await.1["result"]["result"]["artifacts"][0]["content"]["failed_orders"],
        2
    );

    assert_eq!(event_ids(&soon(live.text()).await.unwrap()), (2..=10).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_receive_that_finds_no_work_gets_a_204() {
    let w = World::new().await;
    let analyst = Http::of(&w, "analyst").await;
    assert_eq!(analyst.post("/v1/receive?wait=0.01", "").await.0, 204);
}

#[tokio::test]
async fn events_resume_after_the_last_event_id() {
    let w = World::new().await;
    let (supervisor, held) = (Http::of(&w, "supervisor").await, w.begin(json!({})).await);
    held.submit("done").await.unwrap();
    let events = format!("/v1/handoff/{}/events", held.id);
    let rest = supervisor.with("last-event-id", "1").get(&events).await.1;
    assert_eq!(event_ids(rest.as_str().unwrap()), [2, 3]);
    assert_eq!(supervisor.with("last-event-id", "3").get(&events).await.0, 204);
}

#[tokio::test]
async fn a_sender_cancels_over_http() {
    let w = World::new().await;
    let supervisor = Http::of(&w, "supervisor").await;
    let handoff = supervisor.send("?to=analyst", sample("contract")).await;
    assert_eq!(supervisor.post(&format!("{handoff}/cancel"), "").await.1["status"], "canceled");
}

/// An agent's client, a handoff that the analyst holds, and its path.
async fn beside_held_work(w: &World, agent: &str) -> (Http, Held, String) {
    let held = w.begin(json!({})).await;
    let handoff = format!("/v1/handoff/{}", held.id);
    (Http::of(w, agent).await, held, handoff)
}

#[tokio::test]
async fn a_bad_send_gets_a_400_that_names_its_fault() {
    let w = World::new().await;
    let supervisor = Http::of(&w, "supervisor").await;
    let misspelt =
        sample("request").to_string().replace("\"priority\":\"normal\"", "\"priorty\":\"normal\"");
    assert_eq!(
        is_error(
            supervisor.post("/v1/handoff", misspelt).await,
            400,
            "UNKNOWN_FIELD",
            "`priority`"
        )["fields"][0]["field"],
        "priorty"
    );
    is_error(
        supervisor.post("/v1/handoff", "{\n\"a\" 1}").await,
        400,
        "INVALID_REQUEST",
        "line 2, column 5",
    );
    is_error(
        supervisor.call("post", "/v1/handoff", vec![b'{', 0xe9]).await,
        400,
        "INVALID_REQUEST",
        "UTF-8",
    );
    is_error(
        supervisor.post("/v1/handoff?too=analyst", "{}").await,
        400,
        "INVALID_REQUEST",
        "too: unknown parameter",
    );
}

#[tokio::test]
async fn a_bad_read_gets_a_4xx_that_names_its_fault() {
    let w = World::new().await;
    let (supervisor, held, handoff) = beside_held_work(&w, "supervisor").await;
    is_error(
        supervisor.get(&format!("{handoff}?wait=2h")).await,
        400,
        "LIMIT_EXCEEDED",
        "max_wait",
    );
    is_error(
        supervisor.with("last-event-id", "x").get(&format!("{handoff}/events")).await,
        400,
        "INVALID_REQUEST",
        "Last-Event-ID",
    );
    is_error(supervisor.get("/v1/handoff/nothing").await, 404, "NOT_FOUND", "no handoff");
    is_error(supervisor.get("/v1/receive").await, 405, "NOT_FOUND", "openapi.json");
    assert_eq!(w.status(&held.id).await.last_sequence, 2);
}

#[tokio::test]
async fn a_wrong_credential_gets_a_4xx_that_names_its_fault() {
    let w = World::new().await;
    let (supervisor, held, handoff) = beside_held_work(&w, "supervisor").await;
    is_error(
        Http::of(&w, "supervisor").await.with("baton-as", "analyst").get(&handoff).await,
        403,
        "PERMISSION_DENIED",
        "administrator",
    );
    is_error(
        Http { token: "wrong".into(), ..supervisor.with("a", "b") }.get(&handoff).await,
        401,
        "UNAUTHENTICATED",
        "token",
    );
    assert_eq!(w.status(&held.id).await.last_sequence, 2);
}

#[tokio::test]
async fn a_holders_bad_call_gets_a_4xx_that_names_its_fault() {
    let w = World::new().await;
    let (analyst, held, handoff) = beside_held_work(&w, "analyst").await;
    is_error(
        analyst.post(&format!("{handoff}/result"), "done").await,
        400,
        "INVALID_REQUEST",
        "Baton-Lease",
    );
    let holder = analyst.with("baton-lease", &held.token);
    is_error(
        holder.post(&format!("{handoff}/progress"), json!({ "fraction": 2 })).await,
        400,
        "INVALID_REQUEST",
        "fraction",
    );
    is_error(
        holder.post(&format!("{handoff}/result"), "x".repeat(1_100_000)).await,
        413,
        "LIMIT_EXCEEDED",
        "max_result_bytes",
    );
    is_error(
        holder.post(&format!("/v1/handoff/{}/result", w.send(json!({})).await), "done").await,
        403,
        "PERMISSION_DENIED",
        "another handoff",
    );
    assert_eq!(w.status(&held.id).await.last_sequence, 2);
}

#[tokio::test]
async fn a_send_past_the_rate_is_told_when_to_retry() {
    let w = World::with(&["--max-send-rate", "1"]).await;
    let supervisor = Http::of(&w, "supervisor").await;
    until(async || {
        let response = supervisor
            .open("post", "/v1/handoff?to=analyst", sample("contract").to_string().into())
            .await;
        response.status() == 429 && response.headers()["retry-after"] == "1"
    })
    .await;
}

#[tokio::test]
async fn the_description_takes_a_bodys_keys_from_the_contract() {
    let w = World::new().await;
    let release =
        &Http::of(&w, "analyst").await.description().await["paths"]["/v1/handoff/{id}/release"];
    let body =
        release.pointer("/post/requestBody/content/application~1json/schema/properties").unwrap();
    let keys: Vec<_> = body.as_object().unwrap().keys().collect();
    assert_eq!(keys, ["checkpoint", "note", "only_this_work", "retry_after", "wait_for"]);
}

#[tokio::test]
#[ignore = "needs curl and jq; scripts/test runs it"]
async fn the_docs_walk_through_runs_as_written() {
    let page = std::fs::read_to_string(root().join("docs/http.md")).unwrap();
    let script = page.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    let (folder, http) = (tempfile::tempdir().unwrap(), own_address());
    let cli = Cli::new(folder.path(), &own_address());
    let _server = cli.serve(&["--http-listen", &http]).await;
    let shown = finish(
        cli.program("sh").env("BATON_HTTP", format!("http://{http}")).args(["-ec", script]),
        b"",
    )
    .await
    .ok();
    for text in [
        r#""agent_id":"analyst""#,
        "\nAll 41 invoices are taxed at 19%.\nid: 3\n",
        "result_accepted",
    ] {
        assert!(shown.contains(text), "{shown}");
    }
}

#[tokio::test]
async fn an_acknowledgment_without_an_estimate_leaves_time_for_a_retry() {
    let w = World::new().await;
    let token = w.token_of("analyst").await;
    for (fields, hours) in [
        (json!({}), 12),
        (json!({ "delivery": { "retry": { "atMostOnce": true } } }), 24),
        (json!({ "delivery": { "retry": { "maxAttempts": 1 } } }), 24),
        (json!({ "budget": { "maxRetries": 0 } }), 24),
    ] {
        let url = w.http_url(&format!("/v1/handoff/{}/acknowledge", w.send(fields).await));
        let body = r#"{"type": "handoff_acknowledgment", "status": "accepted"}"#;
        let answer = web()
            .post(url)
            .bearer_auth(&token)
            .body(body)
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap();
        let period = serde_json::from_str::<Value>(&answer).unwrap()["lease"]["period"].take();
        assert_eq!(
            humantime::parse_duration(period.as_str().unwrap()).unwrap().as_secs().div_ceil(3600),
            hours
        );
    }
}

#[tokio::test]
async fn what_a_holder_records_outlasts_a_redrive() {
    let w = World::new().await;
    let (supervisor, analyst) = (Http::of(&w, "supervisor").await, Http::of(&w, "analyst").await);
    let path = format!("/v1/handoff/{}", w.send(json!({})).await);
    let holder = analyst.under(&analyst.post("/v1/receive", "").await.1);
    let post = async |route: &str, body: Value| holder.post(&format!("{path}/{route}"), body).await;
    assert_eq!(post("begin-once", json!({ "name": "a" })).await.1, json!({ "is_saved": false }));
    assert_eq!(post("finish-once", json!({ "name": "a", "value": null })).await.0, 200);
    assert_eq!(
        post("usage", json!({ "model": "tiny", "usage": { "cost_micros": 9 } })).await.0,
        200
    );
    assert_eq!(post("release", json!({ "retry_after": "10ms" })).await.1["status"], "queued");
    w.analyst.take().await.give_up().await;

    let new = supervisor.post(&format!("{path}/redrive"), "").await.1;
    let holder = analyst.under(&analyst.post("/v1/receive", "").await.1);
    let new = format!("/v1/handoff/{}", new["handoff_id"].as_str().unwrap());
    let saved = holder.post(&format!("{new}/begin-once"), json!({ "name": "a" })).await.1;
    assert_eq!(saved, json!({ "is_saved": true, "value": null }));
    holder.post(&format!("{new}/result"), "done").await;
    let status = supervisor.get(&format!("{path}?wait=1s")).await.1;
    assert_eq!(status["result"]["execution_log"]["run_usage"]["total"]["cost_micros"], 9);
}
