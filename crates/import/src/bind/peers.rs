//! BIND's lists of remote servers, with what `server` and `tls` statements add to them.

use std::net::{IpAddr, SocketAddr};

use diagnostic::Diagnostic;

use super::definitions::Definitions;
use super::statement::{Item, Statement, find};
use crate::output::{Output, Table};
use crate::peer::{Peer, SOURCE_PORT, UNVERIFIED_TLS};
use crate::tsig_keys::NO_KEY;

pub(super) const SERVER_OPTIONS: &str =
    "keys request-ixfr transfer-source transfer-source-v6 notify-source notify-source-v6";
/// Lists may name other lists, so a short config could make many entries. A loop ends here too.
const MAX_ENTRIES: usize = 10_000;
const MAX_DEPTH: usize = 32;

/// What a list gives to those of its entries that do not say.
#[derive(Clone, Copy, Default)]
struct Defaults<'a> {
    port: Option<u16>,
    key: Option<&'a str>,
    tls: Option<&'a str>,
    /// For IPv4 and for IPv6.
    sources: [Option<&'a str>; 2],
}

struct Reader<'a, 'b> {
    definitions: &'a Definitions<'a>,
    zone: &'a [Statement],
    /// The option that gives the address to send from, such as `transfer-source`.
    source_option: &'static str,
    entries: usize,
    peers: Vec<Peer>,
    out: &'b mut Output,
}

/// The servers in the block of `list`, for a zone with these options.
pub(super) fn read<'a>(
    list: &'a Statement,
    source_option: &'static str,
    zone: &'a [Statement],
    definitions: &'a Definitions<'a>,
    out: &mut Output,
) -> Result<Vec<Peer>, Diagnostic> {
    let mut reader =
        Reader { definitions, zone, source_option, entries: 0, peers: Vec::new(), out };
    reader.list(list, Defaults::default(), 0)?;
    Ok(reader.peers)
}

impl<'a> Reader<'a, '_> {
    fn list(
        &mut self,
        list: &'a Statement,
        around: Defaults<'a>,
        depth: usize,
    ) -> Result<(), Diagnostic> {
        let sources = [
            list.after("source").or(around.sources[0]),
            list.after("source-v6").or(around.sources[1]),
        ];
        let around =
            Defaults { port: list.parsed_after("port")?.or(around.port), sources, ..around };
        // Only a catalog's `default-primaries` has options after its block.
        for entry in if list.name == "zone" { list.block()? } else { list.last_block()? } {
            self.entries += 1;
            if self.entries > MAX_ENTRIES || depth > MAX_DEPTH {
                let limits = format!("over {MAX_DEPTH} deep, or to over {MAX_ENTRIES} entries");
                return Err(
                    list.error(format!("lists of servers name each other in a loop, {limits}"))
                );
            }
            let own = Defaults {
                port: entry.parsed_after("port")?.or(around.port),
                key: entry.after("key").or(around.key),
                tls: entry.after("tls").or(around.tls),
                ..around
            };
            let is_option = |pair: &[Item]| {
                let name = pair[0].word().unwrap_or_default().to_ascii_lowercase();
                pair.len() == 2 && ["port", "key", "tls", "dscp"].contains(&&*name)
            };
            let first = entry.items[0].word().filter(|_| entry.items[1..].chunks(2).all(is_option));
            let first = first.ok_or_else(|| entry.error("this is no server, or lacks its `;`"))?;
            match first.parse() {
                Ok(address) => self.peer(entry, address, own)?,
                Err(_) if first.contains('%') => {
                    self.out.report_dropped(entry, "an address cannot name an interface")
                }
                Err(_) => self.list(
                    self.definitions.named("remote-servers", first, entry)?,
                    own,
                    depth + 1,
                )?,
            }
        }
        Ok(())
    }

    fn peer(
        &mut self,
        entry: &Statement,
        address: IpAddr,
        own: Defaults<'a>,
    ) -> Result<(), Diagnostic> {
        let (definitions, server) = (self.definitions, self.definitions.server(address));
        let of_server = find(server, "keys").and_then(|keys| match keys.block() {
            Ok(block) => block.first()?.words().next(),
            Err(_) => keys.words().nth(1),
        });
        let key = own.key.or(of_server).map(|name| definitions.keys.get(name));
        if key == Some(None) {
            self.out.report_dropped(entry, NO_KEY);
            return Ok(());
        }
        let tls = own.tls.filter(|name| !name.eq_ignore_ascii_case("none"));
        let tls = tls.map(|name| self.tls(entry, name)).transpose()?;
        let port =
            own.port.unwrap_or(if tls.is_some() { definitions.tls_port } else { definitions.port });
        let ixfr =
            find(server, "request-ixfr").or(definitions.inherited(self.zone, "request-ixfr"));
        let ixfr = ixfr
            .filter(|_| self.source_option == "transfer-source")
            .map_or(Ok(true), Statement::flag)?;
        let source = self.source(address, own, server);
        self.peers.push(Peer {
            quic: false,
            address: SocketAddr::new(address, port),
            key: key.flatten().map(Into::into),
            source,
            tls,
            ixfr,
        });
        Ok(())
    }

    fn source(
        &mut self,
        address: IpAddr,
        own: Defaults<'a>,
        server: &'a [Statement],
    ) -> Option<IpAddr> {
        let name = format!("{}{}", self.source_option, if address.is_ipv6() { "-v6" } else { "" });
        let option = find(server, &name).or(self.definitions.inherited(self.zone, &name));
        if let Some(option) =
            option.filter(|it| it.after("port").is_some_and(|port| !["*", "0"].contains(&port)))
        {
            self.out.report_changed(option, SOURCE_PORT);
        }
        let text =
            own.sources[usize::from(address.is_ipv6())].or_else(|| option?.words().nth(1))?;
        text.parse().ok().filter(|source: &IpAddr| source.is_ipv4() == address.is_ipv4())
    }

    fn tls(&mut self, entry: &Statement, name: &str) -> Result<Table, Diagnostic> {
        let block = match name.eq_ignore_ascii_case("ephemeral") {
            true => &[],
            false => self.definitions.named("tls", name, entry)?.block()?,
        };
        let mut table = Table::default();
        if let Some(option) = find(block, "remote-hostname") {
            table.set("name", option.value()?);
        }
        for (name, key) in [("ca-file", "ca"), ("cert-file", "certificate"), ("key-file", "key")] {
            if let Some(option) = find(block, name) {
                table.set_path(key, &self.definitions.path(option)?);
            }
        }
        if find(block, "remote-hostname ca-file").is_none() {
            self.out.report_changed(entry, UNVERIFIED_TLS);
        }
        super::unsupported::report_others(block, super::server::TLS_OPTIONS, self.out);
        Ok(table)
    }
}
