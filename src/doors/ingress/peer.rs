//! Who is at the other end of a connection, and what a call's headers add to that.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use http::HeaderMap;

use super::{
    certificates::{Identity, sole_spiffe_id},
    connections::Activity,
};

use crate::{
    contract::{
        error::{Error, Result},
        proto::{ACT_AS_HEADER, NAMESPACE_HEADER},
    },
    domain::auth::Presented,
    service::Owner,
};

const FORWARDED_CERTIFICATE: &str = "x-forwarded-client-cert";

#[derive(Clone)]
pub struct Peer {
    address: IpAddr,
    identity: Option<Identity>,
    pub activity: Arc<Activity>,
}

/// What the operator has said about peers.
#[derive(Clone, Default)]
pub struct Trust {
    pub needs_certificate: bool,
    pub trusts_sidecar: bool,
    pub anonymous: Option<Arc<str>>,
}

impl Peer {
    pub(super) fn new(
        address: SocketAddr,
        identity: Option<Identity>,
        activity: Arc<Activity>,
    ) -> Self {
        Self { address: address.ip().to_canonical(), identity, activity }
    }

    /// Whose share its calls count against, while it is not known who makes them.
    pub fn as_stranger(&self) -> Owner {
        Owner::stranger(self.address)
    }

    /// Resolves when its certificate has expired.
    pub(super) fn expiry(&self) -> impl Future<Output = ()> + use<> {
        let identity = self.identity.clone();
        async move {
            let Some(identity) = identity else { return std::future::pending().await };
            // In steps, since a timer does not follow the wall clock.
            while let Some(left) = identity.time_left() {
                tokio::time::sleep(left.min(Duration::from_secs(5))).await;
            }
        }
    }
}

impl Trust {
    pub fn presented<'a>(
        &'a self,
        peer: &'a Peer,
        headers: &'a HeaderMap,
    ) -> Result<Presented<'a>> {
        let spiffe_id = match &peer.identity {
            // The connection is about to close, and its client may have a new certificate by then.
            Some(identity) if identity.time_left().is_none() => {
                return Err(Error::unavailable("the client certificate has expired"));
            }
            Some(identity) => identity.spiffe_id.as_ref().map_err(Clone::clone)?.as_deref(),
            None if self.needs_certificate => {
                return Err(Error::unauthenticated("a client certificate is required"));
            }
            None => None,
        };
        let text = |name: &str| {
            let value =
                headers.get_all(name).iter().next_back().map(|value| value.to_str()).transpose();
            value.map_err(|_| Error::unauthenticated(format!("the header {name} is not ASCII")))
        };
        let credentials = text("authorization")?.and_then(|value| value.split_once(' '));
        // A sidecar shares the machine. Anyone else could write that header for themselves.
        let forwarded = if self.trusts_sidecar && peer.address.is_loopback() {
            text(FORWARDED_CERTIFICATE)?
        } else {
            None
        };
        Ok(Presented {
            bearer: credentials
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
                .map(|(_, token)| token.trim()),
            spiffe_id: forwarded.map_or(spiffe_id, forwarded_id),
            anonymous: self
                .anonymous
                .as_deref()
                .filter(|_| peer.address.is_loopback() && !headers.contains_key("authorization")),
            namespace: text(NAMESPACE_HEADER)?,
            act_as: text(ACT_AS_HEADER)?,
        })
    }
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
        let peer = Peer::new(
            address.parse().unwrap(),
            None,
            super::Connections::new(1, Duration::MAX, Duration::MAX)
                .admit()
                .unwrap()
                .activity
                .clone(),
        );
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
