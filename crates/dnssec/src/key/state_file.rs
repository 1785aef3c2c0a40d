//! The `K*.state` file in which BIND's `dnssec-policy` notes how far a key has got.

use std::fmt;

use wire::Name;

use super::files::after_name;
use crate::{ImportedKey, Key, Role};

/// Whether resolvers have one of a key's records, in the words of "Flexible
/// and Robust Key Rollover in DNSSEC" (Schaeffer, Overeinder and Mekking, 2012).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Presence {
    /// No server and no cache has it.
    #[default]
    Hidden,
    /// It is served, and some caches may lack it.
    Rumoured,
    Omnipresent,
    /// It is no longer served, and some caches may have it.
    Unretentive,
}

/// Where another signer had got with a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StateFile {
    pub role: Option<Role>,
    /// Whether the key is on its way out.
    pub is_superseded: bool,
    /// In seconds. Zero never ends.
    pub lifetime: Option<u32>,
    pub dnskey: Presence,
    /// Its signature of the DNSKEY set.
    pub key_signature: Presence,
    pub data_signatures: Presence,
    pub ds: Presence,
}

impl Presence {
    const ALL: [Self; 4] = [Self::Hidden, Self::Rumoured, Self::Omnipresent, Self::Unretentive];

    pub fn is_served(self) -> bool {
        matches!(self, Self::Rumoured | Self::Omnipresent)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Hidden => "hidden",
            Self::Rumoured => "rumoured",
            Self::Omnipresent => "omnipresent",
            Self::Unretentive => "unretentive",
        }
    }
}

impl fmt::Display for Presence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.word())
    }
}

impl StateFile {
    /// Gives nothing for the file of a key that no policy has taken a step with.
    pub(super) fn read(text: &str) -> Result<Option<Self>, String> {
        let word = |name| text.lines().find_map(|line| after_name(line, name)).map(str::trim);
        let presence = |name| {
            let Some(word) = word(name) else { return Ok(Presence::Hidden) };
            (Presence::ALL.into_iter().find(|it| it.word().eq_ignore_ascii_case(word))).ok_or_else(
                || format!("`{name}` must be hidden, rumoured, omnipresent or unretentive"),
            )
        };
        if word("DNSKEYState").is_none() {
            return Ok(None);
        }
        let role = match ["KSK", "ZSK"].map(|name| word(name) == Some("yes")) {
            [true, true] => Some(Role::Csk),
            [true, false] => Some(Role::Ksk),
            [false, true] => Some(Role::Zsk),
            [false, false] => None,
        };
        Ok(Some(Self {
            role,
            is_superseded: word("GoalState").is_some()
                && presence("GoalState")? == Presence::Hidden,
            lifetime: word("Lifetime").and_then(|seconds| seconds.parse().ok()),
            dnskey: presence("DNSKEYState")?,
            key_signature: presence("KRRSIGState")?,
            data_signatures: presence("ZRRSIGState")?,
            ds: presence("DSState")?,
        }))
    }

    pub(super) fn write(&self, zone: &Name, key: &Key) -> String {
        let Self { dnskey, key_signature, data_signatures, ds, .. } = self;
        let (tag, algorithm, bits) =
            (key.dnskey.tag(), key.dnskey.algorithm().0, key.dnskey.bits());
        let [ksk, zsk] = [Role::Zsk, Role::Ksk].map(|it| if key.role == it { "no" } else { "yes" });
        let goal = if self.is_superseded { Presence::Hidden } else { Presence::Omnipresent };
        format!(
            "; This is the state of key {tag}, for {zone}\nAlgorithm: {algorithm}\nLength: {bits}\n\
             KSK: {ksk}\nZSK: {zsk}\nDNSKEYState: {dnskey}\nZRRSIGState: {data_signatures}\n\
             KRRSIGState: {key_signature}\nDSState: {ds}\nGoalState: {goal}\n"
        )
    }
}

impl ImportedKey {
    /// BIND names the key in the file's first line, and writes the goal last.
    pub fn state_file_problem(&self) -> Option<&'static str> {
        let text = self.state.as_ref()?;
        let named = text.split_once("state of key ").and_then(|(_, rest)| rest.split(',').next());
        if named.is_some_and(|it| it.parse() != Ok(self.key.dnskey.tag())) {
            return Some("is another key's");
        }
        let is_cut =
            !text.contains("ZSK:") || (text.contains("DNSKEYState") && !text.contains("GoalState"));
        is_cut.then_some("is cut short")
    }
}
