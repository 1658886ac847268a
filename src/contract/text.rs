//! Small things done to people's text.

use core::net::IpAddr;

/// The start of `text`, at most `max_bytes` long and marked where it was cut.
pub fn clip(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..end])
}

/// Whether `text` is exactly `length` hex digits, in lower case.
pub fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// UTF-8, or what a byte-order mark says.
#[cfg(feature = "server")]
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then(|| text.into_owned())
}

/// Up to three of `known` that `wanted` may be a misspelling of, nearest first.
#[cfg(feature = "server")]
pub fn near_matches<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut scored = by_likeness(wanted, known);
    scored.retain(|(score, _)| *score >= 0.75);
    scored.into_iter().take(3).map(|(_, name)| name).collect()
}

/// The one of `known` that is most like `wanted`, however little.
#[cfg(feature = "server")]
pub fn nearest<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    by_likeness(wanted, known).first().map(|(_, name)| *name)
}

#[cfg(feature = "server")]
fn by_likeness<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<(f64, &'a str)> {
    let wanted = clip(wanted, 128).to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&wanted, &name.to_lowercase());
    let mut scored: Vec<_> = known.into_iter().map(|name| (likeness(name), name)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored
}

/// Whether `text` starts with a URI scheme and has no spaces. One letter is a drive, not a scheme.
pub fn is_uri(text: &str) -> bool {
    text.split_once(':').is_some_and(|(scheme, rest)| {
        scheme.len() > 1
            && scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
            && !rest.is_empty()
            && !rest.contains(|c: char| c.is_whitespace() || c.is_control())
    })
}

/// Whether a URL's host is this machine.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// These can reorder the text that stands around them.
pub fn is_direction_mark(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
#[test]
fn only_this_machine_is_loopback() {
    for host in ["127.0.0.1", "127.8.0.1", "[::1]", "localhost"] {
        assert!(is_loopback(host), "{host}");
    }
    for host in
        ["", "0.0.0.0", "10.0.0.1", "localhost.example.com", "127.0.0.1.example.com", "[::]"]
    {
        assert!(!is_loopback(host), "{host}");
    }
}

#[cfg(test)]
#[test]
fn malformed_text_is_never_filled_in() {
    assert_eq!(decode(b"\xff\xfeA\0").as_deref(), Some("A"));
    assert_eq!([decode(b"\xff\xfeA\0\0\xd8B\0"), decode(b"A\xe9")], [None, None]);
}
