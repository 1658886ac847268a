//! Finds what in a text could be the answer, in one pass and without a schema.

use std::ops::Range;

use super::{channels, lookalikes, reasoning};
use crate::contract::{
    json::{Fault, Json, Liberties, Parser, SyntaxError},
    proto::v1::RecoveryStep,
};

pub struct Find {
    pub span: Range<usize>,
    pub value: Result<Json, SyntaxError>,
    pub liberties: Liberties,
    /// It may be part of something larger, so it is never the answer. It can still contradict one.
    pub is_doubtful: bool,
    /// The words before it take back what came earlier.
    pub is_announced: bool,
}

/// A bracket that began no value, and is still open.
struct Stray {
    closer: u8,
    start: usize,
    error: SyntaxError,
    finds_before: usize,
    is_announced: bool,
}

pub enum Obstacle {
    /// Cut off or too deep, and where that value began.
    Value(usize, SyntaxError),
    OpenReasoning,
}

#[derive(Default)]
pub struct Findings {
    pub finds: Vec<Find>,
    pub obstacle: Option<Obstacle>,
}

struct Fence {
    marker: &'static str,
    /// Where its content starts, spaces aside.
    start: usize,
    /// The next marker, or the end of the text.
    end: usize,
    /// It is marked as some other language than JSON.
    is_code: bool,
}

struct Scanner<'a> {
    text: &'a str,
    max_depth: usize,
    offset: usize,
    found: Findings,
    fence: Option<Fence>,
    strays: Vec<Stray>,
    /// Where the last subscript ended, since another may follow it.
    subscript_end: Option<usize>,
    /// Runs of finds that turned out to stand between stray brackets.
    enclosed: Vec<Range<usize>>,
    /// The end of the last closing mark that had no opening one.
    reasoning_end: Option<usize>,
    has_reasoning: bool,
}

pub fn scan(text: &str, max_depth: usize) -> Findings {
    let start = reasoning::after_leading_blocks(text);
    if let Some(found) = whole(text, start, max_depth) {
        return found;
    }
    let mut scanner = Scanner {
        text,
        max_depth,
        offset: start,
        found: Findings::default(),
        fence: None,
        strays: Vec::new(),
        subscript_end: None,
        enclosed: Vec::new(),
        reasoning_end: None,
        has_reasoning: start > 0,
    };
    while let Some(byte) = text.as_bytes().get(scanner.offset) {
        scanner.step(*byte);
    }
    scanner
        .reasoning_end
        .and_then(|end| whole(text, end, max_depth))
        .unwrap_or_else(|| scanner.finish())
}

/// The text from `start` on, if it is one value or the beginning of one string.
fn whole(text: &str, start: usize, max_depth: usize) -> Option<Findings> {
    let mut parser = Parser::lenient(text, max_depth).at(start);
    let (first, mut rest) = (text[start..].trim_start(), "");
    let value = parser.one().and_then(|value| {
        rest = &text[parser.offset..];
        parser.end().map(|()| value)
    });
    // An apostrophe may start a word, and a comment after the value may hold a correction.
    let is_string = ["\"", "'{", "'["].iter().any(|opening| first.starts_with(opening));
    let value = match value {
        Ok(_) if rest.contains(['{', '[']) => return None,
        Err(error) if error.fault == Fault::CutOff && is_string => {
            return Some(Findings {
                finds: Vec::new(),
                obstacle: Some(Obstacle::Value(start, error)),
            });
        }
        Err(error) if !matches!(error.fault, Fault::DuplicateKey(_)) => return None,
        value => value,
    };
    let liberties = if start > 0 {
        parser.liberties.with(RecoveryStep::ReasoningSkipped)
    } else {
        parser.liberties
    };
    Some(Findings {
        finds: vec![Find {
            span: start..text.len(),
            value,
            liberties,
            is_doubtful: false,
            is_announced: false,
        }],
        obstacle: None,
    })
}

impl Scanner<'_> {
    fn step(&mut self, byte: u8) {
        let (text, offset) = (self.text, self.offset);
        if reasoning::may_start(byte)
            && let Some(mark) = reasoning::mark_at(text, offset)
        {
            return self.pass_reasoning(mark);
        }
        match byte {
            b'{' | b'[' if !lookalikes::is_mentioned(text, offset) => self.read_value(),
            b'`' | b'~' if let Some(marker) = fence_marker(text, offset) => {
                self.pass_marker(marker)
            }
            _ => {
                self.offset += 1;
                let is_interval = |stray: &mut Stray| {
                    byte == b')'
                        && text[stray.start + 1..].starts_with(|c: char| c.is_ascii_digit())
                };
                if self.strays.pop_if(is_interval).is_none()
                    && let Some(stray) = self.strays.pop_if(|stray| stray.closer == byte)
                {
                    self.close_stray(stray);
                }
            }
        }
    }

    fn close_stray(&mut self, Stray { closer, start, error, finds_before, is_announced }: Stray) {
        while self.enclosed.pop_if(|run| run.start >= finds_before).is_some() {}
        self.enclosed.push(finds_before..self.found.finds.len());
        // It may be an answer in a notation that cannot be read, such as curly quotes.
        let span = start..self.offset;
        if self.strays.is_empty()
            && (is_announced || (closer == b'}' && self.text[span.clone()].contains(':')))
        {
            self.found.finds.push(Find {
                span,
                value: Err(error),
                liberties: Liberties::default(),
                is_doubtful: true,
                is_announced,
            });
        }
    }

    fn is_announced(&self, start: usize) -> bool {
        self.found
            .finds
            .last()
            .and_then(|find| self.text.get(find.span.end..start))
            .is_some_and(lookalikes::has_second_thoughts)
    }

    fn pass_reasoning(&mut self, mark: reasoning::Mark) {
        self.has_reasoning = true;
        if !mark.opens {
            (self.found, self.fence) = (Findings::default(), None);
            (self.strays, self.enclosed) = (Vec::new(), Vec::new());
            (self.offset, self.reasoning_end) = (mark.end, Some(mark.end));
        } else {
            self.pass_block(reasoning::block_end(self.text, mark));
        }
    }

    fn pass_block(&mut self, end: Option<usize>) {
        if end.is_none() {
            self.found.obstacle = Some(Obstacle::OpenReasoning);
        }
        self.offset = end.unwrap_or(self.text.len());
    }

    fn pass_marker(&mut self, marker: &'static str) {
        let text = self.text;
        let after = text[self.offset..].trim_start_matches(&marker[..1]);
        self.offset = text.len() - after.len();
        if self.fence.as_ref().is_some_and(|fence| fence.marker != marker) {
            return;
        }
        self.strays.clear();
        if self.fence.take().is_some() {
            return;
        }
        let is_language = |c: char| c.is_ascii_alphanumeric() || "+-_".contains(c);
        let has_language = after.starts_with(|c: char| c.is_ascii_alphabetic());
        let rest = if has_language { after.trim_start_matches(is_language) } else { after };
        let (language, content) =
            (after[..after.len() - rest.len()].to_ascii_lowercase(), rest.trim_start());
        self.offset = text.len() - content.len();
        if reasoning::tag_named(&language).is_some() {
            self.has_reasoning = true;
            return self.pass_block(
                content.find(marker).map(|length| self.offset + length + marker.len()),
            );
        }
        self.fence = Some(Fence {
            marker,
            start: self.offset,
            end: 0,
            is_code: has_language && !language.starts_with("json"),
        });
        if !content.is_empty() && !content.starts_with(['{', '[', '/']) {
            self.read_fenced_scalar(marker);
        }
    }

    /// Where the fence that is open ends. A string may have carried the scan past a marker.
    fn fence_end(&mut self) -> Option<usize> {
        let (fence, rest) = (self.fence.as_mut()?, &self.text[self.offset..]);
        if fence.end <= self.offset {
            fence.end = self.offset + rest.find(fence.marker).unwrap_or(rest.len());
        }
        Some(fence.end)
    }

    fn read_fenced_scalar(&mut self, marker: &str) {
        let (text, start) = (self.text, self.offset);
        let mut parser = Parser::lenient(text, self.max_depth).at(start);
        let (value, is_string) = (parser.one(), text[start..].starts_with(['"', '\'']));
        let rest = &text[parser.offset..];
        match value {
            // More digits may have been on their way.
            Ok(Json::Number(_)) if rest.is_empty() => self.cut_off(start, text.len()),
            Ok(value) if rest.trim_start().starts_with(marker) || rest.trim_start().is_empty() => {
                self.keep(start..parser.offset, Ok(value), parser.liberties, false);
            }
            Err(error) if is_string && error.fault == Fault::CutOff => {
                self.cut_off(start, text.len())
            }
            _ if is_string && self.fence_end().is_some_and(|end| parser.offset > end) => {
                self.cut_off(start, parser.offset);
            }
            _ if self.is_announced(start) => {
                let error =
                    SyntaxError { fault: Fault::Expected("one value in the fence"), offset: start };
                self.keep(start..start, Err(error), Liberties::default(), true);
            }
            _ => {}
        }
    }

    fn read_value(&mut self) {
        let (text, start) = (self.text, self.offset);
        let mut parser = Parser::lenient(text, self.max_depth).at(start);
        let value = match parser.one() {
            Ok(value) => value,
            Err(error) => return self.pass_fault(error),
        };
        let span = start..parser.offset;
        let fills_fence = self.fence.as_ref().is_some_and(|fence| fence.start == start);
        let follows_reasoning = self.reasoning_end == Some(start);
        let is_citation =
            !fills_fence && !follows_reasoning && lookalikes::is_citation(text, &span);
        let is_subscript = !fills_fence
            && (self.subscript_end == Some(start) || lookalikes::is_subscript(text, &span));
        let is_idiom = !fills_fence
            && value.children().next().is_none()
            && self.fence.as_ref().is_some_and(|fence| fence.is_code);
        let may_correct =
            is_citation && lookalikes::may_be_meant(text, &span) && self.is_announced(start);
        if (is_citation && !may_correct)
            || is_subscript
            || is_idiom
            || lookalikes::is_placeholder(&value)
        {
            (self.offset, self.subscript_end) = (span.end, is_subscript.then_some(span.end));
            return;
        }
        let is_doubtful = is_citation
            || lookalikes::is_piece(text, &span, self.strays.last().map(|stray| stray.closer));
        self.keep(span, parser.duplicate.map_or(Ok(value), Err), parser.liberties, is_doubtful);
    }

    fn keep(
        &mut self,
        span: Range<usize>,
        value: Result<Json, SyntaxError>,
        liberties: Liberties,
        is_doubtful: bool,
    ) {
        let place =
            if self.fence.is_some() { RecoveryStep::FromFence } else { RecoveryStep::FromProse };
        self.offset = span.end;
        let is_announced = self.is_announced(span.start);
        self.found.finds.push(Find {
            span,
            value,
            liberties: liberties.with(place),
            is_doubtful,
            is_announced,
        });
    }

    /// The bracket at the offset began no whole value.
    fn pass_fault(&mut self, error: SyntaxError) {
        let (text, start, stop) = (self.text, self.offset, error.offset);
        if matches!(error.fault, Fault::TooDeep(_)) {
            self.found.obstacle = Some(Obstacle::Value(start, error));
            self.offset = text.len();
        } else if error.fault == Fault::CutOff || self.fence_end().is_some_and(|end| stop >= end) {
            self.cut_off(start, stop);
        } else if text[start + 1..stop].contains(['"', '\'', ':', '[', '{']) {
            self.pass_malformed(error);
        } else {
            if !text[..start].ends_with("\\boxed") {
                let closer = if text[start..].starts_with('{') { b'}' } else { b']' };
                let (finds_before, is_announced) =
                    (self.found.finds.len(), self.strays.is_empty() && self.is_announced(start));
                self.strays.push(Stray { closer, start, error, finds_before, is_announced });
            }
            self.offset = stop;
        }
    }

    fn cut_off(&mut self, start: usize, stop: usize) {
        let error = SyntaxError { fault: Fault::CutOff, offset: stop };
        self.found.obstacle.get_or_insert(Obstacle::Value(start, error));
        self.offset = stop;
    }

    /// What began as JSON and went wrong is passed over whole, so that no part of it is taken.
    fn pass_malformed(&mut self, error: SyntaxError) {
        let (text, start) = (self.text, self.offset);
        let end = malformed_end(text, start).max(error.offset);
        if let Some(closer) = reasoning::marks_from(&text[..end], start).find(|mark| !mark.opens) {
            // One of its strings has swallowed what may be the end of a model's reasoning.
            if text[..closer.start].ends_with('\n') {
                return self.pass_reasoning(closer);
            }
            self.enclosed = vec![Range { start: 0, end: self.found.finds.len() }];
        }
        // A blank where a value belongs shows a template. Elsewhere it shortens a real answer.
        let is_blank = lookalikes::starts_with_blank(&text[error.offset..])
            && text[..error.offset].trim_end().ends_with([':', '[']);
        if is_blank && text[..end].ends_with(['}', ']']) {
            self.offset = end;
        } else {
            self.keep(start..end, Err(error), Liberties::default(), true);
        }
    }

    fn finish(mut self) -> Findings {
        for run in self.enclosed {
            self.found.finds[run].iter_mut().for_each(|find| find.is_doubtful = true);
        }
        if !self.has_reasoning && channels::has_unmarked_reasoning(self.text) {
            self.has_reasoning = true;
            let last = self.found.finds.pop();
            self.found.finds = last
                .filter(|find| channels::stands_last(self.text, &find.span))
                .into_iter()
                .collect();
        }
        for find in self.found.finds.iter_mut().filter(|_| self.has_reasoning) {
            find.liberties = find.liberties.with(RecoveryStep::ReasoningSkipped);
        }
        self.found
    }
}

fn fence_marker(text: &str, offset: usize) -> Option<&'static str> {
    ["```", "~~~"]
        .into_iter()
        .find(|marker| text.as_bytes()[offset..].starts_with(marker.as_bytes()))
}

/// Where the brackets of a malformed value balance, or else where a fence or reasoning cuts in.
fn malformed_end(text: &str, start: usize) -> usize {
    let (mut depth, mut quote, mut last) = (0_usize, None, b'[');
    let mut bytes = text.bytes().enumerate().skip(start);
    while let Some((offset, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => _ = bytes.next(),
            (Some(open), _) => quote = (byte != open).then_some(open),
            // Elsewhere a quote is an apostrophe, an inch mark, or the very fault.
            (None, b'"' | b'\'') if b"{[,:".contains(&last) => quote = Some(byte),
            (None, b'`' | b'~') if fence_marker(text, offset).is_some() => return offset,
            _ if reasoning::may_start(byte) && reasoning::mark_at(text, offset).is_some() => {
                return offset;
            }
            (None, b'{' | b'[') => depth += 1,
            (None, b'}' | b']') if depth <= 1 => return offset + 1,
            (None, b'}' | b']') => depth -= 1,
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            last = byte;
        }
    }
    text.len()
}
