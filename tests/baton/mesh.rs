//! TLS, workload identity, deadlines, compression, and life behind a proxy.

use std::pin::pin;

use ErrorReason::*;
use futures_util::TryStreamExt;
use nix::sys::signal::SIGTERM;
use tempfile::TempDir;
use tonic::{codec::CompressionEncoding::Gzip, transport::*};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::support::{handoff_service_client::HandoffServiceClient, *};

const BILLING: &str = "spiffe://example.org/billing";

/// A server with mutual TLS.
struct Mesh {
    _server: Running,
    folder: TempDir,
    cli: Cli,
    url: String,
    token: String,
}

fn write(folder: &TempDir, name: &str, pem: &str) -> String {
    let path = folder.path().join(name);
    std::fs::write(&path, pem).map(|()| path.display().to_string()).unwrap()
}

/// Writes the server's certificate and its clients' authority, and gives the flags that name them.
fn install(folder: &TempDir, authority: &Authority) -> [String; 6] {
    let (certificate, key) = authority.issue("spiffe://example.org/baton");
    [
        "--tls-cert".into(),
        write(folder, "cert", &certificate),
        "--tls-key".into(),
        write(folder, "key", &key),
        "--tls-client-ca".into(),
        write(folder, "ca", &authority.pem()),
    ]
}

fn trusting(authority: &Authority) -> ClientTlsConfig {
    ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority.pem()))
}

impl Mesh {
    async fn start() -> (Self, Authority) {
        let (folder, authority, address) =
            (tempfile::tempdir().unwrap(), Authority::new("first"), own_address());
        let (cli, url) = (Cli::new(folder.path(), &address), format!("https://{address}"));
        let _server = cli.serve(&install(&folder, &authority).each_ref().map(String::as_str)).await;
        let token = std::fs::read_to_string(folder.path().join("admin.token")).unwrap();
        (Self { _server, folder, cli, url, token }, authority)
    }

    /// It trusts `server`, and has billing's certificate from `own`.
    fn client(&self, server: &Authority, own: &Authority, token: &str) -> Client {
        let (certificate, key) = own.issue(BILLING);
        Client::with_tls(
            &self.url,
            token,
            trusting(server).identity(Identity::from_pem(certificate, key)),
        )
        .unwrap()
        .with_patience(seconds(0))
    }

    /// Registers `billing`, and gives the operator's client that did it.
    async fn register_billing(&self, authority: &Authority) -> Client {
        let admin = self.client(authority, authority, &self.token);
        admin.register_as(json!({ "name": "billing", "spiffeId": BILLING })).await;
        admin
    }
}

#[tokio::test]
async fn a_client_certificate_names_the_caller() {
    let (mesh, ours) = Mesh::start().await;
    refused(
        mesh.client(&ours, &ours, "").list_agents(msg! {}).await,
        Unauthenticated,
        "no agent has the SPIFFE id",
    );
    mesh.register_billing(&ours).await;
    let sent = mesh.client(&ours, &ours, "").send(json!({ "route": { "agent": "billing" } })).await;
    assert_eq!(sent.unwrap().sender, "billing");
}

#[tokio::test]
async fn only_health_is_served_without_a_client_certificate() {
    let (mesh, ours) = Mesh::start().await;
    let bare = Client::with_tls(&mesh.url, &mesh.token, trusting(&ours)).unwrap();
    refused(bare.list_agents(msg! {}).await, Unauthenticated, "client certificate");
    let probe = Endpoint::new(mesh.url.clone())
        .unwrap()
        .tls_config(trusting(&ours))
        .unwrap()
        .connect_lazy();
    HealthClient::new(probe).check(HealthCheckRequest::default()).await.unwrap();
}

#[tokio::test]
async fn neither_side_takes_a_certificate_from_another_authority() {
    let ((mesh, ours), other) = (Mesh::start().await, Authority::new("second"));
    mesh.register_billing(&ours).await;
    refused(mesh.client(&ours, &other, "").list_agents(msg! {}).await, Unavailable, "");
    refused(mesh.client(&other, &ours, "").list_agents(msg! {}).await, Unavailable, "certificate");
}

#[tokio::test]
async fn certificates_change_without_a_restart() {
    let ((mesh, first), second) = (Mesh::start().await, Authority::new("second"));
    let admin = mesh.register_billing(&first).await;
    install(&mesh.folder, &second);
    until(async || mesh.client(&second, &second, "").list_agents(msg! {}).await.is_ok()).await;
    admin.list_agents(msg! {}).await.unwrap();
}

#[tokio::test]
async fn a_workers_command_calls_back_over_mutual_tls() {
    let (mesh, ours) = Mesh::start().await;
    mesh.register_billing(&ours).await;
    mesh.client(&ours, &ours, "").send(json!({ "route": { "agent": "billing" } })).await.unwrap();
    let (certificate, key) = ours.issue(BILLING);
    let flags = [
        "--addr",
        &mesh.url,
        "--ca-cert",
        &write(&mesh.folder, "ca", &ours.pem()),
        "--client-cert",
        &write(&mesh.folder, "own", &certificate),
        "--client-key",
        &write(&mesh.folder, "own key", &key),
    ];
    mesh.cli
        .run(&[&["work", "--once"], &flags[..], &["--", "baton", "checkpoint", "1"]].concat())
        .await
        .ok();
}

#[tokio::test]
async fn a_sidecars_word_counts_only_where_the_operator_says_so() {
    for (flags, expected) in [
        (&["--trust-sidecar"][..], Ok("billing".to_owned())),
        (&[], Err(tonic::Code::Unauthenticated)),
    ] {
        let w = World::with(flags).await;
        w.cli().run(&["agent", "add", "billing", "--spiffe-id", BILLING]).await.ok();
        let mut request =
            tonic::Request::<SendHandoffRequest>::new(msg! { "envelope": envelope(json!({})) });
        request.metadata_mut().insert(
            "x-forwarded-client-cert",
            format!("By=spiffe://example.org/baton;URI={BILLING}").parse().unwrap(),
        );
        let sent = HandoffServiceClient::new(w.channel().await).send_handoff(request).await;
        assert_eq!(
            sent.map(|sent| sent.into_inner().handoff.unwrap().sender)
                .map_err(|status| status.code()),
            expected
        );
    }
}

#[tokio::test]
async fn a_deadline_ends_a_wait() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    // The header is added under tonic's channel, which would otherwise keep the deadline itself.
    let http = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new())
        .http2_only(true)
        .build_http();
    let mut request = w.request::<GetStatusRequest>(msg! { "handoffId": id, "wait": "60s" });
    request.set_timeout(std::time::Duration::from_millis(50));
    let expired =
        soon(HandoffServiceClient::with_origin(http, w.url.parse().unwrap()).get_status(request))
            .await;
    assert_eq!(expired.unwrap_err().code(), tonic::Code::DeadlineExceeded);
}

#[tokio::test]
async fn gzip_is_answered_in_kind() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    let status = |wait| w.request::<GetStatusRequest>(msg! { "handoffId": id, "wait": wait });
    let mut plain = HandoffServiceClient::new(w.channel().await).accept_compressed(Gzip);
    let encoding =
        |reply: tonic::Response<GetStatusResponse>| reply.metadata().get("grpc-encoding").cloned();
    assert_eq!(encoding(plain.get_status(status("0s")).await.unwrap()), None);
    assert_eq!(
        encoding(plain.send_compressed(Gzip).get_status(status("0s")).await.unwrap()).unwrap(),
        "gzip"
    );
}

#[tokio::test]
async fn an_old_connection_moves_on_without_cutting_its_stream() {
    let (old, new) = (World::with(&["--max-connection-age", "100ms"]).await, World::new().await);
    let (proxy, held) = (Proxy::to(&old.url).await, old.begin(json!({})).await);
    let channel = Endpoint::new(proxy.url.clone()).unwrap().connect_lazy();
    let mut client = HandoffServiceClient::new(channel);
    let stream = client
        .stream_progress(old.request::<StreamProgressRequest>(msg! { "handoffId": held.id }))
        .await
        .unwrap()
        .into_inner();
    proxy.point_at(&[&new.url]);
    until(async || client.list_handoffs(new.request(ListHandoffsRequest::default())).await.is_ok())
        .await;
    held.submit("done").await.unwrap();
    assert_eq!(soon(stream.try_collect::<Vec<_>>()).await.unwrap().len(), 3);
}

struct Replica {
    cli: Cli,
    database: String,
    http: String,
}

impl Replica {
    async fn start(&self) -> Running {
        let places = ["--database", &self.database, "--http-listen", &self.http];
        let timing = ["--stream-keepalive", "200ms", "--drain-delay", "1s"];
        self.cli.serve(&[places, timing].concat()).await
    }
}

/// Two replicas behind an HAProxy that cuts a call after 1.5 s of silence.
struct Balanced {
    proxy: Running,
    servers: [Running; 2],
    replicas: [Replica; 2],
    cli: Cli,
    supervisor: Client,
    analyst: Client,
    _folder: TempDir,
}

async fn balanced() -> Balanced {
    let (folder, database, front) =
        (tempfile::tempdir().unwrap(), new_database().await.unwrap(), own_address());
    let replicas = [(); 2].map(|()| Replica {
        cli: Cli::new(folder.path(), &own_address()),
        database: database.clone(),
        http: own_address(),
    });
    let servers = [replicas[0].start().await, replicas[1].start().await];
    let backends = replicas.iter().enumerate().map(|(index, Replica { cli, http, .. })| {
        format!(
            "  server s{index} {} proto h2 check port {} check-proto h1 inter 50ms fall 1 rise 1\n",
            cli.url,
            http.split_once(':').unwrap().1
        )
    });
    let config = folder.path().join("haproxy.cfg");
    let head = format!(
        "global\n  log stderr format short daemon\ndefaults\n  log global\n  mode http\n  timeout connect 5s\n  timeout check 5s\n  timeout client 1500ms\n  timeout server 1500ms\n\
         listen baton\n  bind {front} proto h2\n  log-format \"%ST %HU\"\n  option httpchk GET /readyz\n"
    );
    std::fs::write(&config, head + &backends.collect::<String>()).unwrap();
    let cli = Cli::new(folder.path(), &front);
    let proxy = Running::start(
        cli.program("sh")
            .args(["-c", r#"PATH=$PATH:/usr/sbin exec haproxy -db -f "$0""#])
            .arg(&config),
    );
    until(async || std::net::TcpStream::connect(&front).is_ok()).await;
    let admin = cli.admin();
    let (supervisor, analyst) =
        (admin.register("supervisor").await, admin.register("analyst").await);
    Balanced { proxy, servers, replicas, cli, supervisor, analyst, _folder: folder }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and HAProxy; scripts/test runs it"]
async fn through_haproxy_quiet_calls_survive() {
    let Balanced { proxy, cli, supervisor, analyst, .. } = &mut balanced().await;
    // Neither of these clients repeats a call that fails.
    let (token, hasty) = (
        std::fs::read_to_string(cli.data.join("admin.token")).unwrap(),
        analyst.with_patience(seconds(0)),
    );
    let quiet = supervisor.send(json!({ "route": { "agent": "supervisor" } })).await.unwrap().id;
    let mut request = tonic::Request::<StreamProgressRequest>::new(msg! { "handoffId": quiet });
    request
        .metadata_mut()
        .insert("authorization", format!("Bearer {}", token.trim()).parse().unwrap());
    let mut bare = HandoffServiceClient::new(
        Endpoint::new(format!("http://{}", cli.url)).unwrap().connect_lazy(),
    );
    let stream = bare.stream_progress(request).await.unwrap().into_inner();
    let (polled, streamed, sent) =
        tokio::join!(hasty.take(), soon(stream.try_collect::<Vec<_>>()), async {
            proxy.says("504").await;
            let sent = supervisor.send(json!({})).await.unwrap();
            supervisor.cancel(&quiet).await.unwrap();
            sent
        });
    assert_eq!(polled.id, sent.id);
    assert_eq!(streamed.unwrap().pop().unwrap().event.unwrap().state(), HandoffState::Canceled);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and HAProxy; scripts/test runs it"]
async fn through_haproxy_a_rolling_restart_shows_no_error() {
    let Balanced { proxy, servers, replicas, supervisor, analyst, .. } = &mut balanced().await;
    supervisor.send(json!({})).await.unwrap();
    let held = analyst.take().await;
    let mut following = pin!(supervisor.stream_progress(msg! { "handoffId": held.id }));
    following.try_next().await.unwrap();
    let calling = async {
        loop {
            held.lease.with_patience(seconds(0)).report_progress(msg! {}).await.unwrap();
        }
    };
    let restarting = async {
        for (index, server) in servers.iter_mut().enumerate() {
            assert_eq!(server.end(SIGTERM).await, Some(0));
            *server = replicas[index].start().await;
            proxy.says(&format!("s{index} is UP")).await;
        }
    };
    tokio::select! {
        () = restarting => {}
        () = calling => {}
    }
    held.submit("done").await.unwrap();
    assert_eq!(soon(following.try_collect::<Vec<_>>()).await.unwrap().len(), 2);
}
