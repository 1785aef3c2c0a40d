//! A zone's `dnssec` table, and a `[policy.NAME]`. They have the same keys, and the zone's win.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use data_encoding::HEXLOWER_PERMISSIVE;
use dnssec::{Algorithm, Denial, Policy, Role};
use kasp::{KeyPolicy, Rules, Scheme};
use serde::Deserialize;

use crate::command::Command;
use crate::peer::{NotifyPeer, Peer};
use crate::value::{DurationValue, deserialize_from_text, resolve_paths};

const DAY: u32 = 86_400;
/// What RFC 6781 §3.3 calls reasonable lies between a month and a year.
const DEFAULT_ZSK_LIFETIME: u32 = 90 * DAY;
/// For the servers that are not watched, such as the other nodes of an anycast address.
const DEFAULT_PROPAGATION_DELAY: u32 = 3600;
const DEFAULT_CHECK_INTERVAL: u32 = 60;
/// The sizes at which RSA keys can sign.
const RSA_BITS: [usize; 3] = [2048, 3072, 4096];

/// The table with its policy's values, and the defaults.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dnssec {
    /// [`Config::key_dir`](super::Config::key_dir) fills in the default.
    pub key_dir: Option<PathBuf>,
    /// Whether a zone that has no key gets one.
    pub generate: bool,
    /// The algorithm of generated keys.
    pub algorithm: Algorithm,
    pub ksk_bits: Option<usize>,
    pub zsk_bits: Option<usize>,
    pub hsm: Option<String>,
    pub ksk_hsm: Option<String>,
    pub signature_lifetime: Option<Duration>,
    pub signature_refresh: Option<Duration>,
    pub dnskey_ttl: Option<Duration>,
    pub cds: bool,
    pub denial: Denial,
    pub is_denial_given: bool,
    pub salt: Salt,
    pub iterations: u16,
    pub rules: Rules,
    /// [`ZoneSettings::watched`](crate::ZoneSettings::watched) fills in the default.
    pub watch: Option<Vec<Peer>>,
    pub parent: Vec<Peer>,
    /// In seconds.
    pub check_interval: u32,
    pub ds_command: Option<Command>,
}

macro_rules! dnssec_table {
    ($($key:ident: $type:ty,)*) => {
        #[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
        pub(crate) struct DnssecTable {
            $(pub(crate) $key: Option<$type>,)*
        }

        impl DnssecTable {
            /// Takes from `policy` each value that this table does not give.
            pub(crate) fn inherit(&mut self, policy: &Self) {
                $(self.$key = self.$key.take().or_else(|| policy.$key.clone());)*
            }
        }
    };
}

dnssec_table! {
    policy: String,
    key_dir: PathBuf,
    generate: bool,
    algorithm: AlgorithmValue,
    ksk_bits: usize,
    zsk_bits: usize,
    hsm: String,
    ksk_hsm: String,
    signature_lifetime: DurationValue,
    signature_refresh: DurationValue,
    dnskey_ttl: DurationValue,
    cds: bool,
    denial: Denial,
    salt: Salt,
    iterations: u16,
    keys: Scheme,
    zsk_lifetime: DurationValue,
    ksk_lifetime: DurationValue,
    propagation_delay: DurationValue,
    watch: Vec<NotifyPeer>,
    parent: Vec<NotifyPeer>,
    parent_ds_ttl: DurationValue,
    check_interval: DurationValue,
    ds_command: Command,
    offline_ksk: bool,
}

impl DnssecTable {
    /// The policies that a config has unless it defines them itself.
    pub(crate) fn built_in() -> [(&'static str, Self); 2] {
        [
            ("default", Self::default()),
            ("insecure", Self { keys: Some(Scheme::None), ..Self::default() }),
        ]
    }

    pub(crate) fn resolve_paths(&mut self, folder: &Path) {
        resolve_paths(folder, &mut self.key_dir);
        self.ds_command.iter_mut().for_each(|command| command.resolve_paths(folder));
        let peers = self.watch.iter_mut().chain(&mut self.parent).flatten();
        peers.for_each(|peer| peer.0.resolve_paths(folder));
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.watch.iter().chain(&self.parent).flatten().map(|peer| &peer.0)
    }

    /// Gives the problem, and the key to point at.
    pub(crate) fn check(&self) -> Result<(), (&'static str, String)> {
        let of_policy = [
            ("keys", self.keys.is_some()),
            ("zsk-lifetime", self.zsk_lifetime.is_some()),
            ("ksk-lifetime", self.ksk_lifetime.is_some()),
            ("ds-command", self.ds_command.is_some()),
            ("offline-ksk", self.offline_ksk == Some(true)),
        ];
        if let Some((key, _)) = of_policy.into_iter().find(|it| it.1 && self.policy.is_none()) {
            return Err((key, format!(r#"`{key}` needs a policy; add policy = "default""#)));
        }
        if self.check_interval.is_some_and(|time| time.0.as_secs() == 0) {
            return Err(("check-interval", "check-interval must be a second at least".into()));
        }
        for (key, bits) in [("ksk-bits", self.ksk_bits), ("zsk-bits", self.zsk_bits)] {
            if bits.is_some_and(|bits| !RSA_BITS.contains(&bits)) {
                return Err((
                    key,
                    format!("{key} is the size of an RSA key; give 2048, 3072 or 4096"),
                ));
            }
        }
        let resolved = Dnssec::from(self.clone());
        let has_zsk_lifetime = self.zsk_lifetime.is_some_and(|time| !time.0.is_zero());
        if self.keys == Some(Scheme::Csk) && has_zsk_lifetime && self.ksk_lifetime.is_none() {
            let problem = r#"keys = "csk" has no ZSK, so no key would roll; give the CSK a ksk-lifetime, which may be "0" for ever"#;
            return Err(("zsk-lifetime", problem.into()));
        }
        if let Some(policy) = resolved.rules.policy.as_ref().filter(|it| it.has_offline_ksk) {
            if policy.scheme != Scheme::Split {
                return Err((
                    "offline-ksk",
                    r#"offline-ksk needs split keys; set keys = "split""#.into(),
                ));
            } else if policy.ksk_lifetime > 0 {
                let problem =
                    "an offline KSK rolls by the times in its own files; remove ksk-lifetime";
                return Err(("ksk-lifetime", problem.into()));
            }
        }
        resolved.check().map_err(|problem| ("dnssec", problem))?;
        resolved.rules.check().map_err(|problem| match problem.starts_with("zsk") {
            true => ("zsk-lifetime", problem),
            false => ("ksk-lifetime", problem),
        })
    }
}

impl From<DnssecTable> for Dnssec {
    fn from(table: DnssecTable) -> Self {
        let default = Policy::default();
        let duration = |time: Option<DurationValue>| time.map(|time| time.0);
        let seconds = |time| seconds(duration(time));
        let peers = |peers: Vec<NotifyPeer>| Vec::from_iter(peers.into_iter().map(|peer| peer.0));
        let algorithm = table.algorithm.map_or(Algorithm::P256, |it| it.0);
        let implied = if table.zsk_lifetime.is_some() { Scheme::Split } else { Scheme::Csk };
        let policy = table.policy.map(|name| KeyPolicy {
            name,
            scheme: table.keys.unwrap_or(implied),
            algorithm,
            zsk_lifetime: seconds(table.zsk_lifetime).unwrap_or(DEFAULT_ZSK_LIFETIME),
            ksk_lifetime: seconds(table.ksk_lifetime).unwrap_or(0),
            has_offline_ksk: table.offline_ksk.unwrap_or(false),
        });
        // Times that were set by hand have their own margin.
        let delay = if policy.is_some() { DEFAULT_PROPAGATION_DELAY } else { 0 };
        let parent = table.parent.map(peers).unwrap_or_default();
        Self {
            key_dir: table.key_dir,
            generate: table.generate.unwrap_or(policy.is_some()),
            algorithm,
            ksk_bits: table.ksk_bits,
            zsk_bits: table.zsk_bits,
            hsm: table.hsm,
            ksk_hsm: table.ksk_hsm,
            signature_lifetime: duration(table.signature_lifetime),
            signature_refresh: duration(table.signature_refresh),
            dnskey_ttl: duration(table.dnskey_ttl),
            cds: table.cds.unwrap_or(default.cds),
            denial: table.denial.unwrap_or(default.denial),
            is_denial_given: table.denial.is_some(),
            salt: table.salt.unwrap_or(Salt(default.salt)),
            iterations: table.iterations.unwrap_or(default.iterations),
            rules: Rules {
                policy,
                dnskey_ttl: seconds(table.dnskey_ttl).unwrap_or(default.dnskey_ttl),
                propagation_delay: seconds(table.propagation_delay).unwrap_or(delay),
                parent_ds_ttl: seconds(table.parent_ds_ttl),
                has_parent: !parent.is_empty(),
            },
            watch: table.watch.map(peers),
            parent,
            check_interval: seconds(table.check_interval).unwrap_or(DEFAULT_CHECK_INTERVAL),
            ds_command: table.ds_command,
        }
    }
}

impl Default for Dnssec {
    fn default() -> Self {
        DnssecTable::default().into()
    }
}

impl Dnssec {
    pub fn policy(&self) -> Policy {
        let default = Policy::default();
        let lifetime = seconds(self.signature_lifetime).unwrap_or(default.lifetime);
        Policy {
            denial: self.denial,
            salt: self.salt.0.clone(),
            iterations: self.iterations,
            lifetime,
            refresh: seconds(self.signature_refresh).unwrap_or(lifetime / 2),
            dnskey_ttl: seconds(self.dnskey_ttl).unwrap_or(default.dnskey_ttl),
            cds: self.cds,
        }
    }

    /// The token in which a key of this role is made.
    pub fn hsm_for(&self, role: Role) -> Option<&String> {
        let (hsm, ksk_hsm) = (self.hsm.as_ref(), self.ksk_hsm.as_ref());
        match role {
            Role::Ksk => ksk_hsm.or(hsm),
            // Whoever sets `ksk-hsm` wants no file to hold a key that the DS names.
            Role::Csk => hsm.or(ksk_hsm),
            Role::Zsk => hsm,
        }
    }

    /// The zone's `hsm`, and then its `ksk-hsm`.
    pub fn hsm_names(&self) -> impl Iterator<Item = &str> {
        self.hsm.iter().chain(&self.ksk_hsm).map(String::as_str)
    }

    /// The size at which a key of this role is made, if it is not the default.
    pub fn bits_for(&self, role: Role) -> Option<usize> {
        if role == Role::Zsk { self.zsk_bits } else { self.ksk_bits }
            .filter(|_| self.algorithm.is_rsa())
    }

    pub fn check(&self) -> Result<(), String> {
        let is_hashed = matches!(self.denial, Denial::Nsec3 | Denial::Nsec3OptOut);
        if !is_hashed && (self.iterations > 0 || !self.salt.0.is_empty()) {
            return Err(
                "salt and iterations are NSEC3's; choose the denial nsec3 or nsec3-opt-out".into(),
            );
        }
        let scheme = self.rules.policy.as_ref().map(|policy| policy.scheme);
        let makes_csk = scheme.map_or(self.generate, |it| it == Scheme::Csk);
        let data_role = if makes_csk { Role::Csk } else { Role::Zsk };
        if self.denial == Denial::Compact && self.hsm_for(data_role).is_some() {
            return Err("compact denial signs while a query waits, which is too slow with an HSM; use file keys, or another denial".into());
        }
        self.policy().check()
    }
}

fn seconds(time: Option<Duration>) -> Option<u32> {
    time.map(|time| time.as_secs().min(i32::MAX as u64) as u32)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct AlgorithmValue(Algorithm);

impl FromStr for AlgorithmValue {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Salt(pub Vec<u8>);

impl FromStr for Salt {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = if text == "-" { "" } else { text };
        let salt = HEXLOWER_PERMISSIVE.decode(digits.as_bytes());
        salt.map(Self).map_err(|_| "a salt is pairs of hexadecimal digits, or `-` for none")
    }
}

deserialize_from_text!(AlgorithmValue, Salt);
