//! The options that a zone has or inherits, but for its file and its signing.

use diagnostic::Diagnostic;
use wire::Name;

use super::acl::{self, Acls, Bound};
use super::definitions::Definitions;
use super::lists::{ListSource, Lists};
use super::statement::{Statement, find};
use super::{peers, update_policy};
use crate::addresses::Addresses;
use crate::clients::Clients;
use crate::output::{Output, Table};
use crate::peer::{self, Peer};
use crate::tsig_keys::plain_name;
use crate::update_rules::{self, Keys, Rule};

/// The options that are read for a zone, whether they stand in it or above it.
pub(super) const OPTIONS: &str = "type file primaries masters allow-query allow-query-on allow-transfer \
    allow-notify allow-update allow-update-forwarding update-policy notify also-notify transfer-source transfer-source-v6 \
    notify-source notify-source-v6 parental-source parental-source-v6 request-ixfr serial-update-method \
    masterfile-format key-directory dnssec-policy inline-signing auto-dnssec parental-agents checkds \
    min-refresh-time max-refresh-time min-retry-time max-retry-time max-transfer-time-in \
    max-journal-size zone-statistics";
/// How soon BIND writes a changed zone to its file.
const WRITE_INTERVAL: u32 = 15 * 60;

/// A zone, or the members of a catalog.
pub(super) struct Zone<'a> {
    pub(super) statement: &'a Statement,
    pub(super) apex: Option<&'a Name>,
    /// Empty for a primary zone.
    pub(super) primaries: Vec<Peer>,
    pub(super) is_signed: bool,
}

pub(super) struct Settings<'a> {
    pub(super) definitions: &'a Definitions<'a>,
    acls: Acls<'a>,
    /// Everyone but the `blackhole`.
    answered: Clients,
    lists: Lists,
    has_told_of_transfers: bool,
    has_told_of_notify: bool,
}

impl<'a> Settings<'a> {
    pub(super) fn new(
        definitions: &'a Definitions<'a>,
        mut acls: Acls<'a>,
        out: &mut Output,
    ) -> Result<Self, Diagnostic> {
        let blackhole =
            find(definitions.options, "blackhole").map(|it| acls.clients(it, Bound::Most, out));
        let answered = Clients::all().without(&blackhole.transpose()?.unwrap_or_default());
        Ok(Self {
            definitions,
            acls,
            answered,
            lists: Lists::default(),
            has_told_of_transfers: false,
            has_told_of_notify: false,
        })
    }

    /// Our keys for the zone with these `options`.
    pub(super) fn table(
        &mut self,
        options: &'a [Statement],
        zone: &Zone<'_>,
        out: &mut Output,
    ) -> Result<Table, Diagnostic> {
        let (mut table, definitions) = (Table::default(), self.definitions);
        if !zone.primaries.is_empty() {
            table.set_list("primaries", peer::tables(&zone.primaries));
            // BIND takes a NOTIFY from a primary's address with any key, or with none.
            let addresses =
                Addresses::union_of(zone.primaries.iter().map(|it| it.address.ip().into()));
            let listed = self.clients(options, "allow-notify", out)?.unwrap_or_default();
            let clients = listed.union(&Clients::at(addresses).intersection(&self.answered));
            let primaries = peer::tables(&zone.primaries).iter().map(Table::text).collect();
            let source = ListSource::Notify { clients: clients.clone(), primaries };
            let entries = || clients.notify_entries(&zone.primaries, &definitions.keys);
            table.set_shared_list_if_any("allow-notify", self.lists.get(source, entries));
            if let Some(option) = definitions
                .inherited(options, "allow-update-forwarding")
                .filter(|it| !acl::is_none(it))
            {
                table.set("forward-updates", true);
                out.report_changed(
                    option,
                    "every signed update is forwarded and no other, and the primary judges it",
                );
            }
        }
        let mut askers =
            self.clients(options, "allow-query", out)?.unwrap_or(self.answered.clone());
        if let Some(option) =
            definitions.inherited(options, "allow-query-on").filter(|it| !acl::is_any(it))
        {
            out.report_dropped(
                option,
                "our own address cannot be matched, so nobody may query; write `allow-query`",
            );
            askers = Clients::default();
        }
        if askers != Clients::all() {
            table.set_shared_list("allow-query", self.lists.of_clients(&askers));
        }
        let may_be_transferred = self.transfers(options, zone, &mut table, out)?;
        self.notify(options, zone, may_be_transferred, &mut table, out)?;
        let mut is_updated = false;
        if let Some(apex) = zone.apex.filter(|_| zone.primaries.is_empty()) {
            is_updated = self.updates(options, apex, askers, &mut table, out)?;
        }
        if is_updated && !zone.is_signed {
            table.set_duration("write-interval", WRITE_INTERVAL);
        }
        // To a zone that it does not change itself, BIND applies no method.
        match definitions
            .inherited(options, "serial-update-method")
            .filter(|_| is_updated || zone.is_signed)
        {
            Some(option) if option.is("date") => table.set("serial", "dateserial"),
            Some(option) if option.is("unixtime") => table.set("serial", "unixtime"),
            Some(option) if !option.is("increment") => {
                return Err(option.error("this takes date, increment or unixtime"));
            }
            _ => {}
        }
        self.limits(options, zone, &mut table, out)?;
        Ok(table)
    }

    fn clients(
        &mut self,
        options: &'a [Statement],
        name: &str,
        out: &mut Output,
    ) -> Result<Option<Clients>, Diagnostic> {
        let Some(option) = self.definitions.inherited(options, name) else { return Ok(None) };
        Ok(Some(self.acls.clients(option, Bound::Fewest, out)?.intersection(&self.answered)))
    }

    /// Gives whether anyone may transfer the zone.
    fn transfers(
        &mut self,
        options: &'a [Statement],
        zone: &Zone<'_>,
        table: &mut Table,
        out: &mut Output,
    ) -> Result<bool, Diagnostic> {
        let Some(option) = self.definitions.inherited(options, "allow-transfer") else {
            if !std::mem::replace(&mut self.has_told_of_transfers, true) {
                let reason = "nobody may transfer a zone without `allow-transfer`, as in BIND 9.20; \
                              older versions let everyone, so list your secondaries";
                out.report_changed(zone.statement, reason);
            }
            return Ok(false);
        };
        let transport = option.after("transport").map(str::to_ascii_lowercase);
        let is_tls = transport.as_deref() == Some("tls");
        let usual_port = if is_tls { self.definitions.tls_port } else { self.definitions.port };
        if option.parsed_after("port")?.is_some_and(|port: u16| port != usual_port) {
            out.report_dropped(option, "our own port cannot be matched, so nobody may transfer");
            return Ok(false);
        }
        let clients = self.clients(options, "allow-transfer", out)?.unwrap_or_default();
        table.set_shared_list_if_any("allow-transfer", self.lists.of_clients(&clients));
        if is_tls {
            table.set("transfer-tls-only", true);
        }
        Ok(!clients.is_empty())
    }

    fn notify(
        &mut self,
        options: &'a [Statement],
        zone: &Zone<'_>,
        may_be_transferred: bool,
        table: &mut Table,
        out: &mut Output,
    ) -> Result<(), Diagnostic> {
        let option = self.definitions.inherited(options, "notify");
        let (is_on, has_name_servers) = match option {
            Some(option) if option.is("explicit") => (true, false),
            Some(option) if option.is("primary-only") || option.is("master-only") => {
                (zone.primaries.is_empty(), true)
            }
            option => (option.map_or(Ok(true), Statement::flag)?, true),
        };
        if let Some(list) = self.definitions.inherited(options, "also-notify").filter(|_| is_on) {
            let peers = peers::read(list, "notify-source", options, self.definitions, out)?;
            table.set_list_if_any("notify", peer::tables(&peers));
        }
        let reason = "BIND also sends NOTIFY to the servers of a zone's NS records; add those to each zone's `notify`";
        match option {
            _ if !(is_on && has_name_servers && may_be_transferred) => {}
            Some(option) => out.report_changed(option, reason),
            None if std::mem::replace(&mut self.has_told_of_notify, true) => {}
            None => out.report_changed(zone.statement, reason),
        }
        Ok(())
    }

    /// Gives whether anyone may update the zone. The `askers` are those who may query it.
    fn updates(
        &mut self,
        options: &'a [Statement],
        apex: &Name,
        askers: Clients,
        table: &mut Table,
        out: &mut Output,
    ) -> Result<bool, Diagnostic> {
        if let Some(policy) = find(options, "update-policy") {
            let rules = update_policy::of_policy(policy, apex, &self.definitions.keys, out)?;
            let entries = update_entries(rules, apex, &askers, out);
            let is_updated = !entries.is_empty();
            table.set_list_if_any("allow-update", entries);
            return Ok(is_updated);
        }
        let Some(list) = self.definitions.inherited(options, "allow-update") else {
            return Ok(false);
        };
        let clients = self.acls.clients(list, Bound::Fewest, out)?;
        let rules = update_policy::of_list(list, &clients, out);
        let source = ListSource::Update { clients, askers: askers.clone() };
        let entries = self.lists.get(source, || update_entries(rules, apex, &askers, out));
        Ok(table.set_shared_list_if_any("allow-update", entries))
    }

    fn limits(
        &self,
        options: &'a [Statement],
        zone: &Zone<'_>,
        table: &mut Table,
        out: &mut Output,
    ) -> Result<(), Diagnostic> {
        let option = |name| self.definitions.inherited(options, name);
        for (name, key, unit) in [
            ("min-refresh-time", "min-refresh", 1),
            ("max-refresh-time", "max-refresh", 1),
            ("min-retry-time", "min-retry", 1),
            ("max-retry-time", "max-retry", 1),
            ("max-transfer-time-in", "max-transfer-time", 60),
        ] {
            if let Some(option) = option(name).filter(|_| !zone.primaries.is_empty()) {
                table.set_duration(
                    key,
                    option.number()?.saturating_mul(unit).clamp(1, u32::MAX.into()) as u32,
                );
            }
        }
        match option("max-journal-size") {
            Some(option) if option.is("unlimited") => {
                out.report_dropped(option, "history always has a bound, `history-size`")
            }
            Some(option) if !option.is("default") => table.set(
                "history-size",
                size(option.value()?).ok_or_else(|| option.error("this takes a size"))?,
            ),
            _ => {}
        }
        if option("zone-statistics")
            .is_some_and(|it| it.is("full") || it.flag().is_ok_and(|is_on| is_on))
        {
            table.set("metrics", true);
        }
        Ok(())
    }
}

/// BIND refuses an update from a client that is not among the `askers`.
fn update_entries(
    mut rules: Vec<Rule>,
    apex: &Name,
    askers: &Clients,
    out: &mut Output,
) -> Vec<Table> {
    for rule in rules.iter_mut().filter(|rule| !rule.deny) {
        rule.from = match &rule.keys {
            Keys::One(key) => rule.from.intersection(askers.of(Some(&plain_name(key)))),
            Keys::Below(_) => rule.from.intersection(&askers.of_every_key()),
        };
    }
    update_rules::entries(rules, Some(apex), out)
}

fn size(text: &str) -> Option<i64> {
    let text = text.to_ascii_lowercase();
    let mut units = [("k", 10), ("m", 20), ("g", 30), ("", 0)].into_iter();
    let (digits, shift) =
        units.find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)))?;
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)?.try_into().ok()
}
