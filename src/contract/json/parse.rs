//! A parser for JSON and, on request, for the looser notation that has only one meaning.

use std::{collections::HashSet, fmt};

use compact_str::CompactString;

use super::Json;
use crate::contract::{proto::v1::RecoveryStep, text::clip};

#[derive(Debug, Clone, PartialEq)]
pub enum Fault {
    /// The text ended inside a value.
    CutOff,
    Expected(&'static str),
    TooDeep(usize),
    DuplicateKey(CompactString),
}

#[derive(Debug, Clone, PartialEq)]
pub struct SyntaxError {
    pub fault: Fault,
    /// In bytes, from the start of the text.
    pub offset: usize,
}

impl SyntaxError {
    /// The fault, with its line and column in `text`.
    pub fn describe(&self, text: &str) -> String {
        let before = &text[..text.floor_char_boundary(self.offset)];
        let line = before.matches('\n').count() + 1;
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        format!("line {line}, column {column}: {}", self.fault)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CutOff => f.write_str("the text ends before the JSON value does"),
            Self::Expected(what) => write!(f, "expected {what}"),
            Self::TooDeep(limit) => write!(f, "nested past the limit max_json_depth of {limit}"),
            Self::DuplicateKey(key) => write!(f, "the key {:?} appears twice", clip(key, 64)),
        }
    }
}

pub(super) type Parse<T> = Result<T, SyntaxError>;

/// The liberties that were taken in reading a text.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Liberties(u32);

impl Liberties {
    pub fn with(self, step: RecoveryStep) -> Self {
        Self(self.0 | 1 << step as u32)
    }

    pub fn has(self, step: RecoveryStep) -> bool {
        self == self.with(step)
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// As numbers of `RecoveryStep`.
    pub fn steps(self) -> Vec<i32> {
        (1..32).filter(|step| self.0 >> step & 1 == 1).collect()
    }
}

pub struct Parser<'a> {
    pub(super) text: &'a str,
    /// In bytes: where reading goes on.
    pub offset: usize,
    max_depth: usize,
    pub(super) is_lenient: bool,
    pub liberties: Liberties,
    /// The first repeated key. Reading goes on past it, since a cut-off is the graver fault.
    pub duplicate: Option<SyntaxError>,
}

impl<'a> Parser<'a> {
    pub fn strict(text: &'a str, max_depth: usize) -> Self {
        let liberties = Liberties::default();
        Self { text, offset: 0, max_depth, is_lenient: false, liberties, duplicate: None }
    }

    pub fn lenient(text: &'a str, max_depth: usize) -> Self {
        Self { is_lenient: true, ..Self::strict(text, max_depth) }
    }

    pub fn at(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// Reads the rest of the text as one value.
    pub fn whole(&mut self) -> Parse<Json> {
        let value = self.one()?;
        self.end().map(|()| value)
    }

    /// Checks that nothing follows the value that was read, and that it had no key twice.
    pub fn end(&mut self) -> Parse<()> {
        self.skip_space(0)?;
        if self.peek().is_some() {
            return Err(self.expected("the end of the text"));
        }
        self.duplicate.take().map_or(Ok(()), Err)
    }

    /// Reads one value, and stops after it.
    pub fn one(&mut self) -> Parse<Json> {
        self.value(0)
    }

    /// Whether the notation may be read. If so, that is recorded.
    pub(super) fn allow(&mut self, notation: RecoveryStep) -> bool {
        self.liberties = self.liberties.with(notation);
        self.is_lenient
    }

    pub(super) fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.offset).copied()
    }

    pub(super) fn rest(&self) -> &'a str {
        self.text.get(self.offset..).unwrap_or_default()
    }

    pub(super) fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.offset += usize::from(found);
        found
    }

    pub(super) fn expected(&self, what: &'static str) -> SyntaxError {
        let fault = match self.peek() {
            Some(0x1b) => Fault::Expected("JSON, and not a code that moves a terminal's cursor"),
            Some(_) => Fault::Expected(what),
            None => Fault::CutOff,
        };
        SyntaxError { fault, offset: self.offset }
    }

    fn cut_off(&self) -> SyntaxError {
        SyntaxError { fault: Fault::CutOff, offset: self.text.len() }
    }

    #[inline]
    fn skip_space(&mut self, depth: usize) -> Parse<()> {
        loop {
            match self.peek() {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.offset += 1,
                Some(b'/' | b'#' | 0x80..) if self.is_lenient && self.skip_aside(depth)? => {}
                _ => return Ok(()),
            }
        }
    }

    /// Steps over a comment or an unusual space, if one is next.
    fn skip_aside(&mut self, depth: usize) -> Parse<bool> {
        let rest = self.rest();
        let is_url = self.text[..self.offset].ends_with(':');
        // Outside a value, `# ` starts a heading.
        let is_line = (rest.starts_with("//") && !is_url) || (depth > 0 && rest.starts_with("# "));
        let (length, notation) = match rest.chars().next() {
            _ if is_line => (rest.find(['\n', '\r']).unwrap_or(rest.len()), RecoveryStep::Comments),
            _ if rest.starts_with("/*") => {
                (rest[2..].find("*/").ok_or_else(|| self.cut_off())? + 4, RecoveryStep::Comments)
            }
            _ if depth > 0 && matches!(rest, "/" | "#") => return Err(self.cut_off()),
            Some(c) if c.is_whitespace() || c == '\u{feff}' => {
                (c.len_utf8(), RecoveryStep::UnusualSpaces)
            }
            _ => return Ok(false),
        };
        self.offset += length;
        Ok(self.allow(notation))
    }

    fn value(&mut self, depth: usize) -> Parse<Json> {
        self.skip_space(depth)?;
        match self.peek() {
            Some(b'{' | b'[') if depth >= self.max_depth => {
                Err(SyntaxError { fault: Fault::TooDeep(self.max_depth), offset: self.offset })
            }
            Some(b'{') => self.object(depth + 1),
            Some(b'[') => self.array(depth + 1),
            Some(b'"') => self.string(b'"').map(Json::String),
            Some(b'\'') if self.allow(RecoveryStep::SingleQuotes) => {
                self.string(b'\'').map(Json::String)
            }
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ => self.literal(),
        }
    }

    /// Steps over an opening bracket, and says whether an item follows.
    fn has_first(&mut self, close: u8) -> Parse<bool> {
        self.offset += 1;
        self.skip_space(1)?;
        Ok(!self.eat(close))
    }

    fn has_next(&mut self, close: u8, expected: &'static str) -> Parse<bool> {
        self.skip_space(1)?;
        if self.eat(close) {
            return Ok(false);
        }
        if !self.eat(b',') {
            return Err(self.expected(expected));
        }
        self.skip_space(1)?;
        Ok(!(self.peek() == Some(close)
            && self.allow(RecoveryStep::TrailingCommas)
            && self.eat(close)))
    }

    fn array(&mut self, depth: usize) -> Parse<Json> {
        let mut items = Vec::new();
        let mut more = self.has_first(b']')?;
        while more {
            items.push(self.value(depth)?);
            more = self.has_next(b']', "`,` or `]`")?;
        }
        Ok(Json::Array(items))
    }

    fn object(&mut self, depth: usize) -> Parse<Json> {
        /// Up to this many keys, comparing with each earlier one beats hashing.
        const FEW: usize = 16;
        let mut members: Vec<(CompactString, Json)> = Vec::new();
        let mut seen = None;
        let mut more = self.has_first(b'}')?;
        while more {
            let offset = self.offset;
            let key = self.key()?;
            let is_new = if members.len() < FEW {
                members.iter().all(|(earlier, _)| *earlier != key)
            } else {
                let earlier = || members.iter().map(|(key, _)| key.clone()).collect::<HashSet<_>>();
                seen.get_or_insert_with(earlier).insert(key.clone())
            };
            if !is_new && self.duplicate.is_none() {
                self.duplicate =
                    Some(SyntaxError { fault: Fault::DuplicateKey(key.clone()), offset });
            }
            self.skip_space(depth)?;
            if !self.eat(b':') {
                return Err(self.expected("`:`"));
            }
            members.push((key, self.value(depth)?));
            more = self.has_next(b'}', "`,` or `}`")?;
        }
        Ok(Json::Object(members))
    }

    fn key(&mut self) -> Parse<CompactString> {
        let is_start = |c: char| c.is_alphabetic() || c == '_' || c == '$';
        let rest = self.rest();
        match self.peek() {
            Some(b'"') => self.string(b'"').map(CompactString::from),
            Some(b'\'') if self.allow(RecoveryStep::SingleQuotes) => {
                self.string(b'\'').map(CompactString::from)
            }
            _ if rest.starts_with(is_start) && self.allow(RecoveryStep::BareKeys) => {
                let end = rest.find(|c: char| !(is_start(c) || c.is_numeric() || c == '-'));
                let key = &rest[..end.unwrap_or(rest.len())];
                self.offset += key.len();
                Ok(key.into())
            }
            _ => Err(self.expected("a key in straight quotes")),
        }
    }

    fn literal(&mut self) -> Parse<Json> {
        let words = ["true", "false", "null", "True", "False", "None"];
        for (index, word) in words.into_iter().enumerate().take(if self.is_lenient { 6 } else { 3 })
        {
            if self.rest().starts_with(word)
                && (index < 3 || self.allow(RecoveryStep::PythonLiterals))
            {
                self.offset += word.len();
                return Ok(if index % 3 == 2 { Json::Null } else { Json::Bool(index % 3 == 0) });
            }
            if word.starts_with(self.rest()) {
                return Err(self.cut_off());
            }
        }
        let is_unreal = ["NaN", "Infinity"].iter().any(|word| self.rest().starts_with(word));
        Err(self.expected(if is_unreal {
            "a value, and JSON has no NaN or Infinity"
        } else {
            "a value"
        }))
    }

    fn number(&mut self) -> Parse<Json> {
        let start = self.offset;
        self.eat(b'-');
        if !self.eat(b'0') {
            self.digits()?;
        }
        if self.eat(b'.') {
            self.digits()?;
        }
        if self.eat(b'e') || self.eat(b'E') {
            let _signed = self.eat(b'+') || self.eat(b'-');
            self.digits()?;
        }
        Ok(Json::Number(self.text[start..self.offset].into()))
    }

    fn digits(&mut self) -> Parse<()> {
        let count = self.rest().bytes().take_while(u8::is_ascii_digit).count();
        if count == 0 {
            return Err(self.expected("a digit"));
        }
        self.offset += count;
        Ok(())
    }
}
