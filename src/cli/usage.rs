//! `baton usage`.

use clap::Args;

use super::{connection::Connection, holder::outside_work};
use crate::contract::{
    error::Result,
    proto::v1::{self, AddUsageRequest},
};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("amount").args(["input_tokens", "output_tokens", "cost"]).required(true).multiple(true))]
pub struct Usage {
    /// The model that was called
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Tokens that it read
    #[arg(long, value_name = "N")]
    input_tokens: Option<u64>,
    /// Tokens that it wrote
    #[arg(long, value_name = "N")]
    output_tokens: Option<u64>,
    /// Money, in millionths: 2500 is 0.0025
    #[arg(long = "cost-micros", value_name = "N", value_parser = millionths)]
    cost: Option<u64>,
    /// Names what was paid for, so that it counts once however often it is reported
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Usage {
    pub async fn run(self) -> Result<()> {
        let request = AddUsageRequest {
            model: self.model.unwrap_or_default(),
            usage: Some(v1::Usage {
                input_tokens: self.input_tokens.unwrap_or(0),
                output_tokens: self.output_tokens.unwrap_or(0),
                tool_calls: 0,
                cost_micros: self.cost.unwrap_or(0),
            }),
            key: self.key.unwrap_or_default(),
            ..Default::default()
        };
        self.connection.client()?.add_usage(request).await.map(drop).map_err(outside_work)
    }
}

pub fn millionths(text: &str) -> Result<u64, &'static str> {
    text.trim()
        .parse()
        .map_err(|_| "expected a whole number of millionths: for 2.50, write 2500000")
}
