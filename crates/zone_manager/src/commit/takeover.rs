//! What a zone keeps from the signer before us: its serial, its TTLs and its NSEC3 chain.

use config::Dnssec;
use dnssec::{Nsec3Chain, PreviousSigner};
use kasp::Action;
use zone::ZoneRead;

use crate::commit::LockedZone;
use crate::commit::plan::has_signed_soa;
use crate::commit::signing_keys::ZoneKeys;
use crate::error::ZoneError;
use crate::keystore::KeyLocation;
use crate::manager::ZoneManager;
use crate::proposal::Cause;

impl ZoneManager {
    /// What `key import` has recorded, and what lay beside the zone's file.
    pub(super) fn previous_signer(
        &self,
        at: &KeyLocation<'_>,
        cause: &Cause,
        has_keys: bool,
    ) -> Result<Option<PreviousSigner>, ZoneError> {
        let recorded = if has_keys { self.environment.keys.previous_signer(at)? } else { None };
        let beside = match cause {
            Cause::File(file) => file.previous_signer.as_deref().cloned(),
            _ => None,
        };
        Ok(recorded.into_iter().chain(beside).reduce(PreviousSigner::merge))
    }
}

impl ZoneKeys {
    /// For the first version that we sign.
    pub(super) fn take_over(
        &mut self,
        zone: &LockedZone<'_>,
        table: &Dnssec,
        content: Option<&dyn ZoneRead>,
    ) {
        let served = zone.stored.version.as_ref().map(|it| it as &dyn ZoneRead);
        let signed = content.into_iter().chain(served).find(|zone| has_signed_soa(*zone));
        let serial = self.previous_signer.as_ref().and_then(|it| it.serial);
        self.serial_to_exceed = serial;
        let chain = || match signed.filter(|zone| serial.is_none() || zone.serial() >= serial) {
            Some(zone) => Nsec3Chain::of_zone(zone),
            None => self.previous_signer.as_ref()?.nsec3.clone(),
        };
        self.inherited_nsec3 = (!table.is_denial_given).then(chain).flatten().map(Box::new);
        let facts = [
            serial.map(|serial| format!("serial {serial}")),
            self.inherited_nsec3.as_ref().map(|chain| chain.to_string()),
        ];
        let facts = Vec::from_iter(facts.into_iter().flatten()).join(", and ");
        if !facts.is_empty() {
            let evidence = format!("the zone goes on from the previous signer's {facts}");
            self.states.log(self.clock.now, Action::Adopt, None, evidence);
        }
    }
}
