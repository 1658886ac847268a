//! Turns a command's stderr into progress, and keeps its end for a failure.

use std::{collections::VecDeque, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::Instant,
};

use super::reporter::Reporter;
use crate::contract::text::clip;

/// A longer line is reported in pieces.
const MAX_LINE_BYTES: usize = 4096;
const LINES_IN_FAILURE: usize = 5;
const BYTES_A_LINE_IN_FAILURE: usize = 350;
/// A progress bar may redraw thousands of times a second.
const REDRAW_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct LastLines {
    lines: VecDeque<String>,
    /// The last one ended with a carriage return, so the next is drawn over it.
    is_overdrawn: bool,
}

impl LastLines {
    pub fn into_lines(self) -> impl Iterator<Item = String> {
        self.lines.into_iter()
    }

    fn push(&mut self, line: &str, is_redraw: bool) {
        if std::mem::replace(&mut self.is_overdrawn, is_redraw) {
            self.lines.pop_back();
        }
        self.lines.drain(..self.lines.len().saturating_sub(LINES_IN_FAILURE - 1));
        // An error may have been written onto the end of a long line.
        let end = line.ceil_char_boundary(line.len().saturating_sub(BYTES_A_LINE_IN_FAILURE / 2));
        self.lines.push_back(clip(&line[..end], BYTES_A_LINE_IN_FAILURE / 2) + &line[end..]);
    }
}

pub async fn relay(mut stderr: impl AsyncRead + Unpin, reporter: &Reporter, last: &mut LastLines) {
    let (mut bytes, mut next_redraw, mut is_open) = (Vec::new(), Instant::now(), true);
    // The latest redraw, if it came too soon to be reported.
    let mut held = None;
    while is_open {
        bytes.reserve(MAX_LINE_BYTES);
        match tokio::time::timeout_at(next_redraw, stderr.read_buf(&mut bytes)).await {
            Ok(read) => is_open = read.is_ok_and(|count| count > 0),
            Err(_) => match held.take() {
                Some(line) => {
                    reporter.report(line).await;
                    next_redraw = Instant::now() + REDRAW_PAUSE;
                }
                None => is_open = stderr.read_buf(&mut bytes).await.is_ok_and(|count| count > 0),
            },
        }
        let mut rest = &bytes[..];
        while let Some(length) = line_length(rest, reporter, is_open) {
            let written;
            (written, rest) = rest.split_at(length);
            let line = reporter.lease.secrets.redacted(String::from_utf8_lossy(written).trim_end());
            let is_redraw = written.ends_with(b"\r");
            if line.is_empty() {
                last.is_overdrawn &= is_redraw;
                // The two bytes of a line's end came apart, so what seemed a redraw was a whole line.
                if let Some(line) = held.take_if(|_| !is_redraw) {
                    reporter.report(line).await;
                }
                continue;
            }
            last.push(&line, is_redraw);
            if is_redraw && Instant::now() < next_redraw {
                held = Some(line);
                continue;
            }
            if is_redraw {
                next_redraw = Instant::now() + REDRAW_PAUSE;
            }
            for line in held.take().filter(|_| !is_redraw).into_iter().chain([line]) {
                reporter.report(line).await;
            }
        }
        bytes.drain(..bytes.len() - rest.len());
    }
    if let Some(line) = held {
        reporter.report(line).await;
    }
}

/// How much of `bytes` is the next line, or piece of one, if it has all come.
fn line_length(bytes: &[u8], reporter: &Reporter, is_open: bool) -> Option<usize> {
    let front = &bytes[..bytes.len().min(MAX_LINE_BYTES)];
    if let Some(end) = memchr::memchr2(b'\n', b'\r', front) {
        return Some(end + if bytes[end..].starts_with(b"\r\n") { 2 } else { 1 });
    }
    let reach =
        reporter.lease.secrets.iter().map(str::len).max().unwrap_or(0).max(char::MAX.len_utf8());
    let may_grow = is_open && bytes.len() < MAX_LINE_BYTES + reach && !bytes.contains(&b'\n');
    if bytes.is_empty() || may_grow {
        return None;
    }
    // A piece ends neither inside a secret, which would escape redaction, nor inside a character.
    let near = &bytes[..bytes.len().min(MAX_LINE_BYTES + reach)];
    let ends = reporter.lease.secrets.iter().flat_map(|secret| {
        let starts =
            memchr::memmem::find_iter(near, secret).take_while(|start| *start < front.len());
        starts.map(|start| start + secret.len())
    });
    let end = ends.fold(front.len(), usize::max);
    Some(end + bytes[end..].iter().take(3).take_while(|byte| *byte & 0xc0 == 0x80).count())
}
