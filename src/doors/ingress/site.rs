//! The names that a server is reached under.

use std::net::{IpAddr, SocketAddr};

use http::HeaderValue;
use http::{header, request::Parts, uri::Authority};

use crate::contract::{
    error::{Error, Result},
    text::{clip, is_loopback},
};

pub struct Site {
    pub scheme: &'static str,
    pub http: SocketAddr,
    pub grpc_port: u16,
    pub grpc_url: Option<String>,
    /// Besides localhost and IP addresses.
    pub names: Vec<String>,
    /// Those whose pages may use watch tokens.
    pub origins: Vec<String>,
}

/// The host and port that a request was made to.
pub fn authority(head: &Parts) -> Option<Authority> {
    let header = || head.headers.get(header::HOST)?.to_str().ok()?.parse().ok();
    head.uri
        .authority()
        .cloned()
        .or_else(header)
        .filter(|authority| !authority.as_str().contains('@'))
}

impl Site {
    /// Keeps out other sites' pages, and names that have been pointed at this machine to let them in.
    pub fn check(&self, head: &Parts) -> Result<()> {
        self.check_host(head).and_then(|authority| self.check_origin(head, &authority))
    }

    /// The same for a call whose only credential is a watch token. Gives the page's origin, if that is
    /// one of those that are allowed.
    pub fn check_watcher<'a>(&self, head: &'a Parts) -> Result<Option<&'a HeaderValue>> {
        let authority = self.check_host(head)?;
        match head
            .headers
            .get(header::ORIGIN)
            .filter(|given| self.origins.iter().any(|origin| origin == *given))
        {
            None => self
                .check_origin(head, &authority)
                .map(|()| None)
                .map_err(|error| error.and(Error::denied("see --allow-origin"))),
            allowed => Ok(allowed),
        }
    }

    fn check_host(&self, head: &Parts) -> Result<Authority> {
        let authority = authority(head).ok_or_else(|| Error::invalid("Host", "is required"))?;
        let host = authority.host();

        if !self.is_known(host) {
            return Err(Error::denied(format!(
                "this server is not called {:?}: see --allow-host",
                clip(host, 100)
            )));
        }
        Ok(authority)
    }

    fn is_named(&self, host: &str) -> bool {
        self.names.iter().any(|name| name.eq_ignore_ascii_case(host))
    }

    fn check_origin(&self, head: &Parts, authority: &Authority) -> Result<()> {
        let Some(origin) = head.headers.get(header::ORIGIN) else { return Ok(()) };
        let origin = origin
            .to_str()
            .ok()
            .and_then(|origin| origin.split_once("://")?.1.parse::<Authority>().ok());
        if origin.is_some_and(|origin| origin == *authority || self.is_named(origin.host())) {
            Ok(())
        } else {
            Err(Error::denied("a page from another origin may not call this server"))
        }
    }

    /// The HTTP port's URL, as the client of a request to that port knows it.
    pub fn url_for(&self, head: &Parts) -> String {
        let is_forwarded =
            head.headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
        let scheme = if is_forwarded { "https" } else { self.scheme };
        format!(
            "{scheme}://{}",
            authority(head).map_or(self.http.to_string(), |authority| authority.to_string())
        )
    }

    pub fn own_url(&self) -> String {
        format!("{}://{}", self.scheme, self.http)
    }

    /// The HTTP port's URL, under the name by which a gRPC client has reached this server.
    pub fn http_beside(&self, grpc: Option<&Authority>) -> String {
        let host = grpc.map(Authority::host).filter(|host| self.is_known(host));
        host.or(self.names.first().map(String::as_str)).map_or_else(
            || self.own_url(),
            |host| format!("{}://{host}:{}", self.scheme, self.http.port()),
        )
    }

    fn is_known(&self, host: &str) -> bool {
        is_loopback(host)
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.is_named(host)
    }

    /// The gRPC address that goes with a URL of the HTTP port.
    pub fn grpc_beside(&self, http_url: &str) -> String {
        let host = url::Url::parse(http_url).ok().and_then(|url| url.host_str().map(str::to_owned));
        self.grpc_url
            .clone()
            .unwrap_or_else(|| format!("{}:{}", host.unwrap_or_default(), self.grpc_port))
    }
}

#[cfg(test)]
#[test]
fn only_known_names_and_their_own_pages_get_in() {
    let site = Site {
        scheme: "http",
        http: ([127, 0, 0, 1], 1).into(),
        grpc_port: 2,
        grpc_url: None,
        names: vec!["baton.test".into()],
        origins: Vec::new(),
    };
    let admits = |host: &str, origin: Option<&str>| {
        let request = origin
            .into_iter()
            .fold(http::Request::builder().header("host", host), |request, origin| {
                request.header("origin", origin)
            });
        site.check(&request.body(()).unwrap().into_parts().0).is_ok()
    };
    for host in ["localhost:7471", "127.0.0.1", "[::1]:1", "10.1.2.3:80", "Baton.Test"] {
        assert!(admits(host, None) && admits(host, Some(&format!("http://{host}"))), "{host}");
    }
    for host in ["other.test", "localhost.other.test", "a@localhost", ""] {
        assert!(!admits(host, None), "{host}");
    }
    for origin in ["null", "http://other.test", "http://localhost:1", "http://10.1.2.3:7471"] {
        assert!(!admits("localhost:7471", Some(origin)), "{origin}");
    }
}
