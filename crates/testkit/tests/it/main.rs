//! The peers' configs work among the peers themselves, so a failure beside zonecast is zonecast's.

use zonecast_testkit::{
    Peer, ResponseCode, Scratch, Setup, Software, free_port, isolate, zone_text,
};

#[test]
#[ignore = "needs root, NSD, Knot and BIND"]
fn each_peer_follows_another_under_tsig() {
    isolate();
    for (first, second) in Software::ALL.into_iter().zip(Software::ALL.into_iter().cycle().skip(1))
    {
        let (scratch, port) = (Scratch::new(), free_port());
        let file = scratch.write("zone", zone_text("example.org", 1, "www A 192.0.2.1"));
        let setup = Setup { notify: vec![port], tsig: true, ..Setup::primary("example.org", file) };
        let primary = Peer::start(first, &scratch, &setup);
        let setup = Setup { port, tsig: true, ..Setup::secondary("example.org", primary.port()) };
        let secondary = Peer::start(second, &Scratch::new(), &setup);
        secondary.client().wait_for_serial("example.org", 1);

        scratch.write("zone", zone_text("example.org", 2, "www A 192.0.2.2"));
        primary.reload();
        secondary.client().wait_for_serial("example.org", 2);
        assert_eq!(
            secondary.ask("www.example.org", "A").answer(),
            ["www.example.org. 300 A 192.0.2.2"]
        );
        assert!(matches!(
            primary.client().axfr("example.org"),
            Err(ResponseCode::Refused | ResponseCode::NotAuth)
        ));
    }
}
