//! The `server:` clause, as `[server]`, `[log]`, `[tls]` and `[rrl]`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use diagnostic::Diagnostic;
use ipnet::IpNet;
use toml_edit::Array;

use super::access::split_port;
use super::syntax::{Clause, Statement};
use super::{clauses_of, unsupported};
use crate::addresses::Addresses;
use crate::files::{find_folder, folder_of, starting_folders};
use crate::output::{Output, Table};
use crate::server_tables::{set_proxies, write_dnstap};

/// Where NSD keeps its zone list, below the prefix that it was built for: as Linux distributions
/// build it, and as its own `configure` does.
const DEFAULT_ZONE_LISTS: [&str; 2] = ["var/lib/nsd/zone.list", "var/db/nsd/zone.list"];

/// The server's options that bear on keys and zones.
pub(crate) struct ServerOptions {
    pub(crate) zones_dir: PathBuf,
    pub(crate) zone_list: Option<PathBuf>,
    pub(crate) write_interval: u32,
    pub(crate) trusted_certificates: Option<String>,
    pub(crate) transfers_need_certificate: bool,
}

impl ServerOptions {
    /// Absolute, since the new config may be put anywhere.
    pub(crate) fn path(&self, name: &str) -> String {
        self.zones_dir.join(name).to_string_lossy().into()
    }
}

/// Hands out each option once, so that what is left can be reported.
struct UnreadOptions<'a> {
    left: Vec<&'a Statement>,
    out: &'a mut Output,
}

pub(crate) fn convert(
    clauses: &[Clause],
    main: &Path,
    out: &mut Output,
) -> Result<ServerOptions, Diagnostic> {
    let left = clauses_of(clauses, "server")
        .chain(clauses_of(clauses, "dnstap"))
        .flat_map(|clause| &clause.options)
        .collect();
    let mut options = UnreadOptions { left, out };
    let server_options = options.server_options(main)?;
    let (mut server, mut tls) = (Table::default(), Table::default());
    let has_proxies = options.proxies(clauses, &mut server)?;
    options.listeners(&server_options, has_proxies, &mut server, &mut tls)?;
    options
        .flag("minimal-responses")?
        .filter(|&is_on| !is_on)
        .inspect(|_| server.set("minimal-responses", false));
    options.dnstap(&server_options)?;
    options.resources(&mut server)?;
    options.identity(&server_options, &mut server)?;
    options.metrics(&mut server)?;
    let level = options.number("verbosity", 0..=i64::MAX)?;
    let rrl = options.rate_limit()?;

    let others = ["remote-control", "verify"].map(|kind| clauses_of(clauses, kind));
    let others = others.into_iter().flatten().flat_map(|clause| &clause.options);
    let UnreadOptions { left, out } = options;
    left.into_iter().chain(others).for_each(|option| unsupported::report(option, out));
    out.table("server", server);
    if let Some(level) = level {
        let mut log = Table::default();
        log.set("level", ["warn", "info", "debug", "trace"][level.min(3) as usize]);
        out.table("log", log);
    }
    if !tls.is_empty() {
        out.table("tls", tls);
    }
    out.table("rrl", rrl);
    Ok(server_options)
}

impl<'a> UnreadOptions<'a> {
    fn server_options(&mut self, main: &Path) -> Result<ServerOptions, Diagnostic> {
        let zones_dir = match self.last("zonesdir").map(Statement::value).transpose()? {
            Some(name) => find_folder(main, name),
            // NSD is built to look in the folder of its config.
            None => folder_of(main),
        };
        let path = |name: &str| (!name.is_empty()).then(|| zones_dir.join(name));
        let zone_list = match self.last("zonelistfile") {
            Some(option) => path(option.value()?),
            None => self.default_zone_list(main),
        };
        let bundle = self.text("tls-cert-bundle")?.and_then(path);
        let only = self.last("tls-auth-xfr-only").filter(|option| option.values != ["no"]);
        only.inspect(|option| {
            self.out.report_dropped(
                option,
                "no transfer is allowed; see `transfer-tls-only` and `client-ca`",
            )
        });
        Ok(ServerOptions {
            zone_list,
            write_interval: self.number("zonefiles-write", 1..=i32::MAX.into())?.unwrap_or(3600)
                as u32,
            trusted_certificates: bundle.map(|path| path.to_string_lossy().into()),
            transfers_need_certificate: only.is_some(),
            zones_dir,
        })
    }

    /// The config does not tell how NSD was built, so this takes the first list that exists. A config
    /// in `PREFIX/etc/nsd` suggests a build for that prefix.
    fn default_zone_list(&mut self, main: &Path) -> Option<PathBuf> {
        let folder = starting_folders(main).last().and_then(|folder| folder.canonicalize().ok());
        let folder = folder.filter(|folder| folder.ends_with("etc/nsd"));
        let prefix = folder.as_deref().and_then(|folder| folder.ancestors().nth(2));
        let prefixes = prefix.filter(|prefix| prefix.parent().is_some()).into_iter();
        let mut lists = (prefixes.chain([Path::new("/")]))
            .flat_map(|prefix| DEFAULT_ZONE_LISTS.map(|list| prefix.join(list)))
            // A list that we may not look at is kept, so that reading it reports why.
            .filter(|list| list.try_exists().unwrap_or(true));
        let first = lists.next()?;
        for other in lists {
            let message = format!("{} is read as NSD's zone list, and not this", first.display());
            let advice = "if NSD uses this one, name it in `zonelistfile:` and import again";
            self.out.warn(Diagnostic::warning(message, advice).in_file(&other));
        }
        Some(first)
    }

    fn listeners(
        &mut self,
        server_options: &ServerOptions,
        has_proxies: bool,
        server: &mut Table,
        tls: &mut Table,
    ) -> Result<(), Diagnostic> {
        let port = self.number("port", 1..=65535)?.unwrap_or(53) as u16;
        let tls_port = self.number("tls-port", 1..=65535)?.unwrap_or(853) as u16;
        let files = self.text("tls-service-pem")?.zip(self.text("tls-service-key")?);
        let has_ipv4 =
            (self.flag("do-ip4")? != Some(false)) & (self.flag("ip6-only")? != Some(true));
        let has_ipv6 =
            (self.flag("do-ip6")? != Some(false)) & (self.flag("ip4-only")? != Some(true));
        // Without `proxy-from`, every client would get the access of the proxy's address.
        let mut closed = self.all(&["proxy-protocol-port", "tls-auth-port"]);
        closed.retain(|option| {
            option.values != [""] && !(has_proxies && option.name == "proxy-protocol-port")
        });
        closed
            .iter()
            .for_each(|option| self.out.report_dropped(option, "nothing listens on this port"));
        let is_closed = |port: u16| closed.iter().any(|option| option.values == [port.to_string()]);

        let given = self.all(&["ip-address", "interface"]);
        let mut addresses = Vec::new();
        for option in &given {
            let (host, own_port) =
                split_port(option, option.values.first().map_or("", |text| text))?;
            let port = own_port.unwrap_or(port);
            match host.parse::<IpAddr>() {
                Err(_) => self.out.report_dropped(
                    option,
                    "`listen` takes addresses; give those of this interface",
                ),
                Ok(_) if is_closed(port) => {
                    self.out.report_dropped(option, "its port is not carried over")
                }
                Ok(address) => {
                    if option.values.len() > 1 {
                        self.out.report_changed(
                            option,
                            "every worker listens on every address, on any device",
                        );
                    }
                    let address = SocketAddr::new(address, port);
                    if !addresses.contains(&address) {
                        addresses.push(address);
                    }
                }
            }
        }
        if given.is_empty() && !is_closed(port) {
            addresses =
                vec![(Ipv4Addr::UNSPECIFIED, port).into(), (Ipv6Addr::UNSPECIFIED, port).into()];
        }
        addresses.retain(|address| if address.is_ipv4() { has_ipv4 } else { has_ipv6 });
        let (secure, mut cleartext): (Vec<_>, Vec<_>) = addresses
            .into_iter()
            .partition(|address| files.is_some() && address.port() == tls_port);
        if cleartext.is_empty() {
            self.out.comment("No address is left to listen on, so loopback stands in.");
            cleartext.push((Ipv4Addr::LOCALHOST, if is_closed(port) { 53 } else { port }).into());
        }
        let texts = |addresses: Vec<SocketAddr>| {
            addresses.iter().map(SocketAddr::to_string).collect::<Array>()
        };
        server.set("listen", texts(cleartext));
        if let Some((certificate, key)) = files.filter(|_| !secure.is_empty()) {
            tls.set("listen", texts(secure));
            tls.set("certificate", server_options.path(certificate));
            tls.set("key", server_options.path(key));
        }
        Ok(())
    }

    /// NSD lists its proxies for each zone. Tells whether the server has got any.
    fn proxies(&mut self, clauses: &[Clause], server: &mut Table) -> Result<bool, Diagnostic> {
        let Some(port) = self.left.iter().find(|it| it.name == "proxy-protocol-port") else {
            return Ok(false);
        };
        let entries =
            clauses.iter().flat_map(|clause| &clause.options).filter(|it| it.name == "allow-proxy");
        let (mut allowed, mut blocked) = (Addresses::default(), Addresses::default());
        for entry in entries {
            let text = entry.values.first().map_or("", |text| text);
            let net = text.parse::<IpNet>().ok().or(text.parse::<IpAddr>().ok().map(Into::into));
            let is_blocked = entry.values.get(1).is_some_and(|it| it == "BLOCKED");
            match net.map(|net| Addresses::from(net.trunc())) {
                Some(addresses) if is_blocked => blocked = blocked.union(&addresses),
                Some(addresses) => allowed = allowed.union(&addresses),
                None if is_blocked => blocked = Addresses::all(),
                None => {}
            }
        }
        let proxies = allowed.without(&blocked);
        Ok(!proxies.is_empty() && set_proxies(server, &proxies, *port, self.out))
    }

    fn dnstap(&mut self, server_options: &ServerOptions) -> Result<(), Diagnostic> {
        let (path, address) = (
            self.text("dnstap-socket-path")?,
            self.last("dnstap-ip").filter(|it| it.values != [""]),
        );
        let has_tls = self.flag("dnstap-tls")? != Some(false);
        if self.flag("dnstap-enable")? != Some(true) {
            self.left.retain(|it| !it.name.starts_with("dnstap-"));
            return Ok(());
        }
        let Some(option) = address else {
            write_dnstap(
                "unix",
                server_options.path(path.unwrap_or("/var/run/nsd-dnstap.sock")),
                self.out,
            );
            return Ok(());
        };
        let (host, port) = split_port(option, option.value()?)?;
        match host.parse::<IpAddr>().ok().zip(port) {
            Some(address) if !has_tls => write_dnstap("tcp", SocketAddr::from(address), self.out),
            _ => self.out.report_dropped(
                option,
                "dnstap goes to an address and a port, without TLS; give `[dnstap]` a `sink`",
            ),
        }
        Ok(())
    }

    fn resources(&mut self, server: &mut Table) -> Result<(), Diagnostic> {
        let workers = self.number("server-count", 1..=1024)?;
        // NSD counts the connections of each of its processes.
        let connections = self.number("tcp-count", 1..=i32::MAX.into())?;
        let connections = connections.map(|each| (each * workers.unwrap_or(1)).min(1_000_000));
        let transfers = self.number("xfrd-tcp-max", 1..=10_000)?;
        for (key, value) in [
            ("workers", workers),
            ("max-tcp-connections", connections),
            ("max-transfers-in", transfers),
        ] {
            value.inspect(|&value| server.set(key, value));
        }
        if let Some(seconds) = self.number("tcp-timeout", 1..=i32::MAX.into())? {
            server.set("tcp-idle-timeout", format!("{seconds}s"));
        }

        let mut sizes = Vec::new();
        for name in ["ipv4-edns-size", "ipv6-edns-size"] {
            let option = self.left.iter().rfind(|option| option.name == name).copied();
            sizes.push((self.number(name, 512..=4096)?.unwrap_or(1232), option));
        }
        let least = sizes[0].0.min(sizes[1].0);
        for (size, option) in sizes {
            let Some(option) = option else { continue };
            server.set("edns-size", least);
            if size != least {
                self.out.report_changed(
                    option,
                    "one size holds for IPv4 and IPv6, so the smaller is used",
                );
            }
        }
        Ok(())
    }

    fn identity(
        &mut self,
        server_options: &ServerOptions,
        server: &mut Table,
    ) -> Result<(), Diagnostic> {
        let user = self.last("username");
        let name = user.map_or(Ok("nsd"), Statement::value)?;
        if !name.is_empty() {
            server.set("user", name);
        }
        // It stays all the same, so that the daemon fails to start rather than run as root.
        if let Some(user) = user.filter(|_| name.split('.').all(|id| id.parse::<u32>().is_ok())) {
            self.out
                .report_changed(user, "`user` takes a name; replace the number before you start");
        }

        let identity = self.last("identity");
        match (self.flag("hide-identity")?, identity) {
            (Some(true), _) => server.set("identity", ""),
            (_, None) => {}
            (_, Some(option)) if option.value()?.len() > 255 => {
                self.out.report_dropped(option, "it is too long")
            }
            (_, Some(option)) => server.set("identity", option.value()?),
        }
        let version = self.last("version");
        version.inspect(|option| {
            self.out.report_dropped(option, "the version cannot be replaced, so it is hidden")
        });
        if self.flag("hide-version")? == Some(true) || version.is_some() {
            server.set("hide-version", true);
        }
        if let Some(option) = self.last("nsid") {
            let bytes = match option.value()?.strip_prefix("ascii_") {
                Some(text) => text.into(),
                None => (HEXLOWER_PERMISSIVE.decode(option.value()?.as_bytes()))
                    .map_err(|_| option.error("`nsid:` takes hex, or `ascii_` and text".into()))?,
            };
            match option.value()?.strip_prefix("ascii_") {
                _ if bytes.len() > 128 => self.out.report_dropped(option, "it is too long"),
                Some(text) if !text.starts_with("0x") => server.set("nsid", text),
                _ => server.set("nsid", format!("0x{}", HEXLOWER.encode(&bytes))),
            }
        }

        self.flag("answer-cookie")?.inspect(|&is_on| server.set("cookies", is_on));
        if let Some(option) = self.last("cookie-secret-file").filter(|option| option.values != [""])
        {
            let path = server_options.path(option.value()?);
            if self.left.iter().any(|option| option.name == "cookie-secret") {
                self.out.report_dropped(
                    option,
                    "NSD does not read it either, as it has a `cookie-secret`",
                );
            } else if Path::new(&path).metadata().is_ok_and(|file| file.len() > 0) {
                server.set("cookie-secret-file", path);
            } else {
                self.out.report_dropped(
                    option,
                    "the file is missing or empty, so random secrets are used",
                );
            }
        }
        Ok(())
    }

    fn metrics(&mut self, server: &mut Table) -> Result<(), Diagnostic> {
        let port = self.number("metrics-port", 1..=65535)?.unwrap_or(9100) as u16;
        let interfaces = self.all(&["metrics-interface"]);
        if self.flag("metrics-enable")? == Some(true) {
            let mut address = None;
            for option in interfaces {
                match option.value()?.parse::<IpAddr>() {
                    Ok(first) if address.is_none() => address = Some(first),
                    _ => self.out.report_dropped(option, "the metrics are served on one address"),
                }
            }
            let address = SocketAddr::new(address.unwrap_or(Ipv4Addr::LOCALHOST.into()), port);
            server.set("metrics", address.to_string());
        }
        Ok(())
    }

    /// NSD limits the rate unless it is told not to.
    fn rate_limit(&mut self) -> Result<Table, Diagnostic> {
        let mut rrl = Table::default();
        match self.number("rrl-ratelimit", 0..=100_000_000)?.unwrap_or(200) {
            0 => rrl.set("enabled", false),
            rate => rrl.set("rate", rate),
        }
        rrl.set("slip", self.number("rrl-slip", 0..=1000)?.unwrap_or(2));
        rrl.set("ipv4-prefix-length", self.number("rrl-ipv4-prefix-length", 0..=32)?.unwrap_or(24));
        rrl.set(
            "ipv6-prefix-length",
            self.number("rrl-ipv6-prefix-length", 0..=128)?.unwrap_or(64),
        );
        Ok(rrl)
    }

    fn number(
        &mut self,
        name: &str,
        range: RangeInclusive<i64>,
    ) -> Result<Option<i64>, Diagnostic> {
        let Some(option) = self.last(name) else { return Ok(None) };
        let number = option.parsed("a number")?;
        if !range.contains(&number) {
            let (least, most) = range.into_inner();
            self.out.report_dropped(
                option,
                &format!("ours goes from {least} to {most}, so the default holds"),
            );
            return Ok(None);
        }
        Ok(Some(number))
    }

    fn flag(&mut self, name: &str) -> Result<Option<bool>, Diagnostic> {
        self.last(name).map(Statement::flag).transpose()
    }

    /// An empty string turns an option off.
    fn text(&mut self, name: &str) -> Result<Option<&'a str>, Diagnostic> {
        Ok(self.last(name).map(Statement::value).transpose()?.filter(|text| !text.is_empty()))
    }

    fn last(&mut self, name: &str) -> Option<&'a Statement> {
        self.all(&[name]).pop()
    }

    fn all(&mut self, names: &[&str]) -> Vec<&'a Statement> {
        self.left.extract_if(.., |option| names.contains(&&*option.name)).collect()
    }
}
