//! Has the agent `analyst` count the errors in a log.

use baton::Client;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize, JsonSchema)]
struct Count {
    errors: usize,
}

#[tokio::main]
async fn main() -> Result<(), baton::Fault> {
    let log = json!({ "lines": ["ERROR disk full", "retrying", "ERROR disk full"] });
    let count: Count =
        Client::from_env()?.hand_off("analyst", &log).goal("Count the errors").send().await?;
    println!("{}", count.errors);
    Ok(())
}
