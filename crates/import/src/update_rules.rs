//! The rules of BIND and Knot for dynamic updates, as entries of `allow-update`.

use std::borrow::Cow;

use toml_edit::Array;
use wire::{Name, NameBuf, Rtype};

use crate::addresses::{Addresses, prefix_text};
use crate::origin::Origin;
use crate::output::{Output, Table};
use crate::tsig_keys::plain_name;

pub(crate) const NEEDS_KEY: &str = "an update needs a TSIG key here, since an address can be forged; make one with `zonecast key tsig`";
/// No update may change these.
const SIGNERS_TYPES: [Rtype; 5] =
    [Rtype::RRSIG, Rtype::NSEC, Rtype::NSEC3, Rtype::NSEC3PARAM, Rtype::DNSKEY];
/// Each denial is compared with each grant. Beyond so many pairs, all count as overlapping.
const MAX_PAIRS: usize = 1 << 22;

#[derive(Clone)]
pub(crate) struct Rule {
    pub(crate) origin: Origin,
    pub(crate) deny: bool,
    /// Whether it is for the owner of a KEY record, and not for a TSIG key.
    pub(crate) is_sig0: bool,
    pub(crate) keys: Keys,
    pub(crate) from: Addresses,
    pub(crate) owners: Owners,
    pub(crate) types: Types,
}

#[derive(Clone)]
pub(crate) enum Keys {
    One(NameBuf),
    Below(NameBuf),
}

#[derive(Clone)]
pub(crate) enum Owners {
    /// Seen from the name of the update's key.
    Own(Reach),
    /// Each name is relative to the zone, and kept as a name below the root.
    Listed(Vec<(NameBuf, Reach)>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Name,
    Subdomain,
    Below,
}

#[derive(Clone)]
pub(crate) enum Types {
    Only(Vec<Rtype>),
    Except(Vec<Rtype>),
}

impl Owners {
    pub(crate) fn all() -> Self {
        Self::Listed(vec![(Name::ROOT.into(), Reach::Subdomain)])
    }

    /// What may be covered for an update with this `key`, in the form of [`Self::Listed`].
    fn names(&self, key: Option<&Name>, apex: Option<&Name>) -> Cow<'_, [(NameBuf, Reach)]> {
        match (self, key.zip(apex)) {
            (Self::Listed(names), _) => names.into(),
            (Self::Own(reach), Some((key, apex))) => {
                within_zone(key, *reach, apex).into_iter().collect()
            }
            (Self::Own(_), None) => vec![(Name::ROOT.into(), Reach::Subdomain)].into(),
        }
    }
}

/// What a rule for the full `name` covers in the zone `apex`, as an entry of [`Owners::Listed`].
pub(crate) fn within_zone(name: &Name, reach: Reach, apex: &Name) -> Option<(NameBuf, Reach)> {
    match name.without(apex) {
        Some(relative) => Some(((*relative).into(), reach)),
        None => (reach != Reach::Name && apex.is_below(name))
            .then(|| (Name::ROOT.into(), Reach::Subdomain)),
    }
}

/// The first of `rules` that matches decides. `apex` is absent for a pattern.
pub(crate) fn entries(mut rules: Vec<Rule>, apex: Option<&Name>, out: &mut Output) -> Vec<Table> {
    rules.retain_mut(|rule| rule.keep_what_can_match(out));
    let denials = rules.iter().filter(|rule| rule.deny).count();
    let is_large = denials.saturating_mul(rules.len()) > MAX_PAIRS;
    let mut entries = Vec::new();
    for (at, rule) in rules.iter().enumerate() {
        let overlaps = |others: &[Rule]| {
            is_large || others.iter().any(|it| !it.deny && it.overlaps(rule, apex))
        };
        // What no later rule grants is refused anyway, and our denial would undo earlier grants.
        if rule.deny && !overlaps(&rules[at..]) {
            continue;
        } else if rule.deny && overlaps(&rules[..at]) {
            let reason =
                "a denial wins here wherever it stands, so it also denies what earlier rules grant";
            out.report_changed(&rule.origin, reason);
        }
        entries.extend(rule.tables(apex));
    }
    entries
}

impl Rule {
    fn keep_what_can_match(&mut self, out: &mut Output) -> bool {
        if let Types::Only(types) = &mut self.types {
            if !self.deny
                && types.iter().any(|rtype| [Rtype::DNSKEY, Rtype::NSEC3PARAM].contains(rtype))
            {
                out.report_changed(&self.origin, "no update may change the signer's records");
            }
            types.retain(|rtype| !rtype.is_meta() && !SIGNERS_TYPES.contains(rtype));
        }
        !self.from.is_empty()
            && !matches!(&self.types, Types::Only(types) if types.is_empty())
            && !matches!(&self.owners, Owners::Listed(names) if names.is_empty())
    }

    /// Whether one record of one update may match both.
    fn overlaps(&self, other: &Self, apex: Option<&Name>) -> bool {
        let keys = |keys: &'_ Keys| match keys {
            Keys::One(name) => (name.clone(), Reach::Name),
            Keys::Below(name) => (name.clone(), Reach::Below),
        };
        let types = match (&self.types, &other.types) {
            (Types::Only(a), Types::Only(b)) => a.iter().any(|rtype| b.contains(rtype)),
            (Types::Only(only), Types::Except(except))
            | (Types::Except(except), Types::Only(only)) => {
                only.iter().any(|rtype| !except.contains(rtype))
            }
            (Types::Except(_), Types::Except(_)) => true,
        };
        let owners = || {
            let key = [self, other].into_iter().find_map(|rule| match &rule.keys {
                Keys::One(key) => Some(&**key),
                Keys::Below(_) => None,
            });
            let (a, b) = (self.owners.names(key, apex), other.owners.names(key, apex));
            a.len() * b.len() > MAX_PAIRS || a.iter().any(|a| b.iter().any(|b| share_a_name(a, b)))
        };
        types
            && share_a_name(&keys(&self.keys), &keys(&other.keys))
            && owners()
            && !self.from.intersection(&other.from).is_empty()
    }

    /// An entry has one prefix, so a rule may need several.
    fn tables(&self, apex: Option<&Name>) -> Vec<Table> {
        let mut table = Table::default();
        match &self.keys {
            Keys::One(name) => table.set("key", plain_name(name)),
            Keys::Below(name) => table.set("keys-below", plain_name(name)),
        }
        match &self.owners {
            Owners::Own(Reach::Name) => table.set("self", "name"),
            Owners::Own(Reach::Subdomain) => table.set("self", "subdomain"),
            Owners::Own(Reach::Below) => table.set("self", "below"),
            Owners::Listed(names)
                if names.iter().any(|it| it.0.is_root() && it.1 == Reach::Subdomain) => {}
            Owners::Listed(names) => {
                let pattern = |(name, reach): &(NameBuf, Reach)| self.pattern(name, *reach, apex);
                table.set("names", Array::from_iter(names.iter().map(pattern)));
            }
        }
        let list = |types: &[Rtype]| Array::from_iter(types.iter().map(Rtype::to_string));
        match &self.types {
            Types::Only(types) => table.set("types", list(types)),
            Types::Except(types) if types.is_empty() => {}
            Types::Except(types) => table.set("except-types", list(types)),
        }
        if self.is_sig0 {
            table.set("sig0", true);
        }
        if self.deny {
            table.set("deny", true);
        }
        let with_prefix = |net| {
            let mut table = table.clone();
            table.set("from", prefix_text(net));
            table
        };
        match self.from.is_all() {
            true => vec![table.clone()],
            false => self.from.prefixes().into_iter().map(with_prefix).collect(),
        }
    }

    fn pattern(&self, name: &Name, reach: Reach, apex: Option<&Name>) -> String {
        let start = match reach {
            Reach::Name => "",
            Reach::Subdomain => "**.",
            Reach::Below => "below ",
        };
        if name.is_root() {
            return format!("{start}@");
        }
        let escaped = |&byte: &u8| match byte {
            b'*' => r"\*".into(),
            _ if byte.is_ascii_alphanumeric() || b"-_/".contains(&byte) => {
                char::from(byte).to_string()
            }
            _ => format!("\\{byte:03}"),
        };
        let labels =
            Vec::from_iter(name.labels().map(|label| String::from_iter(label.iter().map(escaped))));
        let end = if self.may_pass_for_a_slip(name, apex) { ".@" } else { "" };
        format!("{start}{}{end}", labels.join("."))
    }

    /// Our config refuses a name that looks like a full name or an address, unless it ends in `.@`.
    fn may_pass_for_a_slip(&self, name: &Name, apex: Option<&Name>) -> bool {
        let Some(apex) = apex.filter(|apex| apex.label_count() > 1) else { return true };
        let (tld, last) =
            (apex.labels().last().unwrap_or_default(), name.labels().last().unwrap_or_default());
        let is_tld =
            [tld, b"com", b"net", b"org", b"arpa"].iter().any(|it| it.eq_ignore_ascii_case(last));
        tld.eq_ignore_ascii_case(b"arpa") || (name.label_count() > 1 && (self.deny || is_tld))
    }
}

fn share_a_name(a: &(NameBuf, Reach), b: &(NameBuf, Reach)) -> bool {
    let reaches =
        |(top, reach): &(NameBuf, Reach), name: &Name| *reach != Reach::Name && name.is_below(top);
    match (a.1, b.1) {
        _ if a.0 != b.0 => reaches(a, &b.0) || reaches(b, &a.0),
        (Reach::Name, Reach::Below) | (Reach::Below, Reach::Name) => false,
        _ => true,
    }
}
