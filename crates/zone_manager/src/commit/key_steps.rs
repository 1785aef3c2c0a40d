//! Gives the key states what has been ordered and seen, and takes the steps that follow.

use config::Dnssec;
use dnssec::{Key, KeyIds, KeySpec, Role, Timing, longest_ttl};
use kasp::{Action, Earlier, KeyStates, Situation};
use zone::ZoneRead;

use crate::commit::LockedZone;
use crate::commit::signing_keys::{ZoneKeys, location};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::proposal::{KeyOrder, SigningOrder};
use crate::registry::keys::Divergence;

impl ZoneKeys {
    /// The keys that have files.
    pub(super) fn in_folder(&self) -> Vec<Key> {
        Vec::from_iter(
            self.files.iter().filter(|key| !self.without_files.contains(&key.dnskey.id())).cloned(),
        )
    }
}

impl ZoneManager {
    pub(super) fn follow_order(
        &self,
        zone: &LockedZone<'_>,
        table: &Dnssec,
        order: SigningOrder,
        keys: &mut ZoneKeys,
    ) -> Result<(), ZoneError> {
        let (settings, now, rules) = (zone.settings()?, keys.clock.now, &table.rules);
        let watch = self
            .activity(zone.apex(), |it| Some(it.signing.as_ref()?.watch.clone()))
            .unwrap_or_default();
        keys.takes_steps |= match (order, keys.clock.problem()) {
            (SigningOrder::RenewSignatures | SigningOrder::Keys(KeyOrder::SentRequest(_)), _) => {
                false
            }
            (SigningOrder::Renew | SigningOrder::Resign { is_forced: false }, Some(_)) => false,
            (_, Some(problem)) => return Err(ZoneError::refused(problem, "")),
            (SigningOrder::Renew, None) => !watch.needs_check(settings),
            (_, None) => true,
        };
        let theirs = watch.divergence.as_ref().map(|it| it.serial);
        let theirs = theirs.filter(|&it| {
            Some(it) > keys.serial_to_exceed && order != SigningOrder::RenewSignatures
        });
        keys.serial_to_exceed = theirs.or(keys.serial_to_exceed);
        match order {
            SigningOrder::Resign { is_forced } => {
                keys.states.order_insecure(false, now);
                let published = keys.states.duties().published.iter().copied();
                let has_file = |id: &_| {
                    keys.files.iter().any(|key| key.dnskey.id() == *id)
                        && !keys.without_files.contains(id)
                };
                let is_lost = |id: &_| is_forced && !has_file(id) && !keys.bundles.has_ksk(*id);
                let lost = KeyIds::from_iter(published.filter(is_lost));
                keys.states.give_up(&lost, now);
                // The signer must know them, or it would take them for another signer's.
                for key in keys.files.iter().filter(|key| lost.contains(&key.dnskey.id())) {
                    keys.history.record(zone.apex(), &key.dnskey);
                }
                keys.files.retain(|key| !lost.contains(&key.dnskey.id()));
            }
            SigningOrder::Keys(KeyOrder::Rollover { role, is_emergency }) => {
                let mut old = keys.states.order_rollover(role, is_emergency, rules, now)?;
                // One that was never published could otherwise be taken for a new key later.
                for key in keys.files.iter().filter(|key| old.contains(&key.dnskey.id())) {
                    keys.history.record(zone.apex(), &key.dnskey);
                }
                let can_sign = |id: &_| {
                    keys.files.iter().any(|key| key.dnskey.id() == *id && key.problem().is_none())
                };
                old.retain(|id| is_emergency && !can_sign(id));
                keys.is_forced = !old.is_empty();
                keys.states.relieve(&old, now);
            }
            SigningOrder::Keys(KeyOrder::ReportDs { tag, is_gone }) => {
                keys.states.report_ds(tag, is_gone, rules, now)?;
            }
            SigningOrder::Keys(KeyOrder::GoInsecure) if keys.states.follows_bundles(rules) => {
                return Err(ZoneError::refused(
                    "the KSK is offline, so it cannot sign a request to remove the DS",
                    "have the DS removed, wait for its TTL, and then run this with --force",
                ));
            }
            SigningOrder::Keys(KeyOrder::GoInsecure) => keys.states.order_insecure(true, now),
            SigningOrder::Keys(KeyOrder::SentRequest(number)) => {
                keys.states.record_sent_request(number, now)
            }
            SigningOrder::Resume => {
                let none = || ZoneError::refused("no version of the zone is held", "");
                go_on_from(watch.divergence.as_deref().ok_or_else(none)?, zone, keys)?;
            }
            SigningOrder::Renew | SigningOrder::RenewSignatures | SigningOrder::Unsign => {}
        }
        Ok(())
    }

    pub(super) fn take_steps(
        &self,
        zone: &LockedZone<'_>,
        table: &Dnssec,
        keys: &mut ZoneKeys,
    ) -> Result<(), ZoneError> {
        let (apex, now, config) = (zone.apex(), keys.clock.now, self.config());
        self.take_in_observations(zone, keys)?;
        let (store, mut files) = (&self.environment.keys, keys.in_folder());
        let (mut new, mut failure) = (Vec::<dnssec::NewKey>::new(), None);
        let mut generate = |role: Role, is_active: bool| {
            let at = location(apex, &keys.folder, &config, table.hsm_for(role));
            let timing = Timing { activate: is_active.then_some(now), ..Timing::active_from(now) };
            let spec = KeySpec {
                algorithm: table.algorithm,
                bits: table.bits_for(role),
                role,
                timing,
                token: None,
            };
            let others = keys.files.iter().chain(new.iter().map(|it| &it.key));
            let made =
                store.generate(&at, spec, &Vec::from_iter(others.map(|key| key.dnskey.tag())));
            // A key in a token outlives a version that fails, so its files must too.
            let made = made.and_then(|made| match at.hsm {
                Some(_) => store.store(at.folder, &[&made]).map(|()| made),
                None => Ok(made),
            });
            let made = made.inspect_err(|error| failure = Some(error.to_string())).ok()?;
            let key = made.key.clone();
            new.push(made);
            Some(key)
        };
        if files.is_empty() && table.rules.policy.is_none() {
            files.extend(generate(Role::Csk, true));
        }
        let was_published = |key: &Key| keys.history.has_key(apex, &key.dnskey);
        let at = Situation {
            rules: &table.rules,
            keys: &files,
            bundles: &keys.bundles.all,
            was_published: &was_published,
            now,
            clock_set_at: keys.clock.set_at,
        };
        let generate = &mut |role, is_active| Some(generate(role, is_active)?.dnskey.id());
        match keys.is_forced {
            true => keys.states.advance_by_force(&at, generate),
            false => _ = keys.states.advance(&at, generate),
        }
        new.retain(|it| {
            keys.states.duties().published.contains(&it.key.dnskey.id()) || failure.is_none()
        });
        keys.files.extend(new.iter().map(|it| it.key.clone()));
        new.retain(|it| table.hsm_for(it.key.role).is_none());
        (keys.new, keys.generation_error) = (new, failure);
        Ok(())
    }

    fn take_in_observations(
        &self,
        zone: &LockedZone<'_>,
        keys: &mut ZoneKeys,
    ) -> Result<(), ZoneError> {
        let (watched, now) = (zone.settings()?.watched(), keys.clock.now);
        let ours = zone.stored.version.as_ref().and_then(ZoneRead::serial);
        let watch = self.registry.write().update(zone.apex(), |it| {
            let watch = &mut it.signing.as_mut()?.watch;
            Some((watch.parent.take(), watch.clone()))
        });
        let (parent, watch) = watch.flatten().unwrap_or_default();
        let evidence = match watched {
            [] => "no server is watched".into(),
            _ => format!(
                "seen at {}",
                Vec::from_iter(watched.iter().map(|it| it.address.to_string())).join(", ")
            ),
        };
        let has_followed =
            |serial| watched.iter().all(|it| watch.has_followed(it.address, serial, ours));
        keys.states.observe_servers(has_followed, &evidence, now);
        parent.inspect(|view| keys.states.observe_parent(view, now));
        Ok(())
    }
}

/// Takes the keys as the watched servers show them for those that were last served.
fn go_on_from(
    theirs: &Divergence,
    zone: &LockedZone<'_>,
    keys: &mut ZoneKeys,
) -> Result<(), ZoneError> {
    let Divergence { address, survey, dnskeys, serial, .. } = theirs;
    if !theirs.are_keys_known {
        return Err(ZoneError::refused(
            format!("{address} does not answer for the DNSKEY set, so its keys are not known"),
            "let this server reach it over UDP and TCP",
        ));
    }
    let (now, duties) = (keys.clock.now, keys.states.duties());
    let is_same = (&survey.key_set.signers, &survey.soa_signers)
        == (&duties.key_signers, &duties.data_signers)
        && !theirs.has_other_keys;
    if !is_same && !survey.soa_signers.is_empty() {
        for dnskey in dnskeys {
            if keys.files.iter().all(|key| key.dnskey != *dnskey) {
                keys.without_files.insert(dnskey.id());
                keys.files.push(Key::without_files(dnskey.clone()));
            }
        }
        let mut signers = survey.key_set.signers.union(&survey.soa_signers);
        if let Some(id) =
            signers.find(|id| keys.without_files.contains(id) && !keys.bundles.has_ksk(**id))
        {
            return Err(ZoneError::refused(
                format!(
                    "{} lacks key {id}, which signs what the other servers have",
                    keys.folder.display()
                ),
                "copy its files there; `zonecast ctl resign --force` goes on without it, which breaks validation",
            ));
        }
        let ttl = longest_ttl(zone.version()?);
        let mut states =
            KeyStates::adopt(&keys.files, Earlier::Signed(survey), survey.dnskey_ttl, ttl, now);
        states.continue_log_of(&keys.states);
        (keys.states, keys.is_adopted) = (states, true);
    }
    keys.states.log(
        now,
        Action::Force,
        None,
        format!("approved: the zone goes on from serial {serial} of the watched servers"),
    );
    Ok(())
}

impl From<kasp::OrderError> for ZoneError {
    fn from(error: kasp::OrderError) -> Self {
        let text = error.to_string();
        let (what, advice) = text.split_once("; ").unwrap_or((&text, ""));
        Self::refused(what, advice)
    }
}
