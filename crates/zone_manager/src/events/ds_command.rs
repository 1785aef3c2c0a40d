//! Runs `ds-command` when the parent's DS must change.

use std::time::Duration;

use dnssec::Dnskey;
use wire::ZoneName;
use zone::ZoneRead;

use crate::commands::Invocation;
use crate::commit::Action;
use crate::ds_record::DsRecord;
use crate::manager::ZoneManager;
use crate::proposal::{Cause, KeyOrder, Revision, SigningOrder};
use crate::registry::event::Event;

/// Enough for a registrar's slow API.
const DEADLINE: Duration = Duration::from_secs(60);

impl ZoneManager {
    /// The zone is not locked meanwhile. Its jobs run one at a time, so requests keep their order.
    pub(super) fn run_ds_command(&self, apex: &ZoneName) -> Option<()> {
        let (settings, stored) = (self.settings(apex)?, self.stored(apex).ok()?);
        self.activity(apex, |it| {
            it.signing.as_ref().filter(|it| !it.watch.needs_check(&settings)).map(drop)
        })?;
        let (table, node) = (settings.dnssec.as_ref()?, stored.version?.node(apex)?);
        let request = stored.metadata.provenance.key_states?.unsent_request()?;
        let mut keys = Dnskey::all_at(node.view());
        keys.retain(|key| request.keys.contains(&key.id()));
        let records = String::from_iter(
            keys.iter().map(|key| format!("{}\n", DsRecord::of(apex, key).line(apex))),
        );
        let dnskeys = keys.iter().map(|key| {
            let public = data_encoding::BASE64.encode(key.public());
            format!("{} 3 {} {public}", key.flags(), key.algorithm().0)
        });
        let variables = [
            ("ZONECAST_ZONE", apex.name().to_string()),
            ("ZONECAST_ACTION", if keys.is_empty() { "delete" } else { "replace" }.into()),
            ("ZONECAST_DNSKEY", Vec::from_iter(dnskeys).join("\n")),
        ];
        let result = self.environment.commands.run(&Invocation {
            command: table.ds_command.as_ref()?,
            variables: &variables,
            input: &|to| to.write_all(records.as_bytes()),
            deadline: DEADLINE,
            is_cancelled: &|| false,
        });
        let order = Revision::Signing(SigningOrder::Keys(KeyOrder::SentRequest(request.number)));
        let error = match result {
            Err(error) => Some(format!("ds-command failed, and will be run again: {error}")),
            Ok(()) => self
                .commit(apex, |_| Ok(Action::propose(Cause::Signer, order)))
                .err()
                .map(|it| it.to_string()),
        };
        self.edit_registry(|registry| {
            let old = registry.update(apex, |zone| {
                Some(std::mem::replace(
                    &mut zone.signing.as_mut()?.watch.command_error,
                    error.as_deref().map(Box::from),
                ))
            })??;
            let error = error?;
            registry.set_timer(
                apex,
                Event::DsCommand,
                Some(self.steady_time().saturating_add(table.check_interval)),
            );
            (old.as_deref() != Some(&error) && self.may_warn())
                .then(|| tracing::error!(zone = %apex, "{error}"))
        })
    }
}
