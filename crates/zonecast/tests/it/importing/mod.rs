//! `import-bind` and `import-knot`: what they write must load, and must allow no more than the
//! old server did.

mod bind;
mod bind_peer;
mod knot;
mod knot_peer;
mod many_zones;
mod protocols;
mod secondaries;
mod update_rules;
mod warnings;

use std::env;
use std::time::UNIX_EPOCH;

use config::{Config, ZoneSettings};
use data_encoding::BASE64;
use testkit::{Client, Daemon, Output, Peer, Scratch, TSIG_SECRET, binary, run, wait_for};
use wire::tsig::{self, Algorithm, Key};
use wire::{NameBuf, Rtype};

/// Runs `import-SERVER` on `text`, and loads the result from another folder.
#[track_caller]
fn import(scratch: &Scratch, server: &str, text: &str) -> (Output, Config) {
    scratch.write("old.conf", text);
    let output = scratch.zonecast(&[&format!("import-{server}"), "old.conf"]).success();
    assert!(!output.stderr.contains(&TSIG_SECRET[..12]), "{}", output.stderr);
    let config = Config::load(&scratch.write("elsewhere/zonecast.toml", &output.stdout));
    let config = config.unwrap_or_else(|errors| panic!("{errors}\n{}", output.stdout));
    (output, config)
}

/// Expects the import of `text` to fail, with `message` and without the secret.
#[track_caller]
fn assert_refused(server: &str, text: &str, message: &str) {
    let scratch = Scratch::new();
    scratch.write("old.conf", text);
    let output =
        scratch.zonecast(&[&format!("import-{server}"), "old.conf"]).exits(1).says(message);
    assert!(output.stdout.is_empty() && !output.stderr.contains(&TSIG_SECRET[..12]), "{output:?}");
}

#[track_caller]
fn zone<'a>(config: &'a Config, name: &str) -> &'a ZoneSettings {
    &config.zones.iter().find(|zone| zone.name == name.parse().unwrap()).expect(name).settings
}

/// A client is `ADDRESS` or `ADDRESS KEY`.
fn client(text: &str) -> (std::net::IpAddr, Option<NameBuf>) {
    let (address, key) = text.split_once(' ').map_or((text, None), |(a, key)| (a, Some(key)));
    (address.parse().unwrap(), key.map(|key| key.parse().unwrap()))
}

fn may_transfer(settings: &ZoneSettings, who: &str) -> bool {
    let (address, key) = client(who);
    settings.allow_transfer.allows(address, key.as_deref())
}

fn may_notify(settings: &ZoneSettings, who: &str) -> bool {
    let (address, key) = client(who);
    settings.allows_notify(address, key.as_deref())
}

/// Whether the server answers NOERROR.
fn accepts(client: Client, message: Vec<u8>, key: Option<&str>) -> bool {
    exchange(client, message, key)[3] & 0xf == 0
}

/// Signs `message` with the tests' secret under `key`.
fn exchange(client: Client, mut message: Vec<u8>, key: Option<&str>) -> Vec<u8> {
    if let Some(name) = key {
        let secret = BASE64.decode(TSIG_SECRET.as_bytes()).unwrap();
        let key = Key::new(name.parse().unwrap(), Algorithm::Sha256, &secret);
        tsig::sign_request(&key, &mut message, UNIX_EPOCH.elapsed().unwrap().as_secs());
    }
    wait_for("a reply", || client.tcp().exchange(&message).ok())
}

fn question(name: &str, rtype: &str, class: u8) -> Vec<u8> {
    let (name, rtype): (NameBuf, _) = (name.parse().unwrap(), Rtype::from_text(rtype.as_bytes()));
    [name.as_bytes(), &rtype.unwrap().0.to_be_bytes(), &[0, class]].concat()
}

fn query(name: &str, rtype: &str) -> Vec<u8> {
    [&[0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0], &*question(name, rtype, 1)].concat()
}

/// An UPDATE that deletes a set. That needs the right to the set, even if there is none.
fn deletion(zone: &str, owner: &str, rtype: &str) -> Vec<u8> {
    let header = [0, 1, 0x28, 0, 0, 1, 0, 0, 0, 1, 0, 0];
    [&header[..], &question(zone, "SOA", 1), &question(owner, rtype, 255), &[0; 6]].concat()
}

/// Where the old server answers in its private namespace, and then zonecast.
const PORT: u16 = 5300;
const KEYS: [&str; 3] = ["xfr", "two", "host.lab.example.org"];
const SOURCES: [&str; 5] = ["127.0.0.1", "127.0.0.2", "127.0.1.1", "127.0.1.2", "127.0.2.1"];

/// Each query and transfer of `zones`, and each update of `example.org`, that the server allows.
fn all_that_is_allowed(server: Client, zones: &[String]) -> Vec<String> {
    let mut allowed = Vec::new();
    for (source, key) in SOURCES
        .iter()
        .flat_map(|it| KEYS.map(Some).into_iter().chain([None]).map(move |key| (it, key)))
    {
        let mut ask = |what: String, message| {
            allowed.extend(
                accepts(server.source(source), message, key)
                    .then(|| format!("{source} {key:?} {what}")),
            );
        };
        for zone in zones {
            ask(format!("AXFR {zone}"), query(zone, "AXFR"));
            // Knot has its own rules for signed queries.
            if key.is_none() {
                ask(format!("query {zone}"), query(&format!("ns.{zone}"), "A"));
            }
        }
        for name in [
            "",
            "lab.",
            "a.lab.",
            "host.lab.",
            "b.host.lab.",
            "k8s.",
            "a.b.k8s.",
            "*.k8s.",
            "other.",
        ] {
            for rtype in ["AAAA", "MX", "NS"] {
                ask(
                    format!("update {name} {rtype}"),
                    deletion("example.org", &format!("{name}example.org"), rtype),
                );
            }
        }
    }
    allowed
}

/// Puts zonecast in the place of `peer`, with its imported config.
#[track_caller]
fn assert_import_allows_the_same(scratch: &Scratch, server: &str, peer: Peer, zones: &[String]) {
    let allowed = all_that_is_allowed(peer.client(), zones);
    let config = import_peer(scratch, server);
    peer.stop();
    let daemon = Daemon::start_on(scratch, PORT, &config);
    assert_same(&allowed, &all_that_is_allowed(daemon.client(), zones));
}

#[track_caller]
fn assert_same(old: &[String], new: &[String]) {
    let only =
        |a: &[String], b: &[String]| Vec::from_iter(a.iter().filter(|it| !b.contains(it)).cloned());
    assert_eq!((only(old, new), only(new, old)), (vec![], vec![]), "lost, and gained");
    assert!(["AXFR", "query", "update"].iter().all(|kind| old.iter().any(|it| it.contains(kind))));
}

/// Imports the peer's config as `zonecast.toml`, with the state in the scratch folder.
fn import_peer(scratch: &Scratch, server: &str) -> String {
    let output = scratch.zonecast(&[&format!("import-{server}"), "old.conf"]).success();
    let config = output.stdout.replace("[server]\n", "[server]\nstate-dir = 'state'\n");
    scratch.write("zonecast.toml", &config);
    config
}

/// The `sh` block below `heading` in the page for `server`.
fn script_of(server: &str, heading: &str) -> &'static str {
    let page = match server {
        "bind" => include_str!("../../../../../docs/migrating-from-bind.md"),
        _ => include_str!("../../../../../docs/migrating-from-knot.md"),
    };
    let section = page.split_once(&format!("\n## {heading}")).unwrap().1;
    section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0
}

/// Runs `script` with the page's function `steps`. `rndc` and `knotc` reach the peer.
fn run_script(scratch: &Scratch, server: &str, script: &str) -> Output {
    let path = format!("{}:{}", binary().parent().unwrap().display(), env::var("PATH").unwrap());
    let script = format!(
        "rndc() {{ command rndc -s 127.0.0.1 -k rndc.key \"$@\"; }}
        knotc() {{ command knotc -c old.conf \"$@\"; }}\n{}{script}",
        script_of(server, "Commands that zones need")
    );
    run(scratch.command("sh").args(["-c", &script]).env("PATH", path))
}

fn run_move(scratch: &Scratch, server: &str) -> Output {
    run_script(scratch, server, script_of(server, "The move"))
}

/// What must outlive the move of a signed zone: its keys and its NSEC3 parameters.
fn keys_and_denial(server: Client, zone: &str) -> Vec<String> {
    let mut all =
        [server.tcp().ask(zone, "DNSKEY").data(), server.ask(zone, "NSEC3PARAM").data()].concat();
    all.sort();
    all
}

/// Waits until the zone is signed whole, with a chain of this type, and its serial has settled.
fn wait_until_signed(server: Client, zone: &str, chain: &str) {
    let mut last = None;
    wait_for(&format!("{zone} to be signed"), || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        let proof = server.dnssec().tcp().probe(&format!("absent.{zone}"), "A")?.authority();
        let serial = server.serial(zone);
        (std::mem::replace(&mut last, serial) == serial
            && proof.iter().any(|it| it.contains(&format!(" {chain} "))))
        .then_some(())
    });
}

fn assert_no_difference(scratch: &Scratch, daemon: &Daemon, saved: &str) {
    let output =
        scratch.zonecast(&["diff", saved, &format!("@127.0.0.1:{}", daemon.port())]).success();
    assert!(output.stdout.starts_with("; 0 of "), "{}", output.stdout);
}
