//! What tells one of a server's zones from the others: its apex and, if it has one, its view.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Name, NameBuf, NameError};

/// A thin pointer, since every zone's name has room for one.
pub type ViewName = Arc<String>;

/// Written `example.org.`, or `example.org.@internal` for a zone that exists in a view alone.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ZoneName {
    apex: NameBuf,
    view: Option<ViewName>,
}

impl ZoneName {
    pub fn new(apex: impl Into<NameBuf>, view: Option<ViewName>) -> Self {
        Self { apex: apex.into(), view }
    }

    /// A zone that is in no view of its own.
    pub fn plain(apex: impl Into<NameBuf>) -> Self {
        Self::new(apex, None)
    }

    /// Another zone of the same view.
    pub fn beside(&self, apex: impl Into<NameBuf>) -> Self {
        Self::new(apex, self.view.clone())
    }

    pub fn name(&self) -> &Name {
        &self.apex
    }

    pub fn view(&self) -> Option<&ViewName> {
        self.view.as_ref()
    }

    /// Canonical order, and then that of the views.
    pub fn listing_cmp(&self, other: &Self) -> Ordering {
        self.apex.canonical_cmp(&other.apex).then_with(|| self.view.cmp(&other.view))
    }

    /// An order that is quick, and that no hash decides.
    pub fn bytes_cmp(&self, other: &Self) -> Ordering {
        (self.apex.as_bytes(), &self.view).cmp(&(other.apex.as_bytes(), &other.view))
    }

    /// Parts the text of the apex from that of the view. A name's own `@` is written `\@`.
    pub fn split_text(text: &str) -> (&str, Option<ViewName>) {
        let is_view = |view: &str| !view.is_empty() && !view.contains('.');
        match text.rsplit_once('@') {
            Some((apex, view)) if is_view(view) && !apex.is_empty() && !apex.ends_with('\\') => {
                (apex, Some(Arc::new(view.into())))
            }
            _ => (text, None),
        }
    }
}

impl Deref for ZoneName {
    type Target = Name;

    #[inline]
    fn deref(&self) -> &Name {
        &self.apex
    }
}

impl From<&Self> for ZoneName {
    fn from(name: &Self) -> Self {
        name.clone()
    }
}

impl FromStr for ZoneName {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let (apex, view) = Self::split_text(text);
        Ok(Self { apex: apex.parse()?, view })
    }
}

impl fmt::Display for ZoneName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.apex.fmt(f)?;
        self.view.iter().try_for_each(|view| write!(f, "@{}", view.escape_debug()))
    }
}

impl fmt::Debug for ZoneName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_last_unescaped_at_sign_starts_a_view() {
        for (text, shown) in [
            ("Corp.example@inner", "Corp.example.@inner"),
            (".@inner", ".@inner"),
            (r"a\@b", r"a\@b."),
            ("a@b.example", r"a\@b.example."),
        ] {
            let name: ZoneName = text.parse().unwrap();
            assert_eq!((name.to_string(), shown.parse()), (shown.into(), Ok(name)));
        }
    }
}
