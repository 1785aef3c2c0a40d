//! DS data from the config, one of whose keys must have signed a zone's DNSKEY set.

use std::str::FromStr;

use data_encoding::HEXUPPER_PERMISSIVE;
use wire::{Rrsig, Rtype};
use zone::{Finding, Place, ZoneRead};

use crate::verify::MAX_SIGNATURES_PER_SET;
use crate::{Algorithm, Dnskey, Time};

/// The number, name and length of each digest that [`Dnskey::matches_ds`] knows.
const DIGESTS: [(u8, &str, usize); 3] = [(1, "SHA1", 20), (2, "SHA256", 32), (4, "SHA384", 48)];
const FORM: &str = r#"write a key tag, an algorithm, a digest type and a digest, as in "12345 13 2 ABCD…", or a whole DS record"#;

/// The data of a DS record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TrustAnchor(Box<[u8]>);

impl TrustAnchor {
    pub fn rdata(&self) -> &[u8] {
        &self.0
    }

    /// Requires a signature of the DNSKEY set by a key that one of `anchors` names (RFC 4035 §5.2),
    /// unless there are none. Without `now`, the signature's times are not judged.
    pub fn check(anchors: &[Self], zone: &dyn ZoneRead, now: Option<Time>) -> Result<(), Finding> {
        if anchors.is_empty() {
            return Ok(());
        }
        let name = zone.apex();
        let fault = |message, advice| Err(Finding::error(Place::NOWHERE, message, advice));
        let node = zone.node(name);
        let apex = node.as_ref().map(|node| node.view());
        let sets = apex.and_then(|it| it.rrset(Rtype::DNSKEY).zip(it.signatures(Rtype::DNSKEY)));
        let Some((apex, (set, signatures))) = apex.zip(sets) else {
            let message =
                format!("`{name}` has no signed DNSKEY set, and so matches no trust anchor");
            return fault(message, "sign the zone, or remove `trust-anchors`");
        };
        let mut keys = Dnskey::all_at(apex);
        // A revoked key is no anchor (RFC 5011 §2.1).
        keys.retain(|key| {
            !key.is_revoked() && anchors.iter().any(|it| key.matches_ds(name, &it.0))
        });
        let Some(first) = keys.first() else {
            let message = format!("no DNSKEY of `{name}` matches a trust anchor");
            return fault(message, "if the zone has a new KSK, add its DS to `trust-anchors`");
        };
        let is_good = |rrsig: Rrsig<'_>| {
            rrsig.signer == name
                && now.is_none_or(|now| {
                    (now.resolve(rrsig.inception)..=now.resolve(rrsig.expiration)).contains(&now)
                })
                && keys.iter().any(|key| key.is_named_by(&rrsig) && key.made(&rrsig, name, set))
        };
        if signatures.rdatas().take(MAX_SIGNATURES_PER_SET).filter_map(Rrsig::parse).any(is_good) {
            return Ok(());
        }
        let message = format!(
            "key {} matches a trust anchor, but has no valid signature on the DNSKEY set of `{name}`",
            first.tag()
        );
        fault(message, "add the DS of a key that signs the set to `trust-anchors`")
    }
}

/// Reads DS data (RFC 4034 §5.3), alone or in a whole record as `dig` and zone files have it.
impl FromStr for TrustAnchor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = text.lines().flat_map(|line| line.split(';').next());
        let words =
            words.flat_map(|line| line.split(|c: char| c.is_whitespace() || "()".contains(c)));
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        let find = |types: [&str; 2]| {
            words.iter().position(|word| types.iter().any(|it| it.eq_ignore_ascii_case(word)))
        };
        if find(["DNSKEY", "CDNSKEY"]).is_some()
            || matches!(words[..], ["256" | "257", "3", _, key, ..] if key.contains(['+', '/', '=']))
        {
            return Err(
                "a trust anchor is a DS, and this is a DNSKEY; `dnssec-dsfromkey` makes its DS"
                    .into(),
            );
        }
        let start = find(["DS", "CDS"]).map_or(0, |at| at + 1);
        let [tag, algorithm, kind, digest @ ..] = &words[start..] else {
            return Err(format!("this is no trust anchor; {FORM}"));
        };
        let tag: u16 = tag.parse().map_err(|_| format!("`{tag}` is no key tag; {FORM}"))?;
        let algorithm = Algorithm::named(algorithm)
            .ok_or_else(|| format!("`{algorithm}` is no DNSSEC algorithm; {FORM}"))?;
        let is_named = |&(number, name, _): &(u8, &str, usize)| {
            kind.parse() == Ok(number) || kind.replace('-', "").eq_ignore_ascii_case(name)
        };
        let (kind, _, len) = DIGESTS.into_iter().find(is_named).ok_or_else(|| {
            format!("the digest type `{kind}` cannot be checked; use 2 (SHA-256), 4 (SHA-384) or 1 (SHA-1)")
        })?;
        let digest = HEXUPPER_PERMISSIVE.decode(digest.concat().as_bytes()).ok();
        let digest = digest.filter(|it| it.len() == len).ok_or_else(|| {
            let digits = 2 * len;
            format!("the digest of key {tag} must be {digits} hexadecimal digits; copy all of it, and give each DS a string of its own")
        })?;
        Ok(Self([&tag.to_be_bytes(), &[algorithm.0, kind], &digest[..]].concat().into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_read_as_people_paste_it() {
        let half = "Ab".repeat(16);
        let expected = [&[0x30, 0x39, 13, 2][..], &[0xab; 32]].concat();
        for text in [
            format!("12345 13 2 {half}{half}"),
            format!("12345 ecdsap256sha256 SHA-256 {half} {half}\n"),
            format!("example.org.\t3600\tIN\tDS\t12345 13 2 {half} {half} ; the KSK"),
            format!("ds. in ds 12345 13 2 ( ; one\n {half}\n {half})"),
        ] {
            assert_eq!(text.parse::<TrustAnchor>().unwrap().rdata(), expected, "{text}");
        }
        for (text, error) in [
            (String::new(), "no trust anchor"),
            (format!("65536 13 2 {half}{half}"), "no key tag"),
            (format!("1 ecdsa 2 {half}{half}"), "no DNSSEC algorithm"),
            (format!("1 13 3 {half}{half}"), "cannot be checked"),
            (format!("1 13 2 {half}"), "64 hexadecimal digits"),
            ("1 13 2 …".into(), "64 hexadecimal digits"),
            (". IN DNSKEY 257 3 13 AAAA".into(), "this is a DNSKEY"),
            ("257 3 13 AA/A==".into(), "this is a DNSKEY"),
        ] {
            assert!(text.parse::<TrustAnchor>().unwrap_err().contains(error), "{text}");
        }
    }
}
