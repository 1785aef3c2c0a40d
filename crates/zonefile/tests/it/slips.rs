//! Text that was pasted, exported or typed from memory.

use crate::{HEAD, contents, errors, read, warnings};

fn zone(records: impl AsRef<[u8]>) -> Vec<u8> {
    [HEAD.as_bytes(), records.as_ref(), b"\n"].concat()
}

#[track_caller]
fn assert_reads_as(typed: impl AsRef<[u8]>, clean: &str) {
    let parsed = read(zone(&typed));
    let typed = typed.as_ref().escape_ascii();
    assert_eq!(contents(&parsed), contents(&read(zone(clean))), "{typed}");
    assert_eq!(warnings(&parsed), [""; 0], "{typed}");
}

/// The first line of `typed` has the only warning, and that holds `words`.
#[track_caller]
fn assert_warns(typed: impl AsRef<[u8]>, words: &str) {
    let parsed = read(zone(&typed));
    let (found, typed) = (warnings(&parsed), typed.as_ref().escape_ascii());
    assert_eq!(errors(&parsed), [""; 0], "{typed}");
    let is_right = matches!(&found[..], [only] if only.starts_with("3: ") && only.contains(words));
    assert!(is_right, "{typed}: {found:?}");
}

#[test]
fn every_kind_of_space_is_a_blank_outside_quotes() {
    let clean = "$ORIGIN lab \na 60 IN TXT \"x\" \n A 192.0.2.1 ;note\n  \nb MX ( 1\n a )";
    let spaces = ["\u{a0}", "\u{2003}", "\u{202f}", "\u{3000}", " \u{a0} ", "\u{200b} \u{feff}"];
    for space in spaces.map(str::as_bytes).into_iter().chain([&b"\xa0"[..]]) {
        let parts: Vec<&[u8]> = clean.split(' ').map(str::as_bytes).collect();
        assert_reads_as(parts.join(space), clean);
    }
    assert_reads_as("\u{200b}a A 192.0.2.1\u{200e}", "a A 192.0.2.1");
}

#[test]
fn letters_are_not_taken_for_blanks_or_quotes() {
    assert_reads_as("a TXT voilà", r"a TXT voil\195\160");
    assert_reads_as(b"a TXT x\xe2\xa0\xaf\xa0", r"a TXT x\226\160\175\160");
    assert_eq!(warnings(&read(zone("a TXT \"it’s “so” 👩\u{200d}💻\""))), [""; 0]);
}

#[test]
fn a_word_keeps_the_last_bytes_of_its_last_letter() {
    let shaped = ["❤\u{fe0f}", "ന്\u{200d}", "🏴\u{e0067}\u{e007f}", "葛\u{e0100}", "א\u{200f}"];
    // Shift JIS and GBK.
    let legacy = [&b"\x82\xa0"[..], b"\x93\x8c\x8b\x9e", b"\xbb\xad"];
    for word in shaped.map(str::as_bytes).into_iter().chain(legacy) {
        let escaped: String = word.iter().map(|byte| format!("\\{byte:03}")).collect();
        assert_reads_as([b"a TXT ", word].concat(), &format!("a TXT {escaped}"));
    }
    assert_reads_as("a TXT x\u{200d}\u{a0}\u{200d}", "a TXT x");
}

#[test]
fn only_an_owner_that_would_bring_a_conflict_is_read_as_written() {
    for (typed, owner) in [
        ("w CNAME a.test.\nw.@", r"w.\@"),
        ("w CNAME a.test.\n\u{a0}", r"\194\160"),
        ("w CNAME a.test.\nw\u{a0}", r"w\194\160"),
    ] {
        let parsed = read(zone(format!("@ NS a.test.\n{typed} A 192.0.2.1\nb.@ TXT x")));
        let clean = format!("@ NS a.test.\nw CNAME a.test.\n{owner} A 192.0.2.1\nb TXT x");
        assert_eq!(contents(&parsed), contents(&read(zone(clean))));
        let found = warnings(&parsed);
        assert!(matches!(&found[..], [it] if it.starts_with("5: ") && it.contains("conflicts")));
    }
    let invalid_either_way = "@ NS a.test.\nw.@ CNAME a.test.\nw.@ TXT x";
    assert_reads_as(invalid_either_way, &invalid_either_way.replace(".@", ""));
}

#[test]
fn an_invisible_character_in_data_is_named() {
    assert_warns(
        "a TXT \"x\u{200b}y\u{a0}z\"",
        "U+200B (zero-width space), U+00A0 (no-break space)",
    );
    assert_warns(b"a TXT \"x\xa0y\"", "U+00A0");
    assert_warns("a CNAME exam\u{ad}ple.net.", "U+00AD (soft hyphen)");
    assert_warns("a HTTPS 1 . alpn=\"h2\u{2060}\"", "U+2060");
    assert_warns("a TXT \"x\x08\"", "U+0008");
    assert!(errors(&read(zone("a A 192.0.\u{200b}2.1")))[0].contains("U+200B"));
}

#[test]
fn a_line_that_is_valid_only_with_its_no_break_space_as_data_still_loads() {
    for typed in ["a\u{a0}b A 192.0.2.1", "\u{a0}www A 192.0.2.1", "a TXT \u{a0}"] {
        assert_warns(typed, "U+00A0");
    }
}

#[test]
fn typographic_quotes_of_any_language_and_code_page_are_named() {
    for quotes in ["“”", "„“", "””", "‘’", "«»", "»«", "‹›", "「」", "＂＂", "″″"]
    {
        let [open, close] = [0, 1].map(|index| quotes.chars().nth(index).unwrap());
        assert_warns(format!("a TXT {open}v=DMARC1; p=none{close}"), &format!("`{open}`"));
        assert_warns(format!("a TXT \"{open}v=spf1 -all{close}\""), "typographic quote");
        assert_warns(format!("a CAA 0 issue {open}ca.test{close}"), "typographic quote");
    }
    // Windows-1252, Latin-1, Mac OS Roman, GBK and Shift JIS.
    for quote in [&b"\x93"[..], b"\xab", b"\xab\xa0", b"\xd2", b"\xa1\xb0", b"\x81\x67"] {
        assert_warns([b"a TXT ", quote, b"v=spf1 -all"].concat(), "typographic quote");
    }
    assert_warns("a TXT 'v=spf1 -all'", "single quote");
    for typed in ["a TXT \"v=spf1 -all”", "a TXT “v=spf1 -all\"", "a CAA 0 issue “a b”"] {
        assert!(errors(&read(zone(typed)))[0].contains("typographic quote"), "{typed}");
    }
}

#[test]
fn a_last_label_at_is_the_origin() {
    assert_reads_as(
        "_sip._tls.@ SRV 1 1 1 sip.@\nw.@. CNAME @.",
        "_sip._tls SRV 1 1 1 sip\nw CNAME @",
    );
    assert_reads_as("$ORIGIN lab.@\na.@ TXT x", "a.lab TXT x");
    assert_reads_as(
        "a.\\@ TXT x\nb\\.@ TXT x\nc@ TXT x",
        "a.\\064 TXT x\nb\\.\\064 TXT x\nc\\064 TXT x",
    );
}

#[test]
fn windows_stamps_are_skipped_and_wins_records_left_out() {
    assert_reads_as(
        "a [AGE:3712345] 60 A 192.0.2.1\n [AGE:0] AAAA ::1",
        "a 60 A 192.0.2.1\n AAAA ::1",
    );
    for typed in ["a 0 WINS L2 C900 (\n 192.0.2.9 )\n TXT x", "a WINSR L2 C900 ( corp. )\n TXT x"] {
        assert_warns(typed, "record is left out");
        assert_eq!(contents(&read(zone(typed))), ["a 300 TXT \"x\""]);
    }
}

#[test]
fn text_that_is_read_otherwise_than_it_was_meant_has_a_warning() {
    for (typed, words) in [
        ("a TXT v=DMARC1; p=reject", "`;` starts a comment"),
        ("a TXT v=DMARC1 ; p=reject", "`;` starts a comment"),
        ("a TXT \"v=DMARC1\"; p=reject", "`;` starts a comment"),
        ("a TXT \"v=spf1\" \"mx\" \"-all\"", "no space before `mx`"),
        ("a TXT \"v=spf1 a \" \"mx\" \"~all\"", "no space before `~all`"),
        ("a CAA 0 issue ca.test;account=1", "`;` starts a comment"),
        ("a TXT v=spf1 mx -all", "is 3 strings"),
        ("a SPF \"v=spf1\" -all", "is 2 strings"),
        ("a TXT \"x\" # old", "`#` starts no comment"),
        ("#a A 192.0.2.1", "`#` starts no comment"),
        ("// A 192.0.2.1", "`//` starts no comment"),
        ("\\052.a A 192.0.2.1", "not the octal `*`"),
        ("a TXT \"v=DKIM1\\073 p=\"", "not the octal `;`"),
        ("a CNAME site.provider.hosting", "has no final dot"),
        ("a MX 1 mx.provider.email\n* A 192.0.2.1", "has no final dot"),
        ("app CNAME vendor.app", "has no final dot"),
        ("shop CNAME a.vendor.shop", "has no final dot"),
        ("dev NS ns.vendor.dev", "has no final dot"),
    ] {
        assert_warns(typed, words);
    }
    let found = read("@ 5 SOA ns jo.doe@example.net. 1 2 3 4 5").findings;
    assert!(found.kept()[0].advice.ends_with(r"`jo\.doe.example.net.`"), "{found:?}");
}

#[test]
fn text_that_is_meant_as_it_is_read_has_no_warning() {
    for text in [
        "a TXT token ; for the CA",
        "a TXT \"v=spf1 -all\"; key=value",
        "a TXT \"v=DMARC1\" ; for reports",
        "a TXT \"v=spf1 \" \"mx\" \" include:exam\" \"ple.net -\" \"all\"",
        "a TXT txtvers=1 path=/",
        "a A 192.0.2.1;web",
        "a TXT \"\\\\052 \\065\"",
        "\\#a A 192.0.2.1",
        "a CNAME b.dev\nb.dev A 192.0.2.1",
        "a CNAME b.c.dev\n*.dev A 192.0.2.1",
        "a CNAME b.c.dev\ndev NS ns.example.net.",
        "a RP root.ns .\nns A 192.0.2.1\nb RP jo\\.doe .",
    ] {
        assert_eq!(warnings(&read(zone(text))), [""; 0], "{text}");
    }
    assert_eq!(warnings(&read("@ 5 SOA ns admin.@ 1 2 3 4 5")), [""; 0]);
}
