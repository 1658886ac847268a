//! Which server a command calls, and as whom.

use std::{ffi::OsString, path::PathBuf};

use clap::Args;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::{confinement, files};
use crate::{
    client::{Client, parse_address},
    contract::{
        error::{Error, Result},
        text::is_loopback,
    },
    server::{ADMIN_TOKEN_FILE, data_path, serves_at},
};

#[derive(Args, Clone)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The server
    #[arg(
        long,
        global = true,
        env = "BATON_ADDR",
        value_name = "URL",
        default_value = "http://127.0.0.1:7470"
    )]
    pub addr: String,
    /// The bearer token [default, for the data folder's own server: its admin.token]
    #[arg(long, global = true, env = "BATON_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// As an administrator: act as this agent
    #[arg(long = "as", global = true, env = "BATON_AS", value_name = "AGENT")]
    act_as: Option<String>,
    /// As the operator: work in this namespace
    #[arg(long, global = true, env = "BATON_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// The server's data folder, where admin.token is [default: the user's data folder]
    #[arg(long, global = true, env = "BATON_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// For an https address: the authorities that vouch for the server [default: the system's]
    #[arg(long, global = true, env = "BATON_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// A client certificate, for mutual TLS. Without a token, its SPIFFE id says who calls
    #[arg(
        long,
        global = true,
        env = "BATON_CLIENT_CERT",
        value_name = "FILE",
        requires = "client_key"
    )]
    client_cert: Option<PathBuf>,
    /// Its private key
    #[arg(
        long,
        global = true,
        env = "BATON_CLIENT_KEY",
        value_name = "FILE",
        requires = "client_cert"
    )]
    client_key: Option<PathBuf>,
    /// Leave admin.token unused, since a sidecar says who calls
    #[arg(long, global = true, env = "BATON_NO_TOKEN", value_parser = clap::builder::BoolishValueParser::new())]
    no_token: bool,
}

impl Connection {
    pub fn client(&self) -> Result<Client> {
        let has_files = self.ca_cert.is_some() || self.client_cert.is_some();
        if has_files && parse_address(&self.addr)?.scheme_str() != Some("https") {
            return Err(Error::invalid("--addr", "certificates need an https address"));
        }
        let token = match &self.token {
            // An unset shell variable must not turn an agent into the administrator.
            Some(token) if token.trim().is_empty() => {
                return Err(Error::unauthenticated("the token is empty"));
            }
            Some(token) => token.clone(),
            None if self.no_token || self.client_cert.is_some() => String::new(),
            None => self.admin_token()?,
        };
        let mut client = Client::with_tls(&self.addr, &token, self.tls()?)?;
        if let Some(namespace) = &self.namespace {
            client = client.in_namespace(namespace)?;
        }
        self.act_as.as_ref().map_or(Ok(client.clone()), |agent| client.acting_as(agent))
    }

    /// For a model, which must not be the operator by default.
    pub fn client_for_agent(&self) -> Result<Client> {
        let is_named = self.token.is_some()
            || self.act_as.is_some()
            || self.no_token
            || self.client_cert.is_some();
        if !is_named {
            return Err(Error::unauthenticated(
                "say which agent this is: give --as AGENT, or set BATON_TOKEN",
            ));
        }
        self.client()
    }

    /// The variables with which another `baton` reaches the same server.
    pub fn environment(&self) -> impl Iterator<Item = (&str, OsString)> {
        let files = [
            ("BATON_CA_CERT", &self.ca_cert),
            ("BATON_CLIENT_CERT", &self.client_cert),
            ("BATON_CLIENT_KEY", &self.client_key),
        ];
        let given = files.into_iter().filter_map(|(name, path)| {
            Some((name, std::path::absolute(path.as_ref()?).ok()?.into()))
        });
        given.chain([("BATON_ADDR", self.addr.clone().into())])
    }

    fn tls(&self) -> Result<ClientTlsConfig> {
        let tls = match &self.ca_cert {
            Some(path) => {
                ClientTlsConfig::new().ca_certificate(Certificate::from_pem(files::read(path)?))
            }
            None => ClientTlsConfig::new().with_native_roots(),
        };
        let Some((certificate, key)) = self.client_cert.as_ref().zip(self.client_key.as_ref())
        else {
            return Ok(tls);
        };
        Ok(tls.identity(Identity::from_pem(files::read(certificate)?, files::read(key)?)))
    }

    fn admin_token(&self) -> Result<String> {
        if confinement::is_under_worker() {
            return Err(Error::unauthenticated(
                "this runs under a worker or a gateway, and has no token: pass BATON_TOKEN on to it",
            ));
        }
        let (address, folder) = (parse_address(&self.addr)?, data_path(self.data.clone())?);
        let host = address.host().unwrap_or_default();
        if !is_loopback(host) {
            return Err(Error::unauthenticated("a token is required: set BATON_TOKEN"));
        }
        if !serves_at(&folder, host, address.port_u16().unwrap_or(0)) {
            return Err(Error::unauthenticated(format!(
                "no server of {} is running at {}: start `baton serve`, or set BATON_ADDR, BATON_DATA or BATON_TOKEN",
                folder.display(),
                self.addr
            )));
        }
        let path = folder.join(ADMIN_TOKEN_FILE);
        files::read(&path).map_err(|error| {
            let remedy = "start `baton serve`, or set BATON_TOKEN or BATON_DATA";
            Error::unauthenticated(format!(
                "there is no token for {} ({error}): {remedy}",
                self.addr
            ))
        })
    }
}
