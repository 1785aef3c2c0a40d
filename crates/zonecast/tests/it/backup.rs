//! `ctl backup`, and the recipe of `docs/backup.md`.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use testkit::{Daemon, Scratch, binary, free_port, tsig_table, txt_update, zone_text};

use crate::signing::run;

const PAGE: &str = include_str!("../../../../docs/backup.md");

fn signed_zone(scratch: &Scratch, name: &str, table: &str) -> String {
    scratch.write(name, zone_text(name, 1, ""));
    format!("[[zone]]\nname = '{name}'\nfile = '{name}'\ndnssec = {{ generate = true, {table} }}\n")
}

fn private_file(scratch: &Scratch, folder: &str) -> String {
    let names = scratch.join(folder).read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let mut paths = names.map(|name| format!("{folder}/{}", name.display()));
    paths.find(|path| path.ends_with(".private")).unwrap()
}

#[test]
fn a_backup_restores_keys_from_anywhere_and_overwrites_none() {
    let scratch = Scratch::new();
    for folder in ["linked", "state"] {
        fs::create_dir(scratch.join(folder)).unwrap();
    }
    symlink("../linked", scratch.join("state/keys")).unwrap();
    let kept = signed_zone(&scratch, "linked.test", "")
        + &signed_zone(&scratch, "lost.test", "key-dir = 'lost'")
        + &signed_zone(&scratch, "newer.test", "key-dir = 'newer'");
    let all = kept.clone() + &signed_zone(&scratch, "removed.test", "key-dir = 'removed'");
    let mut daemon = Daemon::start(&scratch, &all);
    daemon.configure(&kept);
    daemon.restart();
    daemon.ctl(&["backup", "copy"]).success();
    let (lost, newer) = (private_file(&scratch, "lost"), private_file(&scratch, "newer"));
    let edited = scratch.read(&newer) + "Inactive: 20990101000000\n";
    scratch.write(&newer, &edited);
    fs::remove_file(scratch.join(&lost)).unwrap();
    daemon.ctl(&["backup", "incomplete"]).exits(1).says("of `lost.test.`");

    assert!(daemon.stop().success());
    for folder in ["state", "linked", "lost", "removed"] {
        fs::remove_dir_all(scratch.join(folder)).unwrap();
    }
    fs::rename(scratch.join("copy"), scratch.join("state")).unwrap();
    daemon.restart();
    daemon.configure(&all);
    daemon.ctl(&["reconfig"]).success();
    for zone in ["linked.test", "lost.test", "newer.test", "removed.test"] {
        daemon.ctl(&["resign", zone]).success();
    }
    assert_eq!(scratch.read(&newer), edited);
    assert_eq!(scratch.join(&lost).metadata().unwrap().mode() & 0o777, 0o600);

    fs::remove_dir_all(scratch.join("lost")).unwrap();
    daemon.restart();
    assert!(!scratch.join(&lost).exists(), "a key that was deleted has come back");
}

#[test]
fn a_backup_names_the_keys_that_lie_in_tokens() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, &signed_zone(&scratch, "a.test", ""));
    scratch.write("state/keys/Kb.test.+013+00001.private", "Label: cGtjczExOm9iamVjdD1iAA==\n");
    let output = daemon.ctl(&["backup", "copy"]).success();
    assert_eq!(output.stdout, "key_in_token: Kb.test.+013+00001\nok\n");
}

#[test]
#[ignore = "needs root, to give the daemon a private folder"]
fn a_backup_that_only_the_daemon_can_see_is_an_error() {
    let scratch = Scratch::new();
    scratch.write("private/old/manifest", "");
    let mut wrapper = scratch.command("unshare");
    let mount = "mount -t tmpfs tmpfs private && exec \"$0\" \"$@\"";
    wrapper.args(["--mount", "sh", "-c", mount]).arg(binary());
    let daemon = Daemon::launch(wrapper, &scratch, free_port(), "");
    for folder in ["private/new", "private/old"] {
        daemon.ctl(&["backup", folder]).exits(1).says("PrivateTmp");
    }
    daemon.ctl(&["backup", "shared"]).success();
}

#[test]
fn the_manuals_recipe_restores_a_lost_primary_and_its_secondary_follows() {
    const ZONE: &str = "example.org";
    let (etc, machine, other) = (Scratch::new(), Scratch::new(), Scratch::new());
    let (state, secondary_port) = (machine.join("state"), free_port());
    let config = format!(
        "[server]\nstate-dir = {state:?}\n{}{}allow-update = [{{ key = 'xfr' }}]
        allow-transfer = [{{ from = '127.0.0.1' }}]\nnotify = ['127.0.0.1:{secondary_port}']",
        tsig_table(),
        signed_zone(&etc, ZONE, "")
    );
    let mut primary = Daemon::start(&etc, &config);
    let zone = format!("[[zone]]\nname = '{ZONE}'\nprimaries = ['127.0.0.1:{}']", primary.port());
    let secondary = Daemon::start_on(&other, secondary_port, &zone);
    let blocks = PAGE.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let [back_up, restore, raise_serial] = Vec::from_iter(blocks).try_into().unwrap();
    let (stop_and_copy, check) = restore.split_once("systemctl start zonecast").unwrap();
    let shell = |script: &str| {
        let owner = etc.path().metadata().unwrap();
        let script = (script.replace("systemctl stop zonecast", ""))
            .replace("zonecast:zonecast", &format!("{}:{}", owner.uid(), owner.gid()))
            .replace("/etc/zonecast", etc.path().to_str().unwrap())
            .replace("/var/lib/zonecast", state.to_str().unwrap())
            .replace("/var/backups/zonecast", machine.join("backups").to_str().unwrap())
            .replace("zonecast ctl", &format!("{} ctl", binary().display()));
        machine.run("sh", &["-ec", &script]).success()
    };
    let update = |label| _ = primary.client().exchange(&txt_update(ZONE, label, label)).unwrap();

    update("before");
    let backup = shell(&format!("{back_up}echo $backup")).stdout;
    ["later", "last"].into_iter().for_each(update);
    let serial = primary.client().serial(ZONE).unwrap();
    secondary.client().wait_for_serial(ZONE, serial);
    primary.kill();
    for lost in [state.join("manifest"), etc.join("zonecast.toml"), etc.join(ZONE)] {
        fs::remove_file(lost).unwrap();
    }
    let key = private_file(&machine, "state/keys");
    let newer = machine.read(&key) + "Inactive: 20990101000000\n";
    machine.write(&key, &newer);

    shell(&format!("backup={}\n{stop_and_copy}", backup.lines().last().unwrap()));
    assert_eq!(machine.read(&key), newer);
    primary.restart();
    primary.ctl(&["status"]).success();
    shell(check);
    shell(&format!("serial={serial}\n{raise_serial}"));
    secondary.client().wait_for_serial(ZONE, serial + 1);
    for daemon in [&primary, &secondary] {
        let has = |label| !daemon.ask(&format!("{label}.{ZONE}"), "TXT").data().is_empty();
        assert_eq!(["before", "later"].map(has), [true, false]);
    }
    primary.ctl(&["resign", ZONE]).success();
    run(&etc, "check --config zonecast.toml").success();
}
