//! What is lacking is named.

use std::process::Command;

use testkit::{Daemon, Scratch, Veth, binary};

use super::{config, is_answered_by_xdp, setup, status};

#[track_caller]
fn assert_refused(command: Command, scratch: &Scratch, config: &str, expected: &str) {
    let daemon = Daemon::launch(command, scratch, 53, config);
    assert_eq!(daemon.wait_for_exit().code(), Some(1));
    assert!(daemon.log().contains(expected), "{}", daemon.log());
}

#[test]
fn a_bad_table_is_an_error_in_the_config() {
    let scratch = Scratch::new();
    for (table, expected) in [
        ("interfaces = []", "name an interface"),
        ("interfaces = ['eth0 eth1']", "cannot name an interface"),
        ("interfaces = ['eth0']\nmode = 'fast'", "`native`"),
        ("interface = ['eth0']", "`interfaces`"),
    ] {
        scratch.write("zonecast.toml", format!("[server]\nlisten = ['127.0.0.1']\n[xdp]\n{table}"));
        scratch.zonecast(&["check", "--config", "zonecast.toml"]).exits(1).says(expected);
    }
}

#[test]
#[ignore = "needs root"]
fn a_missing_interface_or_privilege_is_named() {
    let (scratch, pair) = setup();
    let (config, link) = (config(&[&pair], "", "", ""), &pair.server_link);
    let plain = || scratch.command(binary());
    assert_refused(
        plain(),
        &scratch,
        &config.replace(link, "eth9"),
        &format!("interfaces are {link}"),
    );
    assert_refused(plain(), &scratch, &config.replace(link, "lo"), "on lo: it is not Ethernet");
    for (dropped, expected) in [
        ("-net_raw,-bpf,-sys_admin", "lacks CAP_BPF, CAP_NET_RAW"),
        ("-net_admin", "lacks CAP_NET_ADMIN"),
        ("-ipc_lock", "raise `ulimit -l`"),
    ] {
        let mut command = scratch.command("prlimit");
        command.args(["--memlock=65536", "setpriv", "--bounding-set", dropped]).arg(binary());
        assert_refused(command, &scratch, &config, expected);
    }

    let _first = Daemon::start_on(&scratch, 53, &config);
    let second = Scratch::new();
    assert_refused(plain(), &second, &config.replace(":53'", ":54'"), "another XDP program");
}

#[test]
#[ignore = "needs root"]
fn a_driver_without_native_mode_gets_the_generic_one() {
    let (scratch, pair) = setup();
    let link = &pair.server_link;
    Veth::ip("link add name bridge0 address 02:00:00:00:53:01 up type bridge");
    Veth::ip(&format!("address flush dev {link}"));
    Veth::ip(&format!("link set {link} master bridge0"));
    Veth::ip(&format!("address add {}/24 dev bridge0", pair.host(1)[0]));
    let on_bridge = |mode| config(&[&pair], "", "", mode).replace(link, "bridge0");
    let native = on_bridge("mode = 'native'");
    assert_refused(scratch.command(binary()), &scratch, &native, "the driver has no native XDP");
    for (config, mode) in [(on_bridge(""), "generic"), (config(&[&pair], "", "", ""), "native")] {
        let daemon = Daemon::start_on(&scratch, 53, &config);
        assert_eq!(status(&daemon)["xdp"][0]["mode"], mode);
        assert!(is_answered_by_xdp(&daemon, &pair, pair.host(1)[0]));
        assert!(daemon.stop().success());
    }
}
