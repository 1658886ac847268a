//! The geometry of a trend chart. It is drawn in a box of 100 by 100, which the page stretches.

use super::page;
use crate::contract::proto::v1::Statistics;

/// A name, the class that colours it, and its value at a point, if it has one there.
pub type Measure = (&'static str, &'static str, fn(&Statistics) -> Option<f64>);

pub struct Chart {
    pub title: &'static str,
    pub series: Vec<Series>,
    pub is_stacked: bool,
    /// Labels for the top and the middle of the axis.
    pub levels: [String; 2],
    /// The periods in which anything ended.
    pub periods: Vec<Period>,
    pub step: f64,
}

pub struct Period {
    pub left: f64,
    pub start: String,
    /// One for each series.
    pub values: Vec<String>,
}

pub struct Series {
    pub name: &'static str,
    pub tone: &'static str,
    /// An SVG path.
    pub path: String,
}

impl Chart {
    pub fn new(
        title: &'static str,
        points: &[Statistics],
        measures: &[Measure],
        is_stacked: bool,
        label: fn(f64) -> String,
    ) -> Self {
        let height = |point| {
            let values = measures.iter().filter_map(|(_, _, value)| value(point));
            if is_stacked { values.sum() } else { values.fold(0.0, f64::max) }
        };
        let top = round_up(points.iter().map(height).fold(0.0, f64::max), is_stacked);
        let step = 100.0 / points.len().max(1) as f64;
        let mut floors = vec![100.0; points.len()];
        let mut series = Vec::new();
        for (name, tone, value) in measures {
            let (mut path, mut is_drawing) = (String::new(), false);
            for ((index, point), floor) in points.iter().enumerate().zip(&mut floors) {
                let (left, rise) =
                    (index as f64 * step, value(point).map(|value| value / top * 100.0));
                match rise {
                    Some(rise) if is_stacked => {
                        path += &format!(
                            "M{:.2} {floor:.2}v-{rise:.2}h{:.2}v{rise:.2}z",
                            left + step * 0.12,
                            step * 0.76
                        );
                        *floor -= rise;
                    }
                    // A stroke of no length still shows, as a dot, where a point has no neighbour.
                    Some(rise) => {
                        path += &format!(
                            "{}{:.2} {:.2}h0",
                            if is_drawing { 'L' } else { 'M' },
                            left + step / 2.0,
                            100.0 - rise
                        )
                    }
                    None => {}
                }
                is_drawing = rise.is_some();
            }
            series.push(Series { name, tone, path });
        }
        let period = |(index, point): (usize, &Statistics)| Period {
            left: index as f64 * step,
            start: page::clock(&point.start_time),
            values: measures
                .iter()
                .map(|(_, _, value)| value(point).map_or("-".into(), label))
                .collect(),
        };
        let periods =
            points.iter().enumerate().filter(|(_, point)| point.handoffs > 0).map(period).collect();
        Self { title, series, is_stacked, levels: [label(top), label(top / 2.0)], periods, step }
    }

    pub fn tip(&self, period: &Period) -> String {
        let figures = self
            .series
            .iter()
            .zip(&period.values)
            .map(|(series, value)| format!("\n{}: {value}", series.name));
        [period.start.clone()].into_iter().chain(figures).collect()
    }
}

/// To a number whose half is round too, and whole if it counts things.
fn round_up(value: f64, is_count: bool) -> f64 {
    let value = value.max(if is_count { 2.0 } else { 0.02 });
    let unit = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 4.0, 6.0, 8.0, 10.0]
        .into_iter()
        .map(|factor| factor * unit)
        .find(|top| *top >= value)
        .unwrap_or(value)
}
