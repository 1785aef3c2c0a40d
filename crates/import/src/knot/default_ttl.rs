//! Finds the zone files whose records take their TTL from Knot's `default-ttl`. Here they would get
//! the last TTL stated (RFC 1035 §5.1), or else the SOA's MINIMUM.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use diagnostic::Diagnostic;

use super::definitions::Scope;
use super::item::Setting;
use crate::origin::HasOrigin;
use crate::output::Output;

/// Room for a long opening comment and some hundred records, yet quick for many zones.
const HEAD_LEN: u64 = 32 << 10;
const KNOT_DEFAULT: u32 = 3600;

/// A file that cannot be read is left to `zonecast check`.
pub(super) fn warn_if_used(
    file: &Path,
    scope: Scope<'_>,
    out: &mut Output,
) -> Result<(), Diagnostic> {
    if head_of(file).is_some_and(|head| uses_default(&head)) {
        let ttl = scope.get("default-ttl").map_or(Ok(KNOT_DEFAULT), Setting::duration)?;
        out.warn(scope.item.head.place(Diagnostic::warning(
            format!(
                "{} starts without a $TTL, so its records may get other TTLs than in Knot",
                file.display()
            ),
            format!("make `$TTL {ttl}` its first line"),
        )));
    }
    Ok(())
}

fn head_of(file: &Path) -> Option<Vec<u8>> {
    // Opening a pipe would wait for a writer.
    let file = File::open(Some(file).filter(|file| file.is_file())?).ok()?;
    let mut head = Vec::new();
    if file.take(HEAD_LEN).read_to_end(&mut head).ok()? < HEAD_LEN as usize {
        head.push(b'\n');
    }
    Some(head)
}

/// Whether a record without a TTL, or an include that may hold one, comes before any `$TTL`.
fn uses_default(text: &[u8]) -> bool {
    for entry in entries(text) {
        let mut words = entry.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let has_owner = entry.first().is_some_and(|byte| !byte.is_ascii_whitespace());
        match has_owner.then(|| words.next()).flatten() {
            Some(word) if word.eq_ignore_ascii_case(b"$TTL") => return false,
            Some(word) if word.eq_ignore_ascii_case(b"$INCLUDE") => return true,
            Some([b'$', ..]) => continue,
            _ => {}
        }
        let ttl_or_type = words.find(|word| !word.eq_ignore_ascii_case(b"IN"));
        if ttl_or_type.is_some_and(|word| !word[0].is_ascii_digit()) {
            return true;
        }
    }
    false
}

/// Each whole entry (RFC 1035 §5.1), without its comments, quoted text and escaped bytes.
fn entries(text: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut bytes = text.iter().copied().peekable();
    std::iter::from_fn(move || {
        let (mut entry, mut is_quoted, mut is_continued) = (Vec::new(), false, false);
        loop {
            match bytes.next()? {
                b'\\' => entry.extend(bytes.next().map(|_| b'\\')),
                b'"' => is_quoted = !is_quoted,
                _ if is_quoted => {}
                b';' => while bytes.next_if(|&byte| byte != b'\n').is_some() {},
                byte @ (b'(' | b')') => {
                    is_continued = byte == b'(';
                    entry.push(b' ');
                }
                b'\n' if !is_continued => return Some(entry),
                byte => entry.push(byte),
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_record_that_has_no_ttl_from_the_file_counts() {
        for (text, expected) in [
            ("; $TTL 5\n$ORIGIN a.\n@ IN SOA ns h 1 2 3 4 5\n", true),
            ("@ 60 SOA ns h ( 1 ; (\n 2 3 4 5 )\n  NS ns\n$TTL 5\n", true),
            ("$INCLUDE other\n", true),
            ("\n$ttl 1h\n@ SOA ns h 1 2 3 4 5\n", false),
            ("@ IN 60 SOA ( ns\n h 1 2 3 4 5 )\n\n 60 TXT \"(;\\\"\"\na\\ b 1h IN A ::1\n", false),
            ("@ 60 NS ns\ncut I", false),
        ] {
            assert_eq!(uses_default(text.as_bytes()), expected, "{text}");
        }
    }
}
