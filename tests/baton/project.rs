//! What holds for the project as a whole.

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

/// With that feature, which any dependency can turn on for all, a number keeps its text.
#[test]
fn serde_json_has_no_arbitrary_precision() {
    assert_eq!(serde_json::from_str::<Value>("1.10").unwrap().to_string(), "1.1");
}
