//! What holds for the project as a whole.

use crate::support::*;

#[test]
fn the_rust_page_shows_the_examples_that_are_run() {
    let read = |path: &str| std::fs::read_to_string(root().join(path)).unwrap();
    for example in ["examples/rust/worker.rs", "examples/rust/sender.rs"] {
        assert!(read("docs/rust.md").contains(&read(example)), "{example}");
    }
}

/// With that feature, which any dependency can turn on for all, a number keeps its text.
#[test]
fn serde_json_has_no_arbitrary_precision() {
    assert_eq!(serde_json::from_str::<Value>("1.10").unwrap().to_string(), "1.1");
}
