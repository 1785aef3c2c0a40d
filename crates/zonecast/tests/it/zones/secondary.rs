//! What is particular to a secondary: its file, and versions that it holds or undoes.

use std::fs;

use testkit::{Daemon, Scratch, free_port, wait_until, zone_text};

use super::{FILE, ZONE, config, hosts, served, start, status, write};

const OPEN: &str = "allow-transfer = [{ from = '127.0.0.1' }]";

fn follow(port: u16, keys: &str) -> String {
    config(&format!("primaries = ['127.0.0.1:{port}']\n{keys}"))
}

fn start_pair(keys: &str) -> [(Scratch, Daemon); 2] {
    let (primary, scratch) = (start(&format!("{OPEN}\nserial = 'file'")), Scratch::new());
    let secondary = Daemon::start(&scratch, &follow(primary.1.port(), keys));
    secondary.client().wait_for_serial(ZONE, 1);
    [primary, (scratch, secondary)]
}

fn publish((scratch, primary): &(Scratch, Daemon), serial: u32, more: &str) {
    write(scratch, serial, &format!("www A 192.0.2.{serial}\n{more}"));
    primary.ctl(&["reload"]).success();
}

#[test]
fn the_file_is_written_on_demand_and_seeds_only_an_empty_store() {
    let [primary, (scratch, mut secondary)] = start_pair("");
    assert!(!scratch.join(FILE).exists());
    secondary.ctl(&["write"]).success().says("written, serial 1");
    assert!(!secondary.ctl(&["write"]).success().stdout.contains("written"));
    publish(&primary, 2, "");
    secondary.ctl(&["transfer"]).success();
    secondary.configure(&follow(free_port(), ""));
    secondary.restart();
    secondary.ctl(&["reload", "--force"]).success();
    assert_eq!(served(&secondary), (2, 2));

    secondary.stop();
    fs::remove_dir_all(scratch.join("state")).unwrap();
    secondary.restart();
    assert_eq!(served(&secondary), (1, 1));
}

#[test]
fn the_file_is_written_after_the_interval() {
    let [_primary, (scratch, secondary)] = start_pair("write-interval = '1s'");
    wait_until("the file", || scratch.join(FILE).exists());
    let dump = secondary.ctl(&["dump", ZONE]).success().stdout;
    assert_eq!(scratch.zonecast(&["dump", FILE]).success().stdout, dump);
}

#[test]
fn a_shrunken_transfer_waits_for_approval() {
    let [primary, (_scratch, secondary)] = start_pair("max-shrink = '50%'");
    publish(&primary, 2, &hosts(50));
    secondary.ctl(&["transfer"]).success();
    for serial in [3, 4] {
        publish(&primary, serial, "");
        secondary.ctl(&["transfer"]);
        assert_eq!(served(&secondary), (2, 2));
        assert_eq!(status(&secondary, ZONE)["held_serial"], serial);
    }
    secondary.ctl(&["approve", ZONE]).success();
    assert_eq!(served(&secondary), (4, 4));
}

#[test]
fn a_rollback_holds_until_the_primary_changes() {
    let [primary, (_scratch, secondary)] = start_pair("");
    publish(&primary, 2, "extra TXT x");
    secondary.ctl(&["transfer"]).success();
    secondary.ctl(&["rollback", ZONE]).success();
    secondary.ctl(&["transfer"]).success();
    assert_eq!(served(&secondary), (3, 1));
    publish(&primary, 3, "extra TXT x");
    secondary.ctl(&["transfer"]).success();
    assert_eq!(served(&secondary), (4, 3));
    assert_eq!(secondary.ask("extra.example.org", "TXT").data(), ["x"]);
}

#[test]
fn a_held_transfer_goes_when_its_primary_takes_it_back() {
    let [primary, (_scratch, secondary)] = start_pair("max-shrink = '50%'");
    publish(&primary, 2, &hosts(50));
    secondary.ctl(&["transfer"]).success();
    for serial in [2, 3] {
        publish(&primary, 9, "");
        for _ in 0..2 {
            secondary.ctl(&["transfer"]).exits(1).says("ctl approve");
        }
        publish(&primary, serial, &hosts(50));
        secondary.ctl(&["transfer"]).success();
        secondary.ctl(&["status", "--check"]).success();
        assert_eq!(served(&secondary), (serial, serial as u8));
    }
}

#[test]
fn a_promoted_secondary_does_not_fall_back_to_an_older_file() {
    let [primary, (scratch, mut secondary)] = start_pair("");
    secondary.ctl(&["write"]).success();
    publish(&primary, 2, "");
    secondary.ctl(&["transfer"]).success();
    secondary.configure(&config(""));
    secondary.ctl(&["reconfig"]).exits(1).says("older than the zone's last transfer");
    secondary.restart();
    assert_eq!(served(&secondary), (2, 2));

    scratch.write(FILE, secondary.ctl(&["dump", ZONE]).success().stdout);
    secondary.ctl(&["reload"]).success();
    assert_eq!(status(&secondary, ZONE)["unwritten"], false);
}

#[test]
fn another_zones_file_is_not_written_over() {
    let (_primary_scratch, primary) = start(OPEN);
    let (scratch, text) = (Scratch::new(), zone_text("example.net", 1, ""));
    scratch.write("example.net.zone", &text);
    let zone = |name| format!("[[zone]]\nname = '{name}'\nfile = 'example.net.zone'\n");
    let primaries = format!("primaries = ['127.0.0.1:{}']", primary.port());
    let daemon = Daemon::start(&scratch, &(zone("example.net") + &zone(ZONE) + &primaries));
    daemon.client().wait_for_serial(ZONE, 1);
    daemon.ctl(&["write"]).exits(1).says("also the file of `example.net.`");
    assert_eq!(fs::read_to_string(scratch.join("example.net.zone")).unwrap(), text);
}
