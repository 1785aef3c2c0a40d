//! What `systemctl reload` runs.

use testkit::{Daemon, Scratch, zone_text};

const UNIT: &str = include_str!("../../../../config/package/zonecast.service");

#[test]
fn a_good_edit_is_served_beside_a_bad_zone_or_config_and_the_reload_fails() {
    let scratch = Scratch::new();
    let zone = |name| format!("[[zone]]\nname = '{name}'\nfile = '{name}'\n");
    scratch.write("good.test", zone_text("good.test", 1, ""));
    scratch.write("bad.test", zone_text("bad.test", 1, "www A 1.2.3"));
    let daemon = Daemon::start(&scratch, &zone("good.test"));
    let lines = UNIT.lines().filter_map(|line| line.strip_prefix("ExecReload=/usr/bin/zonecast "));
    let [line] = Vec::from_iter(lines).try_into().expect("systemd stops at a line that fails");
    let line = line.replace("/etc/zonecast/", "");
    for (serial, more, error) in
        [(2, zone("bad.test"), "bad.test:6"), (3, "fiel = 1".into(), "`fiel`")]
    {
        scratch.write("good.test", zone_text("good.test", serial, ""));
        daemon.configure(&(zone("good.test") + &more));
        daemon.ctl(&["status"]).success();
        let reloaded = crate::signing::run(&scratch, &line).exits(1);
        assert_eq!(reloaded.stderr.matches(error).count(), 1, "{}", reloaded.stderr);
        assert_eq!(daemon.client().serial("good.test"), Some(serial));
    }
}
