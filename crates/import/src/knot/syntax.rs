//! Reads knot.conf, whose YAML has three kinds of line: `section:`, `- id: value` and `option: values`.
//! A YAML library would not do, since Knot lets a section or an option stand many times.

use std::path::Path;
use std::rc::Rc;

use diagnostic::Diagnostic;

use super::item::{Item, MEND, Setting};
use crate::files::{OpenFiles, folder_of, matching_files};

/// Room for a million zones, and a bound on the memory that the settings take.
const MAX_VALUES: usize = 1 << 24;
/// In all other sections, an option belongs to an item with an identifier.
const PLAIN_SECTIONS: [&str; 5] = ["server", "xdp", "control", "statistics", "database"];

/// Each item of a list is an [`Item`], and so is each plain section.
pub(super) fn read(path: &Path) -> Result<Vec<Item>, Diagnostic> {
    let mut reader = Reader::default();
    reader.file(path, None)?;
    Ok(reader.items)
}

#[derive(Default)]
struct Reader {
    files: OpenFiles,
    items: Vec<Item>,
    values: usize,
}

impl Reader {
    fn file(&mut self, path: &Path, include: Option<&Setting>) -> Result<(), Diagnostic> {
        let (text, file) = (self.files.open(path, include)?, Rc::<Path>::from(path));
        let (mut section, mut has_item) = (None::<Rc<str>>, false);
        for (line, text) in (1..).zip(text.lines()) {
            // The line is not shown, since it may hold a secret.
            let fail =
                |message: &str| Diagnostic::error(message, MEND).in_file(path).on_line(line, None);
            let content = text.trim_start();
            if content.is_empty() || content.starts_with('#') {
                continue;
            }
            let after_dash =
                content.strip_prefix('-').filter(|rest| rest.starts_with(char::is_whitespace));
            let (name, values) =
                name_and_values(after_dash.unwrap_or(content).trim_start()).map_err(fail)?;
            self.values += values.len() + 1;
            if self.values > MAX_VALUES {
                return Err(Diagnostic {
                    advice: "see docs/limits.md".into(),
                    ..fail("the config is too long")
                });
            }
            let is_top = content.len() == text.len() && after_dash.is_none();
            let within = section.clone().filter(|_| !is_top).unwrap_or_default();
            let setting =
                Setting { file: file.clone(), line, section: within, name: name.into(), values };
            match (is_top, name, &section, self.items.last_mut()) {
                (true, "include", ..) => {
                    self.include(path, &setting)?;
                    section = None;
                }
                (true, "clear", ..) => {
                    let pattern =
                        glob::Pattern::new(setting.value()?).map_err(|error| fail(error.msg))?;
                    self.items.retain(|item| !pattern.matches(&item.section));
                    section = None;
                }
                (true, ..) if !setting.values.is_empty() => {
                    return Err(fail("an option must be indented below its section"));
                }
                (true, ..) => {
                    (section, has_item) = (Some(name.into()), PLAIN_SECTIONS.contains(&name));
                    self.items.extend(has_item.then(|| Item::new(name.into(), setting)));
                }
                (false, _, None, _) => return Err(fail("an option stands before any section")),
                (false, _, Some(section), _) if after_dash.is_some() => {
                    if PLAIN_SECTIONS.contains(&&**section)
                        || !["id", "domain", "target"].contains(&name)
                        || setting.values.len() != 1
                    {
                        return Err(fail(
                            "an item starts with `- id:`, `- domain:` or `- target:`, and one value",
                        ));
                    }
                    self.items.push(Item::new(section.clone(), setting));
                    has_item = true;
                }
                (false, _, _, Some(item)) if has_item => item.settings.push(setting),
                (false, ..) => return Err(fail("an option stands before its item's `-` line")),
            }
        }
        self.files.close();
        Ok(())
    }

    /// A pattern may match nothing. A plain name must exist.
    fn include(&mut self, from: &Path, include: &Setting) -> Result<(), Diagnostic> {
        let (name, folder) = (include.value()?, folder_of(from));
        let mut paths =
            matching_files([folder.clone()], &[name.into()]).map_err(|it| include.error(it))?;
        paths.retain(|path| !path.is_dir());
        if paths.is_empty() && !name.contains(['*', '?', '[']) {
            paths.push(folder.join(name));
        }
        paths.iter().try_for_each(|path| self.file(path, Some(include)))
    }
}

/// Reads `name:`, `name: value` or `name: [value, value]`, and a comment.
fn name_and_values(text: &str) -> Result<(&str, Vec<String>), &'static str> {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let (name, rest) = (text.split_once(':').map(|(name, rest)| (name.trim_end(), rest)))
        .filter(|(name, rest)| is_name(name) && rest.chars().next().is_none_or(char::is_whitespace))
        .ok_or("this is no option; an option reads `name: value`")?;
    let is_end = |text: &str| text.trim_start().chars().next().is_none_or(|c| c == '#');
    let (mut rest, mut values) = (rest.trim_start(), Vec::new());
    if let Some(list) = rest.strip_prefix('[') {
        rest = list.trim_start();
        while !rest.starts_with(']') {
            if !values.is_empty() {
                rest = rest
                    .strip_prefix(',')
                    .ok_or("a list has commas, and ends with `]` on its line")?;
            }
            let (value, after) = value(rest.trim_start())?;
            values.push(value);
            rest = after.trim_start();
        }
        rest = &rest[1..];
    } else if !is_end(rest) {
        let (value, after) = value(rest)?;
        (values, rest) = (vec![value], after);
    }
    is_end(rest)
        .then_some((name, values))
        .ok_or("several values need `[ ]`, and a value with spaces needs quotes")
}

/// One value, and the text after it. A backslash stays, except before a quote.
fn value(text: &str) -> Result<(String, &str), &'static str> {
    let (text, is_quoted) = text.strip_prefix('"').map_or((text, false), |inside| (inside, true));
    let (mut value, mut characters) = (String::new(), text.char_indices());
    let mut end = text.len();
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' => match characters.next().map(|(_, next)| next) {
                Some('"') => value.push('"'),
                next => value.extend(['\\'].into_iter().chain(next)),
            },
            '"' if is_quoted => return Ok((value, &text[at + 1..])),
            _ if !is_quoted && (character.is_whitespace() || "\"#[,]".contains(character)) => {
                end = at;
                break;
            }
            _ => value.push(character),
        }
    }
    match is_quoted {
        true => Err("a quote is never closed"),
        false if value.is_empty() => Err("a value is missing"),
        false => Ok((value, &text[end..])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_no_value_or_one_or_a_list() {
        let values = |text| name_and_values(text).map(|(_, values)| values);
        assert_eq!(values("a: # b").unwrap(), [""; 0]);
        assert_eq!(values("a: [ ]").unwrap(), [""; 0]);
        assert_eq!(values("a : ::1@53 # b").unwrap(), ["::1@53"]);
        assert_eq!(
            values(r##"a: [b,"c, \"#d" , "", e\032]"##).unwrap(),
            ["b", "c, \"#d", "", r"e\032"]
        );
        for bad in ["a", "a:b", "a: b c", "a: [b", "a: [b,]", "a: [b c]", "a: \"b", "a: b, c"] {
            assert!(values(bad).is_err(), "{bad}");
        }
    }
}
