//! What is wrong with one entry.

use std::fmt;

use zone::{Finding, Place};

/// Boxed, so that the results of the many steps that succeed stay small.
#[derive(Debug)]
pub(crate) struct Fault(Box<Finding>);

impl Fault {
    #[cold]
    pub(crate) fn new(line: u32, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self(Box::new(Finding::error(Place { file: 0, line }, message, advice)))
    }

    /// Names what led to the fault, and gives the advice for that.
    pub(crate) fn caused_by(mut self, cause: &str, advice: &str) -> Self {
        self.0.message = format!("{}, and {cause}", self.0.message);
        self.0.advice = advice.into();
        self
    }

    pub(crate) fn in_file(self, file: u32) -> Finding {
        Finding { place: Place { file, ..self.0.place }, ..*self.0 }
    }
}

/// A user's text in a message: in backquotes, short, and with all but visible ASCII escaped.
pub(crate) struct Shown<'a>(pub(crate) &'a [u8]);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST: usize = 80;
        f.write_str("`")?;
        for &byte in self.0.iter().take(MOST) {
            match byte {
                b' '..=b'~' => write!(f, "{}", char::from(byte))?,
                _ => write!(f, "\\{byte:03}")?,
            }
        }
        f.write_str(if self.0.len() > MOST { "...`" } else { "`" })
    }
}
