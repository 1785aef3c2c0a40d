//! The `xn--` form of an international name (RFC 5890 §2.3.2.1), to suggest it in a warning.

use crate::{Label, Name, NameArray};

impl Name {
    /// This name with each UTF-8 label in its `xn--` form.
    ///
    /// There is none if a label is more than letters, digits and hyphens. Only the tables of
    /// UTS #46 could say how such a label is normalised, and a wrong suggestion is worse than none.
    pub fn to_ascii_form(&self) -> Option<NameArray> {
        let labels: Vec<&Label> = self.labels().collect();
        labels.into_iter().try_rfold(NameArray::from(Self::ROOT), |parent, label| {
            if label.is_ascii() {
                return NameArray::child(label, &parent).ok();
            }
            let text = str::from_utf8(label).ok()?.to_lowercase();
            let is_plain = |letter: char| {
                let is_compatibility_form = matches!(letter, '\u{f900}'..='\u{ffff}');
                (letter.is_alphanumeric() || letter == '-') && !is_compatibility_form
            };
            let encoded = text.chars().all(is_plain).then(|| punycode(&text))?;
            NameArray::child(format!("xn--{encoded}").as_bytes(), &parent).ok()
        })
    }
}

// The parameters of RFC 3492 §5.
const BASE: usize = 36;
const T_MIN: usize = 1;
const T_MAX: usize = 26;
const SKEW: usize = 38;
const DAMP: usize = 700;
const INITIAL_BIAS: usize = 72;

/// RFC 3492 §6.3. A label is too short for any sum to overflow.
fn punycode(text: &str) -> String {
    let points = || text.chars().map(|letter| letter as usize);
    let mut out: String = text.chars().filter(char::is_ascii).collect();
    let basic = out.len();
    out.extend((basic > 0).then_some('-'));
    let (mut least, mut delta, mut bias, mut done) = (0x80, 0, INITIAL_BIAS, basic);
    while let Some(next) = points().filter(|&point| point >= least).min() {
        delta += (next - least) * (done + 1);
        for point in points() {
            delta += usize::from(point < next);
            if point == next {
                push_number(delta, bias, &mut out);
                bias = adapt(delta / if done == basic { DAMP } else { 2 }, done + 1);
                (delta, done) = (0, done + 1);
            }
        }
        (least, delta) = (next + 1, delta + 1);
    }
    out
}

/// RFC 3492 §3.3.
fn push_number(mut number: usize, bias: usize, out: &mut String) {
    let digit = |value: usize| char::from(b"abcdefghijklmnopqrstuvwxyz0123456789"[value]);
    for position in 1.. {
        let threshold = (position * BASE).saturating_sub(bias).clamp(T_MIN, T_MAX);
        let Some(rest) = number.checked_sub(threshold) else { break };
        out.push(digit(threshold + rest % (BASE - threshold)));
        number = rest / (BASE - threshold);
    }
    out.push(digit(number));
}

/// RFC 3492 §6.1, for a delta that is scaled already.
fn adapt(delta: usize, points: usize) -> usize {
    let (mut delta, mut bias) = (delta + delta / points, 0);
    while delta > (BASE - T_MIN) * T_MAX / 2 {
        (delta, bias) = (delta / (BASE - T_MIN), bias + BASE);
    }
    bias + (BASE - T_MIN + 1) * delta / (delta + SKEW)
}

#[cfg(test)]
mod tests {
    use crate::NameBuf;

    #[test]
    fn only_labels_of_letters_have_an_ascii_form() {
        let form = |text: &str| {
            text.parse::<NameBuf>().unwrap().to_ascii_form().map(|name| name.to_string())
        };
        assert_eq!(form("www.BÜcher.test").unwrap(), "www.xn--bcher-kva.test.");
        assert_eq!(form("пример.испытание").unwrap(), "xn--e1afmkfd.xn--80akhbyknj4f.");
        assert_eq!(form("例え.テスト").unwrap(), "xn--r8jz45g.xn--zckzah.");
        for text in ["bu\u{308}cher.test", "b\\252cher.test", "a\u{200b}b.test"] {
            assert_eq!(form(text), None);
        }
    }
}
