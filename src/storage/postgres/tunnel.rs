//! TLS to PostgreSQL that trusts one given authority. sqlx would trust the public ones beside it, so
//! it is given a local socket instead, and each connection to that is carried on from here.

use std::{error::Error as StdError, path::PathBuf, sync::Arc};

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixListener},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
        client::{
            danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
            verify_server_cert_signed_by_trust_anchor, verify_server_name,
        },
        crypto::{
            WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
        },
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
        server::ParsedCertificate,
    },
};
use tokio_util::task::AbortOnDropHandle;

use super::DEADLINE;
use crate::contract::text::decode;

/// Its length, and the code with which a client asks for TLS.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

type Failure = Box<dyn StdError + Send + Sync>;

/// Where a tunnel leads, and whom it trusts.
#[derive(Clone)]
pub struct Route {
    /// The host to connect to, which may be another than the one in the certificate.
    pub address: String,
    pub authority: String,
    pub certificate: Option<String>,
    pub key: Option<String>,
}

/// Open for as long as this lives.
pub struct Tunnel {
    _task: AbortOnDropHandle<()>,
    _folder: Option<tempfile::TempDir>,
}

#[derive(Debug)]
struct Verifier {
    authorities: RootCertStore,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Points `target` at the tunnel. It connects once, so that a fault is reported with its cause.
pub async fn open(target: &mut PgConnectOptions, route: Route) -> Result<Tunnel, Failure> {
    let checks_name = matches!(target.get_ssl_mode(), PgSslMode::VerifyFull);
    let mut config = Arc::new(configure(&route, checks_name)?);
    let unbracketed = |host: &str| host.trim_matches(['[', ']']).to_owned();
    let name = ServerName::try_from(unbracketed(target.get_host()))?;
    let address = (unbracketed(&route.address), target.get_port());
    let mut connect = move || {
        // The files may have been renewed. A certificate and its key are not replaced at the same instant.
        match configure(&route, checks_name) {
            Ok(fresh) => config = Arc::new(fresh),
            Err(error) => tracing::warn!(%error, "keeping the last certificate for the database"),
        }
        timeout(DEADLINE, connect(config.clone().into(), address.clone(), name.clone()))
    };
    connect().await??;

    // Linux's abstract sockets need no file, so they work on a read-only file system.
    let folder = (!cfg!(target_os = "linux")).then(tempfile::tempdir).transpose()?;
    let nameless = || PathBuf::from(format!("\0baton-{:x}", rand::random::<u128>()));
    let place = folder.as_ref().map_or_else(nameless, |folder| folder.path().to_owned());
    let listener = UnixListener::bind(place.join(format!(".s.PGSQL.{}", target.get_port())))?;
    *target = target.clone().socket(place).ssl_mode(PgSslMode::Disable);
    let task = tokio::spawn(async move {
        let mut carried = JoinSet::new();
        loop {
            while carried.try_join_next().is_some() {}
            let Ok((mut local, _)) = listener.accept().await else {
                tokio::time::sleep(DEADLINE / 50).await;
                continue;
            };
            // No other process may use this one's client certificate.
            if local.peer_cred().ok().and_then(|peer| peer.pid())
                != std::process::id().try_into().ok()
            {
                continue;
            }
            let connecting = connect();
            carried.spawn(async move {
                match connecting.await.map_err(Failure::from).flatten() {
                    Ok(mut remote) => _ = carry(&mut local, &mut remote).await,
                    Err(error) => tracing::warn!(%error, "cannot connect to the database"),
                }
            });
        }
    });
    Ok(Tunnel { _task: AbortOnDropHandle::new(task), _folder: folder })
}

/// Ends as soon as either side does, so that a database that has vanished leaves nothing open.
async fn carry(
    local: &mut tokio::net::UnixStream,
    remote: &mut TlsStream<TcpStream>,
) -> std::io::Result<u64> {
    let ((mut from_local, mut to_local), (mut from_remote, mut to_remote)) =
        (local.split(), tokio::io::split(remote));
    tokio::select! {
        sent = tokio::io::copy(&mut from_local, &mut to_remote) => sent,
        received = tokio::io::copy(&mut from_remote, &mut to_local) => received,
    }
}

async fn connect(
    connector: TlsConnector,
    address: (String, u16),
    name: ServerName<'static>,
) -> Result<TlsStream<TcpStream>, Failure> {
    let mut stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    stream.write_all(&SSL_REQUEST).await?;
    if stream.read_u8().await? != b'S' {
        return Err("the server does not support TLS".into());
    }
    Ok(connector.connect(name, stream).await?)
}

fn configure(route: &Route, checks_name: bool) -> Result<ClientConfig, Failure> {
    let read = |path: &String| {
        let bytes = std::fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))?;
        Ok::<_, Failure>(decode(&bytes).unwrap_or_default().into_bytes())
    };
    let certificates = |path| {
        Ok::<_, Failure>(
            CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>()?,
        )
    };
    let (mut authorities, provider) =
        (RootCertStore::empty(), Arc::new(aws_lc_rs::default_provider()));
    if authorities.add_parsable_certificates(certificates(&route.authority)?).0 == 0 {
        return Err("sslrootcert holds no certificate in PEM".into());
    }
    let verifier = Verifier {
        authorities,
        checks_name,
        algorithms: provider.signature_verification_algorithms,
    };
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match (&route.certificate, &route.key) {
        (None, None) => config.with_no_client_auth(),
        (Some(chain), Some(key)) => config.with_client_auth_cert(
            certificates(chain)?,
            PrivateKeyDer::from_pem_slice(&read(key)?)?,
        )?,
        _ => return Err("sslcert and sslkey must be given together".into()),
    })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let certificate = ParsedCertificate::try_from(certificate)?;
        verify_server_cert_signed_by_trust_anchor(
            &certificate,
            &self.authorities,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        if self.checks_name {
            verify_server_name(&certificate, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
