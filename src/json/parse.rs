//! A parser for JSON and, on request, for the looser notation that has only one meaning.

use std::{collections::HashSet, fmt};

use compact_str::CompactString;

use super::Json;
use crate::text::clip;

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

type Parse<T> = Result<T, SyntaxError>;

pub struct Parser<'a> {
    text: &'a str,
    offset: usize,
    max_depth: usize,
    duplicate: Option<SyntaxError>,
}

impl<'a> Parser<'a> {
    pub fn strict(text: &'a str, max_depth: usize) -> Self {
        Self { text, offset: 0, max_depth, duplicate: None }
    }

    /// Reads the whole text as one value.
    pub fn whole(&mut self) -> Parse<Json> {
        let value = self.value(0)?;
        self.skip_space()?;
        if self.peek().is_some() {
            return Err(self.expected("the end of the text"));
        }
        self.duplicate.take().map_or(Ok(value), Err)
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.offset).copied()
    }

    fn rest(&self) -> &'a str {
        self.text.get(self.offset..).unwrap_or_default()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.offset += usize::from(found);
        found
    }

    fn expected(&self, what: &'static str) -> SyntaxError {
        let fault = if self.peek().is_some() { Fault::Expected(what) } else { Fault::CutOff };
        SyntaxError { fault, offset: self.offset }
    }

    fn cut_off(&self) -> SyntaxError {
        SyntaxError { fault: Fault::CutOff, offset: self.text.len() }
    }

    fn skip_space(&mut self) -> Parse<()> {
        while matches!(self.peek(), Some(b' ' | b'\n' | b'\r' | b'\t')) {
            self.offset += 1;
        }
        Ok(())
    }

    fn value(&mut self, depth: usize) -> Parse<Json> {
        self.skip_space()?;
        match self.peek() {
            Some(b'{' | b'[') if depth >= self.max_depth => {
                Err(SyntaxError { fault: Fault::TooDeep(self.max_depth), offset: self.offset })
            }
            Some(b'{') => self.object(depth + 1),
            Some(b'[') => self.array(depth + 1),
            Some(b'"') => self.string(b'"').map(Json::String),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ => self.literal(),
        }
    }

    /// Steps over an opening bracket, and says whether an item follows.
    fn has_first(&mut self, close: u8) -> Parse<bool> {
        self.offset += 1;
        self.skip_space()?;
        Ok(!self.eat(close))
    }

    fn has_next(&mut self, close: u8, expected: &'static str) -> Parse<bool> {
        self.skip_space()?;
        if self.eat(close) {
            return Ok(false);
        }
        if !self.eat(b',') {
            return Err(self.expected(expected));
        }
        self.skip_space()?;
        Ok(true)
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
            self.skip_space()?;
            if !self.eat(b':') {
                return Err(self.expected("`:`"));
            }
            members.push((key, self.value(depth)?));
            more = self.has_next(b'}', "`,` or `}`")?;
        }
        Ok(Json::Object(members))
    }

    fn key(&mut self) -> Parse<CompactString> {
        match self.peek() {
            Some(b'"') => self.string(b'"').map(CompactString::from),
            _ => Err(self.expected("a key in quotes")),
        }
    }

    fn literal(&mut self) -> Parse<Json> {
        let words =
            [("true", Json::Bool(true)), ("false", Json::Bool(false)), ("null", Json::Null)];
        for (word, value) in words {
            if self.rest().starts_with(word) {
                self.offset += word.len();
                return Ok(value);
            }
            if word.starts_with(self.rest()) {
                return Err(self.cut_off());
            }
        }
        Err(self.expected("a value"))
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

    fn string(&mut self, quote: u8) -> Parse<String> {
        self.offset += 1;
        let mut out = String::new();
        loop {
            let rest = self.rest();
            let plain = plain_length(rest.as_bytes(), quote);
            out.push_str(&rest[..plain]);
            self.offset += plain;
            if self.eat(quote) {
                return Ok(out);
            }
            if !self.eat(b'\\') {
                return Err(
                    self.expected("a closing quote, or an escape for this control character")
                );
            }
            out.push(self.escape()?);
        }
    }

    fn escape(&mut self) -> Parse<char> {
        let escaped = match self.peek() {
            Some(b'u') => return self.unicode_escape(),
            Some(b'"') => '"',
            Some(b'\\') => '\\',
            Some(b'/') => '/',
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            _ => return Err(self.expected("an escape such as `\\n` or `\\\\`")),
        };
        self.offset += 1;
        Ok(escaped)
    }

    fn unicode_escape(&mut self) -> Parse<char> {
        const PAIR: &str = "a whole surrogate pair";
        let start = self.offset;
        let mut units = vec![self.code_unit()?];
        if (0xD800..0xDC00).contains(&units[0]) {
            if !self.eat(b'\\') || self.peek() != Some(b'u') {
                return Err(self.expected(PAIR));
            }
            units.push(self.code_unit()?);
        }
        let decoded = char::decode_utf16(units).next().and_then(Result::ok);
        decoded.ok_or(SyntaxError { fault: Fault::Expected(PAIR), offset: start })
    }

    /// Reads `uXXXX`.
    fn code_unit(&mut self) -> Parse<u16> {
        self.offset += 1;
        let mut unit = 0;
        for _ in 0..4 {
            let digit = self.peek().and_then(|byte| char::from(byte).to_digit(16));
            unit = unit * 16 + digit.ok_or_else(|| self.expected("four hex digits"))? as u16;
            self.offset += 1;
        }
        Ok(unit)
    }
}

/// How many bytes of a string need no attention.
fn plain_length(bytes: &[u8], quote: u8) -> usize {
    let is_special = |byte: &u8| (*byte == quote) | (*byte == b'\\') | (*byte < 0x20);
    // Whole blocks are tested without a branch, which the compiler vectorises.
    let is_plain =
        |block: &&[u8; 16]| !block.iter().fold(false, |any, byte| any | is_special(byte));
    let skipped = bytes.as_chunks().0.iter().take_while(is_plain).count() * 16;
    skipped + bytes[skipped..].iter().take_while(|byte| !is_special(byte)).count()
}
