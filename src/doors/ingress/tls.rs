//! The server's certificate, and the authorities of its clients', read again when their files change.

use std::{
    error::Error as StdError,
    io,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tokio::net::TcpStream;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::NoServerSessionStorage,
    },
    server::TlsStream,
};

use super::certificates::{Authorities, AuthorityFile, Identity};
use crate::contract::{
    error::{Error, Result},
    text::decode,
};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsOptions {
    /// The server's certificate chain, in PEM. All these files are read again when they change
    #[arg(long, env = "BATON_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, env = "BATON_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Mutual TLS: every call but a health check needs a certificate from one of these authorities. They issue
    /// the SPIFFE ids of DOMAIN, or of the trust domain in their own certificates; may be repeated
    #[arg(
        long,
        env = "BATON_TLS_CLIENT_CA",
        value_name = "[DOMAIN=]FILE",
        value_delimiter = ',',
        requires = "tls_cert"
    )]
    pub tls_client_ca: Vec<AuthorityFile>,
}

pub struct Tls {
    options: TlsOptions,
    current: Mutex<Loaded>,
}

struct Loaded {
    config: Config,
    /// As they were at the last look, whether or not they could be used.
    files: Result<Files>,
    looked_at: Instant,
}

type Config = (Arc<ServerConfig>, Arc<Authorities>);

/// The certificate chain, the key, and the clients' authorities with the domains that they were given.
type Files = (Vec<u8>, Vec<u8>, Vec<(Option<String>, Vec<u8>)>);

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

    pub async fn accept(
        &self,
        socket: TcpStream,
    ) -> io::Result<(TlsStream<TcpStream>, Option<Identity>)> {
        let (config, authorities) = self.config();
        let stream = TlsAcceptor::from(config).accept(socket).await?;
        let identity =
            stream.get_ref().1.peer_certificates().and_then(|chain| authorities.identify(chain));
        Ok((stream, identity))
    }

    fn config(&self) -> Config {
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
        current.config.clone()
    }
}

fn read(options: &TlsOptions) -> Result<Files> {
    let read = |path: &PathBuf| {
        std::fs::read(path)
            .map(|bytes| decode(&bytes).unwrap_or_default().into_bytes())
            .map_err(|error| Error::local(format!("cannot read {}", path.display()), error))
    };
    let [chain, key] = [&options.tls_cert, &options.tls_key]
        .map(|path| path.as_ref().map_or(Ok(Vec::new()), read));
    let authorities =
        options.tls_client_ca.iter().map(|file| Ok((file.trust_domain.clone(), read(&file.path)?)));
    Ok((chain?, key?, authorities.collect::<Result<_>>()?))
}

fn configure((chain, key, client_authorities): Files) -> Result<Config> {
    let certificates = |pem: &[u8], flag| {
        let all = CertificateDer::pem_slice_iter(pem)
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|all| !all.is_empty());
        all.ok_or_else(|| Error::invalid(flag, "holds no certificate in PEM"))
    };
    let chain = certificates(&chain, "--tls-cert")?;
    let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| {
        Error::invalid("--tls-key", "holds no private key in PEM, or an encrypted one")
    })?;
    let is_mutual = !client_authorities.is_empty();
    let files = client_authorities
        .into_iter()
        .map(|(domain, pem)| Ok((domain, certificates(&pem, "--tls-client-ca")?)));
    let authorities = Arc::new(Authorities::new(files.collect::<Result<_>>()?)?);
    let build = || -> Result<_, Box<dyn StdError>> {
        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(authorities.all.clone())
            .with_single_cert(chain, key)?;
        // A resumed session would bring back the certificate that it began with, unchecked.
        if is_mutual {
            (config.session_storage, config.send_tls13_tickets) =
                (Arc::new(NoServerSessionStorage {}), 0);
        }
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok((Arc::new(config), authorities.clone()))
    };
    build().map_err(|error| Error::local("cannot use --tls-cert with --tls-key", error))
}
