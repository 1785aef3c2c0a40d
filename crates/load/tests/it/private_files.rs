//! Neither a link nor an error gives a private file away.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use zonecast_load::{Options, load};

const ZONE: &str = "@ 60 SOA ns.test. h.test. 1 1 1 1 1\n@ NS ns.test.\n";

fn write(path: &Path, text: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[test]
fn a_confined_zones_file_may_link_only_into_its_folder_or_its_include_dirs() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    write(&at("zones/..2030/text"), ZONE);
    write(&at("common/text"), ZONE);
    write(&at("zones-private/text"), format!("{ZONE}secret A bad"));
    symlink("..2030", at("zones/..data")).unwrap();
    symlink("../zones-private", at("zones/out")).unwrap();
    symlink("zones", at("linked")).unwrap();
    let include_dirs = [at("common")];
    let confined = Options { include_dirs: Some(&include_dirs), ..Options::default() };
    let through = |target: &str, options| {
        symlink(target, at("zones/a.test")).unwrap();
        let loaded = load(&at("linked/a.test"), options);
        fs::remove_file(at("zones/a.test")).unwrap();
        loaded.diagnostics.to_string()
    };
    for target in ["..data/text", "../common/text"] {
        assert_eq!(through(target, &confined), "");
    }
    for target in ["../zones-private/text", "out/text", "out/missing", "/dev/zero"] {
        let error = through(target, &confined);
        assert!(error.contains("symbolic link") && !error.contains("secret"), "{error}");
    }
    assert!(through("out/text", &Options::default()).contains("secret"));
}

#[test]
fn a_file_that_was_swapped_for_a_link_is_not_opened_for_its_lines() {
    let folder = tempfile::tempdir().unwrap();
    let (path, private) = (folder.path().join("a.test"), folder.path().join("private"));
    write(&path, ZONE);
    write(&private, "secret");
    let files = load(&path, &Options::default()).files;
    assert!(files[0].reopen().is_some());
    fs::remove_file(&path).unwrap();
    symlink(&private, &path).unwrap();
    assert!(files[0].reopen().is_none());
}

#[test]
fn a_key_that_is_read_as_zone_text_is_not_quoted() {
    let folder = tempfile::tempdir().unwrap();
    let (zone, key) = (folder.path().join("a.test"), folder.path().join("key.test"));
    write(&zone, format!("{ZONE}$INCLUDE key.test"));
    for text in [
        "Private-key-format: v1.3\nAlgorithm: 15 (ED25519)\nPrivateKey: c2VjcmV0\n".into(),
        "key \"xfr\" { algorithm hmac-sha256; secret \"c2VjcmV0\"; };\n".into(),
        format!("-----BEGIN PRIVATE KEY-----\n{}", "c2VjcmV0\n".repeat(200)),
        "0\x02\x01\0c2VjcmV0".into(),
    ] {
        write(&key, &text);
        for path in [&zone, &key] {
            let loaded = load(path, &Options::default());
            let error = loaded.diagnostics.to_string();
            assert!(loaded.zone.is_err() && error.contains("not zone text"), "{error}");
            assert!(error.contains("key.test") && !error.contains("c2VjcmV0"), "{error}");
        }
    }
}
