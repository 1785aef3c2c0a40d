//! RFC 1034 §6 (Mockapetris): the server C.ISI.EDU, which holds the root and EDU.

use super::{answer, ask, name_error, no_data, referral, serve};

const ROOT: &str = "$TTL 86400
@ SOA sri-nic.arpa. hostmaster.sri-nic.arpa. 870611 1800 300 604800 86400
@ NS a.isi.edu.
@ NS c.isi.edu.
@ NS sri-nic.arpa.
mil NS sri-nic.arpa.
mil NS a.isi.edu.
edu NS sri-nic.arpa.
edu NS c.isi.edu.
a.isi.edu A 26.3.0.103
c.isi.edu A 10.0.0.52
$ORIGIN arpa.
sri-nic A 26.0.0.73
sri-nic A 10.0.0.51
sri-nic MX 0 sri-nic
sri-nic HINFO DEC-2060 TOPS20
acc A 26.6.0.65
acc HINFO PDP-11/70 UNIX
acc MX 10 acc
usc-isic CNAME c.isi.edu.
73.0.0.26.in-addr PTR sri-nic
65.0.6.26.in-addr PTR acc
51.0.0.10.in-addr PTR sri-nic
52.0.0.10.in-addr PTR c.isi.edu.
103.0.3.26.in-addr PTR a.isi.edu.";

const EDU: &str = "$TTL 86400
@ SOA sri-nic.arpa. hostmaster.sri-nic.arpa. 870729 1800 300 604800 86400
@ NS sri-nic.arpa.
@ NS c.isi
$TTL 172800
uci NS ics.uci
uci NS rome.uci
ics.uci A 192.5.19.1
rome.uci A 192.5.19.31
isi NS vaxa.isi
isi NS a.isi
isi NS venera.isi
vaxa.isi A 10.2.0.27
vaxa.isi A 128.9.0.33
venera.isi A 10.1.0.52
venera.isi A 128.9.0.32
a.isi A 26.3.0.103
udel NS louie.udel
udel NS umn-rei-uc.arpa.
louie.udel A 10.0.0.96
louie.udel A 192.5.39.3
yale NS yale.arpa.
yale NS yale-bulldog.arpa.
$TTL 43200
mit NS xx.lcs.mit
mit NS achilles.mit
xx.lcs.mit A 10.0.0.44
achilles.mit A 18.72.0.8";

#[test]
fn the_standard_queries() {
    let daemon = serve(&[(".", ROOT, ""), ("edu.", EDU, "")]);
    let ask = |question| ask(daemon.client(), question);
    let addresses = ["sri-nic.arpa. A 26.0.0.73", "sri-nic.arpa. A 10.0.0.51"];
    let alias = ["usc-isic.arpa. CNAME c.isi.edu."];

    assert_eq!(ask("SRI-NIC.ARPA A"), answer(&addresses), "§6.2.1");
    // RFC 8482 §4.1 has since allowed one set in place of all three.
    assert_eq!(ask("SRI-NIC.ARPA ANY"), answer(&addresses), "§6.2.2");
    assert_eq!(ask("SRI-NIC.ARPA MX"), answer(&["sri-nic.arpa. MX 0 sri-nic.arpa."]), "§6.2.3");
    // RFC 2308 §3 has since required the SOA here too.
    assert_eq!(ask("SRI-NIC.ARPA NS"), no_data(&[". SOA"]), "§6.2.4");
    assert_eq!(ask("SIR-NIC.ARPA A"), name_error(&[". SOA"]), "§6.2.5");
    assert_eq!(
        ask("BRL.MIL A"),
        referral(
            &["mil. NS sri-nic.arpa.", "mil. NS a.isi.edu."],
            &["a.isi.edu. A 26.3.0.103", addresses[0], addresses[1]]
        ),
        "§6.2.6"
    );
    // The RFC's server goes on into EDU. Ours stays in one zone, and leaves that to the resolver.
    let chased = ask("USC-ISIC.ARPA A");
    assert_eq!((chased.is_authoritative, chased.answer), (true, answer(&alias).answer), "§6.2.7");
    assert_eq!(ask("USC-ISIC.ARPA CNAME"), answer(&alias), "§6.2.8");
    assert_eq!(
        ask("ISI.EDU MX"),
        referral(
            &["isi.edu. NS vaxa.isi.edu.", "isi.edu. NS a.isi.edu.", "isi.edu. NS venera.isi.edu."],
            &[
                "vaxa.isi.edu. A 10.2.0.27",
                "vaxa.isi.edu. A 128.9.0.33",
                "venera.isi.edu. A 10.1.0.52",
                "venera.isi.edu. A 128.9.0.32",
                "a.isi.edu. A 26.3.0.103",
            ]
        ),
        "§6.3.1"
    );
    assert_eq!(
        ask("65.0.6.26.IN-ADDR.ARPA PTR"),
        answer(&["65.0.6.26.in-addr.arpa. PTR acc.arpa."]),
        "§6.3.2"
    );
}
