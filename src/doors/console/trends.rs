//! The statistics, as figures, charts and tables.

use askama::Template;
use axum::response::Response;

use super::{
    chart::{Chart, Measure},
    page::{Frame, grouped, render},
    visit::Visit,
};
use crate::contract::{
    error::{Error, Result},
    proto::{
        time::{duration, duration_ms},
        v1::*,
        wording::{self, elapsed, period, rate},
    },
};

/// Each with its length in hours.
const WINDOWS: [(&str, i64); 4] = [("1h", 1), ("24h", 24), ("7d", 7 * 24), ("30d", 30 * 24)];

#[derive(Template)]
#[template(path = "trends.html")]
struct TrendsPage {
    frame: Frame,
    window: &'static str,
    is_empty: bool,
    figures: [(&'static str, String); 7],
    charts: Vec<Chart>,
    tables: [(&'static str, Vec<Vec<String>>); 6],
}

pub async fn show(Visit { services, caller, frame, fields, .. }: Visit) -> Result<Response> {
    fields.allow(&["window"])?;
    let asked =
        Some(fields.get("window")).filter(|it| !it.is_empty()).unwrap_or(wording::DEFAULT_WINDOW);
    let window = WINDOWS.into_iter().find(|(name, _)| *name == asked);
    let (window, hours) =
        window.ok_or_else(|| Error::invalid("window", "must be 1h, 24h, 7d or 30d"))?;
    let request = GetStatisticsRequest { window: Some(duration(hours * 3_600_000)) };
    let all = services.monitoring.get_statistics(&caller, request).await?;
    let total = all.total.clone().unwrap_or_default();
    let figures = [
        ("Ended", grouped(total.handoffs)),
        ("Failed", grouped(total.failed)),
        ("p50", elapsed(total.p50)),
        ("p95", elapsed(total.p95)),
        ("Schema failures", rate(total.schema_failure_rate)),
        ("Tokens", grouped(total.input_tokens.saturating_add(total.output_tokens))),
        ("Cost", wording::money(total.cost_micros)),
    ];
    let mut tables = wording::statistics(&all);
    let rows = tables.iter_mut().flat_map(|(_, rows)| rows.iter_mut());
    for cell in rows.flat_map(|row| row.iter_mut().skip(1)) {
        if let Ok(count) = cell.parse::<u64>() {
            *cell = grouped(count);
        }
    }
    render(&TrendsPage {
        frame,
        window,
        is_empty: total.handoffs == 0,
        figures,
        charts: charts(&all.trend)
            .into_iter()
            .filter(|chart| chart.title != "Cost" || total.cost_micros > 0)
            .collect(),
        tables,
    })
}

fn charts(trend: &[Statistics]) -> [Chart; 7] {
    let outcomes: [Measure; 4] = [
        ("Completed", "good", |point| Some(point.completed as f64)),
        ("Partial", "warn", |point| Some(point.partial as f64)),
        ("Failed", "bad", |point| Some(point.failed as f64)),
        ("Canceled", "idle", |point| Some(point.canceled as f64)),
    ];
    let times: [Measure; 2] = [
        ("p50", "busy", |point| Some(duration_ms(point.p50?) as f64)),
        ("p95", "warn", |point| Some(duration_ms(point.p95?) as f64)),
    ];
    let rates: [Measure; 2] = [
        ("Schema failures", "bad", |point| {
            (point.results_checked > 0).then_some(point.schema_failure_rate)
        }),
        ("Fallbacks", "warn", |point| (point.handoffs > 0).then_some(point.fallback_rate)),
    ];
    let retries: Measure =
        ("Mean", "busy", |point| (point.handoffs > 0).then_some(point.mean_retries));
    let tokens: [Measure; 2] = [
        ("In", "busy", |point| Some(point.input_tokens as f64)),
        ("Out", "good", |point| Some(point.output_tokens as f64)),
    ];
    let calls: Measure = ("Calls", "busy", |point| Some(point.tool_calls as f64));
    let cost: Measure = ("Cost", "busy", |point| Some(point.cost_micros as f64));
    let whole: fn(f64) -> String = |count| grouped(count as u64);
    [
        Chart::new("Outcomes", trend, &outcomes, true, whole),
        Chart::new("Time from send to end", trend, &times, false, |ms| period(ms as i64)),
        Chart::new("Rates", trend, &rates, false, rate),
        Chart::new("Retries for each handoff", trend, &[retries], false, |mean| {
            format!("{mean:.2}")
        }),
        Chart::new("Cost", trend, &[cost], true, |micros| wording::money(micros as u64)),
        Chart::new("Tokens", trend, &tokens, true, whole),
        Chart::new("Tool calls", trend, &[calls], true, whole),
    ]
}
