//! BIND's `dnssec-policy` statements, and a zone's `dnssec` table.

use std::collections::HashMap;
use std::path::PathBuf;

use diagnostic::Diagnostic;

use super::definitions::Definitions;
use super::statement::{Statement, duration, find, flag};
use super::{peers, unsupported};
use crate::output::{Output, Table};
use crate::{peer, policy};

const DAY: u32 = 86_400;

#[derive(Default)]
pub(super) struct Policies {
    /// By BIND's name. Each is written when a zone first uses it.
    written: HashMap<String, Policy>,
    has_told_of_parents: bool,
}

#[derive(Clone)]
struct Policy {
    name: String,
    is_inline: bool,
    /// The folder of the keys' `key-store`.
    store: Option<PathBuf>,
}

pub(super) struct Signing<'a> {
    /// The option that turns signing on.
    pub(super) option: &'a Statement,
    pub(super) table: Table,
    pub(super) key_folder: PathBuf,
    /// Whether BIND keeps the signed zone apart, in `FILE.signed`.
    pub(super) is_inline: bool,
    /// Under `insecure`, a zone may have no keys left.
    pub(super) is_ending: bool,
}

impl Policies {
    /// How the zone with these `options` is signed, if it is.
    pub(super) fn signing<'a>(
        &mut self,
        options: &'a [Statement],
        definitions: &'a Definitions<'a>,
        out: &mut Output,
    ) -> Result<Option<Signing<'a>>, Diagnostic> {
        let inherited = |name| definitions.inherited(options, name);
        let named = inherited("dnssec-policy").filter(|it| !it.is("none"));
        // Up to BIND 9.18, this follows the times in the key files, as a zone without a policy does here.
        let by_times = inherited("auto-dnssec").filter(|it| !it.is("off"));
        let Some(option) = named.or(by_times) else { return Ok(None) };
        let policy = named.map(|option| self.policy(option, definitions, out)).transpose()?;
        let mut table = policy::zone_table(policy.as_ref().map(|it| &*it.name));
        let is_checked =
            policy.is_some() && inherited("checkds").is_none_or(|it| it.flag().ok() != Some(false));
        if let Some(list) = find(options, "parental-agents").filter(|_| is_checked) {
            let peers = peers::read(list, "parental-source", options, definitions, out)?;
            table.set_list_if_any("parent", peer::tables(&peers));
        } else if is_checked
            && !inherited("checkds").is_some_and(|it| it.is("explicit"))
            && !std::mem::replace(&mut self.has_told_of_parents, true)
        {
            let reason = "for each zone without `parental-agents`, BIND finds the parent's servers and \
                          asks them for the DS; set `parent`, or a KSK rollover waits for `zonecast ctl ds-seen`";
            out.report_changed(inherited("checkds").unwrap_or(option), reason);
        }
        let key_directory =
            inherited("key-directory").map(|it| definitions.path(it)).transpose()?;
        let store = policy.as_ref().and_then(|it| it.store.clone());
        let is_inline = find(options, "inline-signing").map(Statement::flag).transpose()?;
        Ok(Some(Signing {
            option,
            table,
            key_folder: store.or(key_directory).unwrap_or(definitions.directory.clone()),
            is_inline: is_inline.unwrap_or(policy.is_some_and(|it| it.is_inline)),
            is_ending: option.is("insecure"),
        }))
    }

    fn policy<'a>(
        &mut self,
        option: &Statement,
        definitions: &'a Definitions<'a>,
        out: &mut Output,
    ) -> Result<Policy, Diagnostic> {
        let name = option.value()?;
        if let Some(policy) = self.written.get(name) {
            return Ok(policy.clone());
        }
        let mut policy = Policy { name: name.into(), is_inline: true, store: None };
        let block = match name {
            "insecure" => return Ok(policy),
            "default" => {
                let is_taken = |name: &str| definitions.find("dnssec-policy", name).is_some();
                policy.name = policy::free_name("bind-default", is_taken);
                &[]
            }
            _ => definitions.named("dnssec-policy", name, option)?.block()?,
        };
        let of_zone = out.take_comments();
        let table = policy.convert(block, definitions, out)?;
        out.named_table("policy", &policy.name, table);
        out.restore_comments(&of_zone);
        self.written.insert(name.into(), policy.clone());
        Ok(policy)
    }
}

impl Policy {
    /// What `block` does not give has BIND's default.
    fn convert<'a>(
        &mut self,
        block: &[Statement],
        definitions: &'a Definitions<'a>,
        out: &mut Output,
    ) -> Result<Table, Diagnostic> {
        let mut table = Table::default();
        table.set("keys", "csk");
        table.set("algorithm", "ecdsap256sha256");
        if let Some(keys) = find(block, "keys") {
            self.keys(keys, &mut table, definitions, out)?;
        }
        let time = |name, default| find(block, name).map_or(Ok(default), Statement::duration);
        table.set_duration("dnskey-ttl", time("dnskey-ttl", 3600)?);
        table.set_duration("signature-lifetime", time("signatures-validity", 14 * DAY)?);
        table.set_duration("signature-refresh", time("signatures-refresh", 5 * DAY)?);
        table.set_duration("parent-ds-ttl", time("parent-ds-ttl", DAY)?);
        // Our one delay is added to every wait, so it is the longest that BIND adds to any.
        let delay =
            time("zone-propagation-delay", 300)?.max(time("parent-propagation-delay", 3600)?);
        let safety = time("publish-safety", 3600)?.max(time("retire-safety", 3600)?);
        table.set_duration("propagation-delay", delay.saturating_add(safety));
        match find(block, "nsec3param") {
            Some(option) => {
                let opts_out = option.after("optout").map(flag);
                let opts_out = opts_out
                    .unwrap_or(Some(false))
                    .ok_or_else(|| option.error("`optout` takes yes or no"))?;
                let has_salt = option.parsed_after("salt-length")?.is_some_and(|len: u8| len > 0);
                policy::set_nsec3(
                    &mut table,
                    opts_out,
                    option.parsed_after("iterations")?.unwrap_or(0),
                    has_salt,
                    out,
                );
            }
            None => table.set("denial", "nsec"),
        }
        self.other_options(block, &mut table, out)?;
        Ok(table)
    }

    fn other_options(
        &mut self,
        block: &[Statement],
        table: &mut Table,
        out: &mut Output,
    ) -> Result<(), Diagnostic> {
        let digests = find(block, "cds-digest-types").map(Statement::last_block).transpose()?;
        let has_cdnskey = find(block, "cdnskey").map_or(Ok(true), Statement::flag)?;
        let has_none = !has_cdnskey && digests.is_some_and(<[_]>::is_empty);
        let is_usual = has_cdnskey
            && digests.is_none_or(
                |it| matches!(it, [only] if ["2", "sha-256", "sha256"].contains(&&*only.name)),
            );
        for option in block {
            match &*option.name {
                "keys"
                | "dnskey-ttl"
                | "signatures-validity"
                | "signatures-refresh"
                | "parent-ds-ttl"
                | "zone-propagation-delay"
                | "parent-propagation-delay"
                | "publish-safety"
                | "retire-safety"
                | "nsec3param" => {}
                // Our waits use the TTLs that were served.
                "max-zone-ttl" => {}
                "inline-signing" => self.is_inline = option.flag()?,
                "cdnskey" | "cds-digest-types" if has_none => table.set("cds", false),
                "cdnskey" | "cds-digest-types" if is_usual => {}
                "cdnskey" | "cds-digest-types" => {
                    out.report_changed(option, "both CDNSKEY and a CDS with SHA-256 are published")
                }
                "offline-ksk" | "manual-mode" if !option.flag()? => {}
                "offline-ksk" => {
                    table.set("offline-ksk", true);
                    table.set("ksk-lifetime", "0");
                    out.report_changed(
                        option,
                        "after each zone's `key import`, run `zonecast key import-skr`",
                    );
                }
                "manual-mode" => {
                    ["ksk-lifetime", "zsk-lifetime"]
                        .into_iter()
                        .for_each(|key| table.set(key, "0"));
                    out.report_changed(
                        option,
                        "no key rolls until `zonecast ctl rollover`, which then takes all steps",
                    );
                }
                "signatures-validity-dnskey" => {
                    out.report_dropped(option, "all signatures have one `signature-lifetime`")
                }
                _ => unsupported::report(option, out),
            }
        }
        Ok(())
    }

    /// Reads each `ROLE [key-directory | key-store NAME] lifetime TIME algorithm NAME [BITS]`.
    fn keys<'a>(
        &mut self,
        keys: &Statement,
        table: &mut Table,
        definitions: &'a Definitions<'a>,
        out: &mut Output,
    ) -> Result<(), Diagnostic> {
        let mut taken: Vec<&str> = Vec::new();
        for key in keys.last_block()? {
            let values = key.after("lifetime").and_then(duration).zip(key.after("algorithm"));
            let (Some((lifetime, algorithm)), role @ ("csk" | "ksk" | "zsk")) =
                (values, &*key.name)
            else {
                return Err(key.error(
                    "a key reads `csk lifetime TIME algorithm NAME`, or starts with `ksk` or `zsk`",
                ));
            };
            if !matches!((&taken[..], role), ([], _) | (["ksk"], "zsk") | (["zsk"], "ksk")) {
                let reason = "a policy has one CSK, or one KSK and one ZSK, so other keys will be rolled \
                              away; see what `key import` and `zonecast key plan` say before you start";
                out.report_dropped(key, reason);
                continue;
            }
            taken.push(role);
            let prefix = if role == "zsk" { "zsk" } else { "ksk" };
            table.set("keys", if role == "csk" { "csk" } else { "split" });
            policy::set_algorithm(table, algorithm, key, out);
            table.set_duration(&format!("{prefix}-lifetime"), lifetime);
            let mut rest =
                key.words().skip_while(|word| !word.eq_ignore_ascii_case("algorithm")).skip(2);
            let bits = match rest.next() {
                Some(word) if word.eq_ignore_ascii_case("tag-range") => {
                    out.report_changed(key, "new keys may get any tag");
                    rest.nth(2)
                }
                bits => bits,
            };
            if let Some(bits) = bits.and_then(|bits| bits.parse().ok()) {
                policy::set_bits(table, &format!("{prefix}-bits"), bits, key, out);
            }
            let Some(name) = key.after("key-store").filter(|&name| name != "key-directory") else {
                continue;
            };
            let store = definitions.named("key-store", name, key)?.block()?;
            if let Some(uri) = find(store, "pkcs11-uri") {
                out.report_dropped(uri, "add an `[hsm.NAME]` for the token, and name it in the policy's `hsm`, before `key import`");
            }
            let folder = find(store, "directory").map(|it| definitions.path(it)).transpose()?;
            if taken.len() > 1 && folder != self.store {
                out.report_changed(
                    key,
                    "`key import` reads one folder; copy all of a zone's key files there first",
                );
            }
            self.store = self.store.take().or(folder);
        }
        Ok(())
    }
}
