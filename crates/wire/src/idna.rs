//! International names, which the DNS holds in their `xn--` form (RFC 5890 §2.3.2.1, UTS #46).

use idna::uts46::{AsciiDenyList, DnsLength, Hyphens, Uts46};

use crate::{Label, Name, NameArray};

impl Name {
    /// This name with each UTF-8 label in its `xn--` form. There is none if a label is not allowed.
    pub fn to_ascii_form(&self) -> Option<NameArray> {
        let labels: Vec<&Label> = self.labels().collect();
        labels.into_iter().try_rfold(NameArray::from(Self::ROOT), |parent, label| {
            if label.is_ascii() {
                return NameArray::child(label, &parent).ok();
            }
            // It may turn out to be several labels, since some scripts have dots of their own.
            let text = Uts46::new().to_ascii(
                label,
                AsciiDenyList::STD3,
                Hyphens::Allow,
                DnsLength::Verify,
            );
            NameArray::from_text(text.ok()?.as_bytes(), &parent).ok()
        })
    }

    /// The name as people read it, if it has an `xn--` label.
    pub fn to_unicode_form(&self) -> Option<String> {
        let (text, result) = idna::domain_to_unicode(&self.to_string());
        (result.is_ok() && !text.is_ascii()).then_some(text)
    }
}

#[cfg(test)]
mod tests {
    use crate::NameBuf;

    #[test]
    fn a_name_has_one_ascii_form_however_it_is_composed() {
        let form = |text: &str| {
            text.parse::<NameBuf>().unwrap().to_ascii_form().map(|name| name.to_string())
        };
        for text in ["_a.BÜcher.test", "_a.bu\u{308}cher.test", "_a.bücher。test"] {
            assert_eq!(form(text).unwrap(), "_a.xn--bcher-kva.test.");
        }
        assert_eq!(form("пример.испытание").unwrap(), "xn--e1afmkfd.xn--80akhbyknj4f.");
        assert_eq!(["b\\252cher.test", "bü cher.test"].map(form), [None, None]);
        let unicode = |text: &str| text.parse::<NameBuf>().unwrap().to_unicode_form();
        assert_eq!(
            ["xn--bcher-kva.test", "a.test"].map(unicode),
            [Some("bücher.test.".into()), None]
        );
    }
}
