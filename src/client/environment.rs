//! A client from the variables and files that a deployment gives it.

use std::path::{Path, PathBuf};

use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::{Client, parse_address, renewal::ReadFile};
use crate::contract::error::{Error, Result};

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn read(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .map_err(|cause| Error::local(format!("cannot read {}", path.display()), cause))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

impl Client {
    /// Reads `BATON_ADDR`, `BATON_TOKEN` or else `BATON_TOKEN_FILE`, `BATON_AS`, `BATON_NAMESPACE`,
    /// `BATON_CA_CERT`, `BATON_CLIENT_CERT` and `BATON_CLIENT_KEY`. Files that are renewed are read again.
    pub fn from_env() -> Result<Self> {
        let address = variable("BATON_ADDR").unwrap_or_else(|| "http://127.0.0.1:7470".into());
        let files = ["BATON_CA_CERT", "BATON_CLIENT_CERT", "BATON_CLIENT_KEY"]
            .map(|name| variable(name).map(PathBuf::from));
        if files[1].is_some() != files[2].is_some() {
            return Err(Error::invalid("", "BATON_CLIENT_CERT and BATON_CLIENT_KEY go together"));
        }
        let client =
            Self::with_certificates(&address, files.into_iter().flatten().collect(), read)?;
        let mut client = match (variable("BATON_TOKEN"), variable("BATON_TOKEN_FILE")) {
            (None, Some(path)) => client.with_token_file(path.into(), read)?,
            (token, _) => client.with_token(&token.unwrap_or_default())?,
        };
        if let Some(namespace) = variable("BATON_NAMESPACE") {
            client = client.in_namespace(&namespace)?;
        }
        variable("BATON_AS").map_or(Ok(client.clone()), |agent| client.acting_as(&agent))
    }

    /// `paths` has the authorities, the client's certificate and key, both or neither, in that order.
    pub(crate) fn with_certificates(
        address: &str,
        paths: Vec<PathBuf>,
        read: ReadFile,
    ) -> Result<Self> {
        if !paths.is_empty() && parse_address(address)?.scheme_str() != Some("https") {
            return Err(Error::invalid("", "certificates need an https address"));
        }
        Self::with_tls_files(address, paths, read, |texts| {
            let trusting =
                |authority| ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority));
            let native = || ClientTlsConfig::new().with_native_roots();
            match texts {
                [authority] => trusting(authority),
                [certificate, key] => native().identity(Identity::from_pem(certificate, key)),
                [authority, certificate, key] => {
                    trusting(authority).identity(Identity::from_pem(certificate, key))
                }
                _ => native(),
            }
        })
    }
}
