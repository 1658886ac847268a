//! The folders of `src/` are layers, and what each may import.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use crate::support::root;

/// From the top. A layer may use those below it, but nothing that is named beside it.
const LAYERS: [(&str, &[&[&str]]); 10] = [
    ("testing", &[SQL]),
    ("cli", &[SQL, &["crate::engine", "crate::domain::lifecycle"]]),
    ("server", &[SQL, &["crate::domain::lifecycle"]]),
    (
        "doors",
        &[
            SQL,
            &[
                "crate::storage",
                "crate::engine",
                "crate::domain::lifecycle",
                "crate::domain::routing",
            ],
        ],
    ),
    ("service", &[SQL, &["tonic", "axum", "http"]]),
    ("storage", &[&["tonic", "axum", "http"]]),
    (
        "engine",
        &[
            SQL,
            OUTSIDE,
            &[
                "rand",
                "HashMap",
                "HashSet",
                "ErrorReason",
                "tokio::time",
                "tokio::spawn",
                "tokio::select",
            ],
        ],
    ),
    ("domain", &[SQL, OUTSIDE, &["tokio", "rand::random"]]),
    ("client", &[SQL]),
    ("contract", &[SQL, OUTSIDE, &["tokio"]]),
];
const SQL: &[&str] = &["sqlx", "rusqlite"];
const OUTSIDE: &[&str] = &[
    "tonic",
    "std::fs",
    "std::net::TcpStream",
    "tokio::net",
    "std::thread",
    "Instant",
    "SystemTime",
    "now",
];

/// Every path in some code, with `a::{b, c}` written out as `a::b` and `a::c`.
fn paths(source: &str) -> Vec<String> {
    let code: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let (mut paths, mut prefixes, mut path) = (Vec::new(), vec![String::new()], String::new());
    for c in code.join("\n").chars().chain([' ']) {
        if c.is_alphanumeric() || "_:".contains(c) {
            path.push(c);
            continue;
        }
        let whole = format!("{}{path}", prefixes.last().unwrap());
        match c {
            '{' => prefixes.push(if path.ends_with("::") { whole.clone() } else { String::new() }),
            '}' if prefixes.len() > 1 => _ = prefixes.pop(),
            _ => {}
        }
        paths.extend((!path.is_empty() && whole.contains("::")).then_some(whole));
        path.clear();
    }
    paths
}

/// What is wrong with these files, each given by its path below `src/`.
fn breaches(files: &[(String, String)]) -> BTreeSet<String> {
    let (mut breaches, mut imports) = (BTreeSet::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for (file, source) in files {
        let module: Vec<_> =
            file.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect();
        let place = LAYERS.iter().position(|(name, _)| *name == module[0]).expect(file);
        for path in paths(source) {
            let ups = path.matches("super::").count().min(module.len());
            let above = ["crate"].iter().chain(&module[..module.len() - ups]).filter(|_| ups > 0);
            let names: Vec<_> = above.copied().chain(path.split("::").skip(ups)).collect();
            let whole = format!("::{}::", names.join("::"));
            let is_named = |name: &str| match name {
                "http" | "rand" => names[0] == name,
                _ => whole.contains(&format!("::{name}::")),
            };
            for name in LAYERS[place].1.concat().into_iter().filter(|name| is_named(name)) {
                breaches.insert(format!("{file} uses {name}"));
            }
            let ["crate", layer, ref rest @ ..] = names[..] else { continue };
            if LAYERS[..place].iter().any(|(above, _)| *above == layer) {
                breaches.insert(format!("{file} uses {layer}, which is above it"));
            }
            if let ([own_layer, own, ..], [other, ..]) = (&module[..], rest)
                && *own_layer == layer
                && own != other
                && other.starts_with(char::is_lowercase)
            {
                imports
                    .entry(format!("{layer}/{own}"))
                    .or_default()
                    .insert(format!("{layer}/{other}"));
                if layer == "doors" && *other != "ingress" {
                    breaches.insert(format!("{file} uses the door {other}"));
                }
            }
        }
    }
    for start in imports.keys() {
        let (mut seen, mut left) = (BTreeSet::new(), vec![start]);
        while let Some(module) = left.pop() {
            left.extend(
                imports.get(module).into_iter().flatten().filter(|next| seen.insert(*next)),
            );
        }
        breaches.extend(seen.contains(start).then(|| format!("{start} is in a circle")));
    }
    breaches
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

#[test]
fn the_layers_stay_apart() {
    let src = root().join("src");
    let read = |path: PathBuf| {
        let source = std::fs::read_to_string(&path).unwrap();
        let without_tests = source.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
        (path.strip_prefix(&src).unwrap().to_str().unwrap().to_owned(), without_tests)
    };
    let is_layered = |(file, _): &(String, String)| {
        !["lib.rs", "main.rs"].contains(&file.as_str())
            && !file.contains("tests")
            && !file.ends_with("published.rs")
    };
    let files: Vec<_> = sources(&src).into_iter().map(read).filter(is_layered).collect();
    assert_eq!(breaches(&files), [].into());
}

#[test]
fn each_kind_of_breach_is_found() {
    for (files, breach) in [
        (
            &[("domain/a.rs", "use crate::{contract::{A, B}, storage::Store};")][..],
            "domain/a.rs uses storage, which is above it",
        ),
        (&[("engine/a.rs", "use tokio::{sync, time::sleep};")], "engine/a.rs uses tokio::time"),
        (
            &[("doors/mcp/a.rs", "use crate::doors::http::views;")],
            "doors/mcp/a.rs uses the door http",
        ),
        (
            &[("cli/a.rs", "use super::b::B;"), ("cli/b/c.rs", "use super::super::a::A;")],
            "cli/a is in a circle",
        ),
    ] {
        let files: Vec<_> =
            files.iter().map(|(file, code)| (file.to_string(), code.to_string())).collect();
        assert!(breaches(&files).contains(breach), "{:?}", breaches(&files));
    }
}
