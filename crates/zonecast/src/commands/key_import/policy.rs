//! The policy under which imported keys stay, and how a config's policy differs from it.

use config::ZoneSettings;
use diagnostic::Diagnostic;
use dnssec::{Denial, Key, Nsec3Chain, PreviousSigner, Role, State, Time};
use import::signer::SignerState;
use kasp::Scheme;
use toml_edit::Value;
use wire::Name;

const ADVICE: &str = "if that is not meant, use the policy that is printed here";

pub(super) struct MatchingPolicy<'a> {
    /// The keys that stay once the rollovers under way have ended. For a CSK, there is no `zsk`.
    ksk: &'a Key,
    zsk: Option<&'a Key>,
    state: &'a SignerState,
    previous: &'a PreviousSigner,
    is_denial_known: bool,
    is_offline: bool,
}

impl<'a> MatchingPolicy<'a> {
    /// There must be a key.
    pub(super) fn of(
        keys: &'a [Key],
        state: &'a SignerState,
        previous: &'a PreviousSigner,
        is_denial_known: bool,
        is_offline: bool,
        now: Time,
    ) -> Self {
        let rank = |key: &&Key| {
            let has_begun = matches!(key.timing.state(now), State::Published | State::Active);
            let stays = !key.state_file.is_some_and(|it| it.is_superseded) && !key.is_revoked();
            (stays && has_begun, key.timing.created)
        };
        let ksk = keys.iter().filter(|key| key.role != Role::Zsk).max_by_key(rank);
        let ksk = ksk.or(keys.iter().max_by_key(rank)).expect("a source without keys is refused");
        let is_partner = |key: &&Key| {
            (ksk.role == Role::Ksk || is_offline)
                && key.role == Role::Zsk
                && key.dnskey.algorithm() == ksk.dnskey.algorithm()
        };
        let zsk = keys.iter().filter(is_partner).max_by_key(rank);
        Self { ksk, zsk, state, previous, is_denial_known, is_offline }
    }

    pub(super) fn to_toml(&self) -> String {
        let mut text = String::from("[policy.imported]\n");
        let mut add = |key: &str, value: Value, remark: &str| {
            text += &format!("{key} = {value}{remark}\n");
        };
        let algorithm = self.ksk.dnskey.algorithm();
        add("keys", scheme_name(self.scheme()).into(), "");
        add("algorithm", algorithm.to_string().to_lowercase().into(), "");
        if self.is_offline {
            add("offline-ksk", true.into(), "");
        }
        for (role, key) in [("ksk", Some(self.ksk).filter(|_| !self.is_offline)), ("zsk", self.zsk)]
        {
            let Some(key) = key else { continue };
            if algorithm.is_rsa() {
                add(&format!("{role}-bits"), (key.dnskey.bits() as i64).into(), "");
            }
            let lifetime = lifetime(key);
            let remark =
                lifetime.map_or("   # never; the keys do not tell the old setting", |_| "");
            add(&format!("{role}-lifetime"), duration(lifetime.unwrap_or(0)).into(), remark);
        }
        let (hsm, ksk_hsm) = (token(self.zsk.unwrap_or(self.ksk)), token(self.ksk));
        for (key, name) in [("hsm", hsm), ("ksk-hsm", ksk_hsm.filter(|_| ksk_hsm != hsm))] {
            name.into_iter().for_each(|name| add(key, name.into(), ""));
        }
        for (key, time) in [
            ("dnskey-ttl", Some(self.previous.dnskey_ttl).filter(|&ttl| ttl > 0)),
            ("signature-lifetime", self.state.signature_lifetime),
            ("signature-refresh", self.state.signature_refresh),
        ] {
            time.into_iter().for_each(|time| add(key, duration(time).into(), ""));
        }
        match &self.previous.nsec3 {
            Some(chain) => {
                add("denial", if chain.opts_out { "nsec3-opt-out" } else { "nsec3" }.into(), "");
                add("salt", chain.salt_text().into(), "");
                add("iterations", i64::from(chain.iterations).into(), "");
            }
            None if self.is_denial_known => add("denial", "nsec".into(), ""),
            None => {}
        }
        text
    }

    /// What the daemon would change at once, with these settings.
    pub(super) fn differences(
        &self,
        zone: &Name,
        settings: &ZoneSettings,
        now: Time,
    ) -> Vec<Diagnostic> {
        let Some(table) = &settings.dnssec else {
            let what = format!("the config does not sign `{zone}`");
            let advice =
                r#"add the policy that is printed here, and dnssec = { policy = "imported" }"#;
            return vec![Diagnostic::warning(what, advice)];
        };
        let (mut found, ours) = (Vec::new(), table.policy());
        let is_hashed = matches!(ours.denial, Denial::Nsec3 | Denial::Nsec3OptOut);
        let (opts_out, iterations) = (ours.denial == Denial::Nsec3OptOut, ours.iterations);
        let chain = is_hashed.then_some(Nsec3Chain { opts_out, iterations, salt: ours.salt });
        if table.is_denial_given && self.is_denial_known && chain != self.previous.nsec3 {
            let [new, old] = [(&chain, ours.denial), (&self.previous.nsec3, Denial::Nsec)].map(
                |(chain, other)| chain.as_ref().map_or(other.to_string(), |it| it.to_string()),
            );
            found.push(format!("the config's denial is {new}, and will replace {old}"));
        }
        let keys = || [self.ksk].into_iter().chain(self.zsk);
        let Some(policy) = &table.rules.policy else {
            let is_superseded = |key: &Key| key.state_file.is_some_and(|it| it.is_superseded);
            if self.state.keys.iter().any(|it| is_superseded(&it.key)) {
                found.push("a rollover is under way, and the zone has no policy to end it".into());
            }
            return found.into_iter().map(|what| Diagnostic::warning(what, ADVICE)).collect();
        };
        let (name, algorithm) = (&policy.name, self.ksk.dnskey.algorithm());
        if policy.scheme == Scheme::None {
            found.push(format!("policy `{name}` has no keys, so the zone will go insecure"));
        } else if (policy.scheme, policy.algorithm) != (self.scheme(), algorithm) {
            found.push(format!(
                "policy `{name}` asks for {} keys of {}, and these are {} keys of {algorithm}, so \
                 a rollover will start, and the DS will change",
                scheme_name(policy.scheme),
                policy.algorithm,
                scheme_name(self.scheme()),
            ));
        }
        for key in keys() {
            let (tag, is_zsk) = (key.dnskey.tag(), key.role == Role::Zsk);
            let lifetime = if is_zsk { policy.zsk_lifetime } else { policy.ksk_lifetime };
            if lifetime > 0 && key.timing.activate.is_some_and(|since| since + lifetime <= now) {
                found.push(format!(
                    "key {tag} has outlived the {} that policy `{name}` gives it, so a rollover will start",
                    duration(lifetime)
                ));
            }
            if token(key).is_some() && table.hsm_for(key.role).is_none() {
                found.push(format!(
                    "key {tag} is in a token, and policy `{name}` has no `hsm`, so its successor will be a file"
                ));
            }
        }
        found.into_iter().map(|what| Diagnostic::warning(what, ADVICE)).collect()
    }

    fn scheme(&self) -> Scheme {
        if self.zsk.is_some() { Scheme::Split } else { Scheme::Csk }
    }
}

fn scheme_name(scheme: Scheme) -> &'static str {
    match scheme {
        Scheme::Csk => "csk",
        Scheme::Split => "split",
        Scheme::None => "none",
    }
}

fn token(key: &Key) -> Option<&str> {
    key.tokens().first().map(|token| token.name())
}

fn lifetime(key: &Key) -> Option<u32> {
    let by_times = || u32::try_from(key.timing.inactive?.0 - key.timing.activate?.0).ok();
    key.state_file.and_then(|state| state.lifetime).or_else(by_times)
}

fn duration(seconds: u32) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "m"), (1, "s")];
    match units.into_iter().find(|&(unit, _)| seconds > 0 && seconds.is_multiple_of(unit)) {
        Some((unit, letter)) => format!("{}{letter}", seconds / unit),
        None => "0".into(),
    }
}
