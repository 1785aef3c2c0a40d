//! Our answers, held to those of the RFCs and of other nameservers, and judged by a resolver.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use testkit::{
    Daemon, Peer, Response, ResponseCode, Scratch, Setup, Software, Unbound, isolate, shared,
};

const FERRET: &str = "data/ferret.jsonl.gz";
const SIGNED: &str = "data/signed.jsonl.gz";

#[test]
#[ignore = "needs the shared data and dnspython"]
fn unsigned_answers_equal_the_peers() {
    replay(FERRET);
}

#[test]
#[ignore = "needs the shared data and dnspython"]
fn signed_answers_equal_the_peers() {
    replay(SIGNED);
}

#[test]
#[ignore = "needs the shared data"]
fn answers_equal_the_rfc_examples() {
    for file in ["rfc4035-b.jsonl", "rfc4592.jsonl", "rfc5155-b.jsonl"] {
        let examples = json_lines(&fs::read_to_string(shared("data/rfc").join(file)).unwrap());
        let zone = shared("data/rfc").join(text(&examples[0]["zone_file"]));
        let daemon =
            Daemon::start(&Scratch::new(), &format!("[[zone]]\nname = 'example'\nfile = {zone:?}"));
        for example in &examples {
            check_example(&daemon, example);
        }
    }
}

#[test]
#[ignore = "needs root, the shared data and Unbound"]
fn unbound_validates_every_kind_of_proof() {
    isolate();
    let scratch = Scratch::new();
    let cases = unpack(&scratch, SIGNED);
    let daemon = Daemon::serve(&scratch, &["cases"]);
    let origins: Vec<_> = cases.iter().map(|case| text(&case["origin"])).collect();
    let records = cases.iter().flat_map(|case| text(&case["zone"]).lines());
    let keys = records.filter(|line| line.contains(" IN DNSKEY ")).collect::<Vec<_>>().join("\n");
    let unbound =
        Unbound::start(daemon.port(), &origins, &keys, "val-override-date: 20300101000000");

    let mut failed = BTreeSet::new();
    let mut validated = 0;
    for case in &cases {
        // What an opt-out proof denies is insecure by design (RFC 5155 §9.2).
        let opt_out = text(&case["zone"]).contains(" IN NSEC3 1 1 ");
        for query in
            list(&case["queries"]).iter().filter(|query| needs_no_other_server(case, query))
        {
            let (name, rtype, expected) =
                (text(&query["name"]), text(&query["type"]), &query["accept"][0]);
            let may_be_insecure = opt_out && !list(&expected["authority"]).is_empty();
            let response = unbound.ask(name, rtype);
            if response.rcode() == rcode(&expected["rcode"])
                && (response.is_authentic() || may_be_insecure)
            {
                validated += 1;
            } else {
                failed.insert(format!("{name} {rtype} {:?}", response.rcode()));
            }
        }
    }
    let excused = include_str!("unbound_excused.txt").lines();
    let excused: BTreeSet<_> = excused
        .filter(|line| !line.is_empty() && !line.starts_with("# "))
        .map(String::from)
        .collect();
    let unexcused: Vec<_> = failed.difference(&excused).collect();
    assert!(unexcused.is_empty(), "these do not validate: {unexcused:#?}");
    let needless: Vec<_> = excused.difference(&failed).collect();
    assert!(needless.is_empty(), "these validate, and need no excuse: {needless:#?}");
    assert!(validated > 14_800, "only {validated} answers validated");
}

#[test]
#[ignore = "needs root, the shared data and Knot"]
fn responses_are_no_larger_than_knots() {
    isolate();
    let scratch = Scratch::new();
    let cases = unpack(&scratch, SIGNED);
    let root = fs::read_to_string(shared("data/real/root-2026010500/root.zone")).unwrap();
    let mut zones = zone_files(&scratch, &cases);
    zones.push((".".into(), scratch.write("cases/root.zone", &root)));
    let queries = cases.iter().flat_map(|case| list(&case["queries"]));
    let mut questions: Vec<_> =
        queries.map(|query| (text(&query["name"]), text(&query["type"]))).collect();
    let owners = root
        .lines()
        .filter(|line| line.contains("\tNSEC\t"))
        .filter_map(|line| line.split('\t').next());
    questions.extend(owners.map(|owner| (owner, "NS")));
    let daemon = Daemon::serve(&scratch, &["cases"]);
    let knot = Peer::start(Software::Knot, &scratch, &Setup { zones, ..Setup::default() });

    let mut larger = Vec::new();
    let mut compared = 0;
    for (name, rtype) in &questions {
        let [ours, theirs] =
            [daemon.client(), knot.client()].map(|client| client.dnssec().ask(name, rtype));
        // Knot cuts long chains short, and some proofs have more than one right form.
        let shape =
            |r: &Response| (r.rcode(), r.message.answers.len(), r.message.authorities.len());
        if shape(&ours) == shape(&theirs) {
            compared += 1;
            if ours.bytes.len() > theirs.bytes.len() {
                larger.push(format!(
                    "{name} {rtype}: {} bytes against {}",
                    ours.bytes.len(),
                    theirs.bytes.len()
                ));
            }
        }
    }
    assert!(
        compared * 10 > questions.len() * 9,
        "only {compared} of {} answers were alike",
        questions.len()
    );
    assert!(
        larger.is_empty(),
        "{} of {compared} are larger:\n{}",
        larger.len(),
        first_lines(&larger)
    );
}

fn replay(file: &str) {
    let scratch = Scratch::new();
    unpack(&scratch, file);
    let daemon = Daemon::serve(&scratch, &["cases"]);
    let [tool, file] = ["tools/replay", file].map(|name| shared(name).display().to_string());
    scratch
        .run("/usr/bin/python3", &[&tool, "ask", &file, &daemon.port().to_string()])
        .success()
        .says(" 0 failed");
}

/// Writes the zones of a case file into the folder `cases`, and gives the cases.
fn unpack(scratch: &Scratch, file: &str) -> Vec<Value> {
    let cases =
        json_lines(&scratch.run("zcat", &[&shared(file).display().to_string()]).success().stdout);
    for case in &cases {
        scratch.write(format!("cases/{}zone", text(&case["origin"])), text(&case["zone"]));
    }
    cases
}

fn zone_files(scratch: &Scratch, cases: &[Value]) -> Vec<(String, PathBuf)> {
    let origins = cases.iter().map(|case| text(&case["origin"]));
    origins.map(|origin| (origin.into(), scratch.join(format!("cases/{origin}zone")))).collect()
}

/// Whether the answer ends in the type asked or in a denial, and is not the parent's to give.
fn needs_no_other_server(case: &Value, query: &Value) -> bool {
    let expected = &query["accept"][0];
    let has = |section: &str, rtype: &str| {
        let is_of_type = |line: &Value| {
            text(line).split(' ').nth(2).is_some_and(|t| t.eq_ignore_ascii_case(rtype))
        };
        list(&expected[section]).iter().any(is_of_type)
    };
    let is_parents = query["name"] == case["origin"] && query["type"] == "DS";
    expected["aa"] == true
        && !is_parents
        && (has("answer", text(&query["type"])) || has("authority", "SOA"))
}

fn check_example(daemon: &Daemon, example: &Value) {
    let Value::Object(expected) = &example["expected"] else { panic!("no answer in {example}") };
    let (id, query) = (&example["id"], &example["query"]);
    let client = if query["do"] == true { daemon.client().dnssec() } else { daemon.client() };
    let response = client.ask(text(&query["name"]), text(&query["type"]));
    let authoritative = text(&expected["flags"]).contains("AA");
    assert_eq!(
        (response.rcode(), response.is_authoritative()),
        (rcode(&expected["rcode"]), authoritative),
        "{id}"
    );

    let printed = |section: &str| gist(list(&expected[section]).iter().map(text));
    let sent = |lines: Vec<String>| gist(lines.iter().map(String::as_str));
    assert_eq!(sent(response.answer()), printed("answer"), "{id}");
    if expected.contains_key("authority") {
        // Beside an answer the apex's NS set is optional, and a minimal response leaves it out.
        let mut authority = printed("authority");
        authority
            .retain(|record| !record.starts_with("example. NS ") && record != "example. RRSIG NS");
        assert_eq!(sent(response.authority()), authority, "{id}");
    }
    if !authoritative && expected.contains_key("additional") {
        assert_eq!(sent(response.additional()), printed("additional"), "{id}");
    }
}

/// Records, sorted and without TTL or class. DNSSEC's are named by owner and type, not spelled out.
fn gist<'a>(records: impl Iterator<Item = &'a str>) -> Vec<String> {
    let shorten = |record: &str| {
        let (owner, rest) = record.split_once(' ').unwrap();
        let words: Vec<_> = rest
            .split(' ')
            .skip_while(|word| *word == "IN" || word.parse::<u32>().is_ok())
            .collect();
        let kept = match words[0] {
            "DS" | "NSEC" | "NSEC3" => 1,
            "RRSIG" => 2,
            _ => words.len(),
        };
        format!("{owner} {}", words[..kept].join(" ").replace('"', ""))
    };
    let mut records: Vec<_> = records.map(shorten).collect();
    records.sort();
    records
}

fn rcode(name: &Value) -> ResponseCode {
    match text(name) {
        "NOERROR" => ResponseCode::NoError,
        "NXDOMAIN" => ResponseCode::NXDomain,
        other => panic!("unexpected rcode {other}"),
    }
}

fn first_lines(lines: &[String]) -> String {
    lines[..lines.len().min(20)].join("\n")
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}
