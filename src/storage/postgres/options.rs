//! How a PostgreSQL database is reached. No message here quotes a URL, which may hold a password.

use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use url::Url;

use super::tunnel::Route;
use crate::contract::{
    error::{Error, Result},
    text::{clip, is_loopback, nearest},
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
    /// Such as postgres://user@host/name [default: SQLite, in the data folder]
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

#[derive(Clone)]
pub struct Target {
    pub options: PgConnectOptions,
    /// Set if the server is to be verified against a given authority.
    pub route: Option<Route>,
}

impl PostgresOptions {
    /// Where statements go, and where notifications are listened for.
    pub(super) fn parse(&self) -> Result<(Target, Option<Target>)> {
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

fn parse(text: &str, flag: &str) -> Result<Target> {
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
    let options = options.extra_float_digits(None).disable_statement_logging();
    Ok(secured(options, |name| {
        let in_url = url.query_pairs().filter(|(key, _)| key == name).last();
        in_url
            .map(|(_, value)| value.into_owned())
            .or_else(|| std::env::var(format!("PG{}", name.to_uppercase())).ok())
    }))
}

/// `given` looks a parameter up.
fn secured(options: PgConnectOptions, given: impl Fn(&str) -> Option<String>) -> Target {
    let address = given("hostaddr").unwrap_or_else(|| options.get_host().to_owned());
    if options.get_socket().is_some() || address.starts_with('/') {
        return Target { options, route: None };
    }
    let authority = given("sslrootcert");
    // sqlx takes a mode that it does not know, from the environment, for `prefer`.
    let mode = match given("sslmode").and_then(|mode| mode.parse().ok()) {
        None if authority.is_none() && is_loopback(&address) => PgSslMode::Prefer,
        None => PgSslMode::VerifyFull,
        // As libpq has it.
        Some(PgSslMode::Require) if authority.is_some() => PgSslMode::VerifyCa,
        Some(mode) => mode,
    };
    let route = authority
        .filter(|_| matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull))
        .map(|authority| Route {
            address,
            authority,
            certificate: given("sslcert"),
            key: given("sslkey"),
        });
    Target { options: options.ssl_mode(mode), route }
}

#[cfg(test)]
#[test]
fn beyond_loopback_the_server_is_verified_unless_the_url_says_otherwise() {
    for (url, expected) in [
        ("postgres://db.example.com/b", "VerifyFull"),
        ("postgres://0.0.0.0/b", "VerifyFull"),
        ("postgres://localhost/b?host=db.example.com", "VerifyFull"),
        ("postgres://localhost/b?hostaddr=192.0.2.1", "VerifyFull"),
        ("postgres://db.example.com/b?sslmode=disable", "Disable"),
        ("postgres://db.example.com/b?sslmode=require&sslrootcert=ca.pem", "VerifyCa"),
        ("postgres://127.0.0.1/b?sslrootcert=ca.pem", "VerifyFull"),
        ("postgres://127.0.0.1/b", "Prefer"),
        ("postgres:///b?host=/run/postgresql", "Prefer"),
    ] {
        let target = parse(url, "").unwrap();
        assert_eq!(format!("{:?}", target.options.get_ssl_mode()), expected, "{url}");
        assert_eq!(target.route.is_some(), url.contains("sslrootcert"), "{url}");
    }
}
