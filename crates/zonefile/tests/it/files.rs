//! Origins, includes, and files that change.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicU64, Ordering};

use testkit::Scratch;
use zone::ZoneRead;

use crate::zonefile::{self, Failure, Options, Origin, Parsed, Stamp};
use crate::{HEAD, contents, errors, name, read, read_in};

fn read_with_guess(text: &str, guess: Option<&str>) -> Parsed {
    let (scratch, guess) = (Scratch::new(), guess.map(name));
    let options = Options { origin: Origin::Fallback(guess.as_deref()), ..Options::default() };
    zonefile::read(&scratch.write("main", text), &options)
}

#[test]
fn an_absolute_soa_owner_beats_the_guess() {
    let soa = "5 SOA ns admin 1 2 3 4 5\n";
    for text in [
        format!("example.org. {soa}a NS ns"),
        format!("$ORIGIN example.org.\n@ {soa}a NS ns"),
        format!("$ORIGIN org.\nexample {soa}a.example NS ns.example"),
        format!("a 5 NS ns\nexample.org. {soa}"),
    ] {
        for guess in [None, Some("example.net"), Some("example.org")] {
            let parsed = read_with_guess(&text, guess);
            assert_eq!(contents(&parsed), ["a 5 NS ns"]);
            assert!(parsed.origin_from_soa);
        }
    }
}

#[test]
fn a_relative_soa_owner_needs_the_guess() {
    let parsed = read_with_guess(HEAD, Some("example.net"));
    assert!(!parsed.origin_from_soa);
    assert_eq!(parsed.zone.unwrap().apex().to_string(), "example.net.");
    assert!(matches!(read_with_guess(HEAD, None).zone, Err(Failure::NoOrigin)));
}

#[test]
fn a_file_with_no_soa_differs_from_a_zone_with_a_broken_one() {
    for text in ["", "$TTL 5\na A 192.0.2.1", "These are our zones.\nAsk before you edit them."] {
        assert!(matches!(read(text).zone, Err(Failure::NoSoa)), "{text}");
    }
    for text in
        ["@ 5 SOA ns", "@ 5x SOA ns admin 1 2 3 4 5", "$INCLUDE soa", "@ 5 SAO x\n@ 5 NS ns"]
    {
        assert!(matches!(read(text).zone, Err(Failure::Invalid)), "{text}");
    }
    let missing = zonefile::read(&Scratch::new().join("missing"), &Options::default());
    assert!(matches!(missing.zone, Err(Failure::Unreadable(_))));
}

#[test]
fn neither_origin_nor_owner_leaks_out_of_an_include() {
    let scratch = Scratch::new();
    let part = scratch.write("parts/f 1", "@ A 192.0.2.1\n$ORIGIN deep\n$INCLUDE g");
    scratch.write("parts/g", "c A 192.0.2.3");
    let text = format!(
        "{HEAD}a TXT x\n$INCLUDE \"parts/f 1\" lab.example.org.\n A 192.0.2.4\nb A 192.0.2.2"
    );
    let parsed = read_in(&scratch, text, Options::default());
    let expected = [
        "a 300 A 192.0.2.4",
        "a 300 TXT \"x\"",
        "b 300 A 192.0.2.2",
        "lab 300 A 192.0.2.1",
        "c.deep.lab 300 A 192.0.2.3",
    ];
    assert_eq!(contents(&parsed), expected);
    assert_eq!(parsed.files.len(), 3);
    assert_eq!(parsed.files[1].stamp, Stamp::of(&fs::metadata(&part).unwrap()));
}

#[test]
fn a_missing_include_says_where_it_was_sought() {
    let scratch = Scratch::new();
    scratch.write("base/f", "\na A bad");
    let text = format!("{HEAD}$INCLUDE f");
    let parsed = read_in(&scratch, &text, Options::default());
    let finding = &parsed.findings.kept()[0];
    assert!(finding.message.contains(scratch.join("f").to_str().unwrap()));
    assert!(finding.advice.contains("`include-base`"));

    let base = scratch.join("base");
    let parsed =
        read_in(&scratch, &text, Options { include_base: Some(&base), ..Options::default() });
    let place = parsed.findings.kept()[0].place;
    assert_eq!((&parsed.files[place.file as usize].path, place.line), (&base.join("f"), 2));
}

#[test]
fn includes_stay_inside_their_folders() {
    let scratch = Scratch::new();
    scratch.write("common/mail", "a TXT mail");
    let secret = scratch.write("common-private/secret", "a TXT secret");
    symlink(&secret, scratch.join("common/link")).unwrap();
    let folders = [scratch.join("common")];
    let include = |path: &str, include_dirs| {
        let options = Options { include_dirs: Some(include_dirs), ..Options::default() };
        read_in(&scratch, format!("{HEAD}$INCLUDE {path}"), options)
    };
    assert_eq!(contents(&include("common/mail", &folders)), ["a 300 TXT \"mail\""]);
    assert!(errors(&include("common/missing", &folders))[0].contains("No such file"));
    let outside = [
        "common/link",
        "common-private/missing",
        "common/../common-private/secret",
        secret.to_str().unwrap(),
    ];
    for parsed in
        outside.map(|path| include(path, &folders)).iter().chain([&include("common/mail", &[])])
    {
        assert!(errors(parsed)[0].ends_with("is not inside `include-dirs`"));
    }
    assert!(errors(&include("common", &folders))[0].ends_with("is not a regular file"));
}

#[test]
fn includes_that_would_never_end_are_refused() {
    let scratch = Scratch::new();
    let error = |start: &str| {
        let parsed = read_in(&scratch, format!("{HEAD}$INCLUDE {start}"), Options::default());
        errors(&parsed).join("|").replace(&format!("{}/", scratch.path().display()), "")
    };
    scratch.write("a", "$INCLUDE b");
    scratch.write("b", "\n$INCLUDE a");
    assert_eq!(error("a"), "2: `$INCLUDE` makes a loop: `a` includes `b` includes `a`");
    for level in 0..40 {
        scratch.write(format!("deep{level}"), format!("$INCLUDE deep{}", level + 1));
    }
    assert_eq!(error("deep0"), "1: files are included more than 32 deep");
    scratch.write("large", format!(";{}", "x".repeat(1_000_000)));
    scratch.write("often", "$INCLUDE large\n".repeat(1000));
    assert_eq!(error("often"), "270: more than 256 MiB of text is included again");
}

#[test]
fn a_file_that_changes_during_the_read_is_refused() {
    let scratch = Scratch::new();
    let cut_short = |_| _ = scratch.write("main", "$TTL 300\n@ SO");
    let parsed =
        read_in(&scratch, HEAD, Options { progress: Some(&cut_short), ..Options::default() });
    assert!(matches!(parsed.zone, Err(Failure::Changed)));
}

#[test]
fn a_large_file_reports_progress_and_can_be_scanned_in_parts() {
    let scratch = Scratch::new();
    let filler = "x".repeat(400);
    let body: String = (0..7000).map(|n| format!("h{n} TXT {n:040} ; {filler}\n")).collect();
    let text = format!("example.org. 5 SOA ns admin 1 2 3 4 5\n{body}");
    let done = AtomicU64::new(0);
    let progress = |bytes| _ = done.fetch_add(bytes, Ordering::Relaxed);
    let parsed =
        read_in(&scratch, &text, Options { progress: Some(&progress), ..Options::default() });
    assert_eq!((contents(&parsed).len(), done.into_inner()), (7000, text.len() as u64));

    let mut parts = Vec::new();
    let last = zonefile::scan(&scratch.join("main"), &Options::default(), &mut |part| {
        parts.push(part.node_count());
    });
    assert!(!parts.is_empty());
    assert_eq!(parts.iter().sum::<usize>() + last.zone.unwrap().node_count(), 7001);
}
