//! The names of Knot's zone files.

use wire::Name;

/// Knot's `file`, with its placeholders filled in for the zone `apex`. Gives nothing if one of
/// them is malformed.
pub(super) fn expand(file: &str, apex: &Name) -> Option<String> {
    let labels = Vec::from_iter(apex.to_lowercase().labels().map(label_text));
    let name = labels.join(".");
    let (mut path, mut rest) = (String::new(), file);
    while let Some((before, after)) = rest.split_once('%') {
        path += before;
        let mut characters = after.chars();
        let kind = characters.next();
        rest = characters.as_str();
        match kind {
            Some('%') => path.push('%'),
            Some('s') => path += &name,
            Some(kind @ ('c' | 'l')) => {
                let indexes;
                (indexes, rest) = rest.strip_prefix('[')?.split_once(']')?;
                let (first, last) = indexes.split_once('-').unwrap_or((indexes, indexes));
                let [first, last] =
                    [first.parse::<u8>().ok()?, last.parse().ok()?].map(usize::from);
                match kind {
                    'c' => path.extend(name.chars().chain(['.']).take(last + 1).skip(first)),
                    _ => path.extend(labels.iter().rev().nth(first).map(String::as_str)),
                }
            }
            // Knot passes over a placeholder that it does not know.
            _ => {}
        }
    }
    Some(path + rest)
}

/// Whether `file` means the same as a template of ours, for a name of letters, digits, `-` and `_`.
pub(super) fn is_template(file: &str) -> bool {
    file.contains("%s") && !file.replace("%s", "").contains('%')
}

/// A label as Knot prints it, and then makes it fit for a path.
fn label_text(label: &[u8]) -> String {
    let text = |&byte: &u8| match byte {
        b'/' => "_".into(),
        _ if byte.is_ascii_alphanumeric() || b"-_*".contains(&byte) => char::from(byte).into(),
        _ if byte.is_ascii_punctuation() && byte != b'#' => format!("\\{}", char::from(byte)),
        _ => format!("\\{byte:03}"),
    };
    label.iter().map(text).collect()
}

#[cfg(test)]
mod tests {
    use wire::NameBuf;

    use super::*;

    #[test]
    fn placeholders_are_filled_in_as_knot_does() {
        let path = |file, zone: &str| expand(file, &zone.parse::<NameBuf>().unwrap());
        assert_eq!(
            path("%l[0]/%c[0-1]/%c[2]%l[5]%%%s", "Example.org").unwrap(),
            "org/ex/a%example.org"
        );
        assert_eq!(path("%s.zone", ".").unwrap(), ".zone");
        assert_eq!(path("%s%q", "0/26.2.0.192.in-addr.arpa").unwrap(), "0_26.2.0.192.in-addr.arpa");
        assert_eq!(path("%c[x]", "org"), None);
    }
}
