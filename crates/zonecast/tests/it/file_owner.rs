//! A file that zonecast writes anew keeps its owner, or zonecast says that it does not.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use testkit::{Daemon, Scratch, zone_text};

/// Has a secondary with these `[server]` keys write its zone over a file of user 1234 and group 5678.
/// Gives the new file's owner, group and mode, and the log.
fn write_back(server: &str) -> ((u32, u32, u32), String) {
    let (there, here) = (Scratch::new(), Scratch::new());
    let zone = "[[zone]]\nname = 'example.org'\nfile = 'zone'";
    there.write("zone", zone_text("example.org", 2, "new TXT x"));
    let primary =
        Daemon::start(&there, &format!("{zone}\nallow-transfer = [{{ from = '127.0.0.1' }}]"));
    let path = here.write("zone", zone_text("example.org", 1, ""));
    chown(&path, Some(1234), Some(5678)).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o664)).unwrap();
    fs::set_permissions(here.path(), Permissions::from_mode(0o777)).unwrap();
    let config =
        format!("[server]\n{server}\n{zone}\nprimaries = ['127.0.0.1:{}']", primary.port());
    let secondary = Daemon::start(&here, &config);
    secondary.client().wait_for_serial("example.org", 2);
    secondary.ctl(&["write", "example.org"]).success();
    secondary.stop();
    assert!(here.read("zone").contains("new.example.org."));
    let file = fs::metadata(path).unwrap();
    ((file.uid(), file.gid(), file.mode() & 0o777), secondary.log())
}

#[test]
#[ignore = "needs root"]
fn root_writes_a_zone_back_without_taking_the_file() {
    let (file, log) = write_back("");
    assert_eq!(file, (1234, 5678, 0o664));
    assert!(!log.contains("owner changed"), "{log}");
}

#[test]
#[ignore = "needs root"]
fn another_user_writes_a_zone_back_and_logs_the_change_of_owner() {
    let ((uid, gid, mode), log) = write_back("user = 'nobody'");
    assert_eq!(mode, 0o664);
    assert!(log.contains(&format!("owner changed from 1234:5678 to {uid}:{gid}")), "{log}");
}

#[test]
#[ignore = "needs root and setpriv"]
fn compile_warns_when_it_may_not_keep_the_owner() {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text("example.org", 1, ""));
    chown(scratch.write("out.zdb", ""), Some(1234), Some(5678)).unwrap();
    let mut command = scratch.command("setpriv");
    command.arg("--bounding-set=-chown").arg(testkit::binary());
    let output = testkit::run(command.args(["compile", "zone", "-o", "out.zdb"]));
    output.success().says("owner changed from 1234:5678 to 0:0");
}
