//! What a model's tokens cost.

use std::sync::{Mutex, PoisonError};

use clap::Args;

use crate::contract::proto::v1::Usage;

const MILLION: u128 = 1_000_000;

#[derive(Args)]
pub struct Prices {
    /// What a million tokens of input cost, such as 0.15
    #[arg(long, value_name = "PRICE", value_parser = price, requires_all = ["model", "output_price"])]
    input_price: Option<u64>,
    /// What a million tokens of output cost
    #[arg(long, value_name = "PRICE", value_parser = price, requires = "input_price")]
    output_price: Option<u64>,
    /// The fraction of a millionth that earlier calls left uncharged, so that sums stay exact.
    #[arg(skip)]
    carried: Mutex<u128>,
}

impl Prices {
    pub fn charge(&self, usage: Usage) -> Usage {
        let cost =
            |tokens: u64, price: Option<u64>| u128::from(tokens) * u128::from(price.unwrap_or(0));
        let mut carried = self.carried.lock().unwrap_or_else(PoisonError::into_inner);
        let owed = cost(usage.input_tokens, self.input_price)
            .saturating_add(cost(usage.output_tokens, self.output_price))
            .saturating_add(*carried);
        *carried = owed % MILLION;
        Usage { cost_micros: u64::try_from(owed / MILLION).unwrap_or(u64::MAX), ..usage }
    }
}

/// An amount, in millionths.
fn price(text: &str) -> Result<u64, &'static str> {
    let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    let has_digits = text.contains(|c: char| c.is_ascii_digit());
    let micros =
        format!("{whole}{fraction:0<6}").parse().ok().filter(|_| has_digits && fraction.len() <= 6);
    micros.ok_or("expected an amount such as 0.15, with a point and at most six places")
}

#[cfg(test)]
#[test]
fn fractions_of_a_millionth_add_up_over_calls() {
    assert!(
        ["", ".", "0,15", "$1", "-1", "0.0000001", "1e3"].iter().all(|text| price(text).is_err())
    );
    let prices = Prices {
        input_price: price("0.15").ok(),
        output_price: price("2").ok(),
        carried: 0.into(),
    };
    let usage = Usage { input_tokens: 550, output_tokens: 10, ..Usage::default() };
    assert_eq!([usage; 2].map(|usage| prices.charge(usage).cost_micros), [102, 103]);
}
