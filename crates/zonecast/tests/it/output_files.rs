//! What `sign`, `compile` and `man-pages` may replace, and what `compile` puts into an image.

use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use testkit::{Scratch, binary, zone_text};

use crate::signing::{ZONE, generate, run};

#[test]
fn sign_replaces_only_a_signed_version_of_the_same_zone() {
    let scratch = Scratch::new();
    scratch.write("zones/example.org.zone", zone_text(ZONE, 1, "$INCLUDE ../empty"));
    scratch.write("empty", "");
    scratch.write("copy", zone_text(ZONE, 1, ""));
    scratch.write("other", zone_text("example.net", 1, ""));
    scratch.write("config", "[server]\n");
    let stem = format!("keys/K{ZONE}.+013+{:05}", generate(&scratch, ""));
    for line in [
        "key generate example.net --key-dir keys",
        "sign other --key-dir keys -o other.signed",
        "compile copy other -o both.zdb",
    ] {
        run(&scratch, line).success();
    }
    fs::hard_link(scratch.join("zones/example.org.zone"), scratch.join("hard")).unwrap();
    symlink(format!("{stem}.private"), scratch.join("link.zdb")).unwrap();
    let (key, private) = (format!("{stem}.key"), format!("{stem}.private"));
    let precious = ["zones/example.org.zone", "hard", "empty", "copy", "other.signed", "config"];
    for output in precious.into_iter().chain([&*key, &private, "link.zdb", "both.zdb"]) {
        let before = fs::read(scratch.join(output)).unwrap();
        run(&scratch, &format!("sign zones --key-dir keys -o {output}"))
            .exits(2)
            .says("not replaced");
        assert_eq!(fs::read(scratch.join(output)).unwrap(), before, "{output}");
    }
    for output in ["signed", "signed", "signed.zdb", "signed.zdb", "/dev/null"] {
        run(&scratch, &format!("sign zones --key-dir keys -o {output}")).success();
    }
    run(&scratch, "sign signed.zdb --key-dir keys -o signed.zdb").success();
    scratch.write("signed", format!("; written by another signer\n{}", scratch.read("signed")));
    run(&scratch, "sign zones --key-dir keys -o signed").success();
}

#[test]
fn compile_and_man_pages_replace_only_their_own_kind() {
    let scratch = Scratch::new();
    let text = zone_text(ZONE, 1, "");
    scratch.write("a", &text);
    scratch.write("b", zone_text("example.net", 1, ""));
    symlink("a", scratch.join("link.zdb")).unwrap();
    run(&scratch, "compile b -o link.zdb").exits(2).says("no zonecast image");
    run(&scratch, "compile a b -o all.zdb").success();
    run(&scratch, "compile all.zdb --origin example.org -o all.zdb").exits(2).says("example.net.");
    run(&scratch, "man-pages man").success();
    run(&scratch, "man-pages man").success();
    fs::remove_file(scratch.join("man/zonecast-sign.1")).unwrap();
    symlink("../a", scratch.join("man/zonecast-sign.1")).unwrap();
    run(&scratch, "man-pages man").exits(2).says("no manual page");
    assert_eq!(scratch.read("a"), text);
}

#[test]
fn an_emptied_file_or_folder_fails_a_compile_and_the_old_image_stays() {
    let scratch = Scratch::new();
    scratch.write("zones/example.org", zone_text(ZONE, 1, "$INCLUDE mail.example.org.zone"));
    scratch.write("zones/mail.example.org.zone", "");
    scratch.write("zones/README.md", "These are our zones.\n");
    scratch.write("more/example.com.zone", zone_text("example.com", 1, ""));
    let compile = || run(&scratch, "compile zones more -o all.zdb");
    for (file, rest) in
        [("odd-name", ""), ("odd-name", "$TTL 300\n"), ("example.net", "www 60 A 192.0.2.1\n")]
    {
        let path = scratch.write(format!("zones/{file}"), zone_text("example.net", 1, ""));
        compile().success();
        fs::write(&path, rest).unwrap();
        compile().exits(1).says("would lack its zone");
        run(&scratch, "dump all.zdb --zone example.net").success();
        fs::remove_file(path).unwrap();
        compile().success().says("2 zones");
    }
    fs::remove_file(scratch.join("more/example.com.zone")).unwrap();
    compile().exits(1).says("would lose `example.com.`");
    scratch.write("more/README", "The zones are mounted here.\n");
    compile().exits(1).says("would lose `example.com.`");
}

#[test]
fn a_compile_fails_if_a_zone_has_shrunk_as_far_as_the_daemon_would_hold() {
    for (limit, before, after, code) in [
        ("", 100, 50, 1),
        ("", 100, 51, 0),
        ("", 99, 10, 0),
        ("max-shrink = 'off'", 100, 10, 0),
        ("max-shrink = '10%'", 20, 18, 1),
        ("max-shrink = '90%'", 100, 20, 0),
    ] {
        let scratch = Scratch::new();
        scratch.write("config", format!("[[source]]\npath = 'zones'\n{limit}"));
        let compile = |records: u32| {
            let apex = "@ 60 SOA ns.test. h.test. 1 1 1 1 1\n@ 60 NS ns.test.";
            scratch.write("zones/a.test", format!("{apex}\n$GENERATE 3-{records} h$ 60 TXT x\n"));
            run(&scratch, "compile --config config -o all.zdb")
        };
        compile(before).success();
        compile(after).exits(code);
        let kept = if code == 0 { after } else { before };
        run(&scratch, "check all.zdb").says(&format!(" {kept} records"));
    }
}

#[test]
fn a_compile_fails_if_most_zones_are_gone() {
    for (before, lost, code) in [(19, 10, 1), (20, 10, 0), (10, 9, 0)] {
        let scratch = Scratch::new();
        let write =
            |n| scratch.write(format!("zones/z{n}.test"), zone_text(&format!("z{n}.test"), 1, ""));
        let files = Vec::from_iter((0..before).map(write));
        let compile = || run(&scratch, "compile zones -o all.zdb");
        compile().success();
        files[..lost].iter().for_each(|file| fs::remove_file(file).unwrap());
        compile().exits(code);
        fs::remove_file(scratch.join("all.zdb")).unwrap();
        compile().success();
    }
}

#[test]
fn sign_warns_when_its_output_gets_no_higher_serial() {
    let scratch = Scratch::new();
    generate(&scratch, "");
    for output in ["signed", "signed.zdb"] {
        for (serial, warns) in [(5, false), (5, true), (1, true), (9, false)] {
            scratch.write("zone", zone_text(ZONE, serial, ""));
            let signed = run(&scratch, &format!("sign zone --key-dir keys -o {output}")).success();
            assert_eq!(signed.stderr.contains("will not follow"), warns, "{serial}");
        }
    }
}

#[test]
fn compile_applies_a_configs_rules_and_leaves_private_zones_out() {
    let scratch = Scratch::new();
    scratch.write("private", zone_text("corp.test", 1, "db TXT hidden"));
    scratch.write("signed", zone_text("signed.test", 1, ""));
    scratch.write("part", "db TXT hidden\n");
    let customer = |text: String| scratch.write("zones/a.test.zone", text);
    scratch.write(
        "config",
        "[[source]]\npath = 'zones'\nmax-zone-size = 1000
        [[zone]]\nname = 'corp.test'\nfile = 'private'\nallow-query = [{ from = '::1' }]
        [[zone]]\nname = 'signed.test'\nfile = 'signed'\ndnssec = { generate = true }",
    );
    let compile = |flags| run(&scratch, &format!("compile --config config -o all.zdb {flags}"));
    for bad in [
        zone_text("b.test", 1, ""),
        zone_text("a.test", 1, "$INCLUDE ../part"),
        zone_text("a.test", 1, "$GENERATE 1-200 h$ A 192.0.2.$"),
    ] {
        customer(bad);
        compile("").exits(1).says("a.test.zone");
    }
    customer(zone_text("a.test", 1, ""));
    scratch.write("apex", "@ 60 SOA ns host 1 1 1 1 1\n@ 60 NS ns.test.\ndb 60 TXT hidden\n");
    symlink("../apex", scratch.join("zones/b.test.zone")).unwrap();
    compile("").exits(1).says("b.test.zone");
    fs::remove_file(scratch.join("zones/b.test.zone")).unwrap();
    scratch.write("zones/corp.test.zone", zone_text("corp.test", 1, "db TXT hidden"));
    compile("").success().says("is a [[zone]] of the config");
    compile("").success().says("`corp.test.` is left out").says("`signed.test.` is left out");
    assert!(!run(&scratch, "dump all.zdb").says("a.test.").stdout.contains("hidden"));
    compile("--include-private").success().says("2 zones");
}

#[test]
fn a_dump_gives_the_old_version_of_an_image_that_is_overwritten() {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text(ZONE, 1, "$GENERATE 1-60000 h$ TXT old"));
    run(&scratch, "compile zone -o a.zdb").success();
    let mut dump = scratch.command(binary());
    dump.args(["dump", "a.zdb"]).env("RAYON_NUM_THREADS", "1").stdout(Stdio::piped());
    let mut dump = dump.spawn().unwrap();
    let (mut output, mut text) = (dump.stdout.take().unwrap(), String::new());
    output.read_exact(&mut [0]).unwrap();
    scratch.write("a.zdb", "");
    output.read_to_string(&mut text).unwrap();
    assert!(dump.wait().unwrap().success());
    assert_eq!(text.matches("\"old\"").count(), 60_000);
}
