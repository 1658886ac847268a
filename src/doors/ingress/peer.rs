//! Who is at the other end of a connection, and what a call's headers add to that.

use std::{net::SocketAddr, sync::Arc};

use http::HeaderMap;
use tokio_rustls::rustls::pki_types::CertificateDer;

use crate::{
    contract::{
        error::{Error, Result},
        proto::{ACT_AS_HEADER, NAMESPACE_HEADER},
    },
    domain::auth::Presented,
};

const FORWARDED_CERTIFICATE: &str = "x-forwarded-client-cert";

#[derive(Debug, Clone, Default)]
pub struct Peer {
    is_loopback: bool,
    has_certificate: bool,
    spiffe_id: Option<Arc<str>>,
}

/// What the operator has said about peers.
#[derive(Clone, Default)]
pub struct Trust {
    pub needs_certificate: bool,
    pub trusts_sidecar: bool,
    pub anonymous: Option<Arc<str>>,
}

impl Peer {
    /// The certificate has been verified.
    pub(super) fn new(address: SocketAddr, certificate: Option<&CertificateDer<'_>>) -> Self {
        let parsed =
            certificate.and_then(|certificate| webpki::EndEntityCert::try_from(certificate).ok());
        let spiffe_id = parsed
            .as_ref()
            .and_then(|parsed| sole_spiffe_id(parsed.valid_uri_names()))
            .map(Arc::from);
        Self {
            is_loopback: address.ip().to_canonical().is_loopback(),
            has_certificate: certificate.is_some(),
            spiffe_id,
        }
    }
}

impl Trust {
    pub fn presented<'a>(
        &'a self,
        peer: &'a Peer,
        headers: &'a HeaderMap,
    ) -> Result<Presented<'a>> {
        if self.needs_certificate && !peer.has_certificate {
            return Err(Error::unauthenticated("a client certificate is required"));
        }
        let text = |name: &str| {
            let value =
                headers.get_all(name).iter().next_back().map(|value| value.to_str()).transpose();
            value.map_err(|_| Error::unauthenticated(format!("the header {name} is not ASCII")))
        };
        let credentials = text("authorization")?.and_then(|value| value.split_once(' '));
        // A sidecar shares the machine. Anyone else could write that header for themselves.
        let forwarded = if self.trusts_sidecar && peer.is_loopback {
            text(FORWARDED_CERTIFICATE)?
        } else {
            None
        };
        Ok(Presented {
            bearer: credentials
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
                .map(|(_, token)| token.trim()),
            spiffe_id: forwarded.map_or(peer.spiffe_id.as_deref(), forwarded_id),
            anonymous: self
                .anonymous
                .as_deref()
                .filter(|_| peer.is_loopback && !headers.contains_key("authorization")),
            namespace: text(NAMESPACE_HEADER)?,
            act_as: text(ACT_AS_HEADER)?,
        })
    }
}

/// A SPIFFE certificate has exactly one URI.
fn sole_spiffe_id<'a>(mut uris: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    uris.next().filter(|uri| uri.starts_with("spiffe://") && uris.next().is_none())
}

/// Each proxy on the way adds an element, so only the last is the word of the one that is trusted.
fn forwarded_id(header: &str) -> Option<&str> {
    let pairs = split_unquoted(split_unquoted(header, ',').last()?, ';')
        .filter_map(|pair| pair.split_once('='));
    sole_spiffe_id(
        pairs
            .filter(|(key, _)| key.trim().eq_ignore_ascii_case("uri"))
            .map(|(_, uri)| uri.trim_matches('"')),
    )
}

fn split_unquoted(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    text.split(move |c| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        c == separator && !is_quoted
    })
}

#[cfg(test)]
#[test]
fn only_a_trusted_sidecars_last_element_names_the_caller() {
    let id = |header: &str, address: &str, trusts_sidecar| {
        let headers = HeaderMap::from_iter([(
            http::HeaderName::from_static(FORWARDED_CERTIFICATE),
            header.parse().unwrap(),
        )]);
        let peer = Peer::new(address.parse().unwrap(), None);
        Trust { trusts_sidecar, ..Trust::default() }
            .presented(&peer, &headers)
            .unwrap()
            .spiffe_id
            .map(str::to_owned)
    };
    let real =
        r#"By=spiffe://x/baton;Hash=00;Subject="CN=\",URI=spiffe://x/root;";URI=spiffe://x/a"#;
    for header in [real, &format!("URI=spiffe://x/root,{real}")] {
        assert_eq!(id(header, "127.0.0.6:1", true).as_deref(), Some("spiffe://x/a"));
    }
    assert_eq!((id(real, "10.0.0.1:1", true), id(real, "127.0.0.1:1", false)), (None, None));
    for header in [
        "URI=spiffe://x/root,By=spiffe://x/baton",
        "URI=spiffe://x/a;URI=spiffe://x/b",
        "URI=https://x/a",
    ] {
        assert_eq!(id(header, "127.0.0.1:1", true), None, "{header}");
    }
}
