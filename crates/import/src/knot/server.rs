//! The `server` section and the global modules, as `[server]`, `[tls]` and `[rrl]`.

use std::net::SocketAddr;

use diagnostic::Diagnostic;

use super::definitions::{Definitions, Module};
use super::item::socket;
use crate::addresses::Addresses;
use crate::files::folder_of;
use crate::output::{Output, Table};
use crate::server_tables::{
    set_exempt, set_listen, set_number, set_proxies, set_text, write_dnstap,
};

pub(super) fn convert(definitions: &Definitions<'_>, out: &mut Output) -> Result<(), Diagnostic> {
    let mut server = Table::default();
    let addresses = listeners(definitions, "listen", 53, out);
    set_listen(&mut server, addresses, 53, out);
    for &option in definitions.section("server") {
        let mut number = |key, range| {
            option.number().map(|number| set_number(&mut server, key, (number, range), option, out))
        };
        let text = option.values.first().map_or("", |text| text);
        match &*option.name {
            "udp-workers" => number("workers", 1..=1024)?,
            "tcp-max-clients" => number("max-tcp-connections", 1..=1_000_000)?,
            "tcp-idle-timeout" => {
                server.set_duration("tcp-idle-timeout", option.duration()?.max(1))
            }
            "identity" => set_text(&mut server, "identity", text, option, out),
            "nsid" if !text.is_empty() => set_text(&mut server, "nsid", text, option, out),
            "user" => server.set("user", text.split(':').next().unwrap_or(text)),
            "version" => {
                server.set("hide-version", true);
                if !text.is_empty() {
                    out.report_changed(option, "the version cannot be replaced, so it is hidden");
                }
            }
            _ => {}
        }
    }
    if let Some(option) = definitions.setting("server", "proxy-allowlist") {
        let lines = definitions.section("server").iter().filter(|it| it.name == option.name);
        let sets = lines.flat_map(|line| line.values.iter().map(|text| line.addresses(text)));
        set_proxies(
            &mut server,
            &Addresses::union_of(sets.collect::<Result<Vec<_>, _>>()?),
            option,
            out,
        );
    }
    edns_size(definitions, &mut server, out)?;
    out.table("server", server);
    tls(definitions, out)?;
    let (mut has_rate_limit, mut has_dnstap) = (false, false);
    for module in definitions.global_modules()? {
        match module.name {
            "mod-rrl" if !std::mem::replace(&mut has_rate_limit, true) => rate_limit(&module, out)?,
            "mod-dnstap" if !std::mem::replace(&mut has_dnstap, true) => {
                dnstap(&module, definitions, out)?
            }
            "mod-queryacl" => {}
            _ => report_module(&module, out),
        }
    }
    out.flush();
    Ok(())
}

/// For a module that has no key of ours.
pub(super) fn report_module(module: &Module<'_>, out: &mut Output) {
    let reason = match module.name {
        "mod-cookies" => return,
        "mod-rrl" => "one `[rrl]` holds for all zones",
        "mod-dnstap" => "one `[dnstap]` holds for all zones",
        "mod-stats" => "use `ctl stats`, or set `metrics`",
        name => &format!("zonecast has nothing like `{name}`, so what it does or answers is lost"),
    };
    out.report_dropped(module.line, reason);
}

fn listeners(
    definitions: &Definitions<'_>,
    name: &str,
    port: u16,
    out: &mut Output,
) -> Vec<SocketAddr> {
    let mut addresses = Vec::new();
    for option in definitions.section("server").iter().filter(|it| it.name == name) {
        for text in &option.values {
            match socket(text, port) {
                Some(address) => addresses.push(address),
                None => out.report_changed(option, "`listen` takes only IP addresses"),
            }
        }
    }
    addresses
}

fn edns_size(
    definitions: &Definitions<'_>,
    server: &mut Table,
    out: &mut Output,
) -> Result<(), Diagnostic> {
    let setting = |name| definitions.setting("server", name);
    let mut sizes = Vec::new();
    for name in ["udp-max-payload-ipv4", "udp-max-payload-ipv6"] {
        let option = setting(name).or(setting("udp-max-payload"));
        sizes.push((option.map_or(Ok(1232), |it| it.number())?, option));
    }
    let least = sizes[0].0.min(sizes[1].0);
    for (size, option) in sizes {
        let Some(option) = option else { continue };
        set_number(server, "edns-size", (least, 512..=4096), option, out);
        if size != least {
            out.report_changed(option, "one size holds for IPv4 and IPv6, so the smaller is used");
        }
    }
    Ok(())
}

fn tls(definitions: &Definitions<'_>, out: &mut Output) -> Result<(), Diagnostic> {
    let setting = |name| definitions.setting("server", name);
    let (addresses, mut tls) = (listeners(definitions, "listen-tls", 853, out), Table::default());
    let of_quic = listeners(definitions, "listen-quic", 853, out);
    let Some(listen) = setting("listen-tls")
        .or(setting("listen-quic"))
        .filter(|_| addresses.len() + of_quic.len() > 0)
    else {
        return Ok(());
    };
    let Some((certificate, key)) = setting("cert-file").zip(setting("key-file")) else {
        out.report_dropped(listen, "`[tls]` needs a certificate in a file");
        return Ok(());
    };
    if !addresses.is_empty() {
        set_listen(&mut tls, addresses, 853, out);
    }
    tls.set_path("certificate", &folder_of(definitions.main).join(certificate.value()?));
    tls.set_path("key", &folder_of(definitions.main).join(key.value()?));
    out.table("tls", tls);
    if !of_quic.is_empty() {
        let mut quic = Table::default();
        set_listen(&mut quic, of_quic, 853, out);
        out.table("quic", quic);
    }
    Ok(())
}

fn dnstap(
    module: &Module<'_>,
    definitions: &Definitions<'_>,
    out: &mut Output,
) -> Result<(), Diagnostic> {
    let sink = module.item.map(|it| it.text("sink")).transpose()?.flatten().unwrap_or_default();
    let path = |name: &str| folder_of(definitions.main).join(name);
    match (sink.strip_prefix("unix:"), sink.strip_prefix("tcp:").map(|it| socket(it, 0))) {
        (Some(name), _) => write_dnstap("unix", path(name).display(), out),
        (_, Some(Some(address))) if address.port() != 0 => write_dnstap("tcp", address, out),
        (_, None) if !sink.is_empty() => write_dnstap("file", path(sink).display(), out),
        _ => out.report_dropped(module.line, "its `sink` is no path, and no address with a port"),
    }
    Ok(())
}

fn rate_limit(module: &Module<'_>, out: &mut Output) -> Result<(), Diagnostic> {
    let (mut rrl, option) = (Table::default(), |name| module.item?.get(name));
    let rate = option("rate-limit").map(|it| it.number()).transpose()?;
    let Some((item, rate)) = module.item.zip(rate).filter(|(_, rate)| *rate > 0) else {
        out.report_dropped(module.line, "it gives no `rate-limit`; add an `[rrl]` table");
        return Ok(());
    };
    out.report_changed(
        module.line,
        "`rate` counts similar responses to a network, and not all responses to an address",
    );
    set_number(&mut rrl, "rate", (rate, 1..=u32::MAX), module.line, out);
    let slip = option("slip").map_or(Ok(1), |it| it.number())?;
    set_number(&mut rrl, "slip", (slip, 0..=1000), module.line, out);
    item.addresses("whitelist")?.inspect(|addresses| set_exempt(&mut rrl, addresses));
    item.flag("dry-run")?.inspect(|&is_on| rrl.set("dry-run", is_on));
    out.table("rrl", rrl);
    Ok(())
}
