//! The server's certificate, and the authorities of its clients', read again when their files change.

use std::{
    error::Error as StdError,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
    },
};

use crate::contract::{
    error::{Error, Result},
    text::decode,
};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsOptions {
    /// The server's certificate chain, in PEM. All three files are read again when they change
    #[arg(long, env = "BATON_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, env = "BATON_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Mutual TLS: every call but a health check needs a certificate from one of these authorities
    #[arg(long, env = "BATON_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    pub tls_client_ca: Option<PathBuf>,
}

pub struct Tls {
    options: TlsOptions,
    current: Mutex<Loaded>,
}

struct Loaded {
    config: Arc<ServerConfig>,
    /// As they were at the last look, whether or not they could be used.
    files: Result<Files>,
    looked_at: Instant,
}

/// The certificate chain, the key, and the clients' authorities.
type Files = [Option<Vec<u8>>; 3];

impl Tls {
    /// `None` if no certificate was given.
    pub fn new(options: &TlsOptions) -> Result<Option<Arc<Self>>> {
        if options.tls_cert.is_none() {
            return Ok(None);
        }
        let files = read(options);
        let loaded =
            Loaded { config: files.clone().and_then(configure)?, files, looked_at: Instant::now() };
        Ok(Some(Arc::new(Self { options: options.clone(), current: Mutex::new(loaded) })))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if current.looked_at.elapsed() >= LOOK_INTERVAL {
            current.looked_at = Instant::now();
            let files = read(&self.options);
            if std::mem::replace(&mut current.files, files.clone()) != files {
                // A certificate and its key are not replaced at the same instant.
                match files.and_then(configure) {
                    Ok(config) => current.config = config,
                    Err(error) => tracing::warn!(%error, "keeping the last certificate"),
                }
            }
        }
        current.config.clone().into()
    }
}

fn read(options: &TlsOptions) -> Result<Files> {
    let read = |path: &Option<PathBuf>| {
        path.as_ref()
            .map(|path| {
                std::fs::read(path)
                    .map(|bytes| decode(&bytes).unwrap_or_default().into_bytes())
                    .map_err(|error| Error::local(format!("cannot read {}", path.display()), error))
            })
            .transpose()
    };
    Ok([read(&options.tls_cert)?, read(&options.tls_key)?, read(&options.tls_client_ca)?])
}

fn configure([chain, key, client_authorities]: Files) -> Result<Arc<ServerConfig>> {
    let certificates = |pem: &[u8], flag| {
        let all = CertificateDer::pem_slice_iter(pem)
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|all| !all.is_empty());
        all.ok_or_else(|| Error::invalid(flag, "holds no certificate in PEM"))
    };
    let chain = certificates(&chain.unwrap_or_default(), "--tls-cert")?;
    let key = PrivateKeyDer::from_pem_slice(&key.unwrap_or_default()).map_err(|_| {
        Error::invalid("--tls-key", "holds no private key in PEM, or an encrypted one")
    })?;
    let authorities =
        client_authorities.map(|pem| certificates(&pem, "--tls-client-ca")).transpose()?;
    let build = || -> Result<_, Box<dyn StdError>> {
        let (mut roots, provider) =
            (RootCertStore::empty(), Arc::new(aws_lc_rs::default_provider()));
        authorities.into_iter().flatten().try_for_each(|authority| roots.add(authority))?;
        // A probe has no certificate, so it is each call, and not the handshake, that asks for one.
        let verifier = match roots.is_empty() {
            true => WebPkiClientVerifier::no_client_auth(),
            false => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .allow_unauthenticated()
                .build()?,
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config))
    };
    build().map_err(|error| Error::local("cannot use --tls-cert with --tls-key", error))
}
