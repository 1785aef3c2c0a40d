//! The Ed448 examples of RFC 8080 §6.2.

use std::fs;

use data_encoding::{BASE64, HEXLOWER};
use wire::{Rrsig, Rtype, Serial};
use zone::NodeBuf;
use zonecast_dnssec::KeyFolder;

use crate::*;

const INCEPTION: u32 = 1_438_207_200;
const EXPIRATION: u32 = 1_440_021_600;

/// Key tag, private key, public key, DS digest and signature. The signatures are those of erratum
/// 4935, since the RFC's own count three labels in `example.com`.
const EXAMPLES: [(u16, [&str; 4]); 2] = [
    (
        9713,
        [
            "xZ+5Cgm463xugtkY5B0Jx6erFTXp13rYegst0qRtNsOYnaVpMx0Z/c5EiA9x8wWbDDct/U3FhYWA",
            "3kgROaDjrh0H2iuixWBrc8g2EpBBLCdGzHmn+G2MpTPhpj/OiBVHHSfPodx1FYYUcJKm1MDpJtIA",
            "6ccf18d5bc5d7fc2fceb1d59d17321402f2aa8d368048db93dd811f5cb2b19c7",
            "3cPAHkmlnxcDHMyg7vFC34l0blBhuG1qpwLmjInI8w1CMB29FkEAIJUA0amxWndkmnBZ6SKiwZSA\
             xGILn/NBtOXft0+Gj7FSvOKxE/07+4RQvE581N3Aj/JtIyaiYVdnYtyMWbSNyGEY2213WKsJlwEA",
        ],
    ),
    (
        38353,
        [
            "WEykD3ht3MHkU8iH4uVOLz8JLwtRBSqiBoM6fF72+Mrp/u5gjxuB1DV6NnPO2BlZdz4hdSTkOdOA",
            "kkreGWoccSDmUBGAe7+zsbG6ZAFQp+syPmYUurBRQc3tDjeMCJcVMRDmgcNLp5HlHAMy12VoISsA",
            "645ff078b3568f5852b70cb60e8e696cc77b75bfaaffc118cf79cbda1ba28af4",
            "E1/oLjSGIbmLny/4fcgM1z4oL6aqo+izT3urCyHyvEp4Sp8Syg1eI+lJ57CSnZqjJP41O/9l4m0A\
             sQ4f7qI1gVnML8vWWiyW2KXhT9kuAICUSxv5OWbf81Rq7Yu60npabODB0QFPb/rkW3kUZmQ0YQUA",
        ],
    ),
];

fn load(tag: u16, private: &str, public: &str) -> Key {
    let scratch = tempfile::tempdir().unwrap();
    let file = |ending| scratch.path().join(format!("Kexample.com.+016+{tag:05}.{ending}"));
    fs::write(file("key"), format!("example.com. 3600 IN DNSKEY 257 3 16 {public}\n")).unwrap();
    let head = "Private-key-format: v1.2\nAlgorithm: 16 (ED448)";
    fs::write(file("private"), format!("{head}\nPrivateKey: {private}\n")).unwrap();
    KeyFolder::new(scratch.path()).load(&name("example.com"), None).unwrap().remove(0)
}

#[test]
fn the_examples_of_rfc_8080_load_and_verify() {
    let apex = name("example.com");
    let mx = zonefile::records("example.com", "@ 3600 MX 10 mail");
    let node = NodeBuf::from_records(&apex, mx.iter().map(Record::view));
    let set = node.view().rrset(Rtype::MX).unwrap();
    for (key_tag, [private, public, digest, signature]) in EXAMPLES {
        let key = load(key_tag, private, public);
        assert_eq!((key.problem(), key.dnskey.tag()), (None, key_tag));
        assert_eq!(HEXLOWER.encode(&key.dnskey.ds(&apex)[4..]), digest);
        let rrsig = Rrsig {
            covered: Rtype::MX,
            algorithm: 16,
            labels: 2,
            original_ttl: 3600,
            expiration: Serial(EXPIRATION),
            inception: Serial(INCEPTION),
            key_tag,
            signer: &apex,
            signature: &BASE64.decode(signature.as_bytes()).unwrap(),
        };
        assert!(key.dnskey.made(&rrsig, &apex, set));
        assert!(!key.dnskey.made(&Rrsig { labels: 3, ..rrsig }, &apex, set));
    }
}

#[test]
fn a_private_key_must_fit_its_public_key() {
    let [(tag, [_, public, ..]), (_, [other, ..])] = EXAMPLES;
    for private in [other, "AAAA", &other.repeat(2)] {
        let key = load(tag, private, public);
        assert!(key.problem().unwrap().contains("does not fit the public key"));
    }
}
