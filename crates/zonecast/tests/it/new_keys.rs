//! When a new key begins to sign, and how its files reach the disk.

use testkit::{Scratch, binary, zone_text};

use crate::signing::{ZONE, generate, run};

/// Signs the zone, and gives the tags of the keys that signed its SOA.
fn soa_signers(scratch: &Scratch, output: &str) -> Vec<u64> {
    scratch.write("zone", zone_text(ZONE, 1, ""));
    run(scratch, &format!("sign zone --key-dir keys -o {output}")).success();
    run(scratch, &format!("check --verify {output}")).success();
    let text = scratch.read(output);
    let signatures = text.lines().filter_map(|line| line.split_once("RRSIG\tSOA "));
    signatures.map(|(_, fields)| fields.split(' ').nth(5).unwrap().parse().unwrap()).collect()
}

#[test]
fn a_further_key_is_published_for_a_dnskey_ttl_before_it_signs() {
    for (first, second) in [("--role ksk --activate -9d", "zsk"), ("", "zsk"), ("", "csk")] {
        let scratch = Scratch::new();
        let old = generate(&scratch, first);
        let line = format!("key generate {ZONE} --key-dir keys --role {second} --json");
        let new = run(&scratch, &line).success().says("begins to sign at 2").json();
        assert_eq!(new["activate"].as_u64(), new["publish"].as_u64().map(|time| time + 3600));
        assert_eq!(soa_signers(&scratch, "signed"), [old]);
    }
}

#[test]
fn a_ksk_and_a_zsk_sign_at_once_unless_the_ksk_has_signed_the_zone() {
    let scratch = Scratch::new();
    let ksk = generate(&scratch, "--role ksk");
    assert_eq!(soa_signers(&scratch, "earlier"), [ksk]);
    let zsk = generate(&scratch, "--role zsk");
    assert_eq!(soa_signers(&scratch, "first"), [zsk]);
    assert_eq!(soa_signers(&scratch, "earlier"), [ksk]);
}

#[test]
fn a_zone_whose_name_needs_escapes_gets_a_key_that_can_be_read() {
    let scratch = Scratch::new();
    for zone in [r"a\;b.example", r"a\(dnskey\)b.example", r"a\\.example"] {
        scratch.write("zone", zone_text(zone, 1, ""));
        scratch.zonecast(&["key", "generate", zone, "--key-dir", "keys"]).success();
        run(&scratch, "sign zone --key-dir keys -o /dev/null").success();
    }
}

#[test]
#[ignore = "needs strace"]
fn no_key_is_left_unless_its_new_folders_and_files_were_synced() {
    let generate = |fault: &str| {
        let scratch = Scratch::new();
        let program = binary();
        let line = format!(
            "-fy -e trace=fsync {fault} {} key generate {ZONE} --key-dir a/keys",
            program.display()
        );
        let traced = scratch.run("strace", &Vec::from_iter(line.split_whitespace()));
        (scratch, traced)
    };
    let (scratch, traced) = generate("");
    let top = scratch.path().canonicalize().unwrap();
    let traced = traced.success().says(&format!("{}>", top.display())).says("/a>").says("/a/keys>");
    for failing in 1..=traced.stderr.matches("fsync(").count() {
        let (scratch, traced) = generate(&format!("-e inject=fsync:error=EIO:when={failing}"));
        traced.exits(1);
        assert_eq!(scratch.join("a/keys").read_dir().unwrap().count(), 0);
    }
}
