//! A zone's file name, in which placeholders such as `%s` stand for parts of the zone's name.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use wire::Name;

/// As in NSD: `%s` is the name, `%1` to `%3` its first characters, and `%z`, `%y` and `%x` its
/// last labels. `%%` is a percent sign.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileTemplate {
    /// Where a relative name starts. A percent sign in it means nothing.
    folder: Option<Arc<Path>>,
    text: String,
}

impl FileTemplate {
    pub fn new(folder: &Path, text: &str) -> Self {
        Self { folder: Some(folder.into()), text: text.into() }
    }

    /// The file of this zone. No name can lead it out of the template's folder.
    pub fn path(&self, zone: &Name) -> PathBuf {
        let name = load::file_name_of(zone);
        let mut path = String::with_capacity(self.text.len() + name.len());
        for template in self.text.split('/') {
            let start = path.len();
            expand(template, &name, &mut path);
            if &path[start..] == ".." && template != ".." {
                path.replace_range(start.., "__");
            }
            path.push('/');
        }
        path.pop();
        self.folder.as_deref().unwrap_or(Path::new("")).join(path)
    }

    /// Whether the file is named after its zone, so that it gives no two zones the same.
    pub fn names_the_zone(&self) -> bool {
        self.text.split("%%").any(|part| part.contains("%s"))
    }

    pub(crate) fn resolve_paths(&mut self, folder: &Arc<Path>) {
        self.folder = Some(folder.clone());
    }

    /// Writes `%s` for the zone's name, so that zones whose files differ only in that have equal
    /// settings.
    pub(crate) fn replace_zone_name(&mut self, zone: &Name) {
        if !self.text.contains('%') {
            self.text = self.text.replace(&load::file_name_of(zone), "%s");
        }
    }
}

impl fmt::Display for FileTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for FileTemplate {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self { folder: None, text: String::deserialize(from)? })
    }
}

/// A part that the name is too short to have is a dot, as in NSD.
fn expand(mut template: &str, name: &str, expanded: &mut String) {
    let character = |index| name.get(index..=index).unwrap_or(".");
    let label = |index| name.rsplit('.').nth(index).filter(|l: &&str| !l.is_empty()).unwrap_or(".");
    while let Some((before, after)) = template.split_once('%') {
        let (part, used) = match after.as_bytes().first() {
            Some(b's') => (name, 1),
            Some(digit @ b'1'..=b'3') => (character(usize::from(digit - b'1')), 1),
            Some(letter @ b'x'..=b'z') => (label(usize::from(b'z' - letter)), 1),
            Some(b'%') => ("%", 1),
            _ => ("%", 0),
        };
        expanded.extend([before, part]);
        template = &after[used..];
    }
    expanded.push_str(template);
}

#[cfg(test)]
mod tests {
    use std::path::Component;

    use wire::NameBuf;

    use super::*;

    fn path(template: &str, zone: &str) -> PathBuf {
        FileTemplate::new(Path::new("/50%s"), template).path(&zone.parse::<NameBuf>().unwrap())
    }

    #[test]
    fn expands_as_nsd_does() {
        let expanded = path("../%z/%y/%x/%1%2%3/%s.100%%.%q", "Www.Example.org.");
        assert_eq!(expanded, Path::new("/50%s/../org/example/www/www/www.example.org.100%.%q"));
        assert_eq!(path("/z/%x-%3", "ab"), Path::new("/z/.-."));
    }

    #[test]
    fn no_name_leaves_the_folder() {
        for zone in [r"\.\./etc", "/etc/passwd", r"\.\.", "a", ".", r"a\000b", "a/.b/"] {
            for template in ["%s", "%s/zone", "%1%2/%s", "%2%3/%s", ".%x/%s", "%z/%y/%x"] {
                let path = path(template, zone);
                let below = path.strip_prefix("/50%s").unwrap();
                assert!(below.components().all(|c| c != Component::ParentDir), "{path:?}");
            }
        }
    }
}
