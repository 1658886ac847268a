//! What holds for the project as a whole.

use std::path::{Path, PathBuf};

use nix::sys::signal::{SIGTERM, killpg};

use crate::support::*;

#[tokio::test]
async fn the_readmes_walk_through_works() {
    let readme = std::fs::read_to_string(root().join("README.md")).unwrap();
    let section =
        readme.split("\n## ").find(|section| section.starts_with("Walk-through")).unwrap();
    let blocks: Vec<_> =
        section.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let [serve, work, send] = blocks[..] else { panic!("expected three terminals") };

    let (home, address) = (tempfile::tempdir().unwrap(), own_address());
    let terminal = |script: &str| {
        let mut shell = Cli::new(home.path(), &address).program("sh");
        // Only the port is set, so that the test can run beside a real server.
        shell
            .env_remove("BATON_DATA")
            .env("BATON_LISTEN", &address)
            .args(["-ec", script])
            .process_group(0);
        shell
    };
    let mut server = Running::start(&mut terminal(serve));
    server.says("serving").await;
    let mut worker = Running::start(&mut terminal(work));
    worker.says("waiting for work").await;
    let sent = finish(&mut terminal(send), b"").await;
    for shell in [worker, server] {
        killpg(shell.pid(), SIGTERM).unwrap();
    }
    let shown = sent.ok();
    for text in
        [r#""status": "completed""#, r#""cause": "certificate expired""#, r#""failed_orders": 2"#]
    {
        assert!(shown.contains(text), "{shown}");
    }
}

/// From the top. A module may use those in its own layer and below, but not the crates named.
const LAYERS: [(&[&str], &[&str]); 6] = [
    (&["lib", "main", "testing", "cli", "server"], &["sqlx", "rusqlite"]),
    (
        &["grpc", "http", "a2a", "mcp", "console", "transport", "client"],
        &["sqlx", "rusqlite", "lifecycle", "store", "routing"],
    ),
    (&["broker"], &["sqlx", "rusqlite", "tonic", "http"]),
    (&["store", "outbound", "telemetry"], &["tonic", "http"]),
    (&["lifecycle", "routing", "policy", "auth", "audit", "rollup"], PURE),
    (
        &[
            "registry", "envelope", "error", "json", "limits", "packet", "period", "proto",
            "results", "text",
        ],
        PURE,
    ),
];
const PURE: &[&str] =
    &["tokio", "tonic", "sqlx", "rusqlite", "fs", "TcpStream", "Instant", "SystemTime"];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The first names of the paths in `code` that start at `crate::`.
fn modules_used(code: &str) -> Vec<String> {
    let name = |text: &str| {
        text.trim_start()
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect::<String>()
    };
    let mut used = Vec::new();
    for path in code.split("crate::").skip(1) {
        used.push(name(path));
        let mut depth = 0;
        for (index, c) in path.char_indices().take_while(|_| path.starts_with('{')) {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => used.push(name(&path[index + 1..])),
                _ => {}
            }
        }
    }
    used
}

fn breaches(module: &str, source: &str) -> Vec<String> {
    let code: String = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let layer = LAYERS.iter().position(|(modules, _)| modules.contains(&module)).expect(module);
    let above = LAYERS[..layer].iter().flat_map(|(modules, _)| *modules);
    let (used, unknown) = (modules_used(&code), LAYERS[layer].1);
    let upward = above.chain(unknown).filter(|name| used.iter().any(|used| used == *name));
    // Outside `crate::`, `routing` is axum's.
    let foreign = unknown.iter().filter(|name| **name != "routing").filter(|name| {
        [' ', ':', '(', '<', '{'].iter().any(|c| code.contains(&format!("{c}{name}::")))
    });
    let reads_clock = unknown == PURE && code.contains("::now(");
    upward
        .chain(foreign)
        .chain(reads_clock.then_some(&"a clock"))
        .map(ToString::to_string)
        .collect()
}

#[test]
fn the_layers_stay_apart() {
    assert_eq!(
        breaches("lifecycle", "use crate::{error::{A, B}, store::Store}; use tokio::sync;"),
        ["store", "tokio"]
    );
    let is_test = |path: &PathBuf| {
        path.ends_with("tests.rs")
            || path.parent().unwrap().ends_with("tests")
            || path.ends_with("published.rs")
    };
    for path in sources(&root().join("src")).into_iter().filter(|path| !is_test(path)) {
        let top = path.strip_prefix(root().join("src")).unwrap().iter().next().unwrap();
        let module = top.to_str().unwrap().trim_end_matches(".rs");
        assert_eq!(
            breaches(module, &std::fs::read_to_string(&path).unwrap()),
            [""; 0],
            "{}",
            path.display()
        );
    }
}

/// With that feature, which any dependency can turn on for all, a number keeps its text.
#[test]
fn serde_json_has_no_arbitrary_precision() {
    assert_eq!(serde_json::from_str::<Value>("1.10").unwrap().to_string(), "1.1");
}
