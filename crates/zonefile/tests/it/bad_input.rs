//! Bad text is refused quickly, with the line and the cause.

use testkit::Scratch;
use zone::Findings;

use crate::zonefile::{self, Failure, Options};
use crate::{HEAD, contents, errors, name, read, read_in};

#[test]
fn every_error_of_a_file_is_reported_and_the_rest_is_kept() {
    let cases = [
        ("a A 192.0.2.256", "`192.0.2.256` is not valid as the A record's address"),
        ("a MX mail", "`mail` is not valid as the MX record's preference"),
        ("a MX 10", "the MX record lacks its mail server"),
        ("a A 192.0.2.1 # web", "`#` follows the end of the A record"),
        ("a TXT \"open", "this quote is never closed"),
        ("a TXT x )", "this `)` closes no parenthesis"),
        ("a..b A 192.0.2.1", "`a..b` is not a valid owner"),
        ("a 1x A 192.0.2.1", "`1x` is not a valid TTL"),
        ("a CH TXT x", "the record has the class `CH`"),
        ("a ANAME b", "`ANAME` is not a record type"),
        ("a OPT \\# 0", "`OPT` is a type for messages"),
        ("a 300 IN", "the record has no type"),
        ("a TYPE999 \\# 2 00", "the data has 1 bytes, but its length is given as 2"),
        ("a A \\# 3 000000", "the A record's address is cut short"),
        ("a DS 1 13 2 ABCD", "the DS record's digest has the wrong length for its hash algorithm"),
        (
            "a SVCB 1 . port=1 port=2",
            "the SVCB record's parameters hold a key twice, or out of order",
        ),
        ("a SOA a b 1 2 3 4 5", "the SOA is at `a.example.org.`, but the zone is `example.org.`"),
        ("a\x1b[2J A 192.0.2.1", "a control character, `\\027`, stands outside quotes"),
        ("a ISO 4217 120(5) EUR", "`EUR` is not valid as the ISO record's data"),
        ("# our web server", "`#` starts no comment, and the line is no record"),
        ("  // old", "`//` starts no comment, and the line is no record"),
        ("a.. A 192.0.2.1", "`a..` is not a valid owner"),
        ("a..@ A 192.0.2.1", "`a..@` is not a valid owner"),
        ("$TLL 5", "`$TLL` is not a directive"),
        ("$GENERATE 2-1 a$ TXT x", "`2-1` is not a valid range"),
        ("$GENERATE 1-2 a${0,1,q} TXT x", "`${0,1,q}` is not a valid modifier"),
    ];
    let text: String = cases.iter().map(|(line, _)| format!("{line}\n")).collect();
    let parsed = read(format!("{HEAD}{text}ok A 192.0.2.1"));
    let expected = (3..).zip(cases).map(|(line, (_, message))| format!("{line}: {message}"));
    assert_eq!(errors(&parsed), expected.collect::<Vec<_>>());
    assert!(parsed.partial.unwrap().search(&name("ok.example.org")).is_ok());
}

#[test]
fn an_error_inside_parentheses_names_its_own_line() {
    let parsed =
        read("@ 5 SOA ns admin (\n 1\n 2\n 3x\n 4 5 )\n@ DNSKEY 256 3 13 (\n AAAA\n A!AA\n AAAA )");
    assert!(errors(&parsed).iter().map(|error| &error[..2]).eq(["4:", "8:"]));
    assert!(matches!(parsed.zone, Err(Failure::Invalid)));
}

#[test]
fn reading_ends_at_the_cap_of_errors() {
    let errors = errors(&read(format!("{HEAD}{}", "a A bad\n".repeat(1000))));
    assert_eq!(
        (errors.len(), &*errors[Findings::CAP - 1]),
        (Findings::CAP, "101: too many errors")
    );
}

#[test]
fn what_never_ends_is_refused_where_it_began() {
    let error = |text: String| errors(&read(format!("{HEAD}{text}"))).join("|");
    let filler = format!("b TXT ( x ) ; {}\n", "x".repeat(1000));
    assert_eq!(error("a TXT ( x\nb TXT ( y )\n".into()), "3: this parenthesis is never closed");
    assert_eq!(
        error(format!("a TXT (\n{}", filler.repeat(2000))),
        "3: this parenthesis is never closed"
    );
    assert_eq!(
        error(format!("a TXT {}", "x".repeat(3 << 20))),
        "3: this line is longer than 1 MiB"
    );
    let closed = format!("a TXT \"{}\"", "x".repeat(3 << 20));
    assert_eq!(error(closed), "3: this line is longer than 1 MiB");
    for string in ["x".repeat(250), format!("\"{}\"", "x".repeat(250))] {
        let closed = format!("a TXT (\n{})\n", format!("{string}\n").repeat(5000));
        assert_eq!(error(closed), "3: this record is longer than 1 MiB");
    }
    assert_eq!(error("a TXT \"x\nb TXT \"y\"\n".into()), "3: this quote is never closed");
    let huge = "$GENERATE 0-2147483647 a$ TXT x";
    assert_eq!(error(huge.into()), "3: `$GENERATE` would make too much: 2147483648 records");
}

#[test]
fn record_data_ends_at_its_limit() {
    let text = |last: usize| {
        format!("{HEAD}a TXT {}{}", format!("{} ", "x".repeat(255)).repeat(255), "y".repeat(last))
    };
    assert_eq!(contents(&read(text(231))).len(), 1);
    assert_eq!(errors(&read(text(232))), ["3: the TXT record's data takes 65513 bytes"]);
    assert!(read(text(256)).findings.kept()[0].advice.contains("at most 255 bytes"));
}

#[test]
fn the_size_limit_counts_generated_records() {
    let options = Options { max_size: Some(1000), ..Options::default() };
    let parsed = read_in(&Scratch::new(), format!("{HEAD}$GENERATE 1-99999 a$ TXT x"), options);
    assert_eq!(errors(&parsed), ["3: the zone is larger than its limit of 1000 bytes"]);
}

#[test]
fn files_that_are_not_zone_text_are_named_as_such() {
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    let cases: [(Vec<u8>, &str); 5] = [
        (utf16(&format!("\u{feff}{HEAD}"), u16::to_le_bytes), "1: the file is UTF-16 text"),
        (utf16(HEAD, u16::to_be_bytes), "1: the file is UTF-16 text"),
        (b"\x7fELF\x02\x01\x01\0\0\0".into(), "1: the file is binary, not zone text"),
        (b"\x1f\x8b\x08\0".into(), "1: the file is binary, compressed with gzip"),
        (format!("; old Mac\n{HEAD}").replace('\n', "\r").into(), "1: a line ends in CR alone"),
    ];
    for (text, error) in cases {
        assert_eq!(errors(&read(text)), [error]);
    }
    let endless = zonefile::read("/dev/zero".as_ref(), &Options::default());
    assert_eq!(errors(&endless), ["1: the file is binary, not zone text"]);
}

#[test]
fn arbitrary_text_never_panics() {
    let pieces: Vec<&str> = crate::types::EXAMPLES.split_inclusive([' ', '\n', '=', ',']).collect();
    let odd = [
        "(", ")", "\"", "\\", ";", "\n", "\r", "\0", "$", "${", "}", ".", "@", "9", "\\# ", "é",
        "\u{a0}", "\u{200b}", "“", ".@", "\\052",
    ];
    let lines: Vec<&str> = crate::types::EXAMPLES.lines().collect();
    let mut random = fastrand::Rng::with_seed(1);
    let (origin, mut accepted) = (name("example.org"), 0);
    for _ in 0..30_000 {
        let start =
            random.choice(["a ", "a ", "$GENERATE 1-2 a$ ", "$INCLUDE ", "$ORIGIN "]).unwrap();
        let mut text = format!("{start}{}", random.choice(&lines).unwrap()).into_bytes();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..=text.len());
            let end = text.len().min(at + random.usize(..4));
            let insert: Vec<u8> = match random.u8(..4) {
                0 => vec![random.u8(..)],
                1 => random.choice(&pieces).unwrap().bytes().collect(),
                2 => random.choice(odd).unwrap().into(),
                _ => Vec::new(),
            };
            text.splice(at..end, insert);
        }
        for record in zonefile::parse_records(&origin, &text).unwrap_or_default() {
            assert_eq!(wire::rdata::validate(record.rtype, &record.rdata), Ok(()));
            accepted += 1;
        }
    }
    assert!(accepted > 1000, "{accepted}");
}
