//! RFC 9460, appendix D (Schwartz, Bishop and Nygren): SVCB and HTTPS as text and on the wire.

use data_encoding::HEXLOWER;
use testkit::{Scratch, zone_text};

use super::serve;

const FOO_COM: &str = "03666f6f 076578616d706c65 03636f6d 00";
const FOO_ORG: &str = "03666f6f 076578616d706c65 036f7267 00";
const ESCAPED_ALPN: &str = "0001 000c 08665c6f6f2c626172 026832";

/// The text, and in hexadecimal the priority, the target and the parameters (D.1 and D.2).
const VECTORS: [(&str, [&str; 3]); 10] = [
    ("0 foo.example.com.", ["0000", FOO_COM, ""]),
    ("1 .", ["0001", "00", ""]),
    ("16 foo.example.com. port=53", ["0010", FOO_COM, "0003 0002 0035"]),
    ("1 foo.example.com. key667=hello", ["0001", FOO_COM, "029b 0005 68656c6c6f"]),
    (
        r#"1 foo.example.com. key667="hello\210qoo""#,
        ["0001", FOO_COM, "029b 0009 68656c6c6fd2716f6f"],
    ),
    (
        r#"1 foo.example.com. ipv6hint="2001:db8::1,2001:db8::53:1""#,
        [
            "0001",
            FOO_COM,
            "0006 0020 20010db8000000000000000000000001 20010db8000000000000000000530001",
        ],
    ),
    (
        r#"1 example.com. ipv6hint="2001:db8:122:344::192.0.2.33""#,
        ["0001", "076578616d706c65 03636f6d 00", "0006 0010 20010db80122034400000000c0000221"],
    ),
    (
        "16 foo.example.org. alpn=h2,h3-19 mandatory=ipv4hint,alpn ipv4hint=192.0.2.1",
        ["0010", FOO_ORG, "0000 0004 00010004 0001 0009 026832 0568332d3139 0004 0004 c0000201"],
    ),
    (r#"16 foo.example.org. alpn="f\\\\oo\\,bar,h2""#, ["0010", FOO_ORG, ESCAPED_ALPN]),
    (r"16 foo.example.org. alpn=f\\\092oo\092,bar,h2", ["0010", FOO_ORG, ESCAPED_ALPN]),
];

/// Parameters that must be refused (D.3).
const FAILURES: [&str; 10] = [
    "key123=abc key123=def",
    "mandatory",
    "alpn",
    "port",
    "ipv4hint",
    "ipv6hint",
    "no-default-alpn=abc",
    "mandatory=key123",
    "mandatory=mandatory",
    "mandatory=key123,key123 key123=abc",
];

#[test]
fn each_vector_is_served_in_its_wire_form() {
    let records = (VECTORS.iter().enumerate())
        .map(|(index, (text, _))| format!("v{index} SVCB {text}\nv{index} HTTPS {text}\n"));
    let daemon = serve(&[("example.", &zone_text("example", 1, &records.collect::<String>()), "")]);
    let client = daemon.client().edns_size(None);
    for (index, (text, fields)) in VECTORS.iter().enumerate() {
        let rdata = fields.concat().replace(' ', "");
        for rtype in ["SVCB", "HTTPS"] {
            let query = client.query(&format!("v{index}.example"), rtype).to_vec().unwrap();
            let reply = HEXLOWER.encode(&client.tcp().exchange(&query).unwrap());
            // Without an OPT record, the reply ends in the answer's RDLENGTH and RDATA.
            let ending = format!("{:04x}{rdata}", rdata.len() / 2);
            assert!(reply.ends_with(&ending), "{rtype} {text}: {reply}");
        }
    }
}

#[test]
fn each_failure_case_is_an_error_on_its_line() {
    let scratch = Scratch::new();
    for (rtype, parameters) in FAILURES.iter().flat_map(|text| [("SVCB", text), ("HTTPS", text)]) {
        let record = format!("bad {rtype} 1 foo.example.com. {parameters}");
        scratch.write("zone", zone_text("example", 1, &record));
        let report = scratch.zonecast(&["check", "zone", "--json"]).exits(1).json();
        assert_eq!(report["diagnostics"][0]["text"], record);
    }
}
