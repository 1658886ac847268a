//! What the server reads from outside itself: issuers' key sets, where the operator says they are.

use std::time::Duration;

use reqwest::{Client, Url, redirect::Policy};
use tokio::io::AsyncReadExt;

use crate::text::is_loopback;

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
            let client = Client::builder().redirect(Policy::none());
            let client = if source.starts_with("https:") {
                client
            } else {
                client.no_proxy().tls_certs_only([])
            };
            let mut response = client.build()?.get(source).send().await?.error_for_status()?;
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
