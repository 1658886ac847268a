//! What Baton reaches outside itself, where it is told to: issuers' keys, webhooks, agents and models.

mod destinations;
pub mod replies;

use std::{sync::LazyLock, time::Duration};

use reqwest::{Client, Url, redirect::Policy};
use tokio::io::AsyncReadExt;

pub use self::destinations::Destination;
use crate::contract::text::is_loopback;

const MAX_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(5);

/// Whether keys can be read from here without anyone on the way replacing them.
pub fn is_safe_source(source: &str) -> bool {
    let is_safe = |url: Url| {
        let has_credentials = !url.username().is_empty() || url.password().is_some();
        !has_credentials
            && (url.scheme() == "https"
                || (url.scheme() == "http" && url.host_str().is_some_and(is_loopback)))
    };
    source.starts_with('/') || Url::parse(source).is_ok_and(is_safe)
}

/// It follows no redirect, which could lead anywhere.
pub fn client_for(url: &str) -> Result<&'static Client, &'static str> {
    fn builder() -> reqwest::ClientBuilder {
        Client::builder()
            .redirect(Policy::none())
            .user_agent(concat!("baton/", env!("CARGO_PKG_VERSION")))
    }
    static SECURE: LazyLock<Option<Client>> = LazyLock::new(|| builder().build().ok());
    static PLAIN: LazyLock<Option<Client>> =
        LazyLock::new(|| builder().no_proxy().tls_certs_only([]).build().ok());
    let is_secure = url.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https:"));
    if is_secure { &SECURE } else { &PLAIN }
        .as_ref()
        .ok_or("the system's certificate authorities cannot be read")
}

pub struct Answer {
    pub status: u16,
    /// How long the receiver has asked to be left alone.
    pub pause_ms: i64,
}

/// Posts JSON. No error quotes the URL, which may hold a secret.
pub async fn post(
    url: &str,
    headers: Vec<(&'static str, String)>,
    body: String,
    timeout: Duration,
) -> Result<Answer, String> {
    let request = client_for(url)?.post(url).timeout(timeout).body(body);
    let sent = headers
        .into_iter()
        .fold(request, |request, (name, value)| request.header(name, value))
        .send()
        .await;
    let answer = |response: reqwest::Response| Answer {
        status: response.status().as_u16(),
        pause_ms: replies::pause(&response)
            .map_or(0, |pause| i64::try_from(pause.as_millis()).unwrap_or(i64::MAX)),
    };
    sent.map(answer).map_err(replies::cause)
}

/// Reads a file or a URL.
pub async fn read(source: &str) -> Result<Vec<u8>, String> {
    let reading = async {
        let mut bytes = Vec::new();
        if source.starts_with('/') {
            tokio::fs::File::open(source)
                .await?
                .take(MAX_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
                .await?;
        } else {
            let mut response = client_for(source)?.get(source).send().await?.error_for_status()?;
            while bytes.len() <= MAX_BYTES
                && let Some(chunk) = response.chunk().await?
            {
                bytes.extend(chunk);
            }
        }
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(bytes)
    };
    match tokio::time::timeout(TIMEOUT, reading).await {
        Ok(Ok(bytes)) if bytes.len() > MAX_BYTES => Err(format!("it is over {MAX_BYTES} bytes")),
        Ok(read) => read.map_err(|error| error.to_string()),
        Err(_) => Err("it gave no answer in time".into()),
    }
}

#[cfg(test)]
#[test]
fn keys_come_only_from_files_tls_or_loopback() {
    for source in [
        "/etc/jwks.json",
        "https://id.example.com/jwks",
        "http://127.0.0.1:8080/jwks",
        "http://[::1]/",
    ] {
        assert!(is_safe_source(source), "{source}");
    }
    for source in [
        "",
        "jwks.json",
        "http://id.example.com/",
        "http://127.0.0.1.example.com/",
        "ftp://localhost/",
        "https://a:b@example.com/",
    ] {
        assert!(!is_safe_source(source), "{source}");
    }
}
