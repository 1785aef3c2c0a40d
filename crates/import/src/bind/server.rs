//! The `options` that concern the whole server, as `[server]`, `[tls]` and `[rrl]`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use diagnostic::Diagnostic;
use wire::NameBuf;

use super::acl::{Acls, Bound};
use super::definitions::Definitions;
use super::statement::{Statement, all, find};
use super::views::Views;
use super::{settings, unsupported};
use crate::addresses::Addresses;
use crate::origin::is_among;
use crate::output::{Output, Table};
use crate::server_tables::{
    set_exempt, set_listen, set_number, set_proxies, set_text, write_dnstap,
};

pub(super) const TLS_OPTIONS: &str = "cert-file key-file ca-file remote-hostname protocols";
/// The options that are read elsewhere than in the loop of [`convert`].
const OTHER_OPTIONS: &str = "directory port tls-port listen-on listen-on-v6 rate-limit catalog-zones \
    allow-proxy dnstap dnstap-output blackhole match-clients match-destinations match-recursive-only";
/// Neighbouring addresses of a list merge into a prefix. A shorter prefix is meant as a network.
const MAX_HOST_BITS: u8 = 3;

pub(super) fn convert<'a>(
    outside: &'a Definitions<'a>,
    views: &'a Views<'a>,
    acls: &mut Acls<'a>,
    out: &mut Output,
) -> Result<(), Diagnostic> {
    let definitions = match &Vec::from_iter(views.reached())[..] {
        [only] => &only.definitions,
        several => {
            several
                .iter()
                .flat_map(|it| &it.definitions.view)
                .for_each(|it| report_in_view(it, out));
            outside
        }
    };
    let (mut server, mut tls) = (Table::default(), Table::default());
    let mut has_proxies = false;
    let is_proxied =
        all(definitions.options, "listen-on listen-on-v6").any(|it| it.after("proxy").is_some());
    if let Some(option) = find(definitions.options, "allow-proxy").filter(|_| is_proxied) {
        let proxies = acls.clients(option, Bound::Fewest, out)?;
        has_proxies = set_proxies(&mut server, proxies.of(None), option, out);
    }
    listeners(definitions, acls, has_proxies, &mut server, &mut tls, out)?;
    for option in definitions.options.iter().chain(definitions.view.iter().copied()) {
        let mut number = |key, range| {
            option.number().map(|number| set_number(&mut server, key, (number, range), option, out))
        };
        match &*option.name {
            "max-udp-size" => number("edns-size", 512..=4096)?,
            "tcp-clients" => number("max-tcp-connections", 1..=1_000_000)?,
            "transfers-in" => number("max-transfers-in", 1..=10_000)?,
            "transfers-out" => number("max-transfers-out", 1..=10_000)?,
            // BIND counts tenths of a second.
            "tcp-idle-timeout" => server.set_duration(
                "tcp-idle-timeout",
                option.number()?.div_ceil(10).clamp(1, 120) as u32,
            ),
            "minimal-responses" => server.set("minimal-responses", option.flag().unwrap_or(false)),
            "send-report-channel" => match option.value()?.parse::<NameBuf>() {
                Ok(agent) if agent.is_root() => {}
                Ok(agent) => server.set("report-channel", agent.to_string()),
                Err(_) => return Err(option.error("this is no domain name")),
            },
            "answer-cookie" => server.set("cookies", option.flag()?),
            "hostname" if option.is("none") => server.set("identity", ""),
            "hostname" => set_text(&mut server, "identity", option.value()?, option, out),
            "server-id" if option.is("none") => {}
            "server-id" if option.is("hostname") => {
                out.report_dropped(option, "write the host's name as `nsid`")
            }
            "server-id" => set_text(&mut server, "nsid", option.value()?, option, out),
            "version" => {
                server.set("hide-version", true);
                if !option.is("none") {
                    out.report_changed(option, "the version cannot be replaced, so it is hidden");
                }
            }
            name if is_among(name, OTHER_OPTIONS) || is_among(name, settings::OPTIONS) => {}
            _ => unsupported::report(option, out),
        }
    }
    out.comment("BIND's user is not in its config. If zonecast starts as root, set `user`.");
    out.table("server", server);
    if !tls.is_empty() {
        out.table("tls", tls);
    }
    dnstap(definitions, out)?;
    definitions.inherited(&[], "rate-limit").map_or(Ok(()), |option| rate_limit(option, acls, out))
}

/// Reports an option of one view among several, unless it is for the view's match or its zones.
fn report_in_view(option: &Statement, out: &mut Output) {
    match &*option.name {
        "rate-limit" | "max-udp-size" => {
            out.report_dropped(option, "one value holds for all views; move it to `options`")
        }
        name if is_among(name, OTHER_OPTIONS) || is_among(name, settings::OPTIONS) => {}
        _ => unsupported::report(option, out),
    }
}

fn listeners<'a>(
    definitions: &'a Definitions<'a>,
    acls: &mut Acls<'a>,
    has_proxies: bool,
    server: &mut Table,
    tls: &mut Table,
    out: &mut Output,
) -> Result<(), Diagnostic> {
    let (mut cleartext, mut secure, mut certificate) = (Vec::new(), Vec::new(), None);
    for (name, any) in [
        ("listen-on", IpAddr::from(Ipv4Addr::UNSPECIFIED)),
        ("listen-on-v6", Ipv6Addr::UNSPECIFIED.into()),
    ] {
        if find(definitions.options, name).is_none() {
            cleartext.push(SocketAddr::new(any, definitions.port));
        }
        for option in all(definitions.options, name) {
            let tls_name = option.after("tls").filter(|name| !name.eq_ignore_ascii_case("none"));
            let reason_to_drop = match tls_name {
                _ if option.after("http").is_some() => Some("there is no DNS over HTTPS"),
                // Without `proxy-from`, every client would get the access of the proxy's address.
                _ if option.after("proxy").is_some_and(|it| !has_proxies || it != "plain") => {
                    Some("nothing listens on this port")
                }
                Some("ephemeral") => Some("`[tls]` needs a certificate in a file"),
                Some(name) if *certificate.get_or_insert(name) != name => {
                    Some("all TLS listeners have one certificate")
                }
                _ => None,
            };
            if let Some(reason) = reason_to_drop {
                out.report_dropped(option, reason);
                continue;
            }
            let (list, port) = match tls_name {
                Some(_) => (&mut secure, definitions.tls_port),
                None => (&mut cleartext, definitions.port),
            };
            let port = option.parsed_after("port")?.unwrap_or(port);
            let clients = acls.clients(option, Bound::Fewest, out)?;
            let hosts = hosts(clients.of(None), any, option, out);
            list.extend(hosts.into_iter().map(|host| SocketAddr::new(host, port)));
            let Some(name) = tls_name.filter(|_| !secure.is_empty()) else { continue };
            let statement = definitions.named("tls", name, option)?;
            set_listen(tls, secure.clone(), port, out);
            for (name, key) in
                [("cert-file", "certificate"), ("key-file", "key"), ("ca-file", "client-ca")]
            {
                if let Some(file) = find(statement.block()?, name) {
                    tls.set_path(key, &definitions.path(file)?);
                }
            }
            // Without a list, BIND takes what OpenSSL does.
            let protocols =
                find(statement.block()?, "protocols").map(Statement::block).transpose()?;
            if protocols
                .is_none_or(|list| list.iter().any(|it| it.name.eq_ignore_ascii_case("tlsv1.2")))
            {
                tls.set("min-version", "1.2");
            }
            unsupported::report_others(statement.block()?, TLS_OPTIONS, out);
        }
    }
    if cleartext.contains(&(Ipv4Addr::UNSPECIFIED, 53).into()) {
        out.warn(Diagnostic::warning(
            "`listen` has 0.0.0.0:53, where BIND takes each of the machine's addresses by itself",
            "beside another server on port 53, such as systemd-resolved at 127.0.0.53, zonecast \
             cannot start; list the machine's addresses in `listen` then",
        ));
    }
    set_listen(server, cleartext, definitions.port, out);
    Ok(())
}

/// What to listen on, in the family of `any`. BIND takes the machine's addresses that match.
fn hosts(addresses: &Addresses, any: IpAddr, option: &Statement, out: &mut Output) -> Vec<IpAddr> {
    let mut hosts = Vec::new();
    for net in addresses.prefixes().into_iter().filter(|net| net.addr().is_ipv4() == any.is_ipv4())
    {
        match net.max_prefix_len() - net.prefix_len() {
            _ if net.prefix_len() == 0 => hosts.push(any),
            ..=MAX_HOST_BITS => hosts.extend(
                net.subnets(net.max_prefix_len()).into_iter().flatten().map(|it| it.addr()),
            ),
            _ => {
                out.report_dropped(
                    option,
                    "`listen` takes addresses and no networks; give the machine's own",
                );
                return Vec::new();
            }
        }
    }
    hosts
}

fn dnstap(definitions: &Definitions<'_>, out: &mut Output) -> Result<(), Diagnostic> {
    let Some(output) = find(definitions.options, "dnstap-output") else { return Ok(()) };
    let kinds = definitions.inherited(&[], "dnstap").map_or(Ok(&[][..]), Statement::last_block)?;
    match Vec::from_iter(output.words())[..] {
        _ if !kinds.iter().any(|it| is_among(&it.name, "all auth update")) => {
            out.report_dropped(output, "`dnstap` in `options` asks for no authoritative messages");
        }
        [_, kind @ ("file" | "unix"), path, ref rest @ ..] => {
            if !rest.is_empty() {
                out.report_changed(
                    output,
                    "the file is not rolled by its size; let logrotate move it",
                );
            }
            write_dnstap(kind, definitions.directory.join(path).display(), out);
        }
        _ => return Err(output.error("this takes `file` or `unix`, and a path")),
    }
    Ok(())
}

fn rate_limit<'a>(
    option: &'a Statement,
    acls: &mut Acls<'a>,
    out: &mut Output,
) -> Result<(), Diagnostic> {
    let (block, mut rrl) = (option.last_block()?, Table::default());
    if find(block, "responses-per-second").is_none_or(|rate| rate.is("0")) {
        out.report_dropped(
            option,
            "one rate holds for all responses, and `responses-per-second` gives none",
        );
        out.flush();
        return Ok(());
    }
    for option in block {
        let mut number = |key, range| {
            option.number().map(|number| set_number(&mut rrl, key, (number, range), option, out))
        };
        match &*option.name {
            "responses-per-second" => number("rate", 1..=u32::MAX)?,
            "slip" => number("slip", 0..=1000)?,
            "ipv4-prefix-length" => number("ipv4-prefix-length", 0..=32)?,
            "ipv6-prefix-length" => number("ipv6-prefix-length", 0..=128)?,
            "log-only" => rrl.set("dry-run", option.flag()?),
            "exempt-clients" => {
                set_exempt(&mut rrl, acls.clients(option, Bound::Fewest, out)?.of(None))
            }
            _ => out.report_dropped(
                option,
                "one rate holds for all responses, in a table of fixed size",
            ),
        }
    }
    out.table("rrl", rrl);
    Ok(())
}
