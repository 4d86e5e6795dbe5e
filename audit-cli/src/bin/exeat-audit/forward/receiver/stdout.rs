//! Events as lines on stdout.

use std::{
    fs::File,
    io::{self, Write},
    os::{fd::AsFd, unix::fs::FileExt},
};

use super::{Event, Receiver, Refusal, Source};

pub struct Stdout {
    /// Where stdout leads, if that is a file. It is synced before the cursor moves.
    file: Option<File>,
    /// A forwarder that was killed may have left half a line, which must not swallow the next.
    is_mid_line: bool,
}

impl Stdout {
    pub fn new() -> Self {
        let file = io::stdout().as_fd().try_clone_to_owned().ok().map(File::from);
        let file = file.filter(|file| file.metadata().is_ok_and(|it| it.is_file()));
        let is_mid_line = file.as_ref().and_then(last_byte).is_some_and(|byte| byte != b'\n');
        Self { file, is_mid_line }
    }
}

impl Receiver for Stdout {
    fn send(&mut self, _: &Source, events: &[Event]) -> Result<(), Refusal> {
        let start = if std::mem::take(&mut self.is_mid_line) { "\n" } else { "" };
        let text: String = [start].into_iter().chain(events.iter().map(|it| &*it.line)).collect();
        let mut stdout = io::stdout().lock();
        let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
        let synced = written.and_then(|()| self.file.as_ref().map_or(Ok(()), File::sync_data));
        synced.map_err(|error| Refusal::Lasting(format!("cannot write to stdout: {error}")))
    }
}

/// Stdout is not open for reading, so this opens its file again.
fn last_byte(stdout: &File) -> Option<u8> {
    let (at, mut byte) = (stdout.metadata().ok()?.len().checked_sub(1)?, [0]);
    File::open("/dev/stdout").and_then(|file| file.read_exact_at(&mut byte, at)).ok()?;
    byte.first().copied()
}
