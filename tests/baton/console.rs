//! The console's rights and refusals. `tests/console` drives it in a browser.

use crate::support::*;

struct Browser<'a> {
    w: &'a World,
    cookie: String,
}

impl<'a> Browser<'a> {
    async fn log_in(w: &'a World, token: &str) -> Self {
        let response = Self { w, cookie: String::new() }
            .submit("/console/login", &format!("token={token}&next=//example.com"))
            .await;
        assert_eq!(response.headers()["location"], "/console");
        let browser = Self::from(w, &response);
        assert!(!browser.cookie.contains(token));
        browser
    }

    fn from(w: &'a World, response: &reqwest::Response) -> Self {
        let (cookie, attributes) =
            response.headers()["set-cookie"].to_str().unwrap().split_once(';').unwrap();
        assert!(
            attributes.contains("HttpOnly; SameSite=Strict") && !cookie.contains(&w.admin_token)
        );
        Self { w, cookie: cookie.to_owned() }
    }

    async fn get(&self, path: &str) -> (u16, String) {
        let response =
            web().get(self.w.http_url(path)).header("cookie", &self.cookie).send().await.unwrap();
        assert!(
            response.headers()["content-security-policy"]
                .to_str()
                .unwrap()
                .starts_with("default-src 'none'")
        );
        (response.status().as_u16(), response.text().await.unwrap())
    }

    async fn shows(&self, path: &str, status: u16, text: &str) {
        let (got, page) = self.get(path).await;
        assert!(got == status && page.contains(text), "{path}: {got} {page}");
    }

    async fn submit(&self, path: &str, form: &str) -> reqwest::Response {
        web()
            .post(self.w.http_url(path))
            .header("cookie", &self.cookie)
            .body(form.to_owned())
            .send()
            .await
            .unwrap()
    }

    async fn csrf(&self) -> String {
        self.get("/console").await.1.split(r#"name="csrf" value=""#).nth(1).unwrap()[..64]
            .to_owned()
    }

    async fn press(&self, id: &str, form: &str) -> u16 {
        self.submit(
            &format!("/console/handoffs/{id}"),
            &format!("csrf={}&{form}", self.csrf().await),
        )
        .await
        .status()
        .as_u16()
    }
}

/// A handoff that the analyst holds, and the path of its page.
async fn held_with_page(w: &World) -> (Held, String) {
    let held = w.begin(json!({})).await;
    let page = format!("/console/handoffs/{}", held.id);
    (held, page)
}

async fn log_in_stranger(w: &World) -> Browser<'_> {
    w.admin.register("stranger").await;
    Browser::log_in(w, &w.token_of("stranger").await).await
}

#[tokio::test]
async fn a_page_needs_a_login_or_a_bearer_token() {
    let w = World::new().await;
    let (_, page) = held_with_page(&w).await;
    Browser { w: &w, cookie: String::new() }.shows(&page, 401, "Log in").await;
    let bearer = web().get(w.http_url(&page)).bearer_auth(&w.admin_token).send().await.unwrap();
    assert!(bearer.text().await.unwrap().contains("Count the errors"));
}

#[tokio::test]
async fn a_login_has_only_the_rights_of_its_token() {
    let w = World::new().await;
    let (held, page) = held_with_page(&w).await;
    let stranger = log_in_stranger(&w).await;
    stranger.shows(&page, 404, "Not found").await;
    stranger.shows("/console", 200, "No handoffs yet").await;
    stranger.shows("/console/trends", 403, "observe").await;
    assert_eq!(stranger.press(&held.id, "action=cancel").await, 404);
}

#[tokio::test]
async fn a_leases_token_does_not_log_in() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    let stranger = log_in_stranger(&w).await;
    assert_eq!(
        stranger.submit("/console/login", &format!("token={}", held.token)).await.status(),
        401
    );
}

#[tokio::test]
async fn a_form_needs_the_csrf_token_of_its_own_login() {
    let w = World::new().await;
    let (_, page) = held_with_page(&w).await;
    let stranger = log_in_stranger(&w).await;
    let sender = Browser::log_in(&w, &w.token_of("supervisor").await).await;
    for csrf in [String::new(), stranger.csrf().await] {
        assert_eq!(sender.submit(&page, &format!("csrf={csrf}&action=cancel")).await.status(), 403);
    }
}

#[tokio::test]
async fn a_sender_answers_a_question_once() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    let sender = Browser::log_in(&w, &w.token_of("supervisor").await).await;
    held.give(json!({ "status": "RESULT_STATUS_NEEDS_INPUT", "question": "Which day?" })).await;
    sender.shows("/console/waiting", 200, "Which day?").await;
    assert_eq!(sender.press(&held.id, "action=answer&question=1&note=Monday").await, 200);
    assert_eq!(w.status(&held.id).await.dialogue[1].parts, [Part::text("Monday")]);
    assert_eq!(sender.press(&held.id, "action=answer&question=1&note=Friday").await, 409);
}

#[tokio::test]
async fn a_login_ends_with_its_token() {
    let w = World::new().await;
    let made = w.admin.create_token(msg! { "agent": "supervisor" }).await.unwrap();
    let sender = Browser::log_in(&w, &made.secret).await;
    w.admin.revoke_token(msg! { "id": made.token.unwrap().id }).await.unwrap();
    sender.shows("/console", 401, "your login has ended").await;
}

#[tokio::test]
async fn a_login_ends_with_age() {
    let w = World::new().await;
    let stranger = log_in_stranger(&w).await;
    w.clock.advance(seconds(13 * 3600));
    stranger.shows("/console", 401, "your login has ended").await;
}

#[tokio::test]
async fn each_viewer_is_shown_only_the_buttons_that_it_may_press() {
    let w = World::new().await;
    w.admin.with_role("watcher", json!({ "rights": ["RIGHT_OBSERVE"] })).await;
    w.begin(json!({ "delivery": { "retry": { "maxAttempts": 1 } } })).await.fail("no").await;
    let asking = w.begin(json!({})).await;
    asking.give(json!({ "status": "RESULT_STATUS_NEEDS_INPUT", "question": "Which day?" })).await;
    for (token, expected) in [
        (w.admin_token.clone(), &["answer", "cancel", "dismiss", "redrive"][..]),
        (w.token_of("supervisor").await, &["answer", "cancel", "redrive"]),
        (w.token_of("watcher").await, &[]),
    ] {
        let browser = Browser::log_in(&w, &token).await;
        let pages = browser.get("/console/waiting").await.1
            + &browser.get(&format!("/console/handoffs/{}", asking.id)).await.1;
        let buttons = pages.split(r#"name="action" value=""#).skip(1);
        let actions: std::collections::BTreeSet<_> =
            buttons.filter_map(|rest| rest.split('"').next()).collect();
        assert!(pages.contains("Which day?"));
        assert_eq!(Vec::from_iter(actions), expected);
    }
}

#[tokio::test]
async fn the_buttons_for_a_child_pass_to_whoever_holds_its_parent() {
    let w = World::new().await;
    let (heir, _) = (w.admin.register("heir").await, w.admin.register("helper").await);
    let parent = w.begin(json!({})).await;
    let child = parent.lease.send(json!({ "route": { "agent": "helper" } })).await.unwrap().id;
    let may_cancel = async |agent: &str| {
        let browser = Browser::log_in(&w, &w.token_of(agent).await).await;
        browser.get(&format!("/console/handoffs/{child}")).await.1.contains(r#"value="cancel""#)
    };
    assert!(may_cancel("analyst").await);
    parent.lease.transfer_handoff(msg! { "routes": [{ "agent": "heir" }] }).await.unwrap();
    heir.take().await;
    assert_eq!((may_cancel("analyst").await, may_cancel("heir").await), (false, true));
}

/// A link that logs in as the analyst, and its path.
async fn analysts_link(w: &World) -> (String, String) {
    let link = w.cli().run(&["console", "--as", "analyst"]).await.ok();
    let path = link.strip_prefix(&w.http_url("")).unwrap().to_owned();
    (link, path)
}

#[tokio::test]
async fn a_link_is_no_cookie() {
    let w = World::new().await;
    let (_, path) = analysts_link(&w).await;
    let as_cookie = format!("baton_console={}", path.split("link=").nth(1).unwrap());
    Browser { w: &w, cookie: as_cookie }.shows("/console", 401, "Log in").await;
}

#[tokio::test]
async fn a_link_logs_in_once_even_across_a_restart() {
    let mut w = World::new().await;
    let (link, path) = analysts_link(&w).await;
    let browser = Browser::from(&w, &web().get(&link).send().await.unwrap());
    browser.shows("/console", 200, "<b>analyst</b>").await;
    let cookie = browser.cookie;

    w.stop().await;
    w.start_again().await;
    let browser = Browser { w: &w, cookie };
    browser.shows("/console", 200, "<b>analyst</b>").await;
    browser.shows(&path, 401, "was used").await;
}

#[tokio::test]
async fn an_old_link_does_not_log_in() {
    let w = World::new().await;
    let browser = Browser::log_in(&w, &w.token_of("analyst").await).await;
    let late = w.admin.create_console_link(msg! {}).await.unwrap().path;
    w.clock.advance(seconds(301));
    browser.shows(&late, 401, "too old").await;
}

#[tokio::test]
async fn a_wrong_filter_or_id_gives_a_clear_page() {
    let w = World::new().await;
    w.send(json!({ "metadata": { "labels": { "team": "red" } } })).await;
    let browser = Browser::log_in(&w, &w.admin_token).await;
    for (path, status, text) in [
        ("/console?state=queued&agent=analyst&label=team%3Dred", 200, "Count the errors"),
        ("/console?state=failed&agent=analyst", 200, "Nothing fits these filters"),
        ("/console?state=done", 400, "expected one of queued, offered"),
        ("/console?sate=failed", 400, "this page takes: state"),
        ("/console?label=red", 400, "expected KEY=VALUE"),
        ("/console?agent=%00", 400, "agent"),
        ("/console?page=x", 400, "is not from this list"),
        ("/console?since=yesterday", 400, "how long ago"),
        ("/console?search=%2B%2B", 400, "has no word"),
        ("/console/waiting?questions=%00", 400, "is not from this list"),
        ("/console/all/cancel", 400, "needs a condition"),
        ("/console/all/erase?state=failed", 404, "expected one of"),
        ("/console/handoffs/12", 404, "Not found"),
        ("/console/handoffs/00000000-0000-7000-8000-000000000000", 404, "Not found"),
        ("/console/trends?window=1y", 400, "must be 1h"),
        ("/console/trends", 200, "No handoff ended"),
        ("/console/nowhere", 404, "no such page"),
    ] {
        browser.shows(path, status, text).await;
    }
}

#[tokio::test]
async fn a_handoffs_page_says_whether_its_stored_chain_verifies() {
    let w = World::new().await;
    let held = w.begin(with_schema()).await;
    held.submit(r#"{"n": "one"}"#).await.unwrap();
    held.submit("It is {'n': 1}").await.unwrap();
    let (browser, page) =
        (Browser::log_in(&w, &w.admin_token).await, format!("/console/handoffs/{}", held.id));
    for text in [">verifies<", "4 events, 1 signed", "<code>/n</code>", "It is {", "single quotes"]
    {
        browser.shows(&page, 200, text).await;
    }
    const TAMPERING: &str =
        "UPDATE events SET content = NULL WHERE sequence = 3 AND log_id NOT LIKE 'namespace%'";
    w.sql(TAMPERING, TAMPERING).await;
    browser.shows(&page, 200, "lost its content").await;
}

#[tokio::test]
async fn a_logout_ends_only_its_own_login() {
    let mut w = World::new().await;
    let cookies =
        [Browser::log_in(&w, &w.admin_token).await, Browser::log_in(&w, &w.admin_token).await];
    cookies[0].submit("/console/logout", &format!("csrf={}", cookies[0].csrf().await)).await;
    let cookies = cookies.map(|browser| browser.cookie);
    w.stop().await;
    w.start_again().await;
    for (cookie, status) in cookies.into_iter().zip([401, 200]) {
        assert_eq!(Browser { w: &w, cookie }.get("/console").await.0, status);
    }
}

/// The ids of the cards of one kind, over all pages.
async fn pile(browser: &Browser<'_>, card: &str, name: &str) -> Vec<String> {
    let (mut ids, mut query) = (Vec::new(), String::new());
    loop {
        let page = browser.get(&format!("/console/waiting{query}")).await.1;
        ids.extend(
            page.split(&format!(r#" id="{card}-"#)).skip(1).map(|rest| rest[..36].to_owned()),
        );
        let Some((_, link)) = page.split_once(&format!(r#"id="later-{name}"><a href=""#)) else {
            return ids;
        };
        query = link.split('#').next().unwrap().to_owned();
    }
}

/// More than a page of handoffs, each held, the newest first.
async fn many_held(w: &World, fields: Value) -> Vec<Held> {
    let mut all = Vec::new();
    for _ in 0..23 {
        all.insert(0, w.begin(fields.clone()).await);
    }
    all
}

fn ids(all: &[Held]) -> Vec<String> {
    all.iter().map(|held| held.id.clone()).collect()
}

#[tokio::test]
async fn one_who_may_only_approve_pages_through_approvals_as_they_were_asked_for() {
    let w = World::new().await;
    w.admin.with_role("approver", json!({ "rights": ["RIGHT_APPROVE"] })).await;
    let guarded =
        json!({ "policy": { "allowedTools": { "values": ["pay"] }, "approvalRequired": ["pay"] } });
    let all = many_held(&w, guarded).await;
    for held in &all {
        w.clock.advance(seconds(1));
        held.authorize("pay", "{}", "1").await;
    }
    let browser = Browser::log_in(&w, &w.token_of("approver").await).await;
    assert_eq!(pile(&browser, "approval", "approvals").await, ids(&all));
}

#[tokio::test]
async fn a_sender_pages_through_questions_as_they_were_asked() {
    let w = World::new().await;
    let all = many_held(&w, json!({})).await;
    for held in &all {
        w.clock.advance(seconds(1));
        held.ask("Which day?").await;
    }
    let browser = Browser::log_in(&w, &w.token_of("supervisor").await).await;
    assert_eq!(pile(&browser, "question", "questions").await, ids(&all));
}

#[tokio::test]
async fn dead_letters_are_paged_as_they_failed() {
    let w = World::new().await;
    let all = many_held(&w, json!({})).await;
    for held in &all {
        w.clock.advance(seconds(1));
        held.give_up().await;
    }
    let browser = Browser::log_in(&w, &w.admin_token).await;
    assert_eq!(pile(&browser, "dead", "dead_letters").await, ids(&all));
}

#[tokio::test]
async fn a_pile_shows_nothing_above_the_viewers_clearance() {
    let w = World::new().await;
    w.admin
        .with_role(
            "watcher",
            json!({ "rights": ["RIGHT_OBSERVE"], "clearance": "CLASSIFICATION_PUBLIC" }),
        )
        .await;
    w.dead_letter(json!({})).await;
    let open =
        w.dead_letter(json!({ "policy": { "classification": "CLASSIFICATION_PUBLIC" } })).await;
    let browser = Browser::log_in(&w, &w.token_of("watcher").await).await;
    assert_eq!(pile(&browser, "dead", "dead_letters").await, [open]);
}

#[tokio::test]
async fn the_same_press_again_gets_the_same_receipt() {
    let w = World::new().await;
    let id = w.dead_letter(json!({})).await;
    let browser = Browser::log_in(&w, &w.admin_token).await;
    for _ in 0..2 {
        assert_eq!(browser.press(&id, "action=redrive").await, 200);
    }
    assert_eq!(w.admin.list(json!({})).await.len(), 2);
}

#[tokio::test]
async fn a_dead_letter_whose_agent_is_gone_offers_no_redrive() {
    let w = World::new().await;
    w.dead_letter(json!({})).await;
    w.admin.delete_agent(msg! { "name": "analyst" }).await.unwrap();
    let page = Browser::log_in(&w, &w.admin_token).await.get("/console/waiting").await.1;
    assert!(page.contains("there is no agent") && !page.contains(r#"value="redrive""#), "{page}");
}

#[tokio::test]
async fn streamed_text_takes_no_room_among_the_events() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    for _ in 0..300 {
        held.report(json!({ "text": "la " })).await.unwrap();
    }
    held.give_up().await;
    let browser = Browser::log_in(&w, &w.admin_token).await;
    browser
        .shows(&format!("/console/handoffs/{}", held.id), 200, "analyst reported a failure")
        .await;
}

#[tokio::test]
async fn a_call_is_not_approved_from_a_page_that_lacks_its_warning() {
    let w = World::new().await;
    let guarded =
        json!({ "policy": { "allowedTools": { "values": ["pay"] }, "approvalRequired": ["pay"] } });
    let (browser, mut statuses) = (Browser::log_in(&w, &w.admin_token).await, Vec::new());
    for _ in 0..2 {
        let held = w.begin(guarded.clone()).await;
        let approval = held.authorize("pay", "{}", "1").await.approval_id;
        statuses.push(
            browser.press(&held.id, &format!("action=approve&earlier=0&approval={approval}")).await,
        );
    }
    assert_eq!(statuses, [200, 409]);
}
