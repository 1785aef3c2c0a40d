//! The DNSSEC part of `check`: zones that are signed, and zones that the daemon is to sign.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use answer::AccessList;
use config::{Config, Dnssec, ZoneSettings};
use dnssec::{Denial, Dnskey, KeyFolder, Signer, Time, Verifier};
use load::Content;
use serde::Serialize;
use wire::{Name, Rtype, Serial};
use zone::{Finding, Findings, Place, ZoneRead};

use crate::report::count;

pub(crate) struct Audit<'a> {
    config: Option<&'a Config>,
    verify: bool,
    now: Time,
    folders: Mutex<HashMap<PathBuf, Arc<KeyFolder>>>,
}

#[derive(Serialize)]
pub(crate) struct Verification {
    valid: bool,
    good_signatures: u64,
    earliest_expiry: Option<Time>,
    denial: Option<Denial>,
    zonemd_matches: bool,
    unchecked: Vec<String>,
}

impl<'a> Audit<'a> {
    pub(crate) fn new(config: Option<&'a Config>, verify: bool, now: Serial) -> Self {
        Self { config, verify, now: Time(now.0.into()), folders: Mutex::default() }
    }

    pub(crate) fn examine(
        &self,
        zone: &Content,
        settings: Option<&ZoneSettings>,
    ) -> (Findings, Option<Verification>) {
        if let Some((config, settings)) = self.config.zip(settings)
            && let Some(table) = &settings.dnssec
        {
            let mut findings = self.examine_keys(zone.apex(), config, table);
            table.policy().check_ttls(zone).into_iter().for_each(|warning| findings.push(warning));
            if table.denial == Denial::Compact && settings.allow_transfer != AccessList::default() {
                let message =
                    format!("`{}` has compact denial, so its transfers are refused", zone.apex());
                let advice = "its denials are signed for each query, and a copy could not prove that a name is missing; \
    give each server the zone and its keys, or choose nsec3";
                findings.push(Finding::warning(Place::NOWHERE, message, advice));
            }
            return (findings, None);
        }
        // A config may well mix signed zones with others. A source that is named must be signed.
        let has_proofs = || {
            let is_proof = |rtype| matches!(rtype, Rtype::RRSIG | Rtype::DNSKEY | Rtype::ZONEMD);
            zone.node(zone.apex())
                .is_some_and(|apex| apex.view().rrsets().any(|set| is_proof(set.rtype())))
        };
        if !settings.map_or(self.verify, |zone| zone.verify || (self.verify && has_proofs())) {
            return (Findings::default(), None);
        }
        let place = |owner: &Name, key| match zone {
            Content::Parsed(zone) => zone.place(owner, key, None),
            Content::Compiled(_) => Place::NOWHERE,
        };
        let overruled = if let Content::Parsed(zone) = zone { zone.overruled() } else { &[] };
        let verdict =
            Verifier { place: &place, overruled, ..Verifier::at(self.now) }.verify_zone(zone);
        let verification = Verification {
            valid: !verdict.findings.has_errors(),
            good_signatures: verdict.signatures,
            earliest_expiry: verdict.earliest_expiry,
            denial: verdict.denial,
            zonemd_matches: verdict.zonemd,
            unchecked: verdict.unchecked.into_iter().collect(),
        };
        (verdict.findings, Some(verification))
    }

    /// These are warnings: whoever checks may lack the daemon's right to read its keys.
    fn examine_keys(&self, apex: &Name, config: &Config, table: &Dnssec) -> Findings {
        let path = config.key_dir(table);
        let mut folders = self.folders.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = folders.entry(path.clone()).or_insert(Arc::new(KeyFolder::new(&path))).clone();
        drop(folders);
        let token = table.hsm.as_ref().map(|name| Arc::new(config.hsms[name].token()));

        let mut findings = Findings::default();
        let mut warn = |message: String, advice| {
            findings.push(Finding::warning(Place::NOWHERE, message, advice))
        };
        let mut algorithms = vec![table.algorithm];
        match folder.load(apex, token.as_ref()) {
            Ok(keys) if keys.is_empty() && table.generate => {}
            Ok(keys) if keys.is_empty() => warn(
                format!("{} has no key of `{apex}`, so it cannot be signed", path.display()),
                "run `zonecast key generate`, or set generate = true",
            ),
            keys => {
                match keys.and_then(|keys| Signer::new(apex, &keys, table.policy(), self.now)) {
                    Ok(signer) => algorithms = signer.data_keys().map(Dnskey::algorithm).collect(),
                    Err(error) => warn(format!("`{apex}` cannot be signed: {error}"), ""),
                }
            }
        }
        if table.denial == Denial::Compact && algorithms.iter().any(|algorithm| algorithm.is_rsa())
        {
            warn(
                format!(
                    "`{apex}` has compact denial with RSA: each miss costs a signature of a millisecond or so, dozens of times one of P-256"
                ),
                "a flood of random names then soon uses up the signing budget; compare with `zonecast algorithms`, and prefer ecdsap256sha256",
            );
        }
        findings
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.valid { "verified: " } else { "not verified: " })?;
        match self.denial {
            Some(denial) => {
                write!(f, "{}, {denial}", count(self.good_signatures, "good signature"))?
            }
            None => f.write_str("no signatures")?,
        }
        if self.zonemd_matches {
            f.write_str(", ZONEMD matches")?;
        }
        self.earliest_expiry.map_or(Ok(()), |time| write!(f, ", first expiry {time}"))
    }
}
