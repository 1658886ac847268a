//! `baton stats` and `baton console`.

use clap::Args;

use super::{
    connection::Connection,
    output::{print, print_columns, print_json, say, time},
};
use crate::{
    client::parse_address,
    contract::{
        error::{Error, Result},
        limits::millis,
        period::Period,
        proto::{
            time::duration,
            v1::{CreateConsoleLinkRequest, GetStatisticsRequest},
            wording::{self, elapsed},
        },
    },
};

#[derive(Args)]
pub struct Stats {
    /// How far back to look, such as `1h` or `30d`
    #[arg(long, value_name = "TIME", default_value = wording::DEFAULT_WINDOW)]
    window: Period,
    /// Print ProtoJSON, with the trend
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Stats {
    pub async fn run(self) -> Result<()> {
        let request = GetStatisticsRequest { window: Some(duration(millis(self.window))) };
        let response = self.connection.client()?.get_statistics(request).await?;
        if self.json {
            return print_json(&response);
        }
        let total = response.total.clone().unwrap_or_default();
        print(format!(
            "Since {}, {} handoffs ended: {} completed, {} partial, {} failed, {} canceled.",
            time(response.start_time),
            total.handoffs,
            total.completed,
            total.partial,
            total.failed,
            total.canceled
        ))?;
        print(format!(
            "p50 {}, p95 {}; {} tokens in, {} out; {} tool calls; cost {}.",
            elapsed(total.p50),
            elapsed(total.p95),
            total.input_tokens,
            total.output_tokens,
            total.tool_calls,
            wording::money(total.cost_micros)
        ))?;
        for (_, mut rows) in
            wording::statistics(&response).into_iter().filter(|(_, rows)| rows.len() > 1)
        {
            rows.iter_mut().take(1).flatten().for_each(|title| title.make_ascii_uppercase());
            print("")?;
            print_columns(rows)?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Console {
    /// Where a browser reaches the HTTP port [default: the server's host, and its HTTP port]
    #[arg(long, env = "BATON_HTTP_URL", value_name = "URL")]
    http_url: Option<url::Url>,
    #[command(flatten)]
    connection: Connection,
}

impl Console {
    pub async fn run(self) -> Result<()> {
        if self.http_url.as_ref().is_some_and(|url| url.path() != "/") {
            return Err(Error::invalid("--http-url", "cannot have a path"));
        }
        let link =
            self.connection.client()?.create_console_link(CreateConsoleLinkRequest {}).await?;
        let server = parse_address(&self.connection.addr)?;
        let (scheme, host) =
            (server.scheme_str().unwrap_or("http"), server.host().unwrap_or_default());
        let origin = self.http_url.map_or(format!("{scheme}://{host}:{}", link.http_port), |url| {
            url.origin().ascii_serialization()
        });
        say("This link logs a browser in once, within five minutes:");
        print(origin + &link.path)
    }
}
