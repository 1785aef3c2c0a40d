//! Manual pages, completions, the systemd unit and the Debian package.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use testkit::{Client, Process, Scratch, binary, isolate, loopback, zone_text};

fn package_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config/package").join(name)
}

#[test]
fn commands_and_verbs_have_manual_pages_and_completions() {
    let scratch = Scratch::new();
    scratch.zonecast(&["man-pages", "man/man1"]).success();
    assert!(scratch.read("man/man1/zonecast.1").contains("Exit status"));
    assert!(scratch.read("man/man1/zonecast-key-generate.1").contains(r"\-\-algorithm"));
    for shell in ["bash", "zsh", "fish"] {
        scratch.zonecast(&["completions", shell]).success().says("include-base");
    }
    scratch.zonecast(&["completions", "csh"]).exits(2);
}

#[test]
fn the_default_config_is_valid() {
    let scratch = Scratch::new();
    scratch.write("zonecast.toml", fs::read(package_file("zonecast.toml")).unwrap());
    scratch.write("zones/example.org.zone", zone_text("example.org", 1, ""));
    scratch.zonecast(&["check", "--strict", "--config", "zonecast.toml"]).success();
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit_and_finds_it_well_confined() {
    let scratch = Scratch::new();
    let unit = fs::read_to_string(package_file("zonecast.service")).unwrap();
    scratch
        .write("zonecast.service", unit.replace("/usr/bin/zonecast", binary().to_str().unwrap()));
    let analyze = |args: &[&str]| {
        scratch.run("systemd-analyze", &[args, &["./zonecast.service"]].concat()).success()
    };
    // An unknown key is only a warning.
    assert!(!analyze(&["verify", "--man=no"]).stderr.contains("zonecast"));
    analyze(&["security", "--offline=true", "--threshold=20"]);
    scratch.write("zonecast.service.d/xdp.conf", fs::read(package_file("xdp.conf")).unwrap());
    assert!(!analyze(&["verify", "--man=no"]).stderr.contains("zonecast"));
    analyze(&["security", "--offline=true", "--threshold=30"])
        .says("Service has network configuration privileges");
}

#[test]
#[ignore = "needs root, dpkg-dev, debootstrap and a Debian mirror"]
fn the_package_installs_serves_and_purges_in_a_clean_debian() {
    let scratch = Scratch::new();
    // The binary needs a C library as new as this machine's.
    let release = scratch.run("sh", &["-c", ". /etc/os-release && echo $VERSION_CODENAME"]).stdout;
    let bootstrap = ["--variant=minbase", "--include=adduser", release.trim(), "root"];
    scratch.run("unshare", &[&["--mount", "debootstrap"], &bootstrap[..]].concat()).success();
    let build = ["--output", "root", "--binary"];
    let built = scratch
        .run(package_file("build-deb"), &[&build[..], &[binary().to_str().unwrap()]].concat());
    fs::rename(built.success().stdout.trim(), scratch.join("root/zonecast.deb")).unwrap();

    isolate();
    let inside = |script: &str| scratch.run("chroot", &["root", "sh", "-ec", script]).success();
    inside("dpkg --install zonecast.deb && dpkg --verify zonecast");
    inside("test -L /etc/systemd/system/multi-user.target.wants/zonecast.service");
    inside("zcat /usr/share/man/man1/zonecast-ctl-reload.1.gz").says("force");
    inside("bash -n /usr/share/bash-completion/completions/zonecast");

    scratch.write("root/etc/zonecast/zones/example.org.zone", zone_text("example.org", 7, ""));
    let unit = scratch.read("root/lib/systemd/system/zonecast.service");
    let setting = |key| unit.lines().filter_map(move |line| line.strip_prefix(key));
    let start = setting("ExecStart=").collect::<String>();
    let as_root = format!("exec {start}");
    let as_systemd_does = format!(
        "exec setpriv --reuid zonecast --regid zonecast --clear-groups --no-new-privs \
         --inh-caps +net_bind_service --ambient-caps +net_bind_service {start}"
    );
    let user: u32 = inside("id -u zonecast").stdout.trim().parse().unwrap();
    for script in [as_root, as_systemd_does] {
        let mut command = scratch.command("chroot");
        command.args(["root", "sh", "-c", &script]);
        let daemon = Process::spawn(&mut command, scratch.join("zonecast.log"));
        Client::new(loopback(53)).wait_for_serial("example.org", 7);
        let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
        assert!(status.contains(&format!("Uid:\t{user}\t{user}\t{user}")), "{status}");
        setting("ExecReload=").for_each(|reload| _ = inside(reload));
        inside("dpkg --install zonecast.deb");
        assert!(daemon.wait_for_exit().success(), "the package did not upgrade the daemon");
        assert_eq!(Client::new(loopback(53)).serial("example.org"), Some(7));
        inside("zonecast ctl stop");
    }
    assert_eq!(scratch.join("root/var/lib/zonecast/manifest").metadata().unwrap().uid(), user);

    inside("dpkg --install zonecast.deb");
    inside("dpkg --purge zonecast").says("/var/lib/zonecast is kept");
    inside("test ! -e /usr/bin/zonecast -a ! -e /etc/zonecast/zonecast.toml");
}

/// `cargo install --git` searches every folder that is not hidden, and needs one candidate.
#[test]
fn only_one_package_has_a_binary() {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
    let (mut folders, mut found) = (vec![checkout.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        let declares = fs::read_to_string(folder.join("Cargo.toml")).map(|t| t.contains("[[bin]]"));
        let implies = ["src/main.rs", "src/bin"].iter().any(|path| folder.join(path).exists());
        if declares.is_ok_and(|declares| declares || implies) {
            found.push(folder.clone());
        }
        for entry in fs::read_dir(&folder).unwrap().map(Result::unwrap) {
            let name = entry.file_name().to_string_lossy().into_owned();
            if entry.file_type().unwrap().is_dir() && !name.starts_with('.') && name != "target" {
                folders.push(entry.path());
            }
        }
    }
    assert_eq!(found, [checkout.join("crates/zonecast")]);
}

/// On loopback, with the files where the example mounts them.
#[test]
fn the_containers_secondaries_follow_their_primarys_catalog() {
    let ports = [(); 3].map(|()| testkit::free_port());
    let start = |name: &str, port| {
        let (scratch, examples) =
            (Scratch::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config/container"));
        let mut config = std::fs::read_to_string(examples.join(name))
            .unwrap()
            .replace("/run/secrets/", "")
            .replace("/var/lib/zonecast/", "");
        for (host, port) in [10, 2, 3].into_iter().zip(ports) {
            config =
                config.replace(&format!("172.30.53.{host}:5300"), &format!("127.0.0.1:{port}"));
        }
        scratch.write("xfr", testkit::TSIG_SECRET);
        scratch.write("zones/example.org.zone", testkit::zone_text("example.org", 1, ""));
        (
            testkit::Daemon::start_on(
                &scratch,
                port,
                &config.replace("0.0.0.0:5300", &format!("127.0.0.1:{port}")),
            ),
            scratch,
        )
    };
    assert_eq!(
        start("single.toml", testkit::free_port()).0.client().serial("example.org"),
        Some(1)
    );
    let (primary, scratch) = start("primary.toml", ports[0]);
    let secondaries = [ports[1], ports[2]].map(|port| start("secondary.toml", port).0);
    scratch.write("zones/example.net.zone", testkit::zone_text("example.net", 1, ""));
    primary.ctl(&["reload"]).success();
    for zone in ["example.org", "example.net"] {
        secondaries.iter().for_each(|it| it.client().wait_for_serial(zone, 1));
    }
}
