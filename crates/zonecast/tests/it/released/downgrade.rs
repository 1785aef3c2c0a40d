//! A state folder with deltas goes back to the released binary.

use std::fs;
use std::path::Path;

use testkit::{Daemon, Process, Scratch, binary, free_port, loopback, released_binary, wait_for};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-2");

fn copy_of_fixture() -> Scratch {
    let scratch = Scratch::new();
    for file in fs::read_dir(Path::new(FIXTURE).join("nsec3")).unwrap().map(Result::unwrap) {
        scratch.write(Path::new("state").join(file.file_name()), fs::read(file.path()).unwrap());
    }
    scratch
}

fn serve(scratch: &Scratch, program: &Path) -> Process {
    let mut command = scratch.command(program);
    command.args(["serve", "--state-dir", "state", "--listen", &loopback(free_port()).to_string()]);
    Process::spawn(&mut command, scratch.join("log"))
}

fn assert_serves_every_record(scratch: &Scratch, program: &Path) {
    let _daemon = serve(scratch, program);
    let dump = || {
        Some(scratch.zonecast(&["ctl", "dump", "example.org"]).stdout).filter(|it| !it.is_empty())
    };
    assert_eq!(
        wait_for("the zone", dump),
        fs::read_to_string(Path::new(FIXTURE).join("nsec3.zone")).unwrap()
    );
}

#[test]
fn a_downgrade_needs_a_stopped_daemon_and_keeps_every_record() {
    let scratch = copy_of_fixture();
    let downgrade = |folder| scratch.zonecast(&["downgrade", "--state-dir", folder]);
    downgrade("other").exits(1).says("cannot read the manifest");
    let daemon = Daemon::serve(&scratch, &["--state-dir", "state"]);
    downgrade("state").exits(1).says("another zonecast");
    assert!(daemon.stop().success());
    downgrade("state").success().says("format 1 now");
    downgrade("state").success().says("format 1 already");
    assert_serves_every_record(&scratch, &binary());
}

#[test]
#[ignore = "needs the released binary in ZONECAST_RELEASED"]
fn the_released_binary_refuses_deltas_and_serves_the_downgraded_folder() {
    let scratch = copy_of_fixture();
    let refusing = serve(&scratch, &released_binary());
    assert_eq!(refusing.wait_for_exit().code(), Some(1));
    assert!(refusing.log().contains("written by a newer zonecast"));
    scratch.zonecast(&["downgrade", "--state-dir", "state"]).success();
    assert_serves_every_record(&scratch, &released_binary());
}
