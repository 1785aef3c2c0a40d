//! Why a reply holds each of its records.

use std::fmt;

use wire::NameBuf;

#[derive(Clone, Debug, Default)]
pub struct Explanation {
    /// The zone that answered.
    pub zone: Option<NameBuf>,
    /// One for each record from that zone, in the order of the message.
    pub records: Vec<Provenance>,
}

#[derive(Clone, Debug)]
pub struct Provenance {
    /// The name in the zone that the record came from: the wildcard, for one that it stands for.
    pub node: NameBuf,
    pub rule: Rule,
}

macro_rules! rules {
    ($($variant:ident $name:literal $text:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Rule {
            $($variant,)*
        }

        impl Rule {
            /// A short name for scripts.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl fmt::Display for Rule {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $text,)*
                })
            }
        }
    };
}

rules! {
    Match "match" "the name and the type match (RFC 1034 §4.3.2)",
    Wildcard "wildcard" "the wildcard stands for the missing name (RFC 4592 §3.3.1)",
    Cname "cname" "the name is an alias (RFC 1034 §4.3.2)",
    Dname "dname" "a DNAME redirects the names below it (RFC 6672 §3.2)",
    SynthesizedCname "synthesized-cname" "the CNAME is made from the DNAME (RFC 6672 §3.1)",
    Referral "referral" "the name is at or below a delegation (RFC 1034 §4.3.2)",
    Ds "ds" "the delegation is signed (RFC 4035 §3.1.4)",
    Glue "glue" "the address of a name server (RFC 9471)",
    TargetAddress "target-address" "the address of a name that the answer points at (RFC 1034 §4.3.2)",
    NoData "no-data" "the name has no records of the type (RFC 2308 §2.2)",
    NoName "no-name" "the name does not exist (RFC 2308 §2.1)",
    ProofOfTypes "proof-of-types" "proves which types the name has",
    ProofOfEncloser "proof-of-encloser" "proves the closest encloser (RFC 5155 §7.2.1)",
    ProofOfAbsence "proof-of-absence" "covers the name, which has no signed records",
    ProofOfWildcard "proof-of-wildcard" "proves what the wildcard has, or that there is none",
    CompactDenial "compact-denial" "made and signed for this question (RFC 9824 §3)",
}
