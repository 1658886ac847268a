use clap::ValueEnum;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use crate::{
    contract::{
        json::{Json, Parser},
        results::transcript::Source,
    },
    testing::Reader,
};

fn read(text: &str, schema: &str) -> String {
    Reader::new(schema)
        .unwrap()
        .read(text)
        .map_or_else(|refusal| refusal, |value| value.to_string())
}

fn exact(text: &str) -> Json {
    Parser::strict(text, 100).whole().unwrap()
}

#[test]
fn every_labelled_case_gets_its_answer_or_its_refusal() {
    let files = [
        include_str!("../../../../tests/data/model-output.jsonl"),
        include_str!("../../../../tests/data/model-output-more.jsonl"),
    ];
    let cases: Vec<_> = files.iter().flat_map(|file| file.lines()).map(exact).collect();
    assert_eq!(cases.len(), 94);
    for case in cases {
        let field = |key| case.get(key).unwrap();
        let mut reader = Reader::new(&field("schema").to_string()).unwrap();
        let mut text = field("text").as_str().unwrap().to_owned();
        let flags = case.get("flags").into_iter().flat_map(Json::children).filter_map(Json::as_str);
        match flags.collect::<Vec<_>>()[..] {
            [] => {}
            ["--align"] => reader = reader.aligning(),
            ["--from", name] => {
                text = Source::from_str(name, false).unwrap().read(&text).unwrap().answer.unwrap()
            }
            ref flags => panic!("{flags:?}"),
        }
        let got = reader.read(&text).map_or_else(|refusal| refusal, |value| value.to_string());
        let expected = field("expect").get("value").map(Json::to_string);
        let expected = expected.as_deref().or_else(|| field("expect").get("refuse")?.as_str());
        assert_eq!(Some(got.as_str()), expected, "{}", field("id"));
    }
}

#[track_caller]
fn check(cases: &[(&str, &str, &str)]) {
    let wrong = cases.iter().map(|(schema, text, expected)| (text, read(text, schema), expected));
    assert_eq!(wrong.filter(|(_, got, expected)| got != **expected).collect::<Vec<_>>(), []);
}

const N: &str = r#"{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"]}"#;
const OPEN: &str = r#"{"type":"object","properties":{"note":{"type":"string"}}}"#;
const ONE: &str = r#"{"n":1}"#;

#[test]
fn only_what_follows_a_private_channel_can_be_the_answer() {
    check(&[
        (N, "<|channel>thought\n{n: 2}<channel|>{n: 1}<turn|>", ONE),
        (N, "maybe {n: 2}<channel|>{n: 1}", ONE),
        (N, "<|channel>thought\n{n: 2}", "truncated"),
        (N, "<|tool_call>call:count{n: 2}<tool_call|>", "no_json"),
        (N, "thought\nI could put {n: 2}, but that is invented.\nI cannot say.", "no_json"),
        (N, "thought\nI could put {n: 2}", "no_json"),
        (N, "thought\nNot {n: 2}, then.{n: 1}", ONE),
        (N, "thought\nNot {n: 2}.\n```json\n{n: 1}\n```\n", ONE),
        (N, "analysisI could put {n: 2}.assistantfinalI cannot say.", "no_json"),
        (N, "analysisI could put {n: 2}", "truncated"),
        (N, "analysis I could put {n: 2}.assistantfinal json{n: 1}", ONE),
        (N, "analysisLook.assistantcommentary to=functions.f json{n: 2}", "truncated"),
        (N, "commentary to=functions.f json{n: 2}assistantanalysisOk.assistantfinal{n: 1}", ONE),
        (N, "analysisHm {n: 2}.<|end|>assistantcommentary{n: 1}", ONE),
        (N, "analysis of the log gives {n: 1}", ONE),
        (
            N,
            "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{n: 2}<|call|>",
            "truncated",
        ),
        (
            N,
            "<|start|>assistant to=functions.f<|channel|>commentary<|message|>{n: 2}<|call|>",
            "truncated",
        ),
        (
            N,
            "<|channel|>commentary<|message|>Is it {n: 2}?<|end|><|start|>assistant<|channel|>final<|message|>No idea",
            "no_json",
        ),
        (
            "",
            "<|channel|>analysis<|message|>6 by 7<|end|><|start|>assistant<|channel|>final<|message|>42<|return|>",
            "42",
        ),
        (
            OPEN,
            r#"So: {"note": "assistantfinal <channel|>"}"#,
            r#"{"note":"assistantfinal <channel|>"}"#,
        ),
    ]);
}

#[test]
fn colours_are_dropped_and_a_moved_cursor_spoils_its_value() {
    check(&[
        (OPEN, "{\"note\": \"a\x1b[01;31m\x1b[Kb\x1b[m\x1b[K\x1b[38:5:9mc\"}", r#"{"note":"abc"}"#),
        (OPEN, r#"{"note": "\u001b[31m"}"#, r#"{"note":"\u001b[31m"}"#),
        (N, "\x1b[?25l\x1b[2K\x1b[1G⠙ \x1b[K{\"n\":\x1b[?25h 1}\n\x1b[1A", ONE),
        (OPEN, "{\"note\": \"wra\x1b[3D\x1b[K\nwrapped\"}", "no_json"),
        (N, "{\"n\": 2\x1b[1D1}", "no_json"),
        (N, "{\"n\": 2\x081}", "no_json"),
        (N, "{\x1b[2K\"inner\": {\"n\": 1}}", "no_json"),
    ]);
}

#[test]
fn a_lone_key_that_hides_the_answer_is_taken_off() {
    const MAYBE: &str = r#"{"anyOf":[{"properties":{"note":{}}},{"type":"null"}]}"#;
    const MAP: &str = r#"{"properties":{"note":{}},"additionalProperties":{"type":"object"}}"#;
    const HI: &str = r#"{"note":"hi"}"#;
    check(&[
        (OPEN, r#"{"result": {"note": "hi"}}"#, HI),
        (OPEN, r#"{"data": {"output": "{\"note\": \"hi\"}"}}"#, HI),
        (MAYBE, r#"{"result": {"note": "hi"}}"#, HI),
        (OPEN, r#"{"result": {"note": 5}}"#, "schema"),
        (OPEN, r#"{"error": {"note": "down"}}"#, "schema"),
        (OPEN, r#"{"result":{"other":1}}"#, r#"{"result":{"other":1}}"#),
        (MAP, r#"{"result":{"note":"hi"}}"#, r#"{"result":{"note":"hi"}}"#),
    ]);
}

#[test]
fn other_shapes_and_mixtures_follow_the_same_rules() {
    const INTS: &str = r#"{"type":"array","items":{"type":"integer"}}"#;
    const TEXTS: &str = r#"{"type":"array","items":{"type":"string"}}"#;
    const KEYED: &str = r#"{"properties":{"output":{"properties":{"n":{"type":"integer"}}}}}"#;
    const MAYBE: &str = r#"{"anyOf":[{"properties":{"n":{"type":"integer"}}},{"type":"null"}]}"#;
    let cases = [
        // Reasoning.
        (N, r#"Maybe {"n": 2}. No.</think>{"n": 1}"#, ONE),
        (N, r#"draft {"n": </THINK> {"n": 1}"#, ONE),
        (N, r#"<thinking a="b">{"n": 2}</thinking><reasoning>{"n": 3}</reasoning>{"n": 1}"#, ONE),
        (N, r#"[THINK]{"n": 2}[/THINK]{"n": 1}"#, ONE),
        (N, r#"I left the `<think>` tag out. {"n": 1}"#, ONE),
        (N, r#"{"n": 1}</think>"#, "no_json"),
        (N, r#"{"n": 1} <think>or was it"#, "truncated"),
        (N, r#"Maybe {"n": 2} or {"m": x, "s": "</think> I cannot say"#, "no_json"),
        ("", "<think>6 times 7</think>\n42", "42"),
        (INTS, "hm [9]</think>[1, 2]", "[1,2]"),
        // Pieces of larger values.
        (N, r#"{"m": NaN, "child": {"n": 1}}"#, "no_json"),
        (N, r#"{"m": NaN, "child": {"n": 1}"#, "no_json"),
        (N, r#"[oops, {"n": 1}]"#, "no_json"),
        (N, r#"[{"n": 1}, ...]"#, "no_json"),
        (N, r#"{{"n": 1}}"#, "no_json"),
        (N, r#"{“a”: {"n": 1}}"#, "no_json"),
        (N, r#""m": 2, "child": {"n": 1}}"#, "no_json"),
        (N, r#"{"n": 1}, "m": 2}"#, "no_json"),
        (N, r#"{"s": "said "hi} to", "child": {"n": 1}}"#, "no_json"),
        (N, r#"The count for "B7": {"n": 1}"#, ONE),
        (N, r#"{"n": 1}}"#, ONE),
        (N, r#"See {https://example.com} and :-[ here {"n": 1}"#, ONE),
        (N, "{\"n\": oops\n\n```json\n{\"n\": 1}\n```", ONE),
        // Cut off.
        (N, "{\"n\": 1}\nand also {\"n\":", "truncated"),
        (N, "```json\n{\"n\": 1\n```\nDone.", "truncated"),
        (OPEN, "```json\n{\"note\": \"ab\n```\nAgain: {\"note\": \"abc\"}", "truncated"),
        (OPEN, r#""{\"a\": {}, \"no"#, "truncated"),
        (N, r#""{\"n\": 1""#, "truncated"),
        ("", "```json\n12", "truncated"),
        ("", "No", "no_json"),
        // More than one answer.
        (N, r#"In [0, 50) it is {"n": 1}, and in (50, 99] {"n": 2}"#, "ambiguous"),
        (N, r#"{"n": 1} [or perhaps {"n": 2}]"#, "ambiguous"),
        (N, r#"{"n": 1} or {"n": "two"}"#, "ambiguous"),
        (N, r#"{"n": 1} or {"n": NaN}"#, "ambiguous"),
        (N, r#"{"n": 1} or {"output": {"n": null}}"#, "ambiguous"),
        (N, r#"{"n": 1} Correction: {"count": 2}"#, "ambiguous"),
        (INTS, "[1, 2]\nActually, it is [1, 3].", "ambiguous"),
        (N, r#"{"n": "one"} I mean {"n": 1}"#, ONE),
        (N, r#"{"n": 1} I ran it with {"verbose": true}"#, ONE),
        (N, r#"{"n": 1} and {"result": "{'n': 1.0}"}"#, ONE),
        (N, r#"{"n": 1} or {"n": 2, ...}"#, "ambiguous"),
        (N, r#"{"n": 1} or {“n”: 2}"#, "ambiguous"),
        (N, r#"{"n": 1} or {"N": 2}"#, "ambiguous"),
        (N, r#"{"n": 1} or {"answer": {"n": 2}, "ok": true}"#, "ambiguous"),
        (N, r#"{"n": 1} // or {"n": 2}"#, "ambiguous"),
        (TEXTS, "[\"awl\"]\nCorrection: [awl, rasp]", "ambiguous"),
        ("", "```\n41\n```\nSorry:\n```\n1,042\n```", "ambiguous"),
        (N, "{\"n\": 1}\nI used the scan rather than the ledger [1][2, 3].", ONE),
        // Other models' reasoning.
        (N, r#"<seed:think>I could say {"n": 1} but"#, "truncated"),
        (N, r#"<think>a <think>b</think> maybe {"n": 1}"#, "truncated"),
        (N, "```thinking\n{\"n\": 2}\n```\n{\"n\": 1}", ONE),
        (N, "Thinking...\n{\"n\": 2}\n...done thinking.\n{\"n\": 1}", ONE),
        (
            N,
            r#"<|channel|>analysis<|message|>{"n": 2}<|channel|>final <|constrain|>json<|message|>{"n": 1}"#,
            ONE,
        ),
        (N, "Draft {\"s\": \"Ad\n</think>\n{\"n\": 1}", ONE),
        // More pieces, and more prose.
        (N, r#"{1: {"n": 1}"#, "no_json"),
        (TEXTS, "\"name\": \"root\",\n\"tags\": [\"a\"]", "no_json"),
        (N, "{\"n\": 1}\n \"m\": 3}", "no_json"),
        (N, r#"I split on "[" and on '{' first: {"n": 1}"#, ONE),
        (N, "Window [2024-01-01, 2024-02-01):\n{\"n\": 1}\nScore in (0, 1].", ONE),
        (N, r#"'90s stock: \boxed{{"n": 1}}"#, ONE),
        (
            OPEN,
            r#"I will reply with {"note": "<full name>", "n": 0} or {"note": "{{name}}"}"#,
            "no_json",
        ),
        (OPEN, "```sh\nfind . -exec rm {} +\n```", "no_json"),
        (TEXTS, r#"`reply.json()["items"]["name"]` failed"#, "no_json"),
        (INTS, "It is offline <cite>[2]</cite>", "no_json"),
        (MAYBE, MAYBE, "schema"),
        // Lookalikes.
        (N, r#"{"n": 1} in the form {"n": <number>}"#, ONE),
        (OPEN, r#"Form: {"note": "..."} Answer: {"note": "hi"}"#, r#"{"note":"hi"}"#),
        (OPEN, r#"Here: {"note": "<br>"}"#, r#"{"note":"<br>"}"#),
        (OPEN, OPEN, "schema"),
        (OPEN, r#"{"properties": {"note": {}}, "title": "Echo"}"#, "schema"),
        (INTS, "As shown [1, 2], it failed.", "no_json"),
        (INTS, "- [ ] count them", "no_json"),
        (INTS, "The sizes [1]:\n[4, 6]\n", "[4,6]"),
        (INTS, "<answer>[4, 6]</answer>", "[4,6]"),
        (INTS, "So: ```json [4, 6]```", "[4,6]"),
        (TEXTS, r#"rows["name"] is a string[] that I could not read"#, "no_json"),
        // Wrapping and notation.
        (KEYED, r#"{"output": {"n": "5"}}"#, "schema"),
        (N, r#"{"response": "{\"result\": {n: 1,}}"}"#, ONE),
        ("", "It is\n```json\n\"a ``` b\"\n```", r#""a ``` b""#),
        (
            "",
            "{'a': '\\x1b\\U0001f4e6', # why\n größe-1: None}",
            "{\"a\":\"\\u001b📦\",\"größe-1\":null}",
        ),
        ("", r#"{"a": "\ud83d"}"#, "no_json"),
        ("", r#"{"a": 01}"#, "no_json"),
        ("", "[1,,]", "no_json"),
    ];
    check(&cases);
    assert_eq!(read(&"[".repeat(101), ""), "too_costly");
}

fn texts() -> impl Strategy<Value = String> {
    let awkward = [
        "\"", "'", "\\", "\n", "\t", "\0", "{}", "[\"a\"]", "]", "}", ",]", "//", "/*", "```",
        "</think>", "<think>", "📦", "True",
    ];
    let piece = prop_oneof![
        prop::sample::select(awkward.to_vec()).prop_map(str::to_owned),
        "[a-z ]{1,4}",
        "\\PC"
    ];
    prop::collection::vec(piece, 0..4).prop_map(|pieces| pieces.concat())
}

fn container(inner: impl Strategy<Value = Json> + Clone) -> impl Strategy<Value = Json> {
    prop_oneof![
        prop::collection::vec(inner.clone(), 0..4).prop_map(Json::Array),
        prop::collection::btree_map(texts(), inner, 0..4)
            .prop_map(|members| Json::object(members.into_iter().rev())),
    ]
}

fn values() -> BoxedStrategy<Json> {
    let number = "-?(0|[1-9][0-9]{0,30})(\\.[0-9]{1,25})?([eE][-+]?[0-9]{1,2})?";
    let leaf = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::Bool),
        number.prop_map(Json::number),
        texts().prop_map(Json::String)
    ];
    leaf.prop_recursive(3, 16, 4, container).boxed()
}

/// Writes a value with the liberties that the bits of `style` choose.
fn loosely(value: &Json, style: u8) -> String {
    let uses = |bit: u8| style >> bit & 1 == 1;
    let quoted = |text: &str| {
        let quote = if uses(0) { '\'' } else { '"' };
        let escape = |c: char| match c {
            '\n' | '\t' if uses(1) => c.to_string(),
            _ if c == quote || c == '\\' => format!("\\{c}"),
            _ if c < ' ' => format!("\\u{:04x}", c as u32),
            _ => c.to_string(),
        };
        format!("{quote}{}{quote}", text.chars().map(escape).collect::<String>())
    };
    let list = |items: Vec<String>| {
        let end = if uses(2) && !items.is_empty() { "," } else { "" };
        items.join(if uses(3) { ", /* } */ // [\r\n" } else { "," }) + end
    };
    match value {
        Json::String(text) => quoted(text),
        Json::Null if uses(4) => "None".into(),
        Json::Bool(value) if uses(4) => if *value { "True" } else { "False" }.into(),
        Json::Array(items) => {
            format!("[{}]", list(items.iter().map(|item| loosely(item, style)).collect()))
        }
        Json::Object(members) => {
            let is_bare = |key: &str| {
                uses(5) && !key.is_empty() && key.bytes().all(|b| b.is_ascii_lowercase())
            };
            let key = |key: &str| if is_bare(key) { key.to_owned() } else { quoted(key) };
            format!(
                "{{{}}}",
                list(
                    members
                        .iter()
                        .map(|(k, v)| format!("{}: {}", key(k), loosely(v, style)))
                        .collect()
                )
            )
        }
        _ => value.to_string(),
    }
}

fn surroundings() -> impl Strategy<Value = (String, String)> {
    let reasoning = prop::sample::select(vec![
        "",
        "\u{feff}",
        "<think>{\"x\": [1</think>",
        "so {\"x\": 1}\n</think>\n",
    ]);
    let prose = prop::sample::select(vec![
        ("", ""),
        ("Here's the 3\" one [1], for {bin} in [0, 5):\n", "\nThat's all [2]."),
        ("```json\r\n", "\r\n```"),
        ("結果：\n~~~\n", "\n~~~\n以上"),
        ("<answer>", "</answer>"),
    ]);
    (reasoning, prose)
        .prop_map(|(reasoning, (before, after))| (format!("{reasoning}{before}"), after.to_owned()))
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_value_in_any_wrapping_comes_back_equal(
        value in container(values()), style: u8, wrappers in prop::collection::vec(0..4_usize, 0..3), (before, after) in surroundings(),
    ) {
        let wrap = |inner: Json, wrapper: &usize| match ["output", "result", "response"].get(*wrapper) {
            Some(key) => Json::object([(*key, inner)]),
            None => Json::object([("output", Json::String(loosely(&inner, style)))]),
        };
        let text = format!("{before}{}{after}", loosely(&wrappers.iter().fold(value.clone(), wrap), style));
        let unwrapped = r#"{"type": ["object", "array"], "properties": {}, "propertyNames": {"not": {"enum": ["output", "result", "response"]}}}"#;
        prop_assert_eq!(read(&text, unwrapped), value.to_string(), "{}", text);
    }

    #[test]
    fn no_proper_prefix_yields_a_value(value in container(values()), style: u8, (before, _) in surroundings()) {
        let (written, reader) = (loosely(&value, style), Reader::new("").unwrap());
        for (end, _) in written.char_indices().skip(1) {
            let text = format!("{before}{}", &written[..end]);
            prop_assert_eq!(reader.read(&text).err(), Some("truncated".into()), "{}", text);
        }
    }

    #[test]
    fn what_strict_parsing_accepts_is_returned_unchanged(value in values(), is_wrapped: bool) {
        let value = if is_wrapped { Json::object([("output", value)]) } else { value };
        for text in [value.to_string(), format!("{value:#}\n")] {
            prop_assert!(serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok());
            prop_assert_eq!(read(&text, "{}"), value.to_string());
        }
    }
}
