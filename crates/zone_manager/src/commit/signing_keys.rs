//! Finds the keys for a commit. They are read afresh each time, so a lost key is noticed at once.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use config::{Config, Dnssec};
use dnssec::{
    Denial, Dnskey, INCEPTION_OFFSET, Key, KeyHistory, KeyIds, NewKey, Nsec3Chain, PreviousSigner,
    Role, Signer, Survey, Time,
};
use kasp::{Earlier, KeyStates};
use rayon::ThreadPool;
use wire::ZoneName;
use wire::{Name, Rrsig, Rtype, Serial};
use zone::ZoneRead;

use crate::clock::{EARLIEST_TIME, MAX_SPAN, SignerTime};
use crate::commit::LockedZone;
use crate::commit::offline_ksk::Bundles;
use crate::commit::plan::has_signed_soa;
use crate::error::ZoneError;
use crate::keystore::KeyLocation;
use crate::manager::ZoneManager;
use crate::metadata::Signing;
use crate::proposal::{Cause, KeyOrder, Revision, SigningOrder};
use crate::registry::dependencies::TokenGroup;
use crate::zone_config::ZoneConfig;

/// A zone's keys, and the steps that they take with one commit.
pub(super) struct ZoneKeys {
    pub(super) folder: PathBuf,
    /// Also the new keys, and those that are still published though their files are gone.
    pub(super) files: Vec<Key>,
    pub(super) without_files: KeyIds,
    pub(super) new: Vec<NewKey>,
    pub(super) bundles: Bundles,
    /// Whether the next bundle is entered though the gate objects.
    pub(super) is_bundle_expiring: bool,
    pub(super) states: KeyStates,
    pub(super) history: KeyHistory,
    pub(super) clock: SignerTime,
    /// Whether the states do not come from the served version, so that all of it must be surveyed.
    pub(super) is_adopted: bool,
    /// Whether the gate is not asked.
    pub(super) is_forced: bool,
    pub(super) takes_steps: bool,
    /// Whether the stored steps are in the key log, and go once that is synced.
    pub(super) forgets_steps: bool,
    pub(super) generation_error: Option<String>,
    /// A serial that secondaries have, which the next version must exceed.
    pub(super) serial_to_exceed: Option<Serial>,
    /// Present only for the first version that we sign.
    pub(super) previous_signer: Option<PreviousSigner>,
    pub(super) inherited_nsec3: Option<Box<Nsec3Chain>>,
    /// Absent if the zone goes unsigned.
    pub(super) signing: Option<SigningKeys>,
}

/// What one commit signs with.
pub(crate) struct SigningKeys {
    pub(crate) signer: Arc<Signer>,
    pub(super) now: Time,
    /// Whether the keys were made for this commit, so that nothing has been served with them.
    pub(super) are_new: bool,
    /// Whether it is known which serial the previous signer served last.
    pub(super) knows_last_serial: bool,
    /// Whether some served signatures are by keys that no longer sign.
    pub(super) replaces_signatures: bool,
    pub(super) is_emergency: bool,
    token_threads: Option<Arc<ThreadPool>>,
}

impl SigningKeys {
    pub(super) fn run<T: Send>(&self, work: impl FnOnce(&Signer) -> T + Send) -> T {
        match &self.token_threads {
            Some(threads) => threads.install(|| work(&self.signer)),
            None => work(&self.signer),
        }
    }
}

impl ZoneManager {
    /// What signs the served version, if we do.
    pub(crate) fn signing_keys(
        &self,
        zone: &LockedZone<'_>,
    ) -> Result<Option<SigningKeys>, ZoneError> {
        let keys = self.zone_keys(zone, &Revision::Changes(Vec::new()), &Cause::Signer)?;
        Ok(keys.and_then(|keys| keys.signing))
    }

    /// The keys for a revision, or none if the result is not for us to sign.
    pub(super) fn zone_keys(
        &self,
        zone: &LockedZone<'_>,
        revision: &Revision,
        cause: &Cause,
    ) -> Result<Option<ZoneKeys>, ZoneError> {
        let (order, content) = match revision {
            Revision::Signing(order) => (Some(*order), None),
            Revision::Whole { content, .. } => (None, Some::<&dyn ZoneRead>(&**content)),
            Revision::Changes(_) | Revision::Derived(_) => (None, None),
        };
        let brings_signatures = cause.is_source() && content.is_some_and(has_signed_soa);
        let is_resign = matches!(order, Some(SigningOrder::Resign { .. }));
        let has_version = zone.stored.version.is_some();
        let keys = match (&zone.settings()?.dnssec, &zone.stored.metadata.signing) {
            _ if order == Some(SigningOrder::Unsign) => return Ok(None),
            (None, _) if is_resign => {
                let advice = "add one, and run `zonecast ctl reconfig`";
                return Err(ZoneError::refused("the zone has no dnssec table", advice));
            }
            (None, Signing::On(_)) if !brings_signatures => Err(ZoneError::refused(
                "the zone is signed, but has lost its dnssec table, so it can neither change nor be re-signed",
                "restore the table, or have the parent's DS removed and run `zonecast ctl unsign --force`",
            )),
            (None, _) => return Ok(None),
            (_, Signing::Withdrawn) if !is_resign => return Ok(None),
            (Some(table), Signing::Off | Signing::Withdrawn)
                if table.rules.is_insecure() && has_version =>
            {
                let refusal = ZoneError::refused(
                    r#"the zone's policy has keys = "none""#,
                    "give it another policy",
                );
                return if is_resign { Err(refusal) } else { Ok(None) };
            }
            (Some(table), _) => self.read_keys(zone, table, revision, content, order, cause)?,
        };
        let keys = keys.inspect_err(|error| self.record_signing_failure(zone.apex(), error))?;
        let tokens =
            zone.settings()?.dnssec.as_ref().and_then(|it| TokenGroup::of(it, &keys.files));
        if let Some(signing) = &keys.signing {
            self.record_signer(zone.apex(), &signing.signer, tokens);
        }
        Ok(Some(keys).filter(|keys| keys.signing.is_some() || has_version))
    }

    /// The outer error is that of a bad order or source, which says nothing about the zone's signing.
    fn read_keys(
        &self,
        zone: &LockedZone<'_>,
        table: &Dnssec,
        revision: &Revision,
        content: Option<&dyn ZoneRead>,
        order: Option<SigningOrder>,
        cause: &Cause,
    ) -> Result<Result<ZoneKeys, ZoneError>, ZoneError> {
        let mut keys = match self.load_keys(zone, table, content, order, cause) {
            Err(error) => return Ok(Err(error)),
            Ok(keys) => keys,
        };
        order.map_or(Ok(()), |order| self.follow_order(zone, table, order, &mut keys))?;
        if keys.states.follows_bundles(&table.rules) {
            if let Err(error) = keys.require_bundle(table) {
                return Ok(Err(error));
            }
        } else if !table.rules.is_insecure() {
            keys.check_source(zone.apex(), revision)?;
        }
        Ok(self.choose_signer(zone, table, content, &mut keys).map(|()| keys))
    }

    fn load_keys(
        &self,
        zone: &LockedZone<'_>,
        table: &Dnssec,
        content: Option<&dyn ZoneRead>,
        order: Option<SigningOrder>,
        cause: &Cause,
    ) -> Result<ZoneKeys, ZoneError> {
        let (apex, config, clock) = (zone.apex(), self.config(), self.signer_time());
        let (folder, metadata) = (config.key_dir(table), &zone.stored.metadata);
        let mut files =
            self.environment.keys.load(&location_of_keys(apex, &folder, &config, table))?;
        let served = zone.stored.version.as_ref().map(|it| it as &dyn ZoneRead);
        let is_signed = served.is_some_and(has_signed_soa);
        let is_forced = order == Some(SigningOrder::Resign { is_forced: true });
        let is_emergency = matches!(
            order,
            Some(SigningOrder::Keys(KeyOrder::Rollover { is_emergency: true, .. }))
        );
        let has_signed = is_signed || metadata.signing.renewal().is_some();
        if files.is_empty() && has_signed && !is_forced && !(is_emergency && is_signed) {
            return Err(lost(&folder, "the keys that have signed the zone"));
        }
        let stored = metadata.provenance.key_states.as_deref();
        // What another signer has served since makes our record of the caches worthless.
        let usable = stored.filter(|_| metadata.signing.renewal().is_some() || !is_signed);
        let history = metadata.provenance.keys.clone();
        let takes_over = usable.is_none() && metadata.signing.renewal().is_none();
        let at = location(apex, &folder, &config, None);
        let previous = takes_over.then(|| self.previous_signer(&at, cause, !files.is_empty()));
        let previous = previous.transpose()?.flatten();
        let is_latest =
            |zone: &dyn ZoneRead| previous.as_ref().is_none_or(|it| it.serial <= zone.serial());
        let survey = match (usable, served, content) {
            (None, Some(signed), _) | (None, None, Some(signed))
                if has_signed_soa(signed) && is_latest(signed) =>
            {
                Some(Survey::of_zone(signed))
            }
            _ => None,
        };
        let mut without_files = KeyIds::new();
        let served_keys = served.and_then(|it| it.node(apex)).map(|it| Dnskey::all_at(it.view()));
        for dnskey in served_keys.into_iter().flatten().filter(|_| is_signed) {
            let id = dnskey.id();
            let is_ours = || match (usable, &survey) {
                (Some(states), _) => states.duties().published.contains(&id),
                (None, Some(it)) => {
                    it.key_set.signers.contains(&id)
                        || it.soa_signers.contains(&id)
                        || history.has_key(apex, &dnskey)
                }
                (None, None) => false,
            };
            if files.iter().all(|key| key.dnskey != dnskey) && is_ours() {
                without_files.insert(id);
                files.push(Key::without_files(dnskey));
            }
        }
        let bundles = self.bundles(apex, table, served, clock.now);
        for key in bundles.other_ksks(&files, clock.now) {
            without_files.insert(key.dnskey.id());
            files.push(key);
        }
        let ttl = || self.longest_served_ttl(zone, content);
        let is_ours = |survey: &&Survey| {
            files.iter().any(|key| survey.soa_signers.contains(&key.dnskey.id()))
        };
        let mut states = match usable {
            Some(states) => states.clone(),
            None => {
                let earlier = match survey.as_ref().filter(is_ours) {
                    Some(survey) => Earlier::Signed(survey),
                    None if served.is_some() && previous.is_none() => Earlier::Unsigned,
                    None => Earlier::Unknown,
                };
                let theirs = previous.as_ref().map_or((0, 0), |it| (it.dnskey_ttl, it.longest_ttl));
                let (dnskey_ttl, ttl) = (table.rules.dnskey_ttl.max(theirs.0), ttl().max(theirs.1));
                let mut states = KeyStates::adopt(&files, earlier, dnskey_ttl, ttl, clock.now);
                stored.inspect(|stored| states.continue_log_of(stored));
                states
            }
        };
        if usable.is_some() && served.is_some() && !is_signed {
            states.forget_duties(ttl());
        }
        let are_logged = self.activity(apex, |it| Some(it.signing.as_ref()?.are_steps_logged));
        let forgets_steps =
            usable.is_some_and(|it| !it.unlogged_steps().is_empty()) && are_logged == Some(true);
        if forgets_steps {
            states.forget_logged_steps();
        }
        let inherited_nsec3 = metadata.provenance.inherited_nsec3.clone();
        let mut keys = ZoneKeys {
            is_adopted: usable.is_none() || !is_signed,
            takes_steps: !is_signed,
            is_forced,
            forgets_steps,
            folder,
            files,
            without_files,
            new: Vec::new(),
            bundles,
            is_bundle_expiring: false,
            states,
            history,
            clock,
            generation_error: None,
            serial_to_exceed: None,
            previous_signer: previous,
            inherited_nsec3: inherited_nsec3.filter(|_| !table.is_denial_given),
            signing: None,
        };
        if takes_over {
            keys.take_over(zone, table, content);
        }
        Ok(keys)
    }

    fn choose_signer(
        &self,
        zone: &LockedZone<'_>,
        table: &Dnssec,
        content: Option<&dyn ZoneRead>,
        keys: &mut ZoneKeys,
    ) -> Result<(), ZoneError> {
        let (apex, before, are_new) =
            (zone.apex(), keys.states.duties().clone(), keys.files.is_empty());
        if are_new && table.rules.is_insecure() {
            return Ok(());
        }
        let previous = keys.previous_signer.as_ref().filter(|it| it.is_recent(keys.clock.now));
        let knows_last_serial = previous.is_some_and(|it| it.serial.is_some());
        if are_new && (!table.generate || knows_last_serial || content.is_some_and(has_signed_soa))
        {
            let advice = match table.generate {
                true if knows_last_serial => {
                    "a signed zone lies beside its file, so none is generated: run `zonecast key import`, or `zonecast key generate`"
                }
                true => {
                    "its source is signed, so none is generated: copy its keys here, or run `zonecast key generate`"
                }
                false => {
                    "run `zonecast key import` or `zonecast key generate`, or set generate = true"
                }
            };
            let what = format!("cannot sign: {} has no key of the zone", keys.folder.display());
            return Err(ZoneError::refused(what, advice));
        }
        if keys.takes_steps {
            self.take_steps(zone, table, keys)?;
        }
        let (duties, now) = (keys.states.duties(), keys.clock.now);
        let file = |id| keys.files.iter().find(|key| key.dnskey.id() == id);
        let is_lost = |&id: &_| keys.without_files.contains(&id) || file(id).is_none();
        // A ZSK may go once a successor signs. Only the parent can tell that a KSK may.
        let has_stand_in =
            duties.data_signers.iter().any(|&id| file(id).is_some_and(|it| it.role == Role::Ksk));
        let needed = before.data_signers.iter().filter(|_| has_stand_in).chain(&before.key_signers);
        let is_offline = keys.states.follows_bundles(&table.rules);
        let mut needed = (needed.copied().chain(duties.signers()))
            .filter(|id| !is_offline || duties.data_signers.contains(id));
        if let Some(id) = needed.find(is_lost) {
            return Err(lost(&keys.folder, &format!("key {id}, which has signed the zone")));
        }
        if duties.published.is_empty() {
            return match keys.generation_error.take() {
                Some(error) => Err(ZoneError::refused(error, "")),
                None if table.rules.is_insecure() || keys.states.is_going_insecure() => Ok(()),
                None => Err(dnssec::Error::NoActiveKey { zone: apex.name().into(), now }.into()),
            };
        }
        for key in keys.files.iter().filter(|key| duties.published.contains(&key.dnskey.id())) {
            if keys.is_adopted || !before.published.contains(&key.dnskey.id()) {
                keys.history.record(apex, &key.dnskey);
            }
        }
        let policy = span_future_signatures(zone, keys.clock)?.widen(table.policy());
        let policy = keys.inherited_nsec3.iter().fold(policy, |it, chain| chain.applied_to(it));
        let mut signer =
            Signer::with_duties(apex, &keys.files, duties, keys.history.clone(), policy, now)?;
        if is_offline {
            let held = keys.states.held_bundle(&keys.bundles.all, &table.rules, now);
            let held = held.ok_or_else(|| keys.bundles.absence(now))?;
            signer.serve_bundle(held, held.keys.cds == duties.ds);
        }
        if table.rules.policy.is_some() || before.ds.is_some_and(|keys| keys.is_empty()) {
            signer.withdraw_removal();
        }
        let config = self.config();
        let hsm = signer.data_token().map(|token| token.name());
        let at = KeyLocation { hsm, ..location(apex, &keys.folder, &config, None) };
        keys.signing = Some(SigningKeys {
            token_threads: self.environment.keys.token_threads(&at)?,
            signer: Arc::new(signer),
            now,
            are_new,
            knows_last_serial,
            replaces_signatures: !keys.is_adopted && keys.states.rrsets_to_sign_anew() > 0,
            is_emergency: keys.states.replaces_compromised_signatures(),
        });
        Ok(())
    }

    /// Reads the keys, which may lie in a token that the zone's settings do not name.
    pub(crate) fn find_token_group(&self, apex: &Name, zone: &ZoneConfig) -> Option<TokenGroup> {
        let table = zone.settings.dnssec.as_ref()?;
        let config = Some(self.config()).filter(|config| !config.hsms.is_empty())?;
        let folder = config.key_dir(table);
        let keys = self.environment.keys.load(&location_of_keys(apex, &folder, &config, table));
        TokenGroup::of(table, &keys.unwrap_or_default())
    }

    /// Takes account of the zone's keys as they were just read.
    fn record_signer(&self, apex: &ZoneName, signer: &Arc<Signer>, tokens: Option<TokenGroup>) {
        self.registry.write().update(apex, |zone| {
            let state = zone.signing.get_or_insert_default();
            state.tokens = tokens;
            // Workers cache by signer, so one that does the same stays.
            let is_same = state.online.as_ref().and_then(|it| it.0.as_ref()).is_some_and(|old| {
                old.policy() == signer.policy() && old.data_keys().eq(signer.data_keys())
            });
            let is_compact = signer.policy().denial == Denial::Compact;
            state.next_online = (is_compact && !is_same).then(|| signer.clone());
        });
    }
}

pub(crate) fn location<'a>(
    zone: &'a Name,
    folder: &'a Path,
    config: &'a Config,
    hsm: Option<&'a String>,
) -> KeyLocation<'a> {
    KeyLocation { zone, folder, hsms: &config.hsms, hsm: hsm.map(String::as_str), ksk_hsm: None }
}

/// Where the keys that a zone has are read from.
pub(crate) fn location_of_keys<'a>(
    zone: &'a Name,
    folder: &'a Path,
    config: &'a Config,
    table: &'a Dnssec,
) -> KeyLocation<'a> {
    let ksk_hsm = table.ksk_hsm.as_deref();
    KeyLocation { ksk_hsm, ..location(zone, folder, config, table.hsm.as_ref()) }
}

/// When the served version's SOA was signed, if that lies in the future.
pub(crate) fn future_signing_time(version: &dyn ZoneRead, now: Time) -> Option<Time> {
    let apex = version.node(version.apex())?;
    let signatures = apex.view().signatures(Rtype::SOA)?.rdatas().filter_map(Rrsig::parse);
    let inception = signatures.map(|rrsig| now.resolve(rrsig.inception)).max()?;
    (inception > now).then_some(inception + INCEPTION_OFFSET)
}

/// Signatures from the future are replaced. The clock that made them may have been the right one,
/// so their replacements must be good by both.
fn span_future_signatures(
    zone: &LockedZone<'_>,
    clock: SignerTime,
) -> Result<SignerTime, ZoneError> {
    let now = clock.now;
    match zone.stored.version.as_ref().and_then(|version| future_signing_time(version, now)) {
        None => Ok(clock),
        Some(then) if now < EARLIEST_TIME => Err(ZoneError::refused(
            format!("cannot sign: the clock shows {now}, and the zone was signed at {then}"),
            "set the clock",
        )),
        Some(then) => {
            let span = u32::try_from(then.0 - now.0).ok().filter(|&span| span <= MAX_SPAN);
            Ok(SignerTime { span: clock.span.max(span.unwrap_or(0)), ..clock })
        }
    }
}

fn lost(folder: &Path, what: &str) -> ZoneError {
    let advice = "restore the files; `zonecast ctl resign --force` goes on without them, \
        which breaks validation until the parent's DS names a present key";
    ZoneError::refused(format!("cannot sign: {} lacks {what}", folder.display()), advice)
}
