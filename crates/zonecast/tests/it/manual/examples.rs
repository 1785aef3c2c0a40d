//! The example that opens each task page, run against the binary on loopback.

use std::fs;

use testkit::{TSIG_SECRET, free_port, loopback, wait_until, zone_text};

use super::machine::{Machine, Tools};
use super::markdown::{Page, checkout};

/// Where `docs/getting-started.md` leaves the reader.
const SOURCE: &str = "[[source]]\npath = 'zones'\n";

#[test]
fn the_opening_examples_give_what_the_pages_show() {
    run_all(Tools::OnlyZonecast);
}

#[test]
#[ignore = "needs dig, nsupdate, curl and SoftHSM2"]
fn the_opening_examples_work_with_the_outside_tools() {
    run_all(Tools::All);
}

/// These pages open with an `sh` block, which shows no output.
#[test]
fn the_offline_commands_that_open_a_page_succeed() {
    let credentials = checkout().join("crates/zonecast/tests/interface-0.1/every-key");
    for path in ["docs/commands.md", "docs/tls.md"] {
        let (page, mut machine) = (Page::read(path), Machine::new(Tools::OnlyZonecast));
        let scratch = &machine.scratch;
        scratch.write("example.org.zone", scratch.read("zones/example.org.zone"));
        scratch.write("fullchain.pem", fs::read(credentials.join("tls.pem")).unwrap());
        scratch.write("privkey.pem", fs::read(credentials.join("tls.key")).unwrap());
        scratch.write("zonecast.toml", format!("[server]\nlisten = ['127.0.0.1']\n{SOURCE}"));
        machine.follow(&page.blocks.iter().filter(|it| it.section.is_empty()).collect::<Vec<_>>());
    }
}

fn run_all(tools: Tools) {
    let has_example = |page: &Page| page.opening().iter().any(|block| block.language == "console");
    let pages: Vec<_> = Page::all().into_iter().filter(has_example).collect();
    assert!(pages.len() >= 18, "a task page has lost its opening example");
    for page in &pages {
        println!("following {}", page.path);
        let mut machine = Machine::new(tools);
        match page.path.trim_start_matches("docs/").trim_end_matches(".md") {
            "README" | "algorithms" => machine.follow(&page.opening()),
            "migrating-from-bind" => migrating_from_bind(page, machine),
            "migrating-from-knot" => migrating_from_knot(page, machine),
            "getting-started" => getting_started(page, machine),
            "primary" => primary(page, machine, Machine::new(tools)),
            "secondary" => secondary(page, Machine::new(tools), machine),
            "catalogs" => catalogs(page, machine, Machine::new(tools)),
            "many-machines" => many_machines(page, machine, Machine::new(tools)),
            "updates" => updates(page, machine),
            "signing" => signing(page, machine),
            "key-rollover" => key_rollover(page, machine),
            "hsm" if tools == Tools::All => hsm(page, machine),
            "hsm" => {}
            "monitoring" => monitoring(page, machine),
            "migrating-from-nsd" => migrating_from_nsd(page, machine),
            _ => {
                machine.start(SOURCE);
                machine.follow(&page.opening());
            }
        }
    }
}

fn getting_started(page: &Page, mut machine: Machine) {
    machine.follow(&page.opening());
    let blocks = page.section("Add a zone");
    machine.scratch.write("zones/example.com.zone", &blocks[0].text);
    machine.follow(&blocks[1..]);
    assert_eq!(machine.daemon().ask("www.example.com", "A").data(), ["192.0.2.80"]);
}

fn primary(page: &Page, mut primary: Machine, mut secondary: Machine) {
    connect(&mut primary, &mut secondary);
    let blocks = page.opening();
    primary.start(SOURCE);
    primary.follow(&blocks[..1]);
    secondary.start(&format!(
        "[key.xfr]\nsecret = '{}'\n[[zone]]\nname = 'example.org'\n\
         primaries = [{{ address = \"192.0.2.1\", key = 'xfr' }}]",
        generated_secret(&primary)
    ));
    primary.follow(&blocks[1..]);
    wait_for_same_digest(&primary, &secondary, "example.org");
}

fn secondary(page: &Page, mut primary: Machine, mut secondary: Machine) {
    connect(&mut primary, &mut secondary);
    primary.start(&format!("{}{SOURCE}allow-transfer = [{{ key = 'xfr' }}]", key("xfr")));
    secondary.scratch.write("xfr.secret", TSIG_SECRET);
    secondary.replace("[2001:db8::1]:5353", &loopback(free_port()).to_string());
    secondary.start("");
    secondary.follow(&page.opening());
    wait_for_same_digest(&primary, &secondary, "example.net");
}

fn catalogs(page: &Page, mut primary: Machine, mut secondary: Machine) {
    connect(&mut primary, &mut secondary);
    let blocks = page.opening();
    primary.scratch.write("customers/example.com.zone", zone_text("example.com", 1, ""));
    primary.start(&(key("xfr") + SOURCE));
    secondary.start(&key("xfr"));
    primary.follow(&blocks[..2]);
    secondary.follow(&blocks[2..]);
    wait_for_same_digest(&primary, &secondary, "example.com");
}

fn many_machines(page: &Page, mut primary: Machine, mut secondary: Machine) {
    connect(&mut primary, &mut secondary);
    let [on_primary, on_secondary, on_each] = page.opening()[..] else { panic!("other blocks") };
    let absent_secondary = loopback(free_port()).to_string();
    for (machine, config) in [(&mut primary, on_primary), (&mut secondary, on_secondary)] {
        machine.replace("192.0.2.3", &absent_secondary);
        machine.start(&(key("xfr") + &key("acme")));
        machine.follow(&[config, on_each]);
    }
    wait_for_same_digest(&primary, &secondary, "example.org");
}

fn updates(page: &Page, mut machine: Machine) {
    let blocks = page.opening();
    machine.start(SOURCE);
    machine.follow(&blocks[..1]);
    machine.replace("$SECRET", &generated_secret(&machine));
    machine.follow(&blocks[1..]);
}

fn signing(page: &Page, mut machine: Machine) {
    machine.start(SOURCE);
    machine.follow(&page.opening());
    let reply = machine.daemon().client().dnssec().ask("www.example.org", "A");
    assert!(reply.answer().iter().any(|record| record.ends_with("RRSIG A")), "{reply:?}");
    machine.follow(&page.section("Offline"));
}

fn key_rollover(page: &Page, mut machine: Machine) {
    machine.start(&Page::read("docs/signing.md").opening()[0].text);
    machine.follow(&page.opening());
    wait_until("both keys to be served", || {
        machine.daemon().ask("example.org", "DNSKEY").answer().len() == 2
    });
}

fn hsm(page: &Page, mut machine: Machine) {
    let tokens = machine.scratch.join("tokens");
    fs::create_dir(&tokens).unwrap();
    machine.scratch.write("softhsm.conf", format!("directories.tokendir = {}\n", tokens.display()));
    machine.scratch.write("zonecast.toml", "[server]\nstate-dir = 'state'\n");
    machine.replace("$PIN", "1234");
    machine.replace("$SO_PIN", "5678");
    machine.follow(&page.opening());
}

fn monitoring(page: &Page, mut machine: Machine) {
    let blocks = page.opening();
    machine.replace("127.0.0.1:9153", &loopback(free_port()).to_string());
    machine.start(&(blocks[0].text.clone() + SOURCE));
    machine.follow(&blocks[1..]);
}

fn migrating_from_nsd(page: &Page, mut machine: Machine) {
    machine.scratch.write(
        "nsd.conf",
        "server:\n username: \"\"\n zonelistfile: zone.list\n\
         zone:\n name: example.org\n zonefile: zones/example.org.zone\n",
    );
    machine.replace("/etc/nsd/", "");
    machine.follow(&page.opening());
}

fn migrating_from_bind(page: &Page, mut machine: Machine) {
    let config = "zone example.org { type primary; file \"zones/example.org.zone\"; };";
    machine.scratch.write("named.conf", config);
    machine.replace("/etc/bind/", "");
    machine.follow(&page.opening());
}

fn migrating_from_knot(page: &Page, mut machine: Machine) {
    machine.scratch.write("knot.conf", "zone:\n  - domain: example.org\n    storage: zones\n");
    machine.replace("/etc/knot/", "");
    machine.follow(&page.opening());
}

/// In the manual, the primary is 192.0.2.1 and its secondary is 192.0.2.2.
fn connect(primary: &mut Machine, secondary: &mut Machine) {
    primary.replace("192.0.2.2", &secondary.address());
    secondary.replace("192.0.2.1", &primary.address());
}

fn key(name: &str) -> String {
    format!("[key.{name}]\nsecret = '{TSIG_SECRET}'\n")
}

/// The secret that `zonecast key tsig` has added to the config.
fn generated_secret(machine: &Machine) -> String {
    super::values_of("secret", &machine.config()).next().expect("no key was made").into()
}

fn wait_for_same_digest(primary: &Machine, secondary: &Machine, zone: &str) {
    let digest = |machine: &Machine| machine.daemon().ctl(&["digest", zone]);
    wait_until("the secondary to have the primary's zone", || {
        digest(secondary).stdout == digest(primary).success().stdout
    });
}
