//! Writing to people and to pipes. Agents' text never reaches a terminal as control codes.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use prost::Name;

use crate::contract::{
    error::{Error, Result},
    reflection::dynamic,
    text::is_direction_mark,
};

/// Writes a result, as it is unless it goes to a terminal.
pub fn print(text: impl Display) -> Result<()> {
    let mut text = text.to_string();
    if io::stdout().is_terminal() {
        text = text.lines().map(printable).collect::<Vec<_>>().join("\n");
    }
    let end = if text.ends_with('\n') { "" } else { "\n" };
    print_bytes((text + end).as_bytes())
}

pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        // The reader has all that it wants, as with `| head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        written => written.map_err(|error| Error::local("cannot write to stdout", error)),
    }
}

/// Writes one line to stderr.
pub fn say(line: impl Display) {
    _ = writeln!(io::stderr().lock(), "{}", printable(&line.to_string()));
}

/// One line, in which control and direction characters are spelt out as JSON would.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' => line.push_str("\\n"),
            '\t' => line.push(c),
            _ if c.is_control() || is_direction_mark(c) => {
                line.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => line.push(c),
        }
    }
    line
}

/// Prints a message as ProtoJSON.
pub fn print_json<M: Name>(message: &M) -> Result<()> {
    print(serde_json::to_string_pretty(&dynamic(message)?).map_err(Error::internal)?)
}

/// Prints aligned columns. The last is not padded, so free text belongs there.
pub fn print_table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    print_columns(rows.into_iter().map(Vec::from).collect())
}

/// The same, for rows whose common length is not a constant.
pub fn print_columns(mut rows: Vec<Vec<String>>) -> Result<()> {
    rows.iter_mut().flatten().for_each(|cell| *cell = printable(cell));
    let width = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell: &String| cell.chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> =
        (1..rows.first().map_or(0, Vec::len)).map(|next| width(next - 1)).chain([0]).collect();
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        print(cells.collect::<String>().trim_end())
    })
}

/// Prints a list: the response as ProtoJSON, or else a table under its heading.
pub fn print_list<M: Name, const N: usize>(
    json: bool,
    response: &M,
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    if json {
        print_json(response)
    } else {
        print_table(std::iter::once(heading.map(str::to_owned)).chain(rows))
    }
}

/// A time to the second, in UTC.
pub fn time(time: Option<prost_types::Timestamp>) -> String {
    time.map(|time| {
        crate::contract::proto::time::format(prost_types::Timestamp { nanos: 0, ..time })
    })
    .unwrap_or_default()
}

/// A bar on stderr that is cleared at its end, and hidden unless that is a terminal.
pub fn progress_bar(length: u64, template: &str) -> Result<ProgressBar> {
    if !io::stderr().is_terminal() {
        return Ok(ProgressBar::hidden());
    }
    let style = ProgressStyle::with_template(template).map_err(Error::internal)?;
    Ok(ProgressBar::new(length)
        .with_style(style.progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear))
}
