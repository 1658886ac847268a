//! Which server a command calls, and as whom.

use std::path::PathBuf;

use clap::Args;

use super::files;
use crate::{
    client::{Client, parse_address},
    error::{Error, Result},
    server::{ADMIN_TOKEN_FILE, data_path},
    text::is_loopback,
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
    /// The bearer token [default, for a loopback address: admin.token in the data folder]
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
}

impl Connection {
    pub fn client(&self) -> Result<Client> {
        let token = match &self.token {
            // An unset shell variable must not turn an agent into the administrator.
            Some(token) if token.trim().is_empty() => {
                return Err(Error::unauthenticated("the token is empty"));
            }
            Some(token) => token.clone(),
            None => self.admin_token()?,
        };
        let mut client = Client::new(&self.addr, &token)?;
        if let Some(namespace) = &self.namespace {
            client = client.in_namespace(namespace)?;
        }
        self.act_as.as_ref().map_or(Ok(client.clone()), |agent| client.acting_as(agent))
    }

    fn admin_token(&self) -> Result<String> {
        if !is_loopback(parse_address(&self.addr)?.host().unwrap_or_default()) {
            return Err(Error::unauthenticated("a token is required: set BATON_TOKEN"));
        }
        let path = data_path(self.data.clone())?.join(ADMIN_TOKEN_FILE);
        files::read(&path).map_err(|error| {
            let remedy = "start `baton serve`, or set BATON_TOKEN or BATON_DATA";
            Error::unauthenticated(format!(
                "there is no token for {} ({error}): {remedy}",
                self.addr
            ))
        })
    }
}
