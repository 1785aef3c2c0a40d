//! Knot's `policy`, `submission` and `keystore` items, and a zone's `dnssec` table.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::path::PathBuf;

use diagnostic::Diagnostic;
use wire::Name;

use super::definitions::{Definitions, Scope};
use super::item::{Item, Setting};
use super::remotes;
use crate::key_imports::KeyImport;
use crate::output::{Output, Table};
use crate::steps::{Step, path_word, zone_word};
use crate::{peer, policy};

const DAY: u32 = 86_400;

/// Each policy and each token is written when a zone first uses it.
#[derive(Default)]
pub(super) struct Policies<'a> {
    /// By the policy's identifier, and by whether it signs online.
    known: HashMap<(Option<&'a str>, bool), Policy>,
    tokens: HashSet<&'a str>,
    names: HashSet<String>,
}

#[derive(Clone)]
struct Policy {
    /// The `dnssec` table of its zones.
    table: Table,
    /// The folder of its private keys, if that is not the usual one.
    store: Option<PathBuf>,
}

pub(super) struct Signing<'a> {
    /// The option that turns signing on.
    pub(super) option: &'a Setting,
    pub(super) table: Table,
    pub(super) is_online: bool,
    store: Option<PathBuf>,
}

impl Signing<'_> {
    /// With a `server`, the command asks that for the signed zone.
    pub(super) fn require_keys(
        &self,
        apex: &Name,
        server: Option<SocketAddr>,
        definitions: &Definitions<'_>,
        out: &mut Output,
    ) -> Result<(), Diagnostic> {
        let database = kasp_db(definitions)?;
        let mut import = KeyImport::new(apex, "knot", self.store.as_ref().unwrap_or(&database));
        import.source.server = server;
        if self.store.is_none() {
            out.require_keys(self.option, Step::FOR_KEYS, import);
            return Ok(());
        }
        let (database, zone, step) = (path_word(&database), zone_word(apex), import.step());
        let command =
            format!("keymgr -D {database} -e {zone} list | {} --listing /dev/stdin", step.command);
        out.require(self.option, Step::FOR_KEYS, Step { command, ..step });
        Ok(())
    }
}

impl<'a> Policies<'a> {
    /// How the zone is signed, if it is.
    pub(super) fn signing(
        &mut self,
        scope: Scope<'a>,
        definitions: &Definitions<'a>,
        out: &mut Output,
    ) -> Result<Option<Signing<'a>>, Diagnostic> {
        let online = definitions
            .modules(scope.values("module"))?
            .into_iter()
            .find(|it| it.name == "mod-onlinesign");
        let (option, named) = match (&online, scope.get("dnssec-signing")) {
            (Some(module), _) => (module.line, module.item.and_then(|item| item.get("policy"))),
            (None, Some(option)) if option.flag()? => (option, scope.get("dnssec-policy")),
            _ => return Ok(None),
        };
        let item = match named.filter(|line| !line.is("default")) {
            Some(line) => Some(definitions.item("policy", line.value()?, line)?),
            None => definitions.find("policy", "default"),
        };
        let key @ (_, is_online) = (item.map(Item::id), online.is_some());
        if !self.known.contains_key(&key) {
            let of_zone = out.take_comments();
            let policy = self.convert(item, is_online, definitions, out)?;
            out.flush();
            out.restore_comments(&of_zone);
            self.known.insert(key, policy);
        }
        let Policy { table, store } = self.known[&key].clone();
        Ok(Some(Signing { option, table, is_online, store }))
    }

    /// What `item` does not give has Knot's default.
    fn convert(
        &mut self,
        item: Option<&'a Item>,
        is_online: bool,
        definitions: &Definitions<'a>,
        out: &mut Output,
    ) -> Result<Policy, Diagnostic> {
        let get = |name| item?.get(name);
        let flag = |name, default| get(name).map_or(Ok(default), Setting::flag);
        let time = |name, default| get(name).map_or(Ok(default), Setting::duration);
        let mut table = Table::default();
        let store = get("keystore")
            .map(|line| self.keystore(line, &mut table, definitions, out))
            .transpose()?
            .flatten();
        let (is_single, is_offline) =
            (flag("single-type-signing", is_online)?, flag("offline-ksk", false)?);
        // Knot's offline KSK needs `manual`, and ours a policy.
        let is_manual = flag("manual", false)? && !is_offline;
        if !is_manual {
            table.set("keys", if is_single { "csk" } else { "split" });
            table.set_duration(
                "ksk-lifetime",
                if is_offline { 0 } else { time("ksk-lifetime", 0)? },
            );
            if !is_single {
                table.set_duration(
                    "zsk-lifetime",
                    if is_offline { 0 } else { time("zsk-lifetime", 30 * DAY)? },
                );
            }
            table.set_duration("propagation-delay", time("propagation-delay", 3600)?);
        }
        if let Some(option) = get("offline-ksk").filter(|_| is_offline) {
            table.set("offline-ksk", true);
            out.report_changed(option, "Knot's signed response is not read; after `key import`, make one with `zonecast key ksr`");
        }
        table.set("algorithm", "ecdsap256sha256");
        if let Some(option) = get("algorithm") {
            policy::set_algorithm(&mut table, option.value()?, option, out);
        }
        for (option, key) in [(get("ksk-size"), "ksk-bits"), (get("zsk-size"), "zsk-bits")] {
            let Some(option) = option else { continue };
            policy::set_bits(
                &mut table,
                key,
                option.number()?.try_into().unwrap_or(u32::MAX),
                option,
                out,
            );
        }
        table.set_duration("signature-lifetime", time("rrsig-lifetime", 14 * DAY)?);
        for (option, key) in
            [(get("rrsig-refresh"), "signature-refresh"), (get("dnskey-ttl"), "dnskey-ttl")]
        {
            option
                .map(Setting::duration)
                .transpose()?
                .inspect(|&time| table.set_duration(key, time));
        }
        if is_online {
            table.set("denial", "compact");
        } else if flag("nsec3", false)? {
            let number = |name, default| get(name).map_or(Ok(default), Setting::number);
            let (iterations, has_salt) = (
                number("nsec3-iterations", 0)?.min(65_535) as u32,
                number("nsec3-salt-length", 8)? > 0,
            );
            policy::set_nsec3(&mut table, flag("nsec3-opt-out", false)?, iterations, has_salt, out);
        } else {
            table.set("denial", "nsec");
        }
        parent(item, &mut table, definitions, out)?;
        if is_manual {
            table.set_all(&policy::zone_table(None));
            return Ok(Policy { table, store });
        }
        // Our own `default` and `insecure` stay what the manual says.
        let id = item.map_or("default", Item::id);
        let prefix = if ["default", "insecure"].contains(&id) { "knot-" } else { "" };
        let stem = format!("{prefix}{id}{}", if is_online { "-online" } else { "" });
        let name = policy::free_name(&stem, |name| {
            self.names.contains(name) || (name != id && definitions.find("policy", name).is_some())
        });
        self.names.insert(name.clone());
        out.named_table("policy", &name, table);
        Ok(Policy { table: policy::zone_table(Some(&name)), store })
    }

    /// Gives the folder of a store of PEM files, unless it is the usual one.
    fn keystore(
        &mut self,
        line: &'a Setting,
        policy: &mut Table,
        definitions: &Definitions<'a>,
        out: &mut Output,
    ) -> Result<Option<PathBuf>, Diagnostic> {
        let id = line.value()?;
        if id == "default" && definitions.find("keystore", id).is_none() {
            return Ok(None);
        }
        let item = definitions.item("keystore", id, line)?;
        let config = item.text("config")?.unwrap_or("keys");
        // Taken for a folder, a URI would bring its PIN into a command.
        if !item.get("backend").is_some_and(|it| it.is("pkcs11")) && !config.starts_with("pkcs11:")
        {
            return Ok(Some(kasp_db(definitions)?.join(config)).filter(|_| config != "keys"));
        }
        policy.set("hsm", id);
        if self.tokens.insert(id) {
            // Without a module, the last word may be the end of a PIN.
            let is_module = |word: &str| word.starts_with('/') || word.ends_with(".so");
            let parts = config.trim_end().rsplit_once(' ').filter(|(_, last)| is_module(last));
            let (uri, module) = parts.unwrap_or((config, ""));
            let label =
                uri.split([':', ';', '?', '&']).find_map(|part| part.strip_prefix("token="));
            let mut hsm = Table::default();
            hsm.set("module", module);
            hsm.set("token", label.unwrap_or_default().replace("%20", " "));
            hsm.set("pin-file", format!("{id}.pin"));
            let reason = format!(
                "check the token's label, and save its PIN as `{id}.pin` beside the new config"
            );
            out.report_changed(&item.head, &reason);
            out.named_table("hsm", id, hsm);
        }
        Ok(None)
    }
}

/// What the zone tells its parent, and how it learns of the DS.
fn parent<'a>(
    policy: Option<&'a Item>,
    table: &mut Table,
    definitions: &Definitions<'a>,
    out: &mut Output,
) -> Result<(), Diagnostic> {
    let Some(policy) = policy else { return Ok(()) };
    match policy.get("cds-cdnskey-publish") {
        Some(option) if option.is("none") => table.set("cds", false),
        Some(option) if option.is("delete-dnssec") => {
            table.set("cds", false);
            out.report_dropped(
                option,
                r#"to have the DS removed, give the zone policy = "insecure""#,
            );
        }
        _ => {}
    }
    let Some(line) = policy.get("ksk-submission") else { return Ok(()) };
    let submission = definitions.item("submission", line.value()?, line)?;
    let remotes = remotes::items(submission.values("parent"), definitions)?;
    table.set_list_if_any("parent", peer::tables(&remotes::peers(&remotes, definitions, out)?));
    table.set_duration(
        "check-interval",
        submission.get("check-interval").map_or(Ok(3600), Setting::duration)?.max(1),
    );
    Ok(())
}

fn kasp_db(definitions: &Definitions<'_>) -> Result<PathBuf, Diagnostic> {
    let name = definitions.setting("database", "kasp-db").map_or(Ok("keys"), Setting::value)?;
    Ok(definitions.storage(definitions.setting("database", "storage"))?.join(name))
}
