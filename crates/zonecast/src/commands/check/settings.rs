//! Checks a zone against its settings in the config. An error here is a reason why the daemon would
//! refuse the zone's first version, or an access rule that does not fit the zone.

use std::io;

use answer::AccessList;
use config::{CatalogRole, Config, Dnssec, SecretFiles, SerialPolicy, ZoneSettings};
use dnssec::{
    Algorithm, Denial, Dnskey, Key, MissingSuccessor, ResponseEnd, Signer, SigningSizeModel, Time,
    TrustAnchor, Verifier,
};
use image::ZoneImage;
use load::Content;
use rustix::io::Errno;
use rustix::process::geteuid;
use wire::{Name, RecordRef, Rtype};
use zone::check::KnownZone;
use zone::{Finding, Findings, Node, Place, Tally, Zone, ZoneRead};
use zone_manager::{ensure_zonemd_can_be_added, with_zonemd_placeholder};

use super::aliases::check_aliases;
use super::keys::KeyFinder;
use crate::long_work::build;

/// The data of an SOA record with two root names and five zeros.
const EMPTY_SOA: [u8; 22] = [0; 22];

pub(super) struct SettingsCheck<'a> {
    keys: KeyFinder<'a>,
    now: Time,
    has_resolver: bool,
    secret_files: SecretFiles,
    /// Whether this process is known to have just the daemon's access to files.
    is_daemons_user: bool,
}

impl<'a> SettingsCheck<'a> {
    /// Root becomes the config's `user`, as the daemon does before it reads zones and keys.
    pub(super) fn new(
        config: &'a Config,
        user: Option<sys::User>,
        now: Time,
        secret_files: SecretFiles,
    ) -> io::Result<Self> {
        let keys = KeyFinder::new(config, now);
        if let Some(user) = user.as_ref().filter(|_| geteuid().is_root()) {
            user.assume()?;
        }
        let is_daemons_user = user.is_some_and(|user| user.uid == geteuid().as_raw());
        Ok(Self { keys, now, has_resolver: config.alias.is_some(), secret_files, is_daemons_user })
    }

    /// `was_signed` tells that another signer has served the zone, though its file is unsigned.
    pub(super) fn check(
        &self,
        zone: &Content,
        settings: &ZoneSettings,
        was_signed: bool,
    ) -> Findings {
        let mut findings = Findings::default();
        if settings.catalog.as_ref().is_some_and(|it| it.role == CatalogRole::Consumer)
            && let Err(broken) = zone_manager::check_catalog(zone)
        {
            findings.push(error(broken.message, &broken.advice));
        }
        let rules = settings.allow_update.iter();
        for (_, problem) in rules.flat_map(|rule| rule.faulty_names(Some(zone.apex()))) {
            let (message, advice) = problem.split_once("; ").unwrap_or((&problem, ""));
            findings.push(error(format!("in `allow-update`, {message}"), advice));
        }
        findings.append(check_aliases(zone, settings, self.has_resolver));
        findings.append(check_zonemd(zone, settings, self.now));
        if let Some(table) = &settings.dnssec {
            table.policy().check_ttls(zone).into_iter().for_each(|warning| findings.push(warning));
            let has_keys = self.secret_files == SecretFiles::Read;
            if was_signed
                && has_keys
                && self.keys.has_none(zone.apex(), table)
                && !table.rules.is_insecure()
            {
                let message = format!(
                    "`{}` has no key, and none is generated, since a signed zone lies beside its file",
                    zone.apex()
                );
                findings
                    .push(error(message, "run `zonecast key import`, or `zonecast key generate`"));
                return findings;
            }
            match settings.generates_zonemd() {
                true => self.check_signing(
                    &with_zonemd_placeholder(zone),
                    settings,
                    table,
                    &mut findings,
                ),
                false => self.check_signing(zone, settings, table, &mut findings),
            }
            return findings;
        }
        self.check_anchors(zone, settings, &mut findings);
        // The parser has checked zone text against the limit already.
        if let Content::Compiled(image) = zone {
            check_size(image, settings, &mut findings);
        }
        if has_signed_soa(zone) {
            check_signed_elsewhere(zone.apex(), settings, &mut findings);
        }
        findings
    }

    /// For a zone that has no file to read: a secondary before its first transfer, or a producer.
    pub(super) fn check_without_file(&self, apex: &Name, settings: &ZoneSettings) -> Findings {
        let mut findings = Findings::default();
        let is_producer =
            settings.catalog.as_ref().is_some_and(|c| c.role == CatalogRole::Producer);
        if let Some(table) = &settings.dnssec {
            let soa = RecordRef { owner: apex, rtype: Rtype::SOA, ttl: 0, rdata: &EMPTY_SOA };
            self.check_signing(&Zone::from_records(apex, [soa]), settings, table, &mut findings);
        } else if is_producer
            && settings.verify
            && !(settings.generates_zonemd() && settings.trust_anchors.is_empty())
        {
            let message = format!("the catalog `{apex}` is made unsigned, so it cannot verify");
            findings.push(error(message, "give it a `dnssec` table, or set verify = false"));
        }
        findings
    }

    /// The keys that the zone would be served with, if they can be known here.
    pub(super) fn served_keys(
        &self,
        zone: KnownZone<'_>,
        settings: &ZoneSettings,
    ) -> Option<Vec<Dnskey>> {
        let apex = zone.content.and_then(|it| it.node(zone.apex));
        let in_file = apex.map(|node| Dnskey::all_at(node.view()));
        let Some(table) = &settings.dnssec else {
            return in_file.map(|keys| if zone.is_signed { keys } else { Vec::new() });
        };
        let mut keys = self.keys.public_keys(zone.apex, table)?;
        let is_elsewhere = keys.is_empty() && self.secret_files == SecretFiles::Skip;
        keys.extend(in_file.into_iter().flatten());
        (!is_elsewhere && !table.rules.has_offline_ksk()).then_some(keys)
    }

    fn check_anchors(&self, zone: &dyn ZoneRead, settings: &ZoneSettings, findings: &mut Findings) {
        if let Err(fault) = TrustAnchor::check(&settings.trust_anchors, zone, Some(self.now)) {
            findings.push(fault);
        }
    }

    fn check_signing(
        &self,
        zone: &dyn ZoneRead,
        settings: &ZoneSettings,
        table: &Dnssec,
        findings: &mut Findings,
    ) {
        let apex = zone.apex();
        if table.denial == Denial::Compact && settings.allow_transfer != AccessList::default() {
            findings.push(warning(
                format!("`{apex}` has compact denial, so its transfers are refused"),
                "its denials are signed for each query, and a copy could not prove that a name is \
                 missing; give each server the zone and its keys, or choose nsec3",
            ));
        }
        let Err(cause) = self.sign(zone, settings, table, findings) else { return };
        let cause = format!("{cause:#}");
        // The errors of keys and tokens hold their cause as text alone.
        if !self.is_daemons_user && cause.contains(&io::Error::from(Errno::ACCESS).to_string()) {
            let message = format!("the keys of `{apex}` were not checked: {cause}");
            return findings.push(warning(message, "run the check as the daemon's user"));
        }
        let (cause, advice) = cause.split_once("; ").unwrap_or((&cause, ""));
        findings.push(error(format!("`{apex}` cannot be signed: {cause}"), advice));
    }

    /// Signs in memory the least of the zone that shows whether the daemon would serve it.
    fn sign(
        &self,
        zone: &dyn ZoneRead,
        settings: &ZoneSettings,
        table: &Dnssec,
        findings: &mut Findings,
    ) -> anyhow::Result<()> {
        let apex = zone.apex();
        if table.rules.is_insecure() || self.secret_files == SecretFiles::Skip {
            return Ok(());
        }
        let (node, is_offline) = (zone.node(apex), table.rules.has_offline_ksk());
        let has_signed_keys = node.iter().any(|it| it.view().signatures(Rtype::DNSKEY).is_some());
        let is_signed = !is_offline && (has_signed_soa(zone) || has_signed_keys);
        let keys = self.keys.keys(apex, table, is_signed)?;
        if let Some(missing) =
            MissingSuccessor::among(&keys).filter(|_| table.rules.policy.is_none())
        {
            findings.push(warning(format!("in `{apex}`, {missing}"), ""));
        }
        let signer = if is_offline {
            self.offline_signer(apex, table, &keys, findings)?
        } else {
            dnssec::check_source_signers(node.iter().flat_map(|it| it.view().records()), &keys)?;
            Signer::new(apex, &keys, table.policy(), self.now)?
        };
        let is_compact = table.denial == Denial::Compact;
        let is_quick = |algorithm: &_| matches!(*algorithm, Algorithm::P256 | Algorithm::ED25519);
        let slow = signer.data_keys().map(|key| key.algorithm()).find(|it| !is_quick(it));
        if let Some(algorithm) = slow.filter(|_| is_compact) {
            findings.push(warning(
                format!(
                    "`{apex}` has compact denial with {algorithm}: each miss costs a signature, \
                     which takes over ten times as long as one of P-256"
                ),
                "a flood of random names then soon uses up the signing budget; compare with \
                 `zonecast algorithms`, and prefer ecdsap256sha256",
            ));
        }
        let is_near_limit = |limit| self.estimate_signed_bytes(zone, &keys, table) > limit / 2;
        if settings.verify || settings.max_zone_size.is_some_and(is_near_limit) {
            let signed = ZoneImage::compile_within(
                &signer.sign_zone(zone, None, self.now, build())?.0,
                build(),
            )?;
            check_size(&signed, settings, findings);
            self.check_anchors(&signed, settings, findings);
            if settings.verify {
                let verifier = Verifier { is_compact, build: build(), ..Verifier::at(self.now) };
                findings.append(verifier.verify_zone(&signed).findings);
            }
        } else if let Some(node) = zone.node(apex)
            && (keys.iter().any(|key| !key.tokens().is_empty()) || node.view().has(Rtype::ZONEMD))
        {
            // With usable keys only the token and the ZONEMD can fail, and the apex shows both.
            signer.sign_zone(
                &Zone::from_records(apex, node.view().records()),
                None,
                self.now,
                build(),
            )?;
        }
        Ok(())
    }

    fn offline_signer(
        &self,
        apex: &Name,
        table: &Dnssec,
        keys: &[Key],
        findings: &mut Findings,
    ) -> anyhow::Result<Signer> {
        let (response, policy, now) = (self.keys.response(apex, table)?, table.policy(), self.now);
        let bundle = response.require_current(now)?;
        response.check_zsks(keys, now).map_err(anyhow::Error::msg)?;
        let end = ResponseEnd::of(&response.bundles, &policy, now);
        if let Some(notice) = end.and_then(|it| it.notice(now)) {
            findings.push(warning(format!("in `{apex}`, {notice}"), ""));
        }
        Ok(Signer::with_bundle(apex, keys, bundle, policy, now)?)
    }

    fn estimate_signed_bytes(&self, zone: &dyn ZoneRead, keys: &[Key], table: &Dnssec) -> u64 {
        let mut bytes = 0;
        let estimator = SigningSizeModel::new(keys, table.algorithm, table.policy(), self.now);
        estimator.sign(zone, &mut |node: Node<'_>| bytes += Tally::of(node).bytes);
        bytes
    }
}

pub(super) fn has_signed_soa(zone: &dyn ZoneRead) -> bool {
    zone.node(zone.apex()).is_some_and(|apex| apex.view().signatures(Rtype::SOA).is_some())
}

/// Applies the `zonemd` key to a zone as its file has it.
pub(crate) fn check_zonemd(zone: &dyn ZoneRead, settings: &ZoneSettings, now: Time) -> Findings {
    let mut findings = Findings::default();
    if settings.requires_zonemd() {
        findings = Verifier::at(now).verify_zonemd(zone).findings;
    } else if settings.generates_zonemd()
        && settings.dnssec.is_none()
        && let Err(fault) = ensure_zonemd_can_be_added(zone)
    {
        findings.push(fault);
    }
    findings
}

pub(crate) fn check_size(zone: &ZoneImage, settings: &ZoneSettings, findings: &mut Findings) {
    let (apex, bytes) = (zone.apex(), zone.tally().bytes);
    if let Some(limit) = settings.max_zone_size.filter(|&limit| bytes > limit) {
        let message =
            format!("`{apex}` would take {bytes} bytes, over its max-zone-size of {limit}");
        findings.push(error(message, "raise `max-zone-size`, or make the zone smaller"));
    }
}

/// A new serial would break the SOA's signature, which the daemon has no key to make again.
fn check_signed_elsewhere(apex: &Name, settings: &ZoneSettings, findings: &mut Findings) {
    if settings.serial.is_some_and(|policy| policy != SerialPolicy::File) {
        let message = format!("`{apex}` is signed elsewhere, so its serial cannot be managed here");
        findings.push(error(message, r#"set serial = "file", or sign it here with `dnssec`"#));
    }
    if settings.allow_update.iter().any(|rule| !rule.deny) && !settings.is_secondary() {
        let message = format!("`{apex}` is signed elsewhere, so every update is refused");
        findings.push(warning(message, "remove `allow-update`, or sign it here with `dnssec`"));
    }
}

fn error(message: String, advice: &str) -> Finding {
    Finding::error(Place::NOWHERE, message, advice)
}

fn warning(message: String, advice: &str) -> Finding {
    Finding::warning(Place::NOWHERE, message, advice)
}
