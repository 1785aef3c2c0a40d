//! Turns findings into diagnostics that name their file and quote their line.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use zone::{Finding, Findings, Place, Severity};

use crate::{Diagnostic, Diagnostics};

/// Enough to recognise a line by. One with a key or a signature is far longer.
const QUOTED_BYTES: usize = 160;

type Quotes = BTreeMap<Place, String>;

impl Diagnostics {
    /// Errors first, then by place. `files` are those that places count, the zone's own first.
    /// No line is quoted.
    pub fn from_findings(findings: &Findings, files: &[&Path]) -> Self {
        Self::with_quotes(findings, files, |_, _| Ok(()))
    }

    /// The same, with lines quoted from the file that `open` gives for each number.
    pub fn from_files(
        findings: &Findings,
        files: &[&Path],
        open: impl Fn(usize) -> Option<File>,
    ) -> Self {
        Self::with_quotes(findings, files, |places, quotes| match open(places[0].file as usize) {
            Some(file) => quote(BufReader::with_capacity(1 << 16, file), places, quotes),
            None => Ok(()),
        })
    }

    /// The same for one file whose `text` is in memory.
    pub fn from_text(findings: &Findings, path: &Path, text: &[u8]) -> Self {
        Self::with_quotes(findings, &[path], |places, quotes| quote(text, places, quotes))
    }

    fn with_quotes(
        findings: &Findings,
        files: &[&Path],
        quote: impl Fn(&[Place], &mut Quotes) -> io::Result<()>,
    ) -> Self {
        let mut kept: Vec<&Finding> = findings.kept().iter().collect();
        kept.sort_by_key(|finding| (finding.severity, finding.place));
        let places: BTreeSet<Place> = kept.iter().map(|finding| finding.place).collect();
        let places: Vec<Place> = places.into_iter().filter(|place| place.line > 0).collect();
        let mut quotes = BTreeMap::new();
        for places in places.chunk_by(|a, b| a.file == b.file) {
            // A file that can no longer be read only costs the quotes.
            let _ = quote(places, &mut quotes);
        }
        let describe = |finding: &Finding| Diagnostic {
            severity: finding.severity,
            message: finding.message.clone(),
            file: files.get(finding.place.file as usize).map(|path| path.display().to_string()),
            line: Some(finding.place.line).filter(|&line| line > 0),
            text: quotes.get(&finding.place).cloned(),
            advice: advice(finding, files),
        };
        Self {
            errors: findings.count(Severity::Error),
            warnings: findings.count(Severity::Warning),
            shown: kept.into_iter().map(describe).collect(),
        }
    }
}

fn advice(finding: &Finding, files: &[&Path]) -> String {
    let Some((what, place)) = finding.related.filter(|(_, place)| place.line > 0) else {
        return finding.advice.clone();
    };
    let file = files.get(place.file as usize).filter(|_| place.file != finding.place.file);
    let file = file.map(|path| format!(" of {}", path.display())).unwrap_or_default();
    format!("{what} is on line {}{file}; {}", place.line, finding.advice)
}

/// Reads the starts of the lines at `places`, which ascend.
fn quote(mut reader: impl BufRead, places: &[Place], quotes: &mut Quotes) -> io::Result<()> {
    let mut next_line = 1;
    let mut line_is_open = false;
    for &place in places {
        for _ in 0..place.line - next_line + u32::from(line_is_open) {
            reader.skip_until(b'\n')?;
        }
        let mut bytes = Vec::new();
        (&mut reader).take(QUOTED_BYTES as u64).read_until(b'\n', &mut bytes)?;
        (next_line, line_is_open) = (place.line.saturating_add(1), !bytes.ends_with(b"\n"));
        // Binary data tells the reader nothing, and may be a key.
        if bytes.contains(&0) {
            continue;
        }
        let text = String::from_utf8_lossy(&bytes);
        let cut = if line_is_open && bytes.len() == QUOTED_BYTES { " ..." } else { "" };
        quotes.insert(place, format!("{}{cut}", text.trim_start_matches('\u{feff}').trim_end()));
    }
    Ok(())
}
