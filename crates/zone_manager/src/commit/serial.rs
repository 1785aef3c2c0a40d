//! Which serial a new version is served under. A serial that we manage never goes back.

use config::SerialPolicy;
use diagnostic::Diagnostic;
use snapshot::ZoneVersion;
use wire::{Record, Rtype, Serial, Soa};
use zone::ZoneRead;

use crate::commit::plan::{Planner, has_signed_soa, no_soa, signed_elsewhere};
use crate::error::ZoneError;
use crate::proposal::Cause;

pub(crate) const UNKNOWN_SERIAL: &str = "the last serial that was served is not known, so \
    secondaries may have a higher one, and would not follow; ask them for theirs, and run \
    `zonecast ctl set-serial` with one above it";

impl Planner<'_> {
    /// Gives the `offered` SOA the serial to serve it under. `differs` tells whether anything
    /// but the serial changes.
    pub(super) fn choose_soa(
        &mut self,
        served: Option<Serial>,
        offered: &Record,
        is_signed: bool,
        differs: bool,
    ) -> Result<Record, ZoneError> {
        let (own, now) = (of(offered).ok_or_else(no_soa)?, self.manager.unix_time());
        let (settings, is_source) = (self.settings, self.cause.is_source());
        let is_signed_elsewhere = is_signed && self.keys.is_none();
        let is_managed = settings.serial.is_some_and(|policy| policy != SerialPolicy::File);
        if is_signed_elsewhere && (is_managed || !is_source) {
            return Err(signed_elsewhere(self.cause));
        }
        let (policy, was_local) = (settings.serial_policy(), self.metadata.provenance.is_local);
        // Nobody has transferred a local version, and those who would need the primary's serial.
        let rejoins = was_local && settings.relays_serials() && settings.may_be_transferred();
        let is_ours = (self.metadata.is_altered && !rejoins) || settings.raises_serial();
        let follows_source = policy == SerialPolicy::File && is_source && !is_ours;
        // Its secondaries may not have followed the zone down while it was a secondary itself.
        let former =
            self.metadata.provenance.serial_as_primary.take_if(|_| !settings.is_secondary());
        let former = former.filter(|&former| served.is_some_and(|served| former > served));
        let (served, differs) = (former.or(served), differs || former.is_some());
        let theirs = self.serial_to_exceed.filter(|&it| self.keys.is_some() && Some(it) >= served);
        let chosen = match served {
            _ if matches!(self.cause, Cause::SetSerial) => own,
            _ if theirs.is_some() => choose(policy, theirs, own, now),
            _ if is_signed_elsewhere || follows_source => own,
            // A zone that the API brings from another server keeps its serial.
            None if matches!(self.cause, Cause::Update) && own != Serial(0) => own,
            Some(served) if self.cause.is_undo() => {
                choose(policy, Some(served), increment(own), now)
            }
            Some(served) if !differs => {
                // Reading the same file again must not undo a `set-serial` that lowered the serial.
                let is_new = self.metadata.source_serial != Some(own) || self.is_forced();
                if own > served && is_new { own } else { served }
            }
            _ => choose(policy, served, own, now),
        };
        if is_source {
            (self.metadata.source_serial, self.metadata.undone) = (Some(own), None);
            self.metadata.provenance.is_local &= chosen != own;
        } else if settings.relays_serials() && served != Some(chosen) {
            // Once secondaries have followed a serial of ours, they must be given the later ones too.
            self.metadata.provenance.is_local |= !self.metadata.is_altered;
        }
        self.metadata.is_altered = chosen != own || !is_source;
        Ok(set(offered, chosen))
    }

    /// For a zone without content: the serial that secondaries may hold from an earlier life, and
    /// whether it was ours.
    pub(super) fn serial_before_first_version(
        &mut self,
        content: &dyn ZoneRead,
    ) -> (Option<Serial>, bool) {
        let (old, settings) = (&self.zone.stored.metadata, self.settings);
        let is_same_file = matches!(self.cause, Cause::File(file)
            if file.read.stamps.is_some() && file.read.stamps == old.last_read.stamps);
        let is_repeated = is_same_file && !old.is_altered && self.keys.is_none();
        let last = old.provenance.last_serial.or(old.source_serial).filter(|_| !is_repeated);
        // Another signer has served this serial, with other signatures than ours will be.
        let taken_over =
            self.keys.filter(|_| has_signed_soa(content)).and_then(|_| content.serial());

        let has_had_life = || match self.keys {
            Some(keys) => !keys.are_new && !keys.knows_last_serial,
            None => !settings.allow_update.is_empty() && self.is_written_back(),
        };
        let is_lost = old.is_altered && old.provenance.last_serial.is_none();
        self.is_serial_unknown = !settings.relays_serials()
            && !matches!(self.cause, Cause::Update)
            && (is_lost
                || (last.is_none()
                    && !is_repeated
                    && settings.may_be_transferred()
                    && has_had_life()));
        if self.is_serial_unknown {
            let advice = "if the zone has never been served, there is nothing to do";
            self.warnings.push(Diagnostic::warning(UNKNOWN_SERIAL, advice));
        }
        let highest = last.into_iter().chain(taken_over).reduce(|a, b| if b > a { b } else { a });
        (highest, old.provenance.last_serial.is_some() && !settings.is_secondary())
    }

    fn is_written_back(&self) -> bool {
        let (Cause::File(file), Ok(config)) = (self.cause, self.zone.config()) else {
            return false;
        };
        let path = config.file(self.zone.apex(), &file.listed_in);
        path.is_some_and(|path| self.manager.mark_of(&path).is_some())
    }

    /// Says what the serial of a changed version means for the secondaries.
    pub(super) fn report_serial(&mut self, next: &ZoneVersion) {
        let (old, settings) = (&self.zone.stored.metadata, self.settings);
        let before = self.current.and_then(ZoneRead::serial).or(old.provenance.last_serial);
        let Some((before, after)) = before.zip(next.serial()) else { return };
        let is_default_file = matches!(self.cause, Cause::File(_)) && settings.raises_serial();
        let (what, advice) = if old.provenance.is_local || self.metadata.provenance.is_local {
            if self.cause.is_source() || !settings.may_be_transferred() {
                return;
            }
            let what = "this version stays on this server, since its serial is not the primary's";
            (what.into(), "make the change on the primary for other secondaries to follow")
        } else if after > before {
            let Some(own) = self.metadata.source_serial.filter(|&own| own != after) else { return };
            if !is_default_file || settings.serial_policy() != SerialPolicy::File {
                return;
            }
            let what = format!(
                "the file's serial {own} is not higher than {before}, so it is served as serial {after}"
            );
            (what, "that way the secondaries follow")
        } else {
            let what = format!(
                "serial {after} is not higher than {before}, so secondaries will not follow"
            );
            // Only a zone that is signed elsewhere comes here, whose serial we cannot raise.
            let was_ours = old.signing.renewal().is_some() && matches!(self.cause, Cause::File(_));
            if (is_default_file || was_ours) && self.current.is_some() {
                self.doubt.get_or_insert(format!("{what}; sign the zone under a higher serial"));
            }
            match self.cause {
                Cause::Transfer(_) => {
                    (what, "have those that transfer from this server take the whole zone")
                }
                _ => (what, r#"raise the serial with each change, or set serial = "increment""#),
            }
        };
        self.warnings.push(Diagnostic::warning(what, advice));
    }
}

/// Picks a serial after `served` for a version whose own is `offered`. Serials lie on a circle
/// (RFC 1982), so a candidate counts only if it is after `served` itself.
pub(crate) fn choose(
    policy: SerialPolicy,
    served: Option<Serial>,
    offered: Serial,
    now: u64,
) -> Serial {
    let clock = match policy {
        SerialPolicy::File | SerialPolicy::Increment => None,
        SerialPolicy::Unixtime => Some(Serial(now as u32)),
        SerialPolicy::Dateserial => first_of_day(now),
    };
    let least = served.map_or(offered, increment);
    (clock.into_iter().chain([offered]))
        .filter(|&candidate| served.is_none_or(|served| candidate > served))
        .fold(least, |best, candidate| if candidate > best { candidate } else { best })
}

/// YYYYMMDD00 in UTC (RFC 1912 §2.2). A day's 101st version borrows from the next day.
fn first_of_day(now: u64) -> Option<Serial> {
    let time = jiff::Timestamp::from_second(now.try_into().ok()?).ok()?;
    let date = jiff::tz::Offset::UTC.to_datetime(time);
    let day = i64::from(date.year()) * 10_000 + i64::from(date.month()) * 100;
    u32::try_from((day + i64::from(date.day())) * 100).ok().map(Serial)
}

/// The serial after this one, which is never zero (RFC 2136 §7.11).
pub(crate) fn increment(serial: Serial) -> Serial {
    Serial(serial.next().0.max(1))
}

pub(crate) fn of(soa: &Record) -> Option<Serial> {
    Soa::parse(&soa.rdata).filter(|_| soa.rtype == Rtype::SOA).map(|soa| soa.serial)
}

/// The same SOA with another serial.
pub(crate) fn set(soa: &Record, serial: Serial) -> Record {
    let rdata = Soa::parse(&soa.rdata).map(|fields| Soa { serial, ..fields }.to_rdata());
    Record { rdata: rdata.unwrap_or_else(|| soa.rdata.clone()), ..soa.clone() }
}

/// Whether two SOAs differ in more than their serials.
pub(crate) fn differ_otherwise(a: &Record, b: &Record) -> bool {
    set(a, Serial(0)) != set(b, Serial(0))
}

#[cfg(test)]
mod tests {
    use SerialPolicy::{Dateserial, File, Increment, Unixtime};

    use super::*;

    #[test]
    fn each_policy_picks_its_serial() {
        const NOW: u32 = 1_800_000_000;
        for (policy, served, offered, expected) in [
            (File, Some(9), 3, 10),
            (File, Some(9), 20, 20),
            (Increment, None, 0, 0),
            (Increment, Some(9), 9, 10),
            (Increment, Some(u32::MAX), 4_000_000_000, 1),
            (Increment, Some(u32::MAX - 5), 5, 5),
            (Increment, Some(0), 1 << 31, 1),
            (Unixtime, None, 1, NOW),
            (Unixtime, None, 2_026_010_100, 2_026_010_100),
            (Unixtime, Some(NOW - 60), 1, NOW),
            (Unixtime, Some(NOW), 1, NOW + 1),
            (Dateserial, None, 1, 2_027_011_500),
            (Dateserial, Some(2_027_011_407), 1, 2_027_011_500),
            (Dateserial, Some(2_027_011_500), 1, 2_027_011_501),
            (Dateserial, Some(2_027_011_599), 1, 2_027_011_600),
            (Dateserial, Some(2_030_010_100), 1, 2_030_010_101),
            (Dateserial, Some(2_027_011_500), 2_027_011_520, 2_027_011_520),
        ] {
            let chosen = choose(policy, served.map(Serial), Serial(offered), NOW.into());
            assert_eq!(chosen, Serial(expected), "{policy:?} {served:?} {offered}");
        }
    }
}
