//! How a PostgreSQL database is reached. No message here quotes a URL, which may hold a password.

use sqlx::{ConnectOptions, postgres::PgConnectOptions};
use url::Url;

use crate::{
    error::{Error, Result},
    text::{clip, nearest},
};

/// sqlx would log any other with its value, and go on without it: `sslmod=require` too.
const PARAMETERS: [&str; 12] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "PostgreSQL")]
pub struct PostgresOptions {
    /// Such as postgres://user@host/name?sslmode=verify-full [default: SQLite, in the data folder]
    #[arg(long, env = "BATON_DATABASE", value_name = "URL", hide_env_values = true)]
    pub database: Option<String>,
    /// The URL is that of a pooler in transaction mode, such as PgBouncer
    #[arg(long, env = "BATON_TRANSACTION_POOLER", requires = "database", value_parser = clap::builder::BoolishValueParser::new())]
    pub transaction_pooler: bool,
    /// The same database without the pooler, for one connection that hears of other replicas' changes
    #[arg(
        long,
        env = "BATON_DIRECT_DATABASE",
        value_name = "URL",
        requires = "database",
        hide_env_values = true
    )]
    pub direct_database: Option<String>,
    /// Connections for reads. Writes take up to five more
    #[arg(long, env = "BATON_DATABASE_READERS", value_name = "N", default_value_t = Self::default().database_readers, value_parser = clap::value_parser!(u16).range(1..))]
    pub database_readers: u16,
}

impl Default for PostgresOptions {
    fn default() -> Self {
        Self {
            database: None,
            transaction_pooler: false,
            direct_database: None,
            database_readers: 6,
        }
    }
}

impl PostgresOptions {
    /// Where statements go, and where notifications are listened for.
    pub(super) fn parse(&self) -> Result<(PgConnectOptions, Option<PgConnectOptions>)> {
        let target = parse(self.database.as_deref().unwrap_or_default(), "--database")?;
        let direct = self
            .direct_database
            .as_deref()
            .map(|url| parse(url, "--direct-database"))
            .transpose()?;
        let hints = direct.or_else(|| (!self.transaction_pooler).then(|| target.clone()));
        Ok((target, hints))
    }
}

fn parse(text: &str, flag: &str) -> Result<PgConnectOptions> {
    const FORM: &str = "must be like postgres://user:password@host:5432/name, with one host, and with any of @ / ? # in the password percent-encoded";
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "postgres" | "postgresql"));
    // A password with such a character in it has spilled over into the parts that messages name.
    let has_spilled = |url: &Url| {
        url.fragment().is_some()
            || url.path().contains('@')
            || url.query_pairs().any(|(key, _)| key.contains('@'))
    };
    let url = url.filter(|url| !has_spilled(url)).ok_or_else(|| Error::invalid(flag, FORM))?;
    if let Some((key, _)) = url.query_pairs().find(|(key, _)| !PARAMETERS.contains(&key.as_ref())) {
        let near = nearest(&key, PARAMETERS).unwrap_or_default();
        return Err(Error::invalid(
            flag,
            format!("has the unknown parameter {:?}; the nearest is `{near}`", clip(&key, 40)),
        ));
    }
    let options = PgConnectOptions::from_url(&url).map_err(|error| Error::invalid(flag, error))?;
    let options = if options.get_application_name().is_some() {
        options
    } else {
        options.application_name("baton")
    };
    // PgBouncer refuses that setting, and no float is stored.
    Ok(options.extra_float_digits(None).disable_statement_logging())
}
