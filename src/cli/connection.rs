//! Which server a command calls, and as whom.

use std::{ffi::OsString, path::PathBuf};

use clap::Args;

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
    /// A file with the bearer token, which is read again when it changes [env: BATON_TOKEN_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// It is kept apart, since the flag goes before `BATON_TOKEN` and the variable after it.
    #[arg(skip = std::env::var_os("BATON_TOKEN_FILE").map(PathBuf::from))]
    inherited_token_file: Option<PathBuf>,
    /// As an administrator: act as this agent
    #[arg(long = "as", global = true, env = "BATON_AS", value_name = "AGENT")]
    act_as: Option<String>,
    /// As the operator: work in this namespace
    #[arg(long, global = true, env = "BATON_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// The server's data folder, where admin.token is [default: the user's data folder]
    #[arg(long, global = true, env = "BATON_DATA", value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// For an https address: the authorities that vouch for the server [default: the system's]
    #[arg(long, global = true, env = "BATON_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// A client certificate, for mutual TLS. Without a token, its SPIFFE id says who calls.
    /// The certificates are read again when they change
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
        let paths = [&self.ca_cert, &self.client_cert, &self.client_key].into_iter().flatten();
        let client = Client::with_certificates(&self.addr, paths.cloned().collect(), files::read)?;
        let token = self.token.as_ref().filter(|_| self.token_file.is_none());
        let mut client =
            match (token, self.token_file.as_ref().or(self.inherited_token_file.as_ref())) {
                // An unset shell variable must not turn an agent into the administrator.
                (Some(token), _) if token.trim().is_empty() => {
                    Err(Error::unauthenticated("the token is empty"))
                }
                (Some(token), _) => client.with_token(token),
                (None, Some(path)) if path.as_os_str() == "-" => {
                    client.with_token(&files::read(path)?)
                }
                (None, Some(path)) => client.with_token_file(path.clone(), files::read),
                _ if self.no_token || self.client_cert.is_some() => Ok(client),
                _ => client.with_token(&self.admin_token()?),
            }?;
        if let Some(namespace) = &self.namespace {
            client = client.in_namespace(namespace)?;
        }
        self.act_as.as_ref().map_or(Ok(client.clone()), |agent| client.acting_as(agent))
    }

    /// For a model, which must not be the operator by default.
    pub fn client_for_agent(&self) -> Result<Client> {
        let is_named = self.token.is_some()
            || self.token_file.is_some()
            || self.inherited_token_file.is_some()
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
