//! Changes the settings of a zone that the API has made, and who may ask for which.

use config::{CatalogRole, Token};
use dnssec::Presence;
use wire::ZoneName;

use super::{Caller, HostedZone};
use crate::alias::find_aliases;
use crate::api_metadata::{Metadata, PRIMARY_KEY, SOURCE};
use crate::api_zone::{ApiDenial, ApiSigning, ApiZone};
use crate::commit::{Action, LockedZone};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::metadata::{ListedIn, Signing};
use crate::proposal::{Cause, Revision, SigningOrder};
use crate::zone_config::{ConfigKind, ZoneConfig};

const MAX_ACCOUNT_LEN: usize = 255;
const MAX_PRIMARIES: usize = 64;
/// A hash takes 33 of a name's 255 bytes.
const MAX_NSEC3_APEX_LEN: usize = 222;
/// BIND's limit, the lowest of the common resolvers.
const MAX_ITERATIONS: u16 = 50;

impl ZoneManager {
    /// Stores what `edit` makes of the settings, and returns once they are in force.
    pub fn configure_zone<T>(
        &self,
        caller: &Caller,
        apex: &ZoneName,
        edit: impl FnOnce(&mut ApiZone, &HostedZone) -> Result<T, ZoneError>,
    ) -> Result<T, ZoneError> {
        let (naming, mut locked, zone) = self.lock_with_name(caller, apex)?;
        caller.ensure_manager()?;
        let old = zone.ensure_made_by_api()?;
        if locked.config()?.kind != ConfigKind::Api {
            return Err(ZoneError::NotAllowed("the zone's pattern has left the config"));
        }
        let mut new = old.clone();
        let result = edit(&mut new, &zone)?;
        new.metadata.retain(|_, values| !values.is_empty());
        self.check_settings(&caller.token, apex, old, &new)?;
        if new.account != old.account {
            self.ensure_keys_are_own(&new)?;
        }
        check_transition(&zone, old, &new)?;
        let config = self.api_config(&self.config(), &new)?;
        if caller.is_dry_run {
            return Ok(result);
        }
        if new.signing == ApiSigning::Off && zone.is_signed_here() {
            let unsign = Action::propose(Cause::Signer, Revision::Signing(SigningOrder::Unsign));
            self.commit_locked(&locked, |_| Ok(unsign))?;
            locked = self.read_locked(locked.lock)?;
        }
        self.store_settings(&mut locked, &new, &config)?;
        self.edit_registry(|registry| registry.insert(apex, &config));
        drop((locked, naming));

        let zones = [apex.into()];
        self.activate(&zones);
        self.apply_signing_settings(&zones);
        caller.log(apex, "reconfigured");
        self.follow_catalogs().logged_failures();
        match self.activity(apex, |it| it.signing_failure().map(String::from)) {
            Some(failure) if new.signing != ApiSigning::Off => Err(ZoneError::Unfinished(failure)),
            _ => Ok(result),
        }
    }

    fn store_settings(
        &self,
        zone: &mut LockedZone<'_>,
        new: &ApiZone,
        config: &ZoneConfig,
    ) -> Result<(), ZoneError> {
        let mut metadata = zone.stored.metadata.clone();
        metadata.listed_in = ListedIn::Api(new.clone().into());
        config.record_privacy(&mut metadata);
        let was_signed = zone.settings()?.dnssec.is_some();
        if metadata.signing == Signing::Withdrawn && (new.signing == ApiSigning::Off || !was_signed)
        {
            metadata.signing = Signing::Off;
        }
        if was_signed && new.signing == ApiSigning::Off {
            metadata.provenance.key_states = None;
        }
        if let Some(version) = zone.stored.version.as_ref().filter(|_| {
            zone.settings().is_ok_and(|it| it.is_secondary()) && !new.kind.is_secondary()
        }) {
            (metadata.is_unwritten, metadata.provenance.is_local) = (false, false);
            metadata.extras.aliases = find_aliases(version);
            metadata.record_primaries(&config.settings);
        }
        self.set_metadata(zone, metadata)
    }

    /// Whether `token` may turn `old` into `new`. What stays as it is needs no right.
    pub(super) fn check_settings(
        &self,
        token: &Token,
        apex: &ZoneName,
        old: &ApiZone,
        new: &ApiZone,
    ) -> Result<(), ZoneError> {
        let is_changed = |kind: &&str| old.metadata.get(*kind) != new.metadata.get(*kind);
        let names_primary = new.primaries != old.primaries
            || (new.kind.is_secondary() && !old.kind.is_secondary())
            || [PRIMARY_KEY, SOURCE].iter().any(is_changed);
        let concerns_catalog =
            new.catalog != old.catalog || new.kind.is_catalog() != old.kind.is_catalog();
        if token.has_scope() && names_primary {
            return Err(ZoneError::forbidden("only a token with no scope may name a primary"));
        } else if token.has_scope() && concerns_catalog {
            return Err(ZoneError::forbidden(
                "only a token with no scope may make or name a catalog",
            ));
        } else if token.has_scope() && new.account != old.account {
            return Err(ZoneError::forbidden("only a token with no scope may choose an account"));
        } else if new.account.len() > MAX_ACCOUNT_LEN || new.primaries.len() > MAX_PRIMARIES {
            let what = format!(
                "a zone may have {MAX_PRIMARIES} primaries, and an account of {MAX_ACCOUNT_LEN} bytes"
            );
            return Err(ZoneError::refused(what, ""));
        }
        if let ApiDenial::Nsec3(chain) = &new.denial
            && new.denial != old.denial
        {
            if apex.as_bytes().len() > MAX_NSEC3_APEX_LEN {
                return Err(ZoneError::refused(
                    "the zone's name leaves no room for an NSEC3 hash",
                    "",
                ));
            } else if token.has_scope() && chain.iterations > MAX_ITERATIONS {
                let what =
                    format!("resolvers do not validate over {MAX_ITERATIONS} NSEC3 iterations");
                return Err(ZoneError::refused(what, "give 0 (RFC 9276 §3.1)"));
            }
        }
        if let Some(catalog) = new.catalog.as_ref().filter(|_| concerns_catalog) {
            let is_producer = self
                .zone_config(&ZoneName::plain(&**catalog))
                .is_some_and(|it| it.catalog(CatalogRole::Producer).is_some());
            if !is_producer || new.kind.is_catalog() {
                let what = format!("`{catalog}` is no catalog that could list the zone");
                return Err(ZoneError::refused(what, "create it first, with the kind Producer"));
            }
        }
        for (kind, values) in new.metadata.iter().filter(|(kind, _)| is_changed(&&***kind)) {
            let added = values
                .iter()
                .filter(|it| old.metadata.get(kind).is_none_or(|old| !old.contains(it)));
            let added = Metadata::read(&[(kind.clone(), added.cloned().collect())].into())?;
            if let Some(name) = added.keys().find(|name| self.hosted_tsig_key(token, name).is_err())
            {
                return Err(ZoneError::refused(
                    format!("there is no TSIG key `{name}`"),
                    "create it first",
                ));
            }
        }
        Ok(())
    }
}

fn check_transition(zone: &HostedZone, old: &ApiZone, new: &ApiZone) -> Result<(), ZoneError> {
    let states =
        zone.stored.metadata.provenance.key_states.as_ref().filter(|_| zone.is_signed_here());
    let has_ds =
        states.is_some_and(|it| it.key_reports().any(|key| key.ds == Some(Presence::Omnipresent)));
    let (what, advice) = if old.kind != new.kind && (old.kind.is_catalog() || new.kind.is_catalog())
    {
        (
            "a catalog cannot change its kind, and no zone can become one",
            "delete the zone, and create it again",
        )
    } else if old.kind.is_secondary() && !new.kind.is_secondary() && zone.version().is_none() {
        ("the zone has not been transferred yet, so it would be empty", "wait for its primary")
    } else if old.kind.is_secondary() && !new.kind.is_secondary() && zone.is_signed_elsewhere() {
        (
            "the primary signs the zone, and nobody would renew its signatures",
            "import its keys first, or create the zone anew from an export",
        )
    } else if new.signing == ApiSigning::Off && has_ds {
        (
            "the parent has a DS for the zone, so resolvers would reject it unsigned",
            "have the DS removed first",
        )
    } else if old.signing == ApiSigning::Off && new.signing != ApiSigning::Off {
        return zone.ensure_signable();
    } else {
        return Ok(());
    };
    Err(ZoneError::refused(what, advice))
}
