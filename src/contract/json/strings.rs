//! The parser's reading of strings and their escapes.

use super::parse::{Fault, Parse, Parser, SyntaxError};
use crate::contract::proto::v1::RecoveryStep;

impl Parser<'_> {
    pub(super) fn string(&mut self, quote: u8) -> Parse<String> {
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
            match self.peek() {
                Some(b'\\') => out.push(self.escape(quote)?),
                Some(byte @ (b'\n' | b'\r' | b'\t')) if self.allow(RecoveryStep::RawLineBreaks) => {
                    out.push(byte.into());
                    self.offset += 1;
                }
                _ => {
                    return Err(
                        self.expected("a closing quote, or an escape for this control character")
                    );
                }
            }
        }
    }

    fn escape(&mut self, quote: u8) -> Parse<char> {
        self.offset += 1;
        let is_python = quote == b'\'';
        let escaped = match self.peek() {
            Some(b'u') => return self.unicode_escape(),
            Some(b'x') if is_python => return self.code_point(2),
            Some(b'U') if is_python => return self.code_point(8),
            Some(b'\'') if self.allow(RecoveryStep::SingleQuotes) => '\'',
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
        let mut units = vec![self.hex(4)? as u16];
        if (0xD800..0xDC00).contains(&units[0]) {
            if !self.eat(b'\\') || self.peek() != Some(b'u') {
                return Err(self.expected(PAIR));
            }
            units.push(self.hex(4)? as u16);
        }
        let decoded = char::decode_utf16(units).next().and_then(Result::ok);
        decoded.ok_or(SyntaxError { fault: Fault::Expected(PAIR), offset: start })
    }

    fn code_point(&mut self, digits: usize) -> Parse<char> {
        let fault =
            SyntaxError { fault: Fault::Expected("a Unicode character"), offset: self.offset };
        char::from_u32(self.hex(digits)?).ok_or(fault)
    }

    /// Reads an escape's letter and its digits.
    fn hex(&mut self, digits: usize) -> Parse<u32> {
        self.offset += 1;
        let mut number = 0;
        for _ in 0..digits {
            let digit = self.peek().and_then(|byte| char::from(byte).to_digit(16));
            number = number * 16 + digit.ok_or_else(|| self.expected("a hex digit"))?;
            self.offset += 1;
        }
        Ok(number)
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
