//! RFC 1035's syntax, and files as people save them.

use crate::{lines, zonefile};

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
