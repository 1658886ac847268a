//! What a client's certificate says, and which authorities may say it.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    str::FromStr,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use tokio_rustls::rustls::{
    RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, UnixTime},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use crate::contract::{
    error::{Error, Result},
    text::clip,
};

/// `FILE`, or `DOMAIN=FILE`.
#[derive(Clone)]
pub struct AuthorityFile {
    pub trust_domain: Option<String>,
    pub path: PathBuf,
}

/// The authorities of clients.
pub struct Authorities {
    /// For the handshake. A probe has no certificate, so it is each call that asks for one.
    pub all: Arc<dyn ClientCertVerifier>,
    /// Empty if no authority has a trust domain, and any may then issue any SPIFFE id.
    by_trust_domain: BTreeMap<String, Arc<dyn ClientCertVerifier>>,
}

/// What a verified certificate says.
#[derive(Clone)]
pub struct Identity {
    /// An error if its authority may not issue the id that it has.
    pub spiffe_id: Result<Option<Arc<str>>>,
    expires_at: SystemTime,
}

impl FromStr for AuthorityFile {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_domain = |name: &str| {
            !name.is_empty()
                && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"._-".contains(&c))
        };
        let text = text.trim();
        let bound = text
            .trim_start_matches("spiffe://")
            .split_once('=')
            .map(|(name, path)| (name.trim_end_matches('/'), path))
            .filter(|(name, _)| is_domain(name));
        Ok(Self {
            trust_domain: bound.map(|(name, _)| name.to_ascii_lowercase()),
            path: bound.map_or(text, |(_, path)| path).into(),
        })
    }
}

impl Authorities {
    /// Each file comes with the trust domain that the operator gave it.
    pub fn new(files: Vec<(Option<String>, Vec<CertificateDer<'static>>)>) -> Result<Self> {
        let (mut all, mut bound, file_count) =
            (Vec::new(), BTreeMap::<_, Vec<_>>::new(), files.len());
        for (given, certificates) in files {
            for certificate in certificates {
                let own = || spiffe_id_in(&certificate).map(|id| trust_domain(&id).to_owned());
                match given.clone().or_else(own) {
                    Some(domain) => bound.entry(domain).or_default().push(certificate.clone()),
                    None if file_count > 1 => {
                        return Err(Error::invalid(
                            "--tls-client-ca",
                            "of several files, one names no trust domain: give it as DOMAIN=FILE",
                        ));
                    }
                    None => {}
                }
                all.push(certificate);
            }
        }
        if !bound.is_empty() && bound.values().map(Vec::len).sum::<usize>() < all.len() {
            tracing::warn!(
                "an authority of --tls-client-ca has no trust domain, so it may issue no SPIFFE id: give it as DOMAIN=FILE"
            );
        }
        let by_trust_domain = bound.into_iter().map(|(domain, own)| Ok((domain, verifier(own)?)));
        Ok(Self { all: verifier(all)?, by_trust_domain: by_trust_domain.collect::<Result<_>>()? })
    }

    /// The handshake has verified the chain against all the authorities.
    pub fn identify(&self, chain: &[CertificateDer<'_>]) -> Option<Identity> {
        let (leaf, intermediates) = chain.split_first()?;
        let is_vouched_for = |id: &str| {
            let verifier = self.by_trust_domain.get(trust_domain(id));
            self.by_trust_domain.is_empty()
                || verifier.is_some_and(|it| {
                    it.verify_client_cert(leaf, intermediates, UnixTime::now()).is_ok()
                })
        };
        let spiffe_id = match spiffe_id_in(leaf) {
            Some(id) if !is_vouched_for(&id) => {
                let cause = format!(
                    "the authority of the client certificate may not issue {}",
                    clip(&id, 256)
                );
                Err(Error::unauthenticated(cause))
            }
            id => Ok(id.map(Arc::from)),
        };
        let ends = chain.iter().filter_map(|it| {
            Some(parse_x509_certificate(it).ok()?.1.validity().not_after.timestamp())
        });
        let now = UnixTime::now().as_secs() as i64;
        // A chain may carry an old certificate that the verifier did without. Each is valid through its last second.
        let end = ends
            .enumerate()
            .filter(|(index, end)| *index == 0 || *end >= now)
            .map(|(_, end)| end + 1)
            .min();
        Some(Identity {
            spiffe_id,
            expires_at: UNIX_EPOCH + Duration::from_secs(end.unwrap_or(0).max(0).unsigned_abs()),
        })
    }
}

impl Identity {
    pub fn time_left(&self) -> Option<Duration> {
        self.expires_at.duration_since(SystemTime::now()).ok().filter(|left| !left.is_zero())
    }
}

fn verifier(authorities: Vec<CertificateDer<'static>>) -> Result<Arc<dyn ClientCertVerifier>> {
    if authorities.is_empty() {
        return Ok(WebPkiClientVerifier::no_client_auth());
    }
    let (mut roots, unusable) =
        (RootCertStore::empty(), |cause: String| Error::invalid("--tls-client-ca", cause));
    authorities
        .into_iter()
        .try_for_each(|it| roots.add(it))
        .map_err(|error| unusable(error.to_string()))?;
    let builder = WebPkiClientVerifier::builder_with_provider(
        roots.into(),
        aws_lc_rs::default_provider().into(),
    );
    builder.allow_unauthenticated().build().map_err(|error| unusable(error.to_string()))
}

fn spiffe_id_in(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, parsed) = parse_x509_certificate(certificate).ok()?;
    let names = &parsed.subject_alternative_name().ok()??.value.general_names;
    let uris = names
        .iter()
        .filter_map(|name| if let GeneralName::URI(uri) = name { Some(*uri) } else { None });
    sole_spiffe_id(uris).map(str::to_owned)
}

fn trust_domain(spiffe_id: &str) -> &str {
    spiffe_id.trim_start_matches("spiffe://").split('/').next().unwrap_or_default()
}

/// A SPIFFE certificate has exactly one URI.
pub fn sole_spiffe_id<'a>(mut uris: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    uris.next().filter(|uri| uri.starts_with("spiffe://") && uris.next().is_none())
}
