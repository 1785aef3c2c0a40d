//! Moving in from BIND, Knot and OpenDNSSEC in the middle of a rollover.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use testkit::{
    Daemon, Output, Peer, Process, Scratch, Setup, Software, TSIG_NAME, TSIG_SECRET, binary,
    free_port, isolate, wait_for, wait_until, zone_text,
};

use super::import::contents;
use super::{cds, config, ctl, published, signers};
use crate::signing::{ZONE, run};

const SOFTHSM: &str = "/usr/lib/softhsm/libsofthsm2.so";

/// What resolvers get, as `dig` shows it.
#[derive(Debug, PartialEq)]
struct Served {
    dnskeys: BTreeSet<String>,
    key_signers: BTreeSet<u64>,
    soa_signers: BTreeSet<u64>,
    nsec3param: String,
    /// The parameters and flags of a link.
    nsec3: Option<String>,
    /// Of every KSK, by `dnssec-dsfromkey`.
    ds: BTreeSet<String>,
}

fn dig(scratch: &Scratch, port: u16, words: &str) -> String {
    let line = format!("@127.0.0.1 -p {port} +tcp +nosplit +noall {ZONE} {words}");
    scratch.run("dig", &Vec::from_iter(line.split(' '))).stdout
}

fn served(scratch: &Scratch, port: u16) -> Served {
    let dig = |words: &str| dig(scratch, port, words);
    let fields = |text: &str, rtype: &str| -> Vec<Vec<String>> {
        let lines =
            text.lines().map(|line| Vec::from_iter(line.split_whitespace().map(String::from)));
        lines
            .filter(|it| it.get(3).is_some_and(|it| it == rtype))
            .map(|it| it[4..].to_vec())
            .collect()
    };
    let signers = |rtype| {
        let signatures = fields(&dig(&format!("{rtype} +answer +dnssec")), "RRSIG");
        signatures.iter().map(|it| it[6].parse().unwrap()).collect()
    };
    let dnskeys = dig("DNSKEY +answer");
    scratch.write("dnskeys", &dnskeys);
    let ds = scratch.run("dnssec-dsfromkey", &["-2", "-f", "dnskeys", ZONE]).stdout;
    Served {
        dnskeys: fields(&dnskeys, "DNSKEY").iter().map(|it| it.join(" ")).collect(),
        key_signers: signers("DNSKEY"),
        soa_signers: signers("SOA"),
        nsec3param: fields(&dig("NSEC3PARAM +answer"), "NSEC3PARAM").concat().join(" "),
        nsec3: fields(&dig("TXT +authority +dnssec"), "NSEC3").first().map(|it| it[..4].join(" ")),
        ds: ds.lines().map(String::from).collect(),
    }
}

/// A folder with a zone whose TTLs are two seconds, and an empty store for SoftHSM.
fn prepare() -> Scratch {
    isolate();
    let scratch = Scratch::new();
    let text = zone_text(ZONE, 2_026_010_101, "www A 192.0.2.1\nsub NS ns.example.net.");
    scratch.write("zone", text.replace("300", "2"));
    fs::create_dir(scratch.join("tokens")).unwrap();
    let store = format!("directories.tokendir = {}\n", scratch.join("tokens").display());
    scratch.write("softhsm.conf", store);
    scratch
}

fn command(scratch: &Scratch, program: impl AsRef<std::path::Path>, words: &str) -> Command {
    let mut command = scratch.command(program);
    command.env("SOFTHSM2_CONF", scratch.join("softhsm.conf")).args(words.split_whitespace());
    command
}

fn tool(scratch: &Scratch, line: &str) -> Output {
    let (program, words) = line.split_once(' ').unwrap();
    testkit::run(&mut command(scratch, program, words))
}

/// What the old signer was serving when it stopped.
struct Move<'a> {
    scratch: &'a Scratch,
    before: Served,
    serial: u32,
    /// The key that is being replaced.
    old: u64,
    /// Further tables for the config.
    tables: &'a str,
}

impl Move<'_> {
    /// Imports, and serves under the printed policy.
    fn finish(self, source: &str) {
        let Self { scratch, before, serial, old, tables } = self;
        assert!(before.dnskeys.len() == 3 && before.nsec3.is_some(), "{before:?}");
        let zone = format!("verify = true\ndnssec = {{ policy = 'imported' }}\n{tables}");
        scratch.write(
            "c.toml",
            format!("[server]\nstate-dir = 'state'\n{}[policy.imported]", config(&zone)),
        );
        let import = || {
            let line = format!("key import {ZONE} --config c.toml --json --from {source}");
            testkit::run(&mut command(scratch, binary(), &line)).success().json()
        };
        let result = import();
        assert_eq!(result["serial"], serial, "{result}");
        let line = |ds: &serde_json::Value| {
            format!(
                "{ZONE}. IN DS {} {} 2 {}",
                ds["tag"],
                ds["algorithm"],
                ds["digest"].as_str().unwrap()
            )
        };
        assert_eq!(
            BTreeSet::from_iter(result["ds"].as_array().unwrap().iter().map(line)),
            before.ds
        );
        let tables = config(&zone) + result["policy"].as_str().unwrap();
        scratch.write("c.toml", format!("[server]\nstate-dir = 'state'\n{tables}"));
        assert_eq!(import()["warnings"], serde_json::json!([]));

        // The default propagation-delay of an hour holds every step back.
        let daemon = Daemon::launch(command(scratch, binary(), ""), scratch, free_port(), &tables);
        assert!(wait_for("the zone", || daemon.client().serial(ZONE)) > serial);
        assert_eq!(served(scratch, daemon.port()), before);
        ctl(&daemon, "status --check").success();
        let mut keys = published(&daemon);
        assert!(keys.remove(&old));

        daemon.configure(&(tables + "propagation-delay = 0\nparent-ds-ttl = 1\n"));
        ctl(&daemon, "reconfig").success();
        if let Some(new) =
            before.key_signers.iter().find(|&&tag| tag != old && before.ds.len() == 2)
        {
            wait_until("the new CDS", || cds(&daemon) == [*new].into());
            assert_eq!(signers(&daemon, "DNSKEY"), before.key_signers);
            ctl(&daemon, &format!("ds-seen {ZONE} {new}")).success();
            ctl(&daemon, &format!("ds-seen {ZONE} {old} --gone")).success();
        }
        wait_until("the rollover has ended", || published(&daemon) == keys);
        import();
        assert!(
            contents(&scratch.join("state/keys"))
                .keys()
                .all(|it| !it.ends_with(&format!("{old:05}.state")))
        );
    }
}

fn first(tags: &BTreeSet<u64>) -> u64 {
    *tags.first().unwrap()
}

/// Starts `named` with inline signing, and waits until its first keys are in use.
fn start_bind(scratch: &Scratch) -> (Peer, impl Fn(&str) -> Output) {
    let (setup, control) = (Setup::primary(ZONE, "zone"), free_port());
    let sections = "dnssec-policy p {
        keys { ksk lifetime unlimited algorithm 13; zsk lifetime P60D algorithm 13; };
        dnskey-ttl 2; max-zone-ttl 2; publish-safety 0; retire-safety 0; zone-propagation-delay 0;
        parent-ds-ttl 1; parent-propagation-delay 0; nsec3param iterations 0 optout yes salt-length 4; };";
    let zone_lines = r#"dnssec-policy p; key-directory "keys"; checkds no;"#;
    let setup =
        Setup { sections: sections.into(), zone_lines: zone_lines.into(), ixfr: false, ..setup };
    fs::create_dir(scratch.join("keys")).unwrap();
    let command = Peer::prepare(Software::Bind, scratch, &setup);
    let controls = format!(
        "controls {{ inet 127.0.0.1 port {control} allow {{ any; }} keys {{ {TSIG_NAME}; }}; }};"
    );
    scratch.write("peer.conf", scratch.read("peer.conf").replace("controls { };", &controls));
    scratch.write(
        "rndc.key",
        format!(r#"key {TSIG_NAME} {{ algorithm hmac-sha256; secret "{TSIG_SECRET}"; }};"#),
    );
    let bind = Peer::launch(command, scratch, setup.port);
    let rndc = move |words: &str| {
        tool(scratch, &format!("rndc -k rndc.key -s 127.0.0.1 -p {control} {words} {ZONE}"))
            .success()
    };
    wait_until("BIND's CDS", || dig(scratch, bind.port(), "CDS +answer").contains("CDS"));
    rndc("dnssec -checkds published");
    wait_until("BIND's DS", || rndc("dnssec -status").stdout.matches("omnipresent").count() == 7);
    (bind, rndc)
}

#[test]
#[ignore = "needs root and BIND"]
fn a_zsk_rollover_moves_in_from_bind() {
    let scratch = &prepare();
    let (bind, rndc) = start_bind(scratch);
    let old = first(&served(scratch, bind.port()).soa_signers);
    rndc(&format!("dnssec -rollover -key {old}"));
    wait_until("the old ZSK has stopped", || rndc("dnssec -status").stdout.contains("unretentive"));
    wait_until("the new ZSK signs", || !served(scratch, bind.port()).soa_signers.contains(&old));
    let (before, serial) = stop(scratch, &bind);
    Move { scratch, before, serial, old, tables: "" }.finish("bind keys");
}

#[test]
#[ignore = "needs root and BIND"]
fn a_ksk_rollover_moves_in_from_bind() {
    let scratch = &prepare();
    let (bind, rndc) = start_bind(scratch);
    let old = first(&served(scratch, bind.port()).key_signers);
    rndc(&format!("dnssec -rollover -key {old}"));
    wait_until("the old DS is to go", || rndc("dnssec -status").stdout.contains("unretentive"));
    rndc("sync -clean");
    let (before, serial) = stop(scratch, &bind);
    Move { scratch, before, serial, old, tables: "" }.finish("bind keys");
}

/// Gives what the peer served last, once it has come to rest.
fn stop(scratch: &Scratch, peer: &Peer) -> (Served, u32) {
    let last = wait_for("the serial to rest", || {
        let serial = peer.client().serial(ZONE)?;
        std::thread::sleep(std::time::Duration::from_secs(1));
        let served = served(scratch, peer.port());
        (peer.client().serial(ZONE) == Some(serial)).then_some((served, serial))
    });
    peer.stop();
    last
}

#[test]
#[ignore = "needs root and BIND"]
fn an_inline_signed_zone_carries_on_from_binds_own_folders() {
    let scratch = &prepare();
    let (before, serial) = stop(scratch, &start_bind(scratch).0);
    for extension in ["", ".signed", ".signed.jnl"] {
        let copy = scratch.write(format!("folder/{ZONE}.zone{extension}"), "");
        fs::copy(scratch.join(format!("zone{extension}")), copy).unwrap();
    }
    let source = "[[source]]\npath = 'folder'\nallow-transfer = [{ from = '127.0.0.1' }]\n";
    for zone in [config(""), source.into()] {
        scratch.write("c.toml", format!("[server]\nlisten = ['192.0.2.1']\n{zone}"));
        run(scratch, "check --config c.toml").success().says("no `dnssec` table");
        let daemon = Daemon::start(scratch, &(zone + "dnssec = { key-dir = 'keys' }"));
        assert_eq!(daemon.client().serial(ZONE), Some(serial + 1));
        assert_eq!(served(scratch, daemon.port()), before);
        ctl(&daemon, "status --check").success();
        daemon.stop();
        fs::remove_dir_all(scratch.join("state")).unwrap();
    }
}

fn move_from_knot(role: &str, delay: &str, flags: impl Fn(u16) -> String) {
    let scratch = &prepare();
    let sections = format!(
        "policy:\n  - id: p\n    nsec3: on\n    nsec3-opt-out: on\n    nsec3-salt-length: 4\n    \
         nsec3-iterations: 1\n    propagation-delay: {delay}\n    dnskey-ttl: 2\n"
    );
    let zone_lines = "dnssec-signing: on\ndnssec-policy: p".into();
    let knot = Peer::start(
        Software::Knot,
        scratch,
        &Setup { sections, zone_lines, ..Setup::primary(ZONE, "zone") },
    );
    let knotc = |words: &str| tool(scratch, &format!("knotc -s knot.sock -b {words}")).success();
    let start = served(scratch, knot.port());
    let old = first(if role == "ksk" { &start.key_signers } else { &start.soa_signers });
    knotc(&format!("zone-ksk-submitted {ZONE}"));
    knotc(&format!("zone-key-rollover {ZONE} {role}"));
    if role == "ksk" {
        wait_until("Knot's CDS", || dig(scratch, knot.port(), "CDS +answer").contains("CDS"));
    }
    knotc("zone-flush");
    let (before, serial) = (served(scratch, knot.port()), knot.client().serial(ZONE).unwrap());
    if role == "ksk" {
        // From here on only the server has the serial and the chain.
        scratch.write("zone", zone_text(ZONE, 1, "www A 192.0.2.1").replace("300", "2"));
    }
    let source = contents(&scratch.join("keys"));
    Move { scratch, before, serial, old, tables: "" }
        .finish(&format!("knot keys {}", flags(knot.port())));
    assert!(contents(&scratch.join("keys")) == source);
}

#[test]
#[ignore = "needs root and Knot"]
fn a_zsk_rollover_moves_in_from_knot() {
    move_from_knot("zsk", "1h", |_| String::new());
}

#[test]
#[ignore = "needs root and Knot"]
fn a_ksk_rollover_moves_in_from_knot() {
    move_from_knot("ksk", "1", |port| format!("--server 127.0.0.1:{port}"));
}

#[test]
#[ignore = "needs Knot and BIND's tools"]
fn knots_keys_of_every_algorithm_are_read_from_every_form_of_listing() {
    let forms =
        ["example.org list", "-e example.org list", "-j example.org list", "example.org list iso"];
    for (algorithm, refusal) in [
        ("13", None),
        ("14", None),
        ("15", None),
        ("16", None),
        ("8 size=2048", None),
        ("10 size=2048", None),
        ("8 size=1024", Some("1024 bits")),
        ("5 size=2048", Some("SHA-1")),
        ("7 size=2048", Some("SHA-1")),
    ] {
        let scratch = &Scratch::new();
        let keymgr = |words: &str| tool(scratch, &format!("keymgr -D db {words}")).success().stdout;
        keymgr(&format!("{ZONE} generate ksk=yes zsk=yes algorithm={algorithm}"));
        let ds = keymgr(&format!("{ZONE} ds")).to_uppercase();
        for (form, folder) in forms.iter().zip(1..) {
            scratch.write("listing", keymgr(form));
            let result = run(
                scratch,
                &format!(
                    "key import {ZONE} --from knot db --listing listing --key-dir {folder} --json"
                ),
            );
            match refusal {
                Some(cause) => _ = result.exits(1).says(cause),
                None => assert!(
                    ds.contains(result.success().json()["ds"][0]["digest"].as_str().unwrap())
                ),
            }
        }
        if refusal.is_none() {
            scratch.write("zone", zone_text(ZONE, 1, ""));
            run(scratch, "sign zone --key-dir 1 -o signed").success();
            tool(scratch, &format!("dnssec-verify -z -o {ZONE} signed")).success();
        }
    }
}

fn move_from_opendnssec(role: &str, algorithm: &str) {
    let scratch = &prepare();
    let folder = scratch.path().display();
    tool(scratch, "softhsm2-util --init-token --free --label zones --pin 1234 --so-pin 5678")
        .success();
    scratch.write("pin", "1234");
    scratch.write("zonelist.xml", "<ZoneList/>");
    let skip = if algorithm.ends_with('8') { "<SkipPublicKey/>" } else { "" };
    let work =
        format!("<WorkingDirectory>{folder}</WorkingDirectory><WorkerThreads>1</WorkerThreads>");
    scratch.write("conf.xml", format!(
        "<Configuration><RepositoryList><Repository name='r'><Module>{SOFTHSM}</Module>
        <TokenLabel>zones</TokenLabel><PIN>1234</PIN>{skip}</Repository></RepositoryList>
        <Common><PolicyFile>{folder}/kasp.xml</PolicyFile><ZoneListFile>{folder}/zonelist.xml</ZoneListFile></Common>
        <Enforcer><Datastore><SQLite>{folder}/kasp.db</SQLite></Datastore>
        <AutomaticKeyGenerationPeriod>PT1M</AutomaticKeyGenerationPeriod>{work}</Enforcer>
        <Signer>{work}</Signer></Configuration>"
    ));
    let key = format!(
        "<Algorithm {algorithm}</Algorithm><Lifetime>P1Y</Lifetime><Repository>r</Repository>"
    );
    scratch.write("kasp.xml", format!(
        "<KASP><Policy name='p'><Description>p</Description><Signatures><Resign>PT1H</Resign><Refresh>P3D</Refresh>
        <Validity><Default>P14D</Default><Denial>P14D</Denial></Validity><Jitter>PT1H</Jitter>
        <InceptionOffset>PT1H</InceptionOffset><MaxZoneTTL>PT2S</MaxZoneTTL></Signatures>
        <Denial><NSEC3><OptOut/><Resalt>P100D</Resalt><Hash><Algorithm>1</Algorithm><Iterations>2</Iterations>
        <Salt length='4'/></Hash></NSEC3></Denial><Keys><TTL>PT2S</TTL><RetireSafety>PT0S</RetireSafety>
        <PublishSafety>PT0S</PublishSafety><KSK>{key}</KSK><ZSK>{key}</ZSK></Keys>
        <Zone><PropagationDelay>PT0S</PropagationDelay><SOA><TTL>PT2S</TTL><Minimum>PT2S</Minimum><Serial>counter</Serial></SOA></Zone>
        <Parent><PropagationDelay>PT0S</PropagationDelay><DS><TTL>PT1S</TTL></DS>
        <SOA><TTL>PT1S</TTL><Minimum>PT1S</Minimum></SOA></Parent></Policy></KASP>"
    ));
    // ods-enforcer-db-setup takes no other config than the machine's.
    let schema = "open('/usr/share/opendnssec/schema.sqlite').read() + 'INSERT INTO databaseVersion VALUES (1, 1, 1);'";
    scratch
        .run(
            "python3",
            &["-c", &format!("import sqlite3; sqlite3.connect('kasp.db').executescript({schema})")],
        )
        .success();
    ["run/opendnssec", "signconf", "signed"]
        .iter()
        .for_each(|it| fs::create_dir_all(scratch.join(it)).unwrap());
    // The signer's socket has a fixed path, so both daemons get a /run of their own.
    let start = |program: &str| {
        let script = format!("mount --bind run /run && exec {program} -d -c {folder}/conf.xml");
        Process::spawn(
            command(scratch, "unshare", "--mount sh -c").arg(script),
            scratch.join(format!("{program}.log")),
        )
    };
    let try_enforcer = |words: &str| {
        tool(scratch, &format!("ods-enforcer -s run/opendnssec/enforcer.sock {words}"))
    };
    let enforcer = |words: &str| try_enforcer(words).success().stdout;
    let enforcerd = start("ods-enforcerd");
    wait_until("the enforcer", || try_enforcer("policy import").code == Some(0));
    enforcer(&format!(
        "zone add -z {ZONE} -p p -s {folder}/signconf/{ZONE}.xml -i {folder}/zone -o {folder}/signed/{ZONE}"
    ));
    wait_until("the first KSK is ready", || enforcer("key list").contains("ds-seen"));
    let tag = |role: &str| -> u64 {
        let list = enforcer("key list -v");
        let line = list.lines().find(|line| line.contains(&format!(" {role} "))).unwrap();
        line.split_whitespace().last().unwrap().parse().unwrap()
    };
    let old = tag(role);
    enforcer(&format!("key ds-seen -z {ZONE} -x {}", tag("KSK")));
    wait_until("the first keys have settled", || !enforcer("key list -d").contains("rumoured"));
    enforcer(&format!("key rollover -z {ZONE} -t {role}"));
    let signconf = format!("signconf/{ZONE}.xml");
    wait_until("the new key is published", || {
        scratch.read(&signconf).matches("<Publish/>").count() == 3
    });
    enforcerd.kill();
    let signerd = start("ods-signerd");
    let signed = scratch.join(format!("signed/{ZONE}"));
    wait_until("the signed zone", || signed.exists());
    signerd.kill();

    let elsewhere = Scratch::new();
    let server =
        Daemon::start(&elsewhere, &format!("[[zone]]\nname = '{ZONE}'\nfile = {signed:?}"));
    let (before, serial) = (served(scratch, server.port()), server.client().serial(ZONE).unwrap());
    let tables = &format!("[hsm.main]\nmodule = '{SOFTHSM}'\ntoken = 'zones'\npin-file = 'pin'\n");
    Move { scratch, before, serial, old, tables }.finish(&format!("opendnssec {signconf}"));
}

#[test]
#[ignore = "needs root, OpenDNSSEC, SoftHSM2 and BIND's tools"]
fn a_zsk_rollover_moves_in_from_opendnssec() {
    move_from_opendnssec("ZSK", "length='2048'>8");
}

#[test]
#[ignore = "needs root, OpenDNSSEC, SoftHSM2 and BIND's tools"]
fn a_ksk_rollover_moves_in_from_opendnssec() {
    move_from_opendnssec("KSK", "length='256'>13");
}
