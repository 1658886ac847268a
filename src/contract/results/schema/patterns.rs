//! Rewrites a pattern that JavaScript takes without the `u` flag (ECMA-262, annex B) into one that
//! means the same with it, which is the dialect of JSON Schema.

const ANY: &str = r"[\s\S]";
const NOTHING: &str = r"[^\s\S]";
const ASTRAL: &str = r"\u{10000}-\u{10FFFF}";
/// Without the flag, these are how people ask for the characters past U+FFFF.
const ANY_PAIR: &str = r"[\ud800-\udbff][\udc00-\udfff]";
const ANY_SURROGATE: &str = r"\ud800-\udfff";

/// JavaScript would read these as a few letters and a colon, which nobody means.
const POSIX_CLASSES: [(&str, &str); 7] = [
    ("[:alpha:]", "A-Za-z"),
    ("[:alnum:]", "A-Za-z0-9"),
    ("[:upper:]", "A-Z"),
    ("[:lower:]", "a-z"),
    ("[:digit:]", "0-9"),
    ("[:xdigit:]", "0-9A-Fa-f"),
    ("[:space:]", r"\t-\r\x20"),
];

struct Rewriter<'a> {
    rest: &'a str,
    out: String,
    in_class: bool,
    /// Whether the last item of the class was a set, such as `\w`, which cannot start a range.
    follows_set: bool,
    groups: usize,
    has_named_groups: bool,
}

pub fn standardise(pattern: &str) -> String {
    let (groups, has_named_groups) = count_groups(pattern);
    let mut rewriter = Rewriter {
        rest: pattern,
        out: String::new(),
        in_class: false,
        follows_set: false,
        groups,
        has_named_groups,
    };
    while rewriter.step().is_some() {}
    rewriter.out
}

fn count_groups(pattern: &str) -> (usize, bool) {
    let (mut groups, mut has_names, mut in_class) = (0, false, false);
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        match c {
            '\\' => _ = chars.next(),
            '[' | ']' => in_class = c == '[',
            '(' if !in_class => {
                let name = rest.strip_prefix("?<").or(rest.strip_prefix("?P<"));
                let is_named = name.is_some_and(|name| !name.starts_with(['=', '!']));
                has_names |= is_named;
                groups += usize::from(is_named || !rest.starts_with('?'));
            }
            _ => {}
        }
    }
    (groups, has_names)
}

fn starts_with_set(text: &str) -> bool {
    text.strip_prefix('\\').is_some_and(|rest| {
        rest.starts_with(['d', 'D', 's', 'S', 'w', 'W']) || rest.starts_with("p{")
    })
}

fn hex(text: &str, digits: usize) -> Option<u16> {
    let digits = text.get(..digits).filter(|text| text.bytes().all(|b| b.is_ascii_hexdigit()))?;
    u16::from_str_radix(digits, 16).ok()
}

/// The length of what follows the brace of `{2}`, `{2,}` or `{2,5}`.
fn quantifier_length(after_brace: &str) -> Option<usize> {
    let is_digit = |c: char| c.is_ascii_digit();
    let rest = after_brace.strip_prefix(is_digit)?.trim_start_matches(is_digit);
    let rest = rest.strip_prefix(',').unwrap_or(rest).trim_start_matches(is_digit);
    Some(after_brace.len() - rest.strip_prefix('}')?.len())
}

/// The length of `{…}` after `\p`, `\u` or `\x`. Nobody means those as letters and a count.
fn braced_length(text: &str) -> Option<usize> {
    let name = text.strip_prefix('{')?;
    let rest = name.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_=".contains(c));
    Some(text.len() - rest.strip_prefix('}')?.len())
}

impl Rewriter<'_> {
    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn copy(&mut self, start: &str, bytes: usize) {
        let (copied, rest) = self.rest.split_at(bytes);
        self.out.extend([start, copied]);
        self.rest = rest;
    }

    fn replace(&mut self, written: &str, meant: &str) -> bool {
        let start = self.rest.get(..written.len());
        let is_next = start.is_some_and(|start| start.eq_ignore_ascii_case(written));
        if is_next {
            self.rest = &self.rest[written.len()..];
            self.out += meant;
        }
        is_next
    }

    fn step(&mut self) -> Option<()> {
        let is_replaced = match self.in_class {
            true => {
                self.replace(ANY_SURROGATE, ASTRAL)
                    || POSIX_CLASSES.iter().any(|(name, set)| self.replace(name, set))
            }
            false => {
                self.replace("[^]", ANY)
                    || self.replace("[]", NOTHING)
                    || self.replace(ANY_PAIR, &format!("[{ASTRAL}]"))
            }
        };
        if is_replaced {
            return Some(());
        }
        let follows_set = std::mem::replace(&mut self.follows_set, starts_with_set(self.rest));
        match (self.next()?, self.in_class) {
            ('\\', _) => self.escape(),
            ('-', true) if !self.rest.starts_with(']') && !self.out.ends_with('[') => {
                self.out += if follows_set || starts_with_set(self.rest) { r"\-" } else { "-" }
            }
            (c @ '[', false) | (c @ ']', true) => {
                self.in_class = c == '[';
                self.out.push(c);
            }
            ('{', false) if let Some(length) = quantifier_length(self.rest) => {
                self.copy("{", length)
            }
            (c @ ('{' | '}' | ']'), false) => self.out.extend(['\\', c]),
            (c, _) => self.out.push(c),
        }
        Some(())
    }

    fn escape(&mut self) {
        if self.rest.starts_with(|c: char| c.is_ascii_digit()) {
            return self.numbered_escape();
        }
        let Some(c) = self.next() else { return self.out.push('\\') };
        let escape = format!("\\{c}");
        let is_kept = match c {
            'p' | 'P' | 'u' | 'x' if let Some(length) = braced_length(self.rest) => {
                return self.copy(&escape, length);
            }
            'p' | 'P'
                if let Some(category) =
                    self.rest.chars().next().filter(|c| "LMNPSZC".contains(*c)) =>
            {
                self.next();
                return self.out.push_str(&format!("{escape}{{{category}}}"));
            }
            'u' if let Some(pair) = self.surrogate_pair() => return self.out.push(pair),
            'u' => hex(self.rest, 4).is_some(),
            'x' => hex(self.rest, 2).is_some(),
            'c' if !self.rest.starts_with(|c: char| c.is_ascii_alphabetic()) => {
                return self.out.push_str(r"\\c");
            }
            'k' => self.has_named_groups,
            // Python and Ruby write anchors so, and nobody means the letters.
            'A' if !self.in_class => return self.out.push('^'),
            'Z' | 'z' if !self.in_class => return self.out.push('$'),
            'B' => !self.in_class,
            '-' => self.in_class,
            _ => r"^$\.*+?()[]{}|/dDsSwWbfnrtvc".contains(c),
        };
        if is_kept { self.out += &escape } else { self.out.push(c) }
    }

    fn surrogate_pair(&mut self) -> Option<char> {
        let units = [hex(self.rest, 4)?, hex(self.rest[4..].strip_prefix(r"\u")?, 4)?];
        let pair = char::decode_utf16(units).next()?.ok().filter(|c| c.len_utf16() == 2)?;
        self.rest = &self.rest[10..];
        Some(pair)
    }

    /// A backreference if there is such a group, and otherwise a character in octal.
    fn numbered_escape(&mut self) {
        let digits = self.rest.bytes().take_while(u8::is_ascii_digit).count();
        let number = &self.rest[..digits];
        let is_group = !self.in_class
            && !number.starts_with('0')
            && number.parse().is_ok_and(|group: usize| group <= self.groups);
        if is_group {
            return self.copy("\\", digits);
        }
        let octal = |length| Some((length, u8::from_str_radix(number.get(..length)?, 8).ok()?));
        if let Some((length, code)) = (1..=3).rev().find_map(octal) {
            self.rest = &self.rest[length..];
            self.out += &format!("\\x{code:02x}");
        }
    }
}
