//! NSD's `zonefile` templates, as templates of ours that name the same files.

use std::path::Path;

use wire::Name;

use crate::files::literal;

/// The template for any zone of a pattern. NSD has no `%%`, so other percent signs are doubled.
pub(crate) fn template(zonefile: &str, zones_dir: &Path) -> String {
    let mut parts = zonefile.split('%');
    let mut template = String::from(parts.next().unwrap_or_default());
    for part in parts {
        template += if part.starts_with(['s', '1', '2', '3', 'x', 'y', 'z']) { "%" } else { "%%" };
        template += part;
    }
    Path::new(&literal(zones_dir)).join(template).to_string_lossy().into()
}

/// The template for the zone `name`, which NSD's config spells as `spelling`.
///
/// The two servers expand a template alike only for a name of lower-case letters, digits, `-` and
/// `_` without a final dot. Any other zone gets the path that NSD made, with no placeholder left.
pub(crate) fn of_zone(zonefile: &str, spelling: &str, name: &Name, zones_dir: &Path) -> String {
    if spelling == load::file_name_of(name) && !spelling.contains('\\') && !spelling.ends_with('.')
    {
        return template(zonefile, zones_dir);
    }
    let path = |for_s: &str| zones_dir.join(expand(zonefile, spelling, name).replace("%s", for_s));
    // Up to 4.14.0, NSD left a slash of the name in the path. Only the disk tells which ran here.
    let (old, new) = (path(spelling), path(&spelling.replace('/', "\\047")));
    literal(if old.is_file() && !new.is_file() { &old } else { &new })
}

/// Replaces all placeholders but `%s`, one after the other and in NSD's order.
fn expand(zonefile: &str, spelling: &str, name: &Name) -> String {
    let mut bytes = zonefile.as_bytes().to_vec();
    for (index, placeholder) in [b"%1", b"%2", b"%3"].into_iter().enumerate() {
        let byte = spelling.as_bytes().get(index).copied().unwrap_or(b'.');
        let mut from = 0;
        while let Some(at) = bytes[from..].windows(2).position(|pair| pair == placeholder) {
            bytes.splice(from + at..from + at + 2, [byte]);
            from += at + 1;
        }
    }
    let mut labels: Vec<String> = name.to_lowercase().labels().map(label_text).collect();
    ["%z", "%y", "%x"].into_iter().fold(
        String::from_utf8_lossy(&bytes).into(),
        |path: String, placeholder| {
            path.replace(placeholder, labels.pop().as_deref().unwrap_or("."))
        },
    )
}

/// A label as NSD prints it.
fn label_text(label: &[u8]) -> String {
    let text = |&byte: &u8| match byte {
        b'.' | b'\\' => format!("\\{}", char::from(byte)),
        _ if byte.is_ascii_alphanumeric() || b"-_*".contains(&byte) => char::from(byte).into(),
        _ => format!("\\{byte:03}"),
    };
    label.iter().map(text).collect()
}
