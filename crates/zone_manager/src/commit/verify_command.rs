//! Gives each new version to the zone's `verify-command`, the last gate before the store.
//!
//! The zone stays locked meanwhile. So whoever commits a zone that has a command does it alone and
//! off the rayon pool.

use std::sync::atomic::Ordering::Relaxed;

use zone::ZoneRead;

use crate::commands::Invocation;
use crate::commit::LockedZone;
use crate::commit::plan::{Plan, Step};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::proposal::{Cause, Proposal, Rejected};

impl ZoneManager {
    /// For a stop or an upgrade: ends the commands that run, and refuses their versions, until it is
    /// called with false.
    pub fn interrupt_verify_commands(&self, is_interrupted: bool) {
        self.are_commands_interrupted.store(is_interrupted, Relaxed);
        drop(self.running_commands.write());
    }

    /// Keeps a rejected file held without signing it and running the command at each reload.
    pub(super) fn ensure_not_rejected(
        &self,
        zone: &LockedZone<'_>,
        proposal: &Proposal,
    ) -> Result<(), ZoneError> {
        let (Cause::File(file), Some(_)) = (&proposal.cause, &zone.settings()?.verify_command)
        else {
            return Ok(());
        };
        let reason = self.activity(zone.apex(), |it| {
            let held = it.held().filter(|_| !file.is_forced && file.read.stamps.is_some())?;
            matches!(&held.rejected, Some(Rejected::File(read)) if *read == file.read)
                .then(|| held.reason.clone())
        });
        reason.map_or(Ok(()), |reason| Err(ZoneError::Held(reason)))
    }

    /// Gives the reason to hold the version, if there is one.
    pub(super) fn run_verify_command(
        &self,
        zone: &LockedZone<'_>,
        plan: &Plan,
        proposal: &Proposal,
    ) -> Result<Option<String>, ZoneError> {
        let (apex, settings) = (zone.apex(), zone.settings()?);
        let is_exempt =
            matches!(plan.step, Step::Stay) || (proposal.is_approved && proposal.is_rejected);
        let Some(command) = settings.verify_command.as_ref().filter(|_| !is_exempt) else {
            return Ok(None);
        };
        let [old, new] = [zone.stored.version.as_ref(), Some(&plan.next)]
            .map(|it| it.and_then(ZoneRead::serial).map(|it| it.to_string()).unwrap_or_default());
        let cause = proposal.cause.word();
        // A `reconfig` that replaces a hanging command, or removes the zone, must not wait for it.
        let is_cancelled = || {
            self.are_commands_interrupted.load(Relaxed)
                || self.settings(apex).is_none_or(|it| it.verify_command != settings.verify_command)
        };
        let (running, start) = (self.running_commands.read(), self.steady_time());
        let result = match is_cancelled() {
            true => Err(String::new()),
            false => self.environment.commands.run(&Invocation {
                command,
                variables: &[
                    ("ZONECAST_ZONE", apex.name().to_string()),
                    ("ZONECAST_SERIAL", new.clone()),
                    ("ZONECAST_OLD_SERIAL", old),
                    ("ZONECAST_CAUSE", cause.into()),
                ],
                input: &|to| zonefile::write_zone(&plan.next, to),
                deadline: settings.verify_timeout,
                is_cancelled: &is_cancelled,
            }),
        };
        let Err(ending) = result else { return Ok(None) };
        if is_cancelled() {
            return Err(ZoneError::Unjudged(format!(
                "verify-command was interrupted before it had judged serial {new} ({cause})"
            )));
        }
        drop(running);
        let reason = format!("verify-command rejects serial {new} ({cause}): {ending}");
        let is_late = u64::from(self.steady_time() - start) >= settings.verify_timeout.as_secs();
        // The client is told that its update has failed, so nothing is left to approve. A refused
        // batch is tried an update at a time, and each of those would wait for the deadline again.
        match proposal.cause {
            Cause::Update | Cause::Alias | Cause::Derived | Cause::Views if is_late => {
                Err(ZoneError::Unjudged(reason))
            }
            Cause::Update | Cause::Alias | Cause::Derived | Cause::Views => {
                Err(ZoneError::refused(reason, ""))
            }
            _ => Ok(Some(reason)),
        }
    }
}
