//! The signer's config, as the operator changes it.

use std::fmt::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use config::Config;
use fastrand::Rng;

use super::parent::Parent;
use super::{DAY, HOUR};

/// Above the longest outage, lag and wrong clock together, each with a late timer.
const SIGNATURE_REFRESH: u64 = 80 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Keys {
    Csk,
    Split,
    None,
    /// No policy: the key files' times decide.
    Dates,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Policy {
    pub(super) keys: Keys,
    pub(super) algorithm: u8,
    pub(super) denial: &'static str,
    pub(super) zsk_days: u64,
    pub(super) ksk_days: u64,
    dnskey_ttl: u64,
    propagation_delay: u64,
}

impl Policy {
    pub(super) fn first(random: &mut Rng) -> Self {
        let keys = [Keys::Csk, Keys::Split, Keys::Split, Keys::None][random.usize(..4)];
        let mut policy = Self {
            keys,
            algorithm: 15,
            denial: "nsec",
            zsk_days: 0,
            ksk_days: 0,
            dnskey_ttl: HOUR,
            propagation_delay: 0,
        };
        policy.change_times(random);
        policy
    }

    /// Gives what kind of change it is.
    pub(super) fn change(&mut self, random: &mut Rng) -> &'static str {
        match (random.u8(..20), self.keys) {
            (_, Keys::None | Keys::Dates) => {
                self.keys = if random.bool() { Keys::Csk } else { Keys::Split };
                "policy: keys again"
            }
            (0..4, Keys::Csk) => {
                self.keys = Keys::Split;
                "policy: CSK to split keys"
            }
            (0..4, _) => {
                self.keys = Keys::Csk;
                "policy: split keys to CSK"
            }
            (4..9, _) => {
                self.algorithm = 13 + (self.algorithm - 13 + random.u8(1..3)) % 3;
                "policy: another algorithm"
            }
            (9..12, _) => {
                self.denial = if self.denial == "nsec" { "nsec3" } else { "nsec" };
                "policy: another denial"
            }
            (12..14, _) => {
                self.keys = Keys::None;
                "policy: insecure"
            }
            (14, _) => {
                self.keys = Keys::Dates;
                "policy: none, so the key files' times"
            }
            _ => {
                self.change_times(random);
                "policy: other lifetimes and TTL"
            }
        }
    }

    fn change_times(&mut self, random: &mut Rng) {
        self.zsk_days = [0, 90, 180, 365][random.usize(..4)];
        self.ksk_days = [0, 0, 365, 730][random.usize(..4)];
        self.dnskey_ttl = [60, HOUR, 2 * DAY][random.usize(..3)];
        self.propagation_delay = [0, 0, HOUR][random.usize(..3)];
    }

    pub(super) fn config(&self, parent: &Parent, watches: bool) -> Arc<Config> {
        let Self { algorithm, denial, zsk_days, ksk_days, dnskey_ttl, propagation_delay, .. } =
            self;
        let mut text = format!(
            "[server]\nlisten = ['192.0.2.53']\n[[zone]]\nname = 'signed'\nfile = 'zones/%s.zone'\n\
             allow-transfer = [{{ from = '192.0.2.0/24' }}]\n[zone.dnssec]\nkey-dir = '/keys'\ngenerate = true\n\
             algorithm = {algorithm}\ndenial = '{denial}'\ndnskey-ttl = {dnskey_ttl}\n\
             propagation-delay = {propagation_delay}\nsignature-refresh = {SIGNATURE_REFRESH}\n\
             signature-lifetime = {}\n",
            2 * SIGNATURE_REFRESH
        );
        if watches {
            text += "watch = ['192.0.2.0', '192.0.2.1']\n";
        }
        _ = match parent.is_watched {
            true => writeln!(text, "parent = ['192.0.2.2', '192.0.2.3']"),
            false => writeln!(text, "parent-ds-ttl = {}", parent.ds_ttl),
        };
        if self.keys != Keys::Dates {
            let keys = format!("{:?}", self.keys).to_lowercase();
            _ = writeln!(
                text,
                "policy = 'default'\nkeys = '{keys}'\nzsk-lifetime = '{zsk_days}d'\nksk-lifetime = '{ksk_days}d'"
            );
            text += if parent.takes_commands() { "ds-command = ['send-ds']" } else { "" };
        }
        Arc::new(Config::from_text(Path::new("/zonecast.toml"), &text).expect("it is valid"))
    }
}

/// The two secondaries come first, and then the parent's two servers.
pub(super) fn server_at(address: SocketAddr) -> usize {
    match address.ip() {
        IpAddr::V4(address) => address.octets()[3].into(),
        IpAddr::V6(_) => unreachable!("the config has none"),
    }
}
