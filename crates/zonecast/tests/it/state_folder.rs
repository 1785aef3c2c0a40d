//! The state folder under the real binary: kills, a full disk and damaged files.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::thread;

use testkit::{Daemon, Scratch, binary, free_port, run, wait_for, wait_until, zone_text};

const ZONE: &str = "example.org";
const FILE: &str = "example.org.zone";
const PRIMARY: &str = "[[zone]]\nname = 'example.org'\nfile = 'example.org.zone'\n\
    allow-transfer = [{ from = '127.0.0.1' }]";

/// Twenty records that each carry the serial, and `ballast` kilobytes that never change.
fn write_version(scratch: &Scratch, serial: u32, ballast: usize) {
    let marks = (0..20).map(|number| format!("mark{number} TXT version-{serial}\n"));
    let ballast = (0..ballast * 4).map(|number| format!("ballast{number} TXT {number:0250}\n"));
    scratch.write("next", zone_text(ZONE, serial, &marks.chain(ballast).collect::<String>()));
    fs::rename(scratch.join("next"), scratch.join(FILE)).unwrap();
}

/// The served serial, once all twenty records agree with it.
#[track_caller]
fn whole_version(daemon: &Daemon) -> u32 {
    let serial = daemon.client().serial(ZONE).expect("the zone is not served");
    for number in 0..20 {
        let data = daemon.ask(&format!("mark{number}.{ZONE}"), "TXT").data().concat();
        assert_eq!(data.trim_matches('"'), format!("version-{serial}"));
    }
    serial
}

#[test]
fn after_a_kill_during_commits_the_zone_is_whole_and_no_older_than_what_was_served() {
    let scratch = Scratch::new();
    write_version(&scratch, 1, 8);
    let mut daemon = Daemon::start(&scratch, PRIMARY);
    for round in 0..5 {
        let first = whole_version(&daemon);
        let mut reload = daemon.ctl_command();
        reload.arg("reload");
        let (served, acknowledged) = thread::scope(|scope| {
            let reloader = scope.spawn(|| {
                let reloads = |&serial: &u32| {
                    write_version(&scratch, serial, 8);
                    run(&mut reload).code == Some(0)
                };
                (first + 1..first + 1000).take_while(reloads).last()
            });
            let is_due = |&serial: &u32| serial > first + round;
            let served = wait_for("new versions", || daemon.client().serial(ZONE).filter(is_due));
            daemon.kill();
            (served, reloader.join().unwrap())
        });
        // Now only the state folder can give the zone back.
        scratch.write(FILE, "this is no zone (");
        daemon.restart();
        assert!(whole_version(&daemon) >= served.max(acknowledged.unwrap_or(0)));
    }
}

#[test]
fn a_damaged_image_or_manifest_is_set_aside_and_the_zone_is_loaded_again() {
    let scratch = Scratch::new();
    write_version(&scratch, 1, 1200);
    let mut daemon = Daemon::start(&scratch, PRIMARY);
    for suffix in [".zdb", "manifest"] {
        assert!(daemon.stop().success());
        let mut files = files_in(&scratch.join("state")).into_iter();
        let file = files.find(|file| file.to_string_lossy().ends_with(suffix)).unwrap();
        let mut bytes = fs::read(&file).unwrap();
        bytes[20] ^= 1;
        fs::write(&file, bytes).unwrap();

        daemon.restart();
        assert_eq!(whole_version(&daemon), 1);
        daemon.wait_for_log(&format!("{suffix} is damaged"));
        assert!(!daemon.log().contains("is damaged: the image is damaged"));
        assert!(file.with_added_extension("damaged").exists());
    }
}

#[test]
fn a_flipped_bit_in_a_version_is_reported_as_damage() {
    let scratch = Scratch::new();
    write_version(&scratch, 1, 0);
    let mut daemon = Daemon::start(&scratch, PRIMARY);
    assert!(daemon.stop().success());
    let mut manifest = fs::read(scratch.join("state/manifest")).unwrap();
    manifest[8] ^= 2;
    scratch.write("state/manifest", &manifest);
    daemon.restart();
    daemon.wait_for_log("manifest is damaged: its version field is corrupt");
    assert_eq!(whole_version(&daemon), 1);
}

#[test]
fn a_short_journal_is_damage_after_a_clean_stop_and_a_logged_loss_after_a_kill() {
    let scratch = Scratch::new();
    write_version(&scratch, 1, 0);
    let mut daemon = Daemon::start(&scratch, PRIMARY);
    for (serial, is_clean, message) in
        [(2, true, "journal is damaged: it is cut short"), (3, false, "which hold no whole commit")]
    {
        write_version(&scratch, serial, 0);
        assert_eq!(run(daemon.ctl_command().arg("reload")).code, Some(0));
        if is_clean {
            assert!(daemon.stop().success());
        } else {
            daemon.kill();
        }
        let files = files_in(&scratch.join("state")).into_iter();
        let journal = files.filter(|file| file.to_string_lossy().ends_with(".journal")).max();
        let journal = File::options().write(true).open(journal.unwrap()).unwrap();
        journal.set_len(journal.metadata().unwrap().len() - 10).unwrap();

        daemon.restart();
        daemon.wait_for_log(message);
        assert_eq!(whole_version(&daemon), serial);
    }
}

#[test]
fn a_second_daemon_and_a_newer_format_are_refused() {
    let scratch = Scratch::new();
    write_version(&scratch, 1, 0);
    let daemon = Daemon::start(&scratch, PRIMARY);
    let refusal = || {
        let other = Scratch::new();
        let config = format!("server.state-dir = {:?}", scratch.join("state"));
        let second = Daemon::launch(other.command(binary()), &other, free_port(), &config);
        assert_eq!(second.wait_for_exit().code(), Some(1));
        second.log()
    };
    assert!(refusal().contains("another zonecast uses the state folder"));

    assert!(daemon.stop().success());
    let mut manifest = fs::read(scratch.join("state/manifest")).unwrap();
    manifest[8] += 2;
    // A newer version comes with another checksum.
    *manifest.last_mut().unwrap() ^= 1;
    let path = scratch.write("state/manifest", &manifest);
    assert!(refusal().contains("written by a newer zonecast"));
    assert_eq!(fs::read(path).unwrap(), manifest);
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_full_disk_during_a_transfer_leaves_the_old_version_and_passes_unaided() {
    let (upstream, scratch) = (Scratch::new(), Scratch::new());
    write_version(&upstream, 1, 0);
    let primary =
        Daemon::start(&upstream, &format!("{PRIMARY}\nhistory-size = '0B'\nmax-shrink = 'off'"));
    let mut wrapper = scratch.command("unshare");
    let mount = "mkdir state && mount -t tmpfs -o size=8m tmpfs state && exec \"$0\" \"$@\"";
    wrapper.args(["--mount", "sh", "-c", mount]).arg(binary());
    let config = format!(
        "[[zone]]\nname = '{ZONE}'\nprimaries = [{{ address = '127.0.0.1:{}' }}]\nmax-refresh = '2s'",
        primary.port()
    );
    let secondary = Daemon::launch(wrapper, &scratch, free_port(), &config);
    secondary.client().wait_for_serial(ZONE, 1);
    let state = PathBuf::from(format!("/proc/{}/cwd/state", secondary.pid()));

    // First with room for part of a large zone's image, and then with none for a small zone.
    for (serial, ballast, room) in [(2, 1200, 256 << 10), (3, 16, 0)] {
        let mut filler = File::create(state.join("filler")).unwrap();
        let full = io::copy(&mut io::repeat(1), &mut filler).unwrap_err();
        assert_eq!(full.kind(), io::ErrorKind::StorageFull);
        filler.set_len(filler.metadata().unwrap().len() - room).unwrap();
        drop(filler);
        let before = files_in(&state);
        write_version(&upstream, serial, ballast);
        primary.ctl(&["reload"]).success();

        secondary.ctl(&["transfer", ZONE]).exits(1).says("No space left");
        secondary.ctl(&["status", "--check"]).exits(1).says("full");
        assert_eq!(crate::monitoring::stat(&secondary, "/server_healthy"), 0);
        assert_eq!(whole_version(&secondary), serial - 1);
        wait_until("no partial file", || files_in(&state).iter().all(|file| before.contains(file)));

        fs::remove_file(state.join("filler")).unwrap();
        secondary.client().wait_for_serial(ZONE, serial);
        assert_eq!(whole_version(&secondary), serial);
        wait_until("good health", || secondary.ctl(&["status", "--check"]).code == Some(0));
    }
}

fn files_in(folder: &std::path::Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}
