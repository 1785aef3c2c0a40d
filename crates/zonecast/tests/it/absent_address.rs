//! Listening on an address that the machine gets only later.

use testkit::{Client, Daemon, isolate};

use crate::serving::example_zone;

#[test]
#[ignore = "needs root"]
fn the_daemon_starts_warns_and_answers_once_the_address_is_added() {
    isolate();
    let (scratch, zone) = example_zone("www A 127.0.0.7");
    let server = "listen = ['127.0.0.1:5300', '192.0.2.53:5300', '[2001:db8::53]:5300']\n\
                  metrics = '192.0.2.53:9153'\nworkers = 2";
    let daemon = Daemon::start_on(&scratch, 5300, &format!("[server]\n{server}\n{zone}"));
    for (address, socket) in
        [("192.0.2.53", "192.0.2.53:5300"), ("2001:db8::53", "[2001:db8::53]:5300")]
    {
        daemon.wait_for_log(&format!("this machine has no address {address}"));
        scratch.run("ip", &["address", "add", address, "dev", "lo"]).success();
        let client = Client::new(socket.parse().unwrap());
        for client in [client, client.tcp()] {
            assert_eq!(client.ask("www.example.org", "A").data(), ["127.0.0.7"]);
        }
    }
    assert!(!daemon.log().contains("no address 127.0.0.1"));
}
