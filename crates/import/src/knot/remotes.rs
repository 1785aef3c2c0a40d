//! Knot's `remote` and `remotes` items, as peers.

use diagnostic::Diagnostic;
use toml_edit::Array;

use super::definitions::Definitions;
use super::item::{Item, Setting, socket};
use crate::files::folder_of;
use crate::output::{Output, Table};
use crate::peer::{Peer, SOURCE_PORT, UNVERIFIED_TLS};
use crate::tsig_keys::NO_KEY;

/// A short list of large groups would otherwise make very many.
const MAX_REMOTES: usize = 10_000;

/// The remotes that `ids` name, by themselves or in a group.
pub(super) fn items<'a>(
    ids: Vec<(&'a Setting, &'a str)>,
    definitions: &Definitions<'a>,
) -> Result<Vec<&'a Item>, Diagnostic> {
    let mut remotes = Vec::new();
    for (line, id) in ids {
        let group =
            definitions.find("remotes", id).filter(|_| definitions.find("remote", id).is_none());
        for (line, id) in group.map_or(vec![(line, id)], |group| group.values("remote")) {
            remotes.push(definitions.item("remote", id, line)?);
        }
        if remotes.len() > MAX_REMOTES {
            return Err(line.error(format!("this names over {MAX_REMOTES} remotes")));
        }
    }
    Ok(remotes)
}

/// One peer for each address of each remote.
pub(super) fn peers(
    remotes: &[&Item],
    definitions: &Definitions<'_>,
    out: &mut Output,
) -> Result<Vec<Peer>, Diagnostic> {
    let mut peers = Vec::new();
    for remote in remotes {
        let key = remote.text("key")?.map(|name| definitions.keys.get(name));
        if key == Some(None) {
            out.report_dropped(&remote.head, NO_KEY);
            continue;
        }
        let quic = remote.flag("quic")? == Some(true);
        let tls = (quic || remote.flag("tls")? == Some(true))
            .then(|| tls(remote, definitions, out))
            .transpose()?;
        let (mut sources, mut latest) = (remote.values("via").into_iter(), [None; 2]);
        for (line, text) in remote.values("address") {
            // The Nth address is reached from the last of the first N sources that is of its family.
            if let Some((line, source)) =
                sources.next().and_then(|(line, text)| Some((line, socket(text, 0)?)))
            {
                latest[usize::from(source.is_ipv6())] = Some(source.ip());
                if source.port() != 0 {
                    out.report_changed(line, SOURCE_PORT);
                }
            }
            let Some(address) = socket(text, if tls.is_some() { 853 } else { 53 }) else {
                out.report_changed(line, "a peer needs an IP address");
                continue;
            };
            let (key, source) =
                (key.flatten().map(Into::into), latest[usize::from(address.is_ipv6())]);
            peers.push(Peer { address, key, source, tls: tls.clone(), quic, ixfr: true });
        }
    }
    Ok(peers)
}

fn tls(
    remote: &Item,
    definitions: &Definitions<'_>,
    out: &mut Output,
) -> Result<Table, Diagnostic> {
    let (mut table, pins) = (Table::default(), remote.values("cert-key"));
    match pins.is_empty() {
        true => out.report_changed(&remote.head, UNVERIFIED_TLS),
        false => table.set("pins", Array::from_iter(pins.iter().map(|(_, pin)| *pin))),
    }
    // Knot shows its own certificate to the servers that it connects to.
    if let [Some(certificate), Some(key)] =
        ["cert-file", "key-file"].map(|name| definitions.setting("server", name))
    {
        table.set_path("certificate", &folder_of(definitions.main).join(certificate.value()?));
        table.set_path("key", &folder_of(definitions.main).join(key.value()?));
    }
    Ok(table)
}
