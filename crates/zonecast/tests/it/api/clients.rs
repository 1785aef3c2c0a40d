//! Clients of PowerDNS's API, unmodified.

use std::process::Command;

use serde_json::json;
use testkit::{API_SECRET, Process, Scratch, free_port, isolate, loopback, run, wait_until};

use super::{Host, PATH, ZONE, lines};

const ACME_SECRET: &str = "the-secret-of-the-acme-client";
const OCTODNS_ZONE: &str = r#"
'':
  - {type: NS, values: [ns1.example.net., ns2.example.net.]}
  - {type: A, values: [192.0.2.1, 192.0.2.2]}
  - {type: AAAA, value: '2001:db8::1'}
  - {type: MX, values: [{preference: 10, exchange: mail.example.org.}]}
  - {type: CAA, values: [{flags: 0, tag: issue, value: ca.example.net}]}
  - {type: TXT, values: ['v=spf1 -all', 'v=DKIM1\; k=rsa\; p=LONG']}
  - {type: SSHFP, values: [{algorithm: 1, fingerprint_type: 1, fingerprint: aabbccddeeff00112233445566778899aabbccdd}]}
  - {type: HTTPS, values: [{svcpriority: 1, targetname: ., svcparams: {alpn: [h2, h3], port: '8443', ipv4hint: [192.0.2.1]}}]}
'*.w': {type: CNAME, value: www.example.org.}
_443._tcp: {type: TLSA, values: [{certificate_usage: 3, selector: 1, matching_type: 1, certificate_association_data: DIGEST}]}
_dns: {type: SVCB, values: [{svcpriority: 1, targetname: dns.example.org., svcparams: {alpn: [dot]}}]}
_ftp._tcp: {type: URI, values: [{priority: 1, weight: 2, target: 'ftp://example.org/'}]}
_sip._udp: {type: SRV, values: [{priority: 1, weight: 2, port: 5060, target: sip.example.org.}]}
child:
  - {type: NS, values: [ns.example.net.]}
  - {type: DS, values: [{key_tag: 1, algorithm: 13, digest_type: 2, digest: DIGEST}]}
here:
  type: LOC
  values:
    - {lat_degrees: 52, lat_minutes: 22, lat_seconds: 23.5, lat_direction: N, long_degrees: 4, long_minutes: 53,
       long_seconds: 32, long_direction: E, altitude: -2, size: 1, precision_horz: 10000, precision_vert: 10}
phone: {type: NAPTR, values: [{order: 1, preference: 2, flags: U, service: E2U+sip, regexp: '!^.*$!sip:a@example.org!', replacement: .}]}
pointer: {type: PTR, value: www.example.org.}
www: {type: A, ttl: 60, value: 192.0.2.80}
"#;

#[test]
#[ignore = "needs root and octoDNS"]
fn octodns_syncs_and_then_plans_nothing() {
    isolate();
    let host = Host::start("");
    let config = json!({
        "providers": {
            "files": { "class": "octodns.provider.yaml.YamlProvider", "directory": ".", "enforce_order": false, "escaped_semicolons": true },
            "server": { "class": "octodns_powerdns.PowerDnsProvider", "host": "127.0.0.1", "port": host.api.port(), "api_key": API_SECRET, "notify": true },
        },
        "zones": { ZONE: { "sources": ["files"], "targets": ["server"] } },
    });
    host.scratch.write("octodns.yaml", config.to_string());
    let sync = |zone: &str| {
        host.scratch.write("example.org.yaml", zone);
        let sync = || {
            run(client(&host.scratch, "octodns-sync").args([
                "--config-file=octodns.yaml",
                "--doit",
                "--force",
            ]))
            .success()
        };
        sync().says("total changes");
        sync().says("No changes were planned");
    };
    let zone = OCTODNS_ZONE.replace("LONG", &"k".repeat(400)).replace("DIGEST", &"ab".repeat(32));
    sync(&zone);
    assert_eq!(lines(&host.api.get(PATH).json()).len(), 22);
    assert_eq!(host.data("x.w.example.org", "A"), ["192.0.2.80", "www.example.org."]);
    sync(&zone.replace("192.0.2.80", "192.0.2.81").replace("pointer:", "other:"));
    assert_eq!(host.data("www.example.org", "A"), ["192.0.2.81"]);
    assert_eq!(host.data("pointer.example.org", "PTR"), [""; 0]);
}

#[test]
#[ignore = "needs root, pebble, openssl and certbot with its PowerDNS plugin"]
fn certbot_obtains_a_certificate() {
    let acme = Acme::start();
    let Host { scratch, api, .. } = &acme.host;
    let settings = [
        ("endpoint", &*api.url()),
        ("api_key", API_SECRET),
        ("server_id", "localhost"),
        ("disable_notify", "false"),
    ];
    scratch.write(
        "pdns.ini",
        String::from_iter(settings.map(|(name, value)| format!("dns_pdns_{name} = {value}\n"))),
    );
    let flags = "certonly -n --agree-tos --register-unsafely-without-email --config-dir . --work-dir . --logs-dir . \
        -a dns-pdns --dns-pdns-credentials pdns.ini --dns-pdns-propagation-seconds 0 -d www.example.org -d *.www.example.org";
    let mut certbot = client(scratch, "certbot");
    certbot.args(flags.split(' ')).args(["--server", &acme.directory]);
    run(certbot.env("REQUESTS_CA_BUNDLE", "pebble.pem")).success();
    acme.assert_issued("live/www.example.org/cert.pem");
}

#[test]
#[ignore = "needs root, pebble, openssl and lego"]
fn lego_obtains_a_certificate_with_a_scoped_token() {
    let acme = Acme::start();
    let mut lego = client(&acme.host.scratch, "lego");
    let flags = "--accept-tos --email a@example.org --path . --dns pdns --dns.disable-cp -d www.example.org -d *.www.example.org";
    lego.args(flags.split(' ')).args(["--server", &acme.directory]);
    lego.args(["--dns.resolvers", &loopback(acme.host.daemon.port()).to_string(), "run"]);
    lego.env("PDNS_PROPAGATION_TIMEOUT", "20");
    lego.env("PDNS_API_URL", acme.host.api.url()).env("PDNS_API_KEY", ACME_SECRET);
    lego.env("PDNS_POLLING_INTERVAL", "1").env("LEGO_CA_CERTIFICATES", "pebble.pem");
    run(&mut lego).success();
    acme.assert_issued("certificates/www.example.org.crt");
    assert_eq!(acme.host.api.get(&format!("{PATH}/history")).json()[0]["author"], "token acme");
}

/// A certificate authority whose resolver is the daemon.
struct Acme {
    host: Host,
    directory: String,
    _pebble: Process,
}

impl Acme {
    fn start() -> Self {
        isolate();
        let port = free_port();
        let token = format!(
            "[token.acme]\nsecret = '{ACME_SECRET}'\nnames = ['_acme-challenge.**']\ntypes = ['TXT']"
        );
        let host = Host::start(&token);
        host.api
            .create(ZONE, &json!({ "kind": "Master", "nameservers": ["ns.example.net."] }))
            .is(201);
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout pebble.key -out pebble.pem \
            -subj /CN=pebble -addext subjectAltName=IP:127.0.0.1";
        host.scratch.run("openssl", &Vec::from_iter(request.split(' '))).success();
        let config = json!({ "listenAddress": loopback(port), "certificate": "pebble.pem", "privateKey": "pebble.key" });
        host.scratch.write("pebble.json", json!({ "pebble": config }).to_string());
        let mut pebble = client(&host.scratch, "pebble");
        pebble.args([
            "-config",
            "pebble.json",
            "-dnsserver",
            &loopback(host.daemon.port()).to_string(),
        ]);
        pebble.env("PEBBLE_VA_NOSLEEP", "1").env("PEBBLE_WFE_NONCEREJECT", "0");
        let pebble = Process::spawn(&mut pebble, host.scratch.join("pebble.log"));
        wait_until("pebble", || std::net::TcpStream::connect(loopback(port)).is_ok());
        Self { host, directory: format!("https://{}/dir", loopback(port)), _pebble: pebble }
    }

    /// The client must also have removed its challenges.
    fn assert_issued(&self, certificate: &str) {
        let text =
            self.host.scratch.run("openssl", &["x509", "-noout", "-text", "-in", certificate]);
        text.success().says("Pebble Intermediate CA").says("DNS:*.www.example.org");
        assert_eq!(lines(&self.host.api.get(PATH).json()), ["example.org. NS ns.example.net."]);
    }
}

/// It has none of the environment's proxies or certificates.
fn client(scratch: &Scratch, program: &str) -> Command {
    let mut command = scratch.command(program);
    command.env_clear().env("HOME", scratch.path()).env("PATH", std::env::var_os("PATH").unwrap());
    command
}
