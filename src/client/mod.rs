//! A client that reconnects, repeats calls safely and resumes streams, and the SDK on top of it.

mod calls;
mod environment;
mod failure;
mod files;
mod following;
mod renewal;
mod retry;
pub mod runtime;
pub mod typed;
pub mod worker;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tonic::{
    metadata::{AsciiMetadataValue, MetadataMap},
    transport::{Channel, ClientTlsConfig, Endpoint, Uri},
};

#[cfg(feature = "server")]
pub(crate) use self::files::measure;
use self::renewal::{ReadFile, Renewed};
use crate::contract::{
    error::{Error, Result},
    proto::{ACT_AS_HEADER, NAMESPACE_HEADER},
    text::{clip, is_loopback},
};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);

/// A connection to a Baton server, and who to call it as. Clones share the connection.
///
/// There is a method for each RPC. A call that lacks a request id or an idempotency key is given
/// one, and is repeated while the server is unavailable or overloaded. Until the server has
/// answered once, a failure to connect is reported at once, since the address may be wrong.
#[derive(Clone)]
pub struct Client {
    link: Arc<Link>,
    headers: MetadataMap,
    /// Stands in for the `authorization` header.
    token_file: Option<Arc<Renewed<AsciiMetadataValue>>>,
    patience: Duration,
}

struct Link {
    channel: Arc<Renewed<Channel>>,
    /// For messages.
    address: String,
    has_answered: AtomicBool,
}

impl Client {
    /// `address` is like `http://127.0.0.1:7470`, or like `https://baton.example.com` for a server that
    /// the system's authorities vouch for. It connects at the first call, and needs a tokio runtime.
    pub fn new(address: &str, token: &str) -> Result<Self> {
        Self::with_tls(address, token, ClientTlsConfig::new().with_native_roots())
    }

    /// The same with one's own authorities or client certificate, for an `https` address. The token
    /// may be empty where the certificate says who calls.
    pub fn with_tls(address: &str, token: &str, tls: ClientTlsConfig) -> Result<Self> {
        Self::with_tls_files(address, Vec::new(), |_| Ok(String::new()), move |_| tls.clone())?
            .with_token(token)
    }

    /// The same with no token, and with a configuration that is made anew when its files change.
    fn with_tls_files(
        address: &str,
        paths: Vec<PathBuf>,
        read: ReadFile,
        tls: impl Fn(&[String]) -> ClientTlsConfig + Send + Sync + 'static,
    ) -> Result<Self> {
        let uri = parse_address(address)?;
        let address = uri.to_string().trim_end_matches('/').to_owned();
        let channel = Renewed::new(paths, read, move |texts| {
            let endpoint = Endpoint::from(uri.clone())
                .connect_timeout(Duration::from_secs(5))
                .http2_keep_alive_interval(Duration::from_secs(30));
            if uri.scheme_str() != Some("https") {
                return Ok(endpoint.connect_lazy());
            }
            let cause = |error: tonic::transport::Error| {
                std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
            };
            let secured = endpoint.tls_config(tls(texts));
            Ok(secured
                .map_err(|error| Error::local("cannot set up TLS", cause(error)))?
                .connect_lazy())
        })?;
        let link = Arc::new(Link { channel, address, has_answered: AtomicBool::new(false) });
        Ok(Self { link, headers: MetadataMap::new(), token_file: None, patience: DEFAULT_PATIENCE })
    }

    /// Calls with the token that a file holds at the time.
    pub(crate) fn with_token_file(&self, path: PathBuf, read: ReadFile) -> Result<Self> {
        let token_file = Renewed::new(vec![path], read, |texts| match texts.concat().trim() {
            "" => Err(Error::unauthenticated("the token file is empty")),
            token => header("authorization", &format!("Bearer {token}"), "token"),
        })?;
        Ok(Self { token_file: Some(token_file), ..self.with_token("")? })
    }

    pub(crate) fn has_token_file(&self) -> bool {
        self.token_file.is_some()
    }

    /// Calls with another bearer token, such as a lease's, and as nobody but its owner.
    pub fn with_token(&self, token: &str) -> Result<Self> {
        let anonymous = Self { headers: MetadataMap::new(), token_file: None, ..self.clone() };
        // A lease came from this server, so the address is right, and an outage is to be waited out.
        self.link
            .has_answered
            .fetch_or(token.starts_with(crate::contract::proto::LEASE_PREFIX), Ordering::Relaxed);
        if token.is_empty() {
            return Ok(anonymous);
        }
        anonymous.with_header("authorization", &format!("Bearer {}", token.trim()), "token")
    }

    /// An administrator's calls are made as this agent.
    pub fn acting_as(&self, agent: &str) -> Result<Self> {
        self.with_header(ACT_AS_HEADER, agent, "agent's name")
    }

    /// The operator's calls are made in this namespace.
    pub fn in_namespace(&self, namespace: &str) -> Result<Self> {
        self.with_header(NAMESPACE_HEADER, namespace, "namespace")
    }

    /// Repeats a call for this long, and not for a minute, before giving up.
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    pub(crate) fn channel(&self) -> Channel {
        self.link.channel.get()
    }

    fn with_header(&self, name: &'static str, value: &str, what: &str) -> Result<Self> {
        let mut client = self.clone();
        client.headers.insert(name, header(name, value, what)?);
        Ok(client)
    }

    fn request<M>(&self, message: M) -> tonic::Request<M> {
        let mut headers = self.headers.clone();
        if let Some(token) = &self.token_file {
            headers.insert("authorization", token.get());
        }
        tonic::Request::from_parts(headers, tonic::Extensions::new(), message)
    }
}

fn header(name: &str, value: &str, what: &str) -> Result<AsciiMetadataValue> {
    let value = value.parse::<AsciiMetadataValue>().ok().filter(|_| value.is_ascii());
    let mut value =
        value.ok_or_else(|| Error::invalid("", format!("the {what} must be printable ASCII")))?;
    value.set_sensitive(name == "authorization");
    Ok(value)
}

/// People leave the scheme off, as gRPC's own tools do. Beyond loopback, that means TLS.
pub(crate) fn parse_address(address: &str) -> Result<Uri> {
    let address = address.trim();
    if address.contains('@') {
        return Err(Error::invalid("", "the address cannot hold a user or a password"));
    }
    let url = match format!("http://{address}") {
        _ if address.contains("://") => address.to_owned(),
        plain if plain.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(is_loopback)) => plain,
        _ => format!("https://{address}"),
    };
    let uri = url
        .parse::<Uri>()
        .ok()
        .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.path() == "/");
    uri.ok_or_else(|| {
        Error::invalid(
            "",
            format!("{:?} is no address like http://127.0.0.1:7470", clip(address, 100)),
        )
    })
}

#[cfg(test)]
#[test]
fn an_address_without_a_scheme_is_plaintext_only_on_loopback() {
    for (address, scheme) in [
        ("127.0.0.1:7470", "http"),
        ("localhost:7470", "http"),
        ("[::1]:7470", "http"),
        ("0.0.0.0:7470", "https"),
        ("baton.example.com:7470", "https"),
        ("http://baton.example.com", "http"),
    ] {
        assert_eq!(parse_address(address).unwrap().scheme_str(), Some(scheme), "{address}");
    }
}
