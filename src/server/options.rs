//! A server's settings.

use std::{path::PathBuf, time::Duration};

use clap::{Args, builder::BoolishValueParser};

use crate::{
    client::parse_address,
    contract::{
        error::{Error, Result},
        limits::Limits,
        period::Period,
    },
    doors::ingress::TlsOptions,
    service::outbound::Destination,
    storage::PostgresOptions,
};

const DEFAULT_LISTEN: &str = "127.0.0.1:7470";
const DRAIN_TIMEOUT: Period = Period(Duration::from_secs(5));
const CONNECTION_AGE: Period = Period(Duration::from_secs(600));

#[derive(Clone, Args)]
pub struct Options {
    /// The folder for SQLite's database, the keyring and admin.token [default: the user's data folder]
    #[arg(long, env = "BATON_DATA", value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// The keyring, which all replicas must share [default: keyring.json in the data folder]
    #[arg(long, env = "BATON_KEYRING", value_name = "FILE")]
    pub keyring: Option<PathBuf>,
    /// Where files are kept: a folder that all replicas share, or a URL like s3://bucket/prefix
    /// [default, with SQLite: `files` in the data folder]
    #[arg(long, env = "BATON_FILES", value_name = "URL", hide_env_values = true)]
    pub files: Option<String>,
    /// Where to serve gRPC
    #[arg(long, env = "BATON_LISTEN", value_name = "ADDR", default_value = DEFAULT_LISTEN)]
    pub listen: String,
    /// Where to serve HTTP [default: 127.0.0.1:7471, or a free port if gRPC's is not 7470]
    #[arg(long, env = "BATON_HTTP_LISTEN", value_name = "ADDR")]
    pub http_listen: Option<String>,
    /// Listen beyond loopback without TLS, as where a mesh encrypts the traffic
    #[arg(long, env = "BATON_ALLOW_PLAINTEXT", value_parser = BoolishValueParser::new())]
    pub allow_plaintext: bool,
    /// Take a SPIFFE id from x-forwarded-client-cert, on connections from loopback
    #[arg(long, env = "BATON_TRUST_SIDECAR", value_parser = BoolishValueParser::new())]
    pub trust_sidecar: bool,
    /// Let calls without credentials act as this agent of the default namespace; on loopback only
    #[arg(long, env = "BATON_ANONYMOUS", value_name = "AGENT", conflicts_with = "trust_sidecar")]
    pub anonymous: Option<String>,
    /// A name that the HTTP port is reached under, besides localhost and IP addresses; may be repeated
    #[arg(long, env = "BATON_ALLOW_HOST", value_name = "NAME", value_delimiter = ',')]
    pub allow_host: Vec<String>,
    /// An origin, like https://app.example.com, whose pages may use watch tokens; may be repeated
    #[arg(long, env = "BATON_ALLOW_ORIGIN", value_name = "ORIGIN", value_delimiter = ',', value_parser = origin)]
    pub allow_origin: Vec<String>,
    /// The gRPC address on A2A cards [default: the name that a card is fetched under, and gRPC's port]
    #[arg(long, env = "BATON_GRPC_URL", value_name = "URL")]
    pub grpc_url: Option<String>,
    /// A host, or a URL and what is under it, that webhooks may go to; may be repeated [default: none]
    #[arg(long, env = "BATON_WEBHOOK_ALLOW", value_name = "DESTINATION", value_delimiter = ',')]
    pub webhook_allow: Vec<Destination>,
    /// After this long a client is asked to connect anew, so that new replicas get their share
    #[arg(long, env = "BATON_MAX_CONNECTION_AGE", value_name = "TIME", default_value_t = CONNECTION_AGE)]
    pub max_connection_age: Period,
    /// At a stop, how long to go on serving while not ready, so that load balancers notice
    #[arg(long, env = "BATON_DRAIN_DELAY", value_name = "TIME", default_value = "0s")]
    pub drain_delay: Period,
    /// How long calls under way may then take to finish
    #[arg(long, env = "BATON_DRAIN_TIMEOUT", value_name = "TIME", default_value_t = DRAIN_TIMEOUT)]
    pub drain_timeout: Period,
    /// Whether the `OTEL_*` variables are heeded.
    #[arg(skip = true)]
    pub may_export_traces: bool,
    #[command(flatten)]
    pub postgres: PostgresOptions,
    #[command(flatten)]
    pub tls: TlsOptions,
    #[command(flatten)]
    pub limits: Limits,
}

impl Options {
    pub fn check(&self) -> Result<()> {
        if self.max_connection_age.is_zero() {
            return Err(Error::invalid("--max-connection-age", "must be more than zero"));
        }
        if self.allow_host.iter().any(|name| name.contains([':', '/', '*'])) {
            return Err(Error::invalid(
                "--allow-host",
                "takes a name alone, with no scheme, port or wildcard",
            ));
        }
        let grpc_url = self.grpc_url.as_deref().map(parse_address).transpose();
        grpc_url.map_err(|error| error.within("--grpc-url"))?;
        self.limits.check()
    }

    /// An embedded server reads no environment variable.
    pub fn embedded(data: PathBuf) -> Self {
        Self {
            data: Some(data),
            keyring: None,
            files: None,
            listen: "127.0.0.1:0".into(),
            http_listen: None,
            allow_plaintext: false,
            trust_sidecar: false,
            anonymous: None,
            allow_host: Vec::new(),
            allow_origin: Vec::new(),
            grpc_url: None,
            webhook_allow: Vec::new(),
            max_connection_age: CONNECTION_AGE,
            drain_delay: Period(Duration::ZERO),
            drain_timeout: DRAIN_TIMEOUT,
            may_export_traces: false,
            postgres: PostgresOptions::default(),
            tls: TlsOptions::default(),
            limits: Limits::default(),
        }
    }
}

/// As browsers write it in the header `Origin`.
fn origin(text: &str) -> Result<String, &'static str> {
    let url = url::Url::parse(text.trim()).ok().filter(|url| {
        ["http", "https"].contains(&url.scheme()) && url.path() == "/" && !text.contains('*')
    });
    url.map(|url| url.origin().ascii_serialization())
        .ok_or("expected an origin like https://app.example.com, with no path or wildcard")
}
