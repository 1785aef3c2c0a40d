//! Answers that other servers have got wrong.

use zonecast_answer::{Content, ServedZone};

use crate::ask::{Request, SOA, Server, name, served};
use crate::random::PARAMS;

#[test]
fn an_empty_non_terminal_blocks_the_wildcard() {
    let mut server = Server::new("* A 192.0.2.1\nx.lab A 192.0.2.2");
    let lab = server.ask("lab.example.org A");
    assert_eq!(
        (&*lab.status, lab.answer.len(), lab.authority),
        ("NOERROR aa", 0, vec![SOA.into()])
    );
    assert_eq!(server.ask("y.lab.example.org A").status, "NXDOMAIN aa");
    assert_eq!(server.ask("y.z.example.org A").answer, ["y.z.example.org. 300 A 192.0.2.1"]);
}

#[test]
fn a_wildcard_that_is_an_empty_non_terminal_gives_no_data() {
    let reply = Server::new("f.*.e A 192.0.2.1").ask("z.e.example.org A");
    assert_eq!((&*reply.status, reply.answer.len()), ("NOERROR aa", 0));
}

#[test]
fn a_chain_takes_the_rcode_of_its_end() {
    let mut server = Server::new("a CNAME b\nb CNAME gone\nc CNAME @");
    let chain =
        ["a.example.org. 300 CNAME b.example.org.", "b.example.org. 300 CNAME gone.example.org."];
    let reply = server.ask("a.example.org A");
    assert_eq!((&*reply.status, reply.authority), ("NXDOMAIN aa", vec![SOA.into()]));
    assert_eq!(reply.answer, chain);
    let reply = server.ask("c.example.org A");
    assert_eq!(
        (&*reply.status, reply.answer.len(), reply.authority),
        ("NOERROR aa", 1, vec![SOA.into()])
    );
    let reply = server.ask("a.example.org CNAME");
    assert_eq!((&*reply.status, reply.answer), ("NOERROR aa", vec![chain[0].into()]));
}

#[test]
fn loops_and_long_chains_end() {
    let long = "$GENERATE 1-99 n$ CNAME n${1}";
    let mut server = Server::new(&format!("a CNAME b\nb CNAME A\nd DNAME x.d\n{long}")).over_tcp();
    for (label, records) in [("a", 2), ("y.d", 2), ("n1", 32)] {
        let reply = server.ask(&format!("{label}.example.org A"));
        assert_eq!((&*reply.status, reply.answer.len()), ("NOERROR aa", records), "{label}");
    }
}

#[test]
fn a_dname_is_signed_and_its_cname_is_not() {
    let signature = |covered| format!("RRSIG {covered} 13 3 300 2 1 7 example.org. AAAA");
    let (dname, a) = (signature("DNAME"), signature("A"));
    let mut server =
        Server::new(&format!("old 70 DNAME new\nold 70 {dname}\nw.new A 192.0.2.1\nw.new {a}"));
    let expected = [
        "old.example.org. 70 DNAME new.example.org.",
        "old.example.org. 70 RRSIG DNAME",
        "w.old.example.org. 70 CNAME w.new.example.org.",
        "w.new.example.org. 300 A 192.0.2.1",
        "w.new.example.org. 300 RRSIG A",
    ];
    assert_eq!(server.ask("w.old.example.org A +do").answer, expected);
    assert_eq!(server.ask("old.example.org A").authority, [SOA]);
}

#[test]
fn a_dname_that_makes_a_name_too_long_is_yxdomain() {
    let label = "x".repeat(63);
    let mut server = Server::new(&format!("d DNAME {label}.{label}.{label}"));
    let reply = server.ask(&format!("{label}.d.example.org A"));
    assert_eq!((&*reply.status, reply.answer.len()), ("YXDOMAIN aa", 1));
}

#[test]
fn a_ds_comes_from_the_parent_if_that_is_ours() {
    let delegation = |child: &str, tag| {
        format!("{child} NS ns.invalid.\n{child} DS {tag} 13 2 {}", "AB".repeat(32))
    };
    let mut server = Server::of([
        served("example.org", &delegation("a", 1)),
        served("a.example.org", &delegation("b", 2)),
        served("c.b.a.example.org", ""),
    ]);
    for (owner, tag) in [("a.example.org.", 1), ("b.a.example.org.", 2)] {
        let reply = server.ask(&format!("{owner} DS"));
        assert_eq!(reply.status, "NOERROR aa");
        assert!(reply.answer[0].starts_with(&format!("{owner} 300 DS {tag} ")), "{reply:?}");
    }
    for apex in ["example.org.", "c.b.a.example.org."] {
        let reply = server.ask(&format!("{apex} DS"));
        assert_eq!(reply.status, "NOERROR aa");
        assert!(reply.authority[0].starts_with(&format!("{apex} 60 SOA")), "{reply:?}");
    }
}

#[test]
fn an_opted_out_non_terminal_is_proven_by_the_apex_and_its_cover() {
    let (apex, ent) = (PARAMS.hash(&name("example.org")), PARAMS.hash(&name("ent.example.org")));
    let [apex, cover] =
        [apex, ent.preceding()].map(|hash| String::from_utf8(hash.label().into()).unwrap());
    let chain = format!("{apex} NSEC3 1 1 0 - {cover} NS SOA\n{cover} NSEC3 1 1 0 - {apex} A");
    let mut server = Server::new(&format!("@ NSEC3PARAM 1 0 0 -\nkid.ent NS ns.invalid.\n{chain}"));
    for qtype in ["DS", "A"] {
        let reply = server.ask(&format!("ent.example.org {qtype} +do"));
        let owners: Vec<&str> =
            reply.authority.iter().map(|line| line.split('.').next().unwrap()).collect();
        assert_eq!((&*reply.status, owners), ("NOERROR aa", vec!["example", &apex, &cover]));
    }
    assert_eq!(server.ask(&format!("{apex}.example.org NSEC3")).status, "NXDOMAIN aa");
}

#[test]
fn only_glue_within_the_delegation_must_fit() {
    let servers = "$GENERATE 1-13 kid NS ns$.kid\n$GENERATE 1-13 other NS ns$.kid\n";
    let glue = "$GENERATE 1-13 ns$.kid A 192.0.2.$\n$GENERATE 1-13 ns$.kid AAAA 2001:db8::$";
    let mut server = Server::new(&format!("{servers}{glue}"));
    let small = |text| Request { edns: None, ..Request::new(text) };
    assert_eq!(server.send(&small("www.kid.example.org A")).status, "NOERROR tc");
    assert_eq!(server.ask("www.kid.example.org A").additional.len(), 26);
    let sibling = server.send(&small("www.other.example.org A"));
    assert_eq!(
        (&*sibling.status, sibling.authority.len(), sibling.additional.len()),
        ("NOERROR", 13, 10)
    );
}

#[test]
fn any_gets_one_set() {
    let mut server = Server::new("a A 192.0.2.1\na A 192.0.2.2\na TXT t\nc CNAME a");
    assert_eq!(server.ask("a.example.org ANY").answer.len(), 2);
    assert_eq!(server.ask("c.example.org ANY").answer, ["c.example.org. 300 CNAME a.example.org."]);
}

#[test]
fn letter_case_is_kept_in_the_question_and_in_data() {
    let reply = Server::new("Mx MX 10 Mail.Example.ORG.").ask("mX.eXample.oRg MX");
    assert_eq!(reply.answer, ["mX.eXample.oRg. 300 MX 10 Mail.Example.ORG."]);
}

#[test]
fn what_cannot_be_answered_says_why() {
    let missing = ServedZone {
        content: Content::Unavailable(name("example.net")),
        policy: Default::default(),
        queries: None,
    };
    let mut private = served("example.com", "");
    std::sync::Arc::make_mut(&mut private.policy).allow_query = Some(Default::default());
    let mut server = Server::of([missing, private]);
    for (tld, status, cause) in
        [("net", "SERVFAIL", 24), ("com", "REFUSED", 18), ("org", "REFUSED", 20)]
    {
        let reply = server.ask(&format!("example.{tld} A"));
        assert_eq!((&*reply.status, reply.options), (status, Some(vec![(15, vec![0, cause])])));
    }
}
