//! Where an option stands in another server's config.

use std::path::Path;
use std::rc::Rc;

use diagnostic::Diagnostic;

#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) file: Rc<Path>,
    pub(crate) line: u32,
    pub(crate) name: String,
    /// The option, on one line.
    pub(crate) text: String,
}

pub(crate) trait HasOrigin {
    fn origin(&self) -> Origin;

    fn place(&self, diagnostic: Diagnostic) -> Diagnostic {
        let Origin { file, line, text, .. } = self.origin();
        diagnostic.in_file(&file).on_line(line, Some(text))
    }
}

impl HasOrigin for Origin {
    fn origin(&self) -> Origin {
        self.clone()
    }
}

impl<T: HasOrigin> HasOrigin for &T {
    fn origin(&self) -> Origin {
        T::origin(self)
    }

    fn place(&self, diagnostic: Diagnostic) -> Diagnostic {
        T::place(self, diagnostic)
    }
}

/// Whether a value is a PKCS #11 URI, which may have a PIN (RFC 7512 §2.3), or names a password.
pub(crate) fn holds_secret(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let has_login = value.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    has_login || ["pkcs11:", "pass=", "password=", "secret="].iter().any(|it| value.contains(it))
}

/// Whether `name` is one of the `words`, which have spaces between them.
pub(crate) fn is_among(name: &str, words: &str) -> bool {
    words.split_ascii_whitespace().any(|word| word == name)
}
