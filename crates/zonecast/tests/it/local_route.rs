//! Replies from addresses that the machine has only through a `local` route.

use testkit::{Client, Daemon, isolate};

use crate::serving::example_zone;

#[test]
#[ignore = "needs root"]
fn a_wildcard_listener_answers_on_every_address_of_the_prefix() {
    isolate();
    let (scratch, zone) = example_zone("www A 127.0.0.7");
    for prefix in ["2001:db8::/64", "192.0.2.0/24"] {
        scratch.run("ip", &["route", "add", "local", prefix, "dev", "lo"]).success();
    }
    let config = format!("[server]\nlisten = ['0.0.0.0:5300', '[::]:5300']\n{zone}");
    let _daemon = Daemon::start_on(&scratch, 5300, &config);
    for (server, source) in [("[2001:db8::53]:5300", "::1"), ("192.0.2.53:5300", "127.0.0.1")] {
        let client = Client::new(server.parse().unwrap()).source(source);
        for client in [client, client.tcp()] {
            assert_eq!(client.ask("www.example.org", "A").data(), ["127.0.0.7"]);
        }
    }
}
