//! `child-ds`: a parent that keeps its children's DS records.

use std::collections::BTreeSet;

use testkit::{Client, Daemon, Scratch, Unbound, isolate, wait_for, wait_until, zone_text};

use super::{QUICK, cds, config, ctl, only, published, write_zone};
use crate::signing::ZONE;

fn write_parent(scratch: &Scratch, records: &str) {
    scratch.write(
        "parent",
        zone_text("org", 1, records).replace("$TTL 300", "$TTL 1").replace(" 300\n", " 1\n"),
    );
}

fn parent_table(mode: &str) -> String {
    format!(
        "[[zone]]\nname = 'org'\nfile = 'parent'\nchild-ds = '{mode}'\ndnssec = {{ generate = true }}\n"
    )
}

fn child_table(policy: &str) -> String {
    config(&format!("[zone.dnssec]\npolicy = '{policy}'\n{QUICK}[policy.p]\nkeys = 'split'\n"))
}

fn start(scratch: &Scratch) -> Daemon {
    write_zone(scratch, 1, "");
    write_parent(scratch, "example NS ns.example\nns.example A 127.0.0.1");
    Daemon::start(scratch, &(parent_table("local") + &child_table("p")))
}

fn ds_tags(client: Client) -> BTreeSet<u64> {
    let tag = |rdata: &&[u8]| u16::from_be_bytes([rdata[0], rdata[1]]).into();
    client.ask(ZONE, "DS").rdatas("DS").iter().map(tag).collect()
}

/// Calls `check` all the way through a KSK rollover.
fn roll_ksk(daemon: &Daemon, check: impl Fn()) {
    let old = only(wait_for("a DS", || Some(ds_tags(daemon.client())).filter(|it| !it.is_empty())));
    wait_until("the rollover to start", || ctl(daemon, "rollover example.org ksk").code == Some(0));
    wait_until("the old key to go", || {
        check();
        !published(daemon).contains(&old)
    });
    assert_eq!(ds_tags(daemon.client()), cds(daemon));
    assert_ne!(only(ds_tags(daemon.client())), old);
}

#[test]
fn the_ds_of_a_child_that_we_sign_follows_it_until_it_is_insecure() {
    let scratch = Scratch::new();
    let mut daemon = start(&scratch);
    roll_ksk(&daemon, || assert!(!ds_tags(daemon.client()).is_empty()));
    let tags = ds_tags(daemon.client());
    write_parent(&scratch, "example NS ns.example\nns.example A 127.0.0.1\nmore TXT x");
    ctl(&daemon, "reload").success();
    daemon.kill();
    daemon.restart();
    assert_eq!(ds_tags(daemon.client()), tags);
    ctl(&daemon, "status").success();
    assert!(!scratch.read("parent").contains("DS"));

    daemon.configure(&(parent_table("local") + &child_table("insecure")));
    ctl(&daemon, "reconfig").success();
    wait_until("the DS to go", || ds_tags(daemon.client()).is_empty());
    wait_until("the keys to go", || daemon.ask(ZONE, "DNSKEY").data().is_empty());
}

#[test]
#[ignore = "needs Unbound, and root for a network namespace"]
fn unbound_validates_a_child_through_a_ksk_rollover_with_nobody_touching_the_parent() {
    isolate();
    let scratch = Scratch::new();
    let daemon = start(&scratch);
    wait_until("a DS", || !ds_tags(daemon.client()).is_empty());
    let dump = ctl(&daemon, "dump org").success().stdout;
    let anchor = dump.lines().find(|line| line.contains("\tDNSKEY\t")).unwrap();
    let unbound = Unbound::start(daemon.port(), &["org", ZONE], anchor, "");
    let check = || assert!(unbound.ask("www.example.org", "A").is_authentic(), "{}", unbound.log());
    roll_ksk(&daemon, check);
    std::thread::sleep(std::time::Duration::from_secs(2));
    check();
}

#[test]
#[ignore = "needs root for a network namespace, since a child is asked on port 53"]
fn another_childs_cds_is_followed_only_if_it_validates_and_all_its_servers_agree() {
    isolate();
    let [of_parent, of_child, of_second] = [(); 3].map(|()| Scratch::new());
    let on = |address: &str| format!("[server]\nlisten = ['{address}:53']\n");
    write_zone(&of_child, 1, "");
    let child = Daemon::start_on(&of_child, 53, &(on("127.0.0.1") + &child_table("p")));
    let old = only(wait_for("a CDS", || Some(cds(&child)).filter(|it| !it.is_empty())));
    let dump = || ctl(&child, "dump example.org").success().stdout;
    let ds =
        dump().lines().find_map(|line| Some(line.split_once("\tCDS\t")?.1.to_owned())).unwrap();
    of_second.write("zone", dump());
    let second = Daemon::launch(
        of_second.command(testkit::binary()),
        &of_second,
        53,
        &(on("127.0.0.2") + &config("")),
    );
    wait_until("the second server", || {
        Client::new(([127, 0, 0, 2], 53).into()).serial(ZONE).is_some()
    });
    let delegate = |ds: &str| {
        write_parent(
            &of_parent,
            &format!("example NS a\nexample NS b\na A 127.0.0.1\nb A 127.0.0.2\nexample DS {ds}"),
        )
    };
    delegate(&format!("1 13 2 {}", "ab".repeat(32)));
    let parent = Daemon::start(&of_parent, &parent_table("cds"));
    parent.wait_for_log("the CDS of `example.org.` is not followed");
    assert_eq!(only(ds_tags(parent.client())), 1);

    delegate(&ds);
    ctl(&parent, "reload").success();
    ctl(&child, &format!("ds-seen example.org {old}")).success();
    wait_until("the rollover to start", || ctl(&child, "rollover example.org ksk").code == Some(0));
    wait_until("the new CDS", || !cds(&child).contains(&old));
    ctl(&parent, "reload").success();
    parent.wait_for_log("its servers disagree");
    assert_eq!(only(ds_tags(parent.client())), old);

    of_second.write("zone", dump());
    ctl(&second, "reload").success();
    ctl(&parent, "reload").success();
    wait_until("the new DS", || ds_tags(parent.client()) == cds(&child));
    delegate(&format!("{ds}\nmore TXT x"));
    ctl(&parent, "reload").success();
    assert_eq!(ds_tags(parent.client()), cds(&child));
}

#[test]
fn a_rollover_waits_for_a_view_that_has_a_ds_of_its_own() {
    let scratch = Scratch::new();
    let daemon = start(&scratch);
    let old = only(wait_for("a DS", || Some(ds_tags(daemon.client())).filter(|it| !it.is_empty())));
    let dump = ctl(&daemon, "dump org").success().stdout;
    scratch.write("inner", dump.lines().find(|line| line.contains("\tDS\t")).unwrap());
    let view =
        "views = { inner = 'inner' }\n[[view]]\nname = 'inner'\nmatch = [{ from = '127.0.1.1' }]\n";
    daemon.configure(&(parent_table("local") + view + &child_table("p")));
    ctl(&daemon, "reconfig").success();
    wait_until("the rollover to start", || {
        ctl(&daemon, "rollover example.org ksk").code == Some(0)
    });
    wait_until("the new DS", || !ds_tags(daemon.client()).contains(&old));
    // Twice what the rest of the rollover takes.
    std::thread::sleep(std::time::Duration::from_secs(8));
    assert!(published(&daemon).contains(&old));
    scratch.write("inner", "other 1 TXT x");
    ctl(&daemon, "reload").success();
    wait_until("the old key to go", || !published(&daemon).contains(&old));
}
