//! Key files, and the times of a rollover.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use data_encoding::BASE64;
use zonecast_dnssec::{KeyFolder, State, Ttls, check_schedule};

use crate::*;

fn folder() -> (tempfile::TempDir, KeyFolder) {
    let scratch = tempfile::tempdir().unwrap();
    let folder = KeyFolder::new(scratch.path().join("keys"));
    (scratch, folder)
}

#[test]
fn keys_of_every_algorithm_are_stored_read_and_sign() {
    let ((_scratch, folder), apex) = (folder(), name(ORIGIN));
    for algorithm in Algorithm::SIGNING {
        let made = folder.generate(&apex, spec(algorithm, Role::Csk)).unwrap();
        let private = folder.public_file(&apex, &made).unwrap().with_extension("private");
        let timing = Timing { inactive: Some(NOW + DAY), ..made.timing };
        folder.set_timing(&apex, &made, timing).unwrap();
        assert_eq!(fs::metadata(private).unwrap().permissions().mode() & 0o777, 0o600);
    }
    let keys = KeyFolder::new(folder.path()).load(&name("EXAMPLE.org"), None).unwrap();
    assert!(keys.iter().all(|key| key.role == Role::Csk && key.timing.inactive == Some(NOW + DAY)));
    let verdict = Verifier::at(NOW).verify_zone(&sign(&signer(&keys, Denial::Nsec), &zone("")));
    assert_eq!((messages(&verdict), verdict.signatures), (vec![], 36));
    assert!(folder.load(&name("org"), None).unwrap().is_empty());
}

#[test]
fn files_load_as_other_tools_and_editors_leave_them() {
    // The key whose private scalar is 1: its public half is the curve's base point.
    let point = "6b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296\
        4fe342e2fe1a7f9b8ee7eb4a7c0f9e162bce33576b315ececbb6406837bf51f5";
    let public = BASE64.encode(&data_encoding::HEXLOWER.decode(point.as_bytes()).unwrap());
    let scalar = BASE64.encode(&[&[0; 30][..], &[1]].concat());
    let (_scratch, folder) = folder();
    fs::create_dir(folder.path()).unwrap();
    let write = |extension, text: String| {
        fs::write(folder.path().join(format!("Kexample.org.+013+00001.{extension}")), text)
    };
    write(
        "key",
        format!(
            "\u{feff}; a DNSKEY\r\nexample.org.\tIN\tDNSKEY 256 3 13 ( {}\r\n {} ) ;{{id = 1}}",
            &public[..9],
            &public[9..]
        ),
    )
    .unwrap();
    write(
        "private",
        format!(
            "Private-key-format: v1.2\r\nAlgorithm: 13 (x)\r\nPrivateKey: {} {}",
            &scalar[..8],
            &scalar[8..]
        ),
    )
    .unwrap();
    let keys = folder.load(&name(ORIGIN), None).unwrap();
    assert_eq!((keys[0].problem(), keys[0].timing.state(NOW)), (None, State::Active));
    assert_eq!(keys[0].timing.explicit().activate, Some(Time(0)));
    assert_valid(&sign(&signer(&keys, Denial::Nsec), &zone("")), NOW);

    write("private", "PrivateKey: Ag==".into()).unwrap();
    let keys = folder.load(&name(ORIGIN), None).unwrap();
    let refusal =
        Signer::new(&name(ORIGIN), &keys, Policy::default(), NOW).err().unwrap().to_string();
    assert!(
        refusal.contains("00001.private: the private key does not fit the public key"),
        "{refusal}"
    );
}

#[test]
fn times_closer_than_the_ttls_are_faults() {
    let ttls = Ttls { dnskey: 100, longest: 1000 };
    let (old, mut new) = (key(Algorithm::P256, Role::Zsk), key(Algorithm::P256, Role::Zsk));
    new.timing = Timing::active_from(NOW + 50);
    let faults = |key: &Key, other: &Key, timing| {
        let mut changed = key.clone();
        changed.timing = timing;
        check_schedule(&changed, key.timing, std::slice::from_ref(other), ttls, NOW).len()
    };
    let activate = |after| Timing { activate: Some(NOW + after), ..new.timing };
    assert_eq!([149, 150].map(|after| faults(&new, &old, activate(after))), [1, 0]);
    let end = |inactive, delete| Timing {
        inactive: Some(NOW + inactive),
        delete: Some(NOW + delete),
        ..old.timing
    };
    assert_eq!(
        [end(150, 1150), end(150, 1149), end(149, 1150)].map(|timing| faults(&old, &new, timing)),
        [0, 1, 1]
    );
    assert_eq!(faults(&old, &new, Timing { delete: Some(NOW + DAY), ..old.timing }), 1);
}
