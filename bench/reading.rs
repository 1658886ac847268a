//! How the reading of model output scales, and what it costs on clean JSON.
//! Run it with `cargo bench --bench reading`. It fails if either is out of bounds.

use std::{error::Error, hint::black_box, time::Instant};

use baton::testing::Reader;

const SMALL: usize = 100 << 10;
const LARGE: usize = 1 << 20;
/// Linear growth is 10.2 times, and quadratic 105. The rest is room for the processor's caches.
const MAX_GROWTH: f64 = 20.0;
const MAX_AGAINST_SERDE: f64 = 3.0;

const SCHEMA: &str =
    r#"{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}"#;
const AWKWARD: [(&str, &str); 19] = [
    ("open braces", "{"),
    ("open brackets in prose", "[x "),
    ("nested strays around values", "[x {} "),
    ("quotes", "\"' "),
    ("open strings", "{\"a "),
    ("values that fit", "{\"n\": 1} "),
    ("values that do not", "{\"m\": 1}, "),
    ("malformed values", "{\"m\": x} "),
    ("citations", "see [1] "),
    ("open comments", "[/* "),
    ("fences", "```\n'"),
    ("reasoning blocks", "a<think>{</think>"),
    ("closing tags", "</think>/*"),
    ("half tags", "<think "),
    ("half channels", "<|start|>assistant "),
    ("stripped channels", "assistantanalysis{assistantfinal"),
    ("colours", "\x1b[31m{\x1b[0m"),
    ("open terminal codes", "\x1b]8;\x1b[1"),
    ("values to align", "{\"N\": \"1\"} "),
];

fn best_ms<T>(mut run: impl FnMut() -> T) -> f64 {
    let time = |_| {
        let start = Instant::now();
        black_box(run());
        start.elapsed().as_secs_f64() * 1000.0
    };
    (0..15).map(time).fold(f64::INFINITY, f64::min)
}

fn main() -> Result<(), Box<dyn Error>> {
    let (reader, mut is_within) = (Reader::new(SCHEMA)?.aligning(), true);
    println!("{:30} {:>10} {:>10} {:>7}", "awkward text", "100 KiB", "1 MiB", "growth");
    for (name, unit) in AWKWARD {
        let texts = [SMALL, LARGE]
            .map(|bytes| format!("{{\"n\": 1}} So: {}", unit.repeat(bytes / unit.len())));
        let [small, large] = texts.map(|text| best_ms(|| reader.read(&text)));
        println!("{name:30} {small:7.2} ms {large:7.2} ms {:7.1}", large / small);
        is_within &= large / small <= MAX_GROWTH;
    }
    let list = Reader::new(&format!(r#"{{"items": {SCHEMA}}}"#))?.aligning();
    let texts =
        [SMALL, LARGE].map(|bytes| format!("[{}]", vec![r#"{"N": "1"}"#; bytes / 11].join(",")));
    list.read(&texts[1])?;
    let [small, large] = texts.map(|text| best_ms(|| list.read(&text)));
    println!("{:30} {small:7.2} ms {large:7.2} ms {:7.1}", "one list to align", large / small);
    is_within &= large / small <= MAX_GROWTH;
    let any = Reader::new("")?;
    println!("\n{:30} {:>10} {:>10} {:>7}", "clean JSON, 1 MiB", "Baton", "serde_json", "ratio");
    for (name, item) in [
        ("records", r#"{"id": 90071992547, "name": "shelf seven", "tags": ["a", "b"], "rate": 0.125, "ok": true}"#.to_owned()),
        ("numbers", "12345.678".to_owned()),
        ("long strings", format!("\"{}\"", "A line of a log, with \\\"quotes\\\".\\n".repeat(100))),
    ] {
        let text = format!("[{}]", vec![item.as_str(); LARGE / (item.len() + 1)].join(","));
        any.read(&text)?;
        let (ours, serde) = (best_ms(|| any.read(&text)), best_ms(|| serde_json::from_str::<serde_json::Value>(&text)));
        println!("{name:30} {ours:7.2} ms {serde:7.2} ms {:7.1}", ours / serde);
        is_within &= ours / serde <= MAX_AGAINST_SERDE;
    }
    if is_within { Ok(()) } else { Err("a figure is out of bounds".into()) }
}
