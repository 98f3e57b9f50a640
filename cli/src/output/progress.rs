//! How far a long task has come, on stderr.

use std::{
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

/// One line that is rewritten on a terminal. Elsewhere, as in a CI log, a new line every few seconds.
#[derive(Default)]
pub struct Progress {
    shown: Option<(String, Instant)>,
}

impl Progress {
    pub fn show(&mut self, text: String) {
        let terminal = io::stderr().is_terminal();
        let pace = if terminal { Duration::from_millis(100) } else { Duration::from_secs(2) };
        if self.shown.as_ref().is_some_and(|(shown, at)| *shown == text || at.elapsed() < pace) {
            return;
        }
        let line = if terminal { format!("\r\x1b[K{text}") } else { format!("{text}\n") };
        super::write_stderr(line.as_bytes());
        self.shown = Some((text, Instant::now()));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown.is_some() && io::stderr().is_terminal() {
            super::write_stderr(b"\r\x1b[K");
        }
    }
}
