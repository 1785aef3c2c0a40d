//! The parameters of SVCB and HTTPS (RFC 9460).

/// The form of a parameter's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Keys,
    Strings,
    /// Strings, or none.
    Segments,
    /// Strings, each followed by a percentage.
    Weights,
    /// A relative URI template with the variable `dns` (RFC 9461 §5).
    Template,
    Empty,
    Number,
    Numbers,
    Ipv4s,
    Ipv6s,
    Base64,
    Bytes,
}

/// The name and form of each registered key, by its number.
pub const KEYS: [(&str, Value); 13] = [
    ("mandatory", Value::Keys),
    ("alpn", Value::Strings),
    ("no-default-alpn", Value::Empty),
    ("port", Value::Number),
    ("ipv4hint", Value::Ipv4s),
    ("ech", Value::Base64),
    ("ipv6hint", Value::Ipv6s),
    ("dohpath", Value::Template),
    ("ohttp", Value::Empty),
    ("tls-supported-groups", Value::Numbers),
    ("docpath", Value::Segments),
    ("pvd", Value::Empty),
    ("oots", Value::Weights),
];

const ALPN: u16 = 1;
const NO_DEFAULT_ALPN: u16 = 2;

impl Value {
    pub fn of(key: u16) -> Self {
        KEYS.get(usize::from(key)).map_or(Self::Bytes, |&(_, value)| value)
    }
}

/// Each key and its value, as far as they are well formed.
pub fn params(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let (&[a, b, c, d], rest) = bytes.split_first_chunk()?;
        let value;
        (value, bytes) = rest.split_at_checked(u16::from_be_bytes([c, d]).into())?;
        Some((u16::from_be_bytes([a, b]), value))
    })
}

pub(super) fn check(bytes: &[u8]) -> Result<(), &'static str> {
    let keys = || params(bytes).map(|(key, _)| key);
    if params(bytes).map(|(_, value)| 4 + value.len()).sum::<usize>() != bytes.len() {
        return Err("are cut short");
    }
    if !keys().is_sorted_by(|a, b| a < b) {
        return Err("hold a key twice, or out of order");
    }
    if keys().any(|key| key == NO_DEFAULT_ALPN) && !keys().any(|key| key == ALPN) {
        return Err("hold no-default-alpn without alpn");
    }
    for (key, value) in params(bytes) {
        let is_list_of = |size: usize| !value.is_empty() && value.len().is_multiple_of(size);
        let fits = match Value::of(key) {
            Value::Keys => {
                // Both lists ascend, so one pass finds all; `mandatory` itself is passed over (§8).
                let mut present = keys().skip(1);
                let mut listed = value.as_chunks().0.iter().map(|&key| u16::from_be_bytes(key));
                if !listed.all(|wanted| present.any(|key| key == wanted)) {
                    return Err("make a key mandatory that is absent, repeated or `mandatory`");
                }
                is_list_of(2)
            }
            Value::Strings => !value.is_empty() && is_string_list(value),
            Value::Segments => is_string_list(value),
            Value::Template => {
                value.starts_with(b"/") && str::from_utf8(value).is_ok_and(has_dns_variable)
            }
            Value::Empty => value.is_empty(),
            Value::Number => value.len() == 2,
            Value::Numbers => is_list_of(2),
            Value::Ipv4s => is_list_of(4),
            Value::Ipv6s => is_list_of(16),
            // The weights are only a draft, so their form may yet change.
            Value::Base64 | Value::Bytes | Value::Weights => true,
        };
        if !fits {
            return Err("hold a value that does not suit its key");
        }
    }
    Ok(())
}

fn is_string_list(value: &[u8]) -> bool {
    let len: usize = super::strings(value).map(|string| 1 + string.len()).sum();
    len == value.len() && !super::strings(value).any(<[u8]>::is_empty)
}

fn has_dns_variable(template: &str) -> bool {
    let expressions = template.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    expressions
        .flat_map(|expression| {
            expression.trim_start_matches(['+', '#', '.', '/', ';', '?', '&']).split(',')
        })
        .any(|variable| variable.split(['*', ':']).next() == Some("dns"))
}
