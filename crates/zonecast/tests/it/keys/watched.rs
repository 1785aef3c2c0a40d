//! Watched servers that are down at the start, that show only a part, or that have other content.

use std::fs;

use testkit::{Daemon, Peer, Proxy, ResponseCode, Scratch, Setup, Software};
use testkit::{free_port, isolate, wait_until};

use super::{QUICK, cds, config, ctl, only, published, signers, status, write_zone};
use crate::monitoring::stat;
use crate::signing::{ZONE, generate, run};

fn watching(port: u16, policy: &str) -> String {
    config(&format!(
        "notify = ['127.0.0.1:{port}']\ndnssec = {{ policy = 'p' }}\n[policy.p]\n{QUICK}{policy}"
    ))
}

fn is_held(daemon: &Daemon) -> bool {
    daemon.ask(ZONE, "SOA").rcode() == ResponseCode::ServFail
}

#[test]
fn a_server_that_was_down_at_the_start_is_checked_once_it_is_up() {
    let (ours, theirs, port) = (Scratch::new(), Scratch::new(), free_port());
    [&ours, &theirs].iter().for_each(|it| write_zone(it, 300, ""));
    let daemon = Daemon::start(&ours, &watching(port, ""));
    ctl(&daemon, "status --check").success();
    // With a later serial than the other's, only the keys can tell.
    ctl(&daemon, "resign example.org").success();
    let other = Daemon::start_on(&theirs, port, &config("dnssec = { policy = 'default' }"));
    wait_until("the hold", || is_held(&daemon));
    ctl(&daemon, "status").says(&format!("with key {}", only(signers(&other, "A"))));
}

#[test]
fn a_server_with_our_serial_and_no_signatures_has_not_followed() {
    let (ours, theirs) = (Scratch::new(), Scratch::new());
    [&ours, &theirs].iter().for_each(|it| write_zone(it, 1, ""));
    let unsigned = Daemon::start(&theirs, &config(""));
    let daemon = Daemon::start(&ours, &watching(unsigned.port(), ""));
    wait_until("the step is overdue", || stat(&daemon, "/key_step_overdue_seconds") >= 4);
    ctl(&daemon, "zonestatus").says("it has 1, unsigned").says("ctl resign");
    assert_eq!(cds(&daemon), [].into());
}

#[test]
fn a_zone_that_is_not_to_be_signed_sends_notify_at_its_start() {
    let (ours, theirs, [port, their_port]) =
        (Scratch::new(), Scratch::new(), [(); 2].map(|()| free_port()));
    write_zone(&ours, 300, "");
    let config = watching(their_port, "keys = 'none'");
    let mut daemon = Daemon::start_on(&ours, port, &config);
    let primaries = format!("[[zone]]\nname = '{ZONE}'\nprimaries = ['127.0.0.1:{port}']");
    let secondary = Daemon::start_on(&theirs, their_port, &primaries);
    secondary.client().wait_for_serial(ZONE, 1);
    // The change is stored while nobody is notified.
    daemon.configure(&super::config(""));
    ctl(&daemon, "reconfig").success();
    ours.write("zone", ours.read("zone").replace("hostmaster 1", "hostmaster 2"));
    ctl(&daemon, "reload").success();
    daemon.configure(&config);
    daemon.restart();
    secondary.client().wait_for_serial(ZONE, 2);
}

#[test]
#[ignore = "needs NSD, BIND's tools and root"]
fn a_key_set_too_large_for_udp_is_fetched_over_tcp_and_is_not_guessed_without_it() {
    isolate();
    let (ours, theirs) = (Scratch::new(), Scratch::new());
    [&ours, &theirs].iter().for_each(|it| write_zone(it, 1, ""));
    fs::create_dir(theirs.join("keys")).unwrap();
    let tags = ["-f KSK", ""].map(|flag| {
        let line = format!("-q -K keys -a RSASHA256 -b 4096 {flag} {ZONE}");
        let name = theirs.run("dnssec-keygen", &Vec::from_iter(line.split_whitespace()));
        name.success().stdout.trim().rsplit('+').next().unwrap().parse::<u64>().unwrap()
    });
    theirs.write("zone", theirs.read("zone").replace("hostmaster 1", "hostmaster 50"));
    run(&theirs, "sign zone --key-dir keys -o signed").success();
    let nsd = Peer::start(Software::Nsd, &theirs, &Setup::primary(ZONE, "signed"));
    assert!(nsd.client().dnssec().ask(ZONE, "DNSKEY").is_truncated());
    let proxy = Proxy::start(&[nsd.port()]);
    proxy.cut_tcp(true);

    generate(&ours, "");
    let policy = "key-dir = 'keys'\nkeys = 'split'\nalgorithm = 'rsasha256'";
    let daemon = Daemon::start(&ours, &watching(proxy.port(), "key-dir = 'keys'"));
    wait_until("the hold", || is_held(&daemon));
    ctl(&daemon, "status").says("but not its keys (over TCP: ");
    ctl(&daemon, "approve example.org").exits(1).says("its keys are not known");

    proxy.cut_tcp(false);
    wait_until("its keys", || status(&daemon).to_string().contains(&format!("key {}", tags[0])));
    for file in fs::read_dir(theirs.join("keys")).unwrap().flatten() {
        fs::copy(file.path(), ours.join("keys").join(file.file_name())).unwrap();
    }
    daemon.configure(&watching(proxy.port(), policy));
    ctl(&daemon, "reconfig");
    ctl(&daemon, "approve example.org").success();
    assert_eq!(published(&daemon), tags.into());
}
