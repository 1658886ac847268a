//! Credentials that are short-lived, and keys that are retired.

use ErrorReason::*;
use futures_util::{StreamExt, TryStreamExt};
use tempfile::TempDir;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::support::*;

const BILLING: &str = "spiffe://example.org/billing";

/// A server with mutual TLS and the agent `billing`, whose own certificate is from `authority`.
struct Mesh {
    folder: TempDir,
    authority: Authority,
    url: String,
    cli: Cli,
    _server: Running,
}

/// Replaces a file in one step.
fn write(folder: &TempDir, name: &str, text: &str) -> String {
    let (draft, path) = (folder.path().join("draft"), folder.path().join(name));
    std::fs::write(&draft, text).and_then(|()| std::fs::rename(&draft, &path)).unwrap();
    path.display().to_string()
}

impl Mesh {
    /// `others` are more authorities of clients, each with what stands before its file's name.
    async fn start(others: &[(&str, &Authority)]) -> Self {
        let (folder, authority, address) =
            (tempfile::tempdir().unwrap(), Authority::new("spiffe://example.org"), own_address());
        let (certificate, key) = authority.issue("spiffe://example.org/baton");
        let mut flags = vec![
            format!("--tls-cert={}", write(&folder, "cert", &certificate)),
            format!("--tls-key={}", write(&folder, "key", &key)),
        ];
        for (index, (prefix, authority)) in [("", &authority)].iter().chain(others).enumerate() {
            flags.push(format!(
                "--tls-client-ca={prefix}{}",
                write(&folder, &format!("ca{index}"), &authority.pem())
            ));
        }
        let cli = Cli::new(folder.path(), &address);
        let _server = cli.serve(&flags.iter().map(String::as_str).collect::<Vec<_>>()).await;
        let mesh = Self { folder, authority, url: format!("https://{address}"), cli, _server };
        mesh.admin().register_as(json!({ "name": "billing", "spiffeId": BILLING })).await;
        mesh
    }

    fn client(&self, (certificate, key): (String, String), token: &str) -> Client {
        let tls =
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(self.authority.pem()));
        Client::with_tls(&self.url, token, tls.identity(Identity::from_pem(certificate, key)))
            .unwrap()
            .with_patience(seconds(0))
    }

    fn admin(&self) -> Client {
        let token = std::fs::read_to_string(self.folder.path().join("admin.token")).unwrap();
        self.client(self.authority.issue("spiffe://example.org/admin"), &token)
    }
}

fn in_seconds(count: i64) -> Value {
    json!({ "exp": jiff::Timestamp::now().as_second() + count })
}

#[tokio::test]
async fn a_certificate_that_expires_ends_its_connection_for_good() {
    let mesh = Mesh::start(&[]).await;
    let billing = mesh.client(mesh.authority.issue_for(BILLING, 3), "");
    let id = billing.send(json!({ "route": { "agent": "billing" } })).await.unwrap().id;
    let mut events = billing.stream_progress(msg! { "handoffId": id }).boxed();
    events.try_next().await.unwrap();
    refused(soon(events.try_next()).await, Unavailable, "");
    refused(billing.list_agents(msg! {}).await, Unavailable, "");
}

#[tokio::test]
async fn an_authority_issues_only_the_ids_of_its_trust_domain() {
    let (named, given) = (Authority::new("spiffe://staging.org"), Authority::new("plain"));
    let mesh = Mesh::start(&[("", &named), ("test.org=", &given)]).await;
    for (authority, own) in [(&named, "spiffe://staging.org/a"), (&given, "spiffe://test.org/a")] {
        refused(
            mesh.client(authority.issue(BILLING), "").list_agents(msg! {}).await,
            Unauthenticated,
            "may not issue",
        );
        refused(
            mesh.client(authority.issue(own), "").list_agents(msg! {}).await,
            Unauthenticated,
            "no agent has",
        );
    }
    mesh.client(mesh.authority.issue(BILLING), "").list_agents(msg! {}).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_goes_through_rotations_of_its_credentials() {
    let (mesh, key) = (Mesh::start(&[]).await, SigningKey::new("k"));
    let admin = mesh.admin();
    admin.put_namespace(msg! { "namespace": { "name": "default", "agentIssuer": issuer(&write(&mesh.folder, "jwks", &key.jwks())) } }).await.unwrap();
    let renew = || {
        let (certificate, own_key) = mesh.authority.issue_for(BILLING, 4);
        [
            ("client-cert", certificate),
            ("client-key", own_key),
            ("token-file", key.token("billing", in_seconds(4))),
            ("ca-cert", mesh.authority.pem()),
        ]
        .map(|(flag, text)| format!("--{flag}={}", write(&mesh.folder, flag, &text)))
    };
    let (first, flags) = (mesh.client(mesh.authority.issue_for(BILLING, 9), ""), renew());
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    let script = ["--", "sh", "-ec", "sleep 0.3; baton checkpoint 1; echo done"];
    let mut worker = mesh.cli.spawn(
        &[&["work", "--concurrency", "4", "--addr", &mesh.url], &flags[..], &script].concat(),
    );
    worker.says("waiting for work").await;
    // The rounds go on for over twice the life of a credential.
    let rounds = async {
        while first.list_agents(msg! {}).await.is_ok() {
            let send = async |_| {
                let sent = admin.send(json!({ "route": { "agent": "billing" } })).await.unwrap();
                soon(admin.wait_until_ready(&sent.id)).await.unwrap()
            };
            for handoff in futures_util::future::join_all((0..12).map(send)).await {
                assert_eq!(
                    (handoff.state(), handoff.attempt),
                    (HandoffState::Completed, 1),
                    "{}",
                    worker.log()
                );
            }
        }
    };
    // By the clock, as an issuer does, since a slow round can outlast a credential.
    let mut renewals = tokio::time::interval(seconds(1));
    let renewing = async {
        loop {
            renewals.tick().await;
            renew();
        }
    };
    tokio::select! { () = rounds => {}, () = renewing => {} }
}

#[tokio::test]
async fn a_command_that_starts_during_a_renewal_waits_for_the_key() {
    let mesh = Mesh::start(&[]).await;
    let (certificate, key) = mesh.authority.issue(BILLING);
    write(&mesh.folder, "own", &certificate);
    write(&mesh.folder, "new.key", &key);
    write(&mesh.folder, "old.key", &mesh.authority.issue(BILLING).1);
    // The pipe opens when the command reads it, so the new key lands just after that.
    let script = "mkfifo own.key; { mv new.key own.key; cat old.key; } > own.key &
        baton list --ca-cert ca0 --client-cert own --client-key own.key";
    let mut bash = mesh.cli.program("bash");
    bash.current_dir(&mesh.folder).env("BATON_ADDR", &mesh.url).args(["-c", script]);
    finish(&mut bash, b"").await.ok();
}

#[tokio::test]
async fn a_command_cannot_begin_with_another_certificates_key() {
    let mesh = Mesh::start(&[]).await;
    let certificate = write(&mesh.folder, "own", &mesh.authority.issue(BILLING).0);
    let key = write(&mesh.folder, "own.key", &mesh.authority.issue(BILLING).1);
    let flags = ["--client-cert", &certificate, "--client-key", &key];
    let listing = [&["list", "--addr", &mesh.url], &flags[..]].concat();
    mesh.cli.run(&listing).await.fails_with("KeyMismatch");
}

#[tokio::test]
async fn work_under_a_lease_outlives_the_agents_token() {
    let (w, key) = (World::new().await, SigningKey::new("k"));
    w.admin.put_namespace(msg! { "namespace": { "name": "default", "agentIssuer": issuer(&w.file("jwks", key.jwks())) } }).await.unwrap();
    let (id, token) = (w.send(json!({})).await, key.token("analyst", in_seconds(30)));
    let script =
        format!("until [ -e {}/go ]; do sleep 0.1; done; echo done", w.folder.path().display());
    let mut worker =
        w.cli().spawn(&["work", "--once", "--token", &token, "--", "sh", "-c", &script]);
    worker.says("accepted").await;
    w.clock.advance(seconds(40));
    refused(
        w.admin.with_token(&token).unwrap().list_agents(msg! {}).await,
        Unauthenticated,
        "expired",
    );
    w.file("go", "");
    assert_eq!((worker.exit_code().await, output(&w.ready(&id).await).trim()), (Some(0), "done"));
}

#[tokio::test]
async fn a_failed_attempt_shows_in_the_exit_status_after_the_agents_token_has_expired() {
    let (w, key) = (World::new().await, SigningKey::new("k"));
    w.admin.put_namespace(msg! { "namespace": { "name": "default", "agentIssuer": issuer(&w.file("jwks", key.jwks())) } }).await.unwrap();
    w.send(json!({})).await;
    let token = key.token("analyst", in_seconds(30));
    let script =
        format!("until [ -e {}/go ]; do sleep 0.1; done; exit 65", w.folder.path().display());
    let mut worker =
        w.cli().spawn(&["work", "--once", "--token", &token, "--", "sh", "-c", &script]);
    worker.says("accepted").await;
    w.clock.advance(seconds(40));
    w.file("go", "");
    worker.says("failed").await;
    assert_eq!(worker.exit_code().await, Some(1));
}

#[tokio::test]
async fn a_service_accounts_token_stands_for_the_agent_that_names_its_subject() {
    let (w, key, subject) =
        (World::new().await, SigningKey::new("k"), "system:serviceaccount:prod:billing");
    w.admin.put_namespace(msg! { "namespace": { "name": "default", "agentIssuer": issuer(&w.file("jwks", key.jwks())) } }).await.unwrap();
    w.cli().run(&["agent", "add", "billing", "--subject", subject]).await.ok();
    let bearing =
        |subject| w.admin.with_token(&key.token(subject, json!({ "aud": ["baton"] }))).unwrap();
    assert_eq!(bearing(subject).send(json!({})).await.unwrap().sender, "billing");
    refused(bearing("billing").send(json!({})).await, Unauthenticated, "not registered");
}

#[tokio::test]
async fn two_agents_cannot_answer_to_one_subject() {
    let w = World::new().await;
    w.cli().run(&["agent", "add", "billing", "--subject", "s"]).await.ok();
    w.cli().run(&["agent", "add", "other", "--subject", "s"]).await.fails_with("billing");
    w.cli().run(&["agent", "set", "analyst", "--subject", "s"]).await.fails_with("billing");
}

#[tokio::test]
async fn a_piped_token_file_from_a_flag_goes_before_the_variable() {
    let w = World::new().await;
    let script =
        r#"mkfifo "$2/pipe"; echo "$1" > "$2/pipe" & baton token list --token-file "$2/pipe""#;
    let (token, mut bash) = (w.token_of("analyst").await, w.cli().program("bash"));
    bash.env("BATON_TOKEN", &w.admin_token).args(["-c", script, "", &token]).arg(w.folder.path());
    finish(&mut bash, b"").await.fails_with("administrator");
}

/// Trusts `example.org` by a bundle in which the key has this use.
async fn trust(w: &World, key: &SigningKey, usage: &str) {
    let bundle =
        w.file(usage, key.jwks().replace(r#""kid":"k""#, &format!(r#""kid":"k","use":"{usage}""#)));
    let trusted = and(issuer(&bundle), json!({ "issuer": "spiffe://example.org" }));
    w.admin
        .put_namespace(msg! { "namespace": { "name": "default", "agentIssuer": trusted } })
        .await
        .unwrap();
}

async fn send_with_svid(w: &World, key: &SigningKey, id: &str) -> Result<Handoff, baton::Error> {
    let bearer = w.admin.with_token(&key.token(id, json!({ "iss": null }))).unwrap();
    bearer.send(json!({})).await
}

#[tokio::test]
async fn a_jwt_svid_is_taken_only_from_its_own_kind_of_key() {
    let (w, key) = (World::new().await, SigningKey::new("k"));
    w.admin.register_as(json!({ "name": "billing", "spiffeId": BILLING })).await;
    trust(&w, &key, "x509-svid").await;
    refused(send_with_svid(&w, &key, BILLING).await, Unauthenticated, "no key");
    trust(&w, &key, "jwt-svid").await;
    assert_eq!(send_with_svid(&w, &key, BILLING).await.unwrap().sender, "billing");
}

#[tokio::test]
async fn a_jwt_svid_is_taken_only_from_its_own_trust_domain() {
    let (w, key) = (World::new().await, SigningKey::new("k"));
    w.admin.register_as(json!({ "name": "other", "subject": "spiffe://example.organ/a" })).await;
    trust(&w, &key, "jwt-svid").await;
    refused(send_with_svid(&w, &key, "spiffe://example.organ/a").await, Unauthenticated, "issuer");
}

#[tokio::test]
async fn a_key_is_retired_only_when_that_breaks_nothing() {
    let mut w = World::new().await;
    let old = w.admin.list_public_keys(msg! {}).await.unwrap().keys.remove(0).id;
    let retire = async |w: &World| w.cli().run(&["keyring", "retire", &old]).await;
    w.begin(json!({})).await.submit("signed with the old key").await.unwrap();
    let held = w.begin(json!({})).await;
    retire(&w).await.fails_with("newest key");
    w.cli().run(&["keyring", "rotate"]).await.ok();
    retire(&w).await.fails_with("this server signs with it");
    w.stop().await;
    w.start_again().await;
    retire(&w).await.fails_with(&held.id);
    held.submit("done").await.unwrap();
    let other = w.folder.path().join("other.json").display().to_string();
    w.cli().run(&["keyring", "new", &other]).await.ok();
    w.cli().run(&["keyring", "retire", &old, "--keyring", &other]).await.fails_with("has no key");
    retire(&w).await.ok();
    w.stop().await;
    w.start_again().await;
    refused(held.lease.list_agents(msg! {}).await, Unauthenticated, "unknown");
    let verifying = "baton audit export | baton audit verify --keys <(baton audit keys)";
    finish(w.cli().program("bash").args(["-o", "pipefail", "-c", verifying]), b"").await.ok();
}
