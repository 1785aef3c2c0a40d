//! RFC 1035's syntax, and files as people save them.

use crate::{HEAD, contents, lines, read, warnings, zonefile};

#[test]
fn quotes_protect_semicolons_and_parentheses() {
    let text = "t TXT ( \"k=a; \" ; note\n \"p=(b)\" )\n 60 IN TXT \"é\" a\\ b";
    let expected = [
        r#"t.example.org. 3600 IN TXT "k=a; " "p=(b)""#,
        r#"t.example.org. 60 IN TXT "\195\169" "a b""#,
    ];
    assert_eq!(lines(text), expected);
}

#[test]
fn generate_takes_an_optional_width_and_base() {
    let expected =
        ["h009.example.org. 3600 IN A 192.0.2.10", "h010.example.org. 3600 IN A 192.0.2.11"];
    assert_eq!(lines("$GENERATE 9-10 h${0,3} A 192.0.2.${1}"), expected);
}

#[test]
fn service_parameters_are_sorted_and_escaped_twice() {
    let text = r#"s HTTPS 1 . port=8443 alpn="h2,a\\,b""#;
    let records = zonefile::records("example.org", text);
    assert_eq!(*records[0].rdata, *b"\0\x01\0\0\x01\0\x07\x02h2\x03a,b\0\x03\0\x02\x20\xfb");
    assert_eq!(lines(text), [r#"s.example.org. 3600 IN HTTPS 1 . alpn="h2,a\\,b" port=8443"#]);
}

#[test]
fn line_ends_marks_and_comments_change_nothing() {
    let clean = format!("{HEAD}a TXT ( \"x\" ; why\n y )\n  A 192.0.2.1\nb TXT \"p\\\nq\nr\"\n");
    let expected = contents(&read(&clean));
    assert_eq!(
        expected,
        ["a 300 A 192.0.2.1", r#"a 300 TXT "x" "y""#, r#"b 300 TXT "p\010q\010r""#]
    );
    let crlf = clean.replace('\n', "\r\n");
    let marked = format!("\u{feff}{}", crlf.replace("a TXT", "\u{feff}a TXT"));
    let commented = [b"; \xff\0\r\"(\x1a\n", clean.as_bytes()].concat();
    for text in [crlf.as_bytes(), crlf.trim_end().as_bytes(), marked.as_bytes(), &commented] {
        assert_eq!(contents(&read(text)), expected);
    }
}

#[test]
fn words_may_have_any_case_and_ttl_and_class_any_order() {
    let text = "$ttl 1H30m\n$Origin Sub\nA in 1w a 192.0.2.1\n@ CLASS1 type2 @";
    let expected = [
        "A.Sub.example.org. 604800 IN A 192.0.2.1",
        "Sub.example.org. 5400 IN NS Sub.example.org.",
    ];
    assert_eq!(lines(text), expected);
}

#[test]
fn a_missing_ttl_is_the_default_else_the_last_else_the_minimum() {
    let body = "a 7200 A 192.0.2.1\nb A 192.0.2.2";
    let last = |head: &str| contents(&read(format!("{head}{body}"))).remove(1);
    assert_eq!(last(HEAD), "b 300 A 192.0.2.2");
    assert_eq!(last("@ 60 SOA ns admin 1 2 3 4 5\n"), "b 7200 A 192.0.2.2");
    assert_eq!(last("@ SOA ns admin 1 2 3 4 5\n"), "b 5 A 192.0.2.2");
}

#[test]
fn a_set_keeps_its_first_ttl_and_a_huge_one_is_zero() {
    let parsed = read(format!("{HEAD}a 600 A 192.0.2.1\na 60 A 192.0.2.2\nb 2147483648 TXT x"));
    assert_eq!(contents(&parsed), ["a 600 A 192.0.2.1", "a 600 A 192.0.2.2", "b 0 TXT \"x\""]);
    assert_eq!(warnings(&parsed).len(), 2);
}

#[test]
fn the_output_of_dig_loads_with_its_second_soa_and_its_tsig() {
    let soa = "example.org.\t5\tIN\tSOA\tns.example.org. admin.example.org. 1 2 3 4 5\n";
    let tsig = "xfr.\t0\tANY\tTSIG\thmac-sha256. 1700000000 300 3 AAAA 1 NOERROR 0 \n";
    let parsed = read(format!(
        "\n; <<>> DiG\n{soa}a.example.org. 5 IN A 192.0.2.1\n{soa}{tsig};; XFR size: 3\n"
    ));
    assert_eq!(contents(&parsed), ["a 5 A 192.0.2.1"]);
    assert_eq!(parsed.findings.kept(), []);
}

#[test]
fn an_exported_soa_may_lack_the_dot_of_its_owner() {
    let parsed = read("example.org 5 IN SOA ns admin 1 2 3 4 5\n NS ns\n");
    assert_eq!(contents(&parsed), ["example.org. 5 NS ns"]);
    assert_eq!(warnings(&parsed), ["1: the SOA's owner `example.org` has no final dot"]);
}

#[test]
fn a_forgotten_final_dot_is_a_warning() {
    let body = "www.example.org A 192.0.2.1\n@ MX 1 mx.example.org\na CNAME cdn.example.net\n\
                b CNAME host.uk\nhost.uk A 192.0.2.2\nc CNAME host.lab\nlab TXT x\nmyexample.org TXT x";
    let expected = [
        "3: `www.example.org` has no final dot, so it means `www.example.org.example.org.`",
        "4: `mx.example.org` has no final dot, so it means `mx.example.org.example.org.`",
        "5: `cdn.example.net` has no final dot, so it means `cdn.example.net.example.org.`",
    ];
    assert_eq!(warnings(&read(format!("{HEAD}{body}"))), expected);
}

#[test]
fn text_from_a_word_processor_is_a_warning() {
    let expected = [
        "3: `“` (U+201C) is a typographic quote",
        r"4: the name `caf\195\169` is not ASCII",
        "4: the quotes enclose a line end",
    ];
    assert_eq!(warnings(&read(format!("{HEAD}a TXT “v=spf1”\ncafé TXT \"x\ny\""))), expected);
}

#[test]
fn generate_follows_bind() {
    let data = |text: &str| {
        lines(text).iter().map(|line| line.replace(".example.org.", "")).collect::<Vec<_>>()
    };
    assert_eq!(
        data("$GENERATE 0-5/4 $ 9 IN CNAME $.a\\$$$"),
        [r"0 9 IN CNAME 0.a\$\$", r"4 9 IN CNAME 4.a\$\$"]
    );
    assert_eq!(
        data("$GENERATE 26-26 ${0,7,n} MX \"$ m${-1,4,X}-${0,0,o}\""),
        ["a.1.0.0 3600 IN MX 26 m0019-32"]
    );
    assert_eq!(data(r#"$GENERATE 1-1 t TXT "\"a $\" b""#), [r#"t 3600 IN TXT "a 1" "b""#]);
    assert_eq!(data("$GENERATE 1-1 m MX 5 m$"), ["m 3600 IN MX 5 m1"]);
    assert_eq!(data("a TXT x\n$GENERATE 1-1 g$ TXT y\n TXT z")[2], "a 3600 IN TXT \"z\"");
}

#[test]
fn a_repeated_owner_is_read_under_its_own_origin_and_warned_of_each_time() {
    let text = "a TXT 1\n$ORIGIN sub\na TXT 2\n$GENERATE 3-3 a TXT $\nb TXT 4\n$GENERATE 5-5 c TXT $\nc TXT 6";
    let owners: Vec<String> =
        lines(text).iter().map(|line| line.split(".example").next().unwrap().into()).collect();
    assert_eq!(owners, ["a", "a.sub", "a.sub", "b.sub", "c.sub", "c.sub"]);
    let twice = read(format!("{HEAD}a.example.org TXT 1\na.example.org TXT 2\n"));
    assert_eq!(warnings(&twice).len(), 2);
}
